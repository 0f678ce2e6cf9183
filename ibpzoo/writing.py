"""Results as files: CSV for tables, and .npy for arrays of any shape."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .storage import replacing


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write results that have a line for each row, or for each row and feature."""
    with replacing(path) as scratch:
        if path.suffix.lower() == ".npy":
            _save(scratch, table.squeeze(axis=1) if list(table) == ["score"] else table)
        else:
            table.to_csv(scratch, float_format="%.8g")


def write_data(path: Path, data: Any, copies: bool) -> None:
    """Write completed data, with names only where it came with them. CSV flattens an image."""
    with replacing(path) as scratch:
        frame = isinstance(data, pd.DataFrame)
        if path.suffix.lower() == ".npy":
            shape = (
                (len(data.index.levels[0]), -1, data.shape[1]) if frame and copies else data.shape
            )
            _save(scratch, np.reshape(np.asarray(data), shape))
            return
        if not frame:
            lead = data.shape[: 1 + copies]
            index = pd.MultiIndex.from_product(map(range, lead)) if copies else None
            data = pd.DataFrame(np.asarray(data).reshape(np.prod(lead), -1), index)
        data = data.rename_axis(["draw", "row"]) if copies else data
        index, header = (copies or not _counts_off(names) for names in (data.index, data.columns))
        data.to_csv(scratch, index=index, header=header)


def _counts_off(names: pd.Index) -> bool:
    return names.equals(pd.RangeIndex(len(names)))


def _save(path: Path, values: Any) -> None:
    with path.open("wb") as file:
        np.save(file, np.asarray(values), allow_pickle=False)
