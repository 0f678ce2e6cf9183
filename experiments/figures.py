"""The studies' pictures."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from .stimuli import Stimuli

_MOST = 12


def contact_sheet(shown: Stimuli) -> Figure:
    """The first images of each training set, and the first test images by name."""
    bands = {f"Training: {name} ({len(X)})": X for name, X in shown.training.items()}
    bands[f"Test ({len(shown.test)})"] = shown.test
    return image_bands({title: images[:_MOST] for title, images in bands.items()}, shown.names)


def image_bands(bands: dict[str, np.ndarray], names: list[str] | None = None) -> Figure:
    """A titled line of binary images for each entry. ``names`` label those of the last."""
    columns = max(len(images) for images in bands.values())
    figure = Figure(figsize=(1.3 * columns, 1.6 * len(bands)), layout="constrained")
    lines: Any = figure.subfigures(len(bands))
    for line, (title, images) in zip(lines, bands.items(), strict=True):
        line.suptitle(title, x=0.01, ha="left", fontsize=11)
        for k, image in enumerate(images):
            axis = _image(line.add_subplot(1, columns, k + 1), image)
            if names and line is lines[-1]:
                axis.set_xlabel(names[k], fontsize=9, parse_math=False)
    return figure


def predictions(table: pd.DataFrame, shown: Stimuli, power: float) -> Figure:
    """Bars over each test image, as in the paper's Figures 4 and 6, and any ratings above them."""
    labels = {"rating": "Mean rating", "share": f"Probability$^{{{power:g}}}$, normalised"}
    panels, count = [name for name in labels if name in table], len(shown.names)
    pictured = count <= _MOST
    figure = Figure(
        figsize=(max(count * (1 if pictured else 0.18), 6), 1.3 + 2.6 * len(panels)),
        layout="constrained",
    )
    grid = figure.add_gridspec(
        len(panels) + pictured, 1, height_ratios=[3] * len(panels) + [1] * pictured
    )
    width = 0.8 / len(shown.training)
    for row, column in enumerate(panels):
        axis = figure.add_subplot(grid[row], xlim=(-0.5, count - 0.5), ylabel=labels[column])
        for i, (condition, own) in enumerate(table.groupby("condition", sort=False)):
            axis.bar(
                np.arange(count) - 0.4 + (i + 0.5) * width, own[column], width, label=condition
            )
        axis.set_xticks(
            range(count), shown.names, rotation=90 * (not pictured), fontsize=9, parse_math=False
        )
        axis.legend(title="Training set", fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    if pictured:
        strip = figure.add_subplot(grid[-1], xlim=(-0.5, count - 0.5))
        strip.set_axis_off()
        for k, image in enumerate(shown.test):
            _image(strip.inset_axes(((k + 0.1) / count, 0, 0.8 / count, 1)), image)
    return figure


def _image(axis: Any, image: np.ndarray) -> Any:
    axis.set(xticks=[], yticks=[])
    axis.imshow(image, cmap="Greys", vmin=0, vmax=1, interpolation="nearest")
    return axis
