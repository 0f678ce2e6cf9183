"""Adding placed features to an activation."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.placement import Placement
from ibpzoo.inference.numerics.chains import max_over_chains

SPARSE = 8
"""A placed feature is sparse if it covers at most one pixel in this many."""


def added(
    placement: Placement, activation: Array, *columns: tuple[Array, Array, Array], start: Any = 0
) -> Array:
    """Add placed features to an activation, and return the result.

    Args:
        placement: the set of transformations.
        activation: (rows, pixels).
        *columns: triples of a feature's values, which rows have it (z), and each row's
            transformation (r).
        start: the row of the activation at which z and r begin.
    """
    if placement.is_sparse:
        for feature, z, r in columns:
            pixels, values = placement.spots(feature, r)
            cells = activation.at[start + jnp.arange(len(z))[:, None], pixels]
            activation = cells.add(jnp.where(z[:, None], values, 0), mode="drop")
        return activation
    rows = lax.dynamic_slice_in_dim(activation, start, len(columns[0][1]))
    for feature, z, r in columns:
        rows += jnp.where(z[:, None], placement.place(feature, r), 0)
    return lax.dynamic_update_slice_in_dim(activation, rows, start, 0)


def rendered(placement: Placement, pixels: int, features: Array, z: Array, r: Array) -> Array:
    """Add up each row's placed features, one feature in use at a time, giving (rows, pixels).

    Args:
        placement: the set of transformations.
        pixels: how many values an item has.
        features: (features, values).
        z: (features, rows), which rows have each feature.
        r: (features, rows), the transformation of each.
    """
    used = z.any(1)
    order = jnp.argsort(~used)

    def add(i: Array, activation: Array) -> Array:
        k = order[i]
        return added(placement, activation, (features[k], z[k], r[k]))

    blank = jnp.zeros((z.shape[1], pixels), features.dtype)
    return lax.fori_loop(0, max_over_chains(used.sum()), add, blank)
