"""Pictures of a fit of ``Counts``: its features' spectra, and its rows' exposures."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ibpzoo.analysis.counts import CountFindings
from ibpzoo.reporting.figures import NotebookFigure, draw_bars, nothing_found
from ibpzoo.reporting.spectra import Group, colour_of, groups_of, main_columns, stacked_shares
from ibpzoo.reporting.summary import value_names

MAIN_COLUMNS = 10
"""How many columns of a wide table are shown for each feature."""

MOST_ROWS = 1000
"""The most rows in the stacked bars. Beyond that, they are taken at even steps."""

MOST_NAMED = 60
"""The most rows, or columns, whose names are written along an axis."""


def plot_spectra(findings: CountFindings) -> Figure:
    """Plot each feature in use with its 90% intervals: whole, or its main columns if it is wide."""
    count = len(findings.in_use)
    if not count:
        return nothing_found()
    groups = groups_of(findings.run.axes)
    names = np.array(value_names(findings.run))
    columns = min(count, 1 + (count > 5) + (count > 20) if groups else 4 if count <= 16 else 6)
    rows = math.ceil(count / columns)
    width, height = (6.5, 1.5) if groups else (2.6, 2.1)
    size = max(width * columns, 4), height * rows + 0.7
    figure = NotebookFigure(figsize=size, layout="constrained")
    for place, k in enumerate(findings.in_use):
        axis = figure.add_subplot(rows, columns, place + 1)
        title = f"{findings.names[k]}: {findings.found.usage[k]:.1%} of rows"
        axis.set_title(title, fontsize=9, loc="left", parse_math=False)
        axis.tick_params(labelsize=8)
        curves = np.r_[findings.found.features[k][None], findings.intervals[:, k]]
        if groups:
            is_lowest = place >= count - columns
            _spectrum(axis, curves, groups, names if is_lowest else None)
        else:
            top = main_columns(findings, k, MAIN_COLUMNS)
            draw_bars(axis, curves[0, top], names[top].tolist(), MAIN_COLUMNS)
            axis.hlines(range(len(top)), *curves[1:, top], color="black", linewidth=1)
            axis.xaxis.set_major_formatter(PercentFormatter(1))
            axis.locator_params("x", nbins=3)
    figure.supxlabel("Each column's share of the feature, with 90% intervals", fontsize=9)
    return figure


def _spectrum(axis: Any, curves: np.ndarray, groups: list[Group], names: np.ndarray | None) -> None:
    """Draw a feature's (mean, low, high) ``curves`` as bars, group by group.

    ``names`` are the columns', to write under a short spectrum that has no groups, or else None.
    """
    start = 0
    middles = []
    for group in groups:
        mean, low, high = curves[:, group.columns]
        places = start + np.arange(len(mean))
        if len(mean) > MOST_ROWS:  # bars would be too thin to show
            axis.vlines(places, 0, mean, color=group.colour, linewidth=0.6)
        else:
            axis.bar(places, mean, color=group.colour)
        axis.vlines(places, low, high, color="0.35", linewidth=0.6)
        middles.append(places.mean())
        start += len(mean)
    axis.set_xlim(-1, start)
    axis.yaxis.set_major_formatter(PercentFormatter(1))
    if len(groups) > 1:
        labels = [group.name[:12] for group in groups]
        size = 8 if len(groups) <= 8 else 6
        axis.set_xticks(middles, labels, parse_math=False, fontsize=size, rotation=30 * (size < 8))
        axis.tick_params("x", length=0)
    elif start <= MOST_NAMED:
        labels = [""] * start if names is None else [name[:20] for name in names]
        axis.set_xticks(range(start), labels, parse_math=False, rotation=90)


def plot_exposures(findings: CountFindings) -> Figure:
    """Plot each row's total count, above a stacked bar of its features' shares of that."""
    if not len(findings.in_use):
        return nothing_found()
    axes = findings.run.axes
    rows, shares = stacked_shares(findings, MOST_ROWS)
    figure = NotebookFigure(figsize=(11, 5), layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=[1, 4])
    edges = np.arange(len(rows) + 1) - 0.5
    totals = findings.found.amplitudes[rows].sum(1).clip(1)
    above.stairs(totals, edges, fill=True, color="0.5")
    above.set(yscale="log", ylim=(totals.min() / 4, totals.max() * 3), ylabel="Count")
    tops = shares.cumsum(1)
    bands = [
        below.stairs(top, edges, baseline=top - share, fill=True, color=colour_of(place))
        for place, (top, share) in enumerate(zip(tops.T, shares.T, strict=True))
    ]
    below.set(xlim=edges[[0, -1]], ylim=(0, 1), ylabel="Share of the row's count", xticks=[])
    below.yaxis.set_major_formatter(PercentFormatter(1))
    if len(rows) <= MOST_NAMED:
        names = axes.coords.get(axes.dims[0], np.arange(axes.shape[0]))[rows]
        labels = [str(name)[:24] for name in names]
        below.set_xticks(range(len(rows)), labels, rotation=90, fontsize=8, parse_math=False)
        below.vlines(edges, 0, 1, color="white", linewidth=1)
    shown = f"{len(rows):,} of {axes.shape[0]:,} rows" if len(rows) < axes.shape[0] else "Rows"
    below.set_xlabel(f"{shown}, sorted by their largest feature")
    labels = [findings.names[k][:24] for k in findings.in_use]
    place: Any = "outside right upper"
    columns = math.ceil(len(labels) / 24)
    legend = figure.legend(bands, labels, loc=place, title="Feature", fontsize=8, ncols=columns)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
