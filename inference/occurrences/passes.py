"""Passes of steps over every block: exact ones, and those that look for the mode."""

from __future__ import annotations

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.interfaces.likelihood import QuadraticLikelihood
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import Seeds, fold_in, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences import amplitudes
from ibpzoo.inference.occurrences.blocks import Blocks, Cut, Visit, each_block
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.inference.occurrences.rates import expected
from ibpzoo.inference.occurrences.spreads import spreads_of
from ibpzoo.inference.occurrences.steps import Dictionary, step, without


def redrawn(
    key: Key, problem: Problem, state: State, plan: Plan, row_seeds: Seeds | None = None
) -> State:
    """Exact steps for the planned features' occurrences.

    How many there are follows the sticks, which a pass does not change.
    """
    places = places_of(problem)
    known = Dictionary.of(problem, state, plan)
    share = math.prod(Cut.of(places).centres) / places.positions.max()
    count = jnp.ceil(1 + expected(problem, state).sum() * jnp.minimum(share, 1) / 2).astype(
        jnp.int32
    )

    def one_step(known: Dictionary, i: Array, blocks: Blocks) -> Blocks:
        there = blocks.found.owners > 0
        keys = fold_in(blocks.keys, i)
        held = there.sum(1)
        rank = (uniform(fold_in(keys, 1)) * (held + 1)).astype(jnp.int32)
        slot = jnp.where(
            rank < held, (jnp.cumsum(there, 1) > rank[:, None]).argmax(1), there.argmin(1)
        )
        live = blocks.live & ((rank < held) | ~there.all(1))
        return step(known, blocks._replace(live=live), slot, keys)._replace(live=blocks.live)

    def visit(blocks: Blocks) -> tuple[Occurrences, Array]:
        most = jnp.minimum(count, blocks.found.owners.shape[1] + 1)
        return lax.fori_loop(
            0, most, functools.partial(one_step, known.within(blocks)), blocks
        ).found, blocks.live

    return _each_cut(key, known, visit, row_seeds)


def improved(
    key: Key,
    problem: Problem,
    state: State,
    plan: Plan,
    afresh: Any,
    row_seeds: Seeds | None = None,
    penalty: Any = 0.0,
) -> State:
    """Give each occurrence its best place and feature, and add any that are worth it.

    Steps cannot mend two wrong choices that overlap. So with ``afresh``, each block is also
    explained anew around one of its occurrences, and keeps the better of the two. Each occurrence
    must gain ``penalty`` more nats than it costs.
    """
    known = Dictionary.of(problem, state, plan)
    known = known._replace(odds=known.odds - penalty)

    def visit(blocks: Blocks) -> tuple[Occurrences, Array]:
        ready = known.within(blocks)

        def one_round(i: Array, both: tuple[Blocks, Blocks]) -> tuple[Blocks, Blocks]:
            kept, trial = both
            trial = _cleared(known, trial, i == 1)
            trial = _greedy(ready, trial, i == 1)
            return lax.cond(i == 0, lambda: trial, lambda: kept), trial

        kept, trial = lax.fori_loop(0, 1 + 2 * afresh, one_round, (blocks, blocks))
        change = trial.activation - kept.activation
        gain = kept.cells.change(problem, state.params, kept.activation, change)
        gain += _log_prior(known, trial.found) - _log_prior(known, kept.found)
        better = (gain > 1e-3)[:, None]
        return trial.found.map(lambda a, b: jnp.where(better, a, b), kept.found), blocks.live

    return _each_cut(key, known, visit, row_seeds)


def chosen_by(plan: Plan) -> Array:
    """(features,): which are in a plan."""
    return (
        jnp.zeros(len(plan.order), bool)
        .at[plan.order]
        .set(jnp.arange(len(plan.order)) < plan.length)
    )


def log_amplitudes(problem: Problem, state: State, found: Occurrences) -> Array:
    """For each slot, roughly the log prior mass of the amplitudes that would suit it."""
    if found.amplitudes is None:
        return jnp.zeros(found.owners.shape, jnp.float32)
    likelihood: QuadraticLikelihood = problem.likelihood  # type: ignore[assignment]
    precision = (state.features**2).sum(1) * likelihood.precisions(state.params)[0]
    width = jnp.log(math.tau / (precision + spreads_of(state) ** -2)) / 2
    usual = amplitudes.log_peak(places_of(problem).signed, spreads_of(state)) + width
    k = found.owners - 1
    return usual[k] - ((jnp.abs(found.amplitudes) - 1) / spreads_of(state)[k]) ** 2 / 2


def _each_cut(key: Key, known: Dictionary, visit: Visit, row_seeds: Seeds | None) -> State:
    problem = known.problem
    (shift_key, block_key) = split(key)
    shifts = Cut.of(places_of(problem)).shifts(uniform(shift_key, (2,)))

    def one(i: Array, state: State) -> State:
        given = chosen_by(known.plan), shifts[i], visit, row_seeds
        return each_block(fold_in(block_key, i), problem, state, *given)[0]

    return lax.fori_loop(0, len(shifts), one, known.state)


def _extent(blocks: Blocks) -> Array:
    """One past each block's last slot in use."""
    owners = blocks.found.owners
    return ((owners > 0) * jnp.arange(1, owners.shape[1] + 1)).max(1)


def _greedy(known: Dictionary, blocks: Blocks, at_random: Array) -> Blocks:
    """The mode of each slot in turn, until one past the last stays empty."""

    def one_step(carry: tuple[Array, Blocks]) -> tuple[Array, Blocks]:
        i, own = carry

        def favour(k: Array) -> Array:
            return 1 - 0.6 * at_random * uniform(fold_in(fold_in(blocks.keys, i + 1), k))

        own = own._replace(live=blocks.live & (i <= _extent(own)))
        return i + 1, step(known, own, jnp.full(len(own.live), i), None, favour)

    def goes_on(carry: tuple[Array, Blocks]) -> Array:
        return (carry[0] <= _extent(carry[1]).max()) & (carry[0] < blocks.found.owners.shape[1])

    return lax.while_loop(goes_on, one_step, (jnp.int32(0), blocks))[1]._replace(live=blocks.live)


def _cleared(known: Dictionary, blocks: Blocks, wanted: Array) -> Blocks:
    """Without one occurrence of each block, and without those that overlap it."""
    places = places_of(known.problem)
    found = blocks.found
    draws = uniform(fold_in(blocks.keys, 0), (found.owners.shape[1], 1)).T * (found.owners > 0)
    centres = places.split(found.r)[1]
    gaps = centres - jnp.take_along_axis(centres, draws.argmax(1)[:, None, None], 1)
    near = (jnp.abs(gaps) < np.array(places.box)).all(-1) & blocks.live[:, None]

    def clear(i: Array, blocks: Blocks) -> Blocks:
        return without(known, blocks, jnp.full(len(near), i), near[:, i])

    return lax.fori_loop(0, _extent(blocks).max() * wanted, clear, blocks)


def _log_prior(known: Dictionary, found: Occurrences) -> Array:
    each = known.odds[found.owners - 1, found.r // places_of(known.problem).pixels]
    each += log_amplitudes(known.problem, known.state, found)
    return jnp.where(found.owners > 0, each, 0).sum(1)
