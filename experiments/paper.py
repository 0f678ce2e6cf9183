"""The stimuli and results of Austerweil and Griffiths (2010), as read from their figures.

The ratings are their participants' means on a scale from 0 to 6. Those and their model's values
were read from bar charts, so they are approximate.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from . import stimuli
from .scenes import scenes_of
from .stimuli import Stimuli

CREDIT = (
    "The paper's images, ratings and model values were read from the figures of Austerweil and "
    "Griffiths (2010), and are approximate."
)

FIGURE_2C = "figure-2c"
"""The name of the scenes that are made of that figure's features."""

# Each line is a feature's six rows, placed in its frame so that each part fills a 3 x 3 cell.
_FIGURE_2C = """
.##... #..... .##... ....#. ...#.# ....#.
...#.. ..###. #####. ...... ...... ......
###... .#.... ..#... ..#... ##.... #.#...
.##... ..#... .##... .#.... ###... .#....
#.#.## .#.#.. #.##.# ...... ...... ......
...... ...#.# ...#.# .##... .#.... ##....
"""
BASE_PAIRS = (np.array(list("".join(_FIGURE_2C.split()))) == "#").reshape(6, 6, 6)

# Each test image's shape. Then for each training set people's rating, and for each the model's.
_BARS = {
    "Seen Both": ((2, 4), 4.72, 4.47, 0.794, 0.432),
    "Seen Unit": ((20, 22), 5.00, 4.53, 0.794, 0.429),
    "Seen Sep": ((8, 17), 1.28, 4.69, 0.054, 0.392),
    "New Unit": ((29, 31), 5.11, 4.63, 0.794, 0.430),
    "New Sep": ((4, 13), 1.28, 4.05, 0.054, 0.374),
    "1 Bar": ((8,), 1.22, 1.58, 0.106, 0.439),
    "Unit + 1 Bar": ((1, 3, 30), 2.11, 2.05, 0.245, 0.180),
    "3 Sep Bars": ((18, 22, 30), 1.78, 2.11, 0.017, 0.179),
    "Diag": ((), 0.89, 0.47, 0.002, 0.003),
}
_SQUARES = {
    "Same Both": ((180, 0), 4.30, 5.30, 0.610, 0.631),
    "Same Rot": ((180, 30), 4.80, 1.80, 0.633, 0.146),
    "Same Size": ((120, 0), 2.00, 5.40, 0.609, 0.910),
    "New Rot": ((180, 45), 4.40, 1.85, 0.637, 0.141),
    "New Size": ((320, 0), 1.75, 4.85, 0.118, 0.509),
}


def base_pairs(seed: int) -> Stimuli:
    """The stimuli of the base-pairs study, in Section 3 of Austerweil and Griffiths (2010).

    They are scenes of random parts with their test images, and a second training set of scenes made
    from the features of the paper's Figure 2c.
    """
    shown = stimuli.base_pairs(seed)
    scenes = scenes_of(BASE_PAIRS, np.random.default_rng([seed, 1]), 144)
    return shown._replace(training={**shown.training, FIGURE_2C: scenes})


def bars() -> Stimuli:
    """The stimuli of the paper's Experiment 1: 10 x 35 images of bars between two lines.

    In the unitized training set the two bars are always the same distance apart. In the separate
    set that distance varies.
    """
    sets = {
        "unitized": [(left, left + 2) for left in (2, 17, 8, 23, 14, 5, 20, 11)],
        "separate": [(2, 4), (11, 16), (4, 20), (5, 8), (8, 17), (14, 17), (14, 20), (5, 16)],
    }
    training = {name: np.stack([_bars(pair) for pair in pairs]) for name, pairs in sets.items()}
    test = {name: _bars(columns) for name, (columns, *_) in _BARS.items()}
    rows = np.arange(1, 9)
    test["Diag"][rows, 10 + rows] = test["Diag"][rows, 23 + rows] = True
    return Stimuli(training, np.stack(list(test.values())), list(test))


def squares() -> Stimuli:
    """The stimuli of the paper's Experiment 2: filled squares on 380 x 380, reduced to 38 x 38.

    The squares vary in rotation in one training set, and in size in the other.
    """
    training = {
        "rotation": np.stack([_square(180, degrees) for degrees in (0, 15, 30)]),
        "size": np.stack([_square(side, 0) for side in (180, 240, 120)]),
    }
    test = np.stack([_square(*shape) for shape, *_ in _SQUARES.values()])
    return Stimuli(training, test, list(_SQUARES))


def results_for(shown: Stimuli) -> pd.DataFrame:
    """The paper's results for those of the stimuli ``shown`` that the paper also used.

    The table has a row for each such ``condition`` and ``test`` image, with people's mean
    ``rating`` and the prediction of the ``paper``'s model. Stimuli are matched by their images, and
    not by their names.
    """
    rows = []
    for paper_stimuli, table in (bars(), _BARS), (squares(), _SQUARES):
        for i, (condition, X) in enumerate(paper_stimuli.training.items()):
            if not np.array_equal(shown.training.get(condition, ()), X):
                continue
            for name, image in zip(shown.names, shown.test, strict=True):
                for match in np.flatnonzero((paper_stimuli.test == image).all((1, 2))):
                    rows.append((condition, name, *table[paper_stimuli.names[match]][1 + i :: 2]))
    return pd.DataFrame(rows, columns=["condition", "test", "rating", "paper"])


def _bars(columns: tuple[int, ...]) -> np.ndarray:
    """A 10 x 35 binary image with lines along its top and bottom, and bars in these ``columns``."""
    image = np.zeros((10, 35), bool)
    image[[0, -1]] = image[:, list(columns)] = True
    return image


def _square(side: int, degrees: float) -> np.ndarray:
    """A 38 x 38 binary image of a centred, filled square, turned by ``degrees``.

    The square is drawn on 380 x 380 pixels, in which its ``side`` is measured. Each block of 10 x
    10 then becomes one pixel, which is on if the block is at least half ink.
    """
    steps = np.arange(380) + 0.5 - 380 / 2
    points = (steps - 1j * steps[:, None]) * np.exp(-1j * np.radians(degrees))
    ink = np.maximum(np.abs(points.real), np.abs(points.imag)) <= side / 2
    return ink.reshape(38, 10, 38, 10).mean((1, 3)) >= 0.5
