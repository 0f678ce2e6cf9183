"""Files whose columns have types: Parquet, Stata, SPSS and ARFF. A library unpacks each."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ibpzoo.io.reading.cells import Kind, classify, trimmed
from ibpzoo.io.reading.request import Request, Unreadable
from ibpzoo.io.reading.table import Table
from ibpzoo.io.reading.text import text_of
from ibpzoo.system import memory

_NUMERIC = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal


def read_parquet(ask: Request) -> tuple[Table, pd.Index | None]:
    """The table, and the rows' names if pandas saved some."""
    with ask.opening("Parquet"), ask.path.open("rb") as stream:
        facts = pq.read_metadata(stream)
        groups = (facts.row_group(i) for i in range(facts.num_row_groups))
        needed = sum(
            group.total_byte_size
            + 26 * sum(group.column(j).num_values for j in range(group.num_columns))
            for group in groups
        )
        job = f"Reading {facts.num_rows:,} rows of {facts.num_columns:,} columns from {ask.path}"
        memory.require(needed, job, "Give fewer rows or columns.")
        stored = pq.ParquetFile(stream).read(use_threads=False)
        naming = (stored.schema.pandas_metadata or {}).get("index_columns", [])
        apart = [name for name in naming if isinstance(name, str)]
        index = stored.select(apart).to_pandas().index if apart else None
        if naming and not apart:  # a range is stored as its ends, and may be out of date
            index = pd.RangeIndex(*(naming[0][end] for end in ("start", "stop", "step")))
            named = len(index) == stored.num_rows and (index.start, index.step) != (0, 1)
            index = index if named else None
    return _table(ask, stored.drop_columns(apart)), index


def read_stata(ask: Request) -> tuple[Table, None]:
    """The table. A value that has a label is that label under ``categories``, or else its code."""
    with ask.opening("a Stata file"):
        _check_size(ask)
        frame = pd.read_stata(ask.path, convert_categoricals=ask.categories, compression=None)
        return _from_frame(ask, frame), None


def read_spss(ask: Request) -> tuple[Table, None]:
    """As ``read_stata``. What the file declares to be missing is missing."""
    try:
        import pyreadstat
    except ImportError as error:
        raise Unreadable(
            f"{ask.path} is an SPSS file. To read it, install the extra 'spss', or pyreadstat."
        ) from error
    with ask.opening("an SPSS file"):
        _check_size(ask)
        options: Any = {"apply_value_formats": ask.categories, "encoding": ask.encoding}
        return _from_frame(ask, pyreadstat.read_sav(str(ask.path), **options)[0]), None


def read_arff(ask: Request) -> tuple[Table, None]:
    """Weka's table, dense or sparse."""
    import arff

    with ask.opening("an ARFF file"), text_of(ask) as (lines, _):
        # The library knows no dates, which are text here anyway.
        typed = (re.sub(r"(?i)^(\s*@attribute\s.*\s)date(\s.*)?$", r"\1string", a) for a in lines)
        content = arff.load(typed, return_type=arff.DENSE_GEN)
        names, rows, free = [name for name, _ in content["attributes"]], [], memory.room()
        for row in content["data"]:
            rows.append(row)
            job = f"Reading {len(rows):,} rows of {len(names):,} columns from {ask.path}"
            memory.require(64 * len(rows) * len(names), job, "Give fewer rows or columns.", free)
        return _from_frame(ask, pd.DataFrame(rows, columns=names)), None


def _check_size(ask: Request) -> None:
    """A value may take one byte in the file, and takes some tens while it is read."""
    memory.require(32 * ask.path.stat().st_size, f"Reading {ask.path}", "Give fewer rows.")


def _from_frame(ask: Request, frame: pd.DataFrame) -> Table:
    labelled = {  # a column's codes need not all have labels
        name: frame[name].cat.rename_categories(str) for name in frame.select_dtypes("category")
    }
    return _table(ask, pa.Table.from_pandas(frame.assign(**labelled), preserve_index=False))


def _table(ask: Request, stored: pa.Table) -> Table:
    if not stored.num_rows or not stored.num_columns:
        raise Unreadable(f"{ask.path} is empty. Give a file with at least one row and column.")

    def text(j: int) -> list[str]:
        return ["" if cell is None else str(cell) for cell in stored.column(int(j)).to_pylist()]

    kinds, values = np.empty(stored.shape, np.uint8), np.empty(stored.shape)
    for j, column in enumerate(stored.columns):
        if any(is_a(column.type) for is_a in _NUMERIC):
            values[:, j] = pc.cast(column, pa.float64(), safe=False).to_numpy()
            kinds[:, j] = np.where(np.isnan(values[:, j]), Kind.GAP, Kind.NUMBER)
        else:
            kinds[:, j], values[:, j] = classify(trimmed(text(j)), ask.markers)
    numbers = ask.number(0) + np.arange(stored.num_rows)
    return Table(stored.column_names, True, kinds, values, text, numbers)
