"""Opaque features, and which of them shows at each pixel.

Such a feature has one more channel than the data. That is its mask, and its appearance is 0
outside it. A *source* is a feature's number × the frame's pixels + a pixel of the frame.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.numerics.chains import max_over_chains
from ibpzoo.inference.placements.places import Places

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

    from ibpzoo.inference.occurrences.lists import Occurrences

BACK = 2.0
"""The background's depth. An occurrence's depth is between 0, in front, and 1."""

Points = tuple[Array, Array]
"""The coordinates of some points in an item: down and across, each (#groups, points)."""


def box_points(places: Places, one: Occurrences) -> Points:
    """The coordinates of the pixels in the box of ``one`` occurrence for each group."""
    steps = np.indices(places.box, np.int32).reshape(2, -1) - np.array(places.middle, "i4")[:, None]
    centre = places.split(one.r)[1]
    return centre[:, :1] + steps[0], centre[:, 1:] + steps[1]


def sources(places: Places, one: Occurrences, points: Points) -> Int[Array, "groups points"]:
    """Which feature pixel an occurrence lays on each point, or -1 outside its frame.

    ``one`` has one occurrence for each group, and ``points`` are (down, across) in the item. The
    result is a *source*: the feature's index × the frame's pixels + the pixel of the frame.
    """
    pose, centre = places.split(one.r)
    down, across = (points[a] - centre[:, a, None] + places.middle[a] for a in range(2))
    box_pixel = places.pixel(down, across, places.box)
    read = jnp.pad(places.reads, [(0, 0), (0, 1)], constant_values=places.area)[
        pose[:, None], box_pixel
    ]
    owner = one.owners[:, None]
    return jnp.where((owner > 0) & (read < places.area), (owner - 1) * places.area + read, -1)


def in_mask(places: Places, features: Array, source: Array) -> Bool[Array, "groups points"]:
    """Whether each ``source`` lies inside its opaque feature's mask, and so hides what is behind.

    A source is an index into all the features' pixels, or -1 for none.
    """
    return (source >= 0) & (_channel(places, features, source, places.channels) > 0)


def looks(places: Places, features: Array, source: Array) -> Float[Array, "groups channels points"]:
    """The appearance, in each channel, of the opaque features' pixels that ``source`` indexes.

    A source of -1 gives an arbitrary value.
    """
    return _channel(
        places, features, source[:, None], np.arange(places.channels, dtype="i4")[:, None]
    )


def planes(places: Places, cells: Array) -> Float[Array, "*rows channels pixels"]:
    """Reshape flat items, whose channels come last, to have them first, which is faster."""
    return cells.reshape(*cells.shape[:-1], -1, places.channels).swapaxes(-1, -2)


def extents(every: Occurrences) -> Int[Array, " rows"]:
    """One past each row's last slot in use."""
    return ((every.owners > 0) * jnp.arange(1, len(every.r) + 1, dtype="i4")[:, None]).max(0)


def nearest(places: Places, features: Array, every: Occurrences) -> tuple[Array, Array]:
    """Find which of the opaque occurrences ``every`` is in front at each pixel of each row.

    Returns:
        The depth of what shows, and its source, an index into all the features' pixels. Both are
        (rows, pixels). Where the background shows they are ``BACK`` and -1.
    """
    shape = (every.r.shape[1], places.pixels)
    rows = jnp.arange(shape[0], dtype=jnp.int32)[:, None]

    def lay(i: Array, front: tuple[Array, Array]) -> tuple[Array, Array]:
        """Lay one slot of every row. Only its box is touched, so a large item costs no more."""
        occurrence = every.map(lambda a: a[i])
        points = box_points(places, occurrence)
        source = sources(places, occurrence, points)
        pixels = places.pixel(*points)
        depth = jnp.broadcast_to(occurrence.depth[:, None], pixels.shape)
        is_nearer = depth < front[0].at[rows, pixels].get(mode="clip")
        at = rows, jnp.where(in_mask(places, features, source) & is_nearer, pixels, places.pixels)
        return front[0].at[at].set(depth, mode="drop"), front[1].at[at].set(source, mode="drop")

    start = jnp.full(shape, BACK, jnp.float32), jnp.full(shape, -1, jnp.int32)
    return lax.fori_loop(0, max_over_chains(extents(every).max()), lay, start)


def on_screen(places: Places, features: Array, every: Occurrences) -> Occurrences:
    """The opaque occurrences ``every``, without those whose masks lie wholly off the screen.

    The data says nothing of those, so the posterior has as many as the prior puts there.
    """

    def check(i: Array, owners: Array) -> Array:
        occurrence = every.map(lambda a: a[i])
        points = box_points(places, occurrence)
        is_on = in_mask(places, features, sources(places, occurrence, points))
        return owners.at[i].multiply((is_on & (places.pixel(*points) < places.pixels)).any(1))

    return every._replace(owners=lax.fori_loop(0, extents(every).max(), check, every.owners))


def shown(places: Places, features: Array, offset: Array, source: Array) -> Array:
    """(rows, channels, pixels): the images made by opaque features on the background ``offset``.

    ``source`` is (rows, pixels): the index of the feature pixel that shows, or -1 for none.
    """
    return jnp.where(source[:, None] < 0, planes(places, offset), looks(places, features, source))


def _channel(places: Places, features: Array, source: Array, channel: int | np.ndarray) -> Array:
    """One channel's value at each ``source``, an index into all the opaque features' pixels.

    Channel ``places.channels`` is the mask. An array of channels broadcasts against ``source``.
    """
    return features.ravel().at[source * (places.channels + 1) + channel].get(mode="clip")
