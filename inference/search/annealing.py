"""Explaining the worst rows afresh, by annealing.

Where two shapes overlap, the best single fit may be wrong, and a scan then keeps it for good. A
feature of one row is soon born to patch what is left, and the chains disagree.
"""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import Data, Tile
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.gains import activation_of
from ibpzoo.inference.numerics.randomness import logistic, split
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.predict.new_rows import explain, log_joint
from ibpzoo.inference.runtime.devices import own_key
from ibpzoo.inference.search.proposal import BOTH, Proposal, Target

ROWS = 4
"""How many of its worst rows each device explains afresh in one proposal."""

PARTICLES = 8
"""How many annealed explanations are drawn for each of those rows."""

RARE = 0.015
"""A feature in no more than this share of the rows may be a patch."""


def _anneal(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose new explanations for the few worst-fitted rows, found by annealed Gibbs sweeps.

    Only common features are offered, as a rare one may be a patch on a wrong choice. A row is left
    as it is unless a new explanation beats its own without any rare features.
    """
    data = problem.data
    common = state.counts > RARE * problem.data.n
    noise_key, seed_key = split(own_key(key))

    def measure(tile: Tile, misfit: Array) -> Array:
        activation = activation_of(
            problem, state, tile.of(state.z) & common[:, None], tile.of(state.r)
        )
        cells = -problem.likelihood.distribution(state.params, activation).log_prob(tile.x)
        observed = jnp.broadcast_to(tile.observed, cells.shape)
        cells = jnp.where(observed, cells, 0)
        excess = observed * (cells - cells.sum() / observed.sum().clip(1))
        # The worst window of a feature's size: over a whole row, noise would hide the fault.
        windows = problem.placement.correlate(excess, jnp.ones_like(state.features[0]))
        return tile.into(misfit, windows.max(1))

    misfit = data.fold(measure, jnp.zeros(data.padded, jnp.float32))
    boost = 3 * (state.z & ~common[:, None]).any(0) + 0.3 * logistic(noise_key, misfit.shape)
    urgency = jnp.where(data.row_mask, misfit + misfit.std(where=data.row_mask) * boost, -jnp.inf)
    rows = lax.top_k(urgency, min(ROWS, data.padded))[1]  # each device takes its own worst

    order = jnp.argsort(~common)
    columns = state.features[order], state.offset, state.log_sticks[order], state.types[order]
    draw = PosteriorDraw(*columns, state.params, common.sum(), {})
    worst = data.own_rows(rows)
    small_problem = problem._replace(
        data=Data.whole(worst.x, worst.observed if data.missing else None)
    )
    particles = explain(
        small_problem, draw, jnp.stack(seed_key), rows.astype(jnp.uint32), PARTICLES
    )
    # The row's own explanation, less any patch, competes as the first particle.
    current = (state.z & common[:, None])[order][:, None, rows], state.r[order][:, None, rows]
    z, r = (
        jnp.concatenate([a, b], 1) for a, b in zip(current, (particles.z, particles.r), strict=True)
    )
    best = log_joint(small_problem, draw, z, r).argmax(0)
    z, r = (a[jnp.argsort(order)][:, best, jnp.arange(len(rows))] for a in (z, r))
    return state._replace(
        z=state.z.at[:, rows].set(jnp.where(best > 0, z & worst.row_mask, state.z[:, rows])),
        r=state.r.at[:, rows].set(jnp.where(best > 0, r, state.r[:, rows]).astype(state.r.dtype)),
    )


ANNEAL = Proposal(_anneal, (BOTH,), patience=4)
