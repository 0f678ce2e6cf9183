"""The negative binomial of one cell, in forms that are accurate in float32 for any count.

A cell with mean μ has the variance μ + φμ², where φ is the dispersion. Its log probability is the
sum of ``saturated``, which does not depend on the mean, and ``fit``, which is near 0 in a good fit.
"""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Tile

BACKGROUND = 1e-6
"""Added to every cell's mean, so that no count is impossible in a row that has no feature."""


def means_of(loads: Array, features: Array) -> Array:
    """(rows, columns): each cell's mean, from (features, rows) of Z times the amplitudes."""
    return loads.T @ features + BACKGROUND


def fit(x: Array, mean: Array, dispersion: Array) -> Array:
    """log p(x | ``mean``) - log p(x | a mean of x), which is minus half the deviance."""
    spread_at_count = 1 + dispersion * x
    spread_at_mean = 1 + dispersion * mean
    count = jnp.maximum(x, 1)
    error = mean - x
    of_count = _log_ratio(mean * spread_at_count, count * spread_at_mean, error)
    of_spread = _log_ratio(spread_at_mean, spread_at_count, dispersion * error)
    return x * of_count - of_spread / dispersion


def saturated(x: Array, dispersion: Array) -> Array:
    """log p(x | a mean of x)."""
    count = jnp.maximum(x, 1)
    size = 1 / dispersion
    of_size = _binet(size + 1) + jnp.where(size < 100, (size + 0.5) * jnp.log1p(dispersion) - 1, 0)
    remainders = _binet(count + size) - _binet(count) - of_size
    return jnp.where(x > 0, remainders - jnp.log(math.tau * variance(count, dispersion)) / 2, 0)


def variance(mean: Array, dispersion: Array) -> Array:
    """The variance of a count with this mean."""
    return mean * (1 + dispersion * mean)


def row_fits(tile: Tile, mean: Array, dispersion: Array) -> Array:
    """(rows,): ``fit`` added up over each row's observed cells."""
    return jnp.where(tile.observed, fit(tile.x, mean, dispersion), 0).sum(1)


def precisions(tile: Tile, mean: Array, dispersion: Array) -> Array:
    """(rows, columns): the Fisher information about each cell's mean, or 0 where it is missing.

    Times x - mean, it is the slope of the log-likelihood.
    """
    return jnp.where(tile.observed, 1 / variance(mean, dispersion), 0)


def _log_ratio(above: Array, below: Array, difference: Array) -> Array:
    """log(``above`` / ``below``), given their ``difference``, at the cost of one logarithm.

    Near 1, the ratio's rounding error is known from the difference, and is taken out.
    """
    inverse = 1 / below
    ratio = above * inverse
    rounding = (ratio - 1) - difference * inverse
    return jnp.log(ratio) - jnp.where(jnp.abs(ratio - 1) < 0.5, rounding * (2 - ratio), 0)


def _binet(x: Array) -> Array:
    """Binet's function, log Γ(x) - ((x - ½) log x - x + ½ log 2π), to within 2e-5 from x = 1 up.

    With it, the large terms of a log density cancel in the algebra. Stieltjes's continued fraction
    for it takes no logarithm, which matters as every cell needs it in every sweep.
    """
    tail = x
    for numerator in 22999 / 22737, 195 / 371, 53 / 210, 1 / 30:
        tail = x + numerator / tail
    return 1 / (12 * tail)
