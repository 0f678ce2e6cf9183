"""From what users pass as X to one checked, labelled array."""

from __future__ import annotations

import hashlib
import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from ibpzoo.inference.data.tiling import blocks
from ibpzoo.models.likelihoods.likelihood import Fault, Likelihood
from ibpzoo.system import memory
from ibpzoo.system.errors import InputError

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
"""The characters that a file's labels cannot hold: NUL and lone surrogates."""

_ITEM_DIMS = {1: ("column",), 2: ("y", "x"), 3: ("y", "x", "channel")}
"""The default names of a row's dimensions, by how many it has."""

LARGEST = 3e38
"""The largest magnitude allowed in X, as draws are kept in float32, in the data's units."""

MOST_CELLS = 2**25
"""Larger data is neither copied for a fit nor saved with it. A fingerprint stands for it."""

SET_ASIDE = "ibpzoo_set_aside"
"""The key in ``attrs`` under which ``read`` says what it left out of a file."""

READING = "ibpzoo_reading"
"""The key in ``attrs`` for how ``read`` read a file, which the command repeats for new rows."""

_TAKEN = {
    *("chain", "draw", "feature", "stick", "slot", "X", "Z", "R", "features", "codes", "offset"),
    *("alpha", "breaks", "sticks", "noise", "feature_scale", "efficacy", "leak", "density"),
    *("n_active", "log_joint", "aligned_features", "shift", "flip"),
}
"""Names that results use themselves, and so that a user's dimensions cannot keep."""


class Axes(NamedTuple):
    """The data's shape, and the names that come through to the results.

    Attributes:
        shape: the data's shape, rows first.
        dims: the name of each dimension.
        coords: by dimension, any labels that it has, in a form that a netCDF file can hold.
    """

    shape: tuple[int, ...]
    dims: tuple[str, ...]
    coords: dict[str, np.ndarray]
    kind: str = "array"
    """What the data came as: "DataFrame", "DataArray", or any other "array"."""
    one: int = 1
    """What a 1 came as: 255 for binary images that were saved so."""
    indexes: Mapping[str, pd.Index] = {}
    """By dimension, each of the user's indexes that ``coords`` does not give back as it was."""
    set_aside: str = ""
    """A line for each part of the data's file that was left out, with the reason."""
    reading: Mapping[str, Any] = {}
    """How the data's file was read. The command reads new rows in the same way."""
    table: pd.DataFrame | None = None
    """A mixed table as it was given. The other fields have a column for each level."""
    anonymous: bool = False
    """Whether the rows' names and values were left out. Any ``table`` then has no rows."""
    samples: str = ""
    """The kind of container, if the one row came as a recording with its samples first."""

    @classmethod
    def plain(cls, shape: tuple[int, ...]) -> Axes:
        """The axes of unlabelled data of this shape, with the default names for its dimensions."""
        return cls(shape, ("row", *_ITEM_DIMS[len(shape) - 1]), {})

    def feature_dims(self, transformed: bool) -> tuple[str, ...]:
        """The names of one feature's dimensions, which are by default those of a row.

        A ``transformed`` feature's pixels are not the row's, so its spatial dimensions get the
        prefix ``feature_``.
        """
        return tuple(
            f"feature_{dim}" if transformed and axis < 2 else dim
            for axis, dim in enumerate(self.dims[1:])
        )

    def label(self, values: np.ndarray, dims: tuple[str, ...], name: str) -> xr.DataArray:
        """``values`` as a DataArray, with whichever of the data's labels its ``dims`` have.

        The labels are in the form that a netCDF file can hold.
        """
        coords = {dim: labels for dim, labels in self.coords.items() if dim in dims}
        return xr.DataArray(values, dims=dims, coords=coords, name=name)

    def index(self, dim: str) -> Any:  # type: ignore[override]
        """A dimension's labels as the user gave them, or None if it has none."""
        return self.indexes.get(dim, self.coords.get(dim))

    def result(self, values: np.ndarray, dims: tuple[str, ...], name: str) -> xr.DataArray:
        """``values`` as a DataArray for the user, labelled along ``dims`` as their data was.

        It includes labels that a netCDF file could not hold, such as periods or a MultiIndex.
        """
        array = self.label(values, dims, name)
        for dim, index in self.indexes.items():
            if dim not in dims or index.equals(pd.Index(self.coords[dim])):
                continue
            if isinstance(index, pd.MultiIndex):
                names = {level for level in index.names if isinstance(level, str)} - {
                    *array.coords,
                    *dims,
                    name,
                }
                index = index.copy(
                    names=index.names if len(names) == index.nlevels else [None] * index.nlevels
                )
                array = array.assign_coords(xr.Coordinates.from_pandas_multiindex(index, dim))
            else:
                array = array.assign_coords({dim: index.rename(dim)})
        return array

    def place(self, index: tuple[int, ...]) -> str:
        """Words for the cell at ``index``, in the user's labels, such as "row 2, column 5"."""
        names = [
            repr(self.coords[dim][i : i + 1].tolist()[0]) if dim in self.coords else str(i)
            for dim, i in zip(self.dims, index, strict=True)
        ]
        if len(index) == 2:
            return f"row {names[0]}, column {names[1]}"
        return f"row {names[0]}, pixel ({', '.join(names[1:])})"


def observe(
    X: Any,
    likelihood: Likelihood | None,
    taken: tuple[str, ...] = (),
    item: tuple[int, ...] | None = None,
    borrow: bool = False,
) -> tuple[Any, Axes]:
    """Check the user's data X and copy it as floats, or raise an error that names the fault.

    Data of only 0 and 255 becomes 0 and 1, unless the likelihood is not for binary data.

    Args:
        X: an array, DataFrame, DataArray or SciPy sparse matrix, with rows on axis 0.
        likelihood: the likelihood that every value must suit, or None if it is not yet chosen.
        taken: names, beyond those of every model, that X's dimensions cannot keep.
        item: the shape that each row must have, if these are new rows for a fit.
        borrow: whether to leave large floats uncopied, and a large sparse matrix as a CSR array.

    Returns:
        The values, with NaN where missing, and their shape and names.
    """
    borrow = borrow and is_large(X)
    sparse = borrow and is_sparse(X)
    dtypes = set(X.dtypes) if isinstance(X, pd.DataFrame) else {getattr(X, "dtype", None)}
    borrow = borrow and dtypes in ({np.dtype("f4")}, {np.dtype("f8")})
    if (shape := getattr(X, "shape", ())) and not (borrow or sparse):
        wide = getattr(getattr(X, "dtype", None), "itemsize", 8) > 4
        job = f"Taking in X, of shape {tuple(shape)},"
        memory.require(math.prod(shape) * (8 if wide else 4), job, "Give fewer rows or columns.")
    values = _as_csr(X) if sparse else _as_array(X)
    if item is not None and values.shape[1:] != item:
        remedy = "Use X[None] for one item." if values.shape == item else "Put rows on axis 0."
        raise InputError(
            f"X has shape {values.shape}, but the fit is of items with shape {item}, so it needs "
            f"({', '.join(map(str, ('rows', *item)))}). {remedy}"
        )
    if not 2 <= values.ndim <= 4:
        hint = (
            "For a recording, use fit(X) with no model. X[:, None] makes one column. "
            if values.ndim == 1
            else ""
        )
        raise InputError(
            f"X has shape {values.shape}. {hint}It needs rows on axis 0, and two axes (a table "
            "or signals), three (images) or four (colour images)."
        )
    if 0 in values.shape:
        empty = "rows" if values.shape[0] == 0 else "columns"
        raise InputError(f"X has no {empty}: its shape is {values.shape}. Give at least one.")
    axes = _axes(X, values.shape, _TAKEN.union(taken))
    values = values if borrow or sparse else _as_floats(values, axes)
    rule = "X must be finite"
    remedy = "Use NaN for a missing value."
    _check(values, axes, lambda block: Fault(np.isinf(block), rule, remedy))
    if values.dtype != np.float32:
        rule = f"X must lie within ±{LARGEST:.0e}"
        remedy = "Divide it by a power of ten."
        _check(values, axes, lambda block: Fault(np.abs(block) > LARGEST, rule, remedy))
    counts = np.array([1, 1, 0]) * (math.prod(values.shape) - values.size)  # those not stored
    for _, block in blocks(values.data if sparse else values):
        counts += [np.count_nonzero(mask) for mask in (block == block, block == 0, block == 255)]
    known, zeros, whites = counts
    if item is None and not known:
        raise InputError("Every value of X is missing (NaN), so there is nothing to fit.")
    if (likelihood is None or likelihood.binary) and whites and zeros + whites == known:
        values = values / 255
        axes = axes._replace(one=255)
    if likelihood is not None:
        _check(values, axes, likelihood.fault)
    return values, axes


def _check(values: Any, axes: Axes, fault_in: Callable[[np.ndarray], Fault | None]) -> None:
    """Raise an error that names the first known cell of ``values`` that breaks a rule.

    ``fault_in`` takes a block of values, and gives its bad cells with the rule and the remedy, or
    None if there is no rule. Sparse data is made dense only to name the cell.
    """
    if scipy.sparse.issparse(values):
        stored = np.append(values.data, np.zeros(1, values.dtype))
        if not (fault := fault_in(stored)) or not (fault.cells & ~np.isnan(stored)).any():
            return
    for rows, block in blocks(values):
        if not (fault := fault_in(block)):
            break
        _refuse(fault.cells & ~np.isnan(block), block, axes, fault.rule, fault.remedy, rows.start)


def is_sparse(X: Any) -> bool:
    """Whether X is a SciPy sparse matrix, or a DataFrame of sparse columns that are mostly 0."""
    if not isinstance(X, pd.DataFrame):
        return scipy.sparse.issparse(X)
    dtypes = set(X.dtypes)
    return bool(dtypes) and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes)


def stored_values(X: Any) -> int | None:
    """How many values sparse data holds, or None if it is dense."""
    if not is_sparse(X):
        return None
    return round(X.sparse.density * X.size) if isinstance(X, pd.DataFrame) else X.nnz


def is_large(X: Any) -> bool:
    """Whether data has more than ``MOST_CELLS``, zeros included."""
    return math.prod(getattr(X, "shape", ())) > MOST_CELLS


def fingerprint(values: Any) -> str:
    """A SHA-256 digest of checked data's shape and values, which tells it from any other data."""
    digest = hashlib.sha256(repr(values.shape).encode())
    for _, rows in blocks(values):
        digest.update(np.where(np.isnan(rows), np.inf, rows + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()


def _as_csr(X: Any) -> Any:
    """A sparse matrix or sparse DataFrame as a CSR array of floats, with no duplicate entries."""
    X = X.sparse.to_coo() if isinstance(X, pd.DataFrame) else X
    if X.dtype.kind not in "biuf":
        raise InputError(f"X must hold real numbers, not {X.dtype}. Convert it first.")
    matrix = scipy.sparse.csr_array(X, dtype=np.result_type(X.dtype, np.float32))
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _as_array(X: Any) -> np.ndarray:
    """The user's data as a dense NumPy array, with NaN in any masked cells.

    A file name, an xarray Dataset and ragged rows are refused, each with its remedy.
    """
    if scipy.sparse.issparse(X):
        return np.asarray(X.toarray())
    if isinstance(X, xr.Dataset):
        raise TypeError("X is an xarray Dataset. Pass one of its variables, such as data['X'].")
    if isinstance(X, str | bytes) or hasattr(X, "__fspath__"):
        raise TypeError("X is a file name. Load the data first, with ibpzoo.read(path).")
    if isinstance(X, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(X), np.nan, X.data)
    try:
        return np.asarray(X)
    except ValueError as error:
        shapes = [np.shape(np.asarray(row, object)) for row in X]
        odd = next((i for i, shape in enumerate(shapes) if shape != shapes[0]), None)
        where = f": row 0 has shape {shapes[0]}, but row {odd} has {shapes[odd]}" if odd else ""
        raise InputError(f"X is ragged{where}. Pad the short rows with NaN.") from error


def _as_floats(values: np.ndarray, axes: Axes) -> np.ndarray:
    """A copy of ``values`` as floats, or an error that names the first cell that is no number."""
    if values.dtype.kind in "biuf":
        return np.array(values, np.result_type(values.dtype, np.float32), order="C")
    if values.dtype.kind not in "OUS":
        raise InputError(f"X must hold real numbers, not {values.dtype}. Convert it first.")
    cells = np.where(pd.isna(values), np.nan, values.astype(object))
    try:
        return cells.astype(np.float64, order="C")
    except (TypeError, ValueError):
        bad = np.frompyfunc(_is_not_a_number, 1, 1)(cells).astype(bool)
        remedy = (
            "Drop that column, as read(path, categories=False) does, or code it as numbers, with "
            "NaN for a missing value."
        )
        _refuse(bad, cells, axes, "X must hold numbers", remedy)
        raise


def _is_not_a_number(cell: Any) -> bool:
    """Whether a cell cannot be converted to a float. NaN can be, and so counts as a number."""
    try:
        float(cell)
    except (TypeError, ValueError):
        return True
    return False


def _refuse(
    bad: np.ndarray, values: np.ndarray, axes: Axes, rule: str, remedy: str, first: int = 0
) -> None:
    """Raise an ``InputError`` that names the first bad cell in a block of rows, if there is one.

    Args:
        bad: which cells of the block break the rule.
        values: the block.
        axes: the whole data's names, with which to say where the cell is.
        rule: what the cells should be, to begin the message.
        remedy: what the user can do, to end it.
        first: the position of the block's first row in the whole data.
    """
    if bad.any():
        row, *rest = (int(i) for i in np.unravel_index(bad.argmax(), bad.shape))
        place = axes.place((first + row, *rest))
        value = values.item((row, *rest))
        raise InputError(f"{rule}, but {place} holds {value!r}. {remedy}")


def _axes(X: Any, shape: tuple[int, ...], taken: set[str]) -> Axes:
    """The ``Axes`` of the user's data X: its names, its labels and what was noted of its file.

    A DataArray's dimension gets the default name if its own is in ``taken``, or is no identifier.
    """
    dims = Axes.plain(shape).dims
    indexes: list[Any] = [None] * len(shape)
    if isinstance(X, pd.DataFrame):
        indexes = [X.index, X.columns]
    elif isinstance(X, xr.DataArray):
        indexes = [X.indexes.get(dim) for dim in X.dims]
        user_dims = tuple(
            dim if isinstance(dim, str) and dim.isidentifier() and dim not in taken else default
            for dim, default in zip(X.dims, dims, strict=True)
        )
        dims = user_dims if len(set(user_dims)) == len(user_dims) else dims
    user_indexes = {
        dim: index for dim, index in zip(dims, indexes, strict=True) if index is not None
    }
    coords = {dim: labels_of(index) for dim, index in user_indexes.items()}
    usual_names = {dim: dim if isinstance(X, xr.DataArray) else None for dim in dims}
    special_indexes = {
        dim: index
        for dim, index in user_indexes.items()
        if not _is_plain(index, coords[dim], usual_names[dim])
    }
    kinds = (kind.__name__ for kind in (pd.DataFrame, xr.DataArray) if isinstance(X, kind))
    aside = str(X.attrs.get(SET_ASIDE, "")) if user_indexes or isinstance(X, xr.DataArray) else ""
    reading = X.attrs.get(READING, {}) if isinstance(X, pd.DataFrame | xr.DataArray) else {}
    kind = next(kinds, "array")
    return Axes(
        shape, dims, coords, kind, indexes=special_indexes, set_aside=aside, reading=reading
    )


def _is_plain(index: pd.Index, labels: np.ndarray, name: str | None) -> bool:
    """Whether an index can be made again from its ``labels``, once those have been through a file.

    ``name`` is the name that the rebuilt index would have.
    """
    rebuilt = pd.Index(labels)
    same = index.dtype == rebuilt.dtype and index.equals(rebuilt) and labels.dtype.kind != "M"
    return same and index.name == name and index.nlevels == 1


def printable(name: Any) -> str:
    """A user's name as text that is safe to print, with any control characters escaped."""
    unsafe = ("Cc", "Cs")
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in unsafe else char for char in str(name)
    )


def labels_of(index: pd.Index) -> np.ndarray:
    """An index's labels in a form that a netCDF file can hold: numbers, dates, or else text."""
    labels = np.asarray(index)
    if labels.dtype.kind == "M":  # netCDF's readers take dates as nanoseconds since 1970
        days = labels.astype("M8[D]")
        if not ((days < np.datetime64("1678")) | (days >= np.datetime64("2262"))).any():
            return labels.copy()
    if labels.dtype.kind in "iuf":
        return labels.copy()
    return np.array(
        [_UNSTORABLE.sub(lambda match: printable(match[0]), str(label)) for label in index], str
    )


def listed(names: Sequence[Any], most: int = 12) -> str:
    """The first ``most`` names, joined by commas for a message, with "..." if there are more."""
    return ", ".join(map(printable, names[:most])) + ", ..." * (len(names) > most)
