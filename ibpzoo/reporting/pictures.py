"""Pictures with no words in them, so that the page sets every word at any width."""

from __future__ import annotations

import base64
import io
from typing import NamedTuple

import numpy as np

MOST_PIXELS = 320
"""The most pixels along a side of a picture, by default."""

MOST_POINTS = 500
"""The most points in a curve, by default."""

LONGEST_SIGNAL = 4000
"""The most points in a signal's curve. A trace may skip draws, but a signal may have a spike in any
place."""


class Picture(NamedTuple):
    """A PNG to embed in a page: its ``address`` as a data URL, and its size in pixels."""

    address: str
    width: int
    height: int


class Curves(NamedTuple):
    """Curves that are ready to draw in an SVG square of side 1,000.

    Attributes:
        lines: for each curve, the SVG points of each of its pieces. It is cut at NaN.
        low, high: the least and the greatest value, which the square spans.
    """

    lines: list[list[str]]
    low: float
    high: float

    @property
    def digits(self) -> int:
        """How many significant digits tell the scale's ends, ``low`` and ``high``, apart."""
        span = self.high - self.low
        size = max(abs(self.low), abs(self.high))
        return int(np.clip(2.5 + np.log10(size / span), 3, 7)) if span else 3


def picture(colours: np.ndarray, most: int = MOST_PIXELS) -> Picture:
    """Encode (height, width, 3) colours as a PNG, thinned to at most ``most`` pixels a side."""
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
    """Turn (curves, points) values into SVG curves on one scale, of up to ``most`` points."""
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
