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

LAYERS, LEAST_SLOTS = 8, 16
"""A list has room for enough frames to cover its pixels this many times, and for no fewer."""

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Places:
    """Transformation r is pose × pixels + the centre's pixel. No table has the item's size."""

    reads: Int[Any, "poses box"]
    """The feature pixel that each pixel of the box reads, or one past the last."""
    limits: Int[Any, "poses 2 2"]
    """Each pose's least centre, and its greatest."""
    matrices: Float[Any, "poses 2 2"]
    """Each pose as a linear map about the centre. It need only be roughly right."""
    r_prior: TransformPrior
    """Of the types and the poses alone."""
    matching: MatchedPlacement
    """The same transformations on a small item, to compare features by."""
    item: Pair = dataclasses.field(metadata=_STATIC)
    frame: Pair = dataclasses.field(metadata=_STATIC)
    box: Pair = dataclasses.field(metadata=_STATIC)
    """The shape that holds the frame in every pose."""
    middle: Pair = dataclasses.field(metadata=_STATIC)
    """The centre's pixel in the box."""
    moves: tuple[bool, bool] = dataclasses.field(metadata=_STATIC)
    channels: int = dataclasses.field(metadata=_STATIC)
    wraps: bool = dataclasses.field(metadata=_STATIC)
    clips: bool = dataclasses.field(metadata=_STATIC)
    repeats: bool = dataclasses.field(metadata=_STATIC)
    signed: bool = dataclasses.field(metadata=_STATIC)
    """Whether a negated feature is the same one."""
    opaque: bool = dataclasses.field(metadata=_STATIC)

    by_row = False  # each occurrence has a transformation, and not each row

    @property
    def pixels(self) -> int:
        """Those of an item, without their channels."""
        return math.prod(self.item)

    @property
    def area(self) -> int:
        """Those of a frame."""
        return math.prod(self.frame)

    @property
    def n_transforms(self) -> int:
        return len(self.reads) * self.pixels

    @property
    def feature_size(self) -> int:
        return self.area * (self.channels + self.opaque)

    @property
    def shares_offset(self) -> bool:
        """Whether all the pixels have one, or one for each channel."""
        return self.repeats and not self.opaque

    @property
    def positions(self) -> Float[Array, " poses"]:
        """How many each pose has."""
        return (self.limits[:, 1] - self.limits[:, 0] + 1).prod(-1).astype(np.float32)

    def slots(self, size: int, pixels: int | None = None) -> int:
        """How many occurrences there is room for in an item, or in this many pixels of one."""
        if not self.repeats:
            return size
        return max(LAYERS * (pixels or self.pixels) // self.area, LEAST_SLOTS)

    def split(self, r: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Each transformation's pose and centre, in JAX or in NumPy."""
        pose, pixel = divmod(r, self.pixels)
        return pose, r.__array_namespace__().stack(divmod(pixel, self.item[1]), axis=-1)

    def joined(self, pose: Array, centre: Array) -> Array:
        """The inverse of ``split``."""
        return (pose * self.item[0] + centre[..., 0]) * self.item[1] + centre[..., 1]

    def allows(self, pose: Array, centre: Array) -> Bool[Array, "*places"]:
        """Whether a pose can have this centre."""
        limits = jnp.asarray(self.limits)[pose]
        return ((centre >= limits[..., 0, :]) & (centre <= limits[..., 1, :])).all(-1)

    def centres(self, r: np.ndarray) -> np.ndarray:
        """Where the middle of the frame lies. That of an even side is between two pixels."""
        return self.split(r)[1] - (1 - np.array(self.frame) % 2) / 2

    def covered(self, centre: Array, shape: Pair | None = None) -> Int[Array, "*places box"]:
        """The cells under the box, in an item or in an image of this shape."""
        down, across = (
            centre[..., axis, None] + (np.arange(self.box[axis], dtype="i4") - self.middle[axis])
            for axis in range(2)
        )
        pixels = self.pixel(down[..., None], across[..., None, :], shape)
        return self.cells(pixels.reshape(*centre.shape[:-1], -1))

    def cells(self, pixels: Array) -> Array:
        """Each pixel's channels in turn. A CPU is slow over a short last axis, so there is none."""
        channels = np.arange(self.channels, dtype=np.int32)
        return (pixels[..., None] * self.channels + channels).reshape(*pixels.shape[:-1], -1)

    def pixel(self, down: Array, across: Array, shape: Pair | None = None) -> Array:
        """Each point's number, or one past the last if it is over the edge."""
        height, width = shape or self.item
        if self.wraps:
            return down % height * width + across % width
        inside = (down >= 0) & (down < height) & (across >= 0) & (across < width)
        return jnp.where(inside, down * width + across, height * width)

    def posed(self, values: Float[Array, "*features values"]) -> Array:
        """(*features, poses, box): features in every pose."""
        sources = self.cells(jnp.asarray(self.reads))
        return values.at[..., sources].get(mode="fill", fill_value=0)

    def unposed(self, pose: Array, values: Float[Array, "places box"]) -> Array:
        """Sum values in the box back onto the feature's values that they read."""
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
