"""Rows that have each feature once or not at all, which ``State.z`` and ``State.r`` hold."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.amplitudes import Amplitudes
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State, by_class
from ibpzoo.inference.interfaces.states import statistics_of, statistics_under
from ibpzoo.inference.interfaces.tails import WILD
from ibpzoo.inference.kernels.anchoring import log_condition
from ibpzoo.inference.numerics.axes import map_axis
from ibpzoo.inference.runtime.devices import sum_over_devices


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Assignments:
    """The ``RowModel`` of binary features. Each method is described there."""

    amplitudes: Amplitudes | None = None

    def empty(self, problem: Problem, size: int) -> State:
        data = problem.data
        likelihood = problem.likelihood
        features = jnp.zeros((size, problem.placement.feature_size), jnp.float32)
        offset = jnp.zeros(data.pixels, jnp.float32)
        if problem.link and likelihood.has_offset:
            limit = WILD if problem.tails else None
            offset = data.sum(lambda tile: tile.x.clip(limit and -limit, limit).sum(0)) / data.n
        z = jnp.zeros((size, data.padded), bool)
        statistics = statistics_under(
            problem, z, features, lambda tile: jnp.broadcast_to(offset, tile.x.shape)
        )
        index_type = jnp.int8 if problem.placement.n_transforms <= 127 else jnp.int32
        return State(
            alpha=problem.prior.alpha.permitted(jnp.float32(1)),
            log_sticks=jnp.full(size, -jnp.log(data.n + 1.0), jnp.float32),
            features=features,
            offset=offset,
            z=z,
            r=jnp.zeros((size, data.padded if problem.keeps_r else 1), index_type),
            params=likelihood.estimate(statistics, features, jnp.zeros(size, bool)),
            statistics=statistics,
            types=jnp.zeros(size, jnp.int32),
            parts=by_class(*problem.initial_parts(size)),
        )

    def settled(self, problem: Problem, state: State, size: int) -> State:
        state = _with_possible_poses(problem, with_more_features(state, size - state.size))
        n = jnp.float32(problem.data.n)
        used = state.counts > 0
        alpha = problem.prior.alpha.permitted((used.sum() + 1) / (jnp.log(n) + 1))
        unused_sticks = -jnp.log(n + 1) - jnp.cumsum(~used) / alpha
        used_sticks = jnp.log(state.counts / (n + 1)).clip(max=-1e-7)
        return state._replace(
            alpha=alpha,
            log_sticks=jnp.where(used, used_sticks, unused_sticks),
            params=problem.likelihood.permitted(state.params),
            statistics=statistics_of(problem.completed(state), state),
        )

    def activation(self, problem: Problem, state: State, tile: Tile) -> Array:
        placed = problem.placement.render(state.features, tile.of(state.z), tile.of(state.r))
        return state.offset + placed

    def loads(self, state: State) -> Array:
        return state.z.astype(jnp.float32)

    def log_prob(self, problem: Problem, state: State) -> Array | float:
        return 0.0

    def worth(self, problem: Problem, state: State, costs: Array | float) -> Array:
        r_prior = problem.placement.r_prior
        worth = usage_prior(state.counts, problem.data.n) - costs
        if problem.placement.n_transforms > 1:
            worth += r_prior.log_type(state.types)
            worth += sum_over_devices(r_prior.log_poses(state.types, state.z, state.r))
            worth += log_condition(r_prior, state.types, state.z, state.r)
        return worth

    def standardised(self, problem: Problem, state: State) -> State:
        return state

    def by_feature(self, problem: Problem, state: State) -> dict[str, Array]:
        return {"r": state.r} if problem.keeps_r else {}


def with_more_features(state: State, more: int) -> State:
    """The state with room for ``more`` further features, whose variables are all 0."""

    def padded(array: Array, axis: int) -> Array:
        return jnp.pad(array, [(0, more * (i == axis)) for i in range(-array.ndim, 0)])

    return map_axis(state, ("features",), padded)


def _with_possible_poses(problem: Problem, state: State) -> State:
    """The state with each impossible transformation replaced by one that the prior allows.

    The search leaves any r, even an impossible one, where a row lacks the feature. A row that had a
    feature under an impossible r loses it.
    """
    r_prior = problem.placement.r_prior
    types = state.types[:, None]
    possible = r_prior.log_prob(types, state.r) > -jnp.inf
    middle = r_prior.draw(types, jnp.float32(0.5), jnp.float32(0.5)).astype(state.r.dtype)
    return state._replace(z=state.z & possible, r=jnp.where(possible, state.r, middle))


def usage_prior(count: Array, n: Array | int) -> Array:
    """The log prior of a feature in ``count`` of ``n`` rows, its stick summed out (Stirling)."""
    others = n - count
    entropy = count * jnp.log(count.clip(1) / n) + others * jnp.log(others.clip(1) / n)
    return entropy - jnp.log(count.clip(1)) / 2
