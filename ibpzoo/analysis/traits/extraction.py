"""The few factors that fit some correlations best, by least squares (Harman and Jones, 1966).

Only the correlations between different columns are fitted, as in the method called minres.
"""

from __future__ import annotations

import numpy as np

MOST_COMMUNALITY = 0.995
"""No column's variance is taken to be more common than this, as noise could push it past 1."""


def extracted(roots: np.ndarray, start: np.ndarray, steps: int) -> np.ndarray:
    """Fit uncorrelated factors to each of some correlation matrices.

    Args:
        roots: (..., rank, pixels). A root's transpose times itself holds the correlations.
        start: (factors, pixels), the loadings to start from.
        steps: how many steps of Newton's iteration for a matrix's square root to take.

    Returns:
        The loadings, as (..., factors, pixels).
    """
    loadings = np.broadcast_to(start.astype(roots.dtype), (*roots.shape[:-2], *start.shape))
    diagonal = (roots**2).sum(-2, keepdims=True)
    ridge = 1e-6 * np.eye(len(start), dtype=roots.dtype)
    for _ in range(steps):
        communalities = np.einsum("...kp,...kp->...p", loadings, loadings)[..., None, :]
        image = loadings @ roots.mT @ roots
        image += loadings * (communalities.clip(max=MOST_COMMUNALITY) - diagonal)
        loadings = (loadings + np.linalg.inv(loadings @ loadings.mT + ridge) @ image) / 2
    return loadings


def residual_size(roots: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """The root mean square of the correlations that uncorrelated factors leave unexplained (SRMR).

    ``roots`` is (..., rank, pixels), and ``loadings`` is (..., factors, pixels). A root's transpose
    times itself holds the correlations.
    """
    both = np.concatenate([roots, loadings], -2, dtype=float)
    signs = np.r_[np.ones(roots.shape[-2]), -np.ones(loadings.shape[-2])]
    squares = (both @ both.mT) ** 2 @ signs @ signs - ((signs @ both**2) ** 2).sum(-1)
    pixels = roots.shape[-1]
    return np.sqrt(squares.clip(0) / max(pixels * (pixels - 1), 1))
