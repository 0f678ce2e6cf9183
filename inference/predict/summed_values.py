"""Rows' probabilities with the features' values summed out, and not taken from one draw.

A novel row owes its probability to values that are too rare to be sampled. But given all else, the
values of one feature are independent, and can be summed out in closed form. So the row joins the
training rows for one Gibbs sweep. Each step redraws a feature's values, its type, its training
rows' poses and its place in the new row, all at once. The row's estimate is multiplied by

    p(row | the other features, with all that summed out) / p(row | them, and this one as it was)

This is a sequential Monte Carlo sampler (Del Moral, Doucet and Jasra, 2006), so the estimate stays
unbiased. If no two features overlap, it no longer depends on the values that were drawn.

The sums are large and nearly cancel, so this program is run with float64 enabled.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import logsumexp, softmax

from ibpzoo.inference.data.rows import Data, Tile
from ibpzoo.inference.interfaces.likelihood import OffsetLikelihood, Pairs
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.kernels.anchoring import log_condition
from ibpzoo.inference.kernels.gains import gains_of, sums_of
from ibpzoo.inference.numerics.randomness import Seeds, fold_in, pick, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.placements.rendering import added
from ibpzoo.inference.predict.new_rows import Particles, row_keys
from ibpzoo.inference.predict.pose_search import Arrangements, likely_arrangements
from ibpzoo.inference.runtime.programs import compiled

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_STEP = 1000
"""Keeps this sweep's random numbers apart from those that made the particles."""


class Training(NamedTuple):
    """The training rows as one tile, with the features that they have in one posterior draw."""

    data: Data
    z: Bool[Array, "features rows"]
    r: Int[Array, "features rows"]


class _Sweep(NamedTuple):
    """What the sweep for one new row carries from each feature to the next."""

    training: Float[Array, "rows pixels"]
    """The training rows' activation."""
    new: Float[Array, "1 pixels"]
    """The new row's activation."""
    log_estimate: Array


@compiled("beam", repeated=True)
def log_probability(
    beam: int,
    problem: Problem,
    given: PosteriorDraw,
    training: Training,
    found: Particles,
    seed: Seeds,
    row_seeds: Seeds,
    count: Array | int,
) -> Float[Array, " rows"]:
    """The log of an unbiased estimate of each row's probability, from one posterior draw.

    Args:
        beam: the width of the search for the training rows' poses, or 0 to hold them.
        problem: the model, with the new rows as its one tile.
        given: the posterior draw.
        training: the training rows, and their features in that draw.
        found: the new rows' weighted explanations under that draw.
        seed, row_seeds: a row's random numbers come from the seed and its own row seed.
        count: how many of the rows are not padding. The others' results mean nothing.
    """
    keys = row_keys(seed, row_seeds, _STEP)
    fitted = given.activation(problem, training.z, training.r)

    def one_row(row: Array, results: Array) -> Array:
        key, x, observed = jax.tree.map(
            lambda array: array[row], (keys, problem.data.x[:, None], problem.data.observed)
        )
        observed = None if observed is None else observed[None]
        alone = problem._replace(data=Data.whole(x, observed, problem.data.width))
        log_weights = found.log_weights[:, row].astype(jnp.float64)
        particle = pick(uniform(fold_in(key, 0)), softmax(log_weights))
        z, r = found.z[:, particle, row], found.r[:, particle, row]

        def step(k: Array, sweep: _Sweep) -> _Sweep:
            return _sum_out_feature(
                fold_in(key, k + 2), beam, alone, given, training, k, z[k], r[k], sweep
            )

        mean_weight = logsumexp(log_weights) - jnp.log(len(log_weights))
        sweep = _Sweep(fitted, given.activation(problem, z[:, None], r[:, None]), mean_weight)
        if problem.likelihood.has_offset:
            sweep = _sum_out_offset(fold_in(key, 1), alone, given, training.data, sweep)
        return results.at[row].set(lax.fori_loop(0, given.in_use, step, sweep).log_estimate)

    return lax.fori_loop(0, count, one_row, jnp.zeros(len(row_seeds), jnp.float64))


def _sum_out_feature(
    key: Key,
    beam: int,
    problem: Problem,
    given: PosteriorDraw,
    training: Training,
    k: Array,
    has: Array,
    transform: Array,
    sweep: _Sweep,
) -> _Sweep:
    """Make the sweep's step for feature k, which the new row ``has`` under this ``transform``.

    ``problem`` holds the new row alone.
    """
    placement, likelihood, params = problem.placement, problem.likelihood, given.params
    r_prior = placement.r_prior
    old, z, r = given.features[k], training.z[k], training.r[k]
    others = added(placement, sweep.training, (-old, z, r))
    others_new = added(placement, sweep.new, (-old, has[None], transform[None]))
    trained = problem._replace(data=training.data)
    gains = gains_of(trained, params, training.data.tile(0), others)
    new_gains = gains_of(problem, params, problem.data.tile(0), others_new)

    # Axes below: the training rows' arrangements, the feature's types, the new row's transforms.
    if beam:
        arrangements = likely_arrangements(trained, params, gains, z, r, beam)
    else:
        held = jax.tree.map(lambda sums: sums[None], sums_of(trained, gains, z, r))
        arrangements = Arrangements(r[None], held, jnp.ones(1, bool))
    sums = _precise(arrangements.sums)
    new_sums = _precise(
        jax.vmap(lambda r: sums_of(problem, new_gains, jnp.ones(1, bool), r[None]))(
            jnp.arange(placement.n_transforms, dtype=jnp.int32)
        )
    )
    evidence = likelihood.evidence(params, sums).sum(-1)
    with_row = tuple(a[:, None] + b for a, b in zip(sums, new_sums, strict=True))
    gained = likelihood.evidence(params, with_row).sum(-1) - evidence[:, None]

    kinds = jnp.arange(r_prior.n_types)
    poses = arrangements.r[:, None]
    prior = r_prior.types + r_prior.log_poses(kinds, z, poses)
    prior += log_condition(r_prior, kinds, z, poses)
    posterior = jnp.where(arrangements.counts[:, None], prior + evidence[:, None], -jnp.inf)
    posterior -= logsumexp(posterior)

    prior_odds = problem.prior.log_odds(given, k, problem.data)
    placed = prior_odds + r_prior.table(kinds) + gained[:, None]
    # The last option is that the new row lacks the feature.
    options = posterior[..., None] + jnp.pad(placed, [(0, 0), (0, 0), (0, 1)])
    pairs = zip(new_sums, likelihood.basis(old.astype(jnp.float64)), strict=True)
    as_it_was = prior_odds + r_prior.table(given.types[k]) + sum(a @ b for a, b in pairs)
    log_ratio = logsumexp(options) - jax.nn.softplus(logsumexp(as_it_was))

    choice = pick(uniform(fold_in(key, 0)), softmax(options.ravel()))
    arrangement, _, option = jnp.unravel_index(choice, options.shape)
    has = option < placement.n_transforms
    transform = jnp.where(has, option, 0).astype(jnp.int32)
    chosen = (a[arrangement] + has * b[transform] for a, b in zip(sums, new_sums, strict=True))
    new = likelihood.draw_feature(fold_in(key, 1), params, _narrow(tuple(chosen)))
    return _Sweep(
        added(placement, others, (new, z, arrangements.r[arrangement])),
        added(placement, others_new, (new, has[None], transform[None])),
        sweep.log_estimate + log_ratio,
    )


def _sum_out_offset(
    key: Key, problem: Problem, given: PosteriorDraw, training: Data, sweep: _Sweep
) -> _Sweep:
    """Make the sweep's step for the offset, which every row has. ``problem`` holds the new row."""
    likelihood = cast(OffsetLikelihood, problem.likelihood)

    def sums_over(data: Data, activation: Array) -> Pairs:
        tile: Tile = data.tile(0)
        gains = gains_of(problem._replace(data=data), given.params, tile, activation - given.offset)
        return _precise(tuple(jnp.where(tile.observed, gain, 0).sum(0) for gain in gains))

    sums, new_sums = sums_over(training, sweep.training), sums_over(problem.data, sweep.new)
    with_row = tuple(a + b for a, b in zip(sums, new_sums, strict=True))
    gained = likelihood.offset_evidence(with_row) - likelihood.offset_evidence(sums)
    pairs = zip(new_sums, likelihood.basis(given.offset.astype(jnp.float64)), strict=True)
    change = likelihood.draw_offset(key, given.params, _narrow(with_row)) - given.offset
    log_ratio = gained.sum() - sum(a @ b for a, b in pairs)
    return _Sweep(sweep.training + change, sweep.new + change, sweep.log_estimate + log_ratio)


def _precise(sums: Pairs) -> Pairs:
    """The sums in float64."""
    return tuple(array.astype(jnp.float64) for array in sums)


def _narrow(sums: Pairs) -> Pairs:
    """The sums in float32, as the kernels take them."""
    return tuple(array.astype(jnp.float32) for array in sums)
