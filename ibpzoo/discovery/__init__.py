"""Searches in NumPy that find a recording's events or a film's objects before any sampling.

They settle what shapes the compiled programs have, such as the frame, so they cannot be compiled
themselves. They also give each chain its start. Nothing here need leave a posterior invariant.
"""
