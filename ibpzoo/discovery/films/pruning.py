"""Which sprites the search can do without, so that each object is there once, and whole."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ibpzoo.discovery.films.background import Film
from ibpzoo.discovery.films.placings import FAINT_COVER, Placings, peeled
from ibpzoo.discovery.films.sprites import MARGIN, MISMATCH, Sprite

TRIED = 8
"""In this many of its frames, the other sprites are tried in a sprite's place."""

MOST_PARTS = 3
"""A rare sprite is needless if this many commoner ones make it up."""

SPECK = 8
"""A placing that shows fewer pixels may only be matching a speck of something else."""

USUAL_SPECK = 0.1
"""In a noisy film, a sprite that small must have a patch to itself in this share of the frames."""

RARE = 4
"""A sprite is a piece of one that holds it and is this many times as common."""


def needed(film: Film, sprites: list[Sprite], placings: Placings) -> np.ndarray:
    """The positions of the sprites that are worth keeping, from the commonest to the rarest."""
    chosen, gains, _ = peeled(film, placings, is_final=film.is_noisy)
    kinds = placings.kinds[chosen]
    uses = np.bincount(kinds, minlength=len(sprites))
    is_kept = uses > 1
    if film.is_noisy:
        shown = placings.shown[chosen]
        sizes = np.bincount(film.patches)[film.patches[shown.indices[shown.indptr[:-1]]]]
        alone = np.bincount(kinds, sizes <= gains, len(sprites))
        is_large = np.array([sprite.mask.sum() >= SPECK for sprite in sprites])
        is_kept &= is_large | (alone > np.maximum(USUAL_SPECK * len(film.x), uses / 2))
    for k in np.argsort(uses):
        if is_kept[k]:
            wholes = np.flatnonzero(is_kept & (uses > RARE * uses[k]))
            frames = np.unique(placings.corners[chosen[kinds == k], 0])
            is_tried = np.isin(placings.corners[:, 0], frames[:: -(-len(frames) // TRIED)])
            local = placings.only(np.flatnonzero(is_tried & is_kept[placings.kinds]))
            is_piece = any(_holds(film, sprites[whole], sprites[k]) for whole in wholes)
            is_kept[k] = not (is_piece or _is_replaceable(film, local, k, uses))
    order = np.argsort(-uses, kind="stable")
    return order[is_kept[order]]


def _holds(film: Film, whole: Sprite, piece: Sprite) -> bool:
    """Whether one sprite is part of another, as when the rest has gone behind the scenery."""
    spare = np.maximum(np.subtract(piece.mask.shape, whole.mask.shape), 0) + MARGIN * film.is_noisy
    look = np.where(whole.mask[..., None], whole.look, np.inf)
    look = np.pad(look, [*zip(spare, spare, strict=True), (0, 0)], constant_values=np.inf)
    under = np.moveaxis(sliding_window_view(look, piece.mask.shape, (0, 1)), 2, -1)[
        :, :, piece.mask
    ]
    misses = film.differ(under, piece.look[piece.mask], 2).mean(-1)
    return bool((misses <= (2 * FAINT_COVER if film.is_noisy else MISMATCH)).any())


def _is_replaceable(film: Film, placings: Placings, k: int, uses: np.ndarray) -> bool:
    """Whether other sprites explain some frames as well as they are explained with sprite k.

    It is then a copy, a piece at an edge, or several objects that touch.

    Args:
        placings: all that are possible in those frames.
        uses: how often each sprite is used in the whole film.
    """
    others = placings.only(np.flatnonzero(placings.kinds != k))
    before, after = (peeled(film, some, is_final=film.is_noisy) for some in (placings, others))
    is_own = placings.kinds[before.chosen] == k
    tolerance = FAINT_COVER if film.is_noisy else MISMATCH
    if before.gains.sum() - after.gains.sum() > tolerance * before.gains[is_own].sum():
        return False
    changes = np.bincount(others.kinds[after.chosen], minlength=len(uses))
    changes -= np.bincount(placings.kinds[before.chosen], minlength=len(uses))
    is_rare = 2 * uses[k] < uses[changes > 0].min(initial=uses.max())
    return bool(changes.sum() <= 0 or (is_rare and changes.sum() < MOST_PARTS * is_own.sum()))
