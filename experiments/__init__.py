"""Studies that use only the public names."""
