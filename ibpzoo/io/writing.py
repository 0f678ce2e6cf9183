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
    """Write results that have a line for each row, or for each row and feature."""
    with replacing(path) as file:
        if path.suffix.lower() == ".npy":
            values = table.squeeze(axis=1) if list(table) == ["score"] else table
            np.save(file, np.asarray(values), allow_pickle=False)
        else:
            _write_csv(file, table, float_format="%.8g")


def write_data(path: Path, data: Any, copies: bool) -> None:
    """Write completed data, with names only where it came with them. CSV flattens an image."""
    with replacing(path) as file:
        frame = isinstance(data, pd.DataFrame)
        if path.suffix.lower() == ".npy":
            if np.asarray(data).dtype == object:
                raise InputError(f"Cannot write text to {path}: end its name in .csv.")
            shape = (
                (len(data.index.levels[0]), -1, data.shape[1]) if frame and copies else data.shape
            )
            np.save(file, np.reshape(np.asarray(data), shape), allow_pickle=False)
            return
        if not frame:
            data = _flattened(data, 1 + copies)
        data = data.rename_axis(["draw", "row"]) if copies else data
        index, header = (copies or not _counts_off(names) for names in (data.index, data.columns))
        _write_csv(file, data, index=index, header=header, float_format=shortest)


def write_picture(path: Path, figure: Any) -> None:
    """Write a matplotlib figure in the format that the suffix names."""
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)


def _write_csv(file: BinaryIO, table: pd.DataFrame, **options: Any) -> None:
    table = table.rename(index=guarded, columns=guarded)
    table = table.rename_axis(index=[guarded(name) for name in table.index.names])
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(guarded)
    worded = table.select_dtypes(exclude=["number", "bool"]).to_numpy().flat
    texts = *table.index, *table.columns, *table.index.names, *worded
    if any("\r" in str(text) for text in texts):  # Python would not quote it, and it ends a line
        options["quoting"] = csv.QUOTE_NONNUMERIC
    table.to_csv(file, **options)


def shortest(value: Any) -> str:
    """A number in the fewest digits that give it back, so that a known cell is unchanged."""
    return str(value).removesuffix(".0")


def _flattened(data: Any, lead: int) -> pd.DataFrame:
    """A line for each entry of the leading axes."""
    names = [
        data.get_index(data.dims[axis]) if isinstance(data, xr.DataArray) else pd.RangeIndex(size)
        for axis, size in enumerate(data.shape)
    ]
    index = pd.MultiIndex.from_product(names[:lead]) if lead > 1 else names[0]
    columns = names[-1] if data.ndim == lead + 1 else None
    return pd.DataFrame(np.asarray(data).reshape(len(index), -1), index, columns)


def _counts_off(names: pd.Index) -> bool:
    return names.equals(pd.RangeIndex(len(names)))
