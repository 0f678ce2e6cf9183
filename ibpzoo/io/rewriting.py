"""A user's table written back whole, with its missing cells filled and every other as it was."""

from __future__ import annotations

import csv
import io
import itertools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ibpzoo.io.formulas import guarded, unguarded
from ibpzoo.io.reading.cells import MISSING_WORDS, Kind
from ibpzoo.io.reading.table import Source, Table
from ibpzoo.io.writing import shortest
from ibpzoo.system.files import replacing


class _Bare(str):
    """The text of a number or a missing value, which is written to CSV without quotes.

    The csv module quotes nothing that has ``__float__``.
    """

    def __float__(self) -> float:
        return np.nan


def rewrite(path: Path, source: Source, data: Any, filled: Any, draws: int | None) -> None:
    """Write a user's table back as CSV, with its missing cells filled by ``Fit.impute``.

    Args:
        path: where to write.
        source: the file's cells.
        data: what was read from them, with NaN where a cell is missing.
        filled: that data completed, or so many ``draws`` of it.
        draws: if it is given, each copy's lines start with its ``draw`` and their ``row``.
    """
    table = source.table
    original = pd.DataFrame(data)
    copies = np.asarray(filled, object).reshape(draws or 1, *original.shape)
    missing = original.isna().to_numpy()
    is_numeric = [dtype.kind in "biuf" for dtype in original.dtypes]
    columns = [_as_written(table, j) for j in range(len(table.names))]
    for place, j in enumerate(source.columns):
        if is_numeric[place]:
            _with_points(columns[j], table.kinds[:, j], table.values[:, j])
        else:  # a level may be spelled as a missing value is
            spelled = ~missing[:, place] & (table.kinds[:, j] <= Kind.GAP)
            columns[j][spelled] = ["".join(cell) for cell in columns[j][spelled]]
    names, first_columns = _first_columns(source, original.index, draws)
    shown = [j for j in range(len(columns)) if not (draws and j == source.naming)]
    names += [table.names[j] if table.header or not draws else str(j) for j in shown]

    with replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        quoting: Any = (
            csv.QUOTE_NONNUMERIC if _needs_quotes(names, columns, copies) else csv.QUOTE_MINIMAL
        )
        writer = csv.writer(text, quoting=quoting, lineterminator="\n")
        if table.header or draws:
            writer.writerow(map(guarded, names))
        for draw, copy in enumerate(copies):
            for place, j in enumerate(source.columns):
                if (rows := missing[:, place] & ~pd.isna(copy[:, place])).any():
                    columns[j][rows] = _spelled(table, j, copy[rows, place], is_numeric[place])
            numbering = [[draw] * len(original)] if draws else []
            writer.writerows(
                zip(*numbering, *first_columns, *(columns[j] for j in shown), strict=True)
            )
        text.detach()


def _as_written(table: Table, j: int) -> np.ndarray:
    """The cells of column ``j`` as the file wrote them, ready to be written to CSV again.

    Numbers and missing values are marked to go without quotes. Text gets an apostrophe if a
    spreadsheet would run it as a formula.
    """
    cells = np.empty(len(table.kinds), object)
    kinds = table.kinds[:, j]
    is_bare = (kinds == Kind.EMPTY) | (kinds == Kind.GAP) | (kinds >= Kind.PADDED)
    cells[:] = [
        _Bare(text) if bare and not set(text) & set(',"\r\n') else _guarded(text, bare)
        for text, bare in zip(table.written(j), is_bare, strict=True)
    ]
    return cells


def _guarded(text: str, is_number: bool) -> str:
    """Escape a cell's text so that a spreadsheet will not run it, without escaping it twice.

    ``is_number`` says that it is a number or a missing value, which is returned unchanged.
    """
    return text if is_number else guarded(unguarded(text))


def _with_points(cells: np.ndarray, kinds: np.ndarray, values: np.ndarray) -> None:
    """Rewrite in plain form, in place, any number that had a decimal comma or groups of digits.

    Args:
        cells: one column's text, which is changed.
        kinds: each cell's ``Kind``.
        values: the number that each cell was read as.
    """
    plain = pd.to_numeric(pd.Series([*map(str, cells)], dtype=object), errors="coerce")
    differs = (kinds >= Kind.PADDED) & ~np.isclose(plain.to_numpy(float), values, 1e-9, 0)
    cells[differs] = [_Bare(shortest(value)) for value in values[differs].tolist()]


def _spelled(table: Table, j: int, values: np.ndarray, is_numeric: bool) -> list[str]:
    """Format imputed values as CSV cells, with 1 and 0 as the column's own yes and no, if any.

    Args:
        table: the file's cells.
        j: the position of the column in that table.
        values: the values that fill its missing cells.
        is_numeric: whether it was read as numbers. If not, its text is escaped against formulas.
    """
    if not is_numeric:
        return [guarded(value) if isinstance(value, str) else shortest(value) for value in values]
    is_truth = table.kinds[:, j] == Kind.TRUTH
    words = np.array(table.text(j), object)[is_truth] if is_truth.any() else ()
    word_for = dict(zip(table.values[is_truth, j].tolist(), words, strict=True))
    return [word_for.get(value) or _Bare(shortest(value)) for value in values]


def _first_columns(
    source: Source, rows: pd.Index, draws: int | None
) -> tuple[list[str], list[Any]]:
    """The columns that name the rows of a rewritten table, which go before its own columns.

    Args:
        source: the file's table, with any row names that it keeps apart from its columns.
        rows: the data's index, which names the rows if there are several copies.
        draws: how many completed copies are written, or None for a single table.

    Returns:
        The headers, and a list of cells for each column. With ``draws`` the headers are "draw" and
            "row", but the caller adds the cells of "draw".
    """
    if draws:
        return ["draw", "row"], [[guarded(name) for name in rows]]
    if (index := source.row_names) is None:
        return [], []
    levels = [[guarded(name) for name in index.get_level_values(i)] for i in range(index.nlevels)]
    return ["" if name is None else str(name) for name in index.names], levels


def _needs_quotes(names: list[str], columns: list[np.ndarray], copies: np.ndarray) -> bool:
    """Whether a CSV must quote all text, as some has a carriage return or would read as missing.

    Args:
        names: the header's cells.
        columns: each column's original cells.
        copies: (draws, rows, columns), the completed data.
    """
    texts = {cell for cell in itertools.chain(names, *columns) if type(cell) is str}
    texts |= {cell for cell in copies.flat if isinstance(cell, str)}
    return any("\r" in text or text.strip().lower() in MISSING_WORDS for text in texts)
