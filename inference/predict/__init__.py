"""Explaining new rows under one posterior draw."""
