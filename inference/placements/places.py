"""Where a feature can occur: a pose, and the pixel that has the centre of its frame."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ibpzoo.inference.interfaces.placement import AnyArray, MatchedPlacement
from ibpzoo.inference.interfaces.transform_prior import TransformPrior

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

Pair = tuple[int, int]
"""Down, and across. A signal is an image one pixel high."""

LAYERS = 8
"""A list of occurrences has room for enough frames to cover its pixels this many times."""

LEAST_SLOTS = 16
"""With repeats, a list has room for at least this many occurrences."""

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Places:
    """Where a feature can occur, in a model with lists of occurrences.

    Transformation r is pose × ``per_pose`` + the place of the frame's centre, line by line in
    ``grid``. No table has the item's size.

    Attributes:
        reads: for each pose, the feature pixel that each pixel of the box reads, or one past the
            last.
        limits: each pose's least centre, and its greatest.
        matrices: each pose as a linear map about the centre. It need only be roughly right.
        r_prior: the prior of the types and the poses, without the positions.
        matching: the same transformations on a small item, to compare features by.
        item: the height and width of one row of the data.
        frame: a feature's height and width.
        box: the shape that holds the frame in every pose.
        middle: the centre's pixel in the box.
        moves: whether features move down, and whether they move across.
        channels: how many values each pixel of an item has.
        wraps: whether features are as large as the item, and shift round its edges.
        clips: whether a feature may hang over the item's edge.
        repeats: whether a feature may occur more than once in a row.
        signed: whether a negated feature is the same one.
        opaque: whether features hide what is behind them, and so have one more channel.
        spacing: the least distance between the centres of two occurrences in a row.
        overhang: how far beyond the item's edges a centre may lie, down and across.
    """

    reads: Int[Any, "poses box"]
    limits: Int[Any, "poses 2 2"]
    matrices: Float[Any, "poses 2 2"]
    r_prior: TransformPrior
    matching: MatchedPlacement
    item: Pair = dataclasses.field(metadata=_STATIC)
    frame: Pair = dataclasses.field(metadata=_STATIC)
    box: Pair = dataclasses.field(metadata=_STATIC)
    middle: Pair = dataclasses.field(metadata=_STATIC)
    moves: tuple[bool, bool] = dataclasses.field(metadata=_STATIC)
    channels: int = dataclasses.field(metadata=_STATIC)
    wraps: bool = dataclasses.field(metadata=_STATIC)
    clips: bool = dataclasses.field(metadata=_STATIC)
    repeats: bool = dataclasses.field(metadata=_STATIC)
    signed: bool = dataclasses.field(metadata=_STATIC)
    opaque: bool = dataclasses.field(metadata=_STATIC)
    spacing: int = dataclasses.field(metadata=_STATIC)
    overhang: Pair = dataclasses.field(metadata=_STATIC)

    by_row = False  # each occurrence has a transformation, and not each row

    @property
    def pixels(self) -> int:
        """How many pixels an item has, without counting channels."""
        return math.prod(self.item)

    @property
    def area(self) -> int:
        """How many pixels a feature's frame has, without counting channels."""
        return math.prod(self.frame)

    @property
    def grid(self) -> Pair:
        """The height and width of the area in which a centre may lie."""
        return self.item[0] + 2 * self.overhang[0], self.item[1] + 2 * self.overhang[1]

    @property
    def per_pose(self) -> int:
        """How many transformations each pose has a number for."""
        return math.prod(self.grid)

    @property
    def n_transforms(self) -> int:
        return len(self.reads) * self.per_pose

    @property
    def feature_size(self) -> int:
        return self.area * (self.channels + self.opaque)

    @property
    def shares_offset(self) -> bool:
        """Whether all the pixels share one offset, or one for each channel."""
        return self.repeats and not self.opaque

    @property
    def positions(self) -> Float[Array, " poses"]:
        """How many positions the centre can take in each pose."""
        return (self.limits[:, 1] - self.limits[:, 0] + 1).prod(-1).astype(np.float32)

    def slots(self, size: int, pixels: int | None = None) -> int:
        """How many occurrences there is room for in an item, or in ``pixels`` pixels of one.

        ``size`` is the truncation. Without repeats, it is also the answer.
        """
        if not self.repeats:
            return size
        return max(LAYERS * (pixels or self.pixels) // self.area, LEAST_SLOTS)

    def split(self, r: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Split transformations into their poses and (down, across) centres, in JAX or in NumPy."""
        pose, place = divmod(r, self.per_pose)
        in_grid = r.__array_namespace__().stack(divmod(place, self.grid[1]), axis=-1)
        return pose, in_grid - np.array(self.overhang, np.int32)

    def joined(self, pose: Any, centre: AnyArray) -> AnyArray:
        """The index of the transformation with each pose and (down, across) centre."""
        in_grid = centre + np.array(self.overhang, np.int32)
        return (pose * self.grid[0] + in_grid[..., 0]) * self.grid[1] + in_grid[..., 1]

    def too_close(self, steps: Any) -> Any:
        """Whether two centres that are these (down, across) ``steps`` apart break the spacing."""
        down, across = (abs(steps[..., axis]).clip(max=self.spacing) for axis in range(2))
        return down.astype("f4") ** 2 + across.astype("f4") ** 2 < self.spacing**2

    def levels(self, offset: Array) -> Array:
        """(cells,): what the offset adds to each cell of a row. Its pixels may all share one."""
        return jnp.tile(offset, self.pixels) if self.shares_offset else offset

    def allows(self, pose: Array, centre: Array) -> Bool[Array, "*places"]:
        """Whether each (down, across) centre lies within the limits of its pose."""
        limits = jnp.asarray(self.limits)[pose]
        return ((centre >= limits[..., 0, :]) & (centre <= limits[..., 1, :])).all(-1)

    def centres(self, r: np.ndarray) -> np.ndarray:
        """Where each transformation puts the middle of the frame, as (down, across).

        The middle of an even side lies between two pixels.
        """
        return self.split(r)[1] - (1 - np.array(self.frame) % 2) / 2

    def covered(self, centre: Array, shape: Pair | None = None) -> Int[Array, "*places box"]:
        """The flat indices of the values under the box, with the feature at each ``centre``.

        They index an item, or an image of height and width ``shape``. Any beyond the edge are past
        the last index, unless features wrap round.
        """
        down, across = (
            centre[..., axis, None] + (np.arange(self.box[axis], dtype="i4") - self.middle[axis])
            for axis in range(2)
        )
        pixels = self.pixel(down[..., None], across[..., None, :], shape)
        return self.cells(pixels.reshape(*centre.shape[:-1], -1))

    def cells(self, pixels: Array) -> Array:
        """Turn flat pixel indices into the indices of their values, each pixel's channels in turn.

        The channels join the last axis, as a CPU is slow over a short last axis.
        """
        channels = np.arange(self.channels, dtype=np.int32)
        return (pixels[..., None] * self.channels + channels).reshape(*pixels.shape[:-1], -1)

    def pixel(self, down: Array, across: Array, shape: Pair | None = None) -> Array:
        """The flat pixel index of each point, in an item or in an image of this ``shape``.

        A point over the edge wraps round if features do. Otherwise it is one past the last pixel.
        """
        height, width = shape or self.item
        if self.wraps:
            return down % height * width + across % width
        inside = (down >= 0) & (down < height) & (across >= 0) & (across < width)
        return jnp.where(inside, down * width + across, height * width)

    def posed(self, values: Float[Array, "*features values"]) -> Array:
        """Draw flat features in every pose, giving (*features, poses, the box's values)."""
        sources = self.cells(jnp.asarray(self.reads))
        return values.at[..., sources].get(mode="fill", fill_value=0)

    def unposed(self, pose: Array, values: Float[Array, "places box"]) -> Array:
        """Sum values in the box back onto the feature's values that they read, as one flat feature.

        ``pose`` holds the pose of each row of ``values``.
        """
        by_pose = (pose == jnp.arange(len(self.reads))[:, None]).astype(values.dtype)
        blank = jnp.zeros(self.feature_size, values.dtype)
        return blank.at[self.cells(jnp.asarray(self.reads))].add(by_pose @ values, mode="drop")

    def overlap(self, a: Array, b: Array) -> tuple[Array, Array]:
        inner, shift = self.matching.overlap(a, b)
        if not self.signed:
            return inner, shift
        negated, other = self.matching.overlap(-a, b)
        return jnp.where(negated > inner, -negated, inner), jnp.where(negated > inner, other, shift)

    def shifted(self, values: AnyArray, by: AnyArray) -> AnyArray:
        return self.matching.shifted(values, by)

    def centring(self, values: np.ndarray) -> np.ndarray:
        return self.matching.centring(values) * self.wraps
