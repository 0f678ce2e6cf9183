"""The likelihood of a triplet (i, j, l), in which row i prefers j to l, from the rows' bits."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array


def log_probability(a: Array, b: Array, slip: Any) -> Array:
    """The log probability of each triplet, from the weights A and B of its ``sides``.

    ``slip`` is the chance that a triplet was ordered by a coin.
    """
    both = a + b
    share = jnp.where(both > 0, a / jnp.where(both > 0, both, 1), 0.5)
    return jnp.log(slip / 2 + (1 - slip) * share)


def sides(i: Array, j: Array, other: Array) -> tuple[Array, Array]:
    """The bits in which i agrees only with j, and those in which it agrees only with the other.

    The rows' bits may be booleans, or packed into words.
    """
    near = i ^ j
    far = i ^ other
    return far & ~near, near & ~far
