"""Which features some rows have, given one draw of the features.

Each row gets a few *particles*, values of its z and r. Annealed Gibbs sweeps take them to the
row's modes. One more sweep is then an importance proposal whose density is known, which gives
each particle a weight, and the row an unbiased estimate of its probability.
"""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.kernels.gains import assign, gains_of, scores_of, uniforms_needed
from ibpzoo.inference.numerics.chains import choose
from ibpzoo.inference.numerics.randomness import Seeds, fold_in, jax_key, key_for, pick, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.placements.rendering import added
from ibpzoo.inference.predict.shortcuts import Shortcut, shortcut_for
from ibpzoo.inference.runtime.programs import compiled

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

ANNEALING = 14
"""Sweeps from nearly the prior to the posterior, the last two of them at the posterior."""

AVERAGED = 4
"""Sweeps over which means are taken."""

_STREAM = 2
"""Keeps the random numbers for new rows apart from those of the search and the sweeps."""


class Particles(NamedTuple):
    """Weighted explanations of each row. A row's mean weight estimates its probability."""

    z: Bool[Array, "features particles rows"]
    r: Int[Array, "features particles rows"]
    log_weights: Float[Array, "particles rows"]


class Means(NamedTuple):
    """Posterior means for each new row under one posterior draw, and one simulated copy of it.

    Attributes:
        codes: the probability that the row has each feature.
        x: the mean of the row's data.
        sample: new data, drawn from one of the row's explanations.
    """

    codes: Float[Array, "features rows"]
    x: Float[Array, "rows pixels"]
    sample: Float[Array, "rows pixels"]


class _Walk(NamedTuple):
    """The particles of all rows, each held as a row of its own, and what their last sweep saw.

    A *copy* below is one particle of one row.
    """

    z: Array
    """(features, copies): which features each particle has."""
    r: Array
    """(features, copies): their transformations."""
    activation: Array
    """(copies, pixels): the offset plus the placed features."""
    odds: Array
    """(features, copies): the conditional log odds of each feature, as the last sweep saw them."""
    log_step: Array
    """(copies,): the log probability that the last sweep would end here."""


@compiled("particles", repeated=True)
def explain(
    problem: Problem, given: PosteriorDraw, seed: Seeds, row_seeds: Seeds, particles: int
) -> Particles:
    """Draw weighted explanations of each row, as values of z and r, under one posterior draw.

    Args:
        given: the posterior draw.
        seed, row_seeds: a row's random numbers come from the seed and its own row seed.
        particles: how many explanations each row gets.
    """
    shortcut = shortcut_for(problem, given.features, given.offset, given.params)
    problem, given = _copied(problem, given, particles)
    shape = particles, len(row_seeds)
    blank = jnp.zeros((len(given.features), problem.data.padded), jnp.int32)

    def step(i: Array, carry: tuple[_Walk, _Walk, Array]) -> tuple[_Walk, _Walk, Array]:
        # After the annealing, each particle is reached once from its own mode, by a draw, and
        # then from each other mode, by force, for the density of the modes' mixture.
        modes, drawn, log_proposal = carry
        turn = jnp.maximum(i - ANNEALING, 0)
        start = _start(problem, given, *(_roll(a, turn * shape[1]) for a in (modes.z, modes.r)))
        heat = jnp.exp(coldest * (1 - (i + phase) / (ANNEALING - 2)).clip(0))
        u = _uniforms(problem, given, seed, row_seeds, i + 1)
        weighted = _weighted(problem, given, start)
        walk = _sweep(weighted, given, start, u, heat, shortcut, (turn > 0, drawn))
        log_proposal = jnp.logaddexp(jnp.where(turn > 0, log_proposal, -jnp.inf), walk.log_step)
        return choose(i < ANNEALING, walk, modes), walk, log_proposal

    empty = _start(problem, given, blank > 0, blank)
    # Features first appear when their gain outweighs their prior, the best fit first. Each
    # particle passes that point at its own phase, in case two features pass it together.
    coldest = jnp.log(2 / _best_gain(_weighted(problem, given, empty), given, empty).clip(8))
    phase = jnp.repeat(jnp.arange(particles, dtype=jnp.float32) / particles, shape[1])
    start = empty, empty, empty.log_step
    _, walk, log_proposal = lax.fori_loop(0, ANNEALING + particles, step, start)
    if shortcut:  # the loop need then render nothing
        walk = _start(problem, given, walk.z, walk.r)
    log_weights = _log_joint(problem, given, walk) - log_proposal + math.log(particles)
    return Particles(*(a.reshape(*a.shape[:-1], *shape) for a in (walk.z, walk.r, log_weights)))


@compiled(repeated=True)
def average(
    problem: Problem, given: PosteriorDraw, seed: Seeds, row_seeds: Seeds, found: Particles
) -> Means:
    """Each row's posterior means of z and of its data, and a simulated copy, from its particles.

    The particles are resampled by their weights, and then averaged over a few more sweeps.

    Args:
        given: the posterior draw under which the rows are explained.
        seed, row_seeds: a row's random numbers come from the seed and its own row seed.
        found: the rows' weighted particles, from ``explain``.
    """
    particles, rows = found.log_weights.shape
    shortcut = shortcut_for(problem, given.features, given.offset, given.params)
    problem, given = _copied(problem, given, particles)
    keys = row_keys(seed, row_seeds, 0)
    u = jax.vmap(lambda key: uniform(fold_in(key, 0)))(keys)
    # Evenly spaced points keep every particle if the weights are equal.
    points = (u + jnp.arange(particles)[:, None]) / particles
    kept = pick(points, jax.nn.softmax(found.log_weights, 0).T)
    z, r = (a[:, kept, jnp.arange(rows)].reshape(len(a), -1) for a in (found.z, found.r))

    def step(i: Array, carry: tuple[_Walk, Array, Array]) -> tuple[_Walk, Array, Array]:
        walk, codes, x = carry
        u = _uniforms(problem, given, seed, row_seeds, ANNEALING + particles + i + 1)
        weighted = _weighted(problem, given, walk, row_keys(seed, row_seeds, -1 - i))
        walk = _sweep(weighted, given, walk, u, jnp.float32(1), shortcut)
        mean = problem.likelihood.distribution(given.params, walk.activation).mean
        return walk, codes + jax.nn.sigmoid(walk.odds), x + mean

    walk = _start(problem, given, z, r)
    start = walk, jnp.zeros(z.shape, jnp.float32), jnp.zeros_like(walk.activation)
    walk, codes, x = lax.fori_loop(0, AVERAGED, step, start)

    def sample(key: Key, activations: Array) -> Array:
        activation = activations[pick(uniform(fold_in(key, 1)), jnp.ones(particles))]
        cells = problem.likelihood.distribution(given.params, activation)
        return cells.sample(jax_key(fold_in(key, 2))).astype(jnp.float32)

    return Means(
        codes.reshape(-1, particles, rows).mean(1) / AVERAGED,
        x.reshape(particles, rows, -1).mean(0) / AVERAGED,
        jax.vmap(sample, (0, 1))(keys, walk.activation.reshape(particles, rows, -1)),
    )


@compiled()
def likeliest(problem: Problem, given: PosteriorDraw, found: Particles) -> tuple[Array, Array]:
    """Each row's likeliest z and r, (features, rows) each, under the posterior draw ``given``.

    The particles ``found`` climb by two greedy sweeps, and each row's best is taken.
    """
    particles, rows = found.log_weights.shape
    problem, given = _copied(problem, given, particles)
    walk = _start(problem, given, *(a.reshape(len(a), -1) for a in (found.z, found.r)))

    def climb(_: int, walk: _Walk) -> _Walk:
        return _sweep(_weighted(problem, given, walk), given, walk, None, jnp.ones(1, jnp.float32))

    walk = lax.fori_loop(0, 2, climb, walk)
    best = _log_joint(problem, given, walk).reshape(particles, rows).argmax(0)
    chosen = best * rows + jnp.arange(rows)
    return walk.z[:, chosen], walk.r[:, chosen]


@compiled(repeated=True)
def replicate(
    problem: Problem, given: PosteriorDraw, seed: Seeds, row_seeds: Seeds, z: Any, r: Any
) -> Float[Array, "rows pixels"]:
    """Simulate data for rows with these z and r, (features, rows) each, under the draw ``given``.

    A row's random numbers come from ``seed`` and its own entry of ``row_seeds``.
    """

    def sample(key: Key, activation: Array) -> Array:
        return problem.likelihood.distribution(given.params, activation).sample(jax_key(key))

    return jax.vmap(sample)(row_keys(seed, row_seeds, 0), given.activation(problem, z, r))


def log_joint(
    problem: Problem, given: PosteriorDraw, z: Array, r: Array
) -> Float[Array, "particles rows"]:
    """The joint log probability of each row and each of its explanations, under a posterior draw.

    ``given`` is the draw, and ``z`` and ``r`` are (features, particles, rows).
    """
    problem, given = _copied(problem, given, z.shape[1])
    walk = _start(problem, given, *(a.reshape(len(a), -1) for a in (z, r)))
    return _log_joint(problem, given, walk).reshape(z.shape[1:])


def _sweep(
    problem: Problem,
    draw: PosteriorDraw,
    walk: _Walk,
    u: Array | None,
    heat: Array,
    shortcut: Shortcut | None = None,
    forced: tuple[Array, _Walk] | None = None,
) -> _Walk:
    """The particles after one Gibbs sweep over the features that a posterior draw has in use.

    Args:
        problem: has a copy of each row for each particle.
        walk: the particles before the sweep.
        u: (features, uniforms, copied rows), or None to take each conditional's mode.
        heat: the power to which the likelihood is raised, for all particles or for each.
        shortcut: a cheaper way to score the features, if the model has one.
        forced: a flag and some other particles. If the flag is true, the sweep is made to end at
            those, and ``log_step`` is the log probability that it would have.
    """
    tile = problem.data.tile(0)
    rows = jnp.arange(problem.data.padded)

    def visit(k: Array, walk: _Walk) -> _Walk:
        feature = draw.features[k]
        r_prior = problem.placement.r_prior.given(draw.types[k])
        if shortcut:
            others = walk.activation - shortcut.term(k, walk.z[k])
            scores = shortcut.gain(k, others).reshape(-1, 1)
        else:
            others = added(problem.placement, walk.activation, (-feature, walk.z[k], walk.r[k]))
            scores = scores_of(problem, gains_of(problem, draw.params, tile, others), feature)
        scores = scores * heat[..., None]
        prior_odds = problem.prior.log_odds(draw, k, tile)
        z, r, odds = (a[0] for a in assign(u if u is None else u[k], r_prior, prior_odds, scores))
        if forced is not None:
            z, r = choose(forced[0], (forced[1].z[k], forced[1].r[k]), (z, r))
        log_odds_placed = prior_odds + scores[rows, r] + r_prior.log_prob(jnp.int32(0), r)
        return _Walk(
            walk.z.at[k].set(z),
            walk.r.at[k].set(r),
            others + shortcut.term(k, z)
            if shortcut
            else added(problem.placement, others, (feature, z, r)),
            walk.odds.at[k].set(odds),
            walk.log_step + jnp.where(z, log_odds_placed, 0) - jax.nn.softplus(odds),
        )

    walk = walk._replace(log_step=jnp.zeros_like(walk.log_step))
    walk = walk._replace(activation=shortcut.sums(walk.z, draw.in_use)) if shortcut else walk
    walk = lax.fori_loop(0, draw.in_use, visit, walk)
    return walk._replace(activation=draw.activation(problem, walk.z, walk.r)) if shortcut else walk


def _weighted(
    problem: Problem, draw: PosteriorDraw, walk: _Walk, keys: Key | None = None
) -> Problem:
    """The problem with a weight for each cell, given the particles' residuals, under heavy tails.

    With ``keys``, one for each row, the weights are drawn. With None they are their means, which
    makes a sweep a proposal and not a Gibbs step. Without heavy tails the problem is unchanged.
    """
    if (tails := problem.tails) is None:
        return problem
    residual = problem.data.x - walk.activation
    if keys is None:
        weights = tails.weights(None, draw.params, residual)
    else:
        by_row = residual.reshape(-1, len(keys.high), residual.shape[1])
        draw_weights = jax.vmap(
            lambda key, residuals: tails.weights(key, draw.params, residuals), (0, 1), 1
        )
        weights = draw_weights(keys, by_row).reshape(residual.shape)
    return problem._replace(data=dataclasses.replace(problem.data, weights=weights))


def _start(problem: Problem, draw: PosteriorDraw, z: Array, r: Array) -> _Walk:
    """Particles with these z and r, (features, copied rows) each, before any sweep.

    Their activation is rendered under the posterior draw.
    """
    never = jnp.full(z.shape, -jnp.inf, jnp.float32)
    return _Walk(z, r, draw.activation(problem, z, r), never, jnp.zeros(z.shape[1], jnp.float32))


def _best_gain(problem: Problem, draw: PosteriorDraw, walk: _Walk) -> Array:
    """The most that each particle's log-likelihood can gain from one more feature, or 0."""
    gains = gains_of(problem, draw.params, problem.data.tile(0), walk.activation)

    def better(k: Array, best: Array) -> Array:
        return jnp.maximum(best, scores_of(problem, gains, draw.features[k]).max(1))

    return lax.fori_loop(0, draw.in_use, better, jnp.zeros_like(walk.log_step))


def _log_joint(problem: Problem, draw: PosteriorDraw, walk: _Walk) -> Array:
    """(copied rows,): the joint log probability of each particle's z and r, and its row's data."""
    tile = problem.data.tile(0)
    cells = problem.likelihood.distribution(draw.params, walk.activation).log_prob(tile.x)
    return jnp.where(tile.observed, cells, 0).sum(1) + draw.log_prior(problem, walk.z, walk.r)


def _copied(problem: Problem, draw: PosteriorDraw, times: int) -> tuple[Problem, PosteriorDraw]:
    """Repeat the problem's rows ``times`` times, so that each particle has a row of its own.

    Returns:
        The problem with the repeated rows, and the posterior draw, whose offset is repeated too if
        it differs from row to row.
    """
    data = problem.data
    x, observed, inputs = jax.tree.map(
        lambda array: jnp.tile(array, (times, 1)), (data.x, data.observed, data.inputs)
    )
    if draw.offset.ndim == 2:
        draw = draw._replace(offset=jnp.tile(draw.offset, (times, 1)))
    return problem._replace(data=Data.whole(x, observed, data.width, inputs)), draw


def _roll(array: Array, by: Array) -> Array:
    """Roll an array along its last axis, that of the copied rows, by ``by`` places."""
    return jnp.roll(array, by, -1)


def row_keys(seed: Seeds, row_seeds: Seeds, step: Array | int) -> Key:
    """A random key for each row, from the shared ``seed``, the ``step`` number and its row seed.

    A row's key does not depend on which other rows there are.
    """
    return jax.vmap(fold_in, (None, 0))(key_for(seed, _STREAM, step), row_seeds)


def _uniforms(
    problem: Problem, draw: PosteriorDraw, seed: Seeds, row_seeds: Seeds, step: Array
) -> Array:
    """(features, uniforms, copied rows): the uniforms for sweep number ``step`` of all particles.

    Each row's come from the shared ``seed`` and its own entry of ``row_seeds``.
    """
    lead = len(draw.features), uniforms_needed(problem.placement.r_prior)
    shape = (*lead, problem.data.padded // len(row_seeds))
    u = jax.vmap(lambda key: uniform(key, shape), out_axes=-1)(row_keys(seed, row_seeds, step))
    return u.reshape(*lead, -1)
