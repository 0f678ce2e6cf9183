"""The drivers that run any engine: sweeps, search steps and the matching of draws."""
