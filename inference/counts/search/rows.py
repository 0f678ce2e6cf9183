"""The search's E step: each row's amplitudes move on, and the row may take or drop one feature."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logit

from ibpzoo.inference.counts import cells, elimination
from ibpzoo.inference.counts.amplitudes import Marginal, Normal, marginal
from ibpzoo.inference.counts.search.estimate import LEAST_FACTOR, MOST_FACTOR, Estimate
from ibpzoo.inference.counts.visits import logs_of
from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.numerics.randomness import logistic
from ibpzoo.inference.numerics.splitmix import Key

if TYPE_CHECKING:
    from jaxtyping import Float

LEAST_LOAD = 0.01
"""The least expected count that a feature may give a row that has it."""


class Sums(NamedTuple):
    """The sums over rows from which the shared variables are estimated.

    Attributes:
        score: the rows' part of the score, without the prior of Z.
        pulls, curvatures: each column's expected log-likelihood in its values f of the features,
            as pulls·f - f·curvatures·f/2.
        expected_users: the probabilities of having each feature.
        deviations, squares: the log amplitudes less their prior means, and their expected squares.
        size_squares: the expected squares of the rows' log sizes.
    """

    score: Array
    pulls: Float[Array, "features columns"]
    curvatures: Float[Array, "pairs columns"]
    expected_users: Float[Array, " features"]
    deviations: Float[Array, " features"]
    squares: Float[Array, " features"]
    size_squares: Array


class _Gaussian(NamedTuple):
    """A Gaussian approximation to some rows' amplitudes. Its arrays are (features, rows).

    Attributes:
        regressions, units: the rows' matrices from ``elimination``, with their features pivoted in,
            and what scaled those to a unit diagonal.
        variances: that of each log amplitude.
        prior: of each log amplitude, given the row's others.
        slope, precision: the log-likelihood's derivatives in each load, as the others make room.
        log_volume: (rows,), the log of the volume that the row's log amplitudes fill.
    """

    regressions: Array
    units: Array
    variances: Array
    prior: Normal
    slope: Array
    precision: Array
    log_volume: Array


def improve_rows(key: Key, tile: Tile, estimate: Estimate, pairs: Array) -> tuple[Array, Sums]:
    """Take one step for a tile's rows. Returns their new loads, and their sums.

    ``pairs`` is ``elimination.pairs_of`` the features.
    """
    loads = tile.of(estimate.loads)
    z = loads > 0
    gaussian = _approximate(tile, estimate, pairs)
    alone = marginal(loads, gaussian.slope, gaussian.precision, gaussian.prior)
    kept = _stepped(loads, alone.mean - loads)

    log_odds = logit(estimate.usage)[:, None]
    gain_at_loads = loads * (gaussian.slope + gaussian.precision * loads / 2)
    gains = jnp.where(z, -1, 1) * (alone.evidence + gain_at_loads + log_odds)
    gains = jnp.where(estimate.is_offered[:, None] & tile.row_mask, gains, -jnp.inf)
    # The choice among good changes is random, as the true density may refuse the best every time.
    appeal = jnp.where(gains > 0, 4 * jnp.log1p(gains.clip(0)) + logistic(key, z.shape), -jnp.inf)
    chosen = (appeal == appeal.max(0)) & (gains > 0)
    flipped = _flipped(chosen, loads, kept, alone, gaussian)

    def height(loads: Array) -> Array:
        fits = cells.row_fits(tile, cells.means_of(loads, estimate.features), estimate.dispersion)
        return fits + estimate.prior.log_prob(loads > 0, _logs_at(loads, alone))

    def gained(values: Array) -> Array:
        return jnp.where(chosen, jnp.where(z, -values, values), 0).sum(0)

    if_kept = height(kept)
    if_flipped = height(flipped) + gained(jnp.log(math.tau * alone.logs.variance) / 2)
    is_flipped = chosen.any(0) & (if_flipped + gained(log_odds) > if_kept)

    # Laplace's approximation, with each amplitude's own integral in place of its Gaussian one.
    step = alone.mean - loads
    laplace = step * (gaussian.slope - gaussian.precision * step / 2)
    laplace += gaussian.prior.log_prob(alone.logs.mean)
    laplace += jnp.log(math.tau * gaussian.variances) / 2
    scores = jnp.where(is_flipped, if_flipped, if_kept) + gaussian.log_volume
    scores += jnp.where(z, (alone.evidence - laplace).clip(-2, 1), 0).sum(0)
    # A feature that is in doubt adds the explanations with and without it.
    doubts = jnp.exp(-jnp.abs(gains))
    scores += jnp.log1p(doubts).sum(0)

    loads = jnp.where(is_flipped, flipped, kept)
    has = loads > 0
    units = gaussian.units * (z & has)
    covariances = elimination.upper_triangle(-gaussian.regressions * units * units[:, None])
    weights = cells.precisions(tile, cells.means_of(loads, estimate.features), estimate.dispersion)
    logs = _logs_at(loads, alone)
    sizes = estimate.prior.size(has, logs)
    deviations = jnp.where(has, logs - estimate.prior.log_medians[:, None] - sizes.mean, 0)
    return loads, Sums(
        score=jnp.where(tile.row_mask, scores, 0).sum(),
        pulls=loads @ (weights * (tile.x - cells.BACKGROUND)),
        curvatures=(elimination.pairs_of(loads) + covariances) @ weights,
        expected_users=(jnp.where(has, 1, doubts) / (1 + doubts)).sum(1),
        deviations=deviations.sum(1),
        squares=(deviations**2 + has * (alone.logs.variance + sizes.variance)).sum(1),
        size_squares=jnp.where(tile.row_mask, sizes.mean**2 + sizes.variance, 0).sum(),
    )


def _approximate(tile: Tile, estimate: Estimate, pairs: Array) -> _Gaussian:
    """Approximate a tile's amplitudes by Fisher scoring, with the features that each row has."""
    loads = tile.of(estimate.loads)
    z = loads > 0
    w = jnp.where(z, loads, 1)
    mean = cells.means_of(loads, estimate.features)
    weights = cells.precisions(tile, mean, estimate.dispersion)
    slope = estimate.features @ (weights * (tile.x - mean)).T
    gram = elimination.as_matrices(pairs @ weights.T, len(z))

    prior = estimate.prior.given_others(z, jnp.log(w))
    ridge = z / (w**2 * prior.variance)
    scaled, units = elimination.with_unit_diagonal(gram, ridge)
    regressions, log_determinant = elimination.pivoted_in(scaled, z)
    diagonal = jnp.abs(elimination.diagonal_of(regressions))
    variances = jnp.where(z, diagonal * (units / w) ** 2, 0).clip(max=prior.variance)

    prior_slope = jnp.where(z, expected_slope(jnp.log(w), variances, prior) / w, 0)
    product = elimination.times(regressions, z * units * (slope + prior_slope))
    total_precision = 1 / (diagonal * units**2)
    widths = jnp.where(z, jnp.log(math.sqrt(math.tau) * units / w), 0)
    return _Gaussian(
        regressions,
        units,
        variances,
        prior=estimate.prior.given_others(z, jnp.log(w) - variances.clip(max=1) / 2),
        slope=jnp.where(
            z, -units * product * total_precision - prior_slope, slope - product / units
        ),
        precision=jnp.where(z, total_precision - ridge, diagonal / units**2).clip(0),
        log_volume=widths.sum(0) - log_determinant / 2,
    )


def expected_slope(log_means: Array, variances: Array, prior: Normal) -> Array:
    """Roughly a positive value's mean, times the posterior mean of its log-normal prior's slope.

    The density of the value itself falls as 1/value, which counts by as much as the data, and not
    the prior, fixes the value. Without that, the search drifts towards blends of features.

    Args:
        log_means: the logarithm of each value's posterior mean.
        variances: the posterior variance of each value's logarithm.
        prior: that of its logarithm.
    """
    deviations = log_means - variances.clip(max=1) / 2 - prior.mean
    return (variances - deviations) / prior.variance - 1


def _flipped(
    chosen: Array, loads: Array, kept: Array, alone: Marginal, gaussian: _Gaussian
) -> Array:
    """The rows' loads if each takes or drops its ``chosen`` feature, and the others make room.

    ``loads`` are those that were approximated about, and ``kept`` those with no feature changed.
    """

    def of_chosen(values: Array) -> Array:
        return jnp.where(chosen, values, 0).sum(0)

    is_drop = of_chosen(loads) > 0
    change = jnp.where(is_drop, -of_chosen(kept), of_chosen(alone.mean))
    column = elimination.entries_at(gaussian.regressions, chosen.argmax(0))
    room = jnp.where(is_drop, column / of_chosen(column), -column) * gaussian.units
    steps = kept - loads + room * change / (of_chosen(gaussian.units) + ~chosen.any(0))
    return jnp.where(chosen, change.clip(0), _stepped(loads, steps))


def _stepped(loads: Array, steps: Array) -> Array:
    """The positive ``loads`` after ``steps``, which are cut short of 0 and of a wild overshoot."""
    moved = (loads + steps).clip(LEAST_FACTOR * loads, MOST_FACTOR * loads)
    return jnp.where(loads > 0, moved.clip(LEAST_LOAD), 0)


def _logs_at(loads: Array, alone: Marginal) -> Array:
    """The means of the log amplitudes, if the amplitudes' own means are ``loads``."""
    return logs_of(loads) - jnp.log(alone.mean) + alone.logs.mean
