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


class Particles(NamedTuple):
    """Weighted explanations of each row. A row's mean weight estimates its probability."""

    z: Bool[Array, "features particles rows"]
    r: Int[Array, "features particles rows"]
    log_weights: Float[Array, "particles rows"]


class Means(NamedTuple):
    """Posterior means for each row, and one draw."""

    codes: Float[Array, "features rows"]
    x: Float[Array, "rows pixels"]
    sample: Float[Array, "rows pixels"]


class _Walk(NamedTuple):
    """Particles as rows of their own, and what their last sweep saw."""

    z: Array
    r: Array
    activation: Array
    odds: Array
    log_step: Array
    """The log probability that the sweep would end here."""


@compiled("particles", repeated=True)
def explain(
    problem: Problem, given: PosteriorDraw, seed: Seeds, row_seeds: Seeds, particles: int
) -> Particles:
    """Draw weighted particles. A row's random numbers come from the seed and its own row seed."""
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
        own = _weighted(problem, given, start)
        walk = _sweep(own, given, start, u, heat, shortcut, (turn > 0, drawn))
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
    """Resample the particles by their weights, and average over a few more sweeps."""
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
        own = _weighted(problem, given, walk, row_keys(seed, row_seeds, -1 - i))
        walk = _sweep(own, given, walk, u, jnp.float32(1), shortcut)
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
    """Each row's best z and r, after its particles have climbed to their peaks."""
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
    """New data for rows with these assignments."""

    def sample(key: Key, activation: Array) -> Array:
        return problem.likelihood.distribution(given.params, activation).sample(jax_key(key))

    return jax.vmap(sample)(row_keys(seed, row_seeds, 0), given.activation(problem, z, r))


def log_joint(
    problem: Problem, given: PosteriorDraw, z: Array, r: Array
) -> Float[Array, "particles rows"]:
    """The log probability of each row together with each of its explanations."""
    problem, given = _copied(problem, given, z.shape[1])
    walk = _start(problem, given, *(a.reshape(len(a), -1) for a in (z, r)))
    return _log_joint(problem, given, walk).reshape(z.shape[1:])


def _sweep(
    problem: Problem,
    given: PosteriorDraw,
    walk: _Walk,
    u: Array | None,
    heat: Array,
    shortcut: Shortcut | None = None,
    forced: tuple[Array, _Walk] | None = None,
) -> _Walk:
    """Gibbs over the features, with the likelihood to the power ``heat``, or a forced path."""
    tile = problem.data.tile(0)
    rows = jnp.arange(problem.data.padded)

    def visit(k: Array, walk: _Walk) -> _Walk:
        feature = given.features[k]
        r_prior = problem.placement.r_prior.given(given.types[k])
        if shortcut:
            others = walk.activation - shortcut.term(k, walk.z[k])
            scores = shortcut.gain(k, others).reshape(-1, 1)
        else:
            others = added(problem.placement, walk.activation, (-feature, walk.z[k], walk.r[k]))
            scores = scores_of(problem, gains_of(problem, given.params, tile, others), feature)
        scores = scores * heat[..., None]
        prior_odds = problem.prior.log_odds(given, k, tile)
        z, r, odds = (a[0] for a in assign(u if u is None else u[k], r_prior, prior_odds, scores))
        if forced is not None:
            z, r = choose(forced[0], (forced[1].z[k], forced[1].r[k]), (z, r))
        own = prior_odds + scores[rows, r] + r_prior.log_prob(jnp.int32(0), r)
        return _Walk(
            walk.z.at[k].set(z),
            walk.r.at[k].set(r),
            others + shortcut.term(k, z)
            if shortcut
            else added(problem.placement, others, (feature, z, r)),
            walk.odds.at[k].set(odds),
            walk.log_step + jnp.where(z, own, 0) - jax.nn.softplus(odds),
        )

    walk = walk._replace(log_step=jnp.zeros_like(walk.log_step))
    walk = walk._replace(activation=shortcut.sums(walk.z, given.in_use)) if shortcut else walk
    walk = lax.fori_loop(0, given.in_use, visit, walk)
    return walk._replace(activation=given.activation(problem, walk.z, walk.r)) if shortcut else walk


def _weighted(
    problem: Problem, given: PosteriorDraw, walk: _Walk, keys: Key | None = None
) -> Problem:
    """Under heavy tails, the problem with weights for its cells: drawn by each row's key, or else
    their means, which make a sweep a proposal and not a Gibbs step."""
    if (tails := problem.tails) is None:
        return problem
    residual = problem.data.x - walk.activation
    if keys is None:
        weights = tails.weights(None, given.params, residual)
    else:
        by_row = residual.reshape(-1, len(keys.high), residual.shape[1])
        draw = jax.vmap(lambda key, own: tails.weights(key, given.params, own), (0, 1), 1)
        weights = draw(keys, by_row).reshape(residual.shape)
    return problem._replace(data=dataclasses.replace(problem.data, weights=weights))


def _start(problem: Problem, given: PosteriorDraw, z: Array, r: Array) -> _Walk:
    never = jnp.full(z.shape, -jnp.inf, jnp.float32)
    return _Walk(z, r, given.activation(problem, z, r), never, jnp.zeros(z.shape[1], jnp.float32))


def _best_gain(problem: Problem, given: PosteriorDraw, walk: _Walk) -> Array:
    """The most that each row's log-likelihood can gain from one more feature."""
    gains = gains_of(problem, given.params, problem.data.tile(0), walk.activation)

    def better(k: Array, best: Array) -> Array:
        return jnp.maximum(best, scores_of(problem, gains, given.features[k]).max(1))

    return lax.fori_loop(0, given.in_use, better, jnp.zeros_like(walk.log_step))


def _log_joint(problem: Problem, given: PosteriorDraw, walk: _Walk) -> Array:
    tile = problem.data.tile(0)
    cells = problem.likelihood.distribution(given.params, walk.activation).log_prob(tile.x)
    return jnp.where(tile.observed, cells, 0).sum(1) + given.log_prior(problem, walk.z, walk.r)


def _copied(problem: Problem, given: PosteriorDraw, times: int) -> tuple[Problem, PosteriorDraw]:
    """The problem with a copy of its rows for each particle, and the draw for those rows."""
    data = problem.data
    x, observed, inputs = jax.tree.map(
        lambda array: jnp.tile(array, (times, 1)), (data.x, data.observed, data.inputs)
    )
    if given.offset.ndim == 2:
        given = given._replace(offset=jnp.tile(given.offset, (times, 1)))
    return problem._replace(data=Data.whole(x, observed, data.width, inputs)), given


def _roll(a: Array, by: Array) -> Array:
    return jnp.roll(a, by, -1)


def row_keys(seed: Seeds, row_seeds: Seeds, step: Array | int) -> Key:
    """A key for each row in one step, which depends on its row seed alone."""
    return jax.vmap(fold_in, (None, 0))(key_for(seed, _STREAM, step), row_seeds)


def _uniforms(
    problem: Problem, given: PosteriorDraw, seed: Seeds, row_seeds: Seeds, step: Array
) -> Array:
    """(features, uniforms, copied rows), for one sweep."""
    lead = len(given.features), uniforms_needed(problem.placement.r_prior)
    shape = (*lead, problem.data.padded // len(row_seeds))
    u = jax.vmap(lambda key: uniform(key, shape), out_axes=-1)(row_keys(seed, row_seeds, step))
    return u.reshape(*lead, -1)
