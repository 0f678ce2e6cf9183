"""A study's images, and the scenes of random parts that test the base pairs.

They use none of the model's tables. The images of the paper's figures are in ``paper``.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from .scenes import GRID, PART, Cell, Layout, drawn, random_layout, stamp


class Stimuli(NamedTuple):
    """A study's binary images. Each array is (images, height, width).

    Attributes:
        training: each condition's training images, by its name.
        test: the test images.
        names: each test image's name.
    """

    training: dict[str, np.ndarray]
    test: np.ndarray
    names: list[str]


BASE = "Base"
"""How the name of a test image begins if its two parts are a pair in the training scenes."""

OTHER = "Non-base"
"""How the name of a test image begins if its two parts are from different pairs."""


def base_pairs(seed: int) -> Stimuli:
    """Make the 144 training scenes of random parts, and the test images, of the base-pairs study.

    The tests show each base pair in a place where it never was, and each two parts of different
    pairs that met in a scene. This follows Section 3 of Austerweil and Griffiths (2010).

    One place is kept from each pair in training, as 72 showings would leave it no new one. A
    non-base pair is shown where its two parts first stood side by side, or else first met.
    """
    rng = np.random.default_rng(seed)
    layout = random_layout(rng, 144, keep_one_back=True)
    names = [f"{BASE} {2 * k + 1}+{2 * k + 2}" for k in range(len(layout.unseen))]
    shown = [{2 * k: first, 2 * k + 1: second} for k, (first, second) in enumerate(layout.unseen)]
    for (i, j), cells in sorted(_meetings(layout).items()):
        names.append(f"{OTHER} {i + 1}+{j + 1}")
        shown.append(dict(zip((i, j), cells, strict=True)))
    test = np.zeros((len(shown), GRID * PART, GRID * PART), bool)
    for image, parts in zip(test, shown, strict=True):
        stamp(image, layout.parts, parts)
    return Stimuli({"scenes": drawn(layout)}, test, names)


def _meetings(layout: Layout) -> dict[tuple[int, int], tuple[Cell, Cell]]:
    """For each two parts of different pairs that share a scene, the cells where they met.

    The keys are the parts' numbers, lower first. The cells are from the first scene in which the
    parts were neighbours, or else from the first that had both.
    """

    def apart(cells: tuple[Cell, Cell]) -> bool:
        return bool(np.abs(np.subtract(*cells)).max() > 1)

    met: dict[tuple[int, int], tuple[Cell, Cell]] = {}
    for scene in layout.scenes:
        for i, j in itertools.combinations(sorted(scene), 2):
            cells = scene[i], scene[j]
            if i // 2 != j // 2 and ((i, j) not in met or apart(met[i, j]) > apart(cells)):
                met[i, j] = cells
    return met
