"""Births and deaths of bits in the probit model.

A new bit's coefficients and bias come from Laplace's approximation to their posterior. Those of a
bit that dies come from the prior.
"""

from __future__ import annotations

import math
from typing import cast

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import choose
from ibpzoo.inference.numerics.gaussian_tails import log_cdf, log_pdf, quantile
from ibpzoo.inference.numerics.randomness import fold_in, normal, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import sum_over_devices
from ibpzoo.inference.supervised.births import Jump, Pair, Splits, birth_or_death, with_stick
from ibpzoo.inference.supervised.probit import MOST_BIAS, SCALE, ProbitPrior

LEADING = 128
"""Only so many coefficients are proposed, those of the features that vary most. The rest stay."""

NEWTON_STEPS = 7
"""How many steps of Newton's method find the mode of a bit's coefficients."""


def change_length(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Propose the birth or the death of one bit."""
    state, accepted = birth_or_death(
        key,
        problem,
        state,
        lambda key, jump: Splits.of_classes(key, problem),
        lambda key, *jump_and_states: _pair(key, problem, *jump_and_states),
    )
    return state, Info(accepted)


def stretch(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the coefficients' prior scale, stretching first the unused bits' with it, then all.

    A short code leaves most bits unused. If those were held, they would pin the scale.
    """
    prior = cast(ProbitPrior, problem.prior).coefficient_scale
    sign = jnp.where(state.z, jnp.float32(1), -1)
    bias = quantile(state.log_sticks)[:, None]

    def one_step(i: Array, state: State) -> State:
        scale = state.params[SCALE]
        held = (state.counts[:, None] > 0) & (i == 0)
        squares = (held * state.features**2).sum() / scale**2
        count = held.sum() * problem.data.width.of(problem.data.pixels)
        fitted = state.features @ problem.data.x.T
        before = log_cdf(sign * (fitted + bias))

        def log_ratio(step: Array) -> Array:
            change = log_cdf(sign * (fitted * jnp.exp(step) + bias)) - before
            of_z = sum_over_devices(jnp.where(~held & problem.data.row_mask, change, 0).sum())
            return of_z - count * step - squares * jnp.expm1(-2 * step) / 2

        new = prior.draw(fold_in(key, i), scale, log_ratio)
        features = jnp.where(held, state.features, state.features * (new / scale))
        return state._replace(params={SCALE: new}, features=features)

    return state if prior.prior is None else lax.fori_loop(0, 2, one_step, state), Info()


def _pair(key: Key, problem: Problem, jump: Jump, with_bit: State, without: State) -> Pair:
    """Complete a proposal with the leading coefficients and the stick of whichever state is new."""
    shock_key, stick_key = split(key)
    data, k = problem.data, jump.k
    scale = with_bit.params[SCALE]
    leading = min(LEADING, data.pixels)
    is_real = jnp.append(data.width.only(jnp.ones(data.pixels, jnp.float32))[:leading], 1) > 0
    design = jnp.c_[data.x[:, :leading], jnp.ones(data.padded, jnp.float32)]
    held = data.x[:, leading:] @ with_bit.features[k, leading:]
    present = jnp.append(with_bit.features[k, :leading], quantile(with_bit.log_sticks[k]))
    sign = jnp.where(with_bit.z[k], jnp.float32(1), -1)
    deviations = jnp.append(jnp.full(leading, scale), jnp.float32(1))

    def newton(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        margins = sign * (design @ carry[0] + held)
        slopes = data.row_mask * jnp.exp(log_pdf(margins) - log_cdf(margins))
        weights = (slopes * (slopes + margins)).clip(0, 1)
        gradient, curvature = sum_over_devices(
            (sign * slopes @ design, design.T * weights @ design)
        )
        root = jnp.linalg.cholesky(curvature + jnp.diag(deviations**-2))
        return carry[0] + cho_solve((root, True), gradient - carry[0] / deviations**2), root

    start = jnp.zeros(leading + 1, jnp.float32), jnp.eye(leading + 1, dtype=jnp.float32)
    mode, root = lax.fori_loop(0, NEWTON_STEPS, newton, start)
    shocks = is_real * normal(shock_key, (leading + 1,))
    born = mode + solve_triangular(root, shocks, trans=1, lower=True)
    deep_stick = jump.floor * uniform(stick_key)
    dead = (scale * shocks).at[-1].set(quantile(deep_stick))
    used, unused = choose(jump.is_birth, (born, present), (present, dead))

    def log_likelihood(values: Array, sign: Array | int) -> Array:
        by_row = log_cdf(sign * (design @ values + held))
        return sum_over_devices(jnp.where(data.row_mask, by_row, 0).sum())

    # In padding, the prior and the proposal are the same, and cancel.
    log_proposal = (log_pdf((used - mode) @ root) + jnp.log(jnp.diag(root))).sum()
    log_prior = (log_pdf(used / deviations) - jnp.log(deviations)).sum()
    log_stick = log_cdf(used[-1])
    log_prior -= log_stick + jnp.log(-jump.floor)  # a log stick is uniform above the floor
    log_odds = log_likelihood(used, sign) + log_prior - log_proposal - log_likelihood(unused, -1)
    is_possible = ~jump.is_birth | ((log_stick > jump.floor) & (used[-1] < MOST_BIAS))

    def having(state: State, values: Array, log_stick: Array) -> State:
        features = state.features.at[k, :leading].set(values[:-1])
        return with_stick(state._replace(features=features), k, log_stick)

    return Pair(
        having(with_bit, used, log_stick),
        having(without, unused, deep_stick),
        jnp.where(is_possible, log_odds, -math.inf),
    )


BIRTH_OR_DEATH = Move("birth_or_death", change_length)
STRETCH = Move("stretch", stretch)
