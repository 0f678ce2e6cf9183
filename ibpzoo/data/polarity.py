"""Which of a binary image's two values is the ink."""

from __future__ import annotations

from typing import Any

import numpy as np
from jax.sharding import Mesh

from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.models.likelihoods.moments import Moments

WHITE_PAGE = 0.6
"""Images are on white if over this share of their pixels are 1, unless their margin is darker."""

WHITE_MARGIN = 0.8
"""Images that are mostly 1 are on white if over this share of their outer pixels are 1."""

DARKER_MARGIN = 0.03
"""A margin is darker if its share of 1s is this far below the image's, as around light shapes."""


def shares_of_ones(values: Any, mesh: Mesh | None) -> tuple[float, float]:
    """The share of 1s among 0/1 data's known values, and the share among images' outer pixels.

    Both are over every process's rows. For data that is not images, the two are equal.
    """
    counts, means = Moments.of(values)[:2]
    outer = np.ones(counts.shape, bool)
    if outer.ndim > 1:
        outer[1:-1, 1:-1] = False
    sums = [[(counts * means)[where].sum(), counts[where].sum()] for where in (..., outer)]
    ones, known = gathered(mesh, np.array(sums, float)).sum(0).T
    overall, margin = ones / known.clip(1)
    return float(overall), float(margin)


def is_dark_on_white(item: tuple[int, ...], overall: float, margin: float) -> bool:
    """Whether binary data is images of dark shapes on white, drawn in 0s on a background of 1s.

    Args:
        item: the shape of one row.
        overall: the share of all the known values that are 1.
        margin: the share of the images' outer pixels that are 1.
    """
    if len(item) < 2 or overall <= 0.5 or overall == 1:
        return False
    return margin > WHITE_MARGIN or (overall > WHITE_PAGE and margin > overall - DARKER_MARGIN)


def note(overall: float, dark: bool) -> str:
    """The warning for binary data that is mostly 1s, which says what the features are made of.

    Args:
        overall: the share of the values that are 1.
        dark: whether the data was taken as dark shapes on white.
    """
    if dark:
        return (
            f"{overall:.0%} of the values are 1, so the images were taken as dark shapes on white, "
            "and the features are made of their 0s. For features of 1s, give NoisyOr(ink=1)."
        )
    return (
        f"{overall:.0%} of the values are 1, and noisy-OR features are made of 1s. For features "
        "of 0s, give NoisyOr(ink=0)."
    )
