"""The ways in which a feature may appear in an item."""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ibpzoo.models.common.value import Named, Value
from ibpzoo.models.transforms.geometry import Pose, Step, Table
from ibpzoo.system.errors import InputError

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Transforms(Value):
    """A finite set of transformations: some poses, and the axes along which they may move."""

    @property
    def n_poses(self) -> int:
        """How many poses the set has, counted without listing them."""
        return 1

    @property
    def clips(self) -> bool:
        """Whether a feature may hang over the item's edge."""
        return False

    @property
    def keeps_inside(self) -> bool:
        """Whether the user has asked that no feature hang over the item's edge."""
        return False

    def poses(self, item: Shape, frame: Shape) -> list[Pose]:
        """List the set's poses, for items of shape ``item``.

        ``frame`` is a feature's height and width, or its length in a signal.
        """
        return [()]

    def moving(self, item: Shape) -> frozenset[int]:
        """The axes along which a posed feature moves, in an item of shape ``item``."""
        return frozenset()

    def resolved(self, frame: Shape) -> Transforms:
        """This set as plain data, which a file can hold.

        Each warp that is a function becomes a table, for a feature of shape ``frame``.
        """
        return self

    def _clipped(self) -> Transforms:
        """This set of transformations, with any translations free to hang over the item's edges."""
        return self

    def __mul__(self, other: Transforms) -> Product:
        """Every combination of a transformation from each set, with ``other`` applied first."""
        if not isinstance(other, Transforms):
            return NotImplemented
        return Product((self, other))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Product(Transforms):
    """Every combination of one transformation from each of several sets, as ``a * b`` gives.

    Poses are about the feature's own centre, so shifts commute.

    Attributes:
        parts: the sets. The last is applied first.
    """

    parts: Sequence[Transforms]

    def __post_init__(self) -> None:
        parts = [checked("Each part of a product", part) for part in self.parts]
        flat = (part.parts if isinstance(part, Product) else [part] for part in parts)
        self._set("parts", tuple(itertools.chain(*flat)))

    @property
    def n_poses(self) -> int:
        return math.prod(part.n_poses for part in self.parts)

    @property
    def clips(self) -> bool:
        return any(part.clips for part in self.parts)

    @property
    def keeps_inside(self) -> bool:
        return any(part.keeps_inside for part in self.parts)

    def poses(self, item: Shape, frame: Shape) -> list[Pose]:
        part_poses = (part.poses(item, frame) for part in self.parts)
        return [tuple(itertools.chain(*poses)) for poses in itertools.product(*part_poses)]

    def moving(self, item: Shape) -> frozenset[int]:
        return frozenset().union(*(part.moving(item) for part in self.parts))

    def resolved(self, frame: Shape) -> Product:
        return Product([part.resolved(frame) for part in self.parts])

    def _clipped(self) -> Product:
        return Product([part._clipped() for part in self.parts])

    def __repr__(self) -> str:
        return " * ".join(map(repr, self.parts))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Translations(Transforms):
    """Every shift, equally likely.

    A feature as large as the item shifts round its edges.

    Args:
        axes: the item's axes along which features move: 0 is down an image or along a signal,
            and 1 is across an image. By default, all. A small feature is centred on the others.
        edges: "clip" lets the centre of a feature's frame lie anywhere in the item. What hangs
            over the edge is not seen. "inside" keeps a frame wholly inside the item. So does None,
            unless ``fit`` finds that a part would then need a copy for each edge, and clips them.
    """

    axes: int | Sequence[int] | None = None
    edges: str | None = None

    @property
    def clips(self) -> bool:
        return self.edges == "clip"

    @property
    def keeps_inside(self) -> bool:
        return self.edges == "inside"

    def _clipped(self) -> Translations:
        return Translations(self.axes, "clip")

    def __post_init__(self) -> None:
        if self.edges not in (None, "clip", "inside"):
            raise InputError(f"edges must be 'clip', 'inside' or None, not {self.edges!r}.")
        if self.axes is None:
            return
        try:
            listed = self.axes if isinstance(self.axes, Sequence) else [self.axes]
            axes = tuple(sorted({operator.index(axis) for axis in listed}))
        except TypeError:
            axes = ()
        if not axes or not set(axes) <= {-2, -1, 0, 1}:
            raise InputError(
                f"axes must be 0 (down), 1 (across), both, or None for all, not {self.axes!r}."
            )
        self._set("axes", axes)

    def moving(self, item: Shape) -> frozenset[int]:
        space = len(item[:2])
        axes = self.axes if isinstance(self.axes, tuple) else range(space)
        if any(not -space <= axis < space for axis in axes):
            raise InputError(
                f"Translations has axes={self.axes}, but items of shape {item} have only axis 0. "
                "Leave axes as None, or give images as (rows, height, width)."
            )
        return frozenset(axis % space for axis in axes)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Rotations(Transforms):
    """Turns about the feature's centre, anticlockwise as displayed, by nearest pixel.

    Args:
        degrees: the angles, equally likely. Include 0 if a feature may appear unturned.
    """

    degrees: Sequence[float]

    def __post_init__(self) -> None:
        degrees = _numbers("degrees", self.degrees, "[0, 90, 180, 270]")
        _refuse_repeats("degrees", degrees, [angle % 360 for angle in degrees])
        self._set("degrees", degrees)

    @property
    def n_poses(self) -> int:
        return len(self.degrees)

    def poses(self, item: Shape, frame: Shape) -> list[Pose]:
        if len(item) == 1:
            raise InputError(
                f"Rotations needs images, but items have shape {item}. Give X as (rows, height, "
                "width), or use Flips() to reverse a signal."
            )
        return [(Step(degrees=angle),) for angle in self.degrees]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scalings(Transforms):
    """Changes of size about the feature's centre, by nearest pixel.

    Args:
        factors: the sizes, equally likely. Include 1 if a feature may appear at its own size.
    """

    factors: Sequence[float]

    def __post_init__(self) -> None:
        factors = _numbers("factors", self.factors, "[1, 2]")
        if min(factors) <= 0:
            raise InputError(
                f"Each of factors must be above 0, but one is {min(factors):g}. For a mirror "
                "image, use Flips()."
            )
        _refuse_repeats("factors", factors, factors)
        self._set("factors", factors)

    @property
    def n_poses(self) -> int:
        return len(self.factors)

    def poses(self, item: Shape, frame: Shape) -> list[Pose]:
        return [(Step(factor=factor),) for factor in self.factors]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Flips(Transforms):
    """A feature as it is, or mirrored left to right. A signal is reversed."""

    @property
    def n_poses(self) -> int:
        return 2

    def poses(self, item: Shape, frame: Shape) -> list[Pose]:
        return [(Step(),), (Step(flipped=True),)]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Warps(Transforms):
    """Your own poses, equally likely.

    >>> poses = ibp.Warps({"upright": lambda a: a, "transposed": lambda a: a.T})

    Args:
        tables: for each pose's name, a function that rearranges an image. It is called once, on
            an array of the feature's height and width that numbers its pixels from 1. It may
            move, copy and drop pixels, pad with 0 and change the shape, but not blend. What it
            returns may be given in its place.
    """

    tables: Mapping[str, Any]

    def __post_init__(self) -> None:
        warps = Named.checked("tables", self.tables, '{"plain": lambda a: a, "down": np.flipud}')
        self._set(
            "tables",
            Named(
                (name, warp if callable(warp) else _table(name, warp))
                for name, warp in warps.items()
            ),
        )

    @property
    def n_poses(self) -> int:
        return len(self.tables)

    def poses(self, item: Shape, frame: Shape) -> list[Pose]:
        return [
            (Step(warp=name, table=table),) for name, table in self.resolved(frame).tables.items()
        ]

    def resolved(self, frame: Shape) -> Warps:
        size = math.prod(frame)
        warps = Warps(
            {
                name: table(np.arange(1.0, size + 1).reshape(frame)) if callable(table) else table
                for name, table in self.tables.items()
            }
        )
        for name, table in warps.tables.items():
            if np.max(table) > size or (len(frame) == 1 and len(table) > 1):
                raise InputError(
                    f"The warp {name!r} has shape {np.shape(table)} and reads pixel "
                    f"{np.max(table)}, which does not suit a feature of shape {frame}. Make the "
                    "table for that shape, or give a function."
                )
        return warps

    def __repr__(self) -> str:
        return f"Warps({{{', '.join(f'{name!r}: …' for name in self.tables)}}})"


def checked(name: str, transforms: Any) -> Transforms:
    """Return ``transforms`` if it is a ``Transforms``, or raise a TypeError about ``name``."""
    if not isinstance(transforms, Transforms):
        raise TypeError(f"{name} must be such as Translations(), not {transforms!r}.")
    return transforms


def _numbers(name: str, values: Any, example: str) -> tuple[float, ...]:
    """A user's list of finite numbers as a tuple of floats, or ``InputError`` if it is not one.

    The error calls the argument ``name``, and shows ``example`` as a valid value.
    """
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != 1 or not array.size or not np.isfinite(array).all():
        raise InputError(f"{name} must be a list of numbers, such as {example}, not {values!r}.")
    return tuple(array.tolist())


def _refuse_repeats(name: str, written: Sequence[float], canonical: Sequence[float]) -> None:
    """Raise ``InputError`` if two of a user's angles or factors are the same pose.

    Args:
        name: the argument's name, for the error.
        written: the values as the user gave them.
        canonical: the values in the form that is compared, such as angles modulo 360.
    """
    firsts: dict[float, int] = {}
    for i, value in enumerate(canonical):
        if firsts.setdefault(value, i) != i:
            raise InputError(
                f"{name} has {written[firsts[value]]:g} and then {written[i]:g}, which is the "
                "same pose. List each once."
            )


def _table(name: str, values: Any) -> Table:
    """A user's warp as a 2-D tuple of pixel numbers, or ``InputError`` if it is not one.

    ``values`` must be whole numbers that count from 1, with 0 where there is nothing. ``name`` is
    the warp's name, for the error.
    """
    try:
        table = np.atleast_2d(np.asarray(values, float))
    except (TypeError, ValueError):
        table = np.empty(0)
    whole = np.isfinite(table).all() and (np.abs(table - table.round()) < 1e-6).all()
    if table.ndim != 2 or not whole or not table.any() or table.min() < -0.5:
        raise InputError(
            f"The warp {name!r} must give an image of pixel numbers: whole, from 1, with 0 where "
            "there is nothing, and not all 0. It must not blend pixels, so with SciPy use order=0."
        )
    return tuple(map(tuple, table.round().astype(int).tolist()))
