"""Each feature's spread of amplitudes, and the scale that it shares with them."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.parts import QuadraticLikelihood
from ibpzoo.inference.interfaces.state import Problem, State
from ibpzoo.inference.numerics.randomness import Key, split
from ibpzoo.inference.numerics.slice import slice_step
from ibpzoo.inference.occurrences.amplitudes import (
    LEAST_SPREAD,
    USUAL_SPREAD,
    floor,
    log_peak,
)
from ibpzoo.inference.occurrences.lists import by_feature
from ibpzoo.inference.runtime.devices import device, sum_over_devices

if TYPE_CHECKING:
    from jaxtyping import Float

NEW_SPREAD = 0.3
"""That of a new feature in the search, whose scale is not yet known."""


def draw_spreads(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw each feature's spread, and then trade its scale against that of its amplitudes."""
    likelihood, (spread_key, scale_key) = cast(QuadraticLikelihood, problem.likelihood), split(key)
    old, sizes = cast(Array, state.spreads), jnp.abs(cast(Array, state.amplitudes))
    count, half = cast(Array, state.totals).sum(1), jnp.full(state.size, 1.5, jnp.float32)
    (first, second), least = (
        (by_feature(state, (sizes - 1) ** n) for n in (1, 2)),
        _least(problem, state),
    )

    def of_spread(step: Array) -> Array:
        new = old * jnp.exp(step)
        change = count * (log_peak(False, new) - log_peak(False, old)) - (new - old) / USUAL_SPREAD
        change += step - second / old**2 * jnp.expm1(-2 * step) / 2
        return jnp.where((new > LEAST_SPREAD) & (least > floor(new)), change, -jnp.inf)

    spreads = old * jnp.exp(slice_step(spread_key, of_spread, -half, half, slide=True))
    energy = (state.features**2).sum(1) * likelihood.precisions(state.params)[1]

    def of_scale(step: Array) -> Array:
        lost = jnp.expm1(-step)
        squares = lost * (2 * (second + first) + lost * (second + 2 * first + count))
        change = (state.features.shape[1] - count) * step - energy * jnp.expm1(2 * step) / 2
        possible = least * (1 + lost) > floor(spreads)
        return jnp.where(possible, change - squares / spreads**2 / 2, -jnp.inf)

    factors = jnp.exp(slice_step(scale_key, of_scale, -half / 3, half / 3, slide=True))
    return _rescaled(state._replace(spreads=spreads), factors), Info()


def with_best_spreads(problem: Problem, state: State) -> State:
    """For the search: amplitudes about 1, and none of them below its floor.

    Each counts by its square. Otherwise faint ones would widen the spread, and let in more.
    """
    count, sizes = cast(Array, state.totals).sum(1), jnp.abs(cast(Array, state.amplitudes))
    total, first, second = (by_feature(state, sizes**n) for n in (2, 3, 4))
    means = jnp.where(count > 0, first / total, 1)
    squares = jnp.where(count > 0, count * (second / total / means**2 - 1), 0)
    spreads = jnp.sqrt((squares + NEW_SPREAD**2) / (count + 1)).clip(1.01 * LEAST_SPREAD)
    state = _rescaled(state._replace(spreads=spreads), means)
    w, least = cast(Array, state.amplitudes), jnp.append(0, floor(spreads))[state.owners] + 1e-4
    return state._replace(amplitudes=jnp.sign(w) * jnp.maximum(jnp.abs(w), least))


def _least(problem: Problem, state: State) -> Float[Array, " features"]:
    """The size of each feature's faintest amplitude, on any device."""
    sizes = jnp.abs(cast(Array, state.amplitudes))
    own = jnp.full(state.size + 1, 1e6, jnp.float32).at[state.owners].min(sizes)[1:]
    return sum_over_devices(own * (jnp.arange(len(problem.data.held)) == device())[:, None]).min(0)


def _rescaled(state: State, factors: Float[Array, " features"]) -> State:
    """Larger features, with smaller amplitudes."""
    w = cast(Array, state.amplitudes) / jnp.append(1, factors)[state.owners]
    return state._replace(features=state.features * factors[:, None], amplitudes=w)


SPREADS = Move("spreads", draw_spreads)
