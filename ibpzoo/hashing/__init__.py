"""The host's side of the supervised models: their start, their bits and their hash codes."""
