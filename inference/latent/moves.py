"""The moves of a model with latent values."""

from __future__ import annotations

from typing import Any, cast

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.link import Link
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.parts import QuadraticLikelihood
from ibpzoo.inference.interfaces.state import Problem, State
from ibpzoo.inference.latent.ordered import CUT_SCALE
from ibpzoo.inference.latent.table import TableLink
from ibpzoo.inference.numerics.randomness import Key, fold_in, split, uniform
from ibpzoo.inference.numerics.slice import slice_step


def draw_latent(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw any cut points with the latent values summed out, and then those values.

    Given the values, a cut could move only within the gap between two of them (Cowles, 1996).
    """
    link, info = cast(Link, problem.link), Info()
    if isinstance(link, TableLink) and link.ordered:
        state, info = _draw_cuts(fold_in(key, 0), problem, link, state)

    def visit(tile: Tile, values: Array) -> Array:
        u = uniform(tile.key(key), (link.uniforms, len(tile.x)))
        new = link.draw(u, tile, state.latent_in(tile), tile.of(values))
        return tile.into(values, jnp.where(tile.row_mask, new, 0))

    return state._replace(latent=problem.data.fold(visit, cast(Array, state.latent))), info


def _draw_cuts(key: Key, problem: Problem, link: Any, state: State) -> tuple[State, Info]:
    """A Metropolis step for every other cut. No cell depends on two of those."""
    ordered, old, (step_key, test_key) = link.ordered, cast(Array, state.cuts), split(key)
    new, odd = link.cuts.proposal(step_key, old, state.params["noise"][:, None], problem.data.n)

    def changes(tile: Tile) -> Array:
        given, segment = state.latent_in(tile), ordered.segments(tile)
        each = ordered.log_prob(tile, given._replace(cuts=new)) - ordered.log_prob(tile, given)
        moved = (segment + 1 - odd) // 2  # which of the moved cuts each cell depends on
        own = moved[:, None] == jnp.arange(old.shape[1] // 2 + 1)[:, None]
        each = jnp.nan_to_num(jnp.where(tile.row_mask, each, 0), nan=-1e30, neginf=-1e30)
        return jnp.einsum("cjr,cr->cj", own.astype(each.dtype), each)

    ratio = problem.data.sum(changes)[:, jnp.arange(old.shape[1]) // 2]
    ratio = jnp.zeros_like(old).at[ordered.pixels].set(ratio) + (old**2 - new**2) / CUT_SCALE**2 / 2
    accepted = (new != old) & (jnp.log(uniform(test_key, old.shape)) < ratio)
    rate = accepted.sum(dtype=jnp.float32) / (new != old).sum(dtype=jnp.float32).clip(1)
    return state._replace(cuts=jnp.where(accepted, new, old)), Info(rate)


def rescale(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Stretch each column that has a fixed noise: its latent values, features and offset together.

    Its cells do not change. This is the parameter expansion of Liu and Wu (1999), without which
    features that nearly decide such a column would grow very slowly. It relies on the statistics.
    """
    likelihood, column = (
        cast(QuadraticLikelihood, problem.likelihood),
        cast(Link, problem.link).column,
    )
    offset_precision, pixels = likelihood.precisions(state.params)[2], len(column)
    here, used = likelihood.log_values(state.params, state.features), state.counts > 0
    squares = state.statistics[1] + state.offset**2 * offset_precision

    def log_ratio(step: Array) -> Array:
        step = step[column]
        values = likelihood.log_values(state.params, state.features * jnp.exp(step)) - here
        each = (
            used @ (values + step) + (problem.data.n + 1) * step - squares * jnp.expm1(2 * step) / 2
        )
        return jnp.zeros(pixels, jnp.float32).at[column].add(jnp.where(likelihood.held, each, 0))

    half = jnp.full(pixels, 0.5, jnp.float32)
    step = slice_step(key, log_ratio, -half, half, slide=True)[column]
    factor = jnp.exp(jnp.where(likelihood.held, step, 0))
    state = state._replace(
        features=state.features * jnp.where(used[:, None], factor, 1),
        offset=state.offset * factor,
        latent=cast(Array, state.latent) * factor[:, None],
    )
    return state, Info()


LATENT_VALUES = Move("latent_values", draw_latent, keeps_z=True)
RESCALE = Move("rescale", rescale, keeps_z=True)
