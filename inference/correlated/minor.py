"""Minor factors (Tucker, Koopman and Linn, 1969): dependence that is too weak to earn a feature.

With their scores summed out they are a residual covariance, which for a narrow table has full rank.
The other kernels see them as a regression on known scores. Their loadings' prior is in units of the
noise, so they cannot take all of a column's variance, which would stall its latent values.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Data, Inputs
from ibpzoo.inference.interfaces.correlation import MinorFactors
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Baseline, Problem
from ibpzoo.inference.interfaces.state import Shared, State
from ibpzoo.inference.kernels.regression import regressed
from ibpzoo.inference.numerics.gaussian_tails import log_pdf
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.numerics.randomness import split
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import sum_over_devices

SCORES = "minor_scores"
"""The name of the scores among a tile's inputs."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MinorLayer(Baseline):
    """The part that owns the ``MinorFactors``. The scan redraws their scores, with the amplitudes.

    Attributes:
        scale: the prior of the loadings' standard deviation, as a share of their column's noise.
        count: how many factors there are.
    """

    scale: Hyper
    count: int = dataclasses.field(metadata={"static": True})

    def initial(self, problem: Problem, size: int) -> tuple[MinorFactors]:
        loadings = jnp.zeros((self.count, problem.data.pixels), jnp.float32)
        scores = jnp.zeros((self.count, problem.data.padded), jnp.float32)
        return (MinorFactors(loadings, scores, self.scale.permitted(jnp.float32(0))),)

    def log_prob(self, problem: Problem, state: State) -> Array:
        loadings, scores, scale = state.of(MinorFactors)
        of_scores = sum_over_devices(jnp.where(problem.data.row_mask, log_pdf(scores), 0).sum())
        scales = scale * state.params["noise"]
        log_unit = jnp.log(cast(Any, problem.likelihood).noise.unit)
        of_loadings = (log_pdf(loadings / scales) - jnp.log(scales) - log_unit).sum()
        return of_scores + of_loadings + self.scale.log_prior(scale)

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        return (MINOR_LOADINGS,)

    def completed(self, data: Data, state: State) -> Data:
        scores = state.of(MinorFactors).minor_scores.T
        return dataclasses.replace(data, inputs=data.inputs | {SCORES: scores})

    def of_inputs(self, shared: Shared) -> Callable[[Inputs], Array]:
        return jax.tree_util.Partial(_effects, shared.of(MinorFactors).minor_loadings)

    def stretch_log_ratio(self, state: State, step: Array) -> Array:
        loadings, _, scale = state.of(MinorFactors)
        squares = ((loadings / (scale * state.params["noise"])) ** 2).sum(0)
        return self.count * step - squares * jnp.expm1(2 * step) / 2

    def stretched(self, state: State, factor: Array) -> State:
        minor = state.of(MinorFactors)
        return state.having(minor._replace(minor_loadings=minor.minor_loadings * factor))


def draw_minor_loadings(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw each column's loadings on the minor factors together, and then their scale."""
    loadings_key, scale_key = split(key)
    (layer,) = problem.parts_of(MinorLayer)
    loadings, scores, scale = state.of(MinorFactors)
    prior = (scale * state.params["noise"]) ** -2
    loadings = regressed(loadings_key, problem, state, scores, loadings, prior)

    def log_ratio(step: Array) -> Array:
        return -loadings.size * step - (loadings**2 * prior).sum() * jnp.expm1(-2 * step) / 2

    new_scale = layer.scale.draw(scale_key, scale, log_ratio)
    return state.having(MinorFactors(loadings, scores, new_scale)), Info()


@dataclasses.dataclass(frozen=True)
class HeedingMinorFactors:
    """A move's ``step``, made under a prior of the noise that includes the minor loadings' density.

    So a move that redraws the noise stays exact, and need not know of the minor factors.
    """

    step: Callable[[Key, Problem, State], tuple[State, Info]]

    def __call__(self, key: Key, problem: Problem, state: State) -> tuple[State, Info]:
        loadings, _, scale = state.of(MinorFactors)
        squares = ((loadings / scale) ** 2).sum(0)

        class TiedNoise(Hyper):
            def log_prior(self, value: Array) -> Array:
                of_loadings = -len(loadings) * jnp.log(value) - squares / value**2 / 2
                return super().log_prior(value) + (of_loadings if value.ndim else of_loadings.sum())

        likelihood: Any = problem.likelihood
        tied = likelihood._replace(noise=TiedNoise(*likelihood.noise))
        return self.step(key, problem._replace(likelihood=tied), state)


def _effects(loadings: Array, inputs: Inputs) -> Array:
    """(rows, pixels): what the scores among some rows' inputs add to their activation."""
    return inputs[SCORES] @ loadings


MINOR_LOADINGS = Move("minor_loadings", draw_minor_loadings, keeps_z=True)
