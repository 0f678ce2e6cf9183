"""Checking users' arrays, and giving results back in the same form."""
