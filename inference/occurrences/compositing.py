"""Opaque features, and which of them shows at each pixel.

Such a feature has one more channel than the data. That is its mask, and its look is 0 outside it.
A *source* is a feature's number × the frame's pixels + a pixel of the frame.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.placements.places import Places

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

    from ibpzoo.inference.occurrences.lists import Occurrences

BACK = 2.0
"""The background's depth. Those of occurrences are between 0, in front, and 1."""

Points = tuple[Array, Array]
"""Down and across, each (#groups, points)."""


def all_points(places: Places) -> Points:
    """Every pixel of an item."""
    return jnp.divmod(jnp.arange(places.pixels, dtype=jnp.int32)[None], places.item[1])


def sources(places: Places, one: Occurrences, points: Points) -> Int[Array, "groups points"]:
    """What one occurrence for each group lays on these points, or -1 outside its frame."""
    pose, centre = places.split(one.r)
    down, across = (points[a] - centre[:, a, None] + places.middle[a] for a in range(2))
    at = places.pixel(down, across, places.box)
    read = jnp.pad(places.reads, [(0, 0), (0, 1)], constant_values=places.area)[pose[:, None], at]
    owner = one.owners[:, None]
    return jnp.where((owner > 0) & (read < places.area), (owner - 1) * places.area + read, -1)


def in_mask(places: Places, features: Array, source: Array) -> Bool[Array, "groups points"]:
    """Whether each source is there, and inside its mask."""
    return (source >= 0) & (_channel(places, features, source, places.channels) > 0)


def looks(places: Places, features: Array, source: Array) -> Float[Array, "groups channels points"]:
    """The value of each source."""
    return _channel(
        places, features, source[:, None], np.arange(places.channels, dtype="i4")[:, None]
    )


def planes(places: Places, cells: Array) -> Float[Array, "*rows channels pixels"]:
    """Flat items with their channels first, which is faster."""
    return cells.reshape(*cells.shape[:-1], -1, places.channels).swapaxes(-1, -2)


def extents(every: Occurrences) -> Int[Array, " rows"]:
    """One past each row's last slot in use."""
    return ((every.owners > 0) * jnp.arange(1, len(every.r) + 1, dtype="i4")[:, None]).max(0)


def nearest(places: Places, features: Array, every: Occurrences) -> tuple[Array, Array]:
    """(rows, pixels) twice: the depth of what shows, and its source, or -1 for the background."""
    points = all_points(places)
    shape = (every.r.shape[1], places.pixels)

    def lay(i: Array, front: tuple[Array, Array]) -> tuple[Array, Array]:
        one = every.map(lambda a: a[i])
        source = sources(places, one, points)
        depth = one.depth[:, None]
        shows = in_mask(places, features, source) & (depth < front[0])
        return jnp.where(shows, depth, front[0]), jnp.where(shows, source, front[1])

    start = jnp.full(shape, BACK, jnp.float32), jnp.full(shape, -1, jnp.int32)
    return lax.fori_loop(0, extents(every).max(), lay, start)


def shown(places: Places, features: Array, offset: Array, source: Array) -> Array:
    """(rows, channels, pixels): whole images, from their sources and the background."""
    return jnp.where(source[:, None] < 0, planes(places, offset), looks(places, features, source))


def _channel(places: Places, features: Array, source: Array, channel: int | np.ndarray) -> Array:
    return features.ravel().at[source * (places.channels + 1) + channel].get(mode="clip")
