"""MATLAB files: version 7.3 is HDF5, and SciPy reads the earlier ones."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from ibpzoo.io import hdf
from ibpzoo.io.reading import sparse
from ibpzoo.io.reading.request import Request
from ibpzoo.io.reading.variables import Variable

_ARRAYS = {"double", "single", "logical", "sparse", "cell", "char"}
_ARRAYS |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}


@contextlib.contextmanager
def matlab_variables(ask: Request) -> Iterator[dict[str, Variable]]:
    """Open a MATLAB file, and yield its variables by name, not yet loaded.

    Each has the shape that MATLAB shows. A cell array of text may name an axis.
    """
    with ask.opening("a MATLAB file"):
        if h5py.is_hdf5(ask.path):
            with ask.path.open("rb") as stream, h5py.File(stream) as file:
                names = [name for name in file if not name.startswith("#")]
                yield {name: _modern(hdf.member(file, name)) for name in names}
        else:
            with ask.path.open("rb") as stream:
                yield {
                    name: _variable(shape, kind, functools.partial(_classic, stream, name))
                    for name, shape, kind in scipy.io.whosmat(stream)
                    if not name.startswith("__")
                }


def _variable(shape: tuple[int, ...], kind: str, load: Any) -> Variable:
    """Describe a MATLAB variable without loading it: its size, and why it is unusable, if it is.

    Args:
        shape: its shape, as MATLAB shows it.
        kind: its MATLAB class, such as "double", "cell" or "sparse". Only arrays can be loaded.
        load: a function of no arguments that loads it.
    """
    fault = (
        f"is a MATLAB {kind}, and not an array. Save the array by itself, as "
        "save(file, '-struct', name) does for a struct's fields, or table2array for a table."
    )
    size = math.prod(map(int, shape)) * (200 if kind == "cell" else 8)
    size = sparse.bytes_for(tuple(map(int, shape))) if kind == "sparse" else size
    return Variable(shape, size, load, kind == "cell", fault * (kind not in _ARRAYS))


def _classic(stream: Any, name: str) -> Any:
    """Load one variable from an open MATLAB file of a version before 7.3.

    A cell array becomes an array of strings, and a sparse matrix is made dense unless it is large.
    """
    stream.seek(0)
    values = scipy.io.loadmat(stream, variable_names=[name])[name]
    if scipy.sparse.issparse(values):
        return sparse.loaded(values)
    if values.dtype == object:
        return np.vectorize(_text, otypes=[object])(values)
    return np.strings.rstrip(values) if values.dtype.kind == "U" else values


def _text(cell: Any) -> str:
    """The one string or number in a cell of a MATLAB cell array, as text, or else ""."""
    single = isinstance(cell, np.ndarray) and cell.size == 1 and cell.dtype.kind in "Ubiuf"
    return str(cell.item()) if single else ""


def _modern(node: Any) -> Variable:
    """Describe the variable at an HDF5 node of a MATLAB 7.3 file, without loading it."""
    kind = np.asarray(node.attrs.get("MATLAB_class", "object")).astype(str).item()
    if "MATLAB_sparse" in node.attrs:
        shape = int(node.attrs["MATLAB_sparse"]), len(hdf.member(node, "jc")) - 1
        variable = _variable(shape, "sparse", functools.partial(_sparse, node, shape))
        return variable._replace(
            size=variable.size + sum(part.nbytes for part in hdf.datasets(node))
        )
    if isinstance(node, h5py.Group):
        return _variable((1, 1), "struct", None)
    shape = (0, 0) if "MATLAB_empty" in node.attrs else node.shape[::-1]
    return _variable(shape, kind, functools.partial(_dense, node))


def _dense(node: Any) -> np.ndarray:
    """Load a dense array, text or a cell array from an HDF5 dataset of a MATLAB 7.3 file.

    HDF5 holds the axes in reverse, text as UTF-16, and cells as references. Cells become strings.
    """
    if "MATLAB_empty" in node.attrs:
        return np.empty((0, 0))
    values = next(hdf.datasets(node))[()].T
    if node.attrs.get("MATLAB_class") in (b"char", "char"):
        lines = values.astype("<u2")
        return np.array([line.tobytes().decode("utf-16-le").rstrip() for line in lines])
    if values.dtype != object:
        return values

    def cell(reference: Any) -> str:
        inner = node.file[reference]
        plain = isinstance(inner, h5py.Dataset) and inner.dtype != object and inner.size < 2**16
        return _text(_dense(inner)) if plain else ""

    return np.vectorize(cell, otypes=[object])(values)


def _sparse(group: Any, shape: tuple[int, int]) -> Any:
    """Load a sparse matrix from an HDF5 group of a MATLAB 7.3 file. It is made dense if small."""
    if "data" not in group:
        return sparse.loaded(scipy.sparse.csc_array(shape))
    parts = group["data"][()], group["ir"][()].astype(np.int64), group["jc"][()].astype(np.int64)
    return sparse.loaded(scipy.sparse.csc_array(parts, shape))
