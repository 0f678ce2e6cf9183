"""Turning factors to simple structure, in which each column loads on few of them."""

from __future__ import annotations

import numpy as np

from ibpzoo.analysis.loadings import Rotated

MOST_STEPS = 400
"""The most steps of gradient projection in one rotation."""

TOLERANCE = 1e-4
"""A rotation has ended when its projected gradient is shorter than this."""

CLEAR = 0.25
"""A column whose loadings on two traits both reach this belongs to both."""

ERROR_MULTIPLE = 2.5
"""How many times a loading's sampling variance is taken off its square.

Once is for the data's error, and once for a draw's. The rest is for coarse answers and the prior's
pull, and was set so that planted correlations come out nearly unbiased.
"""


def oblimin(unrotated: np.ndarray) -> Rotated:
    """Rotate (factors, pixels) loadings by direct oblimin, starting from their varimax rotation."""
    return _descended(unrotated, _varimax(unrotated), np.zeros(unrotated.shape, bool))


def unbiased(unrotated: np.ndarray, first: Rotated, rows: int) -> Rotated:
    """Rotate again from oblimin's result ``first``, without two biases of its criterion.

    Oblimin shrinks a real cross-loading, and raises the factors' correlation to make up for it. So
    the clear ones have no penalty here. And the sampling error in a table of so many ``rows`` looks
    like small cross-loadings, which lower the correlations. So its variance is taken off.
    """
    axes = np.linalg.lstsq(first.loadings.T, unrotated.T)[0].T
    uniqueness = (1 - first.communalities).clip(0.01)
    score_errors = np.linalg.inv(
        first.loadings / uniqueness @ first.loadings.T + 1e-6 * np.eye(len(axes))
    )
    inverse = np.linalg.inv(first.correlations)
    inflation = np.diag(inverse + inverse @ score_errors @ inverse)
    errors = ERROR_MULTIPLE * np.outer(inflation, uniqueness) / rows
    return _descended(unrotated, axes, np.abs(first.loadings) >= CLEAR, errors)


def aligned(unrotated: np.ndarray, reference: Rotated) -> Rotated:
    """Rotate each of many (..., factors, pixels) loadings to a rotated ``reference``.

    This is Procrustes rotation, with the weights that the reference's own criterion has. So it
    moves with the data as that rotation would, and no factor changes its place or its sign.
    """
    target = reference.loadings.astype(unrotated.dtype)
    identity = np.eye(len(target), dtype=target.dtype)
    turn = target @ unrotated.mT @ np.linalg.inv(unrotated @ unrotated.mT + 1e-6 * identity)
    near = turn @ unrotated
    shears = np.empty_like(turn)
    for k, weights in enumerate(_rivals(target**2, np.abs(target) >= CLEAR) + 1e-3):
        others = near * (1 - identity[k])[:, None]
        weighted = others * weights
        gap = (target[k] - near[..., k, :])[..., None]
        shears[..., k, :] = np.linalg.solve(weighted @ others.mT + 1e-6 * identity, weighted @ gap)[
            ..., 0
        ]
    turn = ((identity + shears) @ turn).astype(float)
    covariance = np.linalg.inv(turn @ turn.mT + 1e-9 * identity)
    deviations = np.sqrt(covariance.diagonal(0, -2, -1))[..., None]
    return Rotated(deviations * turn @ unrotated, covariance / deviations / deviations.mT)


def _rivals(squares: np.ndarray, is_clear: np.ndarray) -> np.ndarray:
    """For each squared loading, the sum of its column's others, less those clear along with it."""
    clear = squares * is_clear
    return squares.sum(0) - squares - is_clear * (clear.sum(0) - clear)


def _descended(
    unrotated: np.ndarray, axes: np.ndarray, is_clear: np.ndarray, errors: np.ndarray | float = 0
) -> Rotated:
    """Minimise the quartimin criterion by gradient projection (Jennrich, 2002).

    Args:
        unrotated: (factors, pixels) loadings of uncorrelated factors.
        axes: the rotated factors to start from, as unit columns.
        is_clear: two loadings of one column that are both marked add nothing to the criterion.
        errors: the sampling variance of each loading, which is taken off its square.
    """

    def criterion(axes: np.ndarray) -> tuple[float, np.ndarray]:
        inverse = np.linalg.inv(axes)
        loadings = inverse @ unrotated
        squares = loadings**2 - errors
        rivals = _rivals(squares, is_clear)
        gradient = -inverse.T @ (loadings * rivals) @ loadings.T
        return (squares * rivals).sum() / 4, gradient - axes * (axes * gradient).sum(0)

    value, gradient = criterion(axes)
    length = 1.0
    for _ in range(MOST_STEPS):
        if (steepness := (gradient**2).sum()) < TOLERANCE**2:
            break
        trial = axes - length * gradient
        trial /= np.linalg.norm(trial, axis=0)
        trial_value, trial_gradient = criterion(trial)
        if value - trial_value > length * steepness / 2:
            axes, value, gradient = trial, trial_value, trial_gradient
            length *= 1.5
        else:
            length /= 2
    return Rotated(np.linalg.solve(axes, unrotated), axes.T @ axes)


def _varimax(unrotated: np.ndarray) -> np.ndarray:
    """The orthogonal axes, as columns, on which (factors, pixels) loadings' squares vary most."""
    axes = np.eye(len(unrotated))
    for _ in range(40):
        loadings = axes.T @ unrotated
        slopes = loadings * (loadings**2 - (loadings**2).mean(1, keepdims=True))
        left, _, right = np.linalg.svd(unrotated @ slopes.T)
        axes = left @ right
    return axes
