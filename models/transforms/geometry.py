"""Poses as geometry: which pixel of a feature each point of the posed feature reads.

Points are (down, across), measured from the feature's centre.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

Table = tuple[tuple[int, ...], ...]
"""A user's pose: for each pixel, the number of the feature pixel that it reads, from 1, or 0."""


class Step(NamedTuple):
    """A mirror, a change of size and a turn, in that order; or else a user's table."""

    degrees: float = 0.0
    factor: float = 1.0
    flipped: bool = False
    warp: str = ""
    table: Table | None = None

    @property
    def matrix(self) -> np.ndarray:
        """Where it takes a point. Rows count downwards, so this turn is anticlockwise."""
        cos = math.cos(math.radians(self.degrees))
        sin = math.sin(math.radians(self.degrees))
        return self.factor * np.array([[cos, -sin], [sin, cos]]) * [1, -1 if self.flipped else 1]


Pose = tuple[Step, ...]
"""Steps in the order of a product: the last is applied first."""


def overall(pose: Pose) -> Step:
    """The one step that describes a pose. Users' tables add only their names."""
    degrees = 0.0
    factor = 1.0
    flipped = False
    for step in pose:
        degrees += -step.degrees if flipped else step.degrees
        factor = factor * step.factor
        flipped = flipped != step.flipped
    return Step(degrees, factor, flipped, " * ".join(step.warp for step in pose if step.warp))


def read(pose: Pose, frame: tuple[int, int], points: np.ndarray) -> np.ndarray:
    """The flat feature pixel that each point reads, or -1.

    Steps are undone on the exact points, so a product rounds to the nearest pixel only once.
    """
    alive = np.ones(len(points), bool)
    for step in pose:
        if step.table is None:
            points = points @ np.linalg.inv(step.matrix).T
            continue
        table = np.array(step.table)
        cell = _nearest(points, table.shape)
        source = np.where(cell >= 0, table.ravel()[cell], 0) - 1
        points = offsets(frame, source)
        alive = alive & (source >= 0)
    return np.where(alive, _nearest(points, frame), -1)


def offsets(frame: tuple[int, int], pixels: np.ndarray) -> np.ndarray:
    """The points at the middle of these flat pixels."""
    return np.stack(np.divmod(pixels, frame[1]), -1) - (np.array(frame) - 1) / 2


def linear_part(pose: Pose, frame: tuple[int, int]) -> np.ndarray:
    """A pose's matrix. A table's is fitted to it, and is the identity if that is of no use."""
    matrix = np.eye(2)
    for step in pose:
        own = step.matrix
        if step.table is not None:
            table = np.array(step.table)
            cells = np.flatnonzero(table)
            to = offsets(table.shape, cells)
            start = offsets(frame, table.ravel()[cells] - 1)
            start = start - start.mean(0)
            to = to - to.mean(0)
            own = own + np.linalg.lstsq(start, to - start)[0].T
            own = own if np.linalg.cond(own) < 100 else np.eye(2)
        matrix = matrix @ own
    return matrix


def _nearest(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The flat pixel at each point, or -1. A tie goes down or right, whatever the rounding."""
    at = np.floor(points + np.array(shape) / 2 + 1e-6).clip(-1, max(shape)).astype(int)
    return np.where(((at >= 0) & (at < shape)).all(1), at[:, 0] * shape[1] + at[:, 1], -1)
