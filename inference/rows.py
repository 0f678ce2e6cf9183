"""The data, cut into tiles of rows, and the one place where rows are summed."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

T = TypeVar("T")

TILE_CELLS = 2**17
"""About this many cells make a tile, so that a tile's temporaries stay in a CPU's cache."""

LEAST_ROWS = 16
"""Wide rows would leave a tile too few to pay for what is done once in each, as to a feature."""

ACCELERATOR_TILE_CELLS = 2**24
"""An accelerator would rather have few, large kernels."""


def tile_height(width: int) -> int:
    """How many rows make a tile, if each needs temporaries of this many cells."""
    cells = TILE_CELLS if jax.default_backend() == "cpu" else ACCELERATOR_TILE_CELLS
    return max(1, cells // width, min(LEAST_ROWS, 2**22 // width))


def total(partial: T) -> T:
    """Turn sums over this device's rows into sums over all rows.

    One device holds every row, so there is nothing to add. Each sum over rows in an exact
    kernel passes through here, and so this is the only place that sharding has to change.
    """
    return partial


class Tile(NamedTuple):
    """Some rows of the data."""

    x: Float[Array, "rows pixels"]
    seen: Bool[Array, "rows #pixels"]
    """False in gaps and in padding, where ``x`` holds 0."""
    real: Bool[Array, " rows"]
    """False in padding."""
    start: Any
    """The first row's number."""

    def of(self, array: Array, axis: int = -1) -> Array:
        """This tile's rows of an array."""
        return lax.dynamic_slice_in_dim(array, self.start, len(self.x), axis % array.ndim)

    def into(self, array: Array, rows: Array, axis: int = -1) -> Array:
        """The array with this tile's rows replaced."""
        rows = rows.astype(array.dtype)
        return lax.dynamic_update_slice_in_dim(array, rows, self.start, axis % array.ndim)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Data:
    """Flat rows, padded to a whole number of tiles."""

    x: Float[Array, "rows pixels"]
    seen: Bool[Array, "rows pixels"] | None
    """None when there are no gaps."""
    n: int = dataclasses.field(metadata={"static": True})
    tiles: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, x: np.ndarray, poses: int = 1) -> Data:
        """Tile a float32 matrix in which NaN marks a gap. Each pose needs a copy of a tile."""
        n, pixels = x.shape
        tiles = -(-n // tile_height(pixels * poses))
        padded = np.zeros((tiles * -(-n // tiles), pixels), np.float32)
        padded[:n] = x
        seen = ~np.isnan(padded)
        if seen.all():
            return cls(jax.device_put(padded), None, n, tiles)
        padded[~seen] = 0
        seen[n:] = False
        return cls(jax.device_put(padded), jax.device_put(seen), n, tiles)

    @property
    def padded(self) -> int:
        """The number of rows, padding included."""
        return self.x.shape[0]

    def pad(self, array: Array) -> Array:
        """An array over rows, on its last axis, that has the padding even if it came without."""
        missing = self.padded - array.shape[-1]
        if not missing:
            return array
        return jax.device_put(np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, missing)]))

    @property
    def pixels(self) -> int:
        """The number of values in a row."""
        return self.x.shape[1]

    @property
    def real(self) -> Bool[Array, " rows"]:
        """Which rows are not padding."""
        return jnp.arange(self.padded) < self.n

    def tile(self, index: Array | int) -> Tile:
        """One tile."""
        height = self.padded // self.tiles
        start = index * height if self.tiles > 1 else 0
        real = start + jnp.arange(height) < self.n
        x = lax.dynamic_slice_in_dim(self.x, start, height)
        if self.seen is None:
            return Tile(x, real[:, None], real, start)
        return Tile(x, lax.dynamic_slice_in_dim(self.seen, start, height), real, start)

    def take(self, rows: Array) -> Tile:
        """Any rows, as a tile that has no place in the data."""
        real = rows < self.n
        seen = real[:, None] if self.seen is None else self.seen[rows]
        return Tile(self.x[rows], seen, real, None)

    def fold(self, step: Callable[[Tile, T], T], carry: T) -> T:
        """Pass a value through every tile in turn."""
        if self.tiles == 1:
            return step(self.tile(0), carry)
        return lax.fori_loop(0, self.tiles, lambda i, value: step(self.tile(i), value), carry)

    def sum(self, function: Callable[[Tile], T]) -> T:
        """Add up a function of each tile."""
        shapes = jax.eval_shape(lambda: function(self.tile(0)))
        zero = jax.tree.map(jnp.zeros_like, shapes)
        return total(self.fold(lambda tile, so_far: add(so_far, function(tile)), zero))


def add(a: T, b: T) -> T:
    """Add two pytrees."""
    return jax.tree.map(jnp.add, a, b)
