"""The moves of a model with latent values."""

from __future__ import annotations

import dataclasses
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Data, Tile
from ibpzoo.inference.interfaces.likelihood import QuadraticLikelihood
from ibpzoo.inference.interfaces.link import CutPoints, Latent, LatentValues, Link, cuts_in
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Baseline, LinkedPart, Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.tails import Tails
from ibpzoo.inference.latent.ordered import CUT_SCALE
from ibpzoo.inference.latent.table import TableLink
from ibpzoo.inference.numerics.chains import choose, max_over_chains, when
from ibpzoo.inference.numerics.randomness import fold_in, split, uniform
from ibpzoo.inference.numerics.slice import slice_step
from ibpzoo.inference.numerics.splitmix import Key


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LatentLayer(LinkedPart):
    """The part that owns the ``LatentValues`` behind the cells, and any ``CutPoints``."""

    link: Link

    def initial(self, problem: Problem, size: int) -> tuple[Any, ...]:
        values = LatentValues(problem.data.x.T)
        cuts = self.link.first_cuts
        return (values,) if cuts is None else (values, CutPoints(cuts))

    def log_prob(self, problem: Problem, state: State) -> Array | float:
        return self.link.log_prior(cuts_in(state.parts))

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        has_fixed_noise = cast(QuadraticLikelihood, problem.likelihood).held is not None
        return (RESCALE, LATENT_VALUES) if has_fixed_noise else (LATENT_VALUES,)

    def completed(self, data: Data, state: State) -> Data:
        return dataclasses.replace(data, x=state.of(LatentValues).latent.T, sums=None)


def latent_in(problem: Problem, state: State, tile: Tile, tails: Tails | None = None) -> Latent:
    """The distribution of a tile's latent values given the features, before its cells are seen.

    The noise is conditional on any heavy-tail weights that the tile has. With ``tails``, those
    weights are summed out instead, which leaves Student's t noise.
    """
    mean = state.offset[:, None] + state.features.T @ tile.of(problem.rows.loads(state))
    mean += jnp.transpose(problem.data.baseline_of(tile.inputs))
    return Latent.of(mean, state.params, cuts_in(state.parts), tile.weights, tails)


def draw_latent(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw any cut points with the latent values summed out, and then the latent values.

    Given the values, a cut could move only within the gap between two of them (Cowles, 1996). It
    returns the new state, and the cuts' acceptance rate.
    """
    link = problem.link
    info = Info()
    if isinstance(link, TableLink) and link.ordered:
        state, info = _draw_cuts(fold_in(key, 0), problem, link, state)
    return _draw_values(key, problem, state), info


def draw_latent_with_few_cuts(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the latent values, and only half of the time the cut points before them.

    The cuts cost twice as much as the values. The acceptance rate is right on average.
    """
    link = problem.link
    if not (isinstance(link, TableLink) and link.ordered):
        return _draw_values(key, problem, state), Info()
    coin_key, cuts_key = split(fold_in(key, 0))
    is_due = uniform(coin_key) < 0.5
    unmoved = state, Info(jnp.float32(0))
    moved = when(
        max_over_chains(is_due), lambda: _draw_cuts(cuts_key, problem, link, state), unmoved
    )
    state, info = choose(is_due, moved, unmoved)
    return _draw_values(key, problem, state), Info(2 * info.acceptance_rate)


def _draw_values(key: Key, problem: Problem, state: State) -> State:
    """Redraw the latent values, given the cells and the rest of the state."""
    link = cast(Link, problem.link)

    def visit(tile: Tile, values: Array) -> Array:
        u = uniform(tile.key(key), (link.uniforms, len(tile.x)))
        new = link.draw(u, tile, latent_in(problem, state, tile), tile.of(values))
        return tile.into(values, jnp.where(tile.row_mask, new, 0))

    latent = problem.data.fold(visit, state.of(LatentValues).latent)
    return state.having(LatentValues(latent))


def _draw_cuts(key: Key, problem: Problem, link: Any, state: State) -> tuple[State, Info]:
    """Make a Metropolis step for alternate cut points, with the latent values summed out.

    No cell depends on two of those cuts, so each is accepted or refused by itself. ``link`` is the
    problem's ``TableLink``. It returns the new state, and the acceptance rate.
    """
    ordered = link.ordered
    old = state.of(CutPoints).cuts
    step_key, test_key = split(key)
    new, odd = link.cuts.proposal(step_key, old, state.params["noise"][:, None], problem.data.n)

    def changes(tile: Tile) -> Array:
        latent = latent_in(problem, state, tile)
        segment = ordered.segments(tile)
        cell_changes = ordered.log_prob(tile, latent._replace(cuts=new)) - ordered.log_prob(
            tile, latent
        )
        moved = (segment + 1 - odd) // 2  # which of the moved cuts each cell depends on
        depends_on = moved[:, None] == jnp.arange(old.shape[1] // 2 + 1)[:, None]
        cell_changes = jnp.nan_to_num(
            jnp.where(tile.row_mask, cell_changes, 0), nan=-1e30, neginf=-1e30
        )
        return jnp.einsum("cjr,cr->cj", depends_on.astype(cell_changes.dtype), cell_changes)

    ratio = problem.data.sum(changes)[:, jnp.arange(old.shape[1]) // 2]
    ratio = jnp.zeros_like(old).at[ordered.pixels].set(ratio) + (old**2 - new**2) / CUT_SCALE**2 / 2
    accepted = (new != old) & (jnp.log(uniform(test_key, old.shape)) < ratio)
    rate = accepted.sum(dtype=jnp.float32) / (new != old).sum(dtype=jnp.float32).clip(1)
    return state.having(CutPoints(jnp.where(accepted, new, old))), Info(rate)


def rescale(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Stretch each column that has a fixed noise: its latent values, features and offset together.

    Its cells do not change. This is the parameter expansion of Liu and Wu (1999), without which
    features that nearly decide such a column would grow very slowly. It relies on the statistics.
    """
    likelihood = cast(QuadraticLikelihood, problem.likelihood)
    column = cast(Link, problem.link).column
    offset_precision = likelihood.precisions(state.params)[2]
    pixels = len(column)
    current_log_prior = likelihood.log_values(state.params, state.features)
    used = state.counts > 0
    squares = state.statistics[1] + state.offset**2 * offset_precision

    def log_ratio(step: Array) -> Array:
        step = step[column]
        values = (
            likelihood.log_values(state.params, state.features * jnp.exp(step)) - current_log_prior
        )
        pixel_ratios = (
            used @ (values + step) + (problem.data.n + 1) * step - squares * jnp.expm1(2 * step) / 2
        )
        for baseline in problem.parts_of(Baseline):
            pixel_ratios += baseline.stretch_log_ratio(state, step)
        return (
            jnp.zeros(pixels, jnp.float32)
            .at[column]
            .add(jnp.where(likelihood.held, pixel_ratios, 0))
        )

    half = jnp.full(pixels, 0.5, jnp.float32)
    step = slice_step(key, log_ratio, -half, half, slide=True)[column]
    factor = jnp.exp(jnp.where(likelihood.held, step, 0))
    state = state._replace(
        features=state.features * jnp.where(used[:, None], factor, 1),
        offset=state.offset * factor,
    )
    for baseline in problem.parts_of(Baseline):
        state = baseline.stretched(state, factor)
    return state.having(LatentValues(state.of(LatentValues).latent * factor[:, None])), Info()


LATENT_VALUES = Move("latent_values", draw_latent, keeps_z=True)
LATENT_VALUES_WITH_FEW_CUTS = LATENT_VALUES._replace(step=draw_latent_with_few_cuts)
RESCALE = Move("rescale", rescale, keeps_z=True)
