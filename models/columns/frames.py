"""Between a user's DataFrame and the numbers that a model sees, with a column for each level."""

from __future__ import annotations

import json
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

from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.models.columns.column import Column, Level, spans
from ibpzoo.models.columns.inferring import MOST_LEVELS, Census
from ibpzoo.models.columns.orders import natural_order
from ibpzoo.system.errors import InputError

MOST_LISTED = 4096
"""Of a column with more different values, a census lists as many quantiles."""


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
    """Whether it is a DataFrame with a column of categories, or of text that is not all numbers."""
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
    """A column's name, in a form that a file can hold."""
    return (
        int(label) if isinstance(label, int | np.integer) else str(label).removesuffix(" 00:00:00")
    )


def level_of(value: Any) -> Level:
    """The same for a level. Text that spells a number is that number."""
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
    """A column's different values as levels. They are numbers if they all spell one.

    Beside a word, or a leading zero as in a postcode, text stays as it is spelled: 3.1 and 3.10
    are then two codes.
    """
    values = list(values)
    levels = [level_of(value) for value in values]
    are_codes = any(isinstance(level, str) for level in levels) or any(
        isinstance(value, str) and re.fullmatch(r"0\d+", value) for value in values
    )
    pairs = zip(values, levels, strict=True)
    return [str(a) if isinstance(a, str) and are_codes else level for a, level in pairs]


def numbers_in(cells: pd.Series) -> np.ndarray | None:
    """A column as floats, or None if it holds anything but finite numbers or has categories."""
    if cells.dtype.kind in "bMmc" or isinstance(cells.dtype, pd.CategoricalDtype | pd.PeriodDtype):
        return None
    if cells.dtype.kind == "O" and has_text(cells.to_frame()):
        return None
    floats = pd.to_numeric(_plain(cells), errors="coerce").to_numpy(float, na_value=np.nan)
    return floats if np.isfinite(floats).sum() == (~is_missing(cells)).sum() else None


def census_of(cells: pd.Series, name: str | int) -> Census:
    """This process's count of a column's values."""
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
            tally = Counter({level_called[a]: tally[level_called[a]] for a in order})
    is_text = has_words or isinstance(cells.dtype, pd.CategoricalDtype)
    return _listed(
        name, "ordered" if ordered else "text" if is_text else "number", tally, len(tally)
    )


def pooled(mesh: Mesh | None, own: list[Census]) -> list[Census]:
    """The census of every process's rows."""
    if mesh is None or not mesh.is_multi_process:
        return own
    text = json.dumps(own).encode()
    text = text.ljust(gathered(mesh, len(text)).max())
    every = [
        [Census(*c) for c in json.loads(a.tobytes())]
        for a in gathered(mesh, np.frombuffer(text, "u1"))
    ]
    if any([c.name for c in other] != [c.name for c in own] for other in every):
        raise InputError(
            "The processes differ in their columns. Give each its own rows of one table."
        )
    result = []
    for parts in zip(*every, strict=True):
        tally = Counter[Level]()
        for part in parts:
            tally.update(dict(zip(part.values, part.counts, strict=True)))
        form = max((p.form for p in parts), key=["number", "text", "ordered", "other"].index)
        unlisted = sum(part.distinct - len(part.values) for part in parts)
        result.append(_listed(parts[0].name, form, tally, len(tally) + unlisted))
    return result


def check_distinct(names: list[Any]) -> None:
    """Refuse two columns of one name."""
    if twice := [name for name, count in Counter(map(str, names)).items() if count > 1]:
        raise InputError(f"Two columns are named {twice[0]!r}. Mixed() needs a name for each.")


def columns_in(frame: pd.DataFrame, table: tuple[Column, ...]) -> list[int]:
    """Where each column is. A frame whose columns are only numbered is matched by position."""
    names = [str(name_of(label)) for label in frame.columns]
    wanted = [str(column.name) for column in table]
    numbered = any(own == [*map(str, range(len(own)))] for own in (names, wanted))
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
    """The cells. A value that its column cannot have is a missing value, with a warning."""
    parts = []
    strange = []
    for column, j in zip(table, columns_in(frame, table), strict=True):
        given = frame.iloc[:, j]
        if not column.levels and given.dtype.kind in "biuf":
            cells = given.to_numpy(float, na_value=np.nan)
        else:
            codes, values = pd.factorize(_plain(given))
            cells = np.array([*(_cell(column, value) for value in values), np.nan], float)[codes]
        cells = np.where(column.allows(cells), cells, np.nan)
        if (odd := np.isnan(cells) & ~is_missing(given)).any():
            strange.append(
                f"{level_of(given[odd].iloc[0])!r} in column {column.name!r} ({column.kind})"
            )
        cells = cells[:, None]
        several = column.kind == "categorical"
        parts.append(np.where(np.isnan(cells), np.nan, cells == column.cells) if several else cells)
    if strange:
        warnings.warn(
            f"This is new to the model, so it counts as missing: {'; '.join(strange[:5])}. "
            "To allow it, give the column's kind or levels to Mixed(columns=...), and fit again.",
            stacklevel=4,
        )
    names = [name for column in table for name in column.names]
    return pd.DataFrame(np.hstack(parts), frame.index, names)


def _cell(column: Column, value: Any) -> float:
    """The cell that stands for a value, or NaN if the column has no such level."""
    level = level_of(value)
    if not column.levels:
        return np.nan if isinstance(level, str) else level
    # In a file of a few rows, a code such as 10001 may have been read as a number.
    spellings = value if isinstance(value, str) else level, level, str(level)
    found = (column.levels.index(spelling) for spelling in spellings if spelling in column.levels)
    return next((column.cells[place] for place in found), np.nan)


def filled(frame: pd.DataFrame, table: tuple[Column, ...], cells: np.ndarray) -> pd.DataFrame:
    """The frame with its missing values taken from any cells that are not NaN. All else stays."""
    frame = frame.copy()
    for (column, span), j in zip(spans(table), columns_in(frame, table), strict=True):
        given = frame.iloc[:, j]
        if (missing := is_missing(given) & ~np.isnan(cells[:, span.start])).any():
            frame.isetitem(j, _with(given, missing, decoded(column, cells[missing, span])))
    return frame


def decoded(column: Column, cells: np.ndarray) -> np.ndarray:
    """A column's numbers or levels, from its (rows, latent values) of cells."""
    if not column.levels:
        return cells[:, 0].round() if column.whole or column.kind == "count" else cells[:, 0]
    near = cells if column.kind == "categorical" else -np.abs(cells - column.cells)
    return np.array(column.levels, object)[near.argmax(1)]


def _with(given: pd.Series, missing: np.ndarray, values: np.ndarray) -> pd.Series:
    """The column with these values, each spelled as the column spells it."""
    categorical = isinstance(given.dtype, pd.CategoricalDtype)
    if given.dtype.kind in "biuf" and not any(isinstance(value, str) for value in values):
        values = values.astype(float).round() if given.dtype.kind in "iu" else values.astype(float)
        if given.dtype.kind in "iu":
            limits = np.iinfo(given.dtype.numpy_dtype)
            values = values.clip(limits.min, 0.999 * limits.max).round()
        result = (
            given.array.copy()
            if given.dtype.kind != "f" or hasattr(given.dtype, "numpy_dtype")
            else given.to_numpy(copy=True)
        )
        result[missing] = (
            pd.array(values).astype(given.dtype) if given.dtype.kind != "f" else values
        )
        return pd.Series(result, given.index)
    if isinstance(given.dtype, pd.ArrowDtype) and pa.types.is_dictionary(given.dtype.pyarrow_dtype):
        filled_in = pa.array(_with(_plain(given), missing, values))
        return pd.Series(pd.arrays.ArrowExtensionArray(filled_in), given.index)
    spellings = given.cat.categories if categorical else _plain(given).dropna().unique()
    own = {level_of(a): a for a in spellings} | {a: a for a in spellings if isinstance(a, str)}
    worded = any(isinstance(value, str) for value in own.values()) and given.dtype != object
    levels = (value if isinstance(value, str) else level_of(value) for value in values)
    new = [own.get(level, str(level) if worded else level) for level in levels]
    dtype = object if given.dtype.kind in "biuf" else given.dtype
    if categorical and (more := [a for a in dict.fromkeys(new) if a not in own.values()]):
        dtype = given.cat.add_categories(more).dtype
    result = given.to_numpy(object, copy=True)
    result[missing] = pd.Series(new, dtype=object).to_numpy()
    return pd.Series(result, given.index, dtype)


def _plain(cells: pd.Series) -> pd.Series:
    """A column with Arrow's categories as pandas', and a list or a dictionary as its text."""
    if isinstance(cells.dtype, pd.ArrowDtype) and pa.types.is_dictionary(cells.dtype.pyarrow_dtype):
        return pd.Series(pa.chunked_array(pa.array(cells)).to_pandas().array, cells.index)
    if cells.dtype != object:
        return cells
    return cells.map(
        lambda cell: str(cell) if isinstance(cell, list | dict | set | np.ndarray) else cell
    ).astype(object)


def _listed(name: str | int, form: str, tally: Counter[Level], distinct: int) -> Census:
    values = (
        list(tally) if form == "ordered" else sorted(tally, key=lambda a: (isinstance(a, str), a))
    )
    counts = [float(tally[value]) for value in values]
    if form == "text" and len(values) > MOST_LISTED:
        values = values[:MOST_LISTED]
        counts = [*counts[: MOST_LISTED - 1], sum(counts[MOST_LISTED - 1 :])]
    return Census(name, form, values, counts, distinct)
