"""Rows that have each feature to a degree, which ``RowAmplitudes`` holds beside Z."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.amplitudes import Amplitudes, RowAmplitudes
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.assignments import Assignments
from ibpzoo.inference.runtime.devices import sum_over_devices

if TYPE_CHECKING:
    from jaxtyping import Float


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class GradedAssignments(Assignments):
    """The ``RowModel`` in which a row has each feature to a degree: z times an amplitude.

    Attributes:
        amplitudes: the prior of the amplitudes.
    """

    amplitudes: Amplitudes

    def empty(self, problem: Problem, size: int) -> State:
        ones = jnp.ones((size, problem.data.padded), jnp.float32)
        return super().empty(problem, size).having(RowAmplitudes(ones))

    def activation(self, problem: Problem, state: State, tile: Tile) -> Array:
        loads = tile.of(state.z) * tile.of(amplitudes_of(state))
        return state.offset + problem.placement.render(state.features, loads, tile.of(state.r))

    def loads(self, state: State) -> Array:
        return loads_of(state)

    def log_prob(self, problem: Problem, state: State) -> Array:
        densities = self.amplitudes.log_prob(amplitudes_of(state))
        return sum_over_devices(jnp.where(problem.data.row_mask, densities, 0).sum())

    def by_feature(self, problem: Problem, state: State) -> dict[str, Array]:
        return {"amplitudes": amplitudes_of(state)}


def amplitudes_of(state: State) -> Float[Array, "features rows"]:
    """Each row's amplitude w for each feature, whether it has the feature or not."""
    return state.of(RowAmplitudes).amplitudes


def loads_of(state: State) -> Float[Array, "features rows"]:
    """Z times the amplitudes: how much of each feature each row has."""
    return state.z.astype(jnp.float32) * amplitudes_of(state)


def amplitude_prior_of(problem: Problem) -> Amplitudes:
    """The prior of the amplitudes, in a problem whose rows are ``GradedAssignments``."""
    return cast(GradedAssignments, problem.rows).amplitudes
