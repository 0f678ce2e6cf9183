"""Files: data, saved fits, checkpoints and model files."""
