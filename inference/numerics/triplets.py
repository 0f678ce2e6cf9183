"""The likelihood of a triplet (i, j, l), in which row i prefers j to l, from the rows' bits."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp


def log_probability(a: Any, b: Any, slip: Any, xp: Any = jnp) -> Any:
    """The log probability of each triplet (i, j, l), in which row i prefers j to l.

    Args:
        a: the total weight of the bits in which i agrees with j and not with l.
        b: the total weight of those in which i agrees with l and not with j.
        slip: the chance that a triplet was ordered by a coin.
        xp: the array module, NumPy or ``jax.numpy``.
    """
    both = a + b
    share = xp.where(both > 0, a / xp.where(both > 0, both, 1), 0.5)
    return xp.log(slip / 2 + (1 - slip) * share)


def sides(i: Any, j: Any, other: Any) -> tuple[Any, Any]:
    """Split the bits of a triplet of rows by which of ``j`` and ``other`` row ``i`` agrees with.

    Returns the bits in which it agrees only with ``j``, and those in which it agrees only with
    ``other``.

    The rows' bits may be booleans, or packed into words.
    """
    near = i ^ j
    far = i ^ other
    return far & ~near, near & ~far
