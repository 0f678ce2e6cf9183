"""Sparse matrices, which are handed on as DataFrames with sparse columns. Matrix Market's too."""

from __future__ import annotations

import dataclasses
import math
import re
from pathlib import Path
from typing import Any

import pandas as pd
import scipy.io
import scipy.sparse

from ibpzoo.data.observations import MOST_CELLS
from ibpzoo.io.reading.request import Reading, Request, Unreadable
from ibpzoo.io.reading.text import text_of, unpacked
from ibpzoo.system import memory

_MATRIX = re.compile(r"(.*)matrix\.mtx(\.gz)?")


def bytes_for(shape: tuple[int, ...]) -> int:
    """What a sparse matrix takes once read, besides its values. Only a large one stays sparse."""
    large = len(shape) == 2 and math.prod(shape) > MOST_CELLS
    return 8 * shape[0] + 2000 * shape[1] if large else 8 * math.prod(shape)


def loaded(matrix: Any) -> Any:
    """A matrix that has been checked, and made dense unless it is large."""
    if hasattr(matrix, "check_format"):
        matrix.check_format()
    large = matrix.ndim == 2 and math.prod(matrix.shape) > MOST_CELLS
    return frame_of(matrix) if large else matrix.toarray()


def frame_of(matrix: Any, index: Any = None, columns: Any = None) -> pd.DataFrame:
    """The matrix as a DataFrame whose unstored values are 0."""
    matrix = scipy.sparse.csc_array(matrix, dtype=float)
    matrix.sum_duplicates()
    frame = pd.DataFrame.sparse.from_spmatrix(matrix)
    # pandas 3.0 takes what is not stored as NaN, so each column is told that it is 0.
    arrays = [column.array.copy() for _, column in frame.items()]
    for array in arrays:
        array.fill_value = 0.0
    frame = pd.DataFrame(dict(enumerate(arrays)), frame.index if index is None else index)
    return frame.set_axis(pd.RangeIndex(matrix.shape[1]) if columns is None else columns, axis=1)


def matrix_in(folder: Path) -> Path | None:
    """The one matrix in a folder that 10x Genomics' software wrote, if that is what it is."""
    found = [file for file in folder.iterdir() if _MATRIX.fullmatch(file.name)]
    return found[0] if len(found) == 1 else None


def read_matrix_market(ask: Request) -> Reading:
    """The matrix. Beside 10x Genomics' lists of genes and cells, it has a row for each cell."""
    path = matrix_in(ask.path) if ask.path.is_dir() else ask.path
    ask = dataclasses.replace(ask, path=path or ask.path)
    with ask.opening("Matrix Market"), unpacked(ask) as (content, _):
        head = next(line for line in content if line.strip() and not line.startswith(b"%"))
        rows, columns, *stored = map(int, head.split())
        needed = 64 * (stored or [rows * columns])[0] + 8 * rows + 2000 * min(rows, columns)
        job = f"Reading a matrix of {rows:,} x {columns:,} from {ask.path}"
        memory.require(needed, job, "Give fewer rows or columns.")
        content.seek(0)
        matrix = scipy.io.mmread(content)
    if matrix.dtype.kind == "c":
        raise Unreadable(f"{ask.path} holds complex numbers. Save a real matrix.")
    genes, cells = _names(ask, "features", "genes"), _names(ask, "barcodes")
    if genes is None or cells is None:
        return Reading(frame_of(matrix), ["sparse"]) if stored else Reading(matrix, [])
    if (len(genes), len(cells)) != matrix.shape:
        raise Unreadable(
            f"{ask.path} is {rows:,} x {columns:,}, but beside it are {len(genes):,} genes and "
            f"{len(cells):,} barcodes. Put the three files of one sample in a folder of their own."
        )
    return Reading(frame_of(matrix.T, cells, genes), ["sparse", "a row for each barcode"])


def _names(ask: Request, *stems: str) -> list[str] | None:
    """Those in a list beside the matrix: a gene's symbol, or its id if two share the symbol."""
    match = _MATRIX.fullmatch(ask.path.name)
    names = [f"{match[1]}{stem}.tsv{end}" for stem in stems for end in ("", ".gz") if match]
    for path in filter(Path.is_file, map(ask.path.with_name, names)):
        own = dataclasses.replace(ask, path=path)
        with own.opening("a list of names"), text_of(own) as (lines, _):
            fields = [line.rstrip("\n").split("\t")[:2] for line in lines if line.strip()]
        shared = pd.Index([line[-1] for line in fields]).duplicated(keep=False)
        return [line[0 if twice else -1] for line, twice in zip(fields, shared, strict=True)]
    return None
