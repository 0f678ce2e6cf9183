"""``Labels``: the names of a program's rows and columns, and the dimensions of its sites."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.data.observations import labels_of
from ibpzoo.inference.general.density import Site


class Labels(NamedTuple):
    """The index and the columns of data that came as a DataFrame. Otherwise each is None."""

    row: pd.Index | None = None
    column: pd.Index | None = None

    @classmethod
    def of(cls, X: Any) -> Labels:
        """The labels of the user's data."""
        return cls(X.index, X.columns) if isinstance(X, pd.DataFrame) else cls()

    def array(
        self,
        name: str,
        site: Site,
        values: np.ndarray,
        lead: tuple[str, ...] = (),
        unsure: tuple[int, ...] = (),
    ) -> xr.DataArray:
        """A site's values as a DataArray, after the leading dimensions ``lead``.

        Its axes are "row", "feature" and "feature_2", and "column" if just one other is as long as
        the data's columns. ``unsure`` has the lengths that may also mean something else.
        """
        dims = [f"{name}_dim_{axis}" for axis in range(len(site.shape))]
        for i, axis in enumerate(site.feature_axes):
            dims[axis] = f"feature_{i + 1}" if i else "feature"
        if site.row_axis is not None:
            dims[site.row_axis] = "row"
        if self.column is not None and len(self.column) not in unsure:
            others = set(range(len(dims))) - {site.row_axis, *site.feature_axes}
            if len(alike := [axis for axis in others if site.shape[axis] == len(self.column)]) == 1:
                dims[alike[0]] = "column"
        array = xr.DataArray(values, dims=(*lead, *dims), name=name)
        coords: dict[Any, Any] = {dim: np.arange(size) for dim, size in array.sizes.items()}
        for dim, index in self._asdict().items():
            if index is not None and len(index) == array.sizes.get(dim):
                coords[dim] = labels_of(index) if index.nlevels > 1 else index.rename(dim)
        return array.assign_coords(coords)
