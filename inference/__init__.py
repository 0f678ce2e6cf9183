"""Sampling kernels in pure JAX: arrays in, arrays out, one algorithm a file.

Every function is written for one chain. The module ``chains`` maps it over chains.
Nothing here is public.
"""
