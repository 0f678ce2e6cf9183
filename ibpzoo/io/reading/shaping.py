"""The options that act on the numbers, whatever file they came from."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.data.observations import Axes, is_sparse
from ibpzoo.io.reading.cells import as_labels, classify, trimmed
from ibpzoo.io.reading.request import Layout, Reading, Request, Unreadable, Weighty
from ibpzoo.io.reading.sparse import frame_of
from ibpzoo.system import memory


def rearranged(reading: Reading, ask: Request) -> Reading:
    """Apply the options ``transpose``, ``labels`` and ``drop`` to data that has been read.

    The result has its items in rows, less the columns that are labels or are dropped. Its notes and
    its layout record what was done.
    """
    data, notes, labels, layout, _ = reading
    if isinstance(data, np.ndarray) and data.dtype.kind not in "biuf":
        data = _numbers(data, ask)
    if ask.transpose:
        _need_numbers(data, ask, "transpose")
    if ask.transpose and is_sparse(data):
        data = frame_of(data.sparse.to_coo().T, data.columns, data.index)
        notes = [*notes, "transposed"]
    elif ask.transpose:
        data = data.T if data.ndim <= 2 else np.moveaxis(data, -1, 0)
        notes = [*notes, "transposed"]
    wants_labels = ask.labels is not None and labels is None
    if (wants_labels or ask.drop) and data.ndim != 2:
        raise Unreadable(
            f"{ask.flag('labels' if wants_labels else 'drop')} chooses a table's column, but "
            f"{ask.path} holds an array of shape {data.shape}. Leave it out, or save the labels "
            "beside it in an .npz file."
        )
    if data.ndim == 2 and (wants_labels or ask.drop or ask.layout.aside):
        named = isinstance(data, pd.DataFrame) and not isinstance(data.columns, pd.RangeIndex)
        names = list(map(str, data.columns)) if named else [""] * data.shape[1]
        places = ask.dropped(names)
        if wants_labels:
            places.append(j := ask.find("labels", ask.labels, names))
            column = data.iloc[:, j] if isinstance(data, pd.DataFrame) else data[:, j]
            labels = as_labels(column.tolist(), ask.markers)
        kept = np.delete(np.arange(len(names)), places)
        data = data.iloc[:, kept] if isinstance(data, pd.DataFrame) else data[:, kept]
        if isinstance(data, pd.DataFrame) and not named:
            data.columns = pd.RangeIndex(len(kept))
        layout = Layout(len(names), Layout.keys(names, sorted(set(places))))
        notes = [*notes, *[f"columns set aside: {len(names) - len(kept)}"] * bool(places)]
    if labels is not None and data.ndim and labels.shape != data.shape[:1]:
        raise Unreadable(
            f"The labels in {ask.path} have shape {labels.shape}, but the data has {len(data):,} "
            f"rows. Give one for each row, with {ask.flag('transpose', True)} if items are columns."
        )
    return Reading(data, notes, labels, layout)


def finished(reading: Reading, ask: Request) -> Reading:
    """Apply the options ``missing``, ``shape``, ``threshold`` and ``invert`` to data just read.

    This is the last step for every kind of file. It refuses empty data, and adds to the notes.
    """
    data, notes, labels, layout, _ = reading
    if not data.size or not data.ndim:
        raise Unreadable(f"{ask.path} gives data of shape {data.shape}. Give some rows of values.")
    data = _marked(data, ask)
    notes = list(notes)
    options = {"shape": ask.shape, "threshold": ask.threshold, "invert": ask.invert or None}
    asked = [name for name, value in options.items() if value is not None]
    if not asked and data.ndim == 2:
        return reading._replace(data=data)
    if asked:
        _need_numbers(data, ask, asked[0])
    if is_sparse(data):
        job = f"With {ask.flag(asked[0])}, the sparse matrix in {ask.path}"
        memory.require(24 * data.size, job, "Leave that option out, so that it stays sparse.")
        data = data.sparse.to_dense()
    if ask.shape is not None:
        data = _shaped(data, ask)
    values = np.asarray(data)
    if ask.threshold is not None:
        above = values > ask.threshold
        ones = (above ^ ask.invert).astype(np.float32)
        ones[np.isnan(values)] = np.nan
        note = f"1 where {'at most' if ask.invert else 'above'} {ask.threshold:g}"
        low, high = _range(values)
        if not low <= ask.threshold < high or (values.ndim > 2 and 0 < ask.threshold < 1 < high):
            note = Weighty(f"{note}, although the values run from {low:g} to {high:g}")
        data = _with(data, ones)
        notes = [*notes, note]
    elif ask.invert:
        if (white := _white(values)) is None:
            raise Unreadable(
                f"{ask.path} has values below 0 or above 65,535, so it is not clear how to invert "
                f"them. Give {ask.flag('threshold')} too."
            )
        flipped = white - values.astype(np.result_type(values, np.float32))
        data = _with(data, flipped)
        notes = [*notes, f"inverted, as {white} - value"]
    return Reading(data, [*notes, *_advice(np.asarray(data), ask)], labels, layout)


def _marked(data: Any, ask: Request) -> Any:
    """The data with NaN for each number in ``ask.missing``, however the file wrote that number."""
    codes = [code for code in classify(trimmed(ask.markers))[1].tolist() if code == code]
    if not codes:
        return data
    if is_sparse(data) and 0 not in codes:
        matrix = data.sparse.to_coo()
        matrix.data[np.isin(matrix.data, codes)] = np.nan
        return frame_of(matrix, data.index, data.columns)
    if isinstance(data, pd.DataFrame):
        data = data.sparse.to_dense() if is_sparse(data) else data
        return data.mask(data.isin(codes))
    values = np.asarray(data)
    values = values.astype(np.result_type(values, np.float32))
    values[np.isin(values, np.array(codes, values.dtype))] = np.nan
    return _with(data, values)


def _need_numbers(data: Any, ask: Request, option: str) -> None:
    """Refuse a table that has columns of text, as the option named ``option`` needs numbers."""
    if isinstance(data, pd.DataFrame) and "category" in map(str, data.dtypes):
        raise Unreadable(
            f"{ask.flag(option)} needs numbers, and {ask.path} has columns of text. Set those "
            f"aside with {ask.flag('categories', False)}."
        )


def _numbers(data: np.ndarray, ask: Request) -> np.ndarray:
    """Convert an array of text or objects to floats, or raise ``Unreadable`` if that fails."""
    try:
        if data.dtype.kind in "OUS":
            return data.astype(float)
    except ValueError:
        pass
    raise Unreadable(
        f"{ask.path} gives an array of {data.dtype}, and not of real numbers. Choose or save one "
        "that is."
    )


def _shaped(data: Any, ask: Request) -> Any:
    """Reshape each row of the data to ``ask.shape``, refusing rows of another size.

    The result is a DataArray if the rows have names, and otherwise an array.
    """
    shape = tuple(ask.shape or ())
    size = math.prod(data.shape[1:])
    if size != math.prod(shape):
        spare = f", and leave out any other columns with {ask.flag('drop')}"
        raise Unreadable(
            f"An item of {' x '.join(map(str, shape))} has {math.prod(shape):,} values, but each "
            f"row of {ask.path} has {size:,}. Give the shape that the rows were flattened from"
            f"{spare * (size > math.prod(shape))}."
        )
    values = np.asarray(data).reshape(len(data), *shape)
    is_array = isinstance(data, xr.DataArray)
    rows = data.indexes.get("row") if is_array else getattr(data, "index", None)
    if rows is None or isinstance(rows, pd.RangeIndex):
        return values
    names = np.array(list(map(str, rows)))
    return xr.DataArray(values, {"row": names}, Axes.plain(values.shape).dims)


def _with(data: Any, values: np.ndarray) -> Any:
    """Wrap new values in the container that ``data`` has, keeping its row and column names."""
    if isinstance(data, pd.DataFrame):
        return pd.DataFrame(values, data.index, data.columns, copy=False)
    return data.copy(data=values) if isinstance(data, xr.DataArray) else values


def _range(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value in an array, ignoring NaN."""
    return float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))


def _white(values: np.ndarray) -> int | None:
    """The pixel value that means white: the least of 1, 255 and 65,535 that no value exceeds.

    It is None if any value is negative or above 65,535.
    """
    low, high = _range(values)
    return next((white for white in (1, 255, 65535) if low >= 0 and high <= white), None)


def _advice(values: np.ndarray, ask: Request) -> list[str]:
    """Notes that suggest an option for images that may have been read in the wrong way.

    They suggest ``transpose`` if a MATLAB array's last axis seems to count the images, or
    ``threshold`` for drawings on white. There are none for data that is not images.
    """
    if values.ndim < 3:
        return []
    stacked = values.ndim == 3 and values.shape[0] == values.shape[1] != values.shape[2]
    if stacked and ask.path.suffix.lower() == ".mat" and not ask.transpose and ask.shape is None:
        return [Weighty(f"if the last axis counts the images, add {ask.flag('transpose', True)}")]
    white = _white(values)
    if ask.invert or white is None or not 0.5 < (values >= 0.9 * white).mean() < 1:
        return []
    if not ((values > 0) & (values < white)).any():  # the fit sees for itself which is the ink
        return []
    flag = ask.flag("threshold", white // 2 + 1 if white > 1 else 0.5)
    return [f"these look like drawings on white (for features of 0 and 1, give {flag})"]
