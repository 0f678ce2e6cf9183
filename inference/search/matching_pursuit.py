"""Matching pursuit (Mallat and Zhang, 1993): each row is explained afresh, best fit first.

A scan offers the features one at a time, so the first that half fits a shape takes its place
and keeps the right one out. Here they compete.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.problem import EVERY_FEATURE, Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.gains import activation_of, best_transform, gains_of, scores_of
from ibpzoo.inference.numerics.chains import max_over_chains
from ibpzoo.inference.numerics.randomness import pick, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.search.proposal import ASSIGN, BOTH, Proposal, Target

MOST_ROUNDS = 6
"""A row takes one feature in each round. The scan that follows adds any others."""


def _pursue(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose explaining every row afresh by matching pursuit, with the features' values fixed.

    Each row starts empty, and in each round takes the feature and transformation that gain most, if
    any gains at all.
    """
    drop_key, key = split(key)
    counts = state.counts
    columns = jnp.arange(state.size)[:, None]
    # A rare feature may be a patch on a wrong choice, and so overfitted that its rows would
    # never leave it. The second try goes without one.
    rare = pick(uniform(drop_key), (counts > 0) / counts.clip(1) ** 2)
    used = (counts > 0) & ~((target.tries > 0) & (columns[:, 0] == rare))
    state = state._replace(features=state.features * used[:, None])
    order = jnp.argsort(~used)

    def pursue_tile(tile: Tile, everywhere: tuple[Array, Array]) -> tuple[Array, Array]:
        # A handicap, slight in most rows, lets another try come out differently.
        u = uniform(tile.key(key), (state.size + 1, len(tile.x)))
        odds = problem.prior.log_odds(state, EVERY_FEATURE, tile)
        handicap = 1 - 0.6 * u[-1] ** 2 * u[:-1]

        def take_one(_: int, taken: tuple[Array, Array]) -> tuple[Array, Array]:
            z, r = taken
            gains = gains_of(problem, state.params, tile, activation_of(problem, state, z, r))

            def offer(i: Array, best: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
                k = order[i]
                scores = scores_of(problem, gains, state.features[k])
                scores += problem.placement.r_prior.table(state.types[k])
                worth = (scores.max(1) + odds[k]) * handicap[k]
                wins = used[k] & ~z[k] & tile.row_mask & (worth > best[0])
                new = worth, k.astype(jnp.int32), best_transform(scores)
                return jax.tree.map(lambda a, b: jnp.where(wins, a, b), new, best)

            nobody = jnp.full(len(tile.x), -1, jnp.int32)
            start = jnp.zeros(len(tile.x), jnp.float32), nobody, nobody
            _, winner, transform = lax.fori_loop(0, max_over_chains(used.sum()), offer, start)
            return z | (columns == winner), jnp.where(
                columns == winner, transform.astype(r.dtype), r
            )

        blank = jnp.zeros_like(tile.of(state.z)), tile.of(state.r)
        z, r = lax.fori_loop(0, max_over_chains(used.sum().clip(max=MOST_ROUNDS)), take_one, blank)
        return tile.into(everywhere[0], z), tile.into(everywhere[1], r)

    z, r = problem.data.fold(pursue_tile, (state.z, state.r))
    return state._replace(z=z, r=r)


def better_rows(problem: Problem, a: State, b: State) -> State:
    """The state ``b``, with each row's z and r taken from ``a`` wherever those score no worse.

    Both assignments are scored with the features of ``b``, and the hyperparameters and sticks of
    ``a``.
    """
    problem = problem.with_baselines(b)
    likelihood = problem.likelihood

    def row_fit(x: Array, observed: Array, activation: Array) -> Array:
        if tails := problem.tails:
            return jnp.where(observed, tails.log_prob(a.params, x - activation), 0).sum()
        statistics = likelihood.statistics(x[None], observed[None], activation[None], a.size)
        return likelihood.log_likelihood(a.params, statistics)

    def compare(tile: Tile, keep: Array) -> Array:
        def value(assignment: tuple[Array, Array]) -> Array:
            z, r = assignment
            prior = problem.prior.log_odds(a, EVERY_FEATURE, tile)
            prior += problem.placement.r_prior.log_prob(b.types[:, None], r)
            activation = tile.with_baseline(activation_of(problem, b, z, r))
            fit = jax.vmap(row_fit)(tile.x, tile.observed, activation)
            return fit + jnp.where(z, prior, 0).sum(0)

        z, r = (jnp.stack([tile.of(x), tile.of(y)]) for x, y in ((a.z, b.z), (a.r, b.r)))
        values = lax.map(value, (z, r))
        return tile.into(keep, values[0] >= values[1])

    keep = problem.data.fold(compare, jnp.zeros_like(a.z[0]))
    r = jnp.where(keep, a.r, b.r) if problem.keeps_r else b.r
    return b._replace(z=jnp.where(keep, a.z, b.z), r=r)


MATCHING_PURSUIT = Proposal(_pursue, (ASSIGN, BOTH), patience=2, by_row=True)
