"""The scan of ``Counts``, which redraws each row's features, amplitudes and size."""

from __future__ import annotations

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.counts import cells, elimination, visits
from ibpzoo.inference.counts.variables import RowSizes, amplitude_prior
from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.graded.rows import amplitudes_of, loads_of
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.sticks import log_odds
from ibpzoo.inference.numerics.randomness import logistic, normal, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import own_key

VISITS = 9
"""How many features each row visits in a scan."""

UPDATES = 8
"""How many multiplicative updates make the rough fit from which a scan's proposals come."""


def scan_counts(key: Key, problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Let each row visit some features, and bring the state's log-likelihood up to date.

    The rows' sizes, and the amplitudes of the features that they lack, are integrated out of the
    visits, and are then drawn afresh. It is a ``Scan`` that gives no Occam factors.
    """
    visit_key, rest_key = split(key)
    # As in every scan, a feature that hardly any row could have is visited seldom.
    weights = jnp.exp(state.log_sticks + jnp.log(jnp.float32(problem.data.n))).clip(1e-12, 1)
    model = visits.SharedByRows(
        state.features,
        elimination.pairs_of(state.features),
        log_odds(state.log_sticks),
        visits.ABSENT_WEIGHT * weights,
        amplitude_prior(state),
        state.params["dispersion"],
    )

    def of_tile(tile: Tile, loads: Array) -> Array:
        about = visits.approximation(model, tile, UPDATES)

        def step(position: visits.Position, u: Array) -> tuple[visits.Position, None]:
            return visits.visit(u, model, tile, about, position, plan.hold), None

        u = uniform(tile.key(visit_key), (VISITS, visits.UNIFORMS, len(tile.x)))
        start = visits.position_at(model, tile, about, tile.of(loads))
        return tile.into(loads, lax.scan(step, start, u)[0].loads)

    loads = problem.data.fold(of_tile, loads_of(state))
    state = state._replace(z=loads > 0).having(RowAmplitudes(loads))
    size_key, absent_key = split(own_key(rest_key))
    state = with_absent_redrawn(absent_key, with_sizes_redrawn(size_key, state))
    return with_log_likelihood(problem, state), jnp.full(state.size, jnp.nan)


def with_sizes_redrawn(key: Key, state: State) -> State:
    """The state with each row's size drawn given the amplitudes of the features that it has."""
    sizes = amplitude_prior(state).size(state.z, visits.logs_of(loads_of(state)))
    log_sizes = sizes.mean + jnp.sqrt(sizes.variance) * normal(key, sizes.mean.shape)
    return state.having(RowSizes(log_sizes))


def with_absent_redrawn(key: Key, state: State) -> State:
    """The state with amplitudes from their prior, wherever a row lacks a feature."""
    prior = amplitude_prior(state)
    logs = prior.log_medians[:, None] + prior.spreads[:, None] * normal(key, state.z.shape)
    drawn = jnp.exp((logs + state.of(RowSizes).log_sizes).clip(-80, 80))  # float32's range
    return state.having(RowAmplitudes(jnp.where(state.z, amplitudes_of(state), drawn)))


def row_log_likelihoods(tile: Tile, loads: Array, features: Array, dispersion: Array) -> Array:
    """(rows,): the log probability of each row's observed counts, given its ``loads``."""
    densities = cells.fit(tile.x, cells.means_of(loads, features), dispersion)
    return jnp.where(tile.observed, densities + cells.saturated(tile.x, dispersion), 0).sum(1)


def with_log_likelihood(problem: Problem, state: State) -> State:
    """The state with the data's log-likelihood as its statistics."""
    loads = loads_of(state)

    def of_tile(tile: Tile) -> Array:
        shared = state.features, state.params["dispersion"]
        return row_log_likelihoods(tile, tile.of(loads), *shared).sum()

    return state._replace(statistics=problem.data.sum(of_tile))


def offer_at_amplitudes(
    key: Key, problem: Problem, state: State, k: Array, tilt: Array
) -> tuple[Array, Array]:
    """Inside a larger model: draw which rows have feature k, with every amplitude held.

    ``tilt`` adds to each row's log odds. Returns the feature's new z, and its r as it was.
    """
    loads = loads_of(state)
    odds = log_odds(state.log_sticks[k]) + tilt

    def of_tile(tile: Tile, z: Array) -> Array:
        def fits(amplitudes: Array | int) -> Array:
            mean = cells.means_of(tile.of(loads).at[k].set(amplitudes), state.features)
            return cells.row_fits(tile, mean, state.params["dispersion"])

        gains = fits(tile.of(amplitudes_of(state))[k]) - fits(0) + tile.of(odds)
        return tile.into(z, (gains > logistic(tile.key(key), gains.shape)) & tile.row_mask)

    return problem.data.fold(of_tile, state.z[k]), state.r[k]
