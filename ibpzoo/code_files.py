"""The files of base codes and of triplets that the command takes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .reading import read


def read_codes(path: Path | None, data: Any) -> np.ndarray | None:
    """Each row of ``data``'s bits, from a table such as ``ibpzoo hash`` writes."""
    if path is None:
        return None
    codes = _table(path, "base_codes")
    if not isinstance(codes, pd.DataFrame):
        return codes
    if str(codes.columns[0]).lower() == "row":  # numbers there are read as a column of data
        names = [f"{number:.15g}" for number in codes.iloc[:, 0]]
        codes = codes.iloc[:, 1:].set_axis(names)
    ours, theirs = getattr(data, "index", pd.RangeIndex(len(data))), codes.index
    if isinstance(theirs, pd.RangeIndex) or theirs.equals(ours.astype(str)):
        return codes.to_numpy()
    if theirs.is_unique and ours.astype(str).isin(theirs).all():
        if len(ours) == len(theirs) or not isinstance(ours, pd.RangeIndex):
            return codes.loc[ours.astype(str)].to_numpy()
    elif not isinstance(ours, pd.RangeIndex) and list(theirs) != list(map(str, range(len(theirs)))):
        raise ValueError(
            f"The rows of {path} cannot be matched by name with the data's. Hash this same data "
            "file with the earlier fit, and give what that writes."
        )
    return codes.to_numpy()


def read_triplets(path: Path | None) -> np.ndarray | None:
    """Lines of three positions."""
    return None if path is None else np.asarray(_table(path, "triplets"))


def _table(path: Path, name: str) -> Any:
    """A file's table. Its first line is a header only if it is text: 0,1,2 is a fine triplet."""
    if path.suffix.lower() == ".csv":
        try:
            return read(path, header=False).data
        except ValueError:
            return read(path, header=True).data
    if path.suffix.lower() == ".npz":
        try:
            return read(path, name).data
        except ValueError as error:
            raise ValueError(f"{path} must hold a plain array named {name}. Save it so.") from error
    return read(path).data
