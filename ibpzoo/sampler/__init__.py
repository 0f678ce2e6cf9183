"""The host's side of a run: warm-up, sampling, memory and other processes."""
