"""The cells of 0/1 data that are not 0, listed by row and by column."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.runtime.devices import sum_over_devices

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int, UInt32

WORD = 32
NO_CELL = 2**31 - 2
"""Padding. Its place is past any row or column."""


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
        """How many features a cell's owner and place both have, from their ``packed`` bits."""
        shared = (
            lax.population_count(a[self.owner][:, None] & b[self.cells >> 1])
            for a, b in zip(owners, places, strict=True)
        )
        return sum(shared, jnp.uint32(0)).astype(jnp.int32)


class Ones(NamedTuple):
    """All that noisy-OR needs of the data, as the terms of the zeros are linear in their covers."""

    by_row: Segments
    by_column: Segments

    def statistics(self, z: Array, features: Array, cells: Array) -> Float[Array, "2 covers"]:
        """Noisy-OR's statistics: how many zeros and ones have each number of covers.

        The counts of the zeros are exact in their sum and their mean, which is all that the
        density needs. The search also reads how they are spread, so that is as the ones predict.
        """
        size = len(z)
        own = self.by_row
        covers = own.covers(packed(z), packed(features > 0))
        bins = jnp.where(own.cells == NO_CELL, 2 * size + 2, (own.cells & 1) * (size + 1) + covers)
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
    """Each item's features, as bits."""
    # A loop, as XLA would work out a sum over the bits again for every cell that reads it.
    blank = jnp.zeros((-(-len(has) // WORD), has.shape[1]), jnp.uint32)
    return lax.fori_loop(0, len(has), lambda k, words: with_bit(words, k, has[k]), blank)


def with_bit(words: Array, k: Array, has: Array | bool) -> Array:
    """Packed bits, with feature k set to these."""
    bit = jnp.uint32(1) << jnp.uint32(k % WORD)
    return words.at[k // WORD].set(jnp.where(has, words[k // WORD] | bit, words[k // WORD] & ~bit))
