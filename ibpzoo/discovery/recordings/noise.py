"""The autoregression that makes a recording's noise white, and the level of what is left."""

from __future__ import annotations

import functools

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

MOST_ORDER = 32
"""The highest order of the autoregression. Each tone, such as a harmonic of hum, takes two."""

SAMPLES_PER_COEFFICIENT = 100
"""A short recording has a lower order, so that each coefficient has this many samples."""

KEPT_SHARE = 0.75
"""The order is low enough to leave this share of the known samples with a known past."""

PIECE = 32
"""The fit weighs pieces of this many samples, so that loud ones count for less."""

MOST_PIECES = 2048
"""A long recording's noise is fitted to this many evenly spaced pieces."""

REWEIGHTINGS = 8
"""How many times the pieces are weighed again, each by its errors under the last fit."""

NEGLIGIBLE = 0.01
"""More coefficients must lower the variance of the innovations by more than this share."""

RIDGE = 1e-9
"""The share of the signal's power that is added as white noise, so that a pure tone has a fit."""

STRETCH = 128
"""The noise keeps one level for this many samples."""

STEADY = 1.5
"""Noise is steady if its levels vary no more than this many times as much as chance would give."""


def with_known_past(is_known: np.ndarray, order: int) -> np.ndarray:
    """Mark the samples that are known, as are the ``order`` before them, along the last axis."""
    positions = np.arange(is_known.shape[-1])
    last_gap = np.maximum.accumulate(np.where(is_known, -1, positions), -1)
    return positions - last_gap > order


def whitened(x: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """Filter signals, (..., channels, samples), by their channels' (channels, order + 1) filters.

    A result is NaN where a sample that it needs is NaN, or lies before the start.
    """
    filtered = np.empty(x.shape)
    for channel, taps in enumerate(filters):
        filtered[..., channel, :] = scipy.signal.lfilter(
            taps, [1.0], np.nan_to_num(x[..., channel, :])
        )
    return np.where(with_known_past(~np.isnan(x), filters.shape[1] - 1), filtered, np.nan)


def decomposed(filters: np.ndarray, frame: int) -> tuple[np.ndarray, ...]:
    """For each channel, the singular value decomposition of whitening ``frame`` samples.

    Returns:
        (channels, frame + order, frame), (channels, frame) and (channels, frame, frame).
    """
    return _decomposed(filters.astype(float).tobytes(), len(filters), frame)


@functools.lru_cache(maxsize=2)
def _decomposed(filters: bytes, channels: int, frame: int) -> tuple[np.ndarray, ...]:
    """The work of ``decomposed``, from the filters' bytes so that its results can be kept."""
    taps = np.frombuffer(filters).reshape(channels, -1)
    matrices = np.stack([scipy.linalg.convolution_matrix(channel, frame) for channel in taps])
    return tuple(np.linalg.svd(matrices, full_matrices=False))


def fitted_filters(x: np.ndarray, quiet_share: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Fit each channel an autoregression, and return its whitening filter and its error.

    Args:
        x: (channels, samples), with NaN for what is missing.
        quiet_share: fit only this share of the signal, where it is quietest. Events that have not
            been taken out yet would otherwise be whitened away too.

    Returns:
        (channels, order + 1) of filters, each 1 and then minus the coefficients, and (channels,) of
        the standard deviations of the innovations. All channels share the highest order needed.
    """
    is_known = ~np.isnan(x)
    most = min(MOST_ORDER, int(is_known.sum(1).max()) // SAMPLES_PER_COEFFICIENT)
    while most > 1 and with_known_past(is_known, most).sum() < KEPT_SHARE * is_known.sum():
        most -= 1
    fits = [_fitted_filter(channel, most, quiet_share) for channel in x]
    filters = np.zeros((len(x), max(len(taps) for taps, _ in fits)))
    for row, (taps, _) in zip(filters, fits, strict=True):
        row[: len(taps)] = taps
    return filters, np.array([error for _, error in fits])


def _fitted_filter(x: np.ndarray, most: int, quiet_share: float) -> tuple[np.ndarray, float]:
    """One channel's filter, of order up to ``most``, and its innovations' standard deviation."""
    usable = np.flatnonzero(with_known_past(~np.isnan(x), most))
    if len(usable) < 2 * PIECE or not np.nanstd(x):
        return np.ones(1), float(np.nanstd(x) if len(usable) else 0) or 1.0
    pieces = usable[: len(usable) // PIECE * PIECE].reshape(-1, PIECE)
    pieces = pieces[:: -(-len(pieces) // MOST_PIECES)]
    lags = sliding_window_view(x - np.nanmedian(x), most + 1)[pieces - most, ::-1]
    products = lags.swapaxes(1, 2) @ lags / PIECE
    ridge = RIDGE * np.nanvar(x) * np.eye(most + 1)

    def solved(covariance: np.ndarray, order: int) -> np.ndarray:
        past = slice(1, order + 1)
        return np.r_[1, -np.linalg.solve(covariance[past, past], covariance[past, 0])]

    weights = np.ones(len(pieces))
    for _ in range(REWEIGHTINGS):
        covariance = np.tensordot(weights / weights.sum(), products, 1) + ridge
        taps = solved(covariance, most)
        errors = (products + ridge) @ taps @ taps
        usual = np.quantile(errors, quiet_share / 2)
        weights = 1 / np.maximum(errors / usual / 2, 1)
        weights *= errors <= np.quantile(errors, quiet_share)

    candidates = [solved(covariance, order) for order in range(most + 1)]
    variances = np.array([covariance[0, : len(taps)] @ taps for taps in candidates])
    count = PIECE * weights.sum()
    criterion = np.log(variances) + np.arange(most + 1) * np.log(count) / count
    order = int(np.argmax(criterion <= criterion.min() + NEGLIGIBLE))
    taps = candidates[order]
    by_piece = (products + ridge)[:, : order + 1, : order + 1] @ taps @ taps
    # A drift or a tone can put a root just outside the unit circle, where the noise would explode.
    growth = np.abs(np.roots(taps)).max(initial=0)
    taps = taps * min(1, 1 / (growth + 1e-30)) ** np.arange(order + 1)
    return taps, float(np.sqrt(np.median(by_piece)))


def stretch_variances(residuals: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    """(channels, stretches): the mean square of whitened residuals, or NaN where few are seen."""
    shape = len(residuals), -1, STRETCH
    padding = [(0, 0), (0, -residuals.shape[1] % STRETCH)]
    counts = np.pad(is_seen, padding).reshape(shape).sum(-1)
    squares = np.pad(residuals**2, padding).reshape(shape).sum(-1)
    return np.where(counts > STRETCH / 2, squares / counts.clip(1), np.nan)


def is_steady(residuals: np.ndarray, is_seen: np.ndarray) -> bool:
    """Whether whitened residuals, (channels, samples), keep one level from start to end."""
    variances = stretch_variances(residuals, is_seen)
    levels = np.log(variances[variances > 0])
    return len(levels) < 2 or bool(levels.std() < STEADY * np.sqrt(2 / STRETCH))
