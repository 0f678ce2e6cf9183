"""Fits of users' own NumPyro programs: from reading a function to judging its chains."""
