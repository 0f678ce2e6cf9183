"""The studies' pictures."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ibpzoo as ibp

from .stimuli import Stimuli

_MOST = 12
"""The most images that a figure shows side by side."""


def contact_sheet(shown: Stimuli) -> Figure:
    """Draw the first images of each of a study's training sets, and its first named test images."""
    bands = {f"Training: {name} ({len(X)})": X for name, X in shown.training.items()}
    bands[f"Test ({len(shown.test)})"] = shown.test
    return image_bands({title: images[:_MOST] for title, images in bands.items()}, shown.names)


def image_bands(bands: dict[str, np.ndarray], names: list[str] | None = None) -> Figure:
    """Draw a figure with one titled row of binary images for each entry of ``bands``.

    ``bands`` maps each title to (images, height, width). ``names`` label the last row's images.
    """
    columns = max(len(images) for images in bands.values())
    figure = Figure(figsize=(1.3 * columns, 1.6 * len(bands)), layout="constrained")
    rows: Any = figure.subfigures(len(bands))
    for row, (title, images) in zip(rows, bands.items(), strict=True):
        row.suptitle(title, x=0.01, ha="left", fontsize=11)
        for k, image in enumerate(images):
            axis = _image(row.add_subplot(1, columns, k + 1), image)
            if names and row is rows[-1]:
                axis.set_xlabel(names[k], fontsize=9, parse_math=False)
    return figure


def predictions(table: pd.DataFrame, shown: Stimuli, power: float) -> Figure:
    """Draw bar charts of people's ratings and each model's predictions, side by side.

    They follow Figures 4 and 6 of Austerweil and Griffiths (2010).

    Args:
        table: a study's results, with a row for each training set and test image.
        shown: the study's images.
        power: the power to which the probabilities were raised, for the axes' labels.
    """
    share_label = f"Probability$^{{{power:g}}}$, normalised"
    panels = {
        "rating": ("People", "Mean rating"),
        "paper": ("The paper's model", "As read from its figure"),
        "share": ("Ours", share_label),
        "ibp_share": ("The ordinary IBP", share_label),
    }
    present = [name for name in panels if name in table]
    across = min(len(present), 2)
    down = -(-len(present) // 2)
    width = max(len(shown.names) * (0.85 if len(shown.names) <= _MOST else 0.18), 5.5)
    figure = Figure(figsize=(width * across, 3.7 * down + 0.4), layout="constrained")
    subfigures: Any = figure.subfigures(down, across, squeeze=False)
    for subfigure, column in zip(subfigures.flat, present, strict=False):
        axis = _bars(subfigure, table, column, shown)
        axis.set(title=panels[column][0], ylabel=panels[column][1])
    figure.legend(
        *axis.get_legend_handles_labels(), title="Training set", loc="outside upper center", ncols=2
    )
    return figure


def _bars(subfigure: Any, table: pd.DataFrame, column: str, shown: Stimuli) -> Any:
    """Draw a bar chart of one column of a study's results, and return its axes.

    Each test image has a bar for each training set. The images are shown beneath their bars, or
    only named if there are many.

    Args:
        subfigure: the Matplotlib subfigure to draw in.
        table: the results, with a row for each training set and test image.
        column: the name of the column that gives the bars' heights.
        shown: the study's images.
    """
    count = len(shown.names)
    conditions = table.groupby("condition", sort=False)
    pictured = count <= _MOST
    width = 0.8 / len(conditions)
    strip_height = min(shown.test.shape[1] / shown.test.shape[2], 1)
    grid = subfigure.add_gridspec(1 + pictured, 1, height_ratios=[3] + [strip_height] * pictured)
    axis = subfigure.add_subplot(grid[0], xlim=(-0.5, count - 0.5))
    for i, (condition, condition_rows) in enumerate(conditions):
        axis.bar(
            np.arange(count) - 0.4 + (i + 0.5) * width,
            condition_rows[column],
            width,
            label=condition,
        )
    axis.set_xticks(
        range(count), shown.names, rotation=90 * (not pictured), fontsize=8, parse_math=False
    )
    if pictured:
        strip = subfigure.add_subplot(grid[1])
        strip.set_axis_off()
        for k, image in enumerate(shown.test):
            _image(strip.inset_axes(((k + 0.05) / count, 0, 0.9 / count, 1)), image)
    return axis


def _image(axis: Any, image: np.ndarray) -> Any:
    """Draw a binary image on Matplotlib axes, with 1 as black and no ticks, and return the axes."""
    axis.set(xticks=[], yticks=[])
    axis.imshow(image, cmap="Greys", vmin=0, vmax=1, interpolation="nearest")
    return axis


def accuracy_chart(table: pd.DataFrame) -> Figure:
    """Plot each method's mean k-NN accuracy against k, by number of new classes and setting.

    ``table`` has the column ``mean``, and is indexed by ``classes``, ``settings``, ``k`` and
    ``method``.
    """
    panels = table["mean"].groupby(["classes", "settings"], sort=False)
    figure = Figure(figsize=(4 * len(panels) + 2, 3.6), layout="constrained")
    for panel, ((classes, settings), means) in enumerate(panels):
        axis = figure.add_subplot(1, len(panels), panel + 1)
        for method, method_means in means.groupby("method", sort=False):
            style = {"Reference": "k--", "Reference, standardised": "k:"}.get(method, "o-")
            axis.plot(
                method_means.index.get_level_values("k").astype(str),
                method_means.values,
                style,
                label=method,
            )
        title = f"{classes} new classes, {settings} settings"
        axis.set(title=title, xlabel="k", ylabel="k-NN accuracy, %")
    figure.legend(*axis.get_legend_handles_labels(), loc="outside right center", fontsize=9)
    return figure


def bit_maps(fits: dict[str, ibp.Fit], X: np.ndarray, y: np.ndarray) -> Figure:
    """Draw where in the plane each bit of some hash codes is 1, in grey.

    The figure has a row for each fit, and a panel for each bit.

    Args:
        fits: supervised fits to points in the plane, by name.
        X: (points, 2), the points to draw on each panel.
        y: each point's class, which sets its colour.
    """
    columns = max(1, *(fit.n_features for fit in fits.values()))
    figure = Figure(figsize=(1.9 * columns + 0.4, 2.05 * len(fits) + 0.4), layout="constrained")
    edge = 1.1 * np.abs(X).max()
    grid = np.stack(np.meshgrid(*[np.linspace(-edge, edge, 200)] * 2), -1)
    for row, (name, fit) in enumerate(fits.items()):
        if not fit.n_features:
            axis = figure.add_subplot(len(fits), columns, row * columns + 1)
            axis.set(xticks=[], yticks=[], ylabel=name, title="no bits", aspect=1)
        for bit, on in enumerate(fit.hash(grid.reshape(-1, 2)).T):
            axis = figure.add_subplot(len(fits), columns, row * columns + bit + 1)
            shade = on.reshape(grid.shape[:2])
            axis.imshow(
                shade, "Greys", vmin=0, vmax=3.5, origin="lower", extent=(-edge, edge, -edge, edge)
            )
            axis.scatter(X[:, 0], X[:, 1], 7, y, cmap="tab10", vmin=0, vmax=10, linewidths=0)
            axis.set(xticks=[], yticks=[], ylabel=name * (bit == 0))
            axis.set_title(f"bit {bit}", fontsize=9)
    figure.supxlabel("Colours are classes. A bit is 1 in the grey.", fontsize=9)
    return figure
