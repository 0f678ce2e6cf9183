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
    """Read the base hash code of each row of ``data``, as (rows, bits), or None for no ``path``.

    The file is a table such as ``ibpzoo hash`` writes. Its rows are matched by name or by number.
    """
    if path is None:
        return None
    codes = _table(path, "base_codes")
    if not isinstance(codes, pd.DataFrame):
        return codes
    data_names = row_names(data)
    code_names = codes.index
    numbered = pd.RangeIndex(len(code_names)).astype(str)
    if any(code_names.astype(str).equals(names) for names in (data_names.astype(str), numbered)):
        return codes.to_numpy()
    if isinstance(data_names, pd.RangeIndex):
        if not code_names.isin(numbered).all():
            return codes.to_numpy()
    elif code_names.is_unique and data_names.isin(code_names).all():
        return codes.loc[data_names].to_numpy()
    raise InputError(
        f"The rows of {path} cannot be matched with the data's, by name or by number. Hash this "
        "same data file with the earlier fit, and give what that writes."
    )


def read_triplets(path: Path | None) -> np.ndarray | None:
    """Read a file of triplets as a (triplets, 3) array, or None if ``path`` is None.

    Each holds the positions of a row, its neighbour, and a row that is not its neighbour.
    """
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
    """Read a file of codes or triplets, as an array or a DataFrame.

    ``name`` is the array to take from an .npz or .mat file. A first line of numbers is data, as 0,1
    is a code and 0,1,2 a triplet.
    """
    request = Request(path, command=True, numbered=False, categories=False)
    if format_of(request) not in (".npz", ".mat"):
        return load(request).data
    try:
        return np.asarray(load(dataclasses.replace(request, variable=name)).data)
    except Unreadable as error:
        raise InputError(f"{path} must hold a plain array named {name}. Save it so.") from error
