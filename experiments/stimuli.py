"""A study's images, and the scenes of random parts that test the base pairs.

They use none of the model's tables. The images of the paper's figures are in ``paper``.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from .scenes import GRID, PART, Cell, Layout, drawn, random_layout, stamp


class Stimuli(NamedTuple):
    """Binary images, on axis 0."""

    training: dict[str, np.ndarray]
    """Each condition's images."""
    test: np.ndarray
    names: list[str]
    """Each test image's."""


BASE, OTHER = "Base", "Non-base"
"""How the names of the two kinds of test pair begin."""


def base_pairs(seed: int) -> Stimuli:
    """Section 3: 144 scenes, each pair where it never was, and each other two parts that met.

    One place is kept from each pair in training, as 72 showings would leave it no new one. A
    non-base pair is shown where its two parts first stood side by side, or else first met.
    """
    rng = np.random.default_rng(seed)
    layout = random_layout(rng, 144, keep_one_back=True)
    names = [f"{BASE} {2 * k + 1}+{2 * k + 2}" for k in range(len(layout.unseen))]
    shown = [{2 * k: a, 2 * k + 1: b} for k, (a, b) in enumerate(layout.unseen)]
    for (i, j), cells in sorted(_meetings(layout).items()):
        names.append(f"{OTHER} {i + 1}+{j + 1}")
        shown.append(dict(zip((i, j), cells, strict=True)))
    test = np.zeros((len(shown), GRID * PART, GRID * PART), bool)
    for image, parts in zip(test, shown, strict=True):
        stamp(image, layout.parts, parts)
    return Stimuli({"scenes": drawn(layout)}, test, names)


def _meetings(layout: Layout) -> dict[tuple[int, int], tuple[Cell, Cell]]:
    def apart(cells: tuple[Cell, Cell]) -> bool:
        return bool(np.abs(np.subtract(*cells)).max() > 1)

    met: dict[tuple[int, int], tuple[Cell, Cell]] = {}
    for scene in layout.scenes:
        for i, j in itertools.combinations(sorted(scene), 2):
            cells = scene[i], scene[j]
            if i // 2 != j // 2 and ((i, j) not in met or apart(met[i, j]) > apart(cells)):
                met[i, j] = cells
    return met
