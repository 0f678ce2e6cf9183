"""A kernel's anchors, each a blend of several rows, so that an encoder holds no training row."""

from __future__ import annotations

import numpy as np

BLENDED = 4
"""An anchor blends this many rows: one, and some of those that are nearest to it."""

NEIGHBOURS = 8
"""The other rows of a blend are chosen from this many that are nearest to its first."""

ANCHORS_PER_ROW = 3
"""The most anchors for each distinct row.

Blends span a kernel's functions less well than the rows do, so it takes more of them.
"""

CONCENTRATION = 20.0
"""The concentration of a blend's Dirichlet weights, which makes them nearly equal."""

NOISE = 0.25
"""An anchor is moved by this share of its rows' spread, or the blends could be solved for them."""


def centroids_of(points: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Up to ``most`` anchors for a kernel, each a noisy mean of a point and some that are near it.

    ``points`` is (rows, dimensions). Points that repeat count once, or their mean would be the
    point itself.
    """
    _, firsts = np.unique(points.round(9), axis=0, return_index=True)
    points = points[np.sort(firsts)]
    count = min(most, ANCHORS_PER_ROW * len(points))
    seeds = points[np.resize(rng.permutation(len(points)), count)]
    # Rounding and a stable sort break ties in one way, whatever units the data came in.
    distances = ((points**2).sum(1) - 2 * seeds @ points.T).round(9)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, : 1 + NEIGHBOURS]
    chosen = np.c_[nearest[:, 0], rng.permuted(nearest[:, 1:], axis=1)[:, : BLENDED - 1]]
    weights = rng.dirichlet(np.full(chosen.shape[1], CONCENTRATION), count)
    blends = np.einsum("ar,ard->ad", weights, points[chosen])
    spreads = np.sqrt(((points[chosen] - blends[:, None]) ** 2).mean((1, 2)))
    return blends + NOISE * spreads[:, None] * rng.normal(size=blends.shape)
