"""A kernel's anchors, each a blend of several rows, so that an encoder holds no training row."""

from __future__ import annotations

import numpy as np

BLENDED = 4
"""How many different rows are in each anchor."""

ANCHORS_PER_ROW = 0.9
"""With fewer anchors than rows, the blends cannot be solved for the rows, whatever is known."""

CONCENTRATION = 20.0
"""Of the Dirichlet weights. They are nearly equal, but a blend of round numbers is not round."""


def centroids_of(points: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Up to ``most`` anchors, each a weighted mean of a random point and those nearest to it.

    Points that repeat count once, or their mean would be the point itself.
    """
    _, firsts = np.unique(points.round(9), axis=0, return_index=True)
    points = points[np.sort(firsts)]
    count = min(most, max(int(ANCHORS_PER_ROW * len(points)), 1))
    seeds = points[rng.permutation(len(points))[:count]]
    # Rounding and a stable sort break ties in one way, whatever units the data came in.
    distances = ((points**2).sum(1) - 2 * seeds @ points.T).round(9)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :BLENDED]
    weights = rng.dirichlet(np.full(nearest.shape[1], CONCENTRATION), count)
    return np.einsum("ar,ard->ad", weights, points[nearest])
