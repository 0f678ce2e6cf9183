"""The scan and the start of a model in which every row has every feature.

That is the IBP's limit as α grows, and is ordinary factor analysis. Z is all ones and stays so.
"""

from __future__ import annotations

import dataclasses
from typing import cast

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.correlated.covariance import draw_covariance
from ibpzoo.inference.correlated.scan import draw_together
from ibpzoo.inference.correlated.search import uncorrelated
from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.graded.rows import loads_of
from ibpzoo.inference.graded.search import FactorProgress
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.correlation import PrecisionRoot
from ibpzoo.inference.interfaces.likelihood import QuadraticLikelihood
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Directions, Search, Steps
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.states import statistics_of
from ibpzoo.inference.kernels.regression import regressed
from ibpzoo.inference.numerics.randomness import split
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.search.ica import principal_directions

SHRINKAGE = 0.9
"""A principal component holds some noise, so a feature starts at this share of it."""

DIRECTIONS = 64
"""At least this many principal directions are found, so that no truncation changes them."""


def scan_dense(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw each row's amplitudes, each column's values, the offset and the covariance.

    Each is one draw from its conditional. It returns the new state, and zeros in place of the
    features' Occam factors.
    """
    rows_key, values_key, offset_key, covariance_key = split(key, 4)
    state = draw_together(
        rows_key, problem, state, state.of(PrecisionRoot).precision, is_dense=True
    )
    problem = problem.completed(state)
    likelihood = cast(QuadraticLikelihood, problem.likelihood)
    _, feature_prior, offset_prior = likelihood.precisions(state.params)
    features = regressed(values_key, problem, state, loads_of(state), state.features, feature_prior)
    state = state._replace(features=features)
    if likelihood.has_offset:
        ones = jnp.ones((1, problem.data.padded), jnp.float32)
        offset = regressed(offset_key, problem, state, ones, state.offset[None], offset_prior)
        state = state._replace(offset=offset[0])
    state = state._replace(statistics=statistics_of(problem, state))
    return draw_covariance(covariance_key, problem, state), jnp.zeros(state.size, jnp.float32)


@dataclasses.dataclass(frozen=True)
class PrincipalStart(Search[FactorProgress]):
    """A ``Search`` that only sets the features to the data's principal components.

    Nothing that is reported depends on their rotation, so there is no mode to look for.
    """

    def fresh(self, size: int) -> FactorProgress:
        return FactorProgress(jnp.int32(0), jnp.int32(0))

    def directions(self, problem: Problem, most: int) -> Directions:
        return principal_directions(uncorrelated(problem), max(most, DIRECTIONS))

    def is_long(self, problem: Problem, size: int, steps: int) -> bool:
        return False

    def advance(
        self, problem: Problem, seed: Array, state: State, progress: FactorProgress, steps: Steps
    ) -> tuple[State, FactorProgress, Array]:
        problem = uncorrelated(problem)
        state = problem.refitted(state._replace(z=jnp.zeros_like(state.z)))
        data = problem.completed(state).data
        mean, whiten = cast(Directions, steps.directions)[:2]
        mean *= problem.likelihood.has_offset
        whiten = jnp.pad(whiten, [(0, 0), (0, state.size)])[:, : state.size]

        def visit(tile: Tile, scores: Array) -> Array:
            return tile.into(scores, whiten.T @ (tile.x - mean).T * tile.row_mask)

        scores = data.fold(visit, jnp.zeros(state.z.shape, jnp.float32))
        components = data.sum(lambda tile: tile.of(scores) @ (tile.x - mean)) / data.n
        state = state._replace(
            features=SHRINKAGE * components,
            offset=mean,
            z=jnp.broadcast_to(data.row_mask, state.z.shape),
        ).having(RowAmplitudes(scores))
        statistics = statistics_of(problem._replace(data=data), state)
        params = problem.likelihood.estimate(statistics, state.features, state.counts > 0)
        return (
            state._replace(params=problem.likelihood.permitted(params)),
            progress,
            jnp.bool_(True),
        )
