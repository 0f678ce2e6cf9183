"""Rows whose signed amplitudes are jointly normal."""

from __future__ import annotations

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.correlated.covariance import covariance_of
from ibpzoo.inference.graded.rows import GradedAssignments, amplitudes_of
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.correlation import (
    SPARE_DEGREES,
    WISHART_SCALE,
    MinorFactors,
    PrecisionRoot,
)
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.gaussian_tails import log_pdf
from ibpzoo.inference.numerics.masked_normal import root_of
from ibpzoo.inference.runtime.devices import sum_over_devices


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class CorrelatedAssignments(GradedAssignments):
    """The ``RowModel`` of correlated amplitudes. It owns their ``PrecisionRoot``."""

    def empty(self, problem: Problem, size: int) -> State:
        return super().empty(problem, size).having(_uncorrelated(size))

    def settled(self, problem: Problem, state: State, size: int) -> State:
        state = super().settled(problem, state, size)
        # Under a large α, the sticks of features that every row has lie much nearer to 1.
        prior_means = -jnp.arange(1, size + 1, dtype=jnp.float32) / state.alpha
        nearer = jnp.where(state.counts == problem.data.n, prior_means, -jnp.inf)
        state = state._replace(log_sticks=jnp.maximum(state.log_sticks, nearer))
        return state.having(_uncorrelated(size))

    def log_prob(self, problem: Problem, state: State) -> Array:
        variables = state.of(PrecisionRoot)
        root = root_of(variables.precision)
        densities = log_pdf(root.T @ amplitudes_of(state)) + jnp.log(jnp.diag(root))[:, None]
        of_root = log_pdf(variables.precision_root * WISHART_SCALE**0.5)
        of_root += math.log(WISHART_SCALE) / 2
        return (
            sum_over_devices(jnp.where(problem.data.row_mask, densities, 0).sum()) + of_root.sum()
        )

    def by_feature(self, problem: Problem, state: State) -> dict[str, Array]:
        minor = state.get(MinorFactors)
        scores = {} if minor is None else {"minor_scores": minor.minor_scores}
        return super().by_feature(problem, state) | scores

    def standardised(self, problem: Problem, state: State) -> State:
        deviations = jnp.sqrt(jnp.diag(covariance_of(state)))[:, None]
        state = state._replace(features=state.features * deviations)
        return state.having(RowAmplitudes(amplitudes_of(state) / deviations))


def _uncorrelated(size: int) -> PrecisionRoot:
    """The root under which the amplitudes of ``size`` features are independent standard normals."""
    return PrecisionRoot(jnp.eye(size, size + SPARE_DEGREES, dtype=jnp.float32))
