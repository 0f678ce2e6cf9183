"""Each feature's spread of amplitudes, and the scale that it shares with them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.interfaces.likelihood import QuadraticLikelihood
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import split
from ibpzoo.inference.numerics.slice import slice_step
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences.amplitudes import (
    LEAST_SPREAD,
    USUAL_SPREAD,
    floor,
    log_peak,
)
from ibpzoo.inference.occurrences.lists import Occurrences, by_feature, totals_of
from ibpzoo.inference.runtime.devices import device, sum_over_devices

if TYPE_CHECKING:
    from jaxtyping import Float

NEW_SPREAD = 0.3
"""The spread of a new feature's amplitudes in the search, while its scale is not yet known."""


class Spreads(NamedTuple):
    """The standard deviation of each feature's amplitudes about 1."""

    spreads: Float[Array, " features"]


def spreads_of(state: State) -> Float[Array, " features"]:
    """The standard deviation of each feature's amplitudes about 1."""
    return state.of(Spreads).spreads


def draw_spreads(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the spread of each feature's amplitudes, and then the scale of its values."""
    likelihood = cast(QuadraticLikelihood, problem.likelihood)
    energy = (state.features**2).sum(1) * likelihood.precisions(state.params)[1]

    def log_prior_ratio(step: Array) -> Array:
        return state.features.shape[1] * step - energy * jnp.expm1(2 * step) / 2

    return redrawn_spreads(key, problem, state, log_prior_ratio)[0], Info()


def redrawn_spreads(
    key: Key, problem: Problem, state: State, log_prior_ratio: Callable[[Array], Array]
) -> tuple[State, Float[Array, " features"]]:
    """Slice-sample each feature's spread of amplitudes, and then a factor on its values.

    The amplitudes are scaled the other way, so the activation does not change. ``log_prior_ratio``
    maps the log of each factor to the change in that feature's log prior, with its Jacobian.

    Returns:
        The new state, and the factors.
    """
    (spread_key, scale_key) = split(key)
    old = spreads_of(state)
    sizes = Occurrences.of(state).sizes
    count = totals_of(state).sum(1)
    half_width = jnp.full(state.size, 1.5, jnp.float32)
    (first, second) = (by_feature(state, (sizes - 1) ** n) for n in (1, 2))
    least = _least(problem, state)

    def spread_log_ratio(step: Array) -> Array:
        new = old * jnp.exp(step)
        change = count * (log_peak(False, new) - log_peak(False, old)) - (new - old) / USUAL_SPREAD
        change += step - second / old**2 * jnp.expm1(-2 * step) / 2
        return jnp.where((new > LEAST_SPREAD) & (least > floor(new)), change, -jnp.inf)

    spreads = old * jnp.exp(
        slice_step(spread_key, spread_log_ratio, -half_width, half_width, slide=True)
    )

    def scale_log_ratio(step: Array) -> Array:
        lost = jnp.expm1(-step)
        squares = lost * (2 * (second + first) + lost * (second + 2 * first + count))
        change = log_prior_ratio(step) - count * step
        possible = least * (1 + lost) > floor(spreads)
        return jnp.where(possible, change - squares / spreads**2 / 2, -jnp.inf)

    factors = jnp.exp(
        slice_step(scale_key, scale_log_ratio, -half_width / 3, half_width / 3, slide=True)
    )
    return _rescaled(state.having(Spreads(spreads)), factors), factors


def with_best_spreads(problem: Problem, state: State) -> State:
    """For the search: the state with each feature's spread estimated from its amplitudes.

    Features are rescaled so that their amplitudes average 1, and any below the floor is raised to
    it. Each amplitude is weighted by its square. Otherwise faint ones would widen the spread, and
    let in more.
    """
    count = totals_of(state).sum(1)
    sizes = Occurrences.of(state).sizes
    total, first, second = (by_feature(state, sizes**n) for n in (2, 3, 4))
    means = jnp.where(count > 0, first / total, 1)
    squares = jnp.where(count > 0, count * (second / total / means**2 - 1), 0)
    spreads = jnp.sqrt((squares + NEW_SPREAD**2) / (count + 1)).clip(1.01 * LEAST_SPREAD)
    state = _rescaled(state.having(Spreads(spreads)), means)
    amplitudes = cast(Array, Occurrences.of(state).amplitudes)
    least = jnp.append(0, floor(spreads))[Occurrences.of(state).owners] + 1e-4
    floored = jnp.sign(amplitudes) * jnp.maximum(jnp.abs(amplitudes), least)
    return state.having(Occurrences.of(state)._replace(amplitudes=floored))


def _least(problem: Problem, state: State) -> Float[Array, " features"]:
    """The size of each feature's faintest amplitude, on any device."""
    sizes = Occurrences.of(state).sizes
    local_least = (
        jnp.full(state.size + 1, 1e6, jnp.float32).at[Occurrences.of(state).owners].min(sizes)[1:]
    )
    return sum_over_devices(
        local_least * (jnp.arange(len(problem.data.held)) == device())[:, None]
    ).min(0)


def _rescaled(state: State, factors: Float[Array, " features"]) -> State:
    """The state with each feature's values multiplied by its factor, and its amplitudes divided.

    The activation does not change.
    """
    amplitudes = (
        cast(Array, Occurrences.of(state).amplitudes)
        / jnp.append(1, factors)[Occurrences.of(state).owners]
    )
    state = state._replace(features=state.features * factors[:, None])
    return state.having(Occurrences.of(state)._replace(amplitudes=amplitudes))


SPREADS = Move("spreads", draw_spreads)
