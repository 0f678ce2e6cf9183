"""The two forms in which users hold a fit's rows: arrays of numbers, and tables of mixed kinds."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np
import pandas as pd

from ibpzoo.data import recordings
from ibpzoo.data.new_data import Rows, as_trained, columns_by_name, like, matched
from ibpzoo.data.observations import Axes, observe
from ibpzoo.data.tables import as_given, observe_table, table_like
from ibpzoo.models.columns.column import KINDS, Column
from ibpzoo.models.columns.frames import as_frame, columns_in
from ibpzoo.models.likelihoods.likelihood import Likelihood
from ibpzoo.models.model import Model
from ibpzoo.system.errors import InputError


class ArrayFormat:
    """Converts between a fit's cells and rows of numbers as the user holds them.

    They may be in an array, a DataFrame, a DataArray or a sparse matrix.

    In each method, ``trained`` describes the training data.
    """

    def row_size(self, trained: Axes) -> str:
        """The size of one row as the user gave it, such as "6 x 6"."""
        return " x ".join(map(str, trained.shape[1:]))

    def value_names(self, trained: Axes) -> list[str]:
        """A name for each of a feature's flat values: the column, level or pixel that it raises."""
        if len(trained.shape) > 2:
            return [f"pixel {place}" for place in np.ndindex(trained.shape[1:])]
        return [*map(str, trained.coords.get(trained.dims[1], range(trained.shape[1])))]

    def kinds(self) -> dict[str, list[str]]:
        """For each kind of column in a mixed table, its columns' names. Other data has none."""
        return {}

    def matched(self, trained: Axes, model: Model, X: Any) -> Rows:
        """New rows, checked and laid out as the training data was."""
        if _is_samples(trained, model, X):
            row = recordings.as_row(X, trained.coords.get("channel"))
            if row.shape[3:] != trained.shape[3:]:
                counts = (math.prod(shape[3:]) for shape in (row.shape, trained.shape))
                raise InputError(
                    "X has {} channels, and the fit has {}. Give the same channels, as (samples, "
                    "channels).".format(*counts)
                )
            values, axes = observe(row, model.likelihood, item=row.shape[1:])
            return Rows(values, axes._replace(samples=recordings.kind_of(X)))
        return matched(
            trained, model.resolved_likelihood, X, any_size=_takes_any_size(trained, model)
        )

    def as_fitted(self, trained: Axes, model: Model, X: Any, values: Any) -> Any:
        """Training data X that a user gives again, laid out for comparison with the fit's own.

        ``values`` is the fit's own copy, or None.
        """
        is_samples = _is_samples(trained, model, X)
        return recordings.as_row(X, trained.coords.get("channel")) if is_samples else X

    def unfilled(self, trained: Axes, model: Model, X: Any) -> list[str]:
        """The names of X's columns that have missing values, and that the fit does not know."""
        if _takes_any_size(trained, model):
            return []
        return _incomplete_besides(columns_by_name(trained, X), X)

    def filled(self, trained: Axes, X: Any, rows: Rows, values: np.ndarray) -> Any:
        """A copy of X with its missing values filled, in the kind of container that it came in.

        Args:
            trained: the training data's shape and names.
            X: the rows as the user gave them, or None for the training data.
            rows: X as it was matched to the training data.
            values: the completed values of ``rows``, which may have a first axis of copies.
        """
        if rows.axes.samples:
            has_copies = values.ndim > len(trained.shape)
            return recordings.as_samples(
                rows.axes.samples, as_trained(rows.axes, values), has_copies
            )
        if X is None:
            return as_trained(trained, values)
        has_own_size = rows.axes.shape[1:] != trained.shape[1:]
        return like(rows.axes if has_own_size else trained, X, values)

    def as_array(self, trained: Axes, cells: np.ndarray) -> np.ndarray:
        """The fit's (rows, pixels) ``cells`` as an array with the columns that the user gave."""
        return cells


@dataclasses.dataclass(frozen=True)
class TableFormat(ArrayFormat):
    """Converts between a fit's cells and a mixed table with these ``columns``.

    The fit has one cell for each level of a category.
    """

    columns: tuple[Column, ...]

    def row_size(self, trained: Axes) -> str:
        return str(len(self.columns))

    def value_names(self, trained: Axes) -> list[str]:
        return [name for column in self.columns for name in column.rising]

    def kinds(self) -> dict[str, list[str]]:
        labels = {
            kind: [column.label for column in self.columns if column.kind == kind] for kind in KINDS
        }
        return {kind: names for kind, names in labels.items() if names}

    def matched(self, trained: Axes, model: Model, X: Any) -> Rows:
        return Rows(*observe_table(as_frame(X, trained.table), self.columns))

    def as_fitted(self, trained: Axes, model: Model, X: Any, values: Any) -> Any:
        X = self.matched(trained, model, X).values
        # The fit's own copy lacks the cells that were discounted before their columns were settled.
        if values is not None and model.discounted and X.shape == values.shape:
            return np.where(np.isnan(values), model.screened(X), X)
        return X

    def unfilled(self, trained: Axes, model: Model, X: Any) -> list[str]:
        frame = as_frame(trained.table if X is None else X, trained.table)
        return _incomplete_besides(columns_in(frame, self.columns), frame)

    def filled(self, trained: Axes, X: Any, rows: Rows, values: np.ndarray) -> Any:
        return table_like(trained, as_given(trained) if X is None else X, self.columns, values)

    def as_array(self, trained: Axes, cells: np.ndarray) -> np.ndarray:
        """The fit's ``cells`` decoded to the user's columns, with NaN in any that was set aside."""
        blank = pd.DataFrame(np.nan, range(len(cells)), as_frame(trained.table).columns)
        return table_like(trained, blank, self.columns, cells).to_numpy()


def format_of(likelihood: Likelihood) -> ArrayFormat:
    """The format of the rows that a resolved likelihood takes."""
    return TableFormat(likelihood.table) if likelihood.table else ArrayFormat()


def _is_samples(trained: Axes, model: Model, X: Any) -> bool:
    """Whether X is one recording with its samples first, for a fit of signals of any length."""
    shape = recordings.shape_of(X)
    if not (model.shares_offset and recordings.is_signal(trained.shape[1:])):
        return False
    if len(shape) != 2:
        return len(shape) == 1
    return len(trained.shape) == 4 or (shape[1] <= 2 and shape[0] > recordings.LONG)


def _takes_any_size(trained: Axes, model: Model) -> bool:
    """Whether new rows may have their own length, as they may if no offset is tied to a place."""
    return model.layout(trained.shape[1:]).item != trained.shape[1:]


def _incomplete_besides(columns: Any, X: Any) -> list[str]:
    """The names of a DataFrame's columns that have missing values and that the fit does not use.

    ``columns`` are the positions in X of those that it does use, or None if it uses them all.
    """
    if columns is None or not isinstance(X, pd.DataFrame):
        return []
    return [repr(name) for j, name in enumerate(X) if j not in columns and X.iloc[:, j].hasnans]
