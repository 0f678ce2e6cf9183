"""Scenes of base pairs, after Section 3 of Austerweil and Griffiths (2010)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

PART = 3
"""A part's height and width in pixels."""
GRID = 5
"""A scene's height and width in parts."""

_SECOND_PART = [(0, 1), (0, 1), (1, 0), (1, 0), (1, 1), (1, 1)]
"""For each of the six pairs, how many cells down and across its second part is from its first."""


Cell = tuple[int, int]


class Layout(NamedTuple):
    """Which parts stand where in some scenes. Parts 2k and 2k + 1 make pair k.

    Attributes:
        parts: (12, PART, PART), each part's binary image.
        scenes: for each scene, the cell of the grid that each of its parts is in, by part number.
        unseen: for each pair, the two cells of a place that it never takes, if one was kept back.
    """

    parts: np.ndarray
    scenes: list[dict[int, Cell]]
    unseen: list[tuple[Cell, Cell]]


def scenes(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Make random binary scenes, each of which holds three of six pairs of parts.

    Returns:
        The scenes as (144, 15, 15), and the pairs as (6, 6, 6).
    """
    layout = random_layout(rng, 144)
    pairs = np.zeros((6, 2 * PART, 2 * PART), bool)
    for k, second in enumerate(_SECOND_PART):
        stamp(pairs[k], layout.parts, {2 * k: (0, 0), 2 * k + 1: second})
    return drawn(layout), pairs


def random_layout(rng: np.random.Generator, n: int, keep_one_back: bool = False) -> Layout:
    """Draw twelve random parts in six pairs, and lay out n scenes of three pairs each.

    No two parts of a scene share a cell of the grid. Two pairs lie side by side, two one above the
    other, and two diagonally. With ``keep_one_back``, each pair has one place that it never takes,
    which a test image can use.
    """
    layout = Layout(_parts(rng).reshape(12, PART, PART), [], [])
    places = [
        [((i, j), (i + down, j + across)) for i, j in np.ndindex(GRID - down, GRID - across)]
        for down, across in _SECOND_PART
    ]
    if keep_one_back:
        layout.unseen.extend(
            pair_places.pop(rng.integers(len(pair_places))) for pair_places in places
        )
    for _ in range(n):
        scene: dict[int, Cell] = {}
        for k in rng.choice(6, 3, replace=False).tolist():
            free = [cells for cells in places[k] if set(scene.values()).isdisjoint(cells)]
            scene[2 * k], scene[2 * k + 1] = free[rng.integers(len(free))]
        layout.scenes.append(scene)
    return layout


def scenes_of(pairs: np.ndarray, rng: np.random.Generator, n: int) -> np.ndarray:
    """Make n binary scenes, (n, 15, 15), that each hold three of the given pairs of parts.

    ``pairs`` is (pairs, 6, 6). They are placed at random, with no two parts in one cell.
    """
    X = np.zeros((n, GRID * PART, GRID * PART), bool)
    for image in X:
        for pair in rng.choice(pairs, 3, replace=False):
            ink = np.argwhere(pair)
            places = (ink + PART * np.array(corner) for corner in np.ndindex(GRID, GRID))
            taken = image.reshape(GRID, PART, GRID, PART).sum((1, 3))
            free = [
                pixels
                for pixels in places
                if pixels.max() < len(image) and not taken[*(pixels // PART).T].any()
            ]
            image[*free[rng.integers(len(free))].T] = True
    return X


def drawn(layout: Layout) -> np.ndarray:
    """Render a layout's scenes as binary images, (scenes, height, width)."""
    X = np.zeros((len(layout.scenes), GRID * PART, GRID * PART), bool)
    for image, scene in zip(X, layout.scenes, strict=True):
        stamp(image, layout.parts, scene)
    return X


def stamp(image: np.ndarray, parts: np.ndarray, cells: dict[int, Cell]) -> None:
    """Draw parts into a scene's ``image``, in place.

    ``cells`` maps the index of a part in ``parts`` to its row and column in the grid.
    """
    for part, (i, j) in cells.items():
        image[i * PART : (i + 1) * PART, j * PART : (j + 1) * PART] = parts[part]


def _parts(rng: np.random.Generator) -> np.ndarray:
    """Draw twelve different 3 x 3 patterns of four to six pixels, flat, as (12, 9)."""
    patterns = (np.arange(2 ** (PART * PART))[:, None] >> np.arange(PART * PART)) & 1
    return rng.choice(patterns[abs(patterns.sum(1) - 5) <= 1], 12, replace=False).astype(bool)
