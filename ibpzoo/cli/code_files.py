"""The files of base codes and of triplets that the command takes."""

from __future__ import annotations

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.io.reading.formats import format_of, load
from ibpzoo.io.reading.request import Request, Unreadable
from ibpzoo.system.errors import InputError

_ROLES = (("i", "j", "l"), ("i", "j", "k"), ("anchor", "positive", "negative"))
"""Headers that say which column of a triplet is which, in whatever order they come."""


def row_names(data: Any) -> pd.Index:
    """The names of the rows that were read, or else their numbers."""
    if isinstance(data, xr.DataArray):
        return data.get_index(data.dims[0])
    return getattr(data, "index", pd.RangeIndex(len(data)))


def read_codes(path: Path | None, data: Any) -> np.ndarray | None:
    """Each row of ``data``'s bits, from a table such as ``ibpzoo hash`` writes."""
    if path is None:
        return None
    codes = _table(path, "base_codes")
    if not isinstance(codes, pd.DataFrame):
        return codes
    ours = row_names(data)
    theirs = codes.index
    numbered = pd.RangeIndex(len(theirs)).astype(str)
    if any(theirs.astype(str).equals(names) for names in (ours.astype(str), numbered)):
        return codes.to_numpy()
    if isinstance(ours, pd.RangeIndex):
        if not theirs.isin(numbered).all():
            return codes.to_numpy()
    elif theirs.is_unique and ours.isin(theirs).all():
        return codes.loc[ours].to_numpy()
    raise InputError(
        f"The rows of {path} cannot be matched with the data's, by name or by number. Hash this "
        "same data file with the earlier fit, and give what that writes."
    )


def read_triplets(path: Path | None) -> np.ndarray | None:
    """Lines of three positions."""
    if path is None:
        return None
    table = _table(path, "triplets")
    plain = path.suffix.lower() == ".csv" and isinstance(table, np.ndarray)
    if plain and table[0].tolist() == [0, 1, 2]:
        warnings.warn(
            f"Line 1 of {path}, 0,1,2, is taken as a triplet. If it is a header, remove it.",
            stacklevel=2,
        )
    if isinstance(table, pd.DataFrame):
        names = [str(name).lower() for name in table.columns]
        for roles in _ROLES:
            if sorted(names) == sorted(roles):
                table = table.set_axis(names, axis=1)[list(roles)]
    return np.asarray(table)


def _table(path: Path, name: str) -> Any:
    """A file's table. A first line of numbers is data, as 0,1 is a code and 0,1,2 a triplet."""
    ask = Request(path, command=True, numbered=False, categories=False)
    if format_of(ask) not in (".npz", ".mat"):
        return load(ask).data
    try:
        return np.asarray(load(dataclasses.replace(ask, variable=name)).data)
    except Unreadable as error:
        raise InputError(f"{path} must hold a plain array named {name}. Save it so.") from error
