"""Rank-normalised split R-hat and bulk ESS (Vehtari and others, 2021), of (chain, draw) arrays.

They are ArviZ's, which takes longer to import than a small fit takes to run. There must be no ties.
"""

from __future__ import annotations

import numpy as np
import scipy.special

MOST_RHAT = 1.05
"""The largest R-hat at which the chains count as mixed."""

LEAST_ESS = 100
"""The smallest effective sample size at which the chains count as mixed."""

AMPLE_RHAT, AMPLE_ESS = 1.02, 400
"""A run that does better than both of these has no need to finish its first batch of draws."""

LEAST_DRAWS = 8
"""R-hat needs four draws in each half of a chain."""


def r_hat(values: np.ndarray) -> float:
    """Return the rank-normalised split R-hat of a (chain, draw) array.

    It is the larger of the R-hat of the values, and that of their distances from the median.
    """
    halves = _halves(values)
    variances = (
        _variances(_scores(draws)) for draws in (halves, np.abs(halves - np.median(halves)))
    )
    return max(float(np.sqrt(pooled / within)) for within, pooled in variances)


def bulk_ess(values: np.ndarray) -> float:
    """Return the bulk effective sample size of a (chain, draw) array.

    The autocorrelations are cut off by Geyer's monotone rule.
    """
    scores = _scores(_halves(values))
    (within, pooled) = _variances(scores)
    n = scores.shape[1]
    spectra = np.fft.rfft(scores - scores.mean(1, keepdims=True), 2 * n)
    covariances = np.fft.irfft(np.abs(spectra) ** 2)[:, :n].mean(0) / n
    correlations = np.r_[1, 1 - (within - covariances[1:]) / pooled]
    even, odd = correlations[: max((n - 1) // 2, 1) * 2].reshape(-1, 2).T
    last = int(np.argmax(np.r_[(even + odd)[:-1] <= 0, True]))
    time = 2 * np.minimum.accumulate((even + odd)[:last]).sum() - 1
    time += even[last] if even[last] + odd[last] >= 0 else max(even[last], 0)
    return float(scores.size / max(time, 1 / np.log10(scores.size)))


def _halves(values: np.ndarray) -> np.ndarray:
    """Split each chain of a (chain, draw) array in two, dropping any middle draw."""
    half = values.shape[1] // 2
    return np.concatenate([values[:, :half], values[:, -half:]])


def _scores(values: np.ndarray) -> np.ndarray:
    """Rank-normalise an array: replace each value by the normal quantile of its overall rank."""
    ranks = values.argsort(None).argsort().reshape(values.shape) + 1
    return scipy.special.ndtri((ranks - 3 / 8) / (values.size + 1 / 4))


def _variances(values: np.ndarray) -> tuple[float, float]:
    """Return the within-chain variance and the pooled variance of a (chain, draw) array."""
    within = values.var(1, ddof=1).mean()
    n = values.shape[1]
    return within, within * (n - 1) / n + values.mean(1).var(ddof=1)


def measure(values: np.ndarray) -> tuple[float, float, float, float]:
    """Return the mean, standard deviation, split R-hat and bulk ESS of a (chain, draw) array.

    R-hat and ESS are rank-normalised, and are NaN if the chains are too short to judge.
    """
    values = values.astype(np.float64)
    mean = values.mean()
    sd = values.std()
    if values.shape[1] < LEAST_DRAWS:
        return mean, sd, np.nan, np.nan
    if not np.ptp(values):
        return mean, 0.0, 1.0, float(values.size)
    values = _untied(values)
    if len(values) == 1:
        values = values[0, : values.shape[1] // 2 * 2].reshape(2, -1)
    return mean, sd, r_hat(values), bulk_ess(values)


def _untied(values: np.ndarray) -> np.ndarray:
    """Break the ties among some draws with a random jitter, too small to reorder unequal ones.

    A count that each chain holds constant has no variance within chains otherwise, and so an
    R-hat that is not finite.
    """
    least_step = np.diff(np.unique(values)).min()
    return values + least_step * np.random.default_rng(0).random(values.shape) / 2
