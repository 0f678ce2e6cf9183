"""Results as files: CSV for tables, .npy for arrays of any shape, and pictures."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.io.formulas import guarded
from ibpzoo.system.errors import InputError
from ibpzoo.system.files import replacing


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write a table of results as CSV, or as a bare array if the path ends in .npy.

    The table has a row for each row of the data, or for each row and feature. A lone column called
    "score" is saved to .npy as a vector.
    """
    with replacing(path) as file:
        if path.suffix.lower() == ".npy":
            values = table.squeeze(axis=1) if list(table) == ["score"] else table
            np.save(file, np.asarray(values), allow_pickle=False)
        else:
            _write_csv(file, table, float_format="%.8g")


def write_data(path: Path, data: Any, copies: bool) -> None:
    """Write data, such as that with missing values filled, as .npy or else as CSV.

    CSV names the rows and columns only where the data came with names, and flattens an image.

    Args:
        path: where to write. Its suffix chooses the format.
        data: a DataFrame, a DataArray or an array.
        copies: whether the data is several completed copies, along its first axis or the first
            level of its index. Each CSV row then starts with its draw and its row.
    """
    with replacing(path) as file:
        is_frame = isinstance(data, pd.DataFrame)
        if path.suffix.lower() == ".npy":
            if np.asarray(data).dtype == object:
                raise InputError(f"Cannot write text to {path}: end its name in .csv.")
            shape = (
                (len(data.index.levels[0]), -1, data.shape[1])
                if is_frame and copies
                else data.shape
            )
            np.save(file, np.reshape(np.asarray(data), shape), allow_pickle=False)
            return
        if not is_frame:
            data = _flattened(data, 1 + copies)
        data = data.rename_axis(["draw", "row"]) if copies else data
        index, header = (copies or not _counts_off(names) for names in (data.index, data.columns))
        _write_csv(file, data, index=index, header=header, float_format=shortest)


def write_picture(path: Path, figure: Any) -> None:
    """Write a matplotlib figure in the format that the suffix names."""
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)


def _write_csv(file: BinaryIO, table: pd.DataFrame, **options: Any) -> None:
    """Write a table as CSV, escaping any text that a spreadsheet would run as a formula.

    ``options`` are passed to ``DataFrame.to_csv``.
    """
    table = table.rename(index=guarded, columns=guarded)
    table = table.rename_axis(index=[guarded(name) for name in table.index.names])
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(guarded)
    text_cells = table.select_dtypes(exclude=["number", "bool"]).to_numpy().flat
    texts = *table.index, *table.columns, *table.index.names, *text_cells
    if any("\r" in str(text) for text in texts):  # Python would not quote it, and it ends a line
        options["quoting"] = csv.QUOTE_NONNUMERIC
    table.to_csv(file, **options)


def shortest(value: Any) -> str:
    """Format a number in the fewest digits that give it back, so a known cell is unchanged."""
    return str(value).removesuffix(".0")


def _flattened(data: Any, lead: int) -> pd.DataFrame:
    """Flatten an array to a DataFrame with a row for each entry of its first ``lead`` axes.

    The other axes become the columns. A DataArray's coordinates name the rows, and also the columns
    if those come from one axis.
    """
    names = [
        data.get_index(data.dims[axis]) if isinstance(data, xr.DataArray) else pd.RangeIndex(size)
        for axis, size in enumerate(data.shape)
    ]
    index = pd.MultiIndex.from_product(names[:lead]) if lead > 1 else names[0]
    columns = names[-1] if data.ndim == lead + 1 else None
    return pd.DataFrame(np.asarray(data).reshape(len(index), -1), index, columns)


def _counts_off(names: pd.Index) -> bool:
    """Whether an index is only the default 0, 1, 2, ..., and so holds no real names."""
    return names.equals(pd.RangeIndex(len(names)))
