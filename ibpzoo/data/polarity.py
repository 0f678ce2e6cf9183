"""Which of a binary image's two values is the ink."""

from __future__ import annotations

from typing import Any

import numpy as np
from jax.sharding import Mesh

from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.models.likelihoods.moments import Moments

WHITE_PAGE, WHITE_MARGIN = 0.6, 0.8
"""Images are on white if this share of their pixels are 1, or this share of their outer pixels."""

DARKER_MARGIN = 0.03
"""Unless the outer pixels have this much less of 1s than the rest, as those of light shapes do."""


def shares_of_ones(values: Any, mesh: Mesh | None) -> tuple[float, float]:
    """The share of 0/1 data's known values that are 1: of all, and of any images' outer pixels."""
    counts, means = Moments.of(values)[:2]
    outer = np.ones(counts.shape, bool)
    if outer.ndim > 1:
        outer[1:-1, 1:-1] = False
    sums = [[(counts * means)[where].sum(), counts[where].sum()] for where in (..., outer)]
    ones, known = gathered(mesh, np.array(sums, float)).sum(0).T
    overall, margin = ones / known.clip(1)
    return float(overall), float(margin)


def is_dark_on_white(item: tuple[int, ...], overall: float, margin: float) -> bool:
    """Whether items of this shape, with these ``shares_of_ones``, are drawn in 0s on 1s."""
    if len(item) < 2 or overall <= 0.5 or overall == 1:
        return False
    return margin > WHITE_MARGIN or (overall > WHITE_PAGE and margin > overall - DARKER_MARGIN)


def note(overall: float, dark: bool) -> str:
    """What to say of data in which this share of the values, over half, are 1."""
    if dark:
        return (
            f"{overall:.0%} of the values are 1, so the images were taken as dark shapes on white, "
            "and the features are made of their 0s. For features of 1s, give NoisyOr(ink=1)."
        )
    return (
        f"{overall:.0%} of the values are 1, and noisy-OR features are made of 1s. For features "
        "of 0s, give NoisyOr(ink=0)."
    )
