"""The cells of 0/1 data that are not 0, listed by row and by column."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.runtime.devices import sum_over_devices

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int, UInt32

WORD = 32
"""How many features' bits are packed into one word."""
NO_CELL = 2**31 - 2
"""Marks padding in a list of cells. Its place is past any row or column."""


class Segments(NamedTuple):
    """Each row's cells, or each column's, cut into segments of one length."""

    owner: Int[Array, " segments"]
    """The row, or the column."""
    cells: Int[Array, "segments length"]
    """Twice each cell's place in its owner, and 1 more if it is missing."""

    def row_axes(self, problem: Any) -> dict[str, int]:
        """The axis along which devices share each field. Each lists its own rows' cells."""
        return {"owner": 0, "cells": 0}

    def covers(self, owners: Array, places: Array) -> Int[Array, "segments length"]:
        """How many features cover each listed cell: those that its row and its column both have.

        ``owners`` and ``places`` are the features as ``packed`` bits. If the segments list each
        row's cells, the owners are the rows and the places the columns, and otherwise the reverse.
        """
        shared = (
            lax.population_count(owner_word[self.owner][:, None] & place_word[self.cells >> 1])
            for owner_word, place_word in zip(owners, places, strict=True)
        )
        return sum(shared, jnp.uint32(0)).astype(jnp.int32)


class Ones(NamedTuple):
    """The cells of 0/1 data that are 1 or missing, listed by row and again by column.

    That is all that noisy-OR needs of the data, as the terms of the zeros are linear in the number
    of features that cover them.
    """

    by_row: Segments
    by_column: Segments

    def statistics(self, z: Array, features: Array, cells: Array) -> Float[Array, "2 covers"]:
        """Noisy-OR's statistics: how many zeros and ones have each number of covers.

        The counts of the zeros are exact in their sum and their mean, which is all that the
        density needs. The search also reads how they are spread, so that is as the ones predict.

        Args:
            z: (features, rows), which rows have each feature.
            features: (features, pixels), of 0 and 1.
            cells: how many cells the data has, without padding.
        """
        size = len(z)
        segments = self.by_row
        covers = segments.covers(packed(z), packed(features > 0))
        bins = jnp.where(
            segments.cells == NO_CELL, 2 * size + 2, (segments.cells & 1) * (size + 1) + covers
        )
        listed = jnp.zeros(2 * size + 2, jnp.int32).at[bins.ravel()].add(1, mode="drop")
        counts = z.sum(1, dtype=jnp.int32)
        listed, counts = (a.astype(jnp.float32) for a in sum_over_devices((listed, counts)))
        (ones, missing) = listed.reshape(2, -1)
        number = jnp.arange(size + 1, dtype=jnp.float32)
        total = counts @ features.sum(1) - (ones + missing) @ number
        miss = jnp.linspace(0, 0.95, 96, dtype=jnp.float32)[:, None] ** number.clip(1)
        options = jnp.where(number > 0, ones * miss / (1 - miss), 0)
        zeros = options[((options @ number <= total).sum() - 1).clip(0)]
        zeros = zeros.at[1].add(total - zeros @ number)
        return jnp.stack([zeros.at[0].set(cells - listed.sum() - zeros.sum()), ones])


def packed(has: Bool[Array, "features items"]) -> UInt32[Array, "words items"]:
    """Pack which features each item has into 32-bit words, with feature k in word k // 32."""
    # A loop, as XLA would work out a sum over the bits again for every cell that reads it.
    blank = jnp.zeros((-(-len(has) // WORD), has.shape[1]), jnp.uint32)
    return lax.fori_loop(0, len(has), lambda k, words: with_bit(words, k, has[k]), blank)


def with_bit(words: Array, k: Array, has: Array | bool) -> Array:
    """Packed (words, items) bits, with each item's bit for feature k set to ``has``."""
    bit = jnp.uint32(1) << jnp.uint32(k % WORD)
    return words.at[k // WORD].set(jnp.where(has, words[k // WORD] | bit, words[k // WORD] & ~bit))
