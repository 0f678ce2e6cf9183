"""The exact move for the features' values: Hamiltonian Monte Carlo, in every column at once.

A feature is a softmax of independent normals. Leave it unnormalised, and divide its amplitudes and
their median by its total instead. The columns are then independent, and each has its own trajectory
and its own test. Only the prior of the medians ties them, and a second test allows for that.

A value that the data cannot see follows its log-normal prior, and a large one has a Gaussian
likelihood. In coordinates that go from logarithmic to linear between the two, all have about the
same scale, so no step size needs tuning.
"""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.counts import cells
from ibpzoo.inference.counts.variables import FeatureScales, is_known, terms_of
from ibpzoo.inference.data.rows import Data, Tile
from ibpzoo.inference.graded.rows import amplitudes_of, loads_of
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import normal, split, uniform
from ibpzoo.inference.numerics.splitmix import Key

LEAPFROG_STEPS = 8
"""How many steps make a trajectory."""

STEP_SIZES = 0.08, 0.5
"""The limits between which each column draws its step size, log-uniformly."""

UPDATES = 4
"""How many multiplicative updates make the rough fit that sets the coordinates."""

BLOCKS = 32
"""The columns take the second test in this many blocks."""


def draw_spectra(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the values of the new features that some row has."""
    data = problem.data
    scales = state.of(FeatureScales)
    dispersion = state.params["dispersion"]
    loads = loads_of(state)
    is_free = ((state.counts > 0) & ~is_known(problem, scales))[:, None]
    contrasts = scales.contrasts[:, None]
    centres = terms_of(problem).log_profile - scales.log_totals[:, None]
    information = _information(data, loads, state.features, is_free, dispersion)
    knee = jnp.where(is_free, lax.rsqrt(information + 1e-20) / contrasts, 1)

    def values_at(place: Array) -> Array:
        return jnp.where(is_free, knee * jax.nn.softplus(contrasts * place), state.features)

    def log_prior(place: Array) -> Array:
        """(columns,): that of the normals behind the values, with the coordinates' Jacobian."""
        log_softplus = jnp.log(jax.nn.softplus(contrasts * place))
        normals = (log_softplus + jnp.log(knee) - centres) / contrasts
        jacobian = jax.nn.log_sigmoid(contrasts * place) - log_softplus
        return jnp.where(is_free, jacobian - normals**2 / 2, 0).sum(0)

    def force(place: Array) -> Array:
        values = values_at(place)

        def slopes(tile: Tile) -> Array:
            mean = cells.means_of(tile.of(loads), values)
            return tile.of(loads) @ (cells.precisions(tile, mean, dispersion) * (tile.x - mean))

        slope = data.sum(slopes)
        return jax.grad(lambda at: log_prior(at).sum() + (slope * values_at(at)).sum())(place)

    momentum_key, size_key, test_key, last_key = split(key, 4)
    least, most = STEP_SIZES
    size = least * jnp.exp(math.log(most / least) * uniform(size_key, (data.pixels,)))
    ratio = jnp.where(is_free, state.features / knee, 1)
    start = (ratio + jnp.log(-jnp.expm1(-ratio))) / contrasts
    push = is_free * normal(momentum_key, start.shape)

    def leap(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        place, momentum = carry
        is_end = (i == 0) | (i == LEAPFROG_STEPS)
        momentum += jnp.where(is_end, 0.5, 1) * size * force(place)
        return place + (i < LEAPFROG_STEPS) * size * momentum, momentum

    end, momentum = lax.fori_loop(0, LEAPFROG_STEPS + 1, leap, (start, push))
    proposed = values_at(end)

    def gains(tile: Tile) -> Array:
        new, old = (
            cells.fit(tile.x, cells.means_of(tile.of(loads), values), dispersion)
            for values in (proposed, state.features)
        )
        return jnp.where(tile.observed, new - old, 0).sum(0)

    change = data.sum(gains) + log_prior(end) - log_prior(start)
    change += (push**2 - momentum**2).sum(0) / 2
    accepted = change > jnp.log(uniform(test_key, change.shape))
    changes = jnp.where(accepted & is_free, proposed - state.features, 0)
    accepted &= _allowed_by_medians(last_key, problem, scales.log_medians, changes)

    values = jnp.where(accepted, proposed, state.features)
    totals = jnp.where(is_free, values.sum(1, keepdims=True), 1)
    steps = jnp.log(totals[:, 0])
    state = state._replace(features=values / totals).having(
        RowAmplitudes(amplitudes_of(state) * totals),
        scales._replace(
            log_totals=scales.log_totals + steps, log_medians=scales.log_medians + steps
        ),
    )
    return state, Info(accepted.mean(dtype=jnp.float32))


def _allowed_by_medians(key: Key, problem: Problem, log_medians: Array, changes: Array) -> Array:
    """(columns,): whose ``changes`` to the features' values pass the test of the medians' prior.

    The columns are tested in blocks, in turn. One test of all would seldom pass if many features
    were uncertain.
    """
    prior = terms_of(problem).median_prior
    block_of = jnp.arange(changes.shape[1]) % BLOCKS
    by_block = (block_of == jnp.arange(BLOCKS)[:, None]).astype(jnp.float32) @ changes.T

    def test(totals: Array, block: tuple[Array, Array]) -> tuple[Array, Array]:
        change, u = block
        new, old = (prior.log_prob(log_medians + jnp.log(at)) for at in (totals + change, totals))
        passes = (new - old).sum() > jnp.log(u)
        return jnp.where(passes, totals + change, totals), passes

    passes = lax.scan(test, jnp.ones_like(log_medians), (by_block, uniform(key, (BLOCKS,))))[1]
    return passes[block_of]


def _information(
    data: Data, loads: Array, features: Array, is_free: Array, dispersion: Array
) -> Array:
    """(features, columns): roughly the Fisher information about each value.

    The coordinates may not depend on the values that are to move. So those that ``is_free`` marks
    are fitted afresh, in a way that dividing a feature's ``loads`` by its total does not affect.
    """

    def column_sums(tile: Tile) -> tuple[Array, Array]:
        return tile.x.sum(0), tile.of(loads) @ (tile.observed * jnp.ones_like(tile.x))

    totals, exposures = data.sum(column_sums)
    floor = 1e-3 * exposures.max(1, keepdims=True) / data.n + 1e-20
    start = (totals + 1) / (is_free.sum().clip(1) * (exposures + floor))

    def update(_: int, values: Array) -> Array:
        def sums(tile: Tile) -> tuple[Array, Array]:
            mean = cells.means_of(tile.of(loads), values)
            weights = cells.precisions(tile, mean, dispersion)
            return tile.of(loads) @ (weights * tile.x), tile.of(loads) @ (weights * mean)

        observed, expected = data.sum(sums)
        return jnp.where(is_free, (values * observed + 0.5) / (expected + floor), features)

    values = lax.fori_loop(0, UPDATES, update, jnp.where(is_free, start, features))

    def information(tile: Tile) -> Array:
        mean = cells.means_of(tile.of(loads), values)
        return tile.of(loads) ** 2 @ cells.precisions(tile, mean, dispersion)

    return data.sum(information) + floor**2


SPECTRA = Move("spectra", draw_spectra, keeps_z=True)
