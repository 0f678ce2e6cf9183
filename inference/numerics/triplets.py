"""The likelihood of a triplet (i, j, l), in which row i prefers j to l, from the rows' bits."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array


def log_probability(a: Array, b: Array, slip: Any) -> Array:
    """The log probability of each triplet (i, j, l), in which row i prefers j to l.

    Args:
        a: the total weight of the bits in which i agrees with j and not with l.
        b: the total weight of those in which i agrees with l and not with j.
        slip: the chance that a triplet was ordered by a coin.
    """
    both = a + b
    share = jnp.where(both > 0, a / jnp.where(both > 0, both, 1), 0.5)
    return jnp.log(slip / 2 + (1 - slip) * share)


def sides(i: Array, j: Array, other: Array) -> tuple[Array, Array]:
    """Split the bits of a triplet of rows by which of ``j`` and ``other`` row ``i`` agrees with.

    Returns the bits in which it agrees only with ``j``, and those in which it agrees only with
    ``other``.

    The rows' bits may be booleans, or packed into words.
    """
    near = i ^ j
    far = i ^ other
    return far & ~near, near & ~far
