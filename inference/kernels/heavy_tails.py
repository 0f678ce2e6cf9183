"""The kernels of Student-t noise (Lange, Little and Taylor, 1989).

Given a weight for each cell the noise is Gaussian, and every other kernel sees only that. The scale
and the degrees of freedom are redrawn with the weights summed out, as given those they hardly move.
"""

from __future__ import annotations

import dataclasses
from typing import cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import Data, Tile
from ibpzoo.inference.interfaces.likelihood import Params, QuadraticLikelihood
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Part, Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.states import activation_in
from ibpzoo.inference.interfaces.tails import DEGREES, CellWeights, Tails
from ibpzoo.inference.numerics import student
from ibpzoo.inference.numerics.randomness import split
from ibpzoo.inference.numerics.splitmix import Key

EM_STEPS = 3
"""How many steps of EM the search takes to estimate the noise's scale."""


def draw_tails(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw Student-t noise: its scale, its degrees of freedom, and then each cell's weight."""
    tails = cast(Tails, problem.tails)
    data = problem.data
    likelihood = cast(QuadraticLikelihood, problem.likelihood)
    (scale_key, degrees_key, weights_key) = split(key, 3)
    residuals = _residuals(problem, state)

    old = state.params
    start = tails.log_prob(state.params, residuals)

    def since_start(new: Params) -> Array:
        def of_tile(tile: Tile) -> Array:
            change = tails.log_prob(new, tile.of(residuals, 0)) - tile.of(start, 0)
            return jnp.where(tile.observed, change, 0).sum(0)

        return data.sum(of_tile)

    def of_scale(step: Array) -> Array:
        change = since_start(old | {"noise": old["noise"] * jnp.exp(step)})
        change = change if step.ndim else change.sum()
        return jnp.where(likelihood.too_low(old["noise"], step), -jnp.inf, change)

    noise = tails.noise.draw(scale_key, old["noise"], of_scale)
    params = likelihood.holding(old | {"noise": noise})

    so_far = since_start(params)

    # The data fixes σ(ν + 1)/ν far better than σ, so a learned scale moves with ν to keep that.
    def moved(step: Array) -> tuple[Params, Array]:
        df = params[DEGREES]
        log_scale_step = jnp.log1p(1 / df) - jnp.log1p(jnp.exp(-step) / df)
        log_scale_step = jnp.where(tails.pixels, log_scale_step, 0) * (
            tails.noise.prior is not None
        )
        new = {"noise": params["noise"] * jnp.exp(log_scale_step), DEGREES: df * jnp.exp(step)}
        return params | new, jnp.broadcast_to(log_scale_step, noise.shape)

    def of_degrees(step: Array) -> Array:
        new, log_scale_step = moved(step)
        prior = tails.noise.log_prior(new["noise"]) - tails.noise.log_prior(params["noise"])
        low = likelihood.too_low(params["noise"], log_scale_step)
        return (since_start(new) - so_far).sum() + jnp.where(
            low, -jnp.inf, prior + log_scale_step
        ).sum()

    df = tails.degrees.draw(degrees_key, params[DEGREES], of_degrees)
    new = moved(jnp.log(df / params[DEGREES]))[0]["noise"]
    noise = jnp.where(tails.noise.log_prior(new) > -jnp.inf, new, params["noise"])  # by rounding
    state = state._replace(params=params | {"noise": noise, DEGREES: df})
    return _weighted(weights_key, problem, state, residuals), Info()


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class HeavyTails(Part):
    """The part that owns the ``CellWeights`` of a likelihood with Student-t noise."""

    def initial(self, problem: Problem, size: int) -> tuple[CellWeights]:
        return (CellWeights(jnp.ones(problem.data.x.shape, jnp.float32)),)

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        return (TAILS,)

    def completed(self, data: Data, state: State) -> Data:
        return dataclasses.replace(data, weights=state.of(CellWeights).cell_weights)

    def refitted(self, problem: Problem, state: State) -> State:
        """The state with each cell's weight at its conditional mean.

        That makes a scan a step of reweighted least squares.
        """
        return _weighted(None, problem, state, _residuals(problem.completed(state), state))


def best_noise(problem: Problem, state: State, params: Params) -> Array:
    """Estimate the scale of Student-t noise by a few steps of EM, starting from the state's.

    ``params`` supplies the other hyperparameters, such as the degrees of freedom.
    """
    tails = cast(Tails, problem.tails)
    residuals = _residuals(problem, state)

    def step(_: int, noise: Array) -> Array:
        def sums(tile: Tile) -> Array:
            residual = tile.of(residuals, 0)
            weights = tails.weights(None, params | {"noise": noise}, residual) * tile.observed
            return jnp.stack([weights.sum(0), (weights * student.squared(residual)).sum(0)])

        return problem.likelihood.estimate(problem.data.sum(sums), state.features, used)["noise"]

    used = state.counts > 0
    return lax.fori_loop(0, EM_STEPS, step, state.params["noise"])


def marginal_fit(problem: Problem, state: State, params: Params) -> Array:
    """The data's log-likelihood under Student-t noise with ``params``, the weights summed out."""
    tails = cast(Tails, problem.tails)

    def of_tile(tile: Tile) -> Array:
        cells = tails.log_prob(params, tile.x - activation_in(problem, state, tile))
        return jnp.where(tile.observed, cells, 0).sum()

    return problem.data.sum(of_tile)


def _residuals(problem: Problem, state: State) -> Array:
    """(rows, pixels): the data less its activation, and 0 in missing values and padding."""

    def visit(tile: Tile, residuals: Array) -> Array:
        residual = jnp.where(tile.observed, tile.x - activation_in(problem, state, tile), 0)
        return tile.into(residuals, residual, 0)

    return problem.data.fold(visit, jnp.zeros(problem.data.x.shape, jnp.float32))


def _weighted(key: Key | None, problem: Problem, state: State, residuals: Array) -> State:
    """The state with each cell's Student-t weight redrawn, given the (rows, pixels) of residuals.

    With no key, each weight takes its conditional mean.
    """

    def visit(tile: Tile, weights: Array) -> Array:
        new = tails.weights(key and tile.key(key), state.params, tile.of(residuals, 0))
        return tile.into(weights, new, 0)

    tails = cast(Tails, problem.tails)
    return state.having(CellWeights(problem.data.fold(visit, residuals)))


TAILS = Move("tails", draw_tails, keeps_z=True)
