"""How large each feature's values are, under a prior of its own.

One kind of event may be ten times as tall as another. Under one scale for all, the prior would
shrink that feature and inflate its amplitudes, until those were too loose to mean anything.
"""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Part, Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import normal, split, uniform
from ibpzoo.inference.numerics.slice import slice_step
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences.spreads import redrawn_spreads

if TYPE_CHECKING:
    from jaxtyping import Float

LEAST_SIZE = 2.0
"""The least size of a feature, or any number of features too faint to matter would come for free.

Sizes multiply ``feature_scale``, which a fit fixes at the innovations' scale.
"""

USUAL_SIZE = 30.0
"""The mean of the exponential by which a size exceeds ``LEAST_SIZE`` under its prior."""


class FeatureSizes(NamedTuple):
    """The standard deviation of each feature's values, in units of ``feature_scale``."""

    feature_sizes: Float[Array, " features"]


def sizes_of(state: State) -> Float[Array, " features"]:
    """The standard deviation of each feature's values, in units of ``feature_scale``."""
    return state.of(FeatureSizes).feature_sizes


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Sizing(Part):
    """The part that owns the ``FeatureSizes``."""

    def initial(self, problem: Problem, size: int) -> tuple[Any, ...]:
        return (FeatureSizes(jnp.full(size, USUAL_SIZE, jnp.float32)),)

    def log_prob(self, problem: Problem, state: State) -> Array:
        """The sizes' log prior, and how the features' differs from that under a size of 1."""
        sizes = sizes_of(state)
        change = _energies(state) * (1 - sizes**-2) / 2 - state.features.shape[1] * jnp.log(sizes)
        return (change + (LEAST_SIZE - sizes) / USUAL_SIZE - math.log(USUAL_SIZE)).sum()


def draw_hyperparameters(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw any noise that is learned, the sizes, and the unused features from their prior.

    This relies on the scan's statistics, so no move before it may change the activation.
    """
    noise_key, size_key, unused_key, values_key = split(key, 4)
    used = state.counts > 0
    old = sizes_of(state)
    params = problem.likelihood.draw_params(
        noise_key, state.params, state.statistics, state.features / old[:, None], used
    )
    state = state._replace(params=params)
    energies = _energies(state) / old**2

    def log_ratio(step: Array) -> Array:
        change = _log_prior_ratio(old, step) - state.features.shape[1] * step
        return change - energies * jnp.expm1(-2 * step) / 2

    half_width = jnp.full(state.size, 1.5, jnp.float32)
    sizes = old * jnp.exp(slice_step(size_key, log_ratio, -half_width, half_width, slide=True))
    sizes = jnp.where(
        used, sizes, LEAST_SIZE - USUAL_SIZE * jnp.log(uniform(unused_key, old.shape))
    )
    unused = normal(values_key, state.features.shape) * (params["feature_scale"] * sizes)[:, None]
    features = jnp.where(used[:, None], state.features, unused)
    return state._replace(features=features).having(FeatureSizes(sizes)), Info()


def draw_spreads(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the amplitudes' spreads, and then scale each feature and its size against them."""
    sizes = sizes_of(state)
    state, factors = redrawn_spreads(
        key, problem, state, lambda step: _log_prior_ratio(sizes, step)
    )
    return state.having(FeatureSizes(sizes * factors)), Info()


def _log_prior_ratio(sizes: Array, step: Array) -> Array:
    """The change in each size's log prior, with the Jacobian, from a factor exp(``step``)."""
    change = step - sizes * jnp.expm1(step) / USUAL_SIZE
    return jnp.where(sizes * jnp.exp(step) > LEAST_SIZE, change, -jnp.inf)


def _energies(state: State) -> Float[Array, " features"]:
    """Each feature's sum of squares, in units of ``feature_scale``."""
    return (state.features**2).sum(1) / state.params["feature_scale"] ** 2


SIZED_HYPERPARAMETERS = Move("hyperparameters", draw_hyperparameters, keeps_z=True)
SIZED_SPREADS = Move("spreads", draw_spreads)
