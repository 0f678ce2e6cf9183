"""One recording as users hold it, with its samples down the first axis, and as a fit's one row."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.data.observations import Axes, is_sparse
from ibpzoo.models.model import Model

MOST_CHANNELS = 64
"""An array with more columns than this is not taken for one recording."""

LONG = 100
"""An array is taken for one recording if it has at least this many rows for each column."""


def is_signal(item: tuple[int, ...]) -> bool:
    """Whether rows of this shape are signals: (samples,), or (1, samples, channels)."""
    return len(item) == 1 or (len(item) == 3 and item[0] == 1)


def is_samples(model: Model, X: Any) -> bool:
    """Whether training data is one recording down its first axis, and not rows of signals."""
    shape = shape_of(X)
    if not model.shares_offset or len(shape) != 2:
        return model.shares_offset and len(shape) == 1
    frame = getattr(model, "feature_shape", None)
    if frame is not None:  # rows that could not hold a feature
        return len(frame) == 1 and shape[1] < frame[0] <= shape[0] and shape[1] <= MOST_CHANNELS
    return shape[1] <= MOST_CHANNELS and shape[0] >= LONG * shape[1]


def shape_of(X: Any) -> tuple[int, ...]:
    """The shape of an array, a table or a plain list of numbers, or () for anything else."""
    if isinstance(X, list | tuple) and len(X) and np.isscalar(X[0]):
        return (len(X),)
    return () if is_sparse(X) else tuple(getattr(X, "shape", ()))


def as_row(X: Any, channels: Any = None) -> Any:
    """One recording, (samples,) or (samples, channels), as a row of a fit's data.

    The result is (1, samples), or (1, 1, samples, channels). An index, or a table's column of
    rising times, becomes the coordinate ``time``. If a table has all the ``channels`` of a fit,
    they are taken by name.
    """
    attrs = getattr(X, "attrs", {})
    if isinstance(X, xr.DataArray):
        X = X.to_pandas()
    if not isinstance(X, pd.Series | pd.DataFrame):
        X = np.asanyarray(X).reshape(len(X), -1)
        return X.T if X.shape[1] == 1 else X[None, None]
    table = _by_channel(pd.DataFrame(X), channels)
    has_times = not table.index.equals(pd.RangeIndex(len(table)))
    coords = {"time": table.index.to_flat_index().rename("time")} if has_times else {}
    if table.shape[1] == 1:
        return xr.DataArray(table.to_numpy().T, coords, ("row", "time"), attrs=attrs)
    coords["channel"] = table.columns.to_flat_index().rename("channel")
    dims = "row", "y", "time", "channel"
    return xr.DataArray(table.to_numpy()[None, None], coords, dims, attrs=attrs)


def as_samples(kind: str, row: Any, has_copies: bool) -> Any:
    """A completed row as the recording that it came from, in the container named ``kind``.

    With ``has_copies`` it has a first axis of draws, and pandas gets one more level in its index.
    """
    if not isinstance(row, xr.DataArray):
        return row.squeeze(tuple(range(has_copies, has_copies + (row.ndim - has_copies) // 2)))
    samples = row.squeeze([dim for dim in ("row", "y") if dim in row.dims], drop=True)
    if kind == "DataArray":
        return samples
    copies = [copy.to_pandas() for copy in (samples if has_copies else [samples])]
    copies = [pd.DataFrame(copy) if kind == "DataFrame" else copy for copy in copies]
    return pd.concat(dict(enumerate(copies)), names=["draw"]) if has_copies else copies[0]


def times_of(axes: Axes) -> pd.Index | None:
    """The time of each sample of some signals, or None if they have no such coordinate."""
    times = axes.index("time") if "time" in axes.dims[1:3] else None
    return None if times is None else pd.Index(times)


def kind_of(X: Any) -> str:
    """The name of the container that a recording came in."""
    return type(X).__name__ if type(X) in (pd.Series, pd.DataFrame, xr.DataArray) else "array"


def _by_channel(table: pd.DataFrame, channels: Any) -> pd.DataFrame:
    """A table with its clock as its index, and with any ``channels`` that it names in order."""
    for name in table.columns if table.shape[1] > 1 else ():
        if _is_clock(table[name]):
            table = table.set_index(name)
            break
    names = table.columns.astype(str)
    if channels is not None and names.is_unique and np.isin(channels.astype(str), names).all():
        return table.iloc[:, names.get_indexer(channels.astype(str))]
    return table


def _is_clock(column: Any) -> bool:
    """Whether a column rises from each row to the next throughout, as no sensor's would."""
    is_ordered = isinstance(column, pd.Series) and column.dtype.kind in "iufmM"
    return is_ordered and column.is_monotonic_increasing and column.is_unique
