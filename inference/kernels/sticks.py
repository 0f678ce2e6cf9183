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
    """log(1 - π) from a stick's logarithm, log π. It is accurate near both π = 0 and π = 1."""
    near_one = jnp.log(-jnp.expm1(log_stick))
    return jnp.where(log_stick > -math.log(2), near_one, jnp.log1p(-jnp.exp(log_stick)))


def log_odds(log_stick: Array) -> Array:
    """A row's prior log odds of having a feature whose stick has this logarithm."""
    return log_stick - log_complement(log_stick)


def log_density(problem: Problem, alpha: Array, log_sticks: Array) -> Array:
    """The log prior density of α and of the log sticks."""
    alpha_prior = problem.prior.alpha.log_prior(alpha)
    return alpha_prior + len(log_sticks) * jnp.log(alpha) + alpha * log_sticks.min()


def draw_floor(key: Key, state: State) -> Array:
    """Draw the logarithm of the next stick below the state's smallest.

    Given it, the other log sticks are independent, and uniform above it.
    """
    return state.log_sticks.min() + jnp.log(uniform(key)) / state.alpha


class StickPrior(NamedTuple):
    """The IBP as a ``Prior``: each row has each feature with the probability of its stick."""

    alpha: Hyper

    def log_odds(self, shared: Shared, k: Array | slice, rows: Tile | Data) -> Array:
        """The log odds of feature k's stick, which are the same in every row."""
        return log_odds(shared.log_sticks[k])[..., None]

    def log_chances(self, shared: Shared, rows: Tile | Data) -> tuple[Array, Array]:
        """The log probabilities of having and of lacking each feature, (features, 1) each."""
        log_sticks = shared.log_sticks[:, None]
        return log_sticks, log_complement(log_sticks)

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        """A slice step for the sticks, and then one for α."""
        return STICKS, ALPHA

    def log_prob(self, problem: Problem, state: State) -> Array:
        """The log density of α, the sticks, Z, the types and the transformations."""
        log_sticks = state.log_sticks
        counts = state.counts
        n = problem.data.n
        r_prior = problem.placement.r_prior
        usual = -jnp.log(r_prior.counts[0])  # summing differences from it keeps float32 accurate
        transforms = jnp.float32(n) * state.size * usual
        if r_prior.n_poses > 1:
            differences = r_prior.log_prob(state.types[:, None], state.r) - usual
            transforms += sum_over_devices(jnp.where(problem.data.row_mask, differences, 0).sum())
            transforms += log_condition(r_prior, state.types, state.z, state.r).sum()
        return (
            log_density(problem, state.alpha, log_sticks)
            + (counts * log_sticks + (n - counts) * log_complement(log_sticks)).sum()
            + r_prior.log_type(state.types).sum()
            + transforms
        )


def draw_sticks(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Slice-sample all the log sticks at once, given how many rows have each feature."""
    next_key, slice_key = split(key)
    log_sticks = state.log_sticks
    floor = draw_floor(next_key, state)
    step = slice_step(slice_key, plain_ratio(problem, state), floor - log_sticks, -log_sticks)
    return state._replace(log_sticks=log_sticks + step), Info()


def draw_in_order(key: Key, state: State, ratio: Ratio) -> State:
    """Redraw sorted sticks, each between its neighbours: the even ones, and then the odd.

    ``ratio(step)`` is how a step in each log stick changes the log probability of its feature.
    """
    start = state.log_sticks
    (next_key, slice_key) = split(key)
    floor = draw_floor(next_key, state)
    columns = jnp.arange(state.size)

    def draw(i: Array, log_sticks: Array) -> Array:
        lower, upper = jnp.append(log_sticks[1:], floor), jnp.pad(log_sticks[:-1], (1, 0))
        free = columns % 2 == i % 2
        here = ratio(log_sticks - start)

        def log_ratio(step: Array) -> Array:
            inside = (lower < log_sticks + step) & (log_sticks + step < upper)
            return jnp.where(
                free, jnp.where(inside, ratio(log_sticks + step - start) - here, -jnp.inf), 0
            )

        step = slice_step(fold_in(slice_key, i), log_ratio, lower - log_sticks, upper - log_sticks)
        return jnp.where(free, log_sticks + step, log_sticks)

    return state._replace(log_sticks=lax.fori_loop(0, 2, draw, start))


def draw_alpha(
    key: Key, problem: Problem, state: State, ratio: Ratio | None = None, most: Array | None = None
) -> tuple[State, Info]:
    """Redraw α, stretching the sticks below 1/N to match, which keeps their order.

    The data says little about those sticks, so they follow α, and α given all of them barely
    moves. Holding α·(t + log N) fixed for them instead leaves α nearly as free as it is with
    the sticks integrated out. ``most`` stands in for N if a row can have a feature many times.

    ``ratio(step)`` is how a step in each log stick changes the log probability of its feature. None
    means the plain IBP's.
    """
    if problem.prior.alpha.prior is None:
        return state, Info()
    log_sticks = state.log_sticks
    alpha = state.alpha
    stick_ratio = ratio or plain_ratio(problem, state)
    depth = jnp.minimum(
        log_sticks + jnp.log(jnp.float32((problem.data.n if most is None else most) + 1)), 0
    )
    above = (depth == 0).sum()  # the Jacobian cancels the factor α of every other stick

    def log_ratio(step: Array) -> Array:
        moved = depth * jnp.expm1(-step)
        lowest = alpha * jnp.expm1(step) * (log_sticks - depth).min()
        return above * step + lowest + stick_ratio(moved).sum()

    new = problem.prior.alpha.draw(key, alpha, log_ratio)
    return state._replace(alpha=new, log_sticks=log_sticks + depth * (alpha / new - 1)), Info()


def plain_ratio(problem: Problem, state: State) -> Ratio:
    """A function from a step in each log stick to the change in its column of Z's log probability.

    It is for the plain IBP, under which each row has a feature with the chance of its stick. A step
    that takes a stick to 1 or beyond gives -inf.
    """
    log_sticks = state.log_sticks
    counts = state.counts

    def ratio(step: Array) -> Array:
        rise = (
            jnp.sign(step) * jnp.exp(log_sticks + jnp.maximum(step, 0)) * -jnp.expm1(-jnp.abs(step))
        )
        change = counts * step + (problem.data.n - counts) * jnp.log1p(rise / jnp.expm1(log_sticks))
        return jnp.where(log_sticks + step < 0, change, -jnp.inf)

    return ratio


STICKS = Move("sticks", draw_sticks)
ALPHA = Move("alpha", draw_alpha)
