"""Signals and images with their occurrences marked."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.segmenting import segments_of
from ibpzoo.data.new_data import Rows
from ibpzoo.reporting.colours import labelled
from ibpzoo.reporting.figures import NotebookFigure
from ibpzoo.reporting.plots import plot_parts
from ibpzoo.reporting.styles import is_signal, show_image

FRAMES = 25
"""A signal longer than this many frames is shown whole as marks, and in part as a curve."""

_SHAPES = "os^DvP"
"""The matplotlib markers that features take in turn."""


def plot_rows(findings: Findings, rows: Rows) -> Figure:
    """Plot some rows for ``Fit.plot_parts``: their parts side by side, or occurrences marked."""
    return (plot_occurrences if findings.run.model.lists else plot_parts)(findings, rows)


def plot_occurrences(findings: Findings, rows: Rows) -> Figure:
    """Plot each row with a mark at each occurrence of a feature, and what those add up to.

    Images of opaque features are shown with their segments instead.
    """
    run = findings.run
    item = rows.values.shape[1:]
    occurrences, means = findings.locator.explained(rows.unnamed, sweeps=0)
    if findings.found.masks is not None:
        return plot_segments(rows, segments_of(findings, occurrences, rows.values.shape), means)
    table = findings.locator.table_of(rows, occurrences)
    names = rows.axes.coords[rows.axes.dims[0]]
    length = item[len(item) > 1]
    shown = FRAMES * run.model.layout(item).feature[len(item) > 1]
    long = is_signal(item) and length > shown
    side = 3 if max(item) < 100 else 6
    size = (
        (10, (2.2 + 1.3 * long) * len(names)) if is_signal(item) else (2 * side, side * len(names))
    )
    figure = NotebookFigure(figsize=(size[0], size[1] + 0.5), layout="constrained")
    grid = (len(names) * (1 + long), 1) if is_signal(item) else (len(names), 2)
    axes = figure.subplots(*grid, squeeze=False).reshape(len(names), -1)
    for i, (row_axes, x, mean) in enumerate(
        zip(axes, rows.values, cast(np.ndarray, means), strict=True)
    ):
        marks = table[occurrences.row == i]
        title = f"row {names[i]}: {len(marks):,} occurrence{'s' * (len(marks) != 1)}"
        row_axes[0].set_title(title, fontsize=9, parse_math=False)
        if is_signal(item):
            _signal(row_axes, x.reshape(length, -1), mean.reshape(length, -1), marks, shown)
        else:
            _images(row_axes, x, mean, marks)
    keys = [
        Line2D([], [], linestyle="", label=f"feature {k}", **_style(k))
        for k in np.unique(occurrences.feature)
    ]
    if keys:
        figure.legend(handles=keys, loc="outside lower center", ncols=6, fontsize=8, frameon=False)
    return figure


def plot_segments(rows: Rows, segments: np.ndarray, made: np.ndarray | None = None) -> Figure:
    """Plot each image beside its segments, and beside its reconstruction if one is given.

    Args:
        rows: the images.
        segments: (rows, height, width), the number of each pixel's occurrence, or 0 for none.
        made: the model's reconstruction of each image, or None to leave that panel out.
    """
    names = rows.axes.coords[rows.axes.dims[0]]
    columns = 2 + (made is not None)
    figure = NotebookFigure(figsize=(2.2 * columns, 2.4 * len(names)), layout="constrained")
    low, high = np.nanmin(rows.values), np.nanmax(rows.values)
    for i, row_axes in enumerate(figure.subplots(len(names), columns, squeeze=False)):
        for axis, title in zip(
            row_axes, (f"row {names[i]}", "its segments", "the model's image"), strict=False
        ):
            axis.set_title(title, fontsize=9, parse_math=False)
        for axis, values in zip(row_axes[::2], (rows.values, made), strict=False):
            show_image(
                axis, (cast(np.ndarray, values)[i] - low) / (high - low or 1), True, 1, "gray"
            )
        show_image(row_axes[1], labelled(segments[i]), True, 1)
        for number in np.unique(segments[i][segments[i] > 0]):
            inside = np.argwhere(segments[i] == number)
            y, x = inside[np.abs(inside - inside.mean(0)).sum(1).argmin()]
            row_axes[1].text(x, y, number, ha="center", va="center", fontsize=8)
    return figure


def _signal(axes: Any, x: np.ndarray, mean: np.ndarray, marks: pd.DataFrame, shown: int) -> None:
    """Plot a stretch of one signal with its reconstruction, and mark the occurrences in it.

    Args:
        axes: the last gets the stretch. If there are two, the first gets all the occurrences.
        x: (samples, channels), the signal.
        mean: its reconstruction, of the same shape.
        marks: its occurrences, with ``feature`` and ``x`` columns.
        shown: the length of the stretch, which starts just before the first occurrence.
    """
    first = max(min(marks["x"].min() - shown // FRAMES, len(x) - shown), 0) if len(marks) else 0
    at = np.arange(int(first), min(int(first) + shown, len(x)))
    axes[-1].plot(at, x[at], color="0.65", linewidth=0.8)
    axes[-1].plot(at, mean[at], color="0.1", linewidth=0.8)
    top = np.nanmax([x[at], mean[at]]) + 0.1 * np.ptp(mean[at])
    for k, positions in marks.groupby("feature")["x"]:
        near = positions[positions.between(at[0] - 1, at[-1] + 1)]
        axes[-1].plot(near, 0 * near + top, linestyle="", **_style(cast(int, k)))
        if len(axes) > 1:
            axes[0].plot(
                positions, 0 * positions + k, "|", color=_style(cast(int, k))["color"], alpha=0.5
            )
    if len(axes) > 1:
        axes[0].axvspan(at[0], at[-1], color="0.85", zorder=0)
        axes[0].set(xlim=(0, len(x)), ylabel="feature", yticks=np.unique(marks["feature"]))
        axes[0].margins(y=0.2)
    axes[-1].set_xlabel("The data is grey, and the sum of its occurrences is black", fontsize=8)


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
