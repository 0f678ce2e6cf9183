"""Rows given to a fit: checked against its training data, and handed back as they came."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from ibpzoo.data.observations import Axes, observe
from ibpzoo.data.recordings import is_signal
from ibpzoo.models.columns.frames import is_missing
from ibpzoo.models.likelihoods.likelihood import Likelihood
from ibpzoo.system.errors import InputError


class RowData(NamedTuple):
    """Some rows' values and inputs, without their names.

    Attributes:
        values: (rows, *item) in the user's units, with NaN in the cells that are not known.
        inputs: for each of the model's parts by name, (rows, values) of its known inputs.
        out_of: if these rows need more work than others that were asked about, how many those were.
    """

    values: np.ndarray
    inputs: Mapping[str, np.ndarray]
    out_of: int = 0

    @property
    def flat(self) -> np.ndarray:
        """(rows, pixels): the values, with each row flattened."""
        return self.values.reshape(len(self.values), math.prod(self.values.shape[1:]))

    def only(self, rows: Any) -> RowData:
        """The rows that a slice, a mask or some positions choose."""
        return RowData(
            self.values[rows],
            {name: part_inputs[rows] for name, part_inputs in self.inputs.items()},
        )


class Rows(NamedTuple):
    """Checked rows, laid out as the training data was.

    Attributes:
        values: (rows, *item) in the user's units, with NaN in the cells that are not known.
        axes: their shape and names.
    """

    values: np.ndarray
    axes: Axes
    inputs: Mapping[str, np.ndarray] = {}
    """For each of the model's parts by name, (rows, values) of its known inputs."""

    @property
    def flat(self) -> np.ndarray:
        """(rows, pixels): the values, with each row flattened."""
        return self.values.reshape(len(self.values), -1)

    @property
    def unnamed(self) -> RowData:
        """The rows' values and inputs without their names, which is all that predictions take."""
        return RowData(self.values, self.inputs)

    def take(self, positions: Any) -> Rows:
        """The rows at these ``positions``, or the first four if that is None.

        Rows that have no names are named by their positions.
        """
        count = len(self.values)
        dim = self.axes.dims[0]
        chosen = np.atleast_1d(np.arange(min(count, 4)) if positions is None else positions)
        whole = chosen.ndim == 1 and chosen.size and chosen.dtype.kind in "iu"
        if not whole or chosen.min() < -count or chosen.max() >= count:
            raise InputError(f"rows must be positions from 0 to {count - 1}, not {positions!r}.")
        values = self.values[chosen]
        names = self.axes.coords.get(dim, np.arange(count))[chosen]
        axes = Axes(values.shape, self.axes.dims, {**self.axes.coords, dim: names})
        return Rows(values, axes, self.unnamed.only(chosen).inputs)


def matched(trained: Axes, likelihood: Likelihood, X: Any, any_size: bool = False) -> Rows:
    """Check new rows, and lay them out as a fit's training data was.

    Columns are matched by name if both the rows and the fit have names.

    Args:
        trained: the training data's shape and names.
        likelihood: the fit's likelihood, which every value must suit.
        X: the new rows, as the user gave them.
        any_size: whether their length, or height and width, may differ from the training rows'.
    """
    shape = tuple(getattr(X, "shape", ()))
    old = trained.shape
    has_times = "time" in (*getattr(X, "dims", ())[1:3], *trained.dims[1:3])
    is_own = shape[1:3] != old[1:3] or (has_times and is_signal(old[1:]))
    if any_size and is_own and len(shape) == len(old) and shape[3:] == old[3:]:
        return Rows(*observe(X, likelihood, item=shape[1:]))
    if (columns := columns_by_name(trained, X)) is not None:
        X = X.iloc[:, columns] if isinstance(X, pd.DataFrame) else X[:, columns]
    elif isinstance(X, xr.DataArray) and (order := _axis_order(trained, X)):
        return matched(trained, likelihood, X.transpose(*order))
    values, axes = observe(X, likelihood, item=trained.shape[1:])
    row = trained.dims[0]
    new_row = axes.dims[0]

    def with_new_rows(old: Any, new: Any) -> dict[str, Any]:
        return {dim: labels for dim, labels in old.items() if dim != row} | (
            {row: new[new_row]} if new_row in new else {}
        )

    coords = with_new_rows(trained.coords, axes.coords)
    indexes = with_new_rows(trained.indexes, axes.indexes)
    one = axes.one if np.nansum(values) else trained.one
    return Rows(values, Axes(values.shape, trained.dims, coords, one=one, indexes=indexes))


def check_order(X: Any, **others: Any) -> None:
    """Refuse tables that name the same rows as X in another order. Rows are paired by position.

    ``others`` are the arguments that go with X, such as labels or covariates, by their names.
    """
    for name, other in others.items():
        if isinstance(other, Mapping):
            check_order(X, **{f"{name}[{key!r}]": column for key, column in other.items()})
        if isinstance(X, pd.DataFrame) and isinstance(other, pd.Series | pd.DataFrame):
            data_index = X.index
            other_index = other.index
            if (
                len(data_index) == len(other_index)
                and not data_index.equals(other_index)
                and data_index.isin(other_index).all()
            ):
                raise InputError(
                    f"{name} names the same rows as X, but in another order. Pair them by name "
                    f"with {name}.loc[X.index], or by position with {name}.to_numpy()."
                )


def like(trained: Axes, X: Any, filled: np.ndarray) -> Any:
    """A copy of X with its missing values filled, in the kind of container that it came in.

    Cells keep their order, and columns that the fit does not know are left as they were. Copies of
    a DataFrame are a DataFrame too, with one more level in its index.

    Args:
        trained: the training data's shape and names.
        X: the rows as the user gave them.
        filled: their completed values, laid out as in training, perhaps with a first axis of
            copies.
    """
    many = filled.ndim > len(trained.shape)
    columns = columns_by_name(trained, X)
    if isinstance(X, pd.DataFrame):
        if many:
            return pd.concat(
                dict(enumerate(like(trained, X, one_copy) for one_copy in filled)), names=["draw"]
            )
        frame = X.copy()
        for place, values in zip(
            range(X.shape[1]) if columns is None else columns, filled.T, strict=True
        ):
            if is_missing(frame.iloc[:, place]).any():
                frame.isetitem(place, values)
        return frame
    if isinstance(X, xr.DataArray):
        if many:
            return xr.concat(
                [like(trained, X, one_copy) for one_copy in filled],
                pd.RangeIndex(len(filled), name="draw"),
            )
        if order := _axis_order(trained, X):
            return like(trained, X.transpose(*order), filled).transpose(*X.dims)
        array = X.astype(filled.dtype)
        array.values[:, slice(None) if columns is None else columns] = filled
        return array
    return type(X)(filled) if scipy.sparse.issparse(X) and not many else filled


def as_trained(axes: Axes, filled: np.ndarray) -> Any:
    """The completed training data, in the kind of container that the user gave it in.

    The fit keeps only the data's values, names and kind, so the container is rebuilt from ``axes``.
    ``filled`` holds the completed values, and may have a first axis of copies.
    """
    if axes.kind == "array":
        return filled
    missing = np.full(axes.shape, np.nan)
    if axes.kind == "DataFrame":
        return like(axes, pd.DataFrame(missing, *map(axes.index, axes.dims)), filled)
    return like(axes, axes.result(missing, axes.dims, "X"), filled)


def _as_text(names: Any) -> pd.Index:
    """Labels as an index of text that is the same whatever their dtype, or their dates' unit."""
    index = names if isinstance(names, pd.Index) else pd.Index(names)
    return pd.Index([str(name).removesuffix(" 00:00:00") for name in index], object)


def _axis_order(trained: Axes, X: xr.DataArray) -> tuple[str, ...] | None:
    """The training data's order of dimensions if X has them in another order, or else None."""
    return trained.dims if set(X.dims) == set(trained.dims) and X.dims != trained.dims else None


def columns_by_name(trained: Axes, X: Any) -> np.ndarray | None:
    """Where each training column is in X, or None if they can only be matched by position."""
    index = X.columns if isinstance(X, pd.DataFrame) else None
    if isinstance(X, xr.DataArray) and X.ndim == 2 and not _axis_order(trained, X):
        index = X.indexes.get(X.dims[1])
    names = trained.index(trained.dims[1])
    if index is None or names is None or len(trained.shape) > 2:
        return None
    wanted = _as_text(names)
    supplied = _as_text(index)
    numbered = any(labels.equals(_as_text(range(len(labels)))) for labels in (wanted, supplied))
    if supplied.equals(wanted) or (numbered and not supplied.isin(wanted).any()):
        return None
    if missing := [name for name in wanted if name not in supplied]:
        listed = ", ".join(map(repr, missing[:5])) + " and others" * (len(missing) > 5)
        raise InputError(
            f"The new rows lack {len(missing)} of the fit's columns: {listed}. Add them, with NaN "
            "if they are unknown, or give a plain array to match columns by position."
        )
    if twice := [
        *wanted[wanted.duplicated()],
        *supplied[supplied.duplicated() & supplied.isin(wanted)],
    ]:
        raise InputError(
            f"Columns cannot be matched by name, as there are two named {twice[0]!r}. Give them "
            "in the order of the training data, or as a plain array."
        )
    return np.array([supplied.tolist().index(name) for name in wanted])
