"""The studies' pictures."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ibpzoo as ibp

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
    """People and each model side by side, as in the paper's Figures 4 and 6."""
    share = f"Probability$^{{{power:g}}}$, normalised"
    panels = {
        "rating": ("People", "Mean rating"),
        "paper": ("The paper's model", "As read from its figure"),
        "share": ("Ours", share),
        "ibp_share": ("The ordinary IBP", share),
    }
    present = [name for name in panels if name in table]
    across = min(len(present), 2)
    down = -(-len(present) // 2)
    width = max(len(shown.names) * (0.85 if len(shown.names) <= _MOST else 0.18), 5.5)
    figure = Figure(figsize=(width * across, 3.7 * down + 0.4), layout="constrained")
    places: Any = figure.subfigures(down, across, squeeze=False)
    for place, column in zip(places.flat, present, strict=False):
        axis = _bars(place, table, column, shown)
        axis.set(title=panels[column][0], ylabel=panels[column][1])
    figure.legend(
        *axis.get_legend_handles_labels(), title="Training set", loc="outside upper center", ncols=2
    )
    return figure


def _bars(place: Any, table: pd.DataFrame, column: str, shown: Stimuli) -> Any:
    """A bar for each condition over each test image, or only over its name if there are many."""
    count = len(shown.names)
    conditions = table.groupby("condition", sort=False)
    pictured = count <= _MOST
    width = 0.8 / len(conditions)
    tall = min(shown.test.shape[1] / shown.test.shape[2], 1)
    grid = place.add_gridspec(1 + pictured, 1, height_ratios=[3] + [tall] * pictured)
    axis = place.add_subplot(grid[0], xlim=(-0.5, count - 0.5))
    for i, (condition, own) in enumerate(conditions):
        axis.bar(np.arange(count) - 0.4 + (i + 0.5) * width, own[column], width, label=condition)
    axis.set_xticks(
        range(count), shown.names, rotation=90 * (not pictured), fontsize=8, parse_math=False
    )
    if pictured:
        strip = place.add_subplot(grid[1])
        strip.set_axis_off()
        for k, image in enumerate(shown.test):
            _image(strip.inset_axes(((k + 0.05) / count, 0, 0.9 / count, 1)), image)
    return axis


def _image(axis: Any, image: np.ndarray) -> Any:
    axis.set(xticks=[], yticks=[])
    axis.imshow(image, cmap="Greys", vmin=0, vmax=1, interpolation="nearest")
    return axis


def accuracy_chart(table: pd.DataFrame) -> Figure:
    """Each method's mean accuracy against k, in a panel for each number of new classes."""
    panels = table["mean"].groupby("classes")
    figure = Figure(figsize=(4 * len(panels) + 2, 3.6), layout="constrained")
    for place, (classes, means) in enumerate(panels):
        axis = figure.add_subplot(1, len(panels), place + 1)
        for method, own in means.groupby("method", sort=False):
            style = "k--" if method == "Reference" else "o-"
            axis.plot(own.index.get_level_values("k").astype(str), own.values, style, label=method)
        axis.set(title=f"{classes} new classes", xlabel="k", ylabel="k-NN accuracy, %")
    figure.legend(*axis.get_legend_handles_labels(), loc="outside right center", fontsize=9)
    return figure


def bit_maps(fits: dict[str, ibp.Fit], X: np.ndarray, y: np.ndarray) -> Figure:
    """A line for each fit of points in the plane, and a panel for each bit, grey where it is 1."""
    columns = max(1, *(fit.n_features for fit in fits.values()))
    figure = Figure(figsize=(1.9 * columns + 0.4, 2.05 * len(fits) + 0.4), layout="constrained")
    edge = 1.1 * np.abs(X).max()
    grid = np.stack(np.meshgrid(*[np.linspace(-edge, edge, 200)] * 2), -1)
    for line, (name, fit) in enumerate(fits.items()):
        if not fit.n_features:
            axis = figure.add_subplot(len(fits), columns, line * columns + 1)
            axis.set(xticks=[], yticks=[], ylabel=name, title="no bits", aspect=1)
        for bit, on in enumerate(fit.hash(grid.reshape(-1, 2)).T):
            axis = figure.add_subplot(len(fits), columns, line * columns + bit + 1)
            shade = on.reshape(grid.shape[:2])
            axis.imshow(
                shade, "Greys", vmin=0, vmax=3.5, origin="lower", extent=(-edge, edge, -edge, edge)
            )
            axis.scatter(X[:, 0], X[:, 1], 7, y, cmap="tab10", vmin=0, vmax=10, linewidths=0)
            axis.set(xticks=[], yticks=[], ylabel=name * (bit == 0))
            axis.set_title(f"bit {bit}", fontsize=9)
    figure.supxlabel("Colours are classes. A bit is 1 in the grey.", fontsize=9)
    return figure
