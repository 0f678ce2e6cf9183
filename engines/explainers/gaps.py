"""Autoregressive noise across the gaps in a recording."""

from __future__ import annotations

import numpy as np
import scipy
import scipy.sparse
import scipy.sparse.linalg

from ibpzoo.inference.recordings.noise import DEGREES
from ibpzoo.models.common.autoregression import by_channel

PULL = 1e-6
"""A missing sample is drawn towards the known ones' mean, with this weight against an innovation.

That settles any that no innovation counts, as at a recording's start.
"""


def bridged(X: np.ndarray, longest: int) -> np.ndarray:
    """Some recordings with a straight line across each gap of up to ``longest`` samples."""
    X = X.copy()
    for row, channel in zip(*np.nonzero(np.isnan(by_channel(X)).any(2)), strict=True):
        x = by_channel(X)[row, channel]
        known, missing = np.flatnonzero(~np.isnan(x)), np.flatnonzero(np.isnan(x))
        lengths = np.diff(np.r_[-np.inf, known, np.inf]) - 1
        short = missing[lengths[np.searchsorted(known, missing)] <= longest]
        if len(short):
            x[short] = np.interp(short, known, x[known])
    return X


def innovations(rng: np.random.Generator, stretch: int, shape: tuple[int, ...]) -> np.ndarray:
    """Draw innovations of scale 1, with samples last. Each ``stretch``, if not 0, has its level."""
    drawn = rng.normal(size=shape)
    if not stretch:
        return drawn
    weights = rng.gamma(DEGREES / 2, 2 / DEGREES, (*shape[:-1], shape[-1] // stretch + 1))
    return drawn / np.sqrt(weights).repeat(stretch, -1)[..., : shape[-1]]


def filled(errors: np.ndarray, taps: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The noise in one channel's missing samples, and 0 in the others.

    It brings the innovations as near to ``targets`` as it can. With their mean as the targets that
    is the noise's conditional mean, and with a draw of them it is a draw.

    Args:
        errors: the noise in the known samples, and NaN in the missing ones.
        taps: the filter that whitens it.
    """
    is_missing = np.isnan(errors)
    if is_missing.all():
        return scipy.signal.lfilter([1.0], taps, targets)
    order = len(taps) - 1
    count = max(len(errors) - order, 0)
    whitening = scipy.sparse.diags_array(
        taps[::-1], offsets=np.arange(order + 1), shape=(count, count + order), format="csc"
    )[:, : len(errors)]
    known = np.where(is_missing, np.nanmean(errors), errors)
    design = whitening[:, is_missing]
    ridge = scipy.sparse.eye_array(is_missing.sum()) * (PULL * taps[0]) ** 2
    step = scipy.sparse.linalg.spsolve(
        (design.T @ design + ridge).tocsc(), design.T @ (targets[order:] - whitening @ known)
    )
    known[is_missing] += step
    return known * is_missing
