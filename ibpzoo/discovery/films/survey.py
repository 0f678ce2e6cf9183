"""What a film says of the model that suits it: its objects' frame, and how they come and go."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ibpzoo.discovery.films.background import Film
from ibpzoo.discovery.films.search import Scenes, searched
from ibpzoo.discovery.films.sprites import boxes_of

LARGEST = 64
"""The greatest height or width of an object whose frame is chosen from the data, in pixels."""

SPARE = 2
"""A frame is this many pixels higher and wider than the largest object."""

CLEAR = 0.9
"""The sprites stand for a film's objects if they explain this share of its foreground."""

MOST_SPRITES = 120
"""The most sprites that a survey looks for."""

REPEATED = 0.002
"""Objects repeat if two placings or more, and over this share, show a sprite twice in a frame."""


class Survey(NamedTuple):
    """The choices that suit a film.

    Attributes:
        frame: a height and width that hold every object.
        overhang: how far beyond the edges an object's centre may lie, down and across.
        repeats: whether a frame may show an object more than once.
    """

    frame: tuple[int, int]
    overhang: tuple[int, int]
    repeats: bool


def survey(film: Film, frame: tuple[int, int] | None) -> Survey:
    """Search a film once, and settle its model's choices. ``frame`` is any that the user gave."""
    item = np.array(film.x.shape[1:3])
    largest = frame or tuple(np.minimum(LARGEST, item).tolist())
    scenes = searched(film, largest, MOST_SPRITES, np.random.default_rng(0))
    shapes = np.array([sprite.mask.shape for sprite in scenes.sprites], int).reshape(-1, 2)
    size = shapes.max(0, initial=1)
    if scenes.explained < CLEAR:
        size = np.maximum(size, _usual_size(film, largest))
    chosen = np.array(frame or np.minimum(size + SPARE, item))

    centres = centres_of(scenes, tuple(chosen))
    enters = ((centres < 0) | (centres >= item)).any(0)
    overhang = np.minimum(size // 2, (chosen - 1) // 2) * enters
    # A sliver at an edge could be of any sprite, so only those that mostly show are counted.
    areas = np.array([sprite.mask.sum() for sprite in scenes.sprites])
    is_clear = 2 * scenes.gains > areas[scenes.kinds]
    distinct = len(np.unique(np.c_[scenes.corners[:, 0], scenes.kinds][is_clear], axis=0))
    repeats = bool(is_clear.sum() - distinct > max(REPEATED * is_clear.sum(), 1))
    return Survey(tuple(chosen.tolist()), tuple(overhang.tolist()), repeats)


def corners_in_frame(scenes: Scenes, frame: tuple[int, ...]) -> np.ndarray:
    """(sprites, 2): the top and left of each sprite, when it is centred in a feature's frame."""
    shapes = np.array([sprite.mask.shape for sprite in scenes.sprites], int).reshape(-1, 2)
    return (np.array(frame) - shapes + 1) // 2


def centres_of(scenes: Scenes, frame: tuple[int, ...]) -> np.ndarray:
    """(placings, 2): the pixel of the film on which the centre of each placing's frame lies."""
    return (
        scenes.corners[:, 1:] - corners_in_frame(scenes, frame)[scenes.kinds] + np.array(frame) // 2
    )


def _usual_size(film: Film, largest: tuple[int, ...]) -> np.ndarray:
    """The height and width of the patch that a typical foreground pixel belongs to."""
    labels, _, shapes = boxes_of(film.foreground)
    sizes = shapes[labels.ravel()[film.pixels] - 1]
    return np.minimum(np.median(sizes, 0).astype(int), largest)
