"""How the host is to read each engine's states and features. See ``analysis.interpreter``."""
