"""Scenes of base pairs, after Section 3 of Austerweil and Griffiths (2010).

The paper shows its twelve parts only in a figure, so ours are random.
"""

from __future__ import annotations

import numpy as np

PART = 3
"""A part's height and width in pixels."""
GRID = 5
"""A scene's height and width in parts."""

_SECOND_PART = [(0, 1), (0, 1), (1, 0), (1, 0), (1, 1), (1, 1)]


def scenes(rng: np.random.Generator, n: int = 144) -> tuple[np.ndarray, np.ndarray]:
    """Make (n, 15, 15) scenes, and the (6, 6, 6) pairs of which each holds three.

    Two pairs lie side by side, two one above the other, and two diagonally. In a scene, no two
    parts share a cell of the grid.
    """
    parts = _parts(rng).reshape(6, 2, PART, PART)
    pairs = np.zeros((6, 2 * PART, 2 * PART), bool)
    for pair, own, second in zip(pairs, parts, _SECOND_PART, strict=True):
        _stamp(pair, own, [(0, 0), second])
    X = np.zeros((n, GRID * PART, GRID * PART), bool)
    for scene in X:
        taken: set[tuple[int, int]] = set()
        for k in rng.choice(6, 3, replace=False):
            down, across = _SECOND_PART[k]
            corners = np.ndindex(GRID - down, GRID - across)
            places = [[(i, j), (i + down, j + across)] for i, j in corners]
            free = [cells for cells in places if taken.isdisjoint(cells)]
            cells = free[rng.integers(len(free))]
            taken.update(cells)
            _stamp(scene, parts[k], cells)
    return X, pairs


def _parts(rng: np.random.Generator) -> np.ndarray:
    """Twelve different patterns of four to six pixels."""
    patterns = (np.arange(2 ** (PART * PART))[:, None] >> np.arange(PART * PART)) & 1
    return rng.choice(patterns[abs(patterns.sum(1) - 5) <= 1], 12, replace=False).astype(bool)


def _stamp(image: np.ndarray, parts: np.ndarray, cells: list[tuple[int, int]]) -> None:
    for part, (i, j) in zip(parts, cells, strict=True):
        image[i * PART : (i + 1) * PART, j * PART : (j + 1) * PART] = part
