"""Moves along the ridges that amplitudes make: rescaling one feature, and rotating two.

A feature's amplitudes can grow as its values shrink, and two features can turn into each other,
with little or no change in the likelihood. NUTS crawls along such a ridge. Each move here is a
slice step along a group of transformations, under the whole density and its Jacobian (Liu and
Sabatti, 2000), so it is exact whether or not the ridge is there.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.general.density import Density, Gauge, Site, Values, change, subtotals
from ibpzoo.inference.numerics.randomness import fold_in, split, uniform
from ibpzoo.inference.numerics.slice import slice_step
from ibpzoo.inference.numerics.splitmix import Key

MOST_MOVES = 12
"""A sweep makes a move for each common feature and each pair of them, but at most this many."""

COMMON = 5
"""A feature is moved if at least this many rows have it."""

ANGLE = 1.0
"""The width, in radians, of the interval from which a rotation is drawn."""


def rescaled(
    gauge: Gauge, sites: dict[str, Site], values: Values, z: Any, log_factors: Any
) -> tuple[Values, Array]:
    """Multiply each feature's amplitudes by a factor, and divide its partners' values by it.

    Only the amplitudes of rows that have the feature change. Returns the log Jacobian too.
    """
    moved, log_jacobian = dict(values), jnp.float32(0)
    for name in gauge.amplitude, *gauge.partners:
        site = sites[name]
        step = jnp.broadcast_to(site.along(log_factors, site.feature_axes[0]), site.shape)
        if name == gauge.amplitude:
            step = -step * (z.T if site.row_axis == 0 else z)
        if name in gauge.positive:
            moved[name] = values[name] - step
        else:
            moved[name] = values[name] * jnp.exp(-step)
            log_jacobian -= step.sum()
    return moved, log_jacobian


def draw_gauge(key: Key, density: Density, z: Array, breaks: Array, values: Values) -> Values:
    """Rescale some common features, and rotate some pairs of them if their sites allow any sign."""
    gauge, sites = density.target.gauge, dict(density.target.latent)
    if gauge is None:
        return values
    counts = z.sum(1)
    common = (counts >= COMMON).sum()
    order = jnp.argsort(counts < COMMON)

    def move(i: Array, values: Values) -> Values:
        choice_key, slice_key = split(fold_in(key, i))
        u = uniform(choice_key, (2,))
        j, k = order[jnp.minimum((u * common).astype(jnp.int32), common - 1)]
        is_scaling = (j == k) | bool(gauge.positive)
        width = jnp.where(is_scaling, 5 * counts[j].astype(jnp.float32) ** -0.5, ANGLE)
        terms = density.at(z, breaks, values).terms
        old = subtotals(terms, terms)

        def moved(step: Array) -> tuple[Values, Array]:
            log_factors = jnp.where(is_scaling & (jnp.arange(len(z)) == j), step, 0)
            new, log_jacobian = rescaled(gauge, sites, values, z, log_factors)
            if not gauge.positive:
                for name in gauge.amplitude, *gauge.partners:
                    new[name] = _rotated(
                        sites[name], new[name], j, k, jnp.where(is_scaling, 0, step)
                    )
            return new, log_jacobian

        def log_ratio(step: Array) -> Array:
            new, log_jacobian = moved(step)
            return log_jacobian + change(old, subtotals(density.at(z, breaks, new).terms, old))

        return moved(slice_step(slice_key, log_ratio, -width / 2, width / 2, slide=True))[0]

    return lax.fori_loop(0, jnp.minimum(common * (common + 1) // 2, MOST_MOVES), move, values)


def _rotated(site: Site, array: Array, j: Array, k: Array, angle: Array) -> Array:
    """A site's values, with those of the features j and k turned into each other by an angle."""
    axis = site.feature_axes[0]
    features = site.along(jnp.arange(site.shape[axis]), axis)
    first, second = (lax.dynamic_index_in_dim(array, i, axis) for i in (j, k))
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    array = jnp.where(features == j, cos * first - sin * second, array)
    return jnp.where(features == k, sin * first + cos * second, array)
