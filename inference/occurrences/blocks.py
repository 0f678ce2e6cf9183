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
from ibpzoo.inference.numerics.chains import choose, max_over_chains
from ibpzoo.inference.numerics.randomness import Seeds, fold_in
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences import spacing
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
    """The geometry by which items are cut into blocks. Each field is a (down, across) pair."""

    shape: Pair
    """The size of a block, in pixels."""
    centres: Pair
    """How many centres of occurrences a block has room for."""
    lead: Pair
    """The pixel of the block at which its first centre lies."""
    start: Pair
    """The pixel of the item at which the first block's first centre lies, before any shift."""
    split: Pair
    """Whether the axis is cut at all."""

    @classmethod
    def of(cls, places: Places) -> Cut:
        """How to cut items into blocks, for features with these possible places.

        Blocks are about two boxes wide, so that two cuts of an axis reach every centre. A spacing
        that is longer counts as the box, so that no two blocks can break it between them.
        """

        def along(axis: int) -> tuple[int, ...]:
            item = places.item[axis]
            frame = places.frame[axis]
            box = max(places.box[axis], places.spacing)
            beyond = places.overhang[axis]
            still = (item - frame) // 2 + frame // 2
            if not places.moves[axis]:
                return item, 1, still, still, False
            if places.wraps or not places.shares_offset or item <= SHORT * box:
                return item, item + 2 * beyond, -beyond, -beyond, False
            size = scipy.fft.next_fast_len(2 * box, real=True)
            return size, size - box + 1, places.middle[axis], 0, True

        return cls(*zip(along(0), along(1), strict=True))

    @property
    def steps(self) -> np.ndarray:
        """(centres, 2): how far each of a block's centres is from its first, down and across."""
        return np.indices(self.centres, np.int32).reshape(2, -1).T

    def shifts(self, u: Array) -> Int[Array, "cuts 2"]:
        """Random shifts of the grid of blocks, such that between them the blocks hold every centre.

        ``u`` is two uniforms, one for each axis. Later shifts are half a block from the first.
        """
        shape = np.array(self.shape)
        halves = np.indices([n + 1 for n in self.split]).reshape(2, -1).T
        shifts = ((u * shape).astype(jnp.int32) + halves * (shape // 2)) % shape
        return (shifts * np.array(self.split)).astype(jnp.int32)


class Blocks(NamedTuple):
    """Some blocks, with their occurrences."""

    found: Occurrences
    """(blocks, slots): the occurrences whose boxes lie wholly inside each block."""
    activation: Float[Array, "blocks cells"]
    cells: Cells
    first: Int[Array, "blocks 2"]
    """The pixel of the item at which each block's first centre lies."""
    live: Bool[Array, " blocks"]
    """Whether a block may be changed. Padding may not, nor one with more occurrences than slots."""
    keys: Key
    """A random key for each block, which does not depend on the other rows."""
    crowded: Bool[Array, "blocks centres"] | None = None
    """Under a spacing, the centres that are too close to an occurrence that no block holds."""


Visit = Callable[[Blocks], tuple[Occurrences, Array]]
"""A function from some blocks to their new occurrences, and a number for each block."""


def each_block(
    key: Key,
    problem: Problem,
    state: State,
    chosen: Bool[Array, " features"],
    shift: Array | None,
    visit: Visit,
    row_seeds: Seeds | None = None,
) -> tuple[State, Float[Array, " rows"]]:
    """Cut every row into blocks, apply ``visit`` to them, and put their occurrences back.

    Args:
        chosen: the features whose occurrences the blocks hold. Other occurrences stay as they are.
        shift: how far the grid of blocks is shifted, (down, across). With None, blocks overlap so
            as to hold each centre once, and ``visit`` must not change them.
        visit: maps a batch of blocks to their new occurrences, and a number for each block.
        row_seeds: if given, they stand in for the rows' numbers in their random keys.

    Returns:
        The new state, and the sum of the blocks' numbers in each row. A row whose new occurrences
        would not fit in its list keeps its old ones.
    """
    places = places_of(problem)
    rows = problem.data.padded
    cut = Cut.of(places)
    lists = Occurrences.of(state)
    step = np.array(cut.centres if shift is None else cut.shape, np.int32)
    grid = np.where(cut.split, (np.array(places.item) - 2) // step + 2, 1)
    origin = np.array(cut.start, np.int32) - (0 if shift is None else shift)
    per_row = int(grid.prod())
    count = rows * int(grid.prod())

    which, within = jnp.divmod(places.split(lists.r)[1] - origin, step)
    inside = jnp.append(False, chosen)[lists.owners] & (within < np.array(cut.centres)).all(-1)
    block = jnp.arange(rows) * per_row + which[..., 0] * grid[1] + which[..., 1]
    room = places.slots(state.size, math.prod(cut.centres) if any(cut.split) else None)
    in_blocks, left, has_room = _sorted(lists, jnp.where(inside, block, count), count, room)

    height = tile_height(2 * math.prod(cut.shape) * max(places.channels, len(places.reads)))
    tiles = -(-count // height)
    height = -(-count // tiles)
    activation = activation_of(places, state)
    crowded = spacing.crowded_pixels(places, left) if places.spacing else None
    row_seeds = jnp.arange(rows) + rows * device() if row_seeds is None else row_seeds

    def one_tile(numbers: Array) -> tuple[Occurrences, Array]:
        real = numbers < count
        numbers = numbers.clip(max=count - 1)
        row, block_in_row = jnp.divmod(numbers, per_row)
        first = (origin + jnp.stack(jnp.divmod(block_in_row, grid[1]), -1) * step).astype(jnp.int32)
        down, across = (
            first[:, axis, None] - cut.lead[axis] + np.arange(cut.shape[axis], dtype="i4")
            for axis in range(2)
        )
        cells = places.cells(places.pixel(down[..., None], across[:, None]).reshape(height, -1))
        blocks = Blocks(
            in_blocks.map(lambda a: a[numbers]),
            under(activation, row, cells),
            Cells.at(problem, row, cells),
            first,
            real & has_room[numbers] & problem.data.row_mask[row],
            fold_in(fold_in(key, row_seeds[row]), block_in_row),
        )
        if crowded is not None:
            centres = first[:, None] + cut.steps
            pixels = places.pixel(centres[..., 0], centres[..., 1])
            blocks = blocks._replace(crowded=under(crowded, row, pixels))
        return visit(blocks)

    results = lax.map(one_tile, jnp.arange(tiles * height, dtype="i4").reshape(tiles, height))
    new, sums = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:count], results)
    joined = left.map(lambda a, b: jnp.concatenate([a, b.reshape(rows, -1).T]), new)
    new, fits = packed(joined, len(lists.owners))
    return holding(places, state, choose(fits, new, lists)), sums.reshape(rows, -1).sum(1)


def _sorted(
    lists: Occurrences, block: Array, count: int, room: int
) -> tuple[Occurrences, Occurrences, Array]:
    """Sort the rows' occurrences into the blocks that hold them.

    Each round moves one occurrence to every block. There are few rounds, and a CPU is slow to sort.

    Args:
        lists: the rows' occurrences, (slots, rows).
        block: the block of each of those slots, or ``count`` if it is in none.
        count: the number of blocks.
        room: the number of slots in a block.

    Returns:
        The blocks' occurrences, (blocks, room); the rows' lists with only the occurrences that no
        block took; and whether each block had room for all of its own.
    """
    numbers = jnp.arange(block.size, dtype=jnp.int32).reshape(block.shape)

    def move(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        slot, waiting, taken = carry
        next_in = jnp.full(count + 1, block.size, jnp.int32).at[waiting].min(numbers)
        waiting = jnp.where(next_in[waiting] == numbers, count, waiting)
        return slot + 1, waiting, taken.at[slot].set(next_in[:count])

    start = jnp.int32(0), block, jnp.full((room, count), block.size, jnp.int32)
    _, waiting, taken = lax.while_loop(
        lambda carry: (carry[0] < room) & max_over_chains((carry[1] < count).any()), move, start
    )
    in_blocks = lists.map(lambda a: a.ravel().at[taken.T].get(mode="fill", fill_value=0))
    has_room = jnp.ones(count, bool).at[waiting].set(False, mode="drop")
    return in_blocks, lists.only(waiting == block), has_room
