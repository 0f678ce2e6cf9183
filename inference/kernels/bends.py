"""The kernel of bends: a regression of some columns' latent values on the squares of others."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Inputs
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Baseline, Problem
from ibpzoo.inference.interfaces.state import Shared, State
from ibpzoo.inference.kernels.regression import regressed
from ibpzoo.inference.numerics.gaussian_tails import log_pdf
from ibpzoo.inference.numerics.randomness import normal, split
from ibpzoo.inference.numerics.splitmix import Key

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

SQUARES = "squares"
"""The name of the squares among a tile's inputs."""


class Bends(NamedTuple):
    """What each complete column's standardised square adds to each pixel, if that pixel bends."""

    bends: Float[Array, "squares pixels"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BendLayer(Baseline):
    """The part that owns the ``Bends``. Those of a pixel that does not bend follow the prior.

    Attributes:
        is_bent: which pixels bend.
        scale: the standard deviation of the bends' normal prior.
    """

    is_bent: Bool[Array, " pixels"]
    scale: Array

    def initial(self, problem: Problem, size: int) -> tuple[Bends]:
        count = problem.data.inputs[SQUARES].shape[1]
        return (Bends(jnp.zeros((count, problem.data.pixels), jnp.float32)),)

    def log_prob(self, problem: Problem, state: State) -> Array:
        return (log_pdf(state.of(Bends).bends / self.scale) - jnp.log(self.scale)).sum()

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        return (BENDS,)

    def of_inputs(self, shared: Shared) -> Callable[[Inputs], Array]:
        return jax.tree_util.Partial(_effects, shared.of(Bends).bends * self.is_bent)

    def stretch_log_ratio(self, state: State, step: Array) -> Array:
        standardised = state.of(Bends).bends / self.scale
        return len(standardised) * step - (standardised**2).sum(0) * jnp.expm1(2 * step) / 2

    def stretched(self, state: State, factor: Array) -> State:
        return state.having(Bends(state.of(Bends).bends * factor))


def draw_bends(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw each pixel's bends together, from their conditional."""
    (layer,) = problem.parts_of(BendLayer)
    data_key, prior_key = split(key)
    squares = problem.data.inputs[SQUARES].T
    bends = regressed(data_key, problem, state, squares, state.of(Bends).bends, layer.scale**-2)
    from_prior = layer.scale * normal(prior_key, bends.shape)
    return state.having(Bends(jnp.where(layer.is_bent, bends, from_prior))), Info()


def _effects(bends: Array, inputs: Inputs) -> Array:
    """(rows, pixels): what the squares among some rows' inputs add to their activation."""
    return inputs[SQUARES] @ bends


BENDS = Move("bends", draw_bends, keeps_z=True)
