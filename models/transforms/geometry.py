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
    """One step of a pose: a mirror, a change of size and a turn, in that order; or a user's table.

    Attributes:
        degrees: the anticlockwise turn.
        factor: the change of size.
        flipped: whether it mirrors left to right.
        warp: the name of the user's table, if there is one.
        table: for each pixel, the number of the feature pixel that it reads, from 1, or 0 for none.
    """

    degrees: float = 0.0
    factor: float = 1.0
    flipped: bool = False
    warp: str = ""
    table: Table | None = None

    @property
    def matrix(self) -> np.ndarray:
        """The step's 2 x 2 linear map of a point (down, across).

        Rows count downwards, so this turn is anticlockwise.
        """
        cos = math.cos(math.radians(self.degrees))
        sin = math.sin(math.radians(self.degrees))
        return self.factor * np.array([[cos, -sin], [sin, cos]]) * [1, -1 if self.flipped else 1]


Pose = tuple[Step, ...]
"""Steps in the order of a product: the last is applied first."""


def overall(pose: Pose) -> Step:
    """A pose's net turn, size and mirror, as one ``Step``. Users' tables add only their names."""
    degrees = 0.0
    factor = 1.0
    flipped = False
    for step in pose:
        degrees += -step.degrees if flipped else step.degrees
        factor = factor * step.factor
        flipped = flipped != step.flipped
    return Step(degrees, factor, flipped, " * ".join(step.warp for step in pose if step.warp))


def read(pose: Pose, frame: tuple[int, int], points: np.ndarray) -> np.ndarray:
    """The flat index of the feature pixel that each point of a posed feature reads, or -1 for none.

    Steps are undone on the exact points, so a product rounds to the nearest pixel only once.

    Args:
        pose: the steps, of which the last is applied first.
        frame: the feature's height and width.
        points: (points, 2), as (down, across) from the feature's centre.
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
    """How far each of these flat pixels is from the centre of a frame, as (down, across).

    ``frame`` is the height and the width.
    """
    return np.stack(np.divmod(pixels, frame[1]), -1) - (np.array(frame) - 1) / 2


def linear_part(pose: Pose, frame: tuple[int, int]) -> np.ndarray:
    """A pose's 2 x 2 linear map about the centre of a feature of height and width ``frame``.

    A user's table has a map fitted by least squares, or the identity if that is nearly singular.
    """
    matrix = np.eye(2)
    for step in pose:
        step_matrix = step.matrix
        if step.table is not None:
            table = np.array(step.table)
            cells = np.flatnonzero(table)
            targets = offsets(table.shape, cells)
            start = offsets(frame, table.ravel()[cells] - 1)
            start = start - start.mean(0)
            targets = targets - targets.mean(0)
            step_matrix = step_matrix + np.linalg.lstsq(start, targets - start)[0].T
            step_matrix = step_matrix if np.linalg.cond(step_matrix) < 100 else np.eye(2)
        matrix = matrix @ step_matrix
    return matrix


def _nearest(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The flat pixel of an image of this shape at each point, or -1 for a point outside it.

    Points are (down, across) from the centre. A tie goes down or right, whatever the rounding.
    """
    at = np.floor(points + np.array(shape) / 2 + 1e-6).clip(-1, max(shape)).astype(int)
    return np.where(((at >= 0) & (at < shape)).all(1), at[:, 0] * shape[1] + at[:, 1], -1)
