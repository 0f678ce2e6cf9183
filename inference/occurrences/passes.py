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
from ibpzoo.inference.numerics.chains import max_over_chains
from ibpzoo.inference.numerics.randomness import Seeds, fold_in, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences import amplitudes
from ibpzoo.inference.occurrences.blocks import Blocks, Cut, Visit, each_block
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.inference.occurrences.rates import expected
from ibpzoo.inference.occurrences.spreads import spreads_of
from ibpzoo.inference.occurrences.steps import Dictionary, step, without


def redrawn(
    key: Key,
    problem: Problem,
    state: State,
    plan: Plan,
    row_seeds: Seeds | None = None,
    cuts: int | None = None,
) -> State:
    """Redraw the occurrences of the features in ``plan``, by exact steps in every block.

    The number of steps follows the sticks, which a pass does not change. ``row_seeds``, if given,
    stand in for the rows' numbers in their random keys. ``cuts`` limits how many ways the rows
    are cut into blocks, and so may leave some centres to a later pass. Returns the new state.
    """
    places = places_of(problem)
    dictionary = Dictionary.of(problem, state, plan)
    share = math.prod(Cut.of(places).centres) / places.positions.max()
    n_steps = jnp.ceil(1 + expected(problem, state).sum() * jnp.minimum(share, 1) / 2).astype(
        jnp.int32
    )

    def one_step(dictionary: Dictionary, i: Array, blocks: Blocks) -> Blocks:
        occupied = blocks.found.owners > 0
        keys = fold_in(blocks.keys, i)
        n_occupied = occupied.sum(1)
        rank = (uniform(fold_in(keys, 1)) * (n_occupied + 1)).astype(jnp.int32)
        slot = jnp.where(
            rank < n_occupied,
            (jnp.cumsum(occupied, 1) > rank[:, None]).argmax(1),
            occupied.argmin(1),
        )
        live = blocks.live & (i < n_steps) & ((rank < n_occupied) | ~occupied.all(1))
        return step(dictionary, blocks._replace(live=live), slot, keys)._replace(live=blocks.live)

    def visit(blocks: Blocks) -> tuple[Occurrences, Array]:
        most = jnp.minimum(max_over_chains(n_steps), blocks.found.owners.shape[1] + 1)
        return lax.fori_loop(
            0, most, functools.partial(one_step, dictionary.within(blocks)), blocks
        ).found, blocks.live

    return _each_cut(key, dictionary, visit, row_seeds, cuts)


def improved(
    key: Key,
    problem: Problem,
    state: State,
    plan: Plan,
    afresh: Any,
    row_seeds: Seeds | None = None,
    penalty: Any = 0.0,
) -> State:
    """The state after a greedy pass that gives each occurrence its best place and feature.

    The pass also adds any occurrences that are worth their prior cost.

    Args:
        plan: the features that may be placed.
        afresh: whether each block is also explained anew around one of its occurrences, and keeps
            the better of the two. Single steps cannot mend two wrong choices that overlap.
        row_seeds: if given, they stand in for the rows' numbers in their random keys.
        penalty: how many more nats than it costs each occurrence must gain. It is one number, or
            (features, 1).
    """
    dictionary = Dictionary.of(problem, state, plan)
    dictionary = dictionary._replace(odds=dictionary.odds - penalty)

    def visit(blocks: Blocks) -> tuple[Occurrences, Array]:
        ready = dictionary.within(blocks)

        def one_round(i: Array, carry: tuple[Blocks, Blocks]) -> tuple[Blocks, Blocks]:
            kept, trial = carry
            trial = _cleared(dictionary, trial, i == 1)
            trial = _greedy(ready, trial, i == 1)
            return lax.cond(i == 0, lambda: trial, lambda: kept), trial

        kept, trial = lax.fori_loop(0, 1 + 2 * afresh, one_round, (blocks, blocks))
        change = trial.activation - kept.activation
        gain = kept.cells.change(problem, state.params, kept.activation, change)
        gain += _log_prior(dictionary, trial.found) - _log_prior(dictionary, kept.found)
        better = (gain > 1e-3)[:, None]
        return trial.found.map(lambda a, b: jnp.where(better, a, b), kept.found), blocks.live

    return _each_cut(key, dictionary, visit, row_seeds)


def chosen_by(plan: Plan) -> Array:
    """(features,): a mask of the features that a plan visits."""
    return (
        jnp.zeros(len(plan.order), bool)
        .at[plan.order]
        .set(jnp.arange(len(plan.order)) < plan.length)
    )


def log_amplitudes(problem: Problem, state: State, found: Occurrences) -> Array:
    """For each slot of ``found``, roughly the log prior mass of the amplitudes that suit it.

    This is the prior density at the slot's amplitude, times the width of its conditional. It is 0
    in a model without amplitudes.
    """
    if found.amplitudes is None:
        return jnp.zeros(found.owners.shape, jnp.float32)
    likelihood: QuadraticLikelihood = problem.likelihood  # type: ignore[assignment]
    precision = (state.features**2).sum(1) * likelihood.precisions(state.params)[0]
    width = jnp.log(math.tau / (precision + spreads_of(state) ** -2)) / 2
    log_mass = amplitudes.log_peak(places_of(problem).signed, spreads_of(state)) + width
    k = found.owners - 1
    return log_mass[k] - ((jnp.abs(found.amplitudes) - 1) / spreads_of(state)[k]) ** 2 / 2


def _each_cut(
    key: Key, dictionary: Dictionary, visit: Visit, row_seeds: Seeds | None, most: int | None = None
) -> State:
    """The dictionary's state after ``visit`` has updated the blocks of several cuts in turn.

    A cut divides the items into blocks. The cuts are shifted at random, so that between them they
    hold every centre, unless only the first ``most`` are made. ``row_seeds``, if given, stand in
    for the rows' numbers in their keys.
    """
    problem = dictionary.problem
    (shift_key, block_key) = split(key)
    shifts = Cut.of(places_of(problem)).shifts(uniform(shift_key, (2,)))[:most]

    def visit_cut(i: Array, state: State) -> State:
        arguments = chosen_by(dictionary.plan), shifts[i], visit, row_seeds
        return each_block(fold_in(block_key, i), problem, state, *arguments)[0]

    return lax.fori_loop(0, len(shifts), visit_cut, dictionary.state)


def _extent(blocks: Blocks) -> Array:
    """One past each block's last slot in use."""
    owners = blocks.found.owners
    return ((owners > 0) * jnp.arange(1, owners.shape[1] + 1)).max(1)


def _greedy(dictionary: Dictionary, blocks: Blocks, at_random: Array) -> Blocks:
    """The blocks with each slot in turn set to its mode, until one past the last stays empty.

    If ``at_random`` is true, each feature's score is lowered by a random share of up to 60%, so
    that other choices are tried.
    """

    def one_step(carry: tuple[Array, Blocks]) -> tuple[Array, Blocks]:
        i, current = carry

        def bias(k: Array) -> Array:
            return 1 - 0.6 * at_random * uniform(fold_in(fold_in(blocks.keys, i + 1), k))

        current = current._replace(live=blocks.live & (i <= _extent(current)))
        return i + 1, step(dictionary, current, jnp.full(len(current.live), i), None, bias)

    def goes_on(carry: tuple[Array, Blocks]) -> Array:
        return (carry[0] <= _extent(carry[1]).max()) & (carry[0] < blocks.found.owners.shape[1])

    return lax.while_loop(goes_on, one_step, (jnp.int32(0), blocks))[1]._replace(live=blocks.live)


def _cleared(dictionary: Dictionary, blocks: Blocks, wanted: Array) -> Blocks:
    """The blocks with one random occurrence taken out of each, along with those that overlap it.

    If the flag ``wanted`` is false, nothing is taken out.
    """
    places = places_of(dictionary.problem)
    occurrences = blocks.found
    draws = uniform(fold_in(blocks.keys, 0), (occurrences.owners.shape[1], 1)).T * (
        occurrences.owners > 0
    )
    centres = places.split(occurrences.r)[1]
    distances = centres - jnp.take_along_axis(centres, draws.argmax(1)[:, None, None], 1)
    near = (jnp.abs(distances) < np.array(places.box)).all(-1) & blocks.live[:, None]

    def clear(i: Array, blocks: Blocks) -> Blocks:
        return without(dictionary, blocks, jnp.full(len(near), i), near[:, i])

    return lax.fori_loop(0, _extent(blocks).max() * wanted, clear, blocks)


def _log_prior(dictionary: Dictionary, occurrences: Occurrences) -> Array:
    """(blocks,): the prior log odds of each block's occurrences, with their amplitudes' mass."""
    by_slot = dictionary.odds[
        occurrences.owners - 1, occurrences.r // places_of(dictionary.problem).per_pose
    ]
    by_slot += log_amplitudes(dictionary.problem, dictionary.state, occurrences)
    return jnp.where(occurrences.owners > 0, by_slot, 0).sum(1)
