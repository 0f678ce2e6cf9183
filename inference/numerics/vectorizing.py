"""Ways to write simple operations so that XLA's code for a CPU stays vectorized."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array


def column_sums(values: Array) -> Array:
    """Sum a matrix over its first axis, by a product.

    XLA would fuse a plain sum with the work that makes the values, and then vectorize neither.
    """
    return jnp.ones(len(values), values.dtype) @ values
