"""The centres that a model's spacing rules out, given the occurrences that are there."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.numerics.chains import max_over_chains
from ibpzoo.inference.occurrences.lists import Chunk, Occurrences, through
from ibpzoo.inference.placements.places import Places

if TYPE_CHECKING:
    from jaxtyping import Bool


def crowded_pixels(places: Places, every: Occurrences) -> Bool[Array, "rows pixels"]:
    """Mark the pixels of each row that are too close to one of its occurrences in ``every``."""
    reach = np.minimum(places.spacing, places.item) - 1
    steps = np.indices(2 * reach + 1).reshape(2, -1).T - reach
    steps = steps[places.too_close(steps)].astype(np.int32)

    def mark(chunk: Chunk, crowded: Array) -> Array:
        down, across = jnp.moveaxis(places.split(chunk.found.r)[1][:, None] + steps, -1, 0)
        is_inside = (
            (down >= 0) & (down < places.item[0]) & (across >= 0) & (across < places.item[1])
        )
        is_inside &= chunk.found.owners[:, None] > 0
        pixels = jnp.where(is_inside, down * places.item[1] + across, places.pixels)
        return crowded.at[chunk.row[:, None], pixels].set(True, mode="drop")

    blank = jnp.zeros((every.owners.shape[1], places.pixels), bool)
    return through(places, every, every.owners > 0)(mark, blank)


def crowded_centres(
    places: Places, every: Occurrences, centres: Any
) -> Bool[Array, "groups centres"]:
    """Mark the ``centres`` that are too close to one of their group's occurrences.

    Args:
        every: a few occurrences for each group, (slots, groups).
        centres: (groups or 1, centres, 2), down and across.
    """

    def mark(slot: Array, crowded: Array) -> Array:
        steps = centres - places.split(every.r[slot])[1][:, None]
        return crowded | (places.too_close(steps) & (every.owners[slot, :, None] > 0))

    in_use = ((every.owners > 0).any(1) * jnp.arange(1, len(every.r) + 1, dtype="i4")).max()
    none = jnp.zeros((every.r.shape[1], centres.shape[1]), bool)
    return lax.fori_loop(0, max_over_chains(in_use), mark, none)
