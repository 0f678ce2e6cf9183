"""How often each feature occurs, and the moves of the variables behind that.

With repeats, feature k occurs in each pose at each centre with the odds c·π·q, where π is its
stick, q the pose's probability, and c a rate that all features share. Without them, a row has it
with probability π, and then at one place.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import EVERY_FEATURE, Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels import sticks
from ibpzoo.inference.numerics.randomness import fold_in, pick, split, uniform
from ibpzoo.inference.numerics.slice import slice_step
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences.lists import places_of, totals_of

if TYPE_CHECKING:
    from jaxtyping import Float


class Rate(NamedTuple):
    """With repeats, the odds of an occurrence at one place under a stick of 1."""

    rate: Array


def log_odds_of(problem: Problem, state: State) -> Float[Array, "features poses"]:
    """The prior log odds that each feature occurs in each pose, at any one centre of a row."""
    places = places_of(problem)
    poses = jnp.asarray(places.r_prior.poses)[state.types]
    if not places_of(problem).repeats:
        odds = problem.prior.log_odds(state, EVERY_FEATURE, problem.data)
        return poses + odds - jnp.log(places.positions)
    return poses + state.log_sticks[:, None] + jnp.log(state.of(Rate).rate)


def log_none(problem: Problem, state: State) -> Float[Array, " features"]:
    """The log probability that a row has no occurrence of each feature."""
    if not places_of(problem).repeats:
        return sticks.log_complement(state.log_sticks)
    return -jax.nn.softplus(log_odds_of(problem, state)) @ places_of(problem).positions


def expected(problem: Problem, state: State) -> Float[Array, " features"]:
    """How many occurrences of each feature a row is expected to have."""
    if not places_of(problem).repeats:
        return jnp.exp(state.log_sticks)
    return jax.nn.sigmoid(log_odds_of(problem, state)) @ places_of(problem).positions


def log_lists(problem: Problem, state: State) -> Float[Array, " features"]:
    """The log prior probability of each feature's type, and of where it occurs in all the rows."""
    totals = totals_of(state)
    log_absent = problem.data.n * log_none(problem, state)
    log_present = jnp.where(totals > 0, totals * log_odds_of(problem, state), 0).sum(1)
    return log_present + log_absent + places_of(problem).r_prior.log_type(state.types)


def draw_sticks(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Slice-sample all the log sticks at once."""
    next_key, slice_key = split(key)
    log_sticks = state.log_sticks
    floor = sticks.draw_floor(next_key, state)
    step = slice_step(slice_key, _ratio(problem, state), floor - log_sticks, -log_sticks)
    return state._replace(log_sticks=log_sticks + step), Info()


def draw_alpha(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw α, stretching the sticks that are too small to give even one occurrence."""
    most = problem.data.n * places_of(problem).positions.max() * state.of(Rate).rate
    return sticks.draw_alpha(key, problem, state, _ratio(problem, state), most)


def draw_rate(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the occurrence rate that features share, with the sticks scaled the other way.

    The data fixes only the products of the rate and the sticks, and this move keeps those.
    """
    log_sticks = state.log_sticks
    rate = state.of(Rate).rate

    def log_ratio(step: Array) -> Array:
        prior = step - rate * places_of(problem).area * jnp.expm1(step)
        return jnp.where(log_sticks.max() < step, prior - state.alpha * step, -jnp.inf)

    step = slice_step(key, log_ratio, jnp.float32(-3), jnp.float32(3), slide=True)
    return state._replace(log_sticks=log_sticks - step).having(Rate(rate * jnp.exp(step))), Info()


def type_weights(problem: Problem, state: State) -> Float[Array, "features types"]:
    """The joint log probability of each type that a feature may have, and of its occurrences."""
    kinds = jnp.arange(places_of(problem).r_prior.n_types)[:, None] + 0 * state.types
    by_type = jax.vmap(lambda types: log_lists(problem, state._replace(types=types)))(kinds)
    return by_type.T


def draw_types(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw each feature's type, given the poses of its occurrences."""
    weights = jax.nn.softmax(type_weights(problem, state))
    return state._replace(types=pick(uniform(key, (state.size,)), weights)), Info()


def _ratio(problem: Problem, state: State) -> sticks.Ratio:
    """Make the function that gives the log ratio for a slice step in the log sticks.

    It maps a step in each log stick, (features,), to the change in the log probability of that
    feature's occurrences. A stick that would reach 1 gives -inf.
    """
    chances = jax.nn.sigmoid(log_odds_of(problem, state))
    count = totals_of(state).sum(1)
    tries = problem.data.n * places_of(problem).positions

    def ratio(step: Array) -> Array:
        # A stick can be so small that it underflows, while the step overflows.
        gained = jnp.where(
            step[:, None] > 20,
            jnp.exp(log_odds_of(problem, state) + step[:, None]),
            chances * jnp.expm1(step)[:, None],
        )
        change = count * step - jnp.log1p(gained) @ tries
        return jnp.where(state.log_sticks + step < 0, change, -jnp.inf)

    return ratio


def draw_rates(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the sticks, the occurrence rate and α in turn, for several rounds.

    Each holds the others back, but a round costs little.
    """

    def one_round(i: Array, state: State) -> State:
        for j, draw in enumerate((draw_sticks, draw_rate, draw_alpha)):
            state = draw(fold_in(key, 3 * i + j), problem, state)[0]
        return state

    return lax.fori_loop(0, state.size // 4 + 1, one_round, state), Info()


RATES = Move("sticks", draw_rates)
TYPES = Move("types", draw_types)
