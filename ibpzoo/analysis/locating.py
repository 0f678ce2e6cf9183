"""Where the reported features lie in some rows, for a model whose features move."""

from __future__ import annotations

import abc
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.data.new_data import RowData, Rows
from ibpzoo.models.transforming import Transforming
from ibpzoo.sampler.run import Sampled

SWEEPS = 24
"""How many draws of a row's occurrences give the probability of each."""

NEAR = 0.1
"""An occurrence's probability is of one within this share of the frame on each axis, or a pixel."""


class Parts(NamedTuple):
    """Rows taken apart."""

    places: xr.Dataset | None
    """None if features do not move."""
    present: np.ndarray
    """(rows, K)"""
    images: np.ndarray
    """(rows, K, *item shape): each feature where it lies, or 0."""
    rebuilt: np.ndarray
    """(rows, *item shape): the mean of the data, given those."""


class Explained(NamedTuple):
    """The occurrences in some rows' likeliest explanations. Each array has an entry for each.

    Attributes:
        row, feature: the row's position, and the reported feature's number.
        r: the transformation.
        amplitude: its strength, which is 1 in a model with no amplitudes.
        probability: that of an occurrence of the feature near there.
        depth: how many of the row's occurrences are nearer, or 0 unless they are opaque.
    """

    row: np.ndarray
    feature: np.ndarray
    r: np.ndarray
    amplitude: np.ndarray
    probability: np.ndarray
    depth: np.ndarray


class Locator(abc.ABC):
    """Finds a run's reported features in rows. Each engine whose features move has a subclass."""

    def __init__(self, run: Sampled, found: Relabelled) -> None:
        self.run = run
        self.found = found
        self.model = cast(Transforming, run.model)

    @property
    def extra_columns(self) -> tuple[str, ...]:
        """Which of ``Explained``'s ``amplitude`` and ``depth`` mean anything in this model."""
        return ()

    @abc.abstractmethod
    def locate(self, rows: Rows) -> xr.Dataset:
        """Each feature's probability in each row, and its place in the likeliest explanation."""

    @abc.abstractmethod
    def unordered(self, data: RowData, sweeps: int) -> tuple[Explained, np.ndarray | None]:
        """What ``explained`` gives, with the occurrences in any order."""

    @abc.abstractmethod
    def footprints(self, r: np.ndarray, item: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """For each transformation, some pixels of an image, and the pixel of the frame on each.

        A pixel past the image's last is one that the frame does not reach.
        """

    def explained(self, data: RowData, sweeps: int = SWEEPS) -> tuple[Explained, np.ndarray | None]:
        """The occurrences in these rows, in order of row, position and feature.

        With lists of occurrences, the mean of the data given them comes too. ``sweeps`` may be 0 if
        no probabilities are needed.
        """
        found, means = self.unordered(data, sweeps)
        positions = self.points(found, data.values.shape[1:]).T[:1:-1]
        order = np.lexsort((found.feature, *positions, found.row))
        return Explained(*(array[order] for array in found)), means

    def reach(self, item: tuple[int, ...]) -> np.ndarray:
        """How far, down and across, two places may be from each other and count as near."""
        frame = self.model.layout(item).feature[:2]
        return np.maximum(NEAR * np.array((1, *frame)[-2:]), 1) + 1e-6

    def points(self, found: Explained, item: tuple[int, ...]) -> np.ndarray:
        """A point for each occurrence. One feature's near one place of a row are within 1."""
        centres = cast(Any, self.model.placement(item)).centres(found.r)
        return np.c_[2 * found.row, 2 * found.feature, centres / self.reach(item)]

    def occurrences(self, rows: Rows, X: Any) -> pd.DataFrame:
        """``Fit.occurrences`` of some checked rows, from X or else the training data."""
        table = self.table_of(rows, self.explained(rows.unnamed)[0])
        axes = self.run.axes
        times = axes.coords.get("time") if X is None else getattr(X, "indexes", {}).get("time")
        dims = axes.dims if X is None else getattr(X, "dims", ())
        if times is not None and dims[1:3][-1] == "time" and times.dtype.kind in "iuf":
            seconds = np.interp(table["x"], np.arange(len(times)), times)
            table.insert(table.columns.get_loc("x") + 1, "time", seconds)
        return table

    def table_of(self, rows: Rows, found: Explained) -> pd.DataFrame:
        """A table of these rows' occurrences, with the rows' names, and places in pixels."""
        names = rows.axes.index(rows.axes.dims[0])
        row = found.row if names is None else pd.Index(names).to_flat_index()[found.row]
        columns = {"row": row, "feature": found.feature}
        columns |= self.whereabouts(rows.axes.shape[1:], found.r)
        columns |= {name: getattr(found, name) for name in self.extra_columns}
        return pd.DataFrame(columns | {"probability": found.probability})

    def places(self, rows: Rows, codes: np.ndarray, z: np.ndarray, r: np.ndarray) -> xr.Dataset:
        """``Fit.locate``, from (rows, K) of probabilities and of the likeliest z and r."""
        arrays = {"probability": codes.astype(float)}
        for name, values in self.whereabouts(rows.axes.shape[1:], r).items():
            arrays[name] = np.where(z, values, "" if name == "warp" else np.nan)
        dims = rows.axes.dims[0], "feature"
        places = xr.Dataset({name: rows.axes.result(a, dims, name) for name, a in arrays.items()})
        return places.assign_coords(feature=np.arange(z.shape[1]))

    def whereabouts(self, item: tuple[int, ...], r: np.ndarray) -> dict[str, np.ndarray]:
        """The place and the pose that each transformation stands for, in rows of this shape."""
        placement, poses = self.model.pose_table(item)
        centres = placement.centres(r)
        pose = r // (placement.n_transforms // len(poses))
        values = {"y": centres[..., 0].astype(float), "x": centres[..., 1].astype(float)}
        for name in ("degrees", "factor", "flipped"):
            values[name] = np.array([getattr(step, name) for step in poses], float)[pose]
        if len(item) == 1:
            del values["y"], values["degrees"]
        if any(step.warp for step in poses):
            values["warp"] = np.array([step.warp for step in poses])[pose]
        return values
