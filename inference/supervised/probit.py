"""The linear probit prior over Z: row n has bit k with probability Φ(x_n·g_k + Φ⁻¹(stick_k)).

The coefficients g are the state's ``features``, and Φ⁻¹(stick) is a bit's *bias*. The data's
columns must be centred and orthogonal, which makes the coefficients' posterior diagonal given
the utilities. The state's ``statistics`` is log p(Z).

It is the linear probit model of Quadrianto and others (2013).
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.data.rows import Data, Tile
from ibpzoo.inference.interfaces.moves import Info, Move, Plan
from ibpzoo.inference.interfaces.problem import EVERY_FEATURE, Problem
from ibpzoo.inference.interfaces.state import Shared, State
from ibpzoo.inference.kernels import sticks
from ibpzoo.inference.numerics.chains import choose
from ibpzoo.inference.numerics.elliptical import elliptical_step
from ibpzoo.inference.numerics.gaussian_tails import log_cdf, normal_below, quantile
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.numerics.randomness import fold_in, logistic, normal, split, uniform
from ibpzoo.inference.numerics.slice import slice_step
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import all_rows, sum_over_devices
from ibpzoo.inference.supervised.codes import MANY, draw_codes

SCALE = "coefficient_scale"
"""The name, in the state's ``params``, of the coefficients' prior standard deviation."""

UTILITY_STEPS = 3
"""How many Albert–Chib steps each sweep makes.

They set how fast the chains mix, and each costs a third of a scan of Z.
"""

OVERRELAXATION = 0.7
"""With many rows, how far the coefficients are reflected through their conditional mean.

That leaves their Gaussian conditional invariant, and speeds up slow directions (Adler, 1981).
"""

MOST_BIAS = 10.5
"""The upper limit of a bit's bias.

A higher bias has a prior probability of 1e-25, and a log stick that float32 cannot invert.
"""


class ProbitPrior(NamedTuple):
    """The ``Prior`` over Z in which each bit is a probit regression on the row's data.

    Attributes:
        alpha: how α is set: fixed, or learned under a prior.
        coefficient_scale: how the coefficients' prior standard deviation is set.
        squares: the sum of squares of each column of the data.
    """

    alpha: Hyper
    coefficient_scale: Hyper
    squares: Any

    def log_odds(self, shared: Shared, k: Array | slice, rows: Tile | Data) -> Array:
        """Each row's log odds of bit k, from its margin."""
        margins = _margins(shared, k, rows)
        return log_cdf(margins) - log_cdf(-margins)

    def log_chances(self, shared: Shared, rows: Tile | Data) -> tuple[Array, Array]:
        """The log probabilities that each bit is on and off in each row."""
        margins = _margins(shared, EVERY_FEATURE, rows)
        return log_cdf(margins), log_cdf(-margins)

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        """A move for the coefficients, the sticks and α, and one for the coefficients' scale."""
        return UTILITIES if problem.data.n >= MANY else REGRESSION, COEFFICIENT_SCALE

    def log_prob(self, problem: Problem, state: State) -> Array:
        """The log density of α, the sticks, the coefficients and Z, as of the last scan."""
        scale = state.params[SCALE]
        normal_terms = (state.features / scale) ** 2 + jnp.log(math.tau * scale**2)
        return (
            sticks.log_density(problem, state.alpha, state.log_sticks)
            + self.coefficient_scale.log_prior(scale)
            - problem.data.width.only(normal_terms).sum() / 2
            + state.statistics
        )


def suits(data: Data) -> bool:
    """Whether the data's columns are centred and orthogonal, as the probit kernels need."""
    design = np.c_[np.ones(data.n), data.unpadded]
    gram = design.T @ design
    sizes = np.sqrt(np.diag(gram) + 1e-6 * data.n)
    return bool((np.abs(np.triu(gram, 1)) <= 1e-3 * np.outer(sizes, sizes)).all())


def scan_probit(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw Z under the probit prior and the triplets, unless ``plan`` holds it.

    It returns the state, with log p(Z) as its statistics, and NaN for every Occam factor.
    """
    on, off = problem.prior.log_chances(state, problem.data)
    state = state if plan.hold else draw_codes(key, problem, state, on - off)
    log_probs = jnp.where(problem.data.row_mask, jnp.where(state.z, on, off), 0)
    statistics = sum_over_devices(log_probs.sum())
    return state._replace(statistics=statistics), jnp.full(state.size, jnp.nan)


def offer_bit(
    key: Key, problem: Problem, state: State, k: Array, tilt: Array
) -> tuple[Array, Array]:
    """Draw which rows have bit k from the probit prior, without the triplets.

    ``tilt`` is added to each row's log odds. It returns that column of Z, and the column of R as it
    was.
    """
    odds = problem.prior.log_odds(state, k, problem.data) + tilt
    return problem.data.row_mask & (odds > logistic(key, odds.shape)), state.r[k]


def probit_ratio(problem: Problem, state: State) -> sticks.Ratio:
    """Build the function from a step in each log stick to the change in its bit's log probability.

    The probability is that of the bit's whole column of Z, with the coefficients held.
    """
    fitted = state.features @ problem.data.x.T
    return lambda step: _stick_ratio(problem, state, fitted, state.log_sticks + step)


def draw_scale(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the coefficients' prior scale."""
    scale = state.params[SCALE]
    squares = (state.features**2).sum() / scale**2
    count = state.size * problem.data.width.of(problem.data.pixels)

    def log_ratio(step: Array) -> Array:
        return -count * step - squares * jnp.expm1(-2 * step) / 2

    new = _prior(problem).coefficient_scale.draw(key, scale, log_ratio)
    return state._replace(params={SCALE: new}), Info()


def draw_regression(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the probit coefficients, the sticks and α, given Z.

    The acceptance rate that it returns is that of the sticks.
    """
    ellipse_key, sticks_key, alpha_key, utility_key = split(key, 4)
    state, fitted = draw_coefficients(ellipse_key, problem, state)
    state, info = _offer_sticks(sticks_key, problem, state, fitted)
    state = _draw_alpha(alpha_key, problem, state, fitted)

    def again(i: Array, state: State) -> State:
        return draw_through_utilities(fold_in(utility_key, i), problem, state)

    return lax.fori_loop(0, UTILITY_STEPS, again, state), info


def draw_by_utilities(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the coefficients, the sticks and α by Albert–Chib steps alone, for many rows."""

    def again(i: Array, state: State) -> State:
        return draw_through_utilities(fold_in(key, i), problem, state)

    state = state._replace(alpha=_alpha_given_sticks(fold_in(key, UTILITY_STEPS), problem, state))
    return lax.fori_loop(0, UTILITY_STEPS, again, state), Info()


def draw_slopes(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the probit coefficients alone, given Z and the sticks."""

    def again(i: Array, state: State) -> State:
        return draw_through_utilities(fold_in(key, i), problem, state, biases=False)

    state = lax.fori_loop(0, UTILITY_STEPS, again, state)
    return draw_coefficients(fold_in(key, UTILITY_STEPS), problem, state)[0], Info()


def draw_coefficients(key: Key, problem: Problem, state: State) -> tuple[State, Array]:
    """Redraw each bit's probit coefficients g by an elliptical slice step.

    It returns the new state, and the (bits, rows) products x·g under the new coefficients.
    """
    bias = quantile(state.log_sticks)[:, None]
    scale = state.params[SCALE]

    def log_ratio(fitted: Array, change: Array) -> Array:
        before = _log_each(problem, state, fitted + bias)
        return sum_over_devices((_log_each(problem, state, fitted + bias + change) - before).sum(1))

    # The more rows pin a bit's margins, the less of the ellipse is worth trying.
    arc = jnp.minimum(16 / (scale * jnp.sqrt(state.counts)), math.tau)
    scales = problem.data.width.only(jnp.full(problem.data.pixels, scale))
    coefficients, fitted = elliptical_step(
        key, state.features, scales, lambda proposed: proposed @ problem.data.x.T, log_ratio, arc
    )
    return state._replace(features=coefficients), fitted


def draw_through_utilities(key: Key, problem: Problem, state: State, biases: bool = True) -> State:
    """Redraw the coefficients and the biases through utilities u ~ Normal(margin, 1), z = [u > 0].

    This is Albert and Chib's (1993) sampler, whose steps are far longer than an ellipse's when
    there are hundreds of coefficients. Its slowest direction is a bit's overall size, so u, g and
    the bias are first scaled together, which changes no z.

    If ``biases`` is false, the sticks are held and nothing is scaled.
    """
    noise_key, floor_key, size_key, bias_key, shock_key = split(key, 5)
    data = problem.data
    scale = state.params[SCALE]
    bias = quantile(state.log_sticks)

    def sums(tile: Tile) -> tuple[Array, Array, Array]:
        """The sums of the utilities' noise, of its squares, and of its products with the data.

        Both matrix products are of one tile, while it is in the cache.
        """
        sign = jnp.where(tile.of(state.z).T, jnp.float32(1), -1)
        margins = tile.x @ slopes + bias
        below = normal_below(uniform(tile.key(noise_key), margins.shape), sign * margins)
        noise = jnp.where(tile.row_mask[:, None], -sign * below, 0)
        return noise.sum(0), (noise**2).sum(0), noise.T @ tile.x

    slopes = state.features.T
    totals, energy, products = data.sum(sums)
    floor = sticks.draw_floor(floor_key, state)

    def log_prior(bias: Array) -> Array:  # a log stick is uniform above the floor
        log_stick = log_cdf(bias)
        return jnp.where(
            (log_stick > floor) & (bias < MOST_BIAS), -(bias**2) / 2 - log_stick, -jnp.inf
        )

    def slid(key: Key, log_ratio: Any, deviation: Array) -> Array:
        half = jnp.full(state.size, 3 * deviation, jnp.float32)
        return slice_step(key, log_ratio, -half, half, slide=True)

    count = jnp.float32(data.n + data.width.of(data.pixels) + 1)
    energy += (state.features**2).sum(1) / scale**2

    def size_ratio(step: Array) -> Array:
        prior = log_prior(bias * jnp.exp(step)) - log_prior(bias)
        return count * step - energy * jnp.expm1(2 * step) / 2 + prior

    size = jnp.exp(slid(size_key, size_ratio, count**-0.5)) if biases else jnp.ones_like(bias)
    centre = size * bias
    pull = size * totals

    def bias_ratio(step: Array) -> Array:
        return step * (pull - data.n * step / 2) + log_prior(centre + step) - log_prior(centre)

    # The columns are centred, so the bias and the coefficients are independent here.
    if biases:
        moved = centre + slid(bias_key, bias_ratio, jnp.float32(data.n) ** -0.5)
        state = state._replace(log_sticks=log_cdf(moved))
    squares = _prior(problem).squares
    precision = squares + scale**-2
    mean = size[:, None] * (products + state.features * squares) / precision
    reflection = OVERRELAXATION if data.span >= MANY else 0.0
    shocks = normal(shock_key, mean.shape) * lax.rsqrt(precision) * math.sqrt(1 - reflection**2)
    coefficients = mean + reflection * (mean - size[:, None] * state.features) + shocks
    return state._replace(features=data.width.only(coefficients))


def _offer_sticks(key: Key, problem: Problem, state: State, fitted: Array) -> tuple[State, Info]:
    """Make a Metropolis step for each stick, proposing a draw from its prior.

    The sticks of unused bits would otherwise barely move. ``fitted`` is (bits, rows), the margins
    without their biases. It returns the new state, and the acceptance rate.
    """
    floor_key, offer_key = split(key)
    where, level = uniform(offer_key, (2, state.size))
    offer = sticks.draw_floor(floor_key, state) * where
    taken = _stick_ratio(problem, state, fitted, offer) > jnp.log(level)
    state = state._replace(log_sticks=jnp.where(taken, offer, state.log_sticks))
    return state, Info(taken.mean(dtype=jnp.float32))


def _draw_alpha(key: Key, problem: Problem, state: State, fitted: Array) -> State:
    """Redraw α given the sticks, and then propose a step in α that stretches the deep sticks too.

    A stick is deep if no row is near having its bit. ``fitted`` is (bits, rows), the margins
    without their biases. A fixed α leaves the state as it is.
    """
    if problem.prior.alpha.prior is None:
        return state
    plain_key, step_key, level_key = split(key, 3)
    log_sticks = state.log_sticks
    alpha = _alpha_given_sticks(plain_key, problem, state)
    depth = jnp.minimum(
        log_sticks - log_cdf(-all_rows(fitted.max(1, keepdims=True)).max(1) - 2), 0
    )  # below where any row is in reach
    step = normal(step_key, ()) * 2 * lax.rsqrt((depth == 0).sum(dtype=jnp.float32) + 1)
    offer = alpha * jnp.exp(step), log_sticks + depth * jnp.expm1(-step)
    odds = sticks.log_density(problem, *offer) - sticks.log_density(problem, alpha, log_sticks)
    odds += step * (1 - (depth < 0).sum()) + _stick_ratio(problem, state, fitted, offer[1]).sum()
    alpha, log_sticks = choose(odds > jnp.log(uniform(level_key)), offer, (alpha, log_sticks))
    return state._replace(alpha=alpha, log_sticks=log_sticks)


def _alpha_given_sticks(key: Key, problem: Problem, state: State) -> Array:
    """Draw the IBP's concentration α given the sticks, or keep it if it is fixed."""
    lowest = state.alpha * state.log_sticks.min()
    return problem.prior.alpha.draw(
        key, state.alpha, lambda step: state.size * step + lowest * jnp.expm1(step)
    )


def _stick_ratio(problem: Problem, state: State, fitted: Array, log_sticks: Array) -> Array:
    """How each bit's log probability, over all rows, would change under the sticks ``log_sticks``.

    ``fitted`` is (bits, rows), the margins without their biases.
    """
    new, old = (
        fitted + quantile(stick_values)[:, None] for stick_values in (log_sticks, state.log_sticks)
    )
    return sum_over_devices(
        (_log_each(problem, state, new) - _log_each(problem, state, old)).sum(1)
    )


def _log_each(problem: Problem, state: State, margins: Array) -> Array:
    """The probit log probability of each entry of Z under (bits, rows) margins, or 0 in padding."""
    return jnp.where(problem.data.row_mask, log_cdf(jnp.where(state.z, margins, -margins)), 0)


def _margins(shared: Shared, k: Array | slice, rows: Tile | Data) -> Array:
    """Each row's probit margin x·g + Φ⁻¹(stick), for bit ``k`` or for a slice of the bits.

    The rows are the last axis. ``shared`` holds the coefficients g and the sticks.
    """
    return (rows.x @ shared.features[k].T + quantile(shared.log_sticks[k])).T


def _prior(problem: Problem) -> ProbitPrior:
    """The problem's prior over Z, typed as a ``ProbitPrior``."""
    return cast(ProbitPrior, problem.prior)


REGRESSION = Move("regression", draw_regression)
UTILITIES = Move("regression", draw_by_utilities)
COEFFICIENTS = Move("coefficients", draw_slopes, keeps_z=True)
COEFFICIENT_SCALE = Move("coefficient_scale", draw_scale, keeps_z=True)
