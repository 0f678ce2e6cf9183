"""The data, cut into tiles of rows, and every way in which kernels reach those rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from ibpzoo.inference.data.known import KnownCells
from ibpzoo.inference.data.ones import Ones
from ibpzoo.inference.data.padding import Width, widened
from ibpzoo.inference.data.sparse import SparseRows
from ibpzoo.inference.numerics.chains import is_many
from ibpzoo.inference.numerics.randomness import fold_in
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import device, enough_memory, from_owner, sum_over_devices

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

T = TypeVar("T")

Inputs = dict[str, Array]
"""What is known of each row besides its data, such as covariates: (rows, values) by name."""

TILE_CELLS = 2**17
"""About this many cells make a tile, so that a tile's temporaries stay in a CPU's cache."""

LEAST_ROWS = 16
"""The fewest rows in a tile, unless they are so wide that it would be huge.

Wide rows would leave a tile too few to pay for what is done once in each, as to a feature.
"""

MOST_ROWS = 2**13
"""The most rows in a CPU's tile. Narrow rows would make its Z, and not its data, too large."""

ACCELERATOR_TILE_CELLS = 2**24
"""About this many cells make a tile on an accelerator, which prefers few, large kernels."""


def tile_height(width: int) -> int:
    """How many rows make a tile, if each row needs temporaries of ``width`` cells."""
    cpu = jax.default_backend() == "cpu"
    rows = min(TILE_CELLS // width, MOST_ROWS) if cpu else ACCELERATOR_TILE_CELLS // width
    return max(1, rows, min(LEAST_ROWS, 2**22 // width))


def count(z: Bool[Array, "*features rows"]) -> Float[Array, "*features"]:
    """How many rows have each feature in ``z``, over all devices."""
    if isinstance(z, jax.core.Tracer) and is_many(z.shape[-1]):
        # XLA would widen all of z first, so slabs of rows are added up as bytes.
        z = jnp.pad(z, [(0, 0)] * (z.ndim - 1) + [(0, -z.shape[-1] % 32)])
        z = z.reshape(*z.shape[:-1], 32, -1).sum(-2, dtype=jnp.uint8)
    return sum_over_devices(z.sum(-1, dtype=jnp.int32)).astype(jnp.float32)


class Tile(NamedTuple):
    """Some rows of the data."""

    x: Float[Array, "rows pixels"]
    observed: Bool[Array, "rows #pixels"]
    """False in missing values and in padding, where ``x`` holds 0."""
    row_mask: Bool[Array, " rows"]
    """False in padding."""
    start: Any
    """The first row's place on this device."""
    first: Any = None
    """The first row's number among the rows of all devices."""
    sums: Float[Array, "2 pixels"] | None = None
    """Each pixel's sum and sum of squares, if the data keeps them."""
    weights: Float[Array, "rows pixels"] | None = None
    """Under heavy tails, a factor on each cell's precision."""
    inputs: Inputs = {}  # noqa: RUF012 (it is never changed)
    baseline: Float[Array, "rows pixels"] | None = None
    """What the inputs add to the activation, unless that was taken from ``x`` instead."""

    def with_baseline(self, activation: Array) -> Array:
        """What the likelihood compares with ``x``, given the offset plus the placed features."""
        return activation if self.baseline is None else activation + self.baseline

    def key(self, key: Key) -> Key:
        """Derive this tile's own random key from one that all tiles share.

        It folds in the first row's number plus 1. The numbers 0 and those past ``Data.span`` are
        left for other draws.
        """
        return fold_in(key, self.first + 1)

    def of(self, array: Array, axis: int = -1) -> Array:
        """This tile's slice of an array that has the device's rows along ``axis``.

        An array with one row that stands for all is repeated.
        """
        if array.shape[axis] == 1:
            return jnp.repeat(array, len(self.x), axis)
        return lax.dynamic_slice_in_dim(array, self.start, len(self.x), axis % array.ndim)

    def into(self, array: Array, rows: Array, axis: int = -1) -> Array:
        """A copy of ``array`` with this tile's slice along ``axis`` replaced by ``rows``.

        An array with one row that stands for all is returned as it is.
        """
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
    observed: Bool[Array, "rows pixels"] | None
    """None if there are no missing values, or if ``x`` is sparse and marks its own."""
    n: Any
    """How many real rows there are in all. It is traced, so that nearby numbers share a program."""
    tiles: int = dataclasses.field(metadata={"static": True})
    """How many tiles each device has."""
    missing: bool = dataclasses.field(metadata={"static": True})
    """Whether any value is missing."""
    held: tuple[Any, ...]
    """How many real rows each device has."""
    mesh: Mesh | None = dataclasses.field(default=None, metadata={"static": True})
    """The devices that share the rows, or None for one device."""
    sums: Float[Array, "tiles 2 pixels"] | None = None
    """Each tile's column sums and sums of squares. They save the Gram scan two passes."""
    width: Width = Width()  # noqa: RUF009
    """How many columns are not padding."""
    speculative: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether its tiles are cut for a speculative scan."""
    ones: Ones | None = None
    """The same data again, if it is 0/1 and a scan should pass over its zeros."""
    known: KnownCells | None = None
    """The known cells again, if so many are missing that a scan should pass over those."""
    row_ones: Int[Array, "rows ones"] | None = None
    """For new rows that are mostly 0: where each has its ones, and then pixels out of range."""
    weights: Float[Array, "rows pixels"] | None = None
    """Under heavy tails, a factor on each cell's precision. This field and the next three depend on
    one chain's state, so only ``Problem.completed`` sets them."""
    temperature: Array | None = None
    """What the log-likelihood of lists of occurrences is divided by, or None for 1."""
    baselines: tuple[Callable[[Inputs], Array], ...] = ()
    """Functions from some rows' inputs to (rows, pixels) that add to their activation."""
    subtracts_baselines: bool = dataclasses.field(default=False, metadata={"static": True})
    """Whether tiles have those taken from ``x``, which comes to the same under Gaussian noise."""
    inputs: Inputs = dataclasses.field(default_factory=dict)

    def row_axes(self, problem: Any) -> dict[str, int]:
        """The axis along which devices share each field. Sparse rows declare their own."""
        return {"observed": 0, "sums": 0, "inputs": 0} | ({} if self.sparse else {"x": 0})

    @classmethod
    def whole(
        cls,
        x: Any,
        observed: Any = None,
        width: Width | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> Data:
        """Wrap a few rows as data of one tile, on one device.

        Args:
            x: (rows, pixels), the values.
            observed: False in missing values, or None if no value is missing.
            width: how many columns are not padding, or None if all are real.
            inputs: the rows' known inputs, (rows, values) by name.
        """
        has_missing = observed is not None
        return cls(
            x,
            observed,
            len(x),
            1,
            has_missing,
            (len(x),),
            width=width or Width(),
            inputs=dict(inputs or {}),
        )

    @property
    def sparse(self) -> bool:
        """Whether the rows are stored sparsely, so that nothing may be as large as dense data."""
        return isinstance(self.x, SparseRows)

    @property
    def padded(self) -> int:
        """The number of rows, padding included: this device's or, on the host, this process's."""
        return self.x.shape[0]

    @property
    def span(self) -> int:
        """How many rows all the devices have, padding included: one past the last row's number."""
        return self.padded * len(self.held)

    @property
    def pixels(self) -> int:
        """The number of values in a row, padding included."""
        return self.x.shape[1]

    @property
    def row_mask(self) -> Bool[Array, " rows"]:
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

    @property
    def unsharded(self) -> Data:
        """On the host: the dense data of one process, on one device and with the same padding."""
        if self.mesh is None:
            return self
        arrays = {name: jax.device_get(getattr(self, name)) for name in ("x", "observed", "sums")}
        tiles = self.tiles * len(self.held)
        return dataclasses.replace(self, **arrays, tiles=tiles, held=(self.n,), mesh=None)

    def pad(self, array: Any, axis: int = -1) -> Array:
        """On the host: an array that has rows along this axis, padded as the data is."""
        with enough_memory():
            return jax.device_put(widened(array, self.padded - array.shape[axis], axis=axis))

    def tile(self, index: Array | int) -> Tile:
        """One of this device's tiles, by its place among them."""
        height = self.padded // self.tiles
        start = index * height if self.tiles > 1 else 0
        rows = start + jnp.arange(height)
        first = start + self.padded * device()
        if self.sparse:
            return self.own_rows(rows)._replace(start=start, first=first)
        row_mask = rows < self._own
        x, observed, weights, inputs = jax.tree.map(
            lambda array: lax.dynamic_slice_in_dim(array, start, height),
            (self.x, self.observed, self.weights, self.inputs),
        )
        sums = None
        if observed is None:
            observed = self._seen(row_mask)
            sums = None if self.sums is None else self.sums[index]
        return self._allowing_for_baselines(
            Tile(x, observed, row_mask, start, first, sums, weights, inputs)
        )

    def own_rows(self, rows: Array) -> Tile:
        """The rows at these indices on this device, as a tile that has no place in the data."""
        x = self.x[rows]
        row_mask = rows < self._own
        observed = (
            self._seen(row_mask)
            if self.observed is None
            else self.observed[rows] & row_mask[:, None]
        )
        if self.sparse:
            observed = observed & ~jnp.isnan(x) if self.missing else observed
            x = jnp.where(observed, x, 0)
        weights, inputs = jax.tree.map(lambda array: array[rows], (self.weights, self.inputs))
        tile = Tile(x, observed, row_mask, None, weights=weights, inputs=inputs)
        return self._allowing_for_baselines(tile)

    def take(self, rows: Array) -> Tile:
        """Rows of any device, by their numbers, as a tile that every device has a copy of."""
        if len(self.held) == 1:
            return self.own_rows(rows)
        is_here = rows // self.padded == device()
        return jax.tree.map(
            lambda array: from_owner(is_here if array.ndim == 1 else is_here[:, None], array),
            self.own_rows(rows % self.padded),
        )

    def baseline_of(self, inputs: Inputs) -> Array | int:
        """(rows, pixels): what ``baselines`` add to rows with these inputs, or 0 for none."""
        return sum(baseline(inputs) for baseline in self.baselines)

    def _allowing_for_baselines(self, tile: Tile) -> Tile:
        """The tile with what its inputs add to the activation, such as covariates' effects.

        That is taken from ``x`` if ``subtracts_baselines``, and otherwise kept as ``baseline``.
        """
        if not self.baselines:
            return tile
        baseline = jnp.asarray(self.baseline_of(tile.inputs))
        if self.subtracts_baselines:
            return tile._replace(x=jnp.where(tile.observed, tile.x - baseline, 0), sums=None)
        return tile._replace(baseline=baseline)

    def at(self, array: Array, rows: Array) -> Array:
        """The entries of ``array`` at ``rows``, which are numbered across all the devices.

        The array has this device's rows last. Every device gets the same result.
        """
        if len(self.held) == 1:
            return array[..., rows]
        return from_owner(rows // self.padded == device(), array[..., rows % self.padded])

    def ranked(self, among: Array, ranks: Array) -> Array:
        """The number of the i-th row that the mask ``among`` marks, for each i in ``ranks``.

        Ranks count from 0, over all the devices. A rank past the last marked row gives ``span``.
        """
        running = jnp.cumsum(among, dtype=jnp.int32)
        devices = jnp.arange(len(self.held))
        counts = sum_over_devices(running[-1] * (devices == device()))
        local_ranks = ranks - (counts * (devices < device())).sum()
        rows = jnp.searchsorted(running, local_ranks, side="right") + self.padded * device()
        rows = from_owner((local_ranks >= 0) & (local_ranks < running[-1]), rows)
        return jnp.where(ranks < counts.sum(), rows, self.span)

    def _seen(self, row_mask: Array) -> Array:
        """Which cells are not padding, in rows of which ``row_mask`` marks the real ones.

        The result has one column if no column can be padding.
        """
        columns = 1 if self.width.real is None else self.pixels
        return row_mask[:, None] & self.width.only(jnp.ones(columns, bool))

    @property
    def _own(self) -> Any:
        """How many real rows this device has."""
        return self.held[0] if len(self.held) == 1 else jnp.array(self.held, jnp.int32)[device()]

    def fold(self, step: Callable[[Tile, T], T], carry: T) -> T:
        """Pass ``carry`` through ``step(tile, carry)`` for each of this device's tiles in turn."""
        if self.tiles == 1:
            return step(self.tile(0), carry)
        return lax.fori_loop(0, self.tiles, lambda i, value: step(self.tile(i), value), carry)

    def sum(self, function: Callable[[Tile], T]) -> T:
        """Add up ``function(tile)``, which may be a pytree, over every tile of every device."""
        if self.tiles == 1:
            return sum_over_devices(function(self.tile(0)))
        shapes = jax.eval_shape(lambda: function(self.tile(0)))
        zero = jax.tree.map(jnp.zeros_like, shapes)
        return sum_over_devices(self.fold(lambda tile, so_far: add(so_far, function(tile)), zero))


def add(a: T, b: T) -> T:
    """Add two pytrees."""
    return jax.tree.map(jnp.add, a, b)
