"""Measurements of recovery and speed. They are not installed with the library."""
