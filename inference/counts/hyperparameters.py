"""The exact moves for the hyperparameters of ``Counts``, and for the features that no row has."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.counts import priors
from ibpzoo.inference.counts.scan import (
    row_log_likelihoods,
    with_absent_redrawn,
    with_sizes_redrawn,
)
from ibpzoo.inference.counts.variables import (
    FeatureScales,
    RowSizes,
    amplitude_prior,
    is_known,
    terms_of,
)
from ibpzoo.inference.counts.visits import logs_of
from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.graded.rows import loads_of
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.hyper import scale
from ibpzoo.inference.numerics.randomness import normal, split, uniform
from ibpzoo.inference.numerics.slice import slice_step
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import own_key, sum_over_devices

WIDE_SHARE = 0.4
"""The share of the dispersion's slices that are wide, as they must be for Poisson counts."""


def draw_dispersion(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Slice-sample a learned dispersion.

    Each try is a pass over the data, so most slices are as narrow as the posterior may be.
    """
    data = problem.data
    setting = terms_of(problem).dispersion
    if setting.prior is None:
        return state, Info()
    width_key, slice_key = split(key)
    loads = loads_of(state)
    dispersion = state.params["dispersion"]
    telling_cells = data.sum(lambda tile: (tile.x > 1).sum(dtype=jnp.float32))
    width = jnp.where(uniform(width_key) < WIDE_SHARE, 1, (4 / jnp.sqrt(telling_cells + 16)))

    def densities(tile: Tile, value: Array) -> Array:
        return row_log_likelihoods(tile, tile.of(loads), state.features, value)

    here = data.fold(
        lambda tile, rows: tile.into(rows, densities(tile, dispersion)), jnp.zeros_like(loads[0])
    )

    def log_ratio(step: Array) -> Array:
        value = dispersion * jnp.exp(width * step)
        return data.sum(lambda tile: (densities(tile, value) - tile.of(here)).sum())

    new = setting.draw(slice_key, dispersion, log_ratio, lambda old, step: scale(old, width * step))
    return state._replace(params=state.params | {"dispersion": new}), Info()


def draw_contrasts(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw each new feature's total and contrast, and the values of those that no row has."""
    total_key, slice_key, contrast_key, values_key = split(key, 4)
    scales = state.of(FeatureScales)
    size, columns = state.features.shape
    is_new = ~is_known(problem, scales)
    is_unused = is_new & (state.counts == 0)

    log_profile = terms_of(problem).log_profile
    logs = jnp.log(state.features.clip(1e-37)) - log_profile
    mean = scales.contrasts * normal(total_key, (size,)) / math.sqrt(columns)
    squares = columns * (logs.var(1) + mean**2)
    contrasts = _draw_scale(slice_key, scales.contrasts, columns, squares, priors.CONTRASTS)

    contrasts = jnp.where(is_unused, _log_uniform(contrast_key, size, priors.CONTRASTS), contrasts)
    drawn = log_profile + contrasts[:, None] * normal(values_key, logs.shape)
    log_totals = jnp.where(is_unused, jax.nn.logsumexp(drawn, 1), mean - logs.mean(1))
    features = jnp.where(is_unused[:, None], jax.nn.softmax(drawn), state.features)
    scales = scales._replace(log_totals=log_totals, contrasts=contrasts)
    return state._replace(features=features).having(scales), Info()


def draw_amplitude_prior(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the medians and spreads of the amplitudes, and the spread of the rows' sizes.

    The amplitudes of features that a row lacks are integrated out, and are then drawn afresh.
    """
    size_key, median_key, spread_key, unused_key, shift_key, absent_key = split(key, 6)
    state = _with_size_spread_redrawn(size_key, problem, state)
    data = problem.data
    scales = state.of(FeatureScales)
    prior = terms_of(problem).median_prior
    users = state.counts
    log_sizes = state.of(RowSizes).log_sizes * data.row_mask
    deviations = logs_of(loads_of(state)) - log_sizes - scales.log_medians[:, None]
    deviations = jnp.where(state.z, deviations, 0)
    sums, squares, size_sum = sum_over_devices(
        (deviations.sum(1), (deviations**2).sum(1), log_sizes.sum())
    )

    precision = users / scales.spreads**2 + 1 / prior.variance
    pull = sums / scales.spreads**2 + (prior.mean - scales.log_medians) / prior.variance
    steps = pull / precision + normal(median_key, users.shape) / jnp.sqrt(precision)
    log_medians = scales.log_medians + steps
    squares += steps * (users * steps - 2 * sums)
    spreads = _draw_scale(spread_key, scales.spreads, users, squares, priors.SPREADS)
    spreads = jnp.where(users > 0, spreads, _log_uniform(unused_key, state.size, priors.SPREADS))

    # Raising every median and lowering every row's size changes no amplitude's distribution.
    size_spread = state.params["size_spread"]
    precision = data.n / size_spread**2 + state.size / prior.variance
    pull = size_sum / size_spread**2 + (prior.mean - log_medians).sum() / prior.variance
    shift = pull / precision + normal(shift_key, ()) / jnp.sqrt(precision)
    state = state.having(
        scales._replace(log_medians=log_medians + shift, spreads=spreads),
        RowSizes(log_sizes - shift),
    )
    return with_absent_redrawn(own_key(absent_key), state), Info()


def _with_size_spread_redrawn(key: Key, problem: Problem, state: State) -> State:
    """Slice-sample the spread of the rows' sizes with those integrated out, and then draw them."""
    slice_key, size_key = split(key)
    prior = amplitude_prior(state)
    spread = prior.size_spread
    weights, pulls = (terms.sum(0) for terms in prior.terms(state.z, logs_of(loads_of(state))))

    def log_densities(step: Array) -> Array:
        variance = (spread * jnp.exp(step)) ** 2
        return (pulls**2 * variance / (1 + variance * weights) - jnp.log1p(variance * weights)) / 2

    def log_ratio(step: Array) -> Array:
        before, after = (priors.LOG_SIZE_SPREAD.log_prob(jnp.log(spread) + at) for at in (0, step))
        changes = log_densities(step) - log_densities(jnp.float32(0))
        return after - before + sum_over_devices(changes.sum())

    step = slice_step(slice_key, log_ratio, jnp.float32(-2), jnp.float32(2), slide=True)
    state = state._replace(params=state.params | {"size_spread": spread * jnp.exp(step)})
    return with_sizes_redrawn(own_key(size_key), state)


def _draw_scale(
    key: Key, scales: Array, count: Array | int, squares: Array, limits: tuple[float, float]
) -> Array:
    """Slice-sample standard deviations with a log-uniform prior between these ``limits``.

    Each is that of ``count`` normals with a mean of 0, whose squares add up to ``squares``.
    """
    lower, upper = (jnp.log(limit / scales) for limit in limits)

    def log_ratio(step: Array) -> Array:
        return -count * step - squares / scales**2 * jnp.expm1(-2 * step) / 2

    return (scales * jnp.exp(slice_step(key, log_ratio, lower, upper))).clip(*limits)


def _log_uniform(key: Key, count: int, limits: tuple[float, float]) -> Array:
    """Draw ``count`` values whose logarithms are uniform between those of the ``limits``."""
    least, most = limits
    return least * (most / least) ** uniform(key, (count,))


DISPERSION = Move("dispersion", draw_dispersion, keeps_z=True)
CONTRASTS = Move("contrasts", draw_contrasts, keeps_z=True)
AMPLITUDE_PRIOR = Move("amplitude_prior", draw_amplitude_prior, keeps_z=True)
