"""The exact move along the ridges on which features pass a common part between them.

Add c times a common feature to another, and take c times that one's amplitude from the common one.
No mean changes in a row that has both, so only the priors and the other rows decide c. Moves that
hold either the features or the amplitudes would take hundreds of sweeps to cross such a ridge.

The shears of one pair form a group whose Jacobian is 1, if the features are left unnormalised as in
``spectra``. The ridge is long only if the receiving feature has no value near 0, so flat features
are chosen most. c is proposed by a Langevin step.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.counts import cells
from ibpzoo.inference.counts.amplitudes import Normal
from ibpzoo.inference.counts.variables import FeatureScales, RowSizes, is_known, terms_of
from ibpzoo.inference.data.rows import Tile, add
from ibpzoo.inference.graded.rows import amplitudes_of, loads_of
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import choose
from ibpzoo.inference.numerics.randomness import fold_in, normal, pick, split, uniform
from ibpzoo.inference.numerics.splitmix import Key

SHEARS = 3
"""How many shears are proposed in a sweep."""

STEP_SIZE = 1.4
"""The size of a Langevin step, in posterior standard deviations."""


class _Local(NamedTuple):
    """At a point of a ridge: the change in log density, its slope, and its rough precision."""

    change: Array
    slope: Array
    curvature: Array


def draw_shears(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Propose ``SHEARS`` shears, each of a common feature into a new one."""

    def one_shear(state: State, number: Array) -> tuple[State, Array]:
        return _shear(fold_in(key, number), problem, state)

    state, accepted = lax.scan(one_shear, state, jnp.arange(SHEARS))
    return state, Info(accepted.mean(dtype=jnp.float32))


def _shear(key: Key, problem: Problem, state: State) -> tuple[State, Array]:
    """Make one Metropolis-Hastings step, and say whether it was accepted."""
    common_key, receiver_key, noise_key, test_key = split(key, 4)
    scales = state.of(FeatureScales)
    usage = state.counts / problem.data.n
    common = pick(uniform(common_key), usage**3 + 1e-30)
    is_free = (usage > 0) & ~is_known(problem, scales) & (jnp.arange(state.size) != common)
    receiver = pick(uniform(receiver_key), is_free * jnp.sqrt(usage) / scales.contrasts**3 + 1e-30)

    def proposal(local: _Local) -> Normal:
        variance = STEP_SIZE**2 / local.curvature
        return Normal(variance * local.slope / 2, variance)

    here = _local(problem, state, common, receiver, jnp.float32(0))
    forward = proposal(here)
    share = forward.mean + jnp.sqrt(forward.variance) * normal(noise_key, ())
    there = _local(problem, state, common, receiver, share)
    ratio = there.change + proposal(there).log_prob(-share) - forward.log_prob(share)
    # A value or an amplitude that is not positive makes the ratio NaN.
    accepted = is_free[receiver] & (ratio > jnp.log(uniform(test_key)))

    totals = jnp.ones(state.size, jnp.float32).at[receiver].add(share)[:, None]
    features = state.features.at[receiver].add(share * state.features[common]) / totals
    taken = state.z[common] * share * loads_of(state)[receiver]
    sheared = state._replace(features=features).having(
        RowAmplitudes((amplitudes_of(state) * totals).at[common].add(-taken)),
        scales._replace(
            log_totals=scales.log_totals + jnp.log(totals[:, 0]),
            log_medians=scales.log_medians + jnp.log(totals[:, 0]),
        ),
    )
    return choose(accepted, sheared, state), accepted


def _local(problem: Problem, state: State, common: Array, receiver: Array, share: Array) -> _Local:
    """The change in log density if ``receiver`` takes this ``share`` of the feature ``common``.

    It is that of the values and amplitudes themselves, and not of their logarithms.
    """
    scales = state.of(FeatureScales)
    loads = loads_of(state)
    dispersion = state.params["dispersion"]
    part = state.features[common]

    def log_normal(values: Array, rates: Array, mean: Array, sd: Array) -> _Local:
        """The change in log-normal ``values``' log density, on adding ``share`` × ``rates``."""
        moved = jnp.log1p(share * rates / values)
        deviations = jnp.log(values) - mean
        relative = rates / (values + share * rates)
        return _Local(
            -(moved * (1 + (deviations + moved / 2) / sd**2)).sum(),
            -(relative * (1 + (deviations + moved) / sd**2)).sum(),
            (relative**2).sum() / sd**2,
        )

    def of_tile(tile: Tile) -> _Local:
        tile_loads = tile.of(loads)
        has = tile_loads[common] > 0
        usual = scales.log_medians[common] + tile.of(state.of(RowSizes).log_sizes)
        amplitudes = jnp.where(has, tile_loads[common], 1)
        prior = log_normal(amplitudes, -tile_loads[receiver] * has, usual, scales.spreads[common])
        rates = (tile_loads[receiver] * ~has)[:, None] * part
        before = cells.means_of(tile_loads, state.features)
        mean = before + share * rates
        weights = cells.precisions(tile, mean, dispersion) * rates
        gains = cells.fit(tile.x, mean, dispersion) - cells.fit(tile.x, before, dispersion)
        change = jnp.where(tile.observed & (rates > 0), gains, 0).sum()
        data = _Local(change, (weights * (tile.x - mean)).sum(), (weights * rates).sum())
        return add(prior, data)

    values = state.features[receiver]
    centres = terms_of(problem).log_profile - scales.log_totals[receiver]
    local = log_normal(values, part, centres, scales.contrasts[receiver])
    medians = scales.log_medians[receiver] + jnp.array([0, jnp.log1p(share)])
    of_median = jnp.diff(terms_of(problem).median_prior.log_prob(medians))[0]
    local = local._replace(change=local.change + of_median)
    return add(local, problem.data.sum(of_tile))


SHEAR = Move("shears", draw_shears, keeps_z=True)
