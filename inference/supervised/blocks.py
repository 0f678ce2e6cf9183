"""Which rows may be redrawn together under triplets. This is worked out once, on the host."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.sparse

from ibpzoo.inference.data.padding import rounded
from ibpzoo.inference.data.rows import tile_height

if TYPE_CHECKING:
    from jax import Array
    from jaxtyping import Int

SLOT_CELLS = 16
"""A slot's temporaries in all the chains, in cells. With it, a block fits where a tile does."""


class Blocks(NamedTuple):
    """Groups of rows that share no triplet, with each row beside the triplets that it is in.

    A row's triplets fill one line of slots, or several if it has many. So memory follows the number
    of triplets, however unevenly they are spread.

    Attributes:
        rows: the row that each line of slots belongs to. In padding it is out of range.
        first: for each line, the first line of the same row in its block.
        triplets: the three rows of the triplet in each slot. An empty slot names row 0 three times,
            which is a tie whatever its bits.
        filled: how many blocks are not padding.
    """

    rows: Int[Array, "blocks lines"]
    first: Int[Array, "blocks lines"]
    triplets: Int[Array, "blocks 3 slots lines"]
    filled: Any


def independent_sets(triplets: np.ndarray, n: int, guess: np.ndarray | None = None) -> np.ndarray:
    """Colour ``n`` rows greedily, so that the three rows of every triplet have different numbers.

    It returns each row's number. ``triplets`` is (triplets, 3). A ``guess`` at the numbers is
    returned as it is if it is valid.
    """
    members = triplets.ravel()
    partners = np.roll(triplets, 1, 1).ravel()
    if guess is not None and (guess[members] != guess[partners]).all():
        return guess
    links = np.ones(2 * len(members), bool), (np.r_[members, partners], np.r_[partners, members])
    graph = scipy.sparse.csr_array(links, shape=(n, n))
    sets = np.full(n, -1, np.int32)
    for row in np.argsort(-np.diff(graph.indptr), kind="stable"):
        taken = sets[graph.indices[graph.indptr[row] : graph.indptr[row + 1]]]
        free = np.ones(len(taken) + 1, bool)
        free[taken[(taken >= 0) & (taken < len(free))]] = False
        sets[row] = free.argmax()
    return sets


def blocks_of(triplets: np.ndarray, sets: np.ndarray, padded: int) -> Blocks:
    """Lay out the rows and their triplets in blocks of one shape, each from one independent set.

    Args:
        triplets: (triplets, 3) of row indices.
        sets: a number for each row. Rows with the same one share no triplet.
        padded: the number of rows with padding. The blocks' shape would suit that many too.
    """
    members = triplets.ravel()
    degree = np.bincount(members, minlength=len(sets))
    slots = rounded(1.25 * len(members) / len(sets))
    lines = np.maximum(-(-degree // slots), 1)
    largest = np.bincount(sets, lines).max() * padded / len(sets) + 1
    height = rounded(
        max(largest / math.ceil(largest / tile_height(slots * SLOT_CELLS)), lines.max())
    )

    start = np.empty(len(sets), int)
    free = 0
    current = sets.min()
    for row in np.argsort(sets, kind="stable"):
        if sets[row] != current or free % height + lines[row] > height:
            free = -(-free // height) * height
            current = sets[row]
        start[row], free = free, free + lines[row]
    filled = -(-free // height)
    room = rounded(filled) * height

    owner = np.repeat(np.arange(len(sets)), lines)
    line = start[owner] + _ranks(lines)
    rows = np.full(room, np.iinfo(np.int32).max)
    first = np.arange(room)
    rows[line], first[line] = owner, start[owner]
    order = np.argsort(members, kind="stable")
    rank = _ranks(degree)
    table = np.zeros((room, slots, 3), np.int32)
    table[start[members[order]] + rank // slots, rank % slots] = triplets[order // 3]
    fields: Any = (
        rows.reshape(-1, height).astype(np.int32),
        (first % height).reshape(-1, height).astype(np.int32),
        np.ascontiguousarray(table.reshape(-1, height, slots, 3).transpose(0, 3, 2, 1)),
        np.int32(filled),
    )
    return Blocks(*fields)


def _ranks(counts: np.ndarray) -> np.ndarray:
    """Join the ranges 0, ..., count - 1 for each of the counts: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
