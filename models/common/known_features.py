"""A user's catalogue of known features: checking it, and matching it to the data's columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.system.errors import InputError

MOST_KNOWN = 256
"""The most known features. Time and memory grow with the square of their number."""


class KnownFeatures(NamedTuple):
    """A table of known features. Until it is ``matched``, they may be its rows or its columns.

    Attributes:
        values: numbers that are not negative.
        names, columns: the labels of its rows and of its columns, or None if those are numbered.
    """

    values: np.ndarray
    names: Sequence[str] | None
    columns: Sequence[str] | None

    @classmethod
    def checked(cls, table: Any, names: Any, columns: Any) -> KnownFeatures:
        """A copy of a user's table, with its own labels unless others are given."""
        if isinstance(table, str) or hasattr(table, "__fspath__"):
            raise TypeError("known is a file name. Load the table first, with ibpzoo.read(path).")
        if isinstance(table, xr.DataArray) and table.ndim == 2:
            names = table["name"].values if names is None and "name" in table.coords else names
            table = table.to_pandas()
        if isinstance(table, pd.DataFrame):
            names = _unless_numbered(table.index) if names is None else names
            columns = _unless_numbered(table.columns) if columns is None else columns
        try:
            values = np.array(table, float)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"known must be a table of numbers ({error}). Make any column of names its index."
            ) from error
        if values.ndim != 2 or not values.size:
            raise InputError(
                f"known has shape {values.shape}. Give a table with a row for each feature."
            )
        labels = [None if axis is None else tuple(map(str, axis)) for axis in (names, columns)]
        for argument, axis, size in zip(("names", "columns"), labels, values.shape, strict=True):
            if axis is not None and len(axis) != size:
                raise InputError(f"known has shape {values.shape}, so {argument} needs {size}.")
        if (is_bad := ~np.isfinite(values) | (values < 0)).any():
            place = np.argwhere(is_bad)[0]
            row, column = (
                repr(axis[i]) if axis else i for axis, i in zip(labels, place, strict=True)
            )
            raise InputError(
                f"known must hold shares or counts, but row {row}, column {column} holds "
                f"{values[tuple(place)]}. Give numbers of 0 or more."
            )
        values.flags.writeable = False
        return cls(values, *labels)

    def matched(self, labels: Any, width: int) -> KnownFeatures:
        """The table with a row for each feature, which sums to 1 over the data's columns in order.

        Columns are matched by name if both have names. The table may then have more of them.

        Args:
            labels: the names of the data's columns, or None if it has none.
            width: how many columns the data has.
        """
        wanted = None if labels is None else _unless_numbered(pd.Index(labels))
        table = self
        if self._has_features_as_columns(wanted, width):
            table = KnownFeatures(self.values.T, self.columns, self.names)
        values = table.values
        if wanted is not None and table.columns is not None and wanted != table.columns:
            values = values[:, _places(wanted, table.columns)]
        elif values.shape[1] != width:
            raise InputError(
                f"known has shape {self.values.shape}, but the data has {width} columns. Give each "
                "feature a value for every column."
            )
        if len(values) > MOST_KNOWN:
            raise InputError(f"known has {len(values):,} features. Give at most {MOST_KNOWN}.")
        totals = values.sum(1, keepdims=True)
        if not totals.all():
            empty = int(totals.argmin())
            name = repr(table.names[empty]) if table.names else empty
            raise InputError(f"The known feature {name} is 0 in every column. Leave it out.")
        # Shares are left as they are, so that matching again changes no digit.
        values = values / np.where(np.abs(totals - 1) < 1e-12, 1, totals)
        names = [*(table.names or range(len(values)))]
        for likeness, repeated in (
            ("name", pd.Index(names)),
            ("values", pd.DataFrame(values.round(12))),
        ):
            if (is_repeat := np.asarray(repeated.duplicated())).any():
                raise InputError(
                    f"The known feature {names[is_repeat.argmax()]!r} has the same {likeness} as "
                    "an earlier one, so the results could not tell them apart. Leave one out."
                )
        return KnownFeatures(values, table.names, wanted or table.columns)

    def _has_features_as_columns(self, wanted: tuple[str, ...] | None, width: int) -> bool:
        """Whether the table's rows are the data's ``width`` columns, whose names are ``wanted``."""
        by_row, by_column = (len({*(axis or ())} & {*(wanted or ())}) for axis in self[1:])
        if by_row != by_column:
            return by_row > by_column
        return self.values.shape[0] == width != self.values.shape[1]


def _unless_numbered(index: pd.Index) -> tuple[str, ...] | None:
    """An index's labels as text, or None if they only number its places."""
    return None if index.equals(pd.RangeIndex(len(index))) else tuple(map(str, index))


def _places(wanted: Sequence[str], columns: Sequence[str]) -> list[int]:
    """Where each of the data's columns, ``wanted``, is among a catalogue's ``columns``."""
    places = {name: place for place, name in enumerate(columns)}
    if lacking := [name for name in wanted if name not in places]:
        raise InputError(
            f"known lacks {len(lacking):,} of the data's columns, such as {lacking[0]!r}. Its own "
            f"are named like {columns[0]!r}. Rename them, or give known.to_numpy() to match them "
            "by position."
        )
    if len(places) < len(columns):
        twice = next(name for place, name in enumerate(columns) if places[name] != place)
        raise InputError(f"known has two columns named {twice!r}. Add them up, or rename one.")
    return [places[name] for name in wanted]
