"""New sprites, each from a group of patches of the foreground that look alike."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from ibpzoo.discovery.films.background import IN_FRAME, Film

MISMATCH = 0.02
"""Two patches are alike if no more than this share of their pixels differ."""

MOST_PATCHES = 1024
"""At most this many patches of one size are compared."""

MOST_MEMBERS = 48
"""A sprite is the consensus of at most this many patches."""

MARGIN = 2
"""A sprite takes in whatever its patches always have within this many pixels of their box."""

AGREED = 0.8
"""A pixel belongs to a sprite only if this share of its patches have one colour there."""

FAINT = 12.0
"""It must also gain this many nats over the background, in all those patches together."""

TIER = 8
"""One batch of new sprites has the groups that are within this factor of the commonest."""


class Sprite(NamedTuple):
    """An object's (height, width) mask, and its (height, width, channels) appearance."""

    mask: np.ndarray
    look: np.ndarray


class _Group(NamedTuple):
    """Patches that look alike.

    Attributes:
        count: about how many there are.
        is_whole: whether most of them lie clear of the frame's edges.
        corners: (patches, 3), each one's frame, top and left.
        shape: their height and width.
    """

    count: float  # type: ignore[assignment]
    is_whole: bool
    corners: np.ndarray
    shape: tuple[int, int]


def boxes_of(unexplained: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Label the connected patches of a (frames, height, width) mask, counting from 1.

    Returns:
        The labels, (patches, 3) of each one's frame, top and left, and (patches, 2) of its size.
    """
    labels = scipy.ndimage.label(unexplained, IN_FRAME)[0]
    boxes = [
        [(side.start, side.stop) for side in box] for box in scipy.ndimage.find_objects(labels)
    ]
    starts, stops = np.moveaxis(np.array(boxes, int).reshape(-1, 3, 2), 2, 0)
    return labels, starts, (stops - starts)[:, 1:]


def batches_of_sprites(
    film: Film, unexplained: np.ndarray, largest: tuple[int, int], rng: np.random.Generator
) -> Iterator[list[Sprite]]:
    """Yield sprites for the unexplained patches that recur, in batches from the commonest down.

    Patches at an edge come last, as they are likely to be pieces of the others.

    Args:
        unexplained: (frames, height, width), a mask of the pixels that need a sprite.
        largest: the greatest height and width of a sprite.
    """
    groups = sorted(_groups(film, unexplained, largest, rng), key=lambda group: -group.count)
    for is_whole in True, False:
        waiting = [group for group in groups if group.is_whole == is_whole]
        while waiting:
            least = waiting[0].count / TIER
            sprites = (_agreed(film, group, largest) for group in waiting if group.count >= least)
            yield [sprite for sprite in sprites if sprite.mask.any()]
            waiting = [group for group in waiting if group.count < least]


def _groups(
    film: Film, unexplained: np.ndarray, largest: tuple[int, int], rng: np.random.Generator
) -> Iterator[_Group]:
    """Yield each group of two or more connected patches that have one size and look alike."""
    labels, corners, shapes = boxes_of(unexplained)
    is_whole = ((corners[:, 1:] > 0) & (corners[:, 1:] + shapes < labels.shape[1:])).all(1)
    by_shape = collections.defaultdict(list)
    for patch in rng.permutation(np.flatnonzero((shapes <= largest).all(1))).tolist():
        by_shape[tuple(shapes[patch].tolist())].append(patch)
    for shape, patches in by_shape.items():
        chosen = np.array(patches[:MOST_PATCHES])
        at = _under(corners[chosen], shape)
        masks = labels[at] == chosen[:, None, None] + 1
        values = film.x[at]
        weight = len(patches) / len(chosen)
        while len(chosen) > 1:
            either = masks | masks[0]
            misses = (film.differ(values, values[0], 2) & either).sum((1, 2))
            is_alike = misses <= MISMATCH * either.sum((1, 2))
            members = chosen[is_alike]
            if len(members) > 1:
                whole = bool(is_whole[members].mean() > 0.5)
                yield _Group(len(members) * weight, whole, corners[members], shape)
            chosen, masks, values = chosen[~is_alike], masks[~is_alike], values[~is_alike]


def _under(corners: np.ndarray, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """The indices of the pixels in boxes of one ``shape``, at (frame, top, left) ``corners``."""
    frames, tops, lefts = corners.T[..., None, None]
    return frames, tops + np.arange(shape[0])[:, None], lefts + np.arange(shape[1])


def _agreed(film: Film, group: _Group, largest: tuple[int, int]) -> Sprite:
    """The sprite of all that a group's patches have in common, and that is not background."""
    margin = np.minimum(MARGIN, np.subtract(largest, group.shape) // 2)
    corners = group.corners[:MOST_MEMBERS] - np.r_[0, margin]
    frames, down, across = _under(corners, tuple(group.shape + 2 * margin))
    height, width = film.x.shape[1:3]
    at = down.clip(0, height - 1), across.clip(0, width - 1)
    values = np.where(((at[0] == down) & (at[1] == across))[..., None], film.x[frames, *at], np.nan)
    is_known = ~np.isnan(values).any(-1)
    look = np.ma.median(np.ma.masked_invalid(values), 0).filled(0).astype(np.float32)
    agrees = is_known & ~film.differ(values, look)
    errors = (values - film.background[at]) ** 2 - (values - look) ** 2
    gains = np.where(agrees, errors.sum(-1), 0).sum(0) / film.noise**2 / 2
    mask = (agrees.sum(0) >= np.maximum(AGREED * is_known.sum(0), 2)) & (gains > FAINT)
    if not mask.any():
        return Sprite(mask, look)
    box = scipy.ndimage.find_objects(mask.astype(int))[0]
    return Sprite(mask[box], (look * mask[..., None])[box])
