"""The occurrences in some rows, given the features. Each row's random numbers are its own."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.tails import CellWeights
from ibpzoo.inference.numerics.randomness import Seeds, fold_in, jax_key, key_for
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences.blocks import Blocks, Cut, each_block
from ibpzoo.inference.occurrences.cells import Cells, inner
from ibpzoo.inference.occurrences.lists import Occurrences, activation_of, places_of
from ibpzoo.inference.occurrences.passes import chosen_by, improved, redrawn
from ibpzoo.inference.occurrences.rates import log_none
from ibpzoo.inference.occurrences.rows import blank
from ibpzoo.inference.occurrences.steps import NEVER, Dictionary, offer, without
from ibpzoo.inference.occurrences.tempering import temperature_of
from ibpzoo.inference.predict.new_rows import row_keys
from ibpzoo.inference.runtime.programs import compiled

if TYPE_CHECKING:
    from jaxtyping import Float

PENALTIES = 1 / 2, 1 / 4, 1 / 8, 1 / 24, 1 / 72
"""In the first passes, an occurrence must gain these shares of what the strongest feature can."""

STREAM = 3
"""Keeps the random numbers for new rows' occurrences apart from those of other phases."""


def state_under(problem: Problem, given: PosteriorDraw, found: Occurrences | None = None) -> State:
    """A state for the problem's rows, with the shared variables of the posterior draw ``given``.

    Its rows have the occurrences ``found``, or none if that is None.
    """
    state = blank(problem, len(given.features))._replace(
        features=given.features,
        offset=given.offset,
        log_sticks=given.log_sticks,
        types=given.types,
        params=given.params,
    )
    state = state.having(*given.parts.values())
    return state if found is None else state.having(found)


def plan_of_used(given: PosteriorDraw) -> Plan:
    """A plan that visits the features that a posterior draw has in use."""
    return Plan(jnp.arange(len(given.features), dtype=jnp.int32), given.in_use)


@compiled(repeated=True)
def likeliest(
    problem: Problem, given: PosteriorDraw, seed: Seeds, row_seeds: Seeds, rounds: Array | int
) -> Occurrences:
    """Find each row's likeliest occurrences under one posterior draw, by greedy passes.

    A block may hold only the edge of a strong occurrence, and weak features would rush in to
    explain that. So where items are cut into blocks, the strongest features come first.

    Args:
        given: the posterior draw.
        seed, row_seeds: the seed that all rows share, and one for each row.
        rounds: how many passes explain each block afresh.
    """
    penalties = jnp.array((*PENALTIES * any(Cut.of(places_of(problem)).split), 0), jnp.float32)
    n_penalised = len(penalties)
    strengths = _strengths(problem, given)

    def one_round(i: Array, occurrences: Occurrences) -> Occurrences:
        state = state_under(problem, given, occurrences)
        key = key_for(seed, STREAM, i)
        afresh = (i >= n_penalised) & (i < n_penalised + rounds)
        penalty = penalties[jnp.minimum(i, n_penalised - 1)] * strengths.max()
        if problem.tails:  # an occurrence that is not yet found must not pass for wild values
            wide = given.params | {"noise": given.params["noise"] * jnp.sqrt(1 + penalty)}
            state = problem.refitted(state._replace(params=wide))._replace(params=given.params)
        completed = problem.completed(state)
        # Weaker features are barred outright, or a large amplitude would meet the penalty.
        penalty = jnp.where(strengths >= penalty, penalty, -NEVER)[:, None]
        return Occurrences.of(
            improved(key, completed, state, plan_of_used(given), afresh, row_seeds, penalty)
        )

    return lax.fori_loop(
        0, n_penalised + rounds + 1, one_round, Occurrences.of(state_under(problem, given))
    )


@compiled(repeated=True)
def swept(
    problem: Problem,
    given: PosteriorDraw,
    seed: Seeds,
    row_seeds: Seeds,
    found: Occurrences,
    step: Array | int,
) -> Occurrences:
    """Redraw the rows' occurrences by one exact sweep, with a posterior draw's features fixed.

    Args:
        given: the posterior draw.
        seed, row_seeds: the seed that all rows share, and one for each row.
        found: the occurrences before the sweep.
        step: the sweep's number, which with the seeds fixes its random numbers.
    """
    state = state_under(problem, given, found)
    if tails := problem.tails:
        residuals = problem.data.x - _flat(problem, state)
        draw = jax.vmap(tails.weights, (0, None, 0, 0))
        seen = jnp.broadcast_to(problem.data.tile(0).observed, residuals.shape)
        weights = draw(row_keys(seed, row_seeds, -1 - step), given.params, residuals, seen)
        state = state.having(CellWeights(weights))
    key = key_for(seed, STREAM, -1 - step)
    return Occurrences.of(
        redrawn(key, problem.completed(state), state, plan_of_used(given), row_seeds)
    )


@compiled()
def mean(problem: Problem, given: PosteriorDraw, found: Occurrences) -> Float[Array, "rows pixels"]:
    """The mean of the data in rows with the occurrences ``found``, under the draw ``given``."""
    activation = _flat(problem, state_under(problem, given, found))
    return problem.likelihood.distribution(given.params, activation).mean


@compiled()
def sample(
    problem: Problem, given: PosteriorDraw, seed: Seeds, row_seeds: Seeds, found: Occurrences
) -> Float[Array, "rows pixels"]:
    """Simulate data for rows with the occurrences ``found``, under the posterior draw ``given``.

    A row's random numbers come from ``seed`` and its own entry of ``row_seeds``.
    """

    def sample_row(key: Key, activation: Array) -> Array:
        cells = problem.likelihood.distribution(given.params, activation)
        return cells.sample(jax_key(fold_in(key, 0))).astype(jnp.float32)

    return jax.vmap(sample_row)(
        row_keys(seed, row_seeds, 0), _flat(problem, state_under(problem, given, found))
    )


@compiled(repeated=True)
def log_probability(
    problem: Problem, given: PosteriorDraw, found: Occurrences
) -> Float[Array, " rows"]:
    """Approximate each row's log probability under the posterior draw ``given``, untempered.

    It starts from ``found``, the rows' likeliest occurrences.
    """
    state = problem.refitted(state_under(problem, given, found))
    x, weights = Cells.whole(problem)
    cells = problem.likelihood.distribution(given.params, _flat(problem, state)).log_prob(x)
    fit = jnp.einsum("np,np->n", jnp.where(weights > 0, cells, 0), weights)
    return fit + log_events(problem, given, state)


def log_events(problem: Problem, given: PosteriorDraw, state: State) -> Float[Array, " rows"]:
    """What summing over a row's occurrences adds to its log-likelihood at those of ``state``.

    Each occurrence is summed over every other that could stand in its place, or none, with the rest
    held. So is one more in each block. ``given`` is the posterior draw that the state is under.
    """
    completed = problem._replace(
        data=dataclasses.replace(problem.completed(state).data, temperature=None)
    )
    dictionary = Dictionary.of(completed, state, plan_of_used(given))

    def visit(blocks: Blocks) -> tuple[Occurrences, Array]:
        occupied = blocks.found.owners > 0
        ready = dictionary.within(blocks)

        def add(i: Array, total: Array) -> Array:
            slot = jnp.full(len(occupied), jnp.maximum(i - 1, 0))
            taken = (i > 0) & occupied[:, slot[0]]
            rest = without(dictionary, blocks, slot, taken)
            gains = rest.cells.gains(completed, given.params, rest.activation)
            step = blocks.activation - rest.activation
            gained = rest.cells.change(completed, given.params, rest.activation, step)
            others = jax.nn.softplus(offer(ready, rest, gains, blocks.keys, exact=True).total)
            return total + jnp.where(taken | (i == 0), others - gained, 0)

        total = lax.fori_loop(
            0, occupied.sum(1).max() + 1, add, jnp.zeros(len(occupied), jnp.float32)
        )
        return blocks.found, total

    chosen = chosen_by(plan_of_used(given))
    key = Key(jnp.uint32(0), jnp.uint32(0))
    alternatives = each_block(key, completed, state, chosen, None, visit)[1]
    return alternatives + jnp.where(chosen, log_none(completed, state), 0).sum()


def _strengths(problem: Problem, draw: PosteriorDraw) -> Array:
    """(features,): the log-likelihood that one lone, noiseless occurrence of each feature gains.

    The gain is tempered, and is 0 for a feature that the posterior draw does not use.
    """
    likelihood = problem.likelihood
    state = state_under(problem, draw)
    level = jnp.resize(draw.offset, draw.features.shape[1:]) + 0 * draw.features
    x = likelihood.distribution(draw.params, level + draw.features).mean
    pairs = zip(
        likelihood.gains(draw.params, x, level), likelihood.basis(draw.features), strict=True
    )
    by_feature = sum(inner(gain + 0 * level, basis) for gain, basis in pairs) / temperature_of(
        state
    )
    return jnp.where(chosen_by(plan_of_used(draw)), by_feature, 0).clip(0)


def _flat(problem: Problem, state: State) -> Array:
    """(rows, cells): the activation of the state's rows, the offset with the occurrences on it."""
    return activation_of(places_of(problem), state)
