"""Compiling, caching and running programs, on one device or several."""
