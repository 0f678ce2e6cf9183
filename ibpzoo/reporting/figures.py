"""What all the figures share. They are made without pyplot, so nothing is shown or kept alive."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

INK = "#b2182b"
"""The red in which features, and positive bars, are drawn."""

_LESS = "#2166ac"
"""The blue in which negative bars are drawn."""


class NotebookFigure(Figure):
    """A figure that a notebook shows as a cell's result, even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        """Return the figure as PNG bytes, for IPython to display."""
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def nothing_found() -> Figure:
    """The figure of a fit that has no features."""
    figure = NotebookFigure(figsize=(4, 1))
    figure.text(0.5, 0.5, "No features were found.", ha="center", va="center")
    return figure


def draw_bars(axis: Any, values: np.ndarray, names: list[str], room: int) -> None:
    """Draw ``values`` as horizontal bars labelled by ``names``, in blue where they are negative.

    The axis has ``room`` for so many bars, however few there are.
    """
    places = np.arange(len(values))
    axis.barh(places, values, color=np.where(values < 0, _LESS, INK))
    short = [name if len(name) <= 20 else name[:19] + "…" for name in names]
    axis.set_yticks(places, short, parse_math=False)
    axis.set_ylim(room - 0.5, -0.5)
