"""Stimuli for the transformed IBP paper's studies, drawn from its text and from geometry.

They use none of the model's tables. The paper's own are in ``paper``.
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


def bars() -> Stimuli:
    """Experiment 1: two bars, 12 pixels high, on 16 x 20.

    The sets share their first image, and each column holds a bar equally often in both. Of the
    controls, only 1 Bar is named in the paper's text. The others are our own design.
    """
    lefts, gap = [7, 1, 2, 4, 9, 11, 13, 15], 3
    unitized = [(left, left + gap) for left in lefts]
    separate = list(zip(lefts, [10, 12, 4, 14, 5, 16, 18, 7], strict=True))
    test = {
        "Seen Both": _bars(unitized[0]),
        "Seen Unit": _bars(unitized[5]),
        "Seen Sep": _bars(separate[1]),
        "New Unit": _bars((5, 5 + gap)),
        "New Sep": _bars((6, 13)),
        "1 Bar": _bars((10,)),
        "3 Bars": _bars((3, 8, 15)),
        "Lying": np.zeros((16, 20), bool),
        "Slanted": np.zeros((16, 20), bool),
    }
    test["Lying"][[6, 6 + gap], 4:16] = True
    for left in 2, 2 + gap:
        test["Slanted"][2 + np.arange(12), left + np.arange(12)] = True
    training = {"unitized": unitized, "separate": separate}
    images = {name: np.stack([_bars(pair) for pair in pairs]) for name, pairs in training.items()}
    return Stimuli(images, np.stack(list(test.values())), list(test))


def _bars(columns: tuple[int, ...]) -> np.ndarray:
    image = np.zeros((16, 20), bool)
    image[2:14, list(columns)] = True
    return image


def squares() -> Stimuli:
    """Experiment 2: the outline of a square on 38 x 38, turned or resized.

    Nine of the paper's factors are the ratios among 3, 5 and 7, and from each of them to 11. So
    we take the size set to have sides of 7, 5 and 3 units, and New Size 11, which fills the image.
    """
    both, turned, resized = _square(7, 0), _square(7, 30), _square(3, 0)
    training = {
        "rotation": np.stack([both, _square(7, 15), turned]),
        "size": np.stack([both, _square(5, 0), resized]),
    }
    test = np.stack([both, turned, resized, _square(7, 45), _square(11, 0)])
    return Stimuli(training, test, ["Same Both", "Same Rot", "Same Size", "New Rot", "New Size"])


def _square(units: int, degrees: float) -> np.ndarray:
    """Pixels more than half covered by an outline whose stroke is a seventh of its side."""
    size, fine, side = 38, 8, units * 10 / 3
    radius = radii(size * fine, degrees) / fine
    ink = (radius <= side / 2) & (radius > side / 2 - side / 7)
    return ink.reshape(size, fine, size, fine).mean((1, 3)) > 0.5


def radii(size: int, degrees: float) -> np.ndarray:
    """For each pixel of an image, half the side of the centred, turned square that it lies on."""
    steps = np.arange(size) + 0.5 - size / 2
    points = (steps - 1j * steps[:, None]) * np.exp(-1j * np.radians(degrees))
    return np.maximum(np.abs(points.real), np.abs(points.imag))
