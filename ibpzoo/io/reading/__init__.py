"""``read``: users' files as they are. Whatever could be read in two ways is refused."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.data.observations import READING, SET_ASIDE, Axes
from ibpzoo.io.reading.formats import load
from ibpzoo.io.reading.request import Request, Weighty
from ibpzoo.system.files import PathLike


def read(
    path: PathLike,
    *,
    variable: str | None = None,
    sheet: str | int | None = None,
    header: bool | None = None,
    skip: int = 0,
    decimal: str | None = None,
    labels: str | int | None = None,
    drop: str | int | Sequence[str | int] = (),
    transpose: bool = False,
    threshold: float | None = None,
    invert: bool = False,
    shape: Sequence[int] | None = None,
    encoding: str | None = None,
    missing: str | float | Sequence[str | float] = (),
    categories: bool | None = None,
    separator: str | None = None,
    not_missing: str | Sequence[str] = (),
    keep: str | int | Sequence[str | int] = (),
) -> pd.DataFrame | xr.DataArray:
    """Read data for ``fit``: a DataFrame for a table, and otherwise a DataArray.

    It warns of anything that it sets aside. A column or a sheet is given by its name, or by its
    position in the file, counting from 0.

    Args:
        path: a table as text, Excel, Parquet, Arrow, Stata, SPSS, SAS or ARFF; arrays from MATLAB
            or NumPy; single-cell counts; sound, EDF or WFDB; a film; an image of many frames; or
            a folder of images. A recording is one row, with its ``time`` in seconds.
        variable: the array in a MATLAB or .npz file, by default X or the only one. For single-cell
            counts, the kind of feature, by default the genes.
        sheet: the workbook's sheet. By default the only one that holds a table.
        header: whether the table's first line names its columns. By default, if it is text.
        skip: how many lines to pass over first. Titles are skipped without this.
        decimal: the decimal mark, "." or ",". By default, whichever the numbers show.
        labels: the column or array that holds the classes, or "folder" for images in a folder for
            each. They come back under that name, as a table's last column or as a coordinate.
        drop: columns, or a recording's channels, to leave out.
        transpose: whether items are the file's columns, or lie along its last axis. They are
            anyway if its lines are types of mutation.
        threshold: values above it become 1, and the others 0.
        invert: swap dark and light, or 0 and 1.
        shape: the (height, width) or (height, width, channels) that each row was flattened from.
        encoding: that of a text file, if it is not Unicode or Windows-1252.
        missing: more words or numbers that mean a missing value, such as -99.
        categories: by default, columns of text or of labelled codes are pandas categoricals, and
            yes and no are 1 and 0. True makes categories of those too. False sets text aside, and
            gives labelled codes as numbers.
        separator: what lies between a text file's values, or "none" if it has one column.
        not_missing: words that are levels, although they usually mean a missing value, such as NA.
        keep: columns that are data, although they look like ids.

    >>> _ = Path("animals.csv").write_text("name;legs;mass\\ncat;4;3,5\\nhen;2;1,8\\n")
    >>> float(ibp.read("animals.csv").loc["cat", "mass"])
    3.5
    """
    ask = Request(
        *(Path(path).expanduser(), variable, sheet, header, skip, decimal, labels),
        *(_several(drop), bool(transpose), threshold, bool(invert)),
        None if shape is None else _several(shape),
        *(encoding, _several(missing), categories if categories is None else bool(categories)),
        *(separator, _several(not_missing), _several(keep)),
    )
    data, notes, classes, *_ = reading = load(ask)
    if weighty := [note for note in notes if isinstance(note, Weighty)]:
        warnings.warn(f"In reading {path}: {'; '.join(weighty)}.", stacklevel=2)
    if isinstance(data, np.ndarray):
        data = data.astype(data.dtype.newbyteorder("="), copy=False)
        dims = Axes.plain(data.shape).dims if 2 < data.ndim <= 4 else None
        data = pd.DataFrame(data, copy=False) if data.ndim <= 2 else xr.DataArray(data, dims=dims)
    if reading.set_aside:
        data.attrs[SET_ASIDE] = reading.set_aside
    data.attrs[READING] = reading.remembered(ask)
    if classes is None:
        return data
    name = labels if isinstance(labels, str) else "labels"
    if isinstance(data, pd.DataFrame):
        return data.assign(**{name: classes})
    return data.assign_coords({name: (data.dims[0], classes)})


def _several(option: Any) -> tuple[Any, ...]:
    """An option that takes one value or several, as a tuple. None gives an empty one."""
    if option is None:
        return ()
    return (
        tuple(option) if isinstance(option, Iterable) and not isinstance(option, str) else (option,)
    )
