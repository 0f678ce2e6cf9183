"""Pictures with no words in them, so that the page sets every word at any width."""

from __future__ import annotations

import base64
import io
from typing import NamedTuple

import numpy as np

MOST_PIXELS = 320
MOST_POINTS = 500
LONGEST_SIGNAL = 4000
"""A trace may skip draws, but a signal may have a spike in any place."""


class Picture(NamedTuple):
    """A PNG as a data address."""

    address: str
    width: int
    height: int


class Curves(NamedTuple):
    """Lines as SVG points in a square of 1,000, cut at NaN, and the range that it spans."""

    lines: list[list[str]]
    low: float
    high: float

    @property
    def digits(self) -> int:
        """How many tell the two ends apart."""
        span = self.high - self.low
        size = max(abs(self.low), abs(self.high))
        return int(np.clip(2.5 + np.log10(size / span), 3, 7)) if span else 3


def picture(colours: np.ndarray, most: int = MOST_PIXELS) -> Picture:
    """From (height, width, 3), with no more than so many pixels a side."""
    import matplotlib.image  # only now, as a summary needs none of it

    step = -(-max(colours.shape[:2]) // most)
    colours = colours[::step, ::step].clip(0, 1)
    file = io.BytesIO()
    matplotlib.image.imsave(
        file, colours, format="png", origin="upper", metadata={"Software": "ibpzoo"}
    )
    text = base64.b64encode(file.getvalue()).decode()
    return Picture(f"data:image/png;base64,{text}", colours.shape[1], colours.shape[0])


def curves(values: np.ndarray, most: int = MOST_POINTS) -> Curves:
    """From (lines, points), on one scale, with no more than so many points."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    heights = 970 - 940 * (values - low) / (high - low) if high > low else 0 * values + 500
    heights = np.repeat(heights, 2, 1) if heights.shape[1] == 1 else heights
    heights = heights[:, :: -(-heights.shape[1] // most)]
    places = np.linspace(0, 1000, heights.shape[1])

    def pieces(line: np.ndarray) -> list[str]:
        runs = np.ma.clump_unmasked(np.ma.masked_invalid(line))
        points = [f"{x:.0f},{y:.0f}" for x, y in zip(places, line, strict=True)]
        return [" ".join([points[run.start], *points[run]]) for run in runs]  # so one point shows

    return Curves([pieces(line) for line in heights], low, high)
