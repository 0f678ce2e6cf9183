"""Parquet files: from typed columns to a table of cells."""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .. import memory
from .cells import Kind, classify, trimmed
from .request import Request, Unreadable
from .table import Table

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
        stored = stored.drop_columns(apart)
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
            kinds[:, j], values[:, j] = classify(trimmed(text(j)))
    numbers = ask.number(0) + np.arange(stored.num_rows)
    return Table(stored.column_names, True, kinds, values, text, numbers), index
