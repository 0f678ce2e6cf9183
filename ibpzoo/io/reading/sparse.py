"""Sparse matrices, which are handed on as DataFrames with sparse columns. Matrix Market's too."""

from __future__ import annotations

import math
from typing import Any

import pandas as pd
import scipy.io
import scipy.sparse

from ibpzoo.data.observations import MOST_CELLS
from ibpzoo.io.reading.request import Request, Unreadable
from ibpzoo.io.reading.text import unpacked
from ibpzoo.system import memory


def bytes_for(shape: tuple[int, ...]) -> int:
    """Estimate the bytes that a sparse matrix of this shape takes once read, besides its values.

    Only a large one stays sparse, so a small one is counted as dense.
    """
    large = len(shape) == 2 and math.prod(shape) > MOST_CELLS
    return 8 * shape[0] + 2000 * shape[1] if large else 8 * math.prod(shape)


def loaded(matrix: Any) -> Any:
    """Check a SciPy sparse matrix, and return it as a dense array or, if large, a sparse frame."""
    if hasattr(matrix, "check_format"):
        matrix.check_format()
    large = matrix.ndim == 2 and math.prod(matrix.shape) > MOST_CELLS
    return frame_of(matrix) if large else matrix.toarray()


def frame_of(matrix: Any, index: Any = None, columns: Any = None) -> pd.DataFrame:
    """Convert a matrix to a DataFrame of sparse float columns, whose unstored values are 0.

    ``index`` and ``columns`` name its rows and columns, which are otherwise numbered from 0.
    """
    matrix = scipy.sparse.csc_array(matrix, dtype=float)
    matrix.sum_duplicates()
    frame = pd.DataFrame.sparse.from_spmatrix(matrix)
    # pandas 3.0 takes what is not stored as NaN, so each column is told that it is 0.
    arrays = [column.array.copy() for _, column in frame.items()]
    for array in arrays:
        array.fill_value = 0.0
    frame = pd.DataFrame(dict(enumerate(arrays)), frame.index if index is None else index)
    return frame.set_axis(pd.RangeIndex(matrix.shape[1]) if columns is None else columns, axis=1)


def read_matrix_market(ask: Request) -> Any:
    """Read a Matrix Market file, gzipped or not, after checking that it fits in memory.

    The result is a SciPy sparse matrix, or a dense array if the file lists every value.
    """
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
    return matrix
