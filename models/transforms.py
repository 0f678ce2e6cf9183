"""The ways in which a feature may appear in an item."""

from __future__ import annotations

import abc
import dataclasses
import operator
from collections.abc import Sequence

from ..inference.parts import Placement
from ..inference.shifts import Shifts
from .value import Value


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Transforms(Value, abc.ABC):
    """A finite set of transformations."""

    @abc.abstractmethod
    def placement(self, item: tuple[int, ...], feature: tuple[int, ...] | None) -> Placement:
        """The set for these shapes. With no ``feature`` shape, features are as large as items."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Translations(Transforms):
    """Every shift, equally likely.

    A feature as large as the item shifts round its edges. One with a ``feature_shape`` lies
    wholly inside the item.

    Args:
        axes: the item's axes along which features move: 0 is down an image or along a signal,
            and 1 is across an image. By default, all. A small feature is centred on the others.
    """

    axes: int | Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.axes is None:
            return
        try:
            given = self.axes if isinstance(self.axes, Sequence) else [self.axes]
            axes = tuple(sorted({operator.index(axis) for axis in given}))
        except TypeError:
            axes = ()
        if not axes or not set(axes) <= {-2, -1, 0, 1}:
            raise ValueError(
                f"axes must be 0 (down), 1 (across), both, or None for all, not {self.axes!r}."
            )
        self._set("axes", axes)

    def placement(self, item: tuple[int, ...], feature: tuple[int, ...] | None) -> Shifts:
        space = item[:2]
        frame = (feature or item)[:2]
        axes = self.axes if isinstance(self.axes, tuple) else range(len(space))
        if any(not -len(space) <= axis < len(space) for axis in axes):
            raise ValueError(
                f"Translations has axes={self.axes}, but items of shape {item} have only axis 0. "
                "Leave axes as None, or give images as (rows, height, width)."
            )
        moving = {axis % len(space) for axis in axes}
        spare = [size - own for size, own in zip(space, frame, strict=True)]
        reach = [s + 1 for s in spare] if feature else space
        grid = [n if axis in moving else 1 for axis, n in enumerate(reach)]
        origin = [0 if axis in moving else s // 2 for axis, s in enumerate(spare)]

        def pair(values: Sequence[int], filler: int) -> tuple[int, int]:
            return (filler, values[0]) if len(values) == 1 else (values[0], values[1])

        channels = item[2] if len(item) == 3 else 1
        return Shifts(pair(space, 1), pair(frame, 1), channels, pair(grid, 1), pair(origin, 0))
