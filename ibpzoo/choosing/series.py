"""Telling a recording from a table, as both may come as an array of two axes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.data.recordings import LONG, MOST_CHANNELS, as_row, shape_of
from ibpzoo.models.columns import frames

LEAST_SAMPLES = 256
"""A shorter signal is no recording."""

MOST_SAMPLES = 2**16
"""Only this many samples are looked at."""

FAR = 61
"""Samples this far apart are compared, to see how unlike two of them usually are."""

SMOOTH, SERIAL = 0.5, 0.08
"""Neighbours in a recording differ by this share less than far samples do; in a very long one, by
less. A table that is kept in the order of its collection can pass the second."""

VERY_LONG = 1000
"""A recording with this many samples for each channel is longer than most tables are."""

FEW_ROWS = 8
"""Fewer rows than this cannot be compared with each other, so long ones are recordings."""


def is_one_recording(X: Any) -> bool:
    """Whether the user's X is samples down its first axis: one signal, or a few channels."""
    shape = shape_of(X)
    if len(shape) != 2:
        return len(shape) == 1 and np.asarray(X[:1]).dtype.kind in "biuf"
    rows, columns = shape
    if rows < max(LEAST_SAMPLES, LONG * columns) or not 0 < columns <= MOST_CHANNELS:
        return False
    if frames.has_text(X):
        return False
    row = as_row(X[:MOST_SAMPLES])
    samples = np.asarray(row)
    if samples.dtype.kind not in "iuf":
        return False
    channels = samples.reshape(min(rows, MOST_SAMPLES), -1).T
    if len(channels) == 1:
        return True
    is_long = rows >= VERY_LONG * columns
    return _smoothness(channels) > (SERIAL if is_long else SMOOTH)


def has_time_axis(X: Any) -> bool:
    """Whether X says that each of its rows is a recording, as those that ``read`` gives do."""
    return (
        isinstance(X, xr.DataArray) and "time" in X.dims[1:3] and X.sizes["time"] >= LEAST_SAMPLES
    )


def are_few_recordings(values: np.ndarray) -> bool:
    """Whether checked data is a few long rows, each of which runs smoothly along its length."""
    is_signal = values.ndim == 2 or (values.ndim == 4 and values.shape[1] == 1)
    if not is_signal or values.shape[values.ndim // 2] < LEAST_SAMPLES:
        return False
    if len(values) >= FEW_ROWS and values.shape[values.ndim // 2] < VERY_LONG * len(values):
        return False
    signals = values if values.ndim == 2 else np.concatenate(values[:, 0].swapaxes(1, 2))
    return len(values) == 1 or _smoothness(signals[:FEW_ROWS, :MOST_SAMPLES]) > SERIAL


def has_named_columns(X: Any) -> bool:
    """Whether a table's columns have names of their own, and not just numbers in order."""
    if not isinstance(X, pd.DataFrame):
        return False
    stems = X.columns.astype(str).str.replace(r"[\d.]+", "", regex=True)
    return stems.nunique() > 1


def _smoothness(signals: np.ndarray) -> float:
    """By what share neighbours differ less than far samples do, in the median of some signals.

    Sizes count as well as values, as brief events in white noise show mostly in those.
    """
    values = np.ma.masked_invalid(signals.astype(float))
    shares = []
    for series in values, np.abs(values - np.ma.median(values, 1)[:, None]):
        near, far = (((series[:, lag:] - series[:, :-lag]) ** 2).mean(1) for lag in (1, FAR))
        shares.append(np.ma.filled(1 - near / far, 0))
    # Values that are carried down several rows are a table's, as of one person's visits.
    is_held = np.ma.filled((values[:, 1:] == values[:, :-1]).mean(1), 1) > 0.5
    return float(np.median(np.max(shares, 0) * ~is_held))
