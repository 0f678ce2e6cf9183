"""The search's changes to the set of features, which rounds of improvement then put to the test."""

from __future__ import annotations

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.counts import cells
from ibpzoo.inference.counts.search.estimate import LEAST_VALUE, Estimate
from ibpzoo.inference.counts.visits import logs_of
from ibpzoo.inference.data.rows import Data, Tile, count
from ibpzoo.inference.numerics.randomness import normal
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import all_rows, device, sum_over_devices

KEPT_SHARE = 0.7
"""How much of a badly explained row its old features keep, when a new one takes the rest."""

LEAST_PART = 0.07
"""A feature that makes up less than this share of another is given none of that one's rows."""

POWER_STEPS = 6
"""How many passes over the data find the direction in which a feature's rows differ most."""


def beginning(data: Data, estimate: Estimate, slot: Array) -> Estimate:
    """A first estimate: each row has its likeliest mixture of the catalogue's features.

    With no catalogue, each has one feature, in ``slot``, which is the mean of the rows' profiles.
    """

    def profiles(tile: Tile) -> Array:
        shares = tile.x / tile.x.sum(1, keepdims=True).clip(1)
        return jnp.stack([shares.sum(0), (tile.observed * jnp.ones_like(shares)).sum(0)])

    sums, seen = data.sum(profiles)
    profile = (sums + 0.1 / data.pixels) / (seen + 1)
    totals = by_row(data, lambda tile: tile.x.sum(1))

    def mixtures(tile: Tile) -> Array:
        def refine(_: int, loads: Array) -> Array:
            mean = cells.means_of(loads, estimate.features)
            return loads * (estimate.features @ jnp.where(tile.observed, tile.x / mean, 1).T)

        loads = lax.fori_loop(0, 200, refine, estimate.is_known[:, None] * tile.of(totals))
        return loads * (loads > LEAST_PART * loads.max(0))

    def from_catalogue() -> Estimate:
        loads = by_row(data, mixtures)
        return _with_usual_loads(data, estimate._replace(loads=loads), estimate.is_known)

    def from_profile() -> Estimate:
        return _with_feature(data, estimate, slot, profile, totals)

    return lax.cond(estimate.is_known.any(), from_catalogue, from_profile)


def birth(data: Data, estimate: Estimate, slot: Array, rank: Array) -> Estimate:
    """The estimate with a new feature in ``slot``, made of what one row's features leave out.

    ``rank`` says which row: 0 is the one that is worst explained.
    """

    def misfit(tile: Tile) -> Array:
        mean = cells.means_of(tile.of(estimate.loads), estimate.features)
        deviances = -2 * cells.fit(tile.x, mean, estimate.dispersion) * tile.observed
        expected = (jnp.sqrt(2 * mean).clip(max=1) * tile.observed).sum(1)  # roughly
        excess = (deviances.sum(1) - expected) * lax.rsqrt(expected + 1)
        return jnp.where(tile.x.sum(1) > 0, excess, -jnp.inf)

    row = jnp.argsort(-all_rows(by_row(data, misfit)))[rank % data.n]
    tile = data.take(row[None])
    mean = cells.means_of(data.at(estimate.loads, row[None]), estimate.features)
    rest = (tile.x - KEPT_SHARE * mean).clip(0)[0]
    rest += 0.1 * (1 - KEPT_SHARE) * mean[0] + 0.01 * (rest.mean() + cells.BACKGROUND)
    is_row = (jnp.arange(data.padded) + data.padded * device() == row) & data.row_mask
    estimate = estimate._replace(loads=estimate.loads * jnp.where(is_row, KEPT_SHARE, 1))
    born = _with_feature(data, estimate, slot, rest, is_row * rest.sum())
    # Other rows should find it easy to take, until they have shown how common it is.
    return born._replace(usage=born.usage.at[slot].max(0.02))


def split(key: Key, data: Data, estimate: Estimate, feature: Array, slot: Array) -> Estimate:
    """The estimate with ``feature`` split in two, in the way in which its rows differ most.

    The second part goes in ``slot``. A feature from the catalogue stays as it is, and is the first.
    """

    def slopes_and_curvatures(tile: Tile) -> tuple[Array, Array]:
        loads = tile.of(estimate.loads)
        mean = cells.means_of(loads, estimate.features)
        weights = cells.precisions(tile, mean, estimate.dispersion) * loads[feature, :, None]
        return weights * (tile.x - mean), weights * loads[feature, :, None]

    values = estimate.features[feature]
    information = data.sum(lambda tile: slopes_and_curvatures(tile)[1].sum(0))
    # The errors of the feature's values, which are not taken to be many times those values.
    errors = values * lax.rsqrt(values**2 * information + 0.25)

    def power_step(_: int, direction: Array) -> Array:
        def product(tile: Tile) -> Array:
            slopes = slopes_and_curvatures(tile)[0] * errors
            return (slopes @ direction) @ slopes

        direction = data.sum(product)
        return direction / (jnp.linalg.norm(direction) + 1e-20)

    change = errors * lax.fori_loop(0, POWER_STEPS, power_step, normal(key, values.shape))

    def along_change(tile: Tile) -> Array:
        slopes, curvatures = slopes_and_curvatures(tile)
        return jnp.stack([slopes @ change, curvatures @ change**2])

    pulls, precisions = by_row(data, along_change)
    coefficients = pulls / (precisions + 1e-20)
    squares, total = sum_over_devices(((coefficients * pulls).sum(), precisions.sum()))
    reach = 1.3 * jnp.sqrt(squares / (total + 1e-20)) + 1e-20
    # The second part goes the way of the rows that differ most.
    reach *= jnp.where(sum_over_devices((coefficients**2 * pulls).sum()) > 0, -1, 1)
    lean = (coefficients / reach).clip(-1, 1)
    lean = jnp.where(jnp.abs(lean) > 0.7, jnp.sign(lean), lean)
    loads = estimate.loads[feature]
    parted = estimate
    for place, sign in (feature, 1), (slot, -1):
        part = (values + sign * reach * change).clip(values / 10)
        parted = _with_feature(data, parted, place, part, loads * (1 + sign * lean) / 2)
    is_known = estimate.is_known[:, None]
    return parted._replace(features=jnp.where(is_known, estimate.features, parted.features))


def deletion(estimate: Estimate, feature: Array) -> Estimate:
    """The estimate without ``feature``, whose rows get the mixture of others most like it."""
    features = estimate.features
    others = estimate.is_offered.at[feature].set(False)

    def refine(_: int, parts: Array) -> Array:
        return parts * (features @ (features[feature] / (parts @ features + LEAST_VALUE)))

    parts = lax.fori_loop(0, 60, refine, others / jnp.float32(len(others)))
    parts *= (parts > LEAST_PART) | (parts == parts.max())
    parts /= parts.sum() + 1e-20
    loads = estimate.loads + parts[:, None] * estimate.loads[feature]
    return estimate._replace(
        loads=loads.at[feature].set(0),
        is_offered=others,
        usage=jnp.maximum(estimate.usage, (parts > 0) * estimate.usage[feature]),
    )


def purification(data: Data, estimate: Estimate, feature: Array) -> Estimate:
    """The estimate with as much of other features taken out of ``feature`` as it can spare.

    Its rows get those features instead, so their means hardly change.
    """
    features = estimate.features
    others = estimate.is_offered.at[feature].set(False)
    slack = 0.05 / features.shape[1]  # its smallest values are noisy

    def take_largest(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, parts = carry
        spare = 0.85 * ((rest + slack) / features).min(1) * others * (parts == 0)
        taken = jnp.where((spare == spare.max()) & (spare > LEAST_PART / 3), spare, 0)
        return (rest - taken @ features).clip(rest / 10), parts + taken

    start = features[feature], jnp.zeros(len(features), jnp.float32)
    rest, parts = lax.fori_loop(0, 3, take_largest, start)
    loads = estimate.loads[feature]
    estimate = estimate._replace(
        loads=estimate.loads + parts[:, None] * loads,
        usage=jnp.maximum(estimate.usage, (parts > 0) * estimate.usage[feature]),
    )
    return _with_feature(data, estimate, feature, rest, loads * rest.sum())


def by_row(data: Data, function: Callable[[Tile], Array]) -> Array:
    """``function`` of each of this device's tiles, joined along its last axis, which is of rows."""
    shape = jax.eval_shape(lambda: function(data.tile(0))).shape[:-1]
    blank = jnp.zeros((*shape, data.padded), jnp.float32)
    return data.fold(lambda tile, values: tile.into(values, function(tile)), blank)


def _with_feature(
    data: Data, estimate: Estimate, slot: Array, values: Array, loads: Array
) -> Estimate:
    """The estimate with a feature in ``slot`` that has these ``values``, once they sum to 1.

    ``loads`` is its amplitude in each row, from which its hyperparameters are guessed.
    """
    values = (values / values.sum()).clip(LEAST_VALUE)
    logs = jnp.log(values) - estimate.log_profile
    estimate = estimate._replace(
        features=estimate.features.at[slot].set(values),
        centres=estimate.centres.at[slot].set(logs.mean()),
        contrasts=estimate.contrasts.at[slot].set(logs.std().clip(0.5, 4)),
        loads=estimate.loads.at[slot].set(loads),
        is_offered=estimate.is_offered.at[slot].set(True),
    )
    return _with_usual_loads(data, estimate, jnp.arange(len(estimate.features)) == slot)


def _with_usual_loads(data: Data, estimate: Estimate, is_changed: Array) -> Estimate:
    """The estimate with the hyperparameters of some features' amplitudes guessed from those."""
    users = count(estimate.loads > 0)
    log_medians = sum_over_devices(logs_of(estimate.loads).sum(1)) / users.clip(1)
    prior = estimate.prior
    prior = prior._replace(
        log_medians=jnp.where(is_changed & (users > 0), log_medians, prior.log_medians),
        spreads=jnp.where(is_changed, 1, prior.spreads),
    )
    usage = jnp.where(is_changed, users.clip(0.5) / (data.n + 1), estimate.usage)
    return estimate._replace(prior=prior, usage=usage)
