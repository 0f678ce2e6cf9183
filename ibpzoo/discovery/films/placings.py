"""Where each sprite could lie, and which of those placings explain the frames."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ibpzoo.discovery.films.background import Film
from ibpzoo.discovery.films.sprites import MISMATCH, Sprite

PROBES = 12
"""This many of a sprite's pixels rule out most places, before the rest are looked at."""

LEAST_SHOWN = 0.2
"""This share of the part of a sprite that is on the screen must show."""

UNKNOWN_COVER = 0.3
"""In the end, what no sprite explains may hide this share as many pixels of a placing as show."""

FAINT_COVER = 0.15
"""In a noisy film this share of a sprite may be hidden by what passes for background."""

PIXELS_AT_ONCE = 2**20
"""About how many pixels of placings are compared at once."""


class Placings(NamedTuple):
    """Sprites at places where no pixel of the background contradicts them.

    Attributes:
        kinds: each one's sprite.
        corners: (placings, 3), its frame, top and left.
        shown: (placings, foreground pixels), 1 where a pixel has the sprite's colour.
        hidden: the same shape, 1 where it has another, so that something must lie in front.
    """

    kinds: np.ndarray
    corners: np.ndarray
    shown: Any
    hidden: Any

    @classmethod
    def joined(cls, film: Film, parts: list[Placings]) -> Placings:
        """All the placings of several sprites, which are numbered in the order of ``parts``."""
        none = scipy.sparse.csr_array((0, len(film.pixels)), dtype=np.float32)
        return cls(
            np.repeat(np.arange(len(parts)), [len(part.kinds) for part in parts]),
            np.concatenate([np.zeros((0, 3), int), *(part.corners for part in parts)]),
            scipy.sparse.vstack([none, *(part.shown for part in parts)], "csr"),
            scipy.sparse.vstack([none, *(part.hidden for part in parts)], "csr"),
        )

    def only(self, chosen: np.ndarray) -> Placings:
        """The placings at these positions."""
        return Placings(*(array[chosen] for array in self))


class Peeled(NamedTuple):
    """The placings that explain some frames, from front to back.

    Attributes:
        chosen: their positions among all the placings.
        gains: how many pixels each explains that none in front of it does.
        faults: how many of its pixels have another colour, with nothing in front to say why.
    """

    chosen: np.ndarray
    gains: np.ndarray
    faults: np.ndarray


def placings_of(film: Film, sprite: Sprite, rng: np.random.Generator) -> Placings:
    """Find every place where a sprite could lie, even partly hidden or partly off the screen."""
    offsets = np.argwhere(sprite.mask)
    look = sprite.look[sprite.mask]
    # Whatever cuts a sprite off leaves one of its corners, so only those need to be looked for.
    anchors = np.unique((offsets @ np.array([[1, 1, -1, -1], [1, -1, 1, -1]])).argmax(0))
    sides = np.unique((offsets @ np.array([[9, -9, 1, -1], [1, -1, 9, -9]])).argmax(0))
    probes = rng.permutation(len(offsets))[:PROBES]
    contradicted = FAINT_COVER * film.is_noisy
    found = []
    for anchor in np.union1d(anchors, sides):
        matches = film.pixels[~film.differ(film.colours, look[anchor])]
        corners = np.stack(np.unravel_index(matches, film.x.shape[:3]), 1) - [0, *offsets[anchor]]
        for some in np.array_split(probes, 3):
            _, differs, is_foreground = _compared(film, corners, offsets[some], look[some])
            corners = corners[(differs & ~is_foreground).sum(1) <= film.is_noisy * len(some) // 2]
        found.append(corners)
    corners = np.concatenate(found)
    beyond = np.array([0, *sprite.mask.shape])
    keys = np.ravel_multi_index((corners + beyond).T, film.x.shape[:3] + beyond)
    corners = corners[np.unique(keys, return_index=True)[1]]

    parts = []
    for some in np.array_split(corners, len(corners) * len(offsets) // PIXELS_AT_ONCE + 1):
        pixels, differs, is_foreground = _compared(film, some, offsets, look)
        is_possible = (differs & ~is_foreground).sum(1) <= contradicted * len(offsets)
        is_possible &= (is_foreground & ~differs).sum(1) >= LEAST_SHOWN * is_foreground.sum(1)
        marks = (mask[is_possible] & is_foreground[is_possible] for mask in (~differs, differs))
        matrices = [_marked(film, pixels[is_possible], mask) for mask in marks]
        parts.append(Placings(np.zeros(is_possible.sum(), int), some[is_possible], *matrices))
    return Placings.joined(film, parts)


def _compared(
    film: Film, corners: np.ndarray, offsets: np.ndarray, look: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compare some pixels of a sprite, at ``offsets`` and of colours ``look``, with the frames.

    Returns:
        Three (corners, offsets) arrays: the film's flat pixel, whether it differs, and whether it
        is foreground. A pixel off the screen is neither.
    """
    height, width, channels = film.x.shape[1:]
    down = corners[:, 1, None] + offsets[:, 0]
    across = corners[:, 2, None] + offsets[:, 1]
    is_on = (down >= 0) & (down < height) & (across >= 0) & (across < width)
    pixels = ((corners[:, :1] * height + down) * width + across) * is_on
    differs = film.differ(film.x.reshape(-1, channels).take(pixels, 0), look)
    return pixels, differs & is_on, film.foreground.ravel()[pixels] & is_on


def _marked(film: Film, pixels: np.ndarray, mask: np.ndarray) -> Any:
    """A sparse (placings, foreground pixels) matrix, with 1 at the ``pixels`` that a mask marks."""
    columns = np.searchsorted(film.pixels, pixels[mask]).astype(np.int32)
    starts = np.r_[0, mask.sum(1).cumsum()].astype(np.int32)
    ones = np.ones(len(columns), np.float32)
    return scipy.sparse.csr_array((ones, columns, starts), (len(mask), len(film.pixels)))


def peeled(
    film: Film, placings: Placings, favour: np.ndarray | float = 1.0, is_final: bool = False
) -> Peeled:
    """Explain each patch from the front: take the placing that shows most, and look behind it.

    Args:
        favour: a factor on each placing's claim, with which other choices are tried.
        is_final: whether a placing may also lie behind something that no sprite explains.
    """
    is_open = np.ones(len(film.pixels), np.float32)
    alive = np.flatnonzero(np.diff(placings.shown.indptr))
    patches = film.patches[placings.shown.indices[placings.shown.indptr[alive]]]
    favour = np.broadcast_to(favour, len(placings.kinds))
    shown, hidden = placings.shown[alive], placings.hidden[alive]
    steps = [Peeled(np.zeros(0, int), np.zeros(0), np.zeros(0))]
    for allowance in [MISMATCH * film.is_noisy, UNKNOWN_COVER][: 1 + is_final]:
        while len(alive):
            gains, faults = shown @ is_open, hidden @ is_open
            claims = gains * favour[alive] * (faults <= allowance * gains)
            order = np.flatnonzero(claims)
            order = order[np.lexsort((-claims[order], patches[order]))]
            best = order[np.diff(patches[order], prepend=-1) > 0]
            if not len(best):
                break
            best = _without_rivals(shown, best[np.argsort(claims[best])], is_open)
            steps.append(Peeled(alive[best], gains[best], faults[best]))
            is_open[shown[best].indices] = 0
            if (is_useful := shown @ is_open > 0).mean() < 0.75:
                alive, patches = alive[is_useful], patches[is_useful]
                shown, hidden = shown[is_useful], hidden[is_useful]
    return Peeled(*map(np.concatenate, zip(*steps, strict=True)))


def _without_rivals(shown: Any, best: np.ndarray, is_open: np.ndarray) -> np.ndarray:
    """Of the placings ``best``, in rising order of claim, those that no later one competes with.

    A sprite in several pieces lies in several patches, each of which has chosen by itself.
    """
    placing, pixel = shown[best].nonzero()
    last = np.zeros(len(is_open), int)
    np.maximum.at(last, pixel, placing)
    return np.delete(best, placing[(last[pixel] != placing) & (is_open[pixel] > 0)])
