"""Images with their occurrences marked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.segmenting import segments_of
from ibpzoo.data.new_data import Rows
from ibpzoo.data.recordings import is_signal
from ibpzoo.reporting.colours import labelled
from ibpzoo.reporting.figures import NotebookFigure
from ibpzoo.reporting.plots import plot_parts
from ibpzoo.reporting.styles import show_image
from ibpzoo.reporting.timelines import plot_timelines

MOST_KEYS = 10
"""More features than this share colours, so a key would mislead."""

_SHAPES = "os^DvP"
"""The matplotlib markers that features take in turn."""


def plot_rows(findings: Findings, rows: Rows) -> Figure:
    """Plot some rows for ``Fit.plot_parts``: their parts side by side, or occurrences marked."""
    if not findings.run.model.lists:
        return plot_parts(findings, rows)
    if is_signal(rows.values.shape[1:]):
        return plot_timelines(findings, rows)
    return (plot_occurrences if findings.found.masks is None else plot_objects)(findings, rows)


def plot_occurrences(findings: Findings, rows: Rows) -> Figure:
    """Plot each image with a mark at each occurrence of a feature, and what those add up to."""
    occurrences, means = findings.locator.explained(rows.unnamed, sweeps=0)
    table = findings.locator.table_of(rows, occurrences)
    names = rows.axes.coords[rows.axes.dims[0]]
    side = 3 if max(rows.values.shape[1:]) < 100 else 6
    figure = NotebookFigure(figsize=(2 * side, side * len(names) + 0.5), layout="constrained")
    for i, row_axes in enumerate(figure.subplots(len(names), 2, squeeze=False)):
        marks = table[occurrences.row == i]
        title = f"row {names[i]}: {len(marks):,} occurrence{'s' * (len(marks) != 1)}"
        row_axes[0].set_title(title, fontsize=9, parse_math=False)
        _images(row_axes, rows.values[i], cast(np.ndarray, means)[i], marks)
    _add_legend(figure, occurrences.feature, _style)
    return figure


def plot_objects(findings: Findings, rows: Rows) -> Figure:
    """Plot each image beside its segments, and beside the model's image of its opaque objects.

    A feature has one colour in every image, and each object has its box.
    """
    occurrences, means = findings.locator.explained(rows.unnamed, sweeps=0)
    table = findings.locator.table_of(rows, occurrences)
    segments = segments_of(findings, occurrences, rows.values.shape)
    names = rows.axes.coords[rows.axes.dims[0]]
    height, width = segments.shape[1:]
    side = 2.2 if max(height, width) < 100 else 3.2
    size = 3 * side, (side * np.clip(height / width, 0.4, 1.4) + 0.3) * len(names) + 0.5
    figure = NotebookFigure(figsize=size, layout="constrained")
    low, high = np.nanmin(rows.values), np.nanmax(rows.values)
    for i, row_axes in enumerate(figure.subplots(len(names), 3, squeeze=False)):
        titles = f"row {names[i]}", "its segments", "the model's image"
        for axis, title in zip(row_axes, titles, strict=True):
            axis.set_title(title, fontsize=9, parse_math=False)
        for axis, values in zip(row_axes[::2], (rows.values, cast(np.ndarray, means)), strict=True):
            show_image(axis, (values[i] - low) / (high - low or 1), True, 1, "gray")
        objects = table[occurrences.row == i]
        show_image(row_axes[1], labelled(np.r_[0, objects["feature"] + 1][segments[i]]), True, 1)
        for top, left, rows_in, columns_in in objects[
            ["top", "left", "height", "width"]
        ].to_numpy():
            box = Rectangle((left - 1, top - 1), columns_in + 1, rows_in + 1, fill=False, lw=0.5)
            row_axes[1].add_patch(box)
    _add_legend(figure, occurrences.feature, lambda k: _style(k) | {"marker": "s"})
    return figure


def plot_segments(rows: Rows, segments: np.ndarray) -> Figure:
    """Plot each image beside its ``segments``, which number each pixel's occurrence from 1."""
    names = rows.axes.coords[rows.axes.dims[0]]
    figure = NotebookFigure(figsize=(4.4, 2.4 * len(names)), layout="constrained")
    low, high = np.nanmin(rows.values), np.nanmax(rows.values)
    for i, (left, right) in enumerate(figure.subplots(len(names), 2, squeeze=False)):
        left.set_title(f"row {names[i]}", fontsize=9, parse_math=False)
        right.set_title("its segments", fontsize=9)
        show_image(left, (rows.values[i] - low) / (high - low or 1), True, 1, "gray")
        show_image(right, labelled(segments[i]), True, 1)
        for number in np.unique(segments[i][segments[i] > 0]):
            inside = np.argwhere(segments[i] == number)
            y, x = inside[np.abs(inside - inside.mean(0)).sum(1).argmin()]
            right.text(x, y, number, ha="center", va="center", fontsize=8)
    return figure


def _add_legend(
    figure: Figure, features: np.ndarray, style: Callable[[int], dict[str, Any]]
) -> None:
    """Put a key under a figure, with the ``style`` of each of the features that it shows."""
    keys = [
        Line2D([], [], linestyle="", label=f"feature {k}", **style(k)) for k in np.unique(features)
    ]
    if 0 < len(keys) <= MOST_KEYS:
        figure.legend(handles=keys, loc="outside lower center", ncols=5, fontsize=8, frameon=False)


def _images(axes: Any, x: np.ndarray, mean: np.ndarray, marks: pd.DataFrame) -> None:
    """Draw the image ``x`` with its occurrences marked, and its reconstruction ``mean`` beside it.

    ``axes`` holds the two panels. ``marks`` has each occurrence's ``feature``, ``x`` and ``y``.
    """
    low, high = np.nanmin([x, mean]), np.nanmax([x, mean])
    for axis, values in zip(axes, (x, mean), strict=True):
        show_image(axis, (values - low) / (high - low or 1), True, 1, "gray")
    axes[1].set_title("their sum", fontsize=9)
    for k, feature_marks in marks.groupby("feature"):
        style = _style(cast(int, k)) | {"markersize": 8 if max(x.shape) < 100 else 3}
        axes[0].plot(
            feature_marks["x"],
            feature_marks["y"],
            linestyle="",
            scalex=False,
            scaley=False,
            **style,
        )


def _style(k: int) -> dict[str, Any]:
    """Return the matplotlib keywords for the colour and marker of feature k."""
    return {"color": f"C{k % 10}", "marker": _SHAPES[k % len(_SHAPES)], "markersize": 5}
