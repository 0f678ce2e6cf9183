"""Between a user's DataFrame and the numbers that a model sees, with a column for each level."""

from __future__ import annotations

import numbers
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
import xarray as xr
from jax.sharding import Mesh

from ibpzoo.inference.runtime.devices import gathered_json
from ibpzoo.models.columns.column import Column, Level, spans
from ibpzoo.models.columns.inferring import MOST_LEVELS, Census
from ibpzoo.models.columns.orders import natural_order
from ibpzoo.system.errors import InputError

MOST_LISTED = 4096
"""A census lists at most this many values. Of a column with more numbers, it lists quantiles."""


def as_frame(X: Any, like: pd.DataFrame | None = None) -> pd.DataFrame:
    """Any table as a DataFrame. A plain array as wide as ``like`` takes its columns' names."""
    if isinstance(X, pd.DataFrame):
        return X
    if isinstance(X, str | bytes) or hasattr(X, "__fspath__"):
        raise TypeError("X is a file name. Load it first, with ibpzoo.read(path).")
    X = (
        X.toarray()
        if scipy.sparse.issparse(X)
        else np.array(X, object)
        if isinstance(X, list)
        else X
    )
    if np.ndim(X) != 2:
        raise InputError(
            f"Mixed() is for a table, but X has shape {np.shape(X)}. Give rows and columns, or "
            "use LinearGaussian()."
        )
    if isinstance(X, xr.DataArray):
        return X.to_pandas()
    names = like.columns if like is not None and like.shape[1] == np.shape(X)[1] else None
    return pd.DataFrame(X if isinstance(X, np.ndarray) else np.asarray(X), columns=names)


def has_text(X: Any) -> bool:
    """Whether X is a DataFrame with a column of words, or of more than two pandas categories.

    Text that all spells numbers does not count, unless a leading zero marks it as codes.
    """
    if not isinstance(X, pd.DataFrame):
        return False
    for j in (j for j, dtype in enumerate(X.dtypes) if dtype.kind not in "biufcMm"):
        cells = _plain(X.iloc[:, j])
        values = [cell for cell in cells.dropna().unique() if str(cell).lower() != "nan"]
        has_categories = isinstance(cells.dtype, pd.CategoricalDtype) and len(values) > 2
        if has_categories or any(isinstance(level, str) for level in levels_of(values)):
            return True
    return False


def is_missing(cells: pd.Series) -> np.ndarray:
    """Which cells are missing. In a nullable or an Arrow column, NaN is too, as well as NA."""
    if cells.dtype.kind == "f":
        return np.isnan(cells.to_numpy(float, na_value=np.nan))
    return cells.isna().to_numpy()


def name_of(label: Any) -> str | int:
    """A DataFrame's column label as an int or a string, which a file can hold."""
    return (
        int(label) if isinstance(label, int | np.integer) else str(label).removesuffix(" 00:00:00")
    )


def level_of(value: Any) -> Level:
    """A cell's value as a plain string, number or bool, which a file can hold.

    Text that spells a finite number becomes that number, and a whole number becomes an int.
    """
    if isinstance(value, pd.Interval):  # pandas turns whole ends into floats beside a NaN
        left = "[" if value.closed_left else "("
        right = "]" if value.closed_right else ")"
        return f"{left}{level_of(value.left)}, {level_of(value.right)}{right}"
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if isinstance(value, str):
        try:
            value = float(value) if np.isfinite(float(value)) else value
        except ValueError:
            return str(value)
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Number)
        or isinstance(value, complex)
    ):
        return value if isinstance(value, bool) else str(value)
    number = float(value)  # type: ignore[arg-type]
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def levels_of(values: Iterable[Any]) -> list[Level]:
    """A column's different values as plain levels, which are numbers if they all spell one.

    Beside a word, or a leading zero as in a postcode, text stays as it is spelled: 3.1 and 3.10 are
    then two codes.
    """
    values = list(values)
    levels = [level_of(value) for value in values]
    are_codes = any(isinstance(level, str) for level in levels) or any(
        isinstance(value, str) and re.fullmatch(r"0\d+", value) for value in values
    )
    pairs = zip(values, levels, strict=True)
    return [str(value) if isinstance(value, str) and are_codes else level for value, level in pairs]


def numbers_in(cells: pd.Series) -> np.ndarray | None:
    """A column as floats, or None if it holds anything but finite numbers or has categories."""
    if cells.dtype.kind in "bMmc" or isinstance(cells.dtype, pd.CategoricalDtype | pd.PeriodDtype):
        return None
    if cells.dtype.kind == "O" and has_text(cells.to_frame()):
        return None
    floats = pd.to_numeric(_plain(cells), errors="coerce").to_numpy(float, na_value=np.nan)
    return floats if np.isfinite(floats).sum() == (~is_missing(cells)).sum() else None


def census_of(cells: pd.Series, name: str | int) -> Census:
    """Count how often a column holds each value, over this process's rows alone.

    Words with a natural order, such as the answers of a scale, are listed in that order.
    """
    if cells.dtype.kind in "Mmc" or isinstance(cells.dtype, pd.PeriodDtype):
        return Census(name, "other", [], [], 0)
    if cells.dtype.kind in "iuf":
        known = cells[~is_missing(cells)].to_numpy(float)
        if np.isinf(known).any():
            raise InputError(
                f"X must be finite, but column {name!r} is not. Use NaN for a missing value."
            )
        values, counts = np.unique(known, return_counts=True)
        distinct = len(values)
        weight = 1.0
        if distinct > MOST_LISTED:
            at = np.linspace(1, len(known), MOST_LISTED)
            kept, counts = np.unique(np.searchsorted(counts.cumsum(), at), return_counts=True)
            values = values[kept]
            weight = len(known) / MOST_LISTED
        return Census(
            name, "number", [*map(level_of, values)], (weight * counts).tolist(), distinct
        )
    cells = _plain(cells)
    tally = Counter[Level]()
    ordered = getattr(cells.dtype, "ordered", False)
    counts = cells.value_counts(sort=False)
    counts = counts if ordered else counts[counts > 0]
    for level, count in zip(levels_of(counts.index), counts, strict=True):
        tally[level] += count
    has_words = any(isinstance(level, str) for level in tally)
    if not ordered and has_words and len(tally) <= MOST_LEVELS:
        level_called = {str(level): level for level in tally}
        if order := natural_order([*level_called]):
            ordered = True
            tally = Counter({level_called[word]: tally[level_called[word]] for word in order})
    is_text = has_words or isinstance(cells.dtype, pd.CategoricalDtype)
    return _listed(
        name, "ordered" if ordered else "text" if is_text else "number", tally, len(tally)
    )


def pooled(mesh: Mesh | None, own: list[Census]) -> list[Census]:
    """Merge each column's counts of values over all the processes of a ``mesh``.

    ``own`` is this process's census of each column. With one process, it is returned as it is.
    """
    if mesh is None or not mesh.is_multi_process:
        return own
    by_process = [[Census(*fields) for fields in other] for other in gathered_json(mesh, own)]
    if any(
        [census.name for census in other] != [census.name for census in own] for other in by_process
    ):
        raise InputError(
            "The processes differ in their columns. Give each its own rows of one table."
        )
    result = []
    for parts in zip(*by_process, strict=True):
        tally = Counter[Level]()
        for part in parts:
            tally.update(dict(zip(part.values, part.counts, strict=True)))
        form = max((part.form for part in parts), key=["number", "text", "ordered", "other"].index)
        unlisted = sum(part.distinct - len(part.values) for part in parts)
        result.append(_listed(parts[0].name, form, tally, len(tally) + unlisted))
    return result


def check_distinct(names: list[Any]) -> None:
    """Raise ``InputError`` if two of these column names are the same as text."""
    if twice := [name for name, count in Counter(map(str, names)).items() if count > 1]:
        raise InputError(f"Two columns are named {twice[0]!r}. Mixed() needs a name for each.")


def columns_in(frame: pd.DataFrame, table: tuple[Column, ...]) -> list[int]:
    """The index in ``frame`` of each column of a model's ``table``, matched by name.

    Columns that are only numbered are matched by position. A missing column raises ``InputError``.
    """
    names = [str(name_of(label)) for label in frame.columns]
    wanted = [str(column.name) for column in table]
    numbered = any(labels == [*map(str, range(len(labels)))] for labels in (names, wanted))
    if numbered and len(names) == len(wanted) and not set(names) & set(wanted):
        return list(range(len(names)))
    if lacking := [name for name in wanted if name not in names]:
        raise InputError(
            f"The rows lack {len(lacking)} of the model's {len(wanted)} columns: "
            f"{', '.join(map(repr, lacking[:5]))}. Add them, with NaN if they are unknown."
        )
    check_distinct([name for name in names if name in wanted])
    return [names.index(name) for name in wanted]


def encoded(frame: pd.DataFrame, table: tuple[Column, ...]) -> pd.DataFrame:
    """A user's DataFrame as the numbers that a model sees, with categories one-hot.

    ``table`` is the model's columns. A value that its column cannot have becomes NaN, with a
    warning.
    """
    parts = []
    strange = []
    for column, j in zip(table, columns_in(frame, table), strict=True):
        series = frame.iloc[:, j]
        if not column.levels and series.dtype.kind in "biuf":
            cells = series.to_numpy(float, na_value=np.nan)
        else:
            codes, values = pd.factorize(_plain(series))
            cells = np.array([*(_cell(column, value) for value in values), np.nan], float)[codes]
        cells = np.where(column.allows(cells), cells, np.nan)
        if (is_new := np.isnan(cells) & ~is_missing(series)).any():
            strange.append(
                f"{level_of(series[is_new].iloc[0])!r} in column {column.name!r} ({column.kind})"
            )
        cells = cells[:, None]
        is_categorical = column.kind == "categorical"
        parts.append(
            np.where(np.isnan(cells), np.nan, cells == column.cells) if is_categorical else cells
        )
    if strange:
        warnings.warn(
            f"This is new to the model, so it counts as missing: {'; '.join(strange[:5])}. "
            "To allow it, give the column's kind or levels to Mixed(columns=...), and fit again.",
            stacklevel=4,
        )
    names = [name for column in table for name in column.names]
    return pd.DataFrame(np.hstack(parts), frame.index, names)


def _cell(column: Column, value: Any) -> float:
    """The number that stands for a user's value in a column, or NaN if it has no such level."""
    level = level_of(value)
    if not column.levels:
        return np.nan if isinstance(level, str) else level
    # In a file of a few rows, a code such as 10001 may have been read as a number.
    spellings = value if isinstance(value, str) else level, level, str(level)
    places = (column.levels.index(spelling) for spelling in spellings if spelling in column.levels)
    return next((column.cells[place] for place in places), np.nan)


def filled(frame: pd.DataFrame, table: tuple[Column, ...], cells: np.ndarray) -> pd.DataFrame:
    """A copy of a user's DataFrame with its missing values filled in. All else stays as it is.

    Args:
        frame: the user's table.
        table: the model's columns.
        cells: (rows, latent values) of numbers to decode and fill with. A NaN fills nothing.
    """
    frame = frame.copy()
    for (column, span), j in zip(spans(table), columns_in(frame, table), strict=True):
        series = frame.iloc[:, j]
        if (missing := is_missing(series) & ~np.isnan(cells[:, span.start])).any():
            frame.isetitem(j, _with(series, missing, decoded(column, cells[missing, span])))
    return frame


def decoded(column: Column, cells: np.ndarray) -> np.ndarray:
    """One column's values in the user's terms, from its (rows, latent values) of cells.

    A column with levels gives the nearest level or the largest category. Counts, and columns that
    held only whole numbers, are rounded.
    """
    if not column.levels:
        return cells[:, 0].round() if column.whole or column.kind == "count" else cells[:, 0]
    closeness = cells if column.kind == "categorical" else -np.abs(cells - column.cells)
    return np.array(column.levels, object)[closeness.argmax(1)]


def _with(series: pd.Series, missing: np.ndarray, values: np.ndarray) -> pd.Series:
    """A copy of a pandas column with ``values`` put in the cells where ``missing`` is true.

    Each value is spelled as the column spells it, and the column keeps its dtype where it can.
    """
    categorical = isinstance(series.dtype, pd.CategoricalDtype)
    if series.dtype.kind in "biuf" and not any(isinstance(value, str) for value in values):
        values = values.astype(float).round() if series.dtype.kind in "iu" else values.astype(float)
        if series.dtype.kind in "iu":
            limits = np.iinfo(series.dtype.numpy_dtype)
            values = values.clip(limits.min, 0.999 * limits.max).round()
        result = (
            series.array.copy()
            if series.dtype.kind != "f" or hasattr(series.dtype, "numpy_dtype")
            else series.to_numpy(copy=True)
        )
        result[missing] = (
            pd.array(values).astype(series.dtype) if series.dtype.kind != "f" else values
        )
        return pd.Series(result, series.index)
    if isinstance(series.dtype, pd.ArrowDtype) and pa.types.is_dictionary(
        series.dtype.pyarrow_dtype
    ):
        filled_in = pa.array(_with(_plain(series), missing, values))
        return pd.Series(pd.arrays.ArrowExtensionArray(filled_in), series.index)
    spellings = series.cat.categories if categorical else _plain(series).dropna().unique()
    spelling_of = {level_of(spelling): spelling for spelling in spellings} | {
        spelling: spelling for spelling in spellings if isinstance(spelling, str)
    }
    worded = (
        any(isinstance(value, str) for value in spelling_of.values()) and series.dtype != object
    )
    levels = (value if isinstance(value, str) else level_of(value) for value in values)
    new = [spelling_of.get(level, str(level) if worded else level) for level in levels]
    dtype = object if series.dtype.kind in "biuf" else series.dtype
    if categorical and (
        more := [
            spelling for spelling in dict.fromkeys(new) if spelling not in spelling_of.values()
        ]
    ):
        dtype = series.cat.add_categories(more).dtype
    result = series.to_numpy(object, copy=True)
    result[missing] = pd.Series(new, dtype=object).to_numpy()
    return pd.Series(result, series.index, dtype)


def _plain(cells: pd.Series) -> pd.Series:
    """A pandas column in a form whose values can be counted.

    Arrow's categories become pandas', and a cell that holds a list, dictionary, set or array
    becomes its text.
    """
    if isinstance(cells.dtype, pd.ArrowDtype) and pa.types.is_dictionary(cells.dtype.pyarrow_dtype):
        return pd.Series(pa.chunked_array(pa.array(cells)).to_pandas().array, cells.index)
    if cells.dtype != object:
        return cells
    return cells.map(
        lambda cell: str(cell) if isinstance(cell, list | dict | set | np.ndarray) else cell
    ).astype(object)


def _listed(name: str | int, form: str, tally: Counter[Level], distinct: int) -> Census:
    """A column's ``Census``, from a tally of its values. They are sorted unless already ordered.

    Args:
        name: the column's name.
        form: "number", "text", "ordered" or "other". Text is cut to ``MOST_LISTED`` values, the
            last of which takes the counts of the rest.
        tally: how many cells hold each value.
        distinct: how many different values there are, with any that the tally lacks.
    """
    values = (
        list(tally)
        if form == "ordered"
        else sorted(tally, key=lambda value: (isinstance(value, str), value))
    )
    counts = [float(tally[value]) for value in values]
    if form == "text" and len(values) > MOST_LISTED:
        values = values[:MOST_LISTED]
        counts = [*counts[: MOST_LISTED - 1], sum(counts[MOST_LISTED - 1 :])]
    return Census(name, form, values, counts, distinct)
