"""A mixed table on its way into a fit, and back out with its missing values filled."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.data.observations import READING, SET_ASIDE, Axes, observe
from ibpzoo.models.columns import frames
from ibpzoo.models.columns.column import Column
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.system import memory


def observe_table(
    X: Any, table: tuple[Column, ...], notes: Any = (), screened: pd.DataFrame | None = None
) -> tuple[np.ndarray, Axes]:
    """A mixed table's cells as floats, with a column for each level of a category, and its axes.

    Args:
        X: the table, which the axes keep as it is.
        table: the description of each modelled column, with its kind and any levels.
        notes: a line for each column that was set aside.
        screened: X without its discounted cells, to take the cells from.
    """
    frame = frames.as_frame(X)
    width = sum(len(column.names) for column in table)
    job = f"Taking in {len(frame):,} rows, with {width:,} latent values in each,"
    memory.require(32 * len(frame) * width, job, "Give fewer rows, columns or levels.")
    cells = frames.encoded(frame if screened is None else screened, table)
    values, axes = observe(cells, LinearGaussian(), item=(width,))
    aside = [*str(frame.attrs.get(SET_ASIDE, "")).splitlines(), *notes]
    kind = next(
        (
            container.__name__
            for container in (pd.DataFrame, xr.DataArray)
            if isinstance(X, container)
        ),
        "array",
    )
    axes = axes._replace(kind=kind, set_aside="\n".join(aside), table=frame.copy())
    return values, axes._replace(reading=frame.attrs.get(READING, {}))


def table_like(trained: Axes, X: Any, table: tuple[Column, ...], cells: np.ndarray) -> Any:
    """A mixed table X with its missing values filled, in the kind of container that it came in.

    Args:
        trained: the training data's axes, whose table names the columns of an unnamed X.
        X: the table as the user gave it.
        table: the description of each modelled column.
        cells: (rows, width) of completed cells, with a column for each level of a category. It may
            have a first axis of copies, which becomes the result's ``draw``.
    """
    frame = frames.as_frame(X, trained.table)
    completed = [
        frames.filled(frame, table, copy_values)
        for copy_values in cells.reshape(-1, *cells.shape[-2:])
    ]
    if isinstance(X, pd.DataFrame):
        return (
            pd.concat(dict(enumerate(completed)), names=["draw"])
            if cells.ndim > 2
            else completed[0]
        )
    arrays = [copy_values.to_numpy() for copy_values in completed]
    if not isinstance(X, xr.DataArray):
        return np.stack(arrays) if cells.ndim > 2 else arrays[0]
    copies = [X.copy(data=copy_values) for copy_values in arrays]
    return (
        xr.concat(copies, pd.RangeIndex(len(copies), name="draw")) if cells.ndim > 2 else copies[0]
    )


def as_given(axes: Axes) -> Any:
    """The training table, in the kind of container that it came in."""
    frame = frames.as_frame(axes.table)
    return {"array": pd.DataFrame.to_numpy, "DataArray": xr.DataArray}.get(axes.kind, pd.DataFrame)(
        frame
    )
