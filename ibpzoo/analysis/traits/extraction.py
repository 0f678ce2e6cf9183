"""The few factors that fit some correlations best, by least squares (Harman and Jones, 1966).

Only the correlations between different columns are fitted, as in the method called minres.
"""

from __future__ import annotations

import numpy as np

MOST_COMMUNALITY = 0.995
"""No column's variance is taken to be more common than this, as noise could push it past 1."""


def extracted(roots: np.ndarray, start: np.ndarray, steps: int, owners: np.ndarray) -> np.ndarray:
    """Fit uncorrelated factors to each of some correlation matrices.

    Args:
        roots: (..., rank, pixels). A root's transpose times itself holds the correlations.
        start: (factors, pixels), the loadings to start from.
        steps: how many steps of Newton's iteration for a matrix's square root to take.
        owners: the column of each pixel. A category's levels are one column.

    Returns:
        The loadings, as (..., factors, pixels).
    """
    loadings = np.broadcast_to(start.astype(roots.dtype), (*roots.shape[:-2], *start.shape))
    diagonal = (roots**2).sum(-2, keepdims=True)
    ridge = 1e-6 * np.eye(len(start), dtype=roots.dtype)
    levels, siblings = _siblings(owners)
    within = _products(roots[..., levels])
    for _ in range(steps):
        communalities = np.einsum("...kp,...kp->...p", loadings, loadings)[..., None, :]
        image = loadings @ roots.mT @ roots
        image += loadings * (communalities.clip(max=MOST_COMMUNALITY) - diagonal)
        of_levels = loadings[..., levels]
        image[..., levels] += of_levels @ ((_products(of_levels) - within) * siblings)
        loadings = (loadings + np.linalg.inv(loadings @ loadings.mT + ridge) @ image) / 2
    return loadings


def admissible(loadings: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Uncorrelated factors' loadings, shrunk in any column whose communality is over 1.

    Least squares allows that, which is called a Heywood case. A category's levels are left as they
    are, since only the mean of their variances is 1. ``owners`` has the column of each pixel.
    """
    excess = np.sqrt((loadings**2).sum(-2, keepdims=True)).clip(1)
    excess[..., _siblings(owners)[0]] = 1
    return loadings / excess


def residual_size(roots: np.ndarray, loadings: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The root mean square of the correlations that uncorrelated factors leave unexplained (SRMR).

    ``roots`` is (..., rank, pixels), and ``loadings`` is (..., factors, pixels). A root's transpose
    times itself holds the correlations. ``owners`` has the column of each pixel.
    """
    both = np.concatenate([roots, loadings], -2, dtype=float)
    signs = np.r_[np.ones(roots.shape[-2]), -np.ones(loadings.shape[-2])]
    squares = (both @ both.mT) ** 2 @ signs @ signs - ((signs @ both**2) ** 2).sum(-1)
    levels, siblings = _siblings(owners)
    within = _products(roots[..., levels]) - _products(loadings[..., levels])
    squares -= (within**2 * siblings).sum((-2, -1))
    return np.sqrt(squares.clip(0) / max(count_of_pairs(owners), 1))


def count_of_pairs(owners: np.ndarray) -> int:
    """How many ordered pairs of pixels lie in different columns, given the column of each."""
    return len(owners) ** 2 - int((np.bincount(owners) ** 2).sum())


def _siblings(owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels that are levels of categories, and a mask of their pairs within one category."""
    levels = np.flatnonzero(np.bincount(owners)[owners] > 1)
    return levels, (owners[levels, None] == owners[levels]) & (levels[:, None] != levels)


def _products(loadings: np.ndarray) -> np.ndarray:
    """The (..., pixels, pixels) covariances that uncorrelated factors' loadings make."""
    return loadings.mT @ loadings
