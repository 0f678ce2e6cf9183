"""The data, cut into tiles of rows, and every way in which kernels reach those rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from .devices import device, enough_memory, from_owner, total
from .padding import Width, widened
from .randomness import Key, fold_in
from .sparse import SparseRows

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

T = TypeVar("T")

TILE_CELLS = 2**17
"""About this many cells make a tile, so that a tile's temporaries stay in a CPU's cache."""

LEAST_ROWS = 16
"""Wide rows would leave a tile too few to pay for what is done once in each, as to a feature."""

MOST_ROWS = 2**13
"""Narrow rows would make a CPU's tile of Z, and not of the data, too large."""

MANY_ROWS = 2**15
"""From this many on, a CPU gains nothing by vectorizing chains or columns, and pays in memory."""

ACCELERATOR_TILE_CELLS = 2**24
"""An accelerator would rather have few, large kernels."""


def tile_height(width: int) -> int:
    """How many rows make a tile, if each needs temporaries of this many cells."""
    cpu = jax.default_backend() == "cpu"
    rows = min(TILE_CELLS // width, MOST_ROWS) if cpu else ACCELERATOR_TILE_CELLS // width
    return max(1, rows, min(LEAST_ROWS, 2**22 // width))


def is_many(rows: int) -> bool:
    """Whether chains, or columns, with this many rows had better take turns."""
    return rows >= MANY_ROWS and jax.default_backend() == "cpu"


def count(z: Bool[Array, "*columns rows"]) -> Float[Array, "*columns"]:
    """How many rows of all devices are True in each column."""
    if isinstance(z, jax.core.Tracer) and is_many(z.shape[-1]):
        # XLA would widen all of z first, so slabs of rows are added up as bytes.
        z = jnp.pad(z, [(0, 0)] * (z.ndim - 1) + [(0, -z.shape[-1] % 32)])
        z = z.reshape(*z.shape[:-1], 32, -1).sum(-2, dtype=jnp.uint8)
    return total(z.sum(-1, dtype=jnp.int32)).astype(jnp.float32)


class Tile(NamedTuple):
    """Some rows of the data."""

    x: Float[Array, "rows pixels"]
    seen: Bool[Array, "rows #pixels"]
    """False in gaps and in padding, where ``x`` holds 0."""
    real: Bool[Array, " rows"]
    """False in padding."""
    start: Any
    """The first row's place on this device."""
    first: Any = None
    """Its number among the rows of all devices."""
    sums: Float[Array, "2 pixels"] | None = None
    """Each pixel's sum and sum of squares, if the data keeps them."""

    def key(self, key: Key) -> Key:
        """A key of its own. The numbers 0 and ``Data.span + 1`` are left for other draws."""
        return fold_in(key, self.first + 1)

    def of(self, array: Array, axis: int = -1) -> Array:
        """This tile's rows of an array, which may have one row that stands for all."""
        if array.shape[axis] == 1:
            return jnp.repeat(array, len(self.x), axis)
        return lax.dynamic_slice_in_dim(array, self.start, len(self.x), axis % array.ndim)

    def into(self, array: Array, rows: Array, axis: int = -1) -> Array:
        """The array with this tile's rows replaced."""
        if array.shape[axis] < len(self.x):
            return array
        rows = rows.astype(array.dtype)
        return lax.dynamic_update_slice_in_dim(array, rows, self.start, axis % array.ndim)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Data:
    """Flat rows, each device's padded to the same whole number of tiles.

    Rows are numbered across the devices, padding included.
    """

    x: Any
    """(rows, pixels): an array, or ``SparseRows``."""
    seen: Bool[Array, "rows pixels"] | None
    """None if there are no gaps, or if ``x`` is sparse and marks its own."""
    n: Any
    """How many real rows there are in all. It is traced, so that nearby numbers share a program."""
    tiles: int = dataclasses.field(metadata={"static": True})
    gaps: bool = dataclasses.field(metadata={"static": True})
    held: tuple[Any, ...]
    """How many real rows each device has."""
    mesh: Mesh | None = dataclasses.field(default=None, metadata={"static": True})
    sums: Float[Array, "tiles 2 pixels"] | None = None
    """Those of each tile, which save the Gram scan two passes over dense rows."""
    width: Width = Width()  # noqa: RUF009

    @classmethod
    def whole(cls, x: Any, seen: Any = None, width: Width = Width()) -> Data:  # noqa: B008
        """A few rows, as one tile."""
        return cls(x, seen, len(x), 1, seen is not None, (len(x),), width=width)

    @property
    def sparse(self) -> bool:
        """Whether nothing may be made that is as large as the dense data."""
        return isinstance(self.x, SparseRows)

    @property
    def padded(self) -> int:
        """The number of rows, padding included: this device's or, on the host, this process's."""
        return self.x.shape[0]

    @property
    def span(self) -> int:
        """The number that is one past the last row's."""
        return self.padded * len(self.held)

    @property
    def pixels(self) -> int:
        """The number of values in a row, padding included."""
        return self.x.shape[1]

    @property
    def real(self) -> Bool[Array, " rows"]:
        """Which of this device's rows are not padding."""
        return jnp.arange(self.padded) < self._own

    @property
    def spare(self) -> int:
        """On the host: how many columns are padding."""
        return self.pixels - int(self.width.of(self.pixels))

    @property
    def unpadded(self) -> np.ndarray:
        """On the host: the real rows and columns of dense data on one device."""
        return np.asarray(self.x)[: self.n, : self.pixels - self.spare]

    def pad(self, array: Any) -> Array:
        """On the host: an array over rows, on its last axis, with the padding that this has."""
        with enough_memory():
            return jax.device_put(widened(array, self.padded - array.shape[-1]))

    def tile(self, index: Array | int) -> Tile:
        """One of this device's tiles."""
        height = self.padded // self.tiles
        start = index * height if self.tiles > 1 else 0
        rows, first = start + jnp.arange(height), start + self.padded * device()
        if self.sparse:
            return self.own_rows(rows)._replace(start=start, first=first)
        real, x = rows < self._own, lax.dynamic_slice_in_dim(self.x, start, height)
        if self.seen is not None:
            return Tile(x, lax.dynamic_slice_in_dim(self.seen, start, height), real, start, first)
        sums = None if self.sums is None else self.sums[index]
        return Tile(x, self._seen(real), real, start, first, sums)

    def own_rows(self, rows: Array) -> Tile:
        """Any of this device's rows, as a tile that has no place in the data."""
        x, real = self.x[rows], rows < self._own
        seen = self._seen(real) if self.seen is None else self.seen[rows] & real[:, None]
        if self.sparse:
            seen = seen & ~jnp.isnan(x) if self.gaps else seen
            x = jnp.where(seen, x, 0)
        return Tile(x, seen, real, None)

    def take(self, rows: Array) -> Tile:
        """The same for rows of any device, by their numbers."""
        if len(self.held) == 1:
            return self.own_rows(rows)
        mine, tile = rows // self.padded == device(), self.own_rows(rows % self.padded)
        x, seen = (from_owner(mine[:, None], a) for a in (tile.x, tile.seen))
        return Tile(x, seen, from_owner(mine, tile.real), None)

    def at(self, array: Array, rows: Array) -> Array:
        """Those rows of an array that has them last."""
        if len(self.held) == 1:
            return array[..., rows]
        return from_owner(rows // self.padded == device(), array[..., rows % self.padded])

    def ranked(self, among: Array, ranks: Array) -> Array:
        """The numbers of the rows that have these ranks in ``among``, or ``span`` for none."""
        running, devices = jnp.cumsum(among, dtype=jnp.int32), jnp.arange(len(self.held))
        counts = total(running[-1] * (devices == device()))
        own = ranks - (counts * (devices < device())).sum()
        rows = jnp.searchsorted(running, own, side="right") + self.padded * device()
        rows = from_owner((own >= 0) & (own < running[-1]), rows)
        return jnp.where(ranks < counts.sum(), rows, self.span)

    def _seen(self, real: Array) -> Array:
        columns = 1 if self.width.real is None else self.pixels
        return real[:, None] & self.width.only(jnp.ones(columns, bool))

    @property
    def _own(self) -> Any:
        return self.held[0] if len(self.held) == 1 else jnp.array(self.held, jnp.int32)[device()]

    def fold(self, step: Callable[[Tile, T], T], carry: T) -> T:
        """Pass a value through each of this device's tiles in turn."""
        if self.tiles == 1:
            return step(self.tile(0), carry)
        return lax.fori_loop(0, self.tiles, lambda i, value: step(self.tile(i), value), carry)

    def sum(self, function: Callable[[Tile], T]) -> T:
        """Add up a function of each tile."""
        if self.tiles == 1:
            return total(function(self.tile(0)))
        shapes = jax.eval_shape(lambda: function(self.tile(0)))
        zero = jax.tree.map(jnp.zeros_like, shapes)
        return total(self.fold(lambda tile, so_far: add(so_far, function(tile)), zero))


def add(a: T, b: T) -> T:
    """Add two pytrees."""
    return jax.tree.map(jnp.add, a, b)
