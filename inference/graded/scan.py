"""The scan of a linear-Gaussian model whose rows have features to a degree.

It needs complete data, so missing values are drawn first. All rows then share one Gram matrix,
unless their cells have weights.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.graded.rows import amplitude_prior_of, amplitudes_of, loads_of
from ibpzoo.inference.interfaces.amplitudes import Amplitudes, RowAmplitudes
from ibpzoo.inference.interfaces.correlation import NormalAmplitude
from ibpzoo.inference.interfaces.likelihood import QuadraticLikelihood
from ibpzoo.inference.interfaces.moves import Info, Move, Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.states import statistics_of
from ibpzoo.inference.kernels.gram import residual_moments
from ibpzoo.inference.kernels.sticks import log_complement
from ibpzoo.inference.numerics.chains import choose, max_over_chains, when
from ibpzoo.inference.numerics.randomness import fold_in, normal, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import own_key, sum_over_devices

PriorGiven = Callable[[Array, Array], Amplitudes | NormalAmplitude]
"""Gives the prior of feature k's amplitudes, from all the (features, rows) amplitudes and k."""


def scan_amplitudes(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw each feature's z and amplitudes together, then the features' values and the offset.

    ``plan`` lists the features to visit. It returns the new state, and zeros in place of the
    features' Occam factors.
    """
    rows_key, values_key = split(key)
    state = draw_rows(rows_key, problem, state, plan, lambda *_: amplitude_prior_of(problem))
    return draw_values(values_key, problem, state, plan), jnp.zeros(state.size, jnp.float32)


def offer_with_amplitudes(
    key: Key, problem: Problem, state: State, k: Array, tilt: Array
) -> tuple[Array, Array]:
    """Draw which rows have feature k, given the amplitudes, which every row has.

    It is for a model inside an outer one, whose factor adds ``tilt`` to each row's log odds.
    It returns that column of Z, and the column of R as it was.
    """
    pull, precision = _row_sums(problem, state)(k, loads_of(state))
    w = amplitudes_of(state)[k]
    odds = problem.prior.log_odds(state, k, problem.data) + tilt + w * (pull - precision * w / 2)
    return (uniform(key, w.shape) < jax.nn.sigmoid(odds)) & problem.data.row_mask, state.r[k]


def draw_unused_amplitudes(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the amplitudes from their prior wherever a row lacks the feature.

    This is a move of its own, as a scan may pass over those.
    """
    new = amplitude_prior_of(problem).draw(uniform(own_key(key), state.z.shape))
    return state.having(RowAmplitudes(jnp.where(state.z, amplitudes_of(state), new))), Info()


def _row_sums(problem: Problem, state: State) -> Callable[[Array, Array], tuple[Array, Array]]:
    """Build a function that gives each row's Gaussian log-likelihood in one feature's load.

    The function takes a feature's index k and the (features, rows) loads, which are Z times the
    amplitudes. It returns (pull, precision): given the other features, a load w gains a row pull·w
    - precision·w²/2. All rows share one precision, unless their cells have weights.
    """
    noise = cast(QuadraticLikelihood, problem.likelihood).precisions(state.params)[0]
    weighted = state.features * noise

    def visit(tile: Tile, pulls: Array) -> Array:
        if tile.weights is not None:
            return tile.into(pulls, weighted @ ((tile.x - state.offset) * tile.weights).T)
        return tile.into(pulls, weighted @ tile.x.T - (weighted @ state.offset)[:, None])

    pulls = problem.data.fold(visit, jnp.zeros(state.z.shape, jnp.float32))
    gram = weighted @ state.features.T
    weights = problem.data.weights

    def sums(k: Array, loads: Array) -> tuple[Array, Array]:
        if weights is None:
            return pulls[k] - gram[k] @ loads + gram[k, k] * loads[k], gram[k, k]
        row_grams = weighted[k] * state.features @ weights.T
        return pulls[k] - (row_grams * loads).sum(0) + row_grams[k] * loads[k], row_grams[k]

    return sums


def draw_rows(
    key: Key, problem: Problem, state: State, plan: Plan, prior_given: PriorGiven
) -> State:
    """Redraw which rows have each feature in ``plan``, together with their amplitudes.

    Each feature first takes a Metropolis step for its stick and the scale of its values. If the
    plan holds Z, only the amplitudes are redrawn.
    """
    row_sums = _row_sums(problem, state)

    # Until the end, a feature that has been stretched keeps its values and stretches its loads.
    def visit(i: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        z, amplitudes, loads, sticks, factors = carry
        k = plan.order[i]
        prior = prior_given(amplitudes, k)
        (stick_key, row_key) = split(fold_in(key, i))
        pull, precision = row_sums(k, loads)
        stick = sticks[k]
        factor = factors[k]
        has = z[k]
        u = uniform(own_key(row_key), (2, len(pull)))
        if not plan.hold:
            current = state._replace(log_sticks=sticks)
            stick, factor = _stick_and_scale(stick_key, problem, current, prior, k, pull, precision)
            current = state._replace(log_sticks=sticks.at[k].set(stick))
            pull = pull * factor
            precision = precision * factor**2
            odds = problem.prior.log_odds(current, k, problem.data)
            odds += prior.evidence(pull, precision)
            has = (u[0] < jax.nn.sigmoid(odds)) & problem.data.row_mask
        amplitude = prior.draw(u[1], pull * has, precision * has)
        new: tuple[Array, ...] = has, amplitude, has * amplitude * factor, stick, factor
        new = choose(i < plan.length, new, tuple(array[k] for array in carry))
        return tuple(array.at[k].set(value) for array, value in zip(carry, new, strict=True))

    start = (
        state.z,
        amplitudes_of(state),
        loads_of(state),
        state.log_sticks,
        jnp.ones_like(state.log_sticks),
    )
    z, w, _, sticks, factors = lax.fori_loop(0, max_over_chains(plan.length), visit, start)
    features = state.features * factors[:, None]
    return state._replace(z=z, log_sticks=sticks, features=features).having(RowAmplitudes(w))


def _stick_and_scale(
    key: Key, problem: Problem, state: State, prior: Any, k: Array, pull: Array, precision: Array
) -> tuple[Array, Array]:
    """Make a Metropolis step for feature k's stick and scale, with z and amplitudes summed out.

    Fewer rows with larger values fit nearly as well, and Gibbs steps cross that ridge in about N
    sweeps. Only a stick above 1/N moves, and stays there, so that the scan's plan still holds.

    A load w of the feature gains each row ``pull``·w - ``precision``·w²/2 in log-likelihood, and
    ``prior`` is that of its amplitude. It returns the log stick, and the factor by which to
    multiply the feature's values: 1 if the step is refused.
    """
    likelihood = cast(QuadraticLikelihood, problem.likelihood)
    sticks = state.log_sticks
    feature = state.features[k]
    log_n = jnp.log(jnp.float32(problem.data.n))
    u = uniform(fold_in(key, 0), (3,))
    shocks = normal(fold_in(key, 1), (2,))
    shocks *= jnp.exp(-u[0] * log_n / 2)
    stick = sticks[k] + 2 * shocks[0]
    step = shocks[1] / 2 - u[1] * shocks[0]
    factor = jnp.exp(step)

    def marginal(stick: Array, factor: Array | float) -> Array:
        return jnp.logaddexp(
            stick + prior.evidence(pull * factor, precision * factor**2), log_complement(stick)
        )

    def ratio() -> Array:
        rows = jnp.where(problem.data.row_mask, marginal(stick, factor) - marginal(sticks[k], 1), 0)
        old, new = (
            likelihood.log_values(state.params, feature * stretch) for stretch in (1, factor)
        )
        lowest = state.alpha * (sticks.at[k].set(stick).min() - sticks.min())
        return sum_over_devices(rows.sum()) + (new - old + step).sum() + lowest

    possible = (jnp.minimum(stick, sticks[k]) > -log_n) & (stick < 0)
    accepted = possible & (jnp.log(u[2]) < when(max_over_chains(possible), ratio, jnp.float32(0)))
    return choose(accepted, (stick, factor), (sticks[k], jnp.float32(1)))


def draw_values(key: Key, problem: Problem, state: State, plan: Plan) -> State:
    """Redraw the values of each feature in ``plan`` with the offset summed out, then the offset.

    It also brings the state's statistics up to date.
    """
    likelihood = cast(QuadraticLikelihood, problem.likelihood)
    data = problem.data
    loads = loads_of(state)
    noise, _, offset_prior = likelihood.precisions(state.params)
    if data.weights is None:
        gram, products, residual, squares = data.sum(
            lambda tile: residual_moments(state, tile, tile.of(loads))
        )
        rows = data.n
        totals = sum_over_devices(loads.sum(1, keepdims=True))
    else:
        weights = data.weights * data.row_mask[:, None]
        x = data.x - data.baseline_of(data.inputs)
        weighted_residual = weights * (x - state.offset - loads.T @ state.features)
        sums = weights.sum(0), loads @ weights, loads @ weighted_residual, weighted_residual.sum(0)
        rows, totals, products, residual = sum_over_devices(sums)
    variance = likelihood.has_offset / (rows * noise + offset_prior)

    def offset_mean(step: Array) -> Array:
        return (
            (residual - (totals * step).sum(0)) * noise - state.offset * offset_prior
        ) * variance

    def visit(i: Array, step: Array) -> Array:
        k = plan.order[i]
        if data.weights is None:
            diagonal = gram[k, k]
            others = gram[k] @ step
        else:  # each pixel has a Gram matrix of its own
            gram_row = sum_over_devices(loads[k] * loads @ weights)
            diagonal = gram_row[k]
            others = (gram_row * step).sum(0)
        precision = (noise * (diagonal - totals[k] ** 2 * noise * variance)).clip(0)
        pull = noise * (products[k] - others - totals[k] * offset_mean(step))
        sums = pull + precision * state.features[k], -precision / 2
        new = likelihood.draw_feature(fold_in(key, i + 1), state.params, sums) - state.features[k]
        return step.at[k].set(jnp.where(i < plan.length, new, 0))

    step = lax.fori_loop(0, max_over_chains(plan.length), visit, jnp.zeros_like(state.features))
    offset_step = offset_mean(step) + normal(fold_in(key, 0), (data.pixels,)) * jnp.sqrt(variance)
    state = state._replace(features=state.features + step, offset=state.offset + offset_step)
    if data.weights is not None:
        return state._replace(statistics=statistics_of(problem, state))
    squares += (step * (gram @ step - 2 * products)).sum(0)
    squares += offset_step * (data.n * offset_step + 2 * (totals[:, 0] @ step - residual))
    return state._replace(statistics=jnp.stack([jnp.zeros_like(squares) + data.n, squares.clip(0)]))


UNUSED_AMPLITUDES = Move("unused_amplitudes", draw_unused_amplitudes, keeps_z=True)
