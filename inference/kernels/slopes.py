"""The kernels of covariates: a regression of every column on what is known of each row.

Given the features, the columns' slopes are independent regressions. All the slopes of one column
are proposed together from a Newton step, and accepted by a Metropolis test (Gamerman, 1997). Under
Gaussian noise that proposal is their exact conditional, so only rounding can have it refused.

It serves a likelihood that has two (g, φ) pairs, of which the first has φ(y) = y.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import Inputs, Tile
from ibpzoo.inference.interfaces.likelihood import Pairs, is_quadratic
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Baseline, Problem
from ibpzoo.inference.interfaces.state import Shared, State
from ibpzoo.inference.interfaces.states import activation_in, statistics_of
from ibpzoo.inference.numerics.gaussian_tails import log_pdf
from ibpzoo.inference.numerics.randomness import normal, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.numerics.triangular import cholesky, solved

if TYPE_CHECKING:
    from jaxtyping import Float

COVARIATES = "covariates"
"""The name of these inputs among a tile's."""

RIDGE = 1e-5
"""The share by which a precision's diagonal is raised, so that float32 can always factorise it."""

STEP_FRACTIONS = (0.0, 1 / 64, 1 / 16, 1 / 4, 1.0)
"""The search takes the best of these fractions of a Newton step, which on counts can overshoot."""

FIRST_STEPS = 6
"""How many Newton steps the search takes while there are no features, as slopes start from 0."""


class Slopes(NamedTuple):
    """What one unit of each standardised covariate adds to each pixel's activation."""

    slopes: Float[Array, "covariates pixels"]


class _Newton(NamedTuple):
    """A Gaussian approximation to each column's conditional, along the ``Regression``'s axes.

    Attributes:
        step: from the slopes at which it was made to its mean.
        root: the lower Cholesky factor of its precision.
    """

    step: Float[Array, "pixels covariates"]
    root: Float[Array, "#pixels covariates covariates"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Regression(Baseline):
    """The part that owns the ``Slopes``. Each has an independent normal prior with mean 0.

    Attributes:
        origin: the value of the standardised covariates at which they add nothing.
        axes: the eigenvectors of the covariates' Gram matrix, as columns. Along them a precision is
            nearly diagonal, so that correlated covariates lose no digits.
        prior_scale: each pixel's prior standard deviation of a slope, in the kernels' units.
        log_unit: the logarithm of one of those units in the user's, for each slope.
    """

    origin: Float[Array, " covariates"]
    axes: Float[Array, "covariates covariates"]
    prior_scale: Float[Array, " #pixels"]
    log_unit: Float[Array, "covariates #pixels"]

    def initial(self, problem: Problem, size: int) -> tuple[Slopes]:
        return (Slopes(jnp.zeros((len(self.origin), problem.data.pixels), jnp.float32)),)

    def log_prob(self, problem: Problem, state: State) -> Array:
        densities = log_pdf(state.of(Slopes).slopes / self.prior_scale) - jnp.log(self.prior_scale)
        return (densities - self.log_unit).sum()

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        return (SLOPES,)

    def of_inputs(self, shared: Shared) -> Callable[[Inputs], Array]:
        return jax.tree_util.Partial(_effects, self.origin, shared.of(Slopes).slopes)

    def stretch_log_ratio(self, state: State, step: Array) -> Array:
        squares = ((state.of(Slopes).slopes / self.prior_scale) ** 2).sum(0)
        return len(self.origin) * step - squares * jnp.expm1(2 * step) / 2

    def stretched(self, state: State, factor: Array) -> State:
        return state.having(Slopes(state.of(Slopes).slopes * factor))

    def refitted(self, problem: Problem, state: State) -> State:
        """The state after Newton's method has brought the slopes to their mode, or nearer to it."""
        if is_quadratic(problem.likelihood):
            state = _moved(self, state, _newton(self, problem.completed(state), state).step)
        else:
            steps = jnp.where(state.counts.any(), 1, FIRST_STEPS)
            state = lax.fori_loop(0, steps, lambda _, old: _climbed(self, problem, old), state)
        return state._replace(statistics=statistics_of(problem.completed(state), state))


def draw_slopes(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Propose new slopes for every column, and accept or refuse each column's by itself.

    A proposal keeps a share ρ of its distance from the approximation's mean, with just enough noise
    to leave that approximation invariant. Under Gaussian noise ρ is 0. Otherwise it is random, so
    that short steps get through where the approximation is poor, as it is for a few counts.
    """
    (regression,) = problem.parts_of(Regression)
    share_key, noise_key, test_key = split(key, 3)
    pixels = problem.data.pixels
    kept = jnp.zeros((pixels, 1), jnp.float32)
    if not is_quadratic(problem.likelihood):
        kept = 1 - jnp.minimum(1.5 * uniform(share_key, (pixels, 1)), 1) ** 3
    spread = jnp.sqrt((1 - kept) * (1 + kept)).clip(1e-3)

    forward = _newton(regression, problem, state)
    noise = normal(noise_key, forward.step.shape)
    step = (1 - kept) * forward.step + spread * solved(forward.root, noise, transposed=True)
    proposed = _moved(regression, state, step)

    proposed_problem = problem.with_baselines(proposed)
    backward = _newton(regression, proposed_problem, proposed)
    noise_back = (
        jnp.einsum("dpq,dp->dq", backward.root, -step - (1 - kept) * backward.step) / spread
    )
    log_ratio = (
        -_gain(regression, proposed_problem, proposed, -step)
        + (_log_determinant(backward.root) - (noise_back**2).sum(1) / 2)
        - (_log_determinant(forward.root) - (noise**2).sum(1) / 2)
    )
    accepted = jnp.log(uniform(test_key, (pixels,))) < log_ratio  # never, if the ratio is NaN
    slopes = jnp.where(accepted, proposed.of(Slopes).slopes, state.of(Slopes).slopes)
    return state.having(Slopes(slopes)), Info(accepted.mean(dtype=jnp.float32))


def _effects(origin: Array, slopes: Array, inputs: Inputs) -> Array:
    """(rows, pixels): what the covariates among some rows' inputs add to their activation."""
    return (inputs[COVARIATES] - origin) @ slopes


def _moved(regression: Regression, state: State, step: Array) -> State:
    """The state after a (pixels, covariates) step of the slopes along the regression's axes."""
    return state.having(Slopes(state.of(Slopes).slopes + regression.axes @ step.T))


def _climbed(regression: Regression, problem: Problem, state: State) -> State:
    """The state after a damped Newton step of the covariates' slopes.

    Each column takes whichever of the ``STEP_FRACTIONS`` of its step raises its log density most.
    """
    problem = problem.completed(state)
    step = jnp.nan_to_num(_newton(regression, problem, state).step)
    fractions = jnp.array(STEP_FRACTIONS, jnp.float32)
    gains = jax.vmap(lambda fraction: _gain(regression, problem, state, fraction * step))(fractions)
    best = jnp.where(jnp.isnan(gains), -jnp.inf, gains).argmax(0)
    return _moved(regression, state, fractions[best, None] * step)


def _tile_terms(
    regression: Regression, problem: Problem, state: State, tile: Tile
) -> tuple[Array, Array, Pairs]:
    """What a tile contributes to the regression on covariates.

    Returns:
        The (rows, covariates) design matrix along the regression's axes, each cell's weight, which
        is 0 if it is not observed, and the likelihood's gains g at the state's activation.
    """
    design = (tile.inputs[COVARIATES] - regression.origin) @ regression.axes
    weights = jnp.where(tile.observed, 1.0 if tile.weights is None else tile.weights, 0)
    activation = tile.with_baseline(activation_in(problem, state, tile))
    gains = problem.likelihood.gains(state.params, tile.x, activation)
    known = tuple(jnp.where(tile.observed, g, 0) if g.ndim == 2 else g for g in gains)
    return design, weights.astype(jnp.float32), known


def _newton(regression: Regression, problem: Problem, state: State) -> _Newton:
    """A Gaussian approximation to the conditional of each column's slopes, by one Newton step.

    It comes from the gradient and the curvature at the state's slopes. The problem must have been
    completed with this state.
    """
    slope_of_basis = jax.grad(lambda y: problem.likelihood.basis(y)[1])
    first, second = jax.value_and_grad(slope_of_basis)(jnp.float32(0))

    def of_tile(tile: Tile) -> tuple[Array, Array]:
        design, weights, (linear, curved) = _tile_terms(regression, problem, state, tile)
        gradient = (weights * (linear + first * curved)).T @ design
        if curved.ndim == 2:
            return gradient, jnp.einsum("rp,rq,rd->dpq", design, design, weights * curved)
        # Without missing values the weights have one column, and all columns share this product.
        gram = jnp.einsum("rp,rq,rd->dpq", design, design, weights)
        return gradient, gram * curved.reshape(-1, 1, 1)

    gradient, curvature = problem.data.sum(of_tile)
    prior_precision = regression.prior_scale[:, None] ** -2
    gradient -= prior_precision * (state.of(Slopes).slopes.T @ regression.axes)
    identity = jnp.eye(len(regression.origin), dtype=jnp.float32)
    precision = (prior_precision[..., None] * identity - second * curvature) * (
        1 + RIDGE * identity
    )
    root = cholesky(precision)
    return _Newton(solved(root, solved(root, gradient), transposed=True), root)


def _gain(regression: Regression, problem: Problem, state: State, step: Array) -> Array:
    """(pixels,): how a step of the slopes changes each column's log density.

    ``step`` is (pixels, covariates), along the regression's axes.

    It is formed as a difference in each cell, as in float32 two totals would differ by rounding.
    """

    def of_tile(tile: Tile) -> Array:
        design, weights, gains = _tile_terms(regression, problem, state, tile)
        basis = problem.likelihood.basis(jnp.where(tile.observed, design @ step.T, 0))
        return sum(weights * g * phi for g, phi in zip(gains, basis, strict=True)).sum(0)  # type: ignore[union-attr]

    slopes = state.of(Slopes).slopes.T @ regression.axes
    prior = (step * (slopes + step / 2)).sum(1) / regression.prior_scale**2
    return problem.data.sum(of_tile) - prior


def _log_determinant(root: Array) -> Array:
    """(pixels,): the log determinant of each column's triangular matrix."""
    return jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(1)


SLOPES = Move("slopes", draw_slopes, keeps_z=True)
