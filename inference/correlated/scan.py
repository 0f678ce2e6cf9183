"""The scan of a linear-Gaussian model whose rows' amplitudes are jointly normal."""

from __future__ import annotations

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import block_diag

from ibpzoo.inference.correlated.covariance import draw_covariance, marginal_precision
from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.graded.rows import amplitudes_of
from ibpzoo.inference.graded.scan import draw_rows, draw_values
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.correlation import MinorFactors, NormalAmplitude
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.states import activation_in
from ibpzoo.inference.kernels.joint_amplitudes import JointAmplitudes
from ibpzoo.inference.numerics.randomness import fold_in, normal, split, uniform
from ibpzoo.inference.numerics.splitmix import Key


def scan_correlated(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Redraw Z, then each row's amplitudes together, the features' values, and the covariance.

    Until the last step, the amplitudes of the unused features that ``plan`` passes over are summed
    out. Given them, the others could not move as far. It returns the new state, and zeros in place
    of the features' Occam factors.
    """
    rows_key, joint_key, values_key, covariance_key = split(key, 4)
    is_visited = jnp.argsort(plan.order) < plan.length
    precision = marginal_precision(state, is_visited | (state.counts > 0))
    conditional = functools.partial(NormalAmplitude.given_others, precision)
    state = draw_rows(rows_key, problem, state, plan, conditional)
    state = draw_together(joint_key, problem, state, precision)
    state = draw_values(values_key, problem.completed(state), state, plan)
    return draw_covariance(covariance_key, problem, state), jnp.zeros(state.size, jnp.float32)


def draw_together(
    key: Key,
    problem: Problem,
    state: State,
    precision: Array,
    is_dense: bool = False,
    seen: Callable[[Tile], Array] | None = None,
) -> State:
    """Redraw each row's amplitudes of the features that most rows have, with its minor scores.

    ``precision`` is that of the amplitudes' prior. ``is_dense`` promises that Z is all ones.
    With ``seen``, which marks a tile's (pixels, rows) known cells, the others are summed out.
    """
    data = problem.data
    noise = state.params["noise"]
    features = state.features
    z = state.z
    amplitudes = amplitudes_of(state)
    common = 2 * state.counts > data.n
    if minor := state.get(MinorFactors):
        count = len(minor.minor_scores)
        features = jnp.concatenate([features, minor.minor_loadings])
        z = jnp.concatenate([z, jnp.broadcast_to(data.row_mask, minor.minor_scores.shape)])
        amplitudes = jnp.concatenate([amplitudes, minor.minor_scores])
        common = jnp.concatenate([common, jnp.ones(count, bool)])
        precision = block_diag(precision, jnp.eye(count, dtype=jnp.float32))
    has_weights = data.weights is not None or seen is not None
    joint = JointAmplitudes.of(features / noise, precision, common, has_weights)

    def visit(tile: Tile, amplitudes: Array) -> Array:
        rows = len(tile.x)
        normals = normal(fold_in(tile.key(key), 0), (joint.normals_needed(has_weights), rows))
        uniforms = uniform(fold_in(tile.key(key), 1), (rows,))
        residual = ((tile.x - activation_in(problem, state, tile)) / noise).T
        weights = None if tile.weights is None else tile.weights.T
        covariances = None
        if seen is not None:
            weights = seen(tile) * (jnp.float32(1) if weights is None else weights)
            covariances = joint.by_row(seen(tile))
        has = None if is_dense and not has_weights else tile.of(z)
        new = joint.draw(
            normals, uniforms, residual, weights, has, tile.of(amplitudes), covariances
        )
        return tile.into(amplitudes, new)

    amplitudes = data.fold(visit, amplitudes)
    state = state.having(RowAmplitudes(amplitudes[: state.size]))
    return state.having(minor._replace(minor_scores=amplitudes[state.size :])) if minor else state
