"""Files whose columns have types: Parquet, Arrow, Stata, SPSS, SAS and ARFF.

A library unpacks each. We keep what it knows of the columns: their labels, and their order.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ibpzoo.io.reading.cells import Kind, classify, trimmed
from ibpzoo.io.reading.request import Request, Unreadable
from ibpzoo.io.reading.table import Levels, Table
from ibpzoo.io.reading.text import text_of
from ibpzoo.models.columns.inferring import SCALE
from ibpzoo.models.columns.orders import natural_order
from ibpzoo.system import memory

_NUMERIC = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal

_READSTAT = {
    ".sav": ("read_sav", "an SPSS file"),
    ".por": ("read_por", "an SPSS portable file"),
    ".sas7bdat": ("read_sas7bdat", "a SAS file"),
    ".xpt": ("read_xport", "a SAS transport file"),
}

CELL_BYTES = 64
"""What a cell of a statistical package's file takes while it is read."""


def read_typed(ask: Request, form: str) -> tuple[Table, pd.Index | None]:
    """Read a Parquet, Arrow, Stata, SPSS, SAS or ARFF file as a table.

    ``form`` is the format's usual suffix, such as ".dta". It returns the table, and the rows' names
    if pandas saved some, or else None.
    """
    if form in (".parquet", ".arrow"):
        return _read_arrow(ask, form == ".parquet")
    if form in _READSTAT:
        return _read_by_readstat(ask, *_READSTAT[form]), None
    return (_read_stata if form == ".dta" else _read_arff)(ask), None


def _read_arrow(ask: Request, is_parquet: bool) -> tuple[Table, pd.Index | None]:
    """Read a Parquet or Arrow file, keeping the levels and order of its categorical columns.

    It returns the table, and the rows' names if pandas saved an index, or else None.
    """
    with ask.opening("Parquet" if is_parquet else "Arrow"), ask.path.open("rb") as stream:
        if is_parquet:
            facts = pq.read_metadata(stream)
            groups = [facts.row_group(i) for i in range(facts.num_row_groups)]
            cells = sum(
                group.column(j).num_values for group in groups for j in range(group.num_columns)
            )
            _check_size(ask, cells, sum(group.total_byte_size for group in groups))
            stored = pq.ParquetFile(stream).read(use_threads=False)
        else:
            from pyarrow import dataset

            content = dataset.dataset(ask.path, format="arrow")
            _check_size(ask, content.count_rows() * len(content.schema))
            stored = content.to_table(use_threads=False)
        naming = (stored.schema.pandas_metadata or {}).get("index_columns", [])
        apart = [name for name in naming if isinstance(name, str)]
        index = stored.select(apart).to_pandas().index if apart else None
        if naming and not apart:  # a range is stored as its ends, and may be out of date
            index = pd.RangeIndex(*(naming[0][end] for end in ("start", "stop", "step")))
            named = len(index) == stored.num_rows and (index.start, index.step) != (0, 1)
            index = index if named else None
    stored = stored.drop_columns(apart)
    levels = {}
    described = (stored.schema.pandas_metadata or {}).get("columns", [])
    # Parquet keeps a categorical of numbers as plain numbers, and only pandas' own notes say so.
    noted = {
        entry["field_name"]: entry["metadata"]
        for entry in described
        if entry["pandas_type"] == "categorical"
    }
    for j, (name, column) in enumerate(zip(stored.column_names, stored.columns, strict=True)):
        if pa.types.is_dictionary(column.type) and column.type.ordered:
            in_order = column.unify_dictionaries().chunk(0).dictionary.to_pylist()
            levels[j] = Levels([*map(_as_text, in_order)], ordered=True)
        elif name in noted and not pa.types.is_string(
            getattr(column.type, "value_type", pa.null())
        ):
            values = sorted(set(column.to_pylist()) - {None})
            levels[j] = Levels([*map(_as_text, values)], noted[name]["ordered"])
    return _table(ask, stored, levels), index


def _read_stata(ask: Request) -> Table:
    """Read a Stata .dta file as a table, with its labelled codes as levels."""
    with ask.opening("a Stata file"):
        _check_size(ask, ask.path.stat().st_size // 2)
        options: Any = {"convert_categoricals": False, "iterator": True, "compression": None}
        with pd.read_stata(ask.path, **options) as reader:
            frame = reader.read()
            sets = reader.value_labels()
            # pandas has no public name for which set of labels each column uses.
            labels = dict(
                zip(frame.columns, (sets.get(name, {}) for name in reader._lbllist), strict=True)
            )
        return _labelled(ask, frame, labels, {})


def _read_by_readstat(ask: Request, function: str, kind: str) -> Table:
    """Read an SPSS or SAS file as a table. What the file declares to be missing is missing.

    Args:
        ask: the path and the options of the read.
        function: the name of pyreadstat's reader, such as "read_sav".
        kind: what messages call the file, such as "an SPSS file".
    """
    read = getattr(ask.library("pyreadstat", kind, "spss"), function)
    with ask.opening(kind):
        _check_size(ask, ask.path.stat().st_size // 2)
        options = {"encoding": ask.encoding} if ask.encoding else {}
        facts = read(str(ask.path), metadataonly=True, **options)[1]
        _check_size(ask, (facts.number_rows or 0) * facts.number_columns)
        frame, facts = read(str(ask.path), **options)
        return _labelled(ask, frame, facts.variable_value_labels, facts.variable_measure)


def _read_arff(ask: Request) -> Table:
    """Read Weka's ARFF file, dense or sparse, as a table.

    A nominal attribute of more than two values keeps its declared levels.
    """
    import arff

    with ask.opening("an ARFF file"), text_of(ask) as (lines, _):
        # The library knows no dates, which are text here anyway.
        dated = r"""(?i)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)date\b.*"""
        typed = (re.sub(dated, r"\1string", line.rstrip("\r\n")) for line in lines)
        content = arff.load(typed, return_type=arff.DENSE_GEN)
        (names, types) = zip(*content["attributes"], strict=True)
        rows = []
        free = memory.room()
        for row in content["data"]:
            rows.append(row)
            _check_size(ask, len(rows) * len(names), free=free)
    # Two values are as well taken as 0 and 1, or yes and no.
    nominal = {j: kind for j, kind in enumerate(types) if isinstance(kind, list) and len(kind) > 2}
    levels = {
        j: Levels(natural_order(words) or words, bool(natural_order(words)))
        for j, words in nominal.items()
    }
    return _table(ask, pa.Table.from_pandas(pd.DataFrame(rows, columns=names)), levels)


def _labelled(
    ask: Request,
    frame: pd.DataFrame,
    labels: Mapping[str, Mapping[Any, str]],
    measures: Mapping[str, str],
) -> Table:
    """Convert a statistical package's data to a table, using the labels of its codes as levels.

    A column whose codes all have labels holds those, in the order of the codes. One that is
    labelled only here and there keeps its numbers, and is ordinal if it is a short scale.

    Args:
        ask: the path and the options of the read.
        frame: the columns of codes or numbers, which are changed in place.
        labels: by column name, the label of each code.
        measures: by column name, the level of measurement, such as "nominal" or "ordinal".
    """
    levels = {}
    for j, name in enumerate(frame.columns):
        named = labels.get(name) or {}
        measure = measures.get(name, "unknown")
        codes = sorted(set(frame[name].dropna()) - {""})
        marked = ask.is_marked([named.get(code, "") for code in codes], np.array(codes))
        frame[name] = frame[name].mask(frame[name].isin(np.array(codes, object)[marked]))
        codes = [code for code, is_marked in zip(codes, marked, strict=True) if not is_marked]
        if ask.categories is False or not codes:
            continue
        if set(codes) <= set(named):
            frame[name] = frame[name].map(named)
            words = list(dict.fromkeys(named[code] for code in codes))
            # SPSS calls a column nominal until told otherwise, so a known scale overrules that.
            levels[j] = Levels(words, measure != "nominal" or natural_order(words) is not None)
        elif (named or measure == "ordinal") and _is_short_scale(np.array(codes)):
            is_nominal = measure == "nominal" and not named.keys() <= {codes[0], codes[-1]}
            levels[j] = Levels([*map(_as_text, codes)], not is_nominal)
    return _table(ask, pa.Table.from_pandas(frame, preserve_index=False), levels)


def _is_short_scale(codes: np.ndarray) -> bool:
    """Whether a column's codes are whole numbers within ``SCALE`` of each other, as ratings are."""
    return codes.dtype.kind in "iuf" and not (codes % 1).any() and np.ptp(codes) <= SCALE


def _check_size(ask: Request, cells: int, more: int = 0, free: float | None = None) -> None:
    """Refuse a table that would not fit in memory while it is read.

    Args:
        ask: the request, whose path the error names.
        cells: about how many cells the table has.
        more: the bytes that a Parquet file unpacks to. If given, each cell is counted as less.
        free: the bytes that are left, or None to ask the system.
    """
    job = f"Reading about {cells:,} cells from {ask.path}"
    needed = cells * (26 if more else CELL_BYTES) + more
    memory.require(needed, job, "Give fewer rows or columns.", free)


def _as_text(cell: Any) -> str:
    """A typed cell as text: "" if it is missing, and with no ".0" after a whole number."""
    if cell is None or cell != cell:
        return ""
    return repr(float(cell)).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _table(ask: Request, stored: pa.Table, levels: dict[int, Levels]) -> Table:
    """Convert an Arrow table to a ``Table``, with each cell's kind and value. It must not be empty.

    ``levels`` has the levels that the file states, by the column's position.
    """
    if not stored.num_rows or not stored.num_columns:
        raise Unreadable(f"{ask.path} is empty. Give a file with at least one row and column.")

    def written(j: int) -> list[str]:
        return [*map(_as_text, stored.column(int(j)).to_pylist())]

    kinds = np.empty(stored.shape, np.uint8)
    values = np.empty(stored.shape)
    for j, column in enumerate(stored.columns):
        if any(is_a(column.type) for is_a in _NUMERIC):
            values[:, j] = pc.cast(column, pa.float64(), safe=False).to_numpy()
            kinds[:, j] = np.where(np.isnan(values[:, j]), Kind.GAP, Kind.NUMBER)
        else:
            kinds[:, j], values[:, j] = classify(trimmed(written(j)), ask.markers, ask.not_missing)
            kinds[kinds[:, j] == Kind.GAP, j] = Kind.STATED_GAP
    numbers = ask.number(0) + np.arange(stored.num_rows)
    return Table(
        stored.column_names, True, kinds, values, written, numbers, levels=levels, marks_text=True
    )
