"""ICA initialisation, for models with no transformations (Hyvärinen and Oja, 2000).

Each column of Z is close to a linear function of the data. So: whiten, keep the directions
above the noise, rotate them until each is as two-valued as it can be, and threshold.
"""

from __future__ import annotations

import functools
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.data.rows import Tile, tile_height
from ibpzoo.inference.interfaces.problem import Baseline, Problem
from ibpzoo.inference.interfaces.search import Directions
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.states import empty_state
from ibpzoo.inference.numerics.randomness import key_for, normal, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.inference.search.proposal import (
    BOTH,
    REFIT,
    Proposal,
    Target,
    linear_values,
    regressed,
    sampled,
)

REWEIGHTINGS = 4
"""How many times the principal directions are found, each time with new estimates of the noise."""

POWER_STEPS = 2
"""Steps of subspace iteration for each weighting of the columns."""

ROTATION_STEPS = 40
"""Fixed-point steps that rotate the whitened directions towards two-valued components."""

ROTATION_ROWS = 2**12, 2**16
"""The rotation is fitted to as many rows as it has entries, within these limits."""


@compiled("most")
def principal_directions(problem: Problem, most: int) -> Directions:
    """Up to ``most`` principal directions of the data, by subspace iteration.

    Missing values are set to their column's mean.

    As in factor analysis, each column is weighted by its own noise. Otherwise the noisier
    columns would pass for strong directions.
    """
    if problem.parts_of(Baseline):  # what the rows' inputs explain must not pass for features
        problem = problem.with_baselines(problem.refitted(empty_state(problem, 1)))
    data = problem.data
    values = functools.partial(linear_values, problem.likelihood)
    rank = min(most, data.pixels, data.span)
    n = jnp.float32(data.n)
    pixels = jnp.float32(data.width.of(data.pixels))
    count, sums = data.sum(lambda tile: (tile.observed.sum(0), values(tile).sum(0)))
    mean = sums / count.clip(1)

    centred = functools.partial(_centred, problem, mean)
    spread = data.sum(lambda tile: (centred(tile) ** 2).sum(0)) / n
    least = 0.05 * spread + 0.01 * data.width.mean(spread) + 1e-12

    def refine(_: int, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        noise, basis = carry[:2]
        weights = lax.rsqrt(noise)[:, None]

        def power_step(_: int, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            basis = jnp.linalg.qr(pair[1])[0]
            image = data.sum(lambda tile: centred(tile).T @ (centred(tile) @ (weights * basis)))
            return basis, weights * image / n

        basis, image = lax.fori_loop(0, POWER_STEPS, power_step, (basis, basis))
        variances, turn = (a[..., ::-1] for a in jnp.linalg.eigh(basis.T @ image))
        real = variances > 1e-5 * variances[0]
        whiten = weights * (basis @ turn) * jnp.where(real, lax.rsqrt(variances), 0)
        # Strong means beyond the Marchenko-Pastur edge of the variance in the weaker directions.
        after = jnp.arange(1, rank + 1)
        level = ((spread / noise).sum() - jnp.cumsum(variances)) / (pixels - after).clip(1)
        level = level * n / (n - after).clip(1)
        edge = 1.1 * level * (1 + jnp.sqrt(pixels / n)) ** 2
        strong = jnp.cumprod(real & (variances > edge)).sum()
        signal = jnp.where(after <= strong, variances - level[(strong - 1).clip(0)], 0)
        noise = jnp.maximum(spread - noise * ((basis @ turn) ** 2 @ signal), least)
        # Overlaps of binary features add many faint directions. A cliff marks where they start.
        cliff = (variances > 2 * jnp.roll(variances, -1)) & (after <= strong)
        cliff &= after < jnp.minimum(pixels, n).clip(max=rank)
        clear = jnp.where(cliff, after, 0).max()
        return noise, image, whiten, jnp.where(3 * clear >= strong, clear, strong).astype(jnp.int32)

    start = data.width.only(normal(key_for(jnp.zeros(2, jnp.uint32), 0, 0), (rank, data.pixels))).T
    first = (jnp.maximum(spread, least), start, start, jnp.int32(0))
    whiten, strong = lax.fori_loop(0, REWEIGHTINGS, refine, first)[2:]
    rows = min(int(np.clip(rank**2, *ROTATION_ROWS)), data.span)
    ranks = (jnp.arange(rows) * jnp.maximum(n / rows, 1)).astype(jnp.int32)
    sample = lax.map(
        lambda row: centred(data.take(row[None]))[0] @ whiten,
        data.ranked(data.row_mask, ranks),
        batch_size=min(len(ranks), tile_height(data.pixels)),
    )
    return Directions(mean, whiten, sample.T, strong)


def _centred(problem: Problem, mean: Array, tile: Tile) -> Array:
    """(rows, pixels): a tile's linearised values less each column's ``mean``, or 0 if missing."""
    return jnp.where(tile.observed, linear_values(problem.likelihood, tile) - mean, 0)


def _ica_start(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose a whole new Z, from an independent component analysis of the data.

    The whitened directions in ``target.directions`` are rotated until each is as two-valued as it
    can be, and then thresholded. The old features and offset are discarded.
    """
    mean, whiten, sample, strong = cast(Directions, target.directions)
    rank = min(state.size, len(sample))
    rows = sampled(problem, sample.shape[1])
    count_key, turn_key = split(key)
    live = jnp.arange(rank) < strong + jnp.floor(3 * uniform(count_key) ** 2)
    live &= whiten[:, :rank].any(0)
    whiten = whiten[:, :rank] * live
    sample = sample[:rank] * live[:, None]

    def rotate(_: int, rotation: Array) -> Array:
        # Climb skewness² + kurtosis²/4. Kurtosis alone is 0 for a feature in 21% of rows.
        y = rotation @ sample
        skew = (y**3).sum(1)[:, None] / rows
        kurtosis = (y**4).sum(1)[:, None] / rows - 3
        return _orthonormal((3 * skew * y**2 + kurtosis * (y**3 - 3 * y)) @ sample.T / rows, live)

    first = _orthonormal(normal(turn_key, (rank, rank)), live)
    rotation = lax.fori_loop(0, ROTATION_STEPS, rotate, first)
    y = rotation @ sample
    weights = rotation @ whiten.T

    def two_means(_: int, cut: Array) -> Array:
        sides = jnp.stack([y > cut[:, None], y <= cut[:, None]]) & (jnp.arange(y.shape[1]) < rows)
        return ((y * sides).sum(-1) / sides.sum(-1).clip(1)).mean(0)

    # A standardised two-valued variable has its midpoint at half its skewness.
    cut = lax.fori_loop(0, 4, two_means, (y**3).sum(1) / rows / 2)
    # Having the feature is the rarer side or, with no offset, the side away from zero.
    low = cut < 0 if problem.likelihood.has_offset else -weights @ mean > cut

    def threshold(tile: Tile, z: Array) -> Array:
        high = weights @ _centred(problem, mean, tile).T > cut[:, None]
        has = (high ^ low[:, None]) & live[:, None] & tile.row_mask
        return tile.into(z, jnp.pad(has, [(0, state.size - rank), (0, 0)]))

    state = state._replace(
        z=problem.data.fold(threshold, state.z),
        features=jnp.zeros_like(state.features),
        offset=jnp.zeros_like(state.offset),
    )
    return regressed(problem, state)


def _orthonormal(matrix: Array, live: Array) -> Array:
    """The orthogonal matrix nearest to ``matrix`` in the directions of the mask ``live``.

    It is the identity in the other directions. The rows of ``matrix`` are not normalised first:
    made equal in length, they let pairs of components settle half mixed.
    """
    left, _, right = jnp.linalg.svd(
        jnp.where(live[:, None] & live, matrix, jnp.eye(len(live), dtype=matrix.dtype))
    )
    return left @ right


ICA_START = Proposal(_ica_start, (REFIT, REFIT, BOTH, BOTH, BOTH), patience=3)
