"""The stick-breaking prior over Z (Teh, Görür and Ghahramani, 2007), and its updates.

With t = log π, the K sticks have the symmetric density α^K exp(α min t): they are the top K
points of a Poisson process of rate α on the negative axis.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import Data, Tile
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import Shared, State
from ibpzoo.inference.kernels.anchoring import log_condition
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.numerics.randomness import fold_in, split, uniform
from ibpzoo.inference.numerics.slice import slice_step
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import sum_over_devices

Ratio = Callable[[Array], Array]
"""How a step in each log stick changes the log probability of its feature."""


def log_complement(log_stick: Array) -> Array:
    """log(1 - π), accurate at both ends."""
    near_one = jnp.log(-jnp.expm1(log_stick))
    return jnp.where(log_stick > -math.log(2), near_one, jnp.log1p(-jnp.exp(log_stick)))


def log_odds(log_stick: Array) -> Array:
    """A row's prior log odds of having the feature."""
    return log_stick - log_complement(log_stick)


def log_density(problem: Problem, alpha: Array, log_sticks: Array) -> Array:
    """The log prior density of α and of the log sticks."""
    own = problem.prior.alpha.log_prior(alpha)
    return own + len(log_sticks) * jnp.log(alpha) + alpha * log_sticks.min()


def draw_floor(key: Key, state: State) -> Array:
    """The next log stick down. Given it, the others are independent, and uniform above it."""
    return state.log_sticks.min() + jnp.log(uniform(key)) / state.alpha


class StickPrior(NamedTuple):
    """The IBP as a ``Prior``: each row has each feature with the probability of its stick."""

    alpha: Hyper

    def log_odds(self, shared: Shared, k: Array | slice, rows: Tile | Data) -> Array:
        """The log odds of feature k's stick, which are the same in every row."""
        return log_odds(shared.log_sticks[k])[..., None]

    def log_chances(self, shared: Shared, rows: Tile | Data) -> tuple[Array, Array]:
        """log π and log(1 - π), (features, 1) each."""
        log_sticks = shared.log_sticks[:, None]
        return log_sticks, log_complement(log_sticks)

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        """A slice step for the sticks, and then one for α."""
        return STICKS, ALPHA

    def log_prob(self, problem: Problem, state: State) -> Array:
        """The log density of α, the sticks, Z, the types and the transformations."""
        t = state.log_sticks
        m = state.counts
        n = problem.data.n
        r_prior = problem.placement.r_prior
        usual = -jnp.log(r_prior.counts[0])  # summing differences from it keeps float32 accurate
        transforms = jnp.float32(n) * state.size * usual
        if r_prior.n_poses > 1:
            each = r_prior.log_prob(state.types[:, None], state.r) - usual
            transforms += sum_over_devices(jnp.where(problem.data.row_mask, each, 0).sum())
            transforms += log_condition(r_prior, state.types, state.z, state.r).sum()
        return (
            log_density(problem, state.alpha, t)
            + (m * t + (n - m) * log_complement(t)).sum()
            + r_prior.log_type(state.types).sum()
            + transforms
        )


def draw_sticks(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Slice-sample all the log sticks at once, given how many rows have each feature."""
    next_key, slice_key = split(key)
    t = state.log_sticks
    floor = draw_floor(next_key, state)
    step = slice_step(slice_key, plain_ratio(problem, state), floor - t, -t)
    return state._replace(log_sticks=t + step), Info()


def draw_in_order(key: Key, state: State, ratio: Ratio) -> State:
    """Redraw sorted sticks, each between its neighbours: the even ones, and then the odd."""
    first = state.log_sticks
    (next_key, slice_key) = split(key)
    floor = draw_floor(next_key, state)
    columns = jnp.arange(state.size)

    def draw(i: Array, t: Array) -> Array:
        lower, upper = jnp.append(t[1:], floor), jnp.pad(t[:-1], (1, 0))
        free = columns % 2 == i % 2
        here = ratio(t - first)

        def log_ratio(step: Array) -> Array:
            inside = (lower < t + step) & (t + step < upper)
            return jnp.where(free, jnp.where(inside, ratio(t + step - first) - here, -jnp.inf), 0)

        step = slice_step(fold_in(slice_key, i), log_ratio, lower - t, upper - t)
        return jnp.where(free, t + step, t)

    return state._replace(log_sticks=lax.fori_loop(0, 2, draw, first))


def draw_alpha(
    key: Key, problem: Problem, state: State, ratio: Ratio | None = None, most: Array | None = None
) -> tuple[State, Info]:
    """Redraw α, stretching the sticks below 1/N to match, which keeps their order.

    The data says little about those sticks, so they follow α, and α given all of them barely
    moves. Holding α·(t + log N) fixed for them instead leaves α nearly as free as it is with
    the sticks integrated out. ``most`` stands in for N if a row can have a feature many times.
    """
    if problem.prior.alpha.prior is None:
        return state, Info()
    t = state.log_sticks
    alpha = state.alpha
    columns = ratio or plain_ratio(problem, state)
    depth = jnp.minimum(t + jnp.log(jnp.float32((problem.data.n if most is None else most) + 1)), 0)
    above = (depth == 0).sum()  # the Jacobian cancels the factor α of every other stick

    def log_ratio(step: Array) -> Array:
        moved = depth * jnp.expm1(-step)
        lowest = alpha * jnp.expm1(step) * (t - depth).min()
        return above * step + lowest + columns(moved).sum()

    new = problem.prior.alpha.draw(key, alpha, log_ratio)
    return state._replace(alpha=new, log_sticks=t + depth * (alpha / new - 1)), Info()


def plain_ratio(problem: Problem, state: State) -> Ratio:
    """The ``Ratio`` of a prior under which each row has a feature with the chance of its stick."""
    t = state.log_sticks
    counts = state.counts

    def ratio(step: Array) -> Array:
        rise = jnp.sign(step) * jnp.exp(t + jnp.maximum(step, 0)) * -jnp.expm1(-jnp.abs(step))
        change = counts * step + (problem.data.n - counts) * jnp.log1p(rise / jnp.expm1(t))
        return jnp.where(t + step < 0, change, -jnp.inf)

    return ratio


STICKS = Move("sticks", draw_sticks)
ALPHA = Move("alpha", draw_alpha)
