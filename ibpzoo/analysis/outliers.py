"""Outliers in the user's terms: as a table, and as words for a message."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from ibpzoo.data.observations import Axes, listed, printable
from ibpzoo.models.common.discounted import Discounted

NAMED = 3
"""A message names this many codes, rows and cells of each kind, and counts the rest."""

WHOLE_ROW = 0.5
"""A row is named in place of its cells if over this share of them, and at least three, are out."""


def table_of(axes: Axes, cells: Discounted) -> pd.DataFrame:
    """Return a table of discounted cells, with each one's row, column, value and reason."""
    names = axes.index(axes.dims[0])
    rows = cells.rows if names is None else pd.Index(names).to_flat_index()[cells.rows]
    columns = pd.Series([_label(axes, pixel) for pixel in cells.pixels.tolist()], dtype=object)
    reasons = np.where(_in_whole_row(axes, cells), "wild row", "outlier")
    reasons = np.where(cells.is_code, "missing-value code", reasons)
    return pd.DataFrame({"row": rows, "column": columns, "value": cells.values, "reason": reasons})


def in_words(axes: Axes, cells: Discounted, sizes: np.ndarray | None = None) -> str:
    """Describe some outlying cells in a phrase, for a message.

    It names any missing-value codes, then the worst rows, and then the worst of the other cells.

    ``sizes`` says how far out each cell is. By default that is its absolute value.
    """
    sizes = np.abs(cells.values) if sizes is None else sizes
    whole = _in_whole_row(axes, cells)
    codes = [_code(axes, cells, value) for value in np.unique(cells.values[cells.is_code])]
    rows = np.unique(cells.rows[whole])
    rows = rows[np.argsort(-np.bincount(cells.rows, sizes)[rows], kind="stable")]
    single = np.flatnonzero(~whole & ~cells.is_code)
    single = single[np.argsort(-sizes[single], kind="stable")]
    names = [*codes[:NAMED], *(row_name(axes, row) for row in rows[:NAMED])]
    for i in single[:NAMED]:
        place = f"{row_name(axes, cells.rows[i])}, {column_name(axes, cells.pixels[i])}"
        names.append(f"{cells.values[i]:.7g} in {place}")
    for count, noun in (len(codes), "code"), (len(rows), "row"), (len(single), "cell"):
        if count > NAMED:
            names.append(f"{count - NAMED:,} more {noun}{'s' * (count > NAMED + 1)}")
    return "; ".join(names)


def discount_note(axes: Axes, cells: Discounted, has_fit: bool = True) -> str:
    """Return a note that names the training cells that were taken as missing, and what to do.

    ``has_fit`` is False for ``Kernel``, whose user has no ``Fit`` to list the cells with.
    """
    note = f"Discounted as outliers, and taken as missing: {in_words(axes, cells)}."
    if not has_fit:
        return f"{note} To take every cell at its word, give heavy_tails=False."
    note += " fit.discounted lists them, and impute leaves them as they are."
    if cells.is_code.any():
        code = f"{cells.values[cells.is_code][0]:.12g}"
        note += f" To have a code filled in, read the file with missing={code} or --missing={code}."
    return note


def row_name(axes: Axes, row: int) -> str:
    """Name a row for a message, as in "row 3", using its label if it has one."""
    names = axes.coords.get(axes.dims[0])
    return f"row {printable(row if names is None else names[row])}"


def column_name(axes: Axes, pixel: int) -> str:
    """Name a flat pixel for a message: "column age" in a table, or "pixel (2, 5)" in an image."""
    label = _label(axes, pixel)
    shown = f"{label:.8g}" if isinstance(label, float) else printable(label)
    return f"{'pixel' if len(axes.shape) > 2 else 'column'} {shown}"


def _label(axes: Axes, pixel: int) -> Any:
    """Return a flat pixel's label: its index tuple in an image, or its column's name or number."""
    if len(axes.shape) > 2:
        return tuple(map(int, np.unravel_index(pixel, axes.shape[1:])))
    names = axes.coords.get(axes.dims[1])
    return pixel if names is None else names[pixel : pixel + 1].tolist()[0]


def _code(axes: Axes, cells: Discounted, value: float) -> str:
    """Say how many ``cells`` hold the missing-value code ``value``, and in which columns."""
    pixels = cells.pixels[cells.is_code & (cells.values == value)]
    first, *others = np.unique(pixels).tolist()
    where = listed([column_name(axes, first), *(_label(axes, pixel) for pixel in others)], 5)
    where = where.replace(" ", "s ", 1) if others else where
    return f"the code {value:.12g} in {len(pixels):,} cell{'s' * (len(pixels) > 1)} of {where}"


def _in_whole_row(axes: Axes, cells: Discounted) -> np.ndarray:
    """Mark the discounted cells whose row has so many outliers that it is named as a whole."""
    counts = np.bincount(cells.rows, ~cells.is_code)[cells.rows]
    return ~cells.is_code & (counts >= 3) & (counts > WHOLE_ROW * math.prod(axes.shape[1:]))
