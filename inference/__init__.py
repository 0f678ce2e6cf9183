"""Sampling kernels in pure JAX: arrays in, arrays out, one algorithm a file.

Every function is written for one chain. Only ``sweep`` and ``search`` map them over chains.
Nothing here is public.
"""
