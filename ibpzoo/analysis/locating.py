"""Where the reported features lie in some rows, for a model whose features move."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.analysis.relabelling import Relabelled, aligned_draws, intervals_of
from ibpzoo.data.new_data import RowData, Rows
from ibpzoo.data.recordings import is_signal, times_of
from ibpzoo.models.transforming import Transforming
from ibpzoo.sampler.run import Sampled

SWEEPS = 24
"""How many draws of a row's occurrences give the probability of each."""

NEAR = 0.1
"""An occurrence's probability is of one within this share of the frame on each axis, or a pixel."""

FAINT = 0.05
"""A pixel with less than this share of an additive feature's peak is no part of it."""

LINES_AT_ONCE = 64
"""How many occurrences have their footprints worked out at a time."""


class Parts(NamedTuple):
    """Some rows, each split into the reported features of its likeliest explanation."""

    places: xr.Dataset | None
    """Where each feature lies in each row, or None if features do not move."""
    present: np.ndarray
    """(rows, K): whether each row has each feature."""
    images: np.ndarray
    """(rows, K, *item shape): each feature where it lies, or 0."""
    rebuilt: np.ndarray
    """(rows, *item shape): the mean of the data, given those placed features."""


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

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """The magnitude of each reported feature at each pixel of its frame.

        It is 0 where a value is faint or uncertain, and 0 or 1 for an opaque feature's mask. The
        shape is (K, pixels + 1), with a last column of 0 for reads outside the frame.
        """
        run = self.run
        found = self.found
        frame = run.layout.feature
        shape = len(found.features), math.prod(frame[:2]), math.prod(frame[2:])
        if found.masks is not None:
            sizes = found.masks.reshape(shape[:2]) > 0.5
        else:
            values = np.abs(run.likelihood.nearest(found.features))
            if not run.likelihood.binary:  # a value must be as far from 0 as its interval is wide
                widths = np.ptp(intervals_of(aligned_draws(run, found)[found.agrees]), axis=0)
                values *= values > np.maximum(widths, FAINT * values.max(1, keepdims=True))
            sizes = np.linalg.norm(values.reshape(shape), axis=-1)
        return np.pad(sizes.astype(float), [(0, 0), (0, 1)])

    @property
    def extra_columns(self) -> tuple[str, ...]:
        """Which of ``Explained``'s ``amplitude`` and ``depth`` mean anything in this model."""
        return ()

    @abc.abstractmethod
    def locate(self, rows: Rows) -> xr.Dataset:
        """Return each feature's probability in each row, and its likeliest place and pose there."""

    @abc.abstractmethod
    def unordered(self, data: RowData, sweeps: int) -> tuple[Explained, np.ndarray | None]:
        """Find the occurrences in the likeliest explanation of each row, in any order.

        ``sweeps`` is how many draws estimate each one's probability, and may be 0 if none is
        needed.

        Returns:
            The occurrences, and the mean of the data given them. That mean is None unless the model
            holds lists of occurrences.
        """

    @abc.abstractmethod
    def footprints(self, r: np.ndarray, item: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Return which pixels of an image of shape ``item`` each transformation in ``r`` covers.

        Returns:
            Two arrays with a row for each transformation: flat pixels of the image, and the pixel
            of the feature's frame that lands on each. A pixel past the image's last is one that the
            frame does not reach.
        """

    def explained(self, data: RowData, sweeps: int = SWEEPS) -> tuple[Explained, np.ndarray | None]:
        """Find the occurrences in each row's likeliest explanation, by row, position and feature.

        ``sweeps`` is how many draws estimate each one's probability, and may be 0 if none is
        needed.

        Returns:
            The sorted occurrences, and the mean of the data given them. That mean is None unless
            the model holds lists of occurrences.
        """
        occurrences, means = self.unordered(data, sweeps)
        item = data.values.shape[1:]
        positions = self.points(occurrences, item).T[:1:-1]
        if is_signal(item):
            positions = self.peaks(occurrences, item)[None]
        order = np.lexsort((occurrences.feature, *positions, occurrences.row))
        return Explained(*(array[order] for array in occurrences)), means

    def reach(self, item: tuple[int, ...]) -> np.ndarray:
        """Return how far apart two places may be, in pixels down and across, and count as near.

        ``item`` is the shape of one row.
        """
        frame = self.model.layout(item).feature[:2]
        return np.maximum(NEAR * np.array((1, *frame)[-2:]), 1) + 1e-6

    def points(self, found: Explained, item: tuple[int, ...]) -> np.ndarray:
        """Return a (row, feature, y, x) point for each occurrence, scaled for finding neighbours.

        Two points are within 1 on every axis only if they are of one feature, in one row, and near
        each other. ``found`` holds the occurrences, and ``item`` is the shape of one row.
        """
        centres = cast(Any, self.model.placement(item)).centres(found.r)
        return np.c_[2 * found.row, 2 * found.feature, centres / self.reach(item)]

    def occurrences(self, rows: Rows) -> pd.DataFrame:
        """Return a table of the features' occurrences in some rows, for ``Fit.occurrences``."""
        return self.table_of(rows, self.explained(rows.unnamed)[0])

    def peaks(self, found: Explained, item: tuple[int, ...]) -> np.ndarray:
        """The sample at which each occurrence peaks, or the nearest inside a signal ``item``."""
        peak_in_frame = self.run.interpreter.peaks(self.found)[found.feature]
        peaks = np.zeros(len(peak_in_frame), int)
        frame = math.prod(self.model.layout(item).feature[:2])
        for lines, pixels, sources in self.in_batches(found, item):
            distances = np.abs(sources - peak_in_frame[lines, None]).astype(float)
            distances[(pixels >= math.prod(item[:2])) | (sources >= frame)] = np.inf
            peaks[lines] = np.take_along_axis(pixels, distances.argmin(1)[:, None], 1)[:, 0]
        return peaks.clip(max=math.prod(item[:2]) - 1)

    def boxes(self, found: Explained, item: tuple[int, ...]) -> dict[str, np.ndarray]:
        """The ``top``, ``left``, ``height`` and ``width`` of each occurrence, in images ``item``.

        A box holds the part that is in the image, hidden or not. It is empty if there is none.
        """
        is_part = self.sizes > 0
        boxes = np.zeros((4, len(found.r)), int)
        for lines, pixels, sources in self.in_batches(found, item):
            is_in = is_part[found.feature[lines, None], sources] & (pixels < math.prod(item[:2]))
            for axis, places in enumerate(np.divmod(pixels, item[1])):
                first = np.where(is_in, places, item[axis]).min(1) * is_in.any(1)
                boxes[axis::2, lines] = first, np.where(is_in, places + 1, 0).max(1) - first
        return dict(zip(("top", "left", "height", "width"), boxes, strict=True))

    def in_batches(
        self, found: Explained, item: tuple[int, ...]
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield a few occurrences at a time: their slice of ``found``, and their ``footprints``."""
        for first in range(0, len(found.r), LINES_AT_ONCE):
            lines = slice(first, first + LINES_AT_ONCE)
            r = np.resize(found.r[lines], LINES_AT_ONCE).astype(np.int32)
            pixels, sources = (array[: len(found.r[lines])] for array in self.footprints(r, item))
            yield lines, pixels, sources

    def table_of(self, rows: Rows, found: Explained) -> pd.DataFrame:
        """Tabulate the occurrences ``found`` in some rows, with row names and places in pixels."""
        names = rows.axes.index(rows.axes.dims[0])
        row = found.row if names is None else pd.Index(names).to_flat_index()[found.row]
        columns = {"row": row, "feature": found.feature}
        item = rows.axes.shape[1:]
        if is_signal(item):
            columns["peak"] = self.peaks(found, item)
            if (times := times_of(rows.axes)) is not None:
                columns["time"] = times[columns["peak"]]
        columns |= self.whereabouts(item, found.r)
        columns |= {} if is_signal(item) else self.boxes(found, item)
        columns |= {name: getattr(found, name) for name in self.extra_columns}
        return pd.DataFrame(columns | {"probability": found.probability})

    def places(self, rows: Rows, codes: np.ndarray, z: np.ndarray, r: np.ndarray) -> xr.Dataset:
        """Build the dataset of ``Fit.locate``: each feature's probability, place and pose by row.

        Args:
            rows: the rows, whose labels the dataset takes.
            codes: (rows, K), the probability that each row has each feature.
            z: (rows, K), whether the row's likeliest explanation has it. If not, it has no place.
            r: (rows, K), its transformation in that explanation.
        """
        arrays = {"probability": codes.astype(float)}
        for name, values in self.whereabouts(rows.axes.shape[1:], r).items():
            arrays[name] = np.where(z, values, "" if name == "warp" else np.nan)
        dims = rows.axes.dims[0], "feature"
        places = xr.Dataset(
            {name: rows.axes.result(array, dims, name) for name, array in arrays.items()}
        )
        return places.assign_coords(feature=np.arange(z.shape[1]))

    def whereabouts(self, item: tuple[int, ...], r: np.ndarray) -> dict[str, np.ndarray]:
        """Decode the transformations ``r`` into places and poses, for rows of shape ``item``.

        Returns:
            Arrays shaped like ``r``, by name: the centre's ``y`` and ``x``, ``degrees``, the scale
            ``factor``, ``flipped``, and any ``warp``. One-dimensional rows have no ``y`` or
            ``degrees``.
        """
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
