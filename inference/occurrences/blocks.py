"""Items cut into blocks that share no pixel, so that all of them can be updated at once.

A block holds the occurrences whose boxes lie wholly inside it, and the others stay as they are.
Each pass cuts in new places. A short axis is not cut, and nor is any without repeats, or of opaque
features.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import Array, lax

from ibpzoo.inference.data.rows import tile_height
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import choose
from ibpzoo.inference.numerics.randomness import Seeds, fold_in
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences.cells import Cells, under
from ibpzoo.inference.occurrences.lists import (
    Occurrences,
    activation_of,
    holding,
    packed,
    places_of,
)
from ibpzoo.inference.placements.places import Pair, Places
from ibpzoo.inference.runtime.devices import device

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

SHORT = 4
"""An axis is short if it is at most this many boxes long."""


class Cut(NamedTuple):
    """How items are cut. Each is a pair of plain numbers."""

    shape: Pair
    """A block's pixels."""
    centres: Pair
    """How many it has room for."""
    lead: Pair
    """The pixel of the block that has the first of those."""
    start: Pair
    """The pixel of the item that has the first block's, before any shift."""
    split: Pair
    """Whether the axis is cut at all."""

    @classmethod
    def of(cls, places: Places) -> Cut:
        """Blocks are about two boxes wide, so that two cuts of an axis reach every centre."""

        def along(axis: int) -> tuple[int, ...]:
            item = places.item[axis]
            frame = places.frame[axis]
            box = places.box[axis]
            still = (item - frame) // 2 + frame // 2
            if not places.moves[axis]:
                return item, 1, still, still, False
            if places.wraps or not places.shares_offset or item <= SHORT * box:
                return item, item, 0, 0, False
            size = scipy.fft.next_fast_len(2 * box, real=True)
            return size, size - box + 1, places.middle[axis], 0, True

        return cls(*zip(along(0), along(1), strict=True))

    def shifts(self, u: Array) -> Int[Array, "cuts 2"]:
        """Shifts, from two uniforms, whose blocks between them hold every centre."""
        shape = np.array(self.shape)
        halves = np.indices([n + 1 for n in self.split]).reshape(2, -1).T
        shifts = ((u * shape).astype(jnp.int32) + halves * (shape // 2)) % shape
        return (shifts * np.array(self.split)).astype(jnp.int32)


class Blocks(NamedTuple):
    """Some blocks, with their occurrences."""

    found: Occurrences
    """(blocks, slots)"""
    activation: Float[Array, "blocks cells"]
    cells: Cells
    first: Int[Array, "blocks 2"]
    """The pixel of the item that has the first centre."""
    live: Bool[Array, " blocks"]
    """False in padding, and in a block that has more occurrences than slots. Those are left."""
    keys: Key
    """One for each, which does not depend on the other rows."""


Visit = Callable[[Blocks], tuple[Occurrences, Array]]
"""Gives the blocks' new occurrences, and a number for each block."""


def each_block(
    key: Key,
    problem: Problem,
    state: State,
    chosen: Bool[Array, " features"],
    shift: Array | None,
    visit: Visit,
    row_seeds: Seeds | None = None,
) -> tuple[State, Float[Array, " rows"]]:
    """Visit the blocks of one cut, with the chosen features' occurrences, and sum up each row's.

    With no ``shift`` blocks overlap so as to hold each centre once, and must not be changed.
    ``row_seeds`` stand in for the rows' numbers in their keys.
    """
    places = places_of(problem)
    rows = problem.data.padded
    cut = Cut.of(places)
    every = Occurrences.of(state)
    step = np.array(cut.centres if shift is None else cut.shape, np.int32)
    grid = np.where(cut.split, (np.array(places.item) - 2) // step + 2, 1)
    origin = np.array(cut.start, np.int32) - (0 if shift is None else shift)
    per_row = int(grid.prod())
    count = rows * int(grid.prod())

    which, within = jnp.divmod(places.split(every.r)[1] - origin, step)
    inside = jnp.append(False, chosen)[every.owners] & (within < np.array(cut.centres)).all(-1)
    block = jnp.arange(rows) * per_row + which[..., 0] * grid[1] + which[..., 1]
    room = places.slots(state.size, math.prod(cut.centres) if any(cut.split) else None)
    found, left, whole = _sorted(every, jnp.where(inside, block, count), count, room)

    height = tile_height(2 * math.prod(cut.shape) * max(places.channels, len(places.reads)))
    tiles = -(-count // height)
    height = -(-count // tiles)
    activation = activation_of(places, state)
    row_seeds = jnp.arange(rows) + rows * device() if row_seeds is None else row_seeds

    def one_tile(numbers: Array) -> tuple[Occurrences, Array]:
        real = numbers < count
        numbers = numbers.clip(max=count - 1)
        row, own = jnp.divmod(numbers, per_row)
        first = (origin + jnp.stack(jnp.divmod(own, grid[1]), -1) * step).astype(jnp.int32)
        down, across = (
            first[:, axis, None] - cut.lead[axis] + np.arange(cut.shape[axis], dtype="i4")
            for axis in range(2)
        )
        cells = places.cells(places.pixel(down[..., None], across[:, None]).reshape(height, -1))
        blocks = Blocks(
            found.map(lambda a: a[numbers]),
            under(activation, row, cells),
            Cells.at(problem, row, cells),
            first,
            real & whole[numbers] & problem.data.row_mask[row],
            fold_in(fold_in(key, row_seeds[row]), own),
        )
        return visit(blocks)

    results = lax.map(one_tile, jnp.arange(tiles * height, dtype="i4").reshape(tiles, height))
    new, sums = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:count], results)
    both = left.map(lambda a, b: jnp.concatenate([a, b.reshape(rows, -1).T]), new)
    new, fits = packed(both, len(every.owners))
    return holding(places, state, choose(fits, new, every)), sums.reshape(rows, -1).sum(1)


def _sorted(
    every: Occurrences, block: Array, count: int, room: int
) -> tuple[Occurrences, Occurrences, Array]:
    """Each block's occurrences, those that are left, and whether a block has room for all its own.

    Each round moves one to every block. There are few rounds, and a CPU is slow to sort.
    """
    numbers = jnp.arange(block.size, dtype=jnp.int32).reshape(block.shape)

    def move(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        slot, waiting, taken = carry
        one = jnp.full(count + 1, block.size, jnp.int32).at[waiting].min(numbers)
        waiting = jnp.where(one[waiting] == numbers, count, waiting)
        return slot + 1, waiting, taken.at[slot].set(one[:count])

    start = jnp.int32(0), block, jnp.full((room, count), block.size, jnp.int32)
    _, waiting, taken = lax.while_loop(lambda c: (c[0] < room) & (c[1] < count).any(), move, start)
    found = every.map(lambda a: a.ravel().at[taken.T].get(mode="fill", fill_value=0))
    whole = jnp.ones(count, bool).at[waiting].set(False, mode="drop")
    return found, every.only(waiting == block), whole
