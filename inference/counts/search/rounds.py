"""One round of improving the search's estimate, which is an approximate EM step, and its score.

The score is the log probability of the data and of Z, with the features, the amplitudes and their
hyperparameters integrated out. So a feature must pay for its values, and one that copies another or
patches one large row does not. The score leaves out a term that depends on the dispersion alone.
"""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.counts import cells, elimination, priors
from ibpzoo.inference.counts.amplitudes import AmplitudePrior, Normal, marginal
from ibpzoo.inference.counts.search.estimate import LEAST_FACTOR, LEAST_VALUE, MOST_FACTOR, Estimate
from ibpzoo.inference.counts.search.rows import Sums, expected_slope, improve_rows
from ibpzoo.inference.counts.variables import terms_of
from ibpzoo.inference.data.rows import Data, Tile, add, count
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.kernels.assignments import usage_prior
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import sum_over_devices

MOMENTUM = 0.6
"""The share of their last step that the features' log values take again, while they still climb.

Alternating steps creep along the ridges on which one feature takes over a part of another.
"""

PRIOR_ROWS = 3
"""The spread of a feature's log amplitudes is shrunk towards 1, as if by this many rows."""

MOST_SPREAD = 1.5
"""The search's limit on that spread.

With a wider one, every row could have a feature too faintly to show. The score would overrate that,
as it counts only the explanations of a row that are one change away.
"""


def improved(key: Key, problem: Problem, estimate: Estimate) -> tuple[Estimate, Array]:
    """Take one round of improvement, and return the new estimate and its score."""
    data = problem.data
    pairs = elimination.pairs_of(estimate.features)

    def visit(tile: Tile, carry: tuple[Array, Sums]) -> tuple[Array, Sums]:
        loads, sums = improve_rows(tile.key(key), tile, estimate, pairs)
        return tile.into(carry[0], loads), add(carry[1], sums)

    by_feature = jnp.zeros_like(estimate.usage)
    zero = jnp.float32(0)
    blank = Sums(zero, 0 * estimate.features, 0 * pairs, by_feature, by_feature, by_feature, zero)
    loads, sums = data.fold(visit, (estimate.loads, blank))
    sums = sum_over_devices(sums)

    users = count(loads > 0)
    is_used = users > 0
    estimate, of_values = _improve_features(estimate, sums, is_used & ~estimate.is_known)
    prior, of_prior = _improve_prior(problem, estimate.prior, sums, users)
    of_features = jnp.where(is_used, usage_prior(users, data.n) + of_prior, 0).sum()
    estimate = estimate._replace(
        loads=loads,
        prior=prior,
        usage=jnp.where(is_used, sums.expected_users, 0).clip(0.5) / (data.n + 1),
        is_offered=is_used | estimate.is_known,
    )
    return estimate, sums.score + of_values + of_features


def _improve_features(estimate: Estimate, sums: Sums, is_free: Array) -> tuple[Estimate, Array]:
    """Move the features that ``is_free`` marks towards their posterior means, column by column.

    Values are measured here in multiples of what they are now. Returns the new estimate, and the
    log of the features' Occam factor.
    """
    features = estimate.features
    size, columns = features.shape
    logs = jnp.log(features.clip(LEAST_VALUE))
    free = jnp.broadcast_to(is_free[:, None], features.shape)
    prior = Normal(
        estimate.centres[:, None] + estimate.log_profile - logs, estimate.contrasts[:, None] ** 2
    )

    curvatures = elimination.as_matrices(sums.curvatures, size) * features * features[:, None]
    slope = features * sums.pulls - curvatures.sum(0)
    scaled, units = elimination.with_unit_diagonal(curvatures, 1 / prior.variance)
    inverse, log_determinant = elimination.pivoted_in(scaled, free)
    variances = (jnp.abs(elimination.diagonal_of(inverse)) * units**2).clip(max=prior.variance)
    prior_slope = expected_slope(jnp.zeros_like(logs), variances, prior)
    newton = -units * elimination.times(inverse, free * units * (slope + prior_slope))
    slope = newton / variances - prior_slope
    precision = (1 / variances - 1 / prior.variance).clip(0)
    alone = marginal(jnp.ones_like(logs), slope, precision, prior)

    # What the step is expected to gain is left for the next round to measure.
    change = alone.mean - 1
    expected = (change * (slope - precision * change / 2)).clip(0)
    evidence = (alone.evidence - expected).clip(max=0) + jnp.log(units**2 / variances) / 2
    score = jnp.where(free, evidence, 0).sum() - log_determinant.sum() / 2
    score -= is_free.sum() * math.log(2 * columns) / 2  # for fitting each contrast

    step = jnp.log(alone.mean.clip(LEAST_FACTOR, MOST_FACTOR))
    is_climbing = (step * estimate.velocity / variances).sum(1, keepdims=True) > 0
    velocity = jnp.where(free, step + MOMENTUM * is_climbing * estimate.velocity, 0).clip(-2, 2)
    mean_logs = logs - estimate.log_profile + alone.logs.mean
    contrasts = jnp.sqrt(mean_logs.var(1) + alone.logs.variance.mean(1)).clip(*priors.CONTRASTS)
    return estimate._replace(
        features=jnp.where(free, jax.nn.softmax(logs + velocity).clip(LEAST_VALUE), features),
        centres=jnp.where(is_free, mean_logs.mean(1), estimate.centres),
        contrasts=jnp.where(is_free, contrasts, estimate.contrasts),
        velocity=velocity,
    ), score


def _improve_prior(
    problem: Problem, prior: AmplitudePrior, sums: Sums, users: Array
) -> tuple[AmplitudePrior, Array]:
    """Take an EM step in the amplitudes' hyperparameters, for features with so many ``users``.

    Returns the new hyperparameters, and the log of the Occam factor of each feature's.
    """
    usual = terms_of(problem).median_prior
    precision = users / prior.spreads**2 + 1 / usual.variance
    pull = sums.deviations / prior.spreads**2 + (usual.mean - prior.log_medians) / usual.variance
    step = pull / precision
    squares = sums.squares - 2 * step * sums.deviations + users * (step**2 + 1 / precision)
    spreads = jnp.sqrt((squares + PRIOR_ROWS) / (users + PRIOR_ROWS))
    spreads = spreads.clip(priors.SPREADS[0], MOST_SPREAD)
    size_spread = jnp.sqrt((sums.size_squares + 0.25) / (problem.data.n + 1))
    score = usual.log_prob(prior.log_medians) + jnp.log(math.tau / precision) / 2
    score -= jnp.log1p(users / PRIOR_ROWS) / 2
    return AmplitudePrior(prior.log_medians + step, spreads, size_spread), score


def refitted_dispersion(data: Data, estimate: Estimate) -> Array:
    """The dispersion after a Newton step in its logarithm, allowing for the fitted parameters."""
    spacing = 0.25

    def of_tile(tile: Tile) -> Array:
        mean = cells.means_of(tile.of(estimate.loads), estimate.features)

        def sums(dispersion: Array) -> Array:
            densities = cells.fit(tile.x, mean, dispersion) + cells.saturated(tile.x, dispersion)
            terms = densities, jnp.log1p(dispersion * mean), jnp.ones_like(mean)
            return jnp.stack([jnp.where(tile.observed, term, 0).sum() for term in terms])

        steps = spacing * jnp.array([-1, 0, 1], jnp.float32)
        return jax.lax.map(sums, estimate.dispersion * jnp.exp(steps))

    densities, log_spreads, observed = data.sum(of_tile).T
    users = count(estimate.loads > 0)
    parameters = users.sum() + ((users > 0) & ~estimate.is_known).sum() * data.pixels
    fitted_share = (parameters / observed[0].clip(1)).clip(max=0.5)
    below, here, above = densities + fitted_share * log_spreads / 2
    step = spacing * (above - below) / (2 * (2 * here - below - above).clip(0.1))
    return (estimate.dispersion * jnp.exp(step.clip(-1.2, 1.2))).clip(1e-5, 10)
