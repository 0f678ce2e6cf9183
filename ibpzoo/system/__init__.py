"""Errors, files, memory and Ctrl-C. Nothing here knows of the models."""
