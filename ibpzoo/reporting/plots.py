"""Pictures of a fit: its features, and the parts of its rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ibpzoo.analysis.counts import CountFindings
from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.locating import Parts
from ibpzoo.analysis.traits.estimates import Traits
from ibpzoo.data.new_data import Rows
from ibpzoo.data.recordings import is_signal
from ibpzoo.reporting.count_plots import plot_spectra
from ibpzoo.reporting.figures import INK, NotebookFigure, draw_bars, nothing_found
from ibpzoo.reporting.styles import style_of
from ibpzoo.reporting.summary import value_names
from ibpzoo.reporting.timelines import channel_names
from ibpzoo.reporting.trait_tables import leading_columns

_BARS = 10
"""The most columns in a feature's bar chart."""

_MOST_LOADINGS = 24
"""The most columns in a trait's bar chart, which grows to hold a questionnaire's whole scale."""

_MOST_KEYS = 10
"""The most channels that are named in a key. Any more share their colours."""

_MOST_PARTS = 10
"""The most features that are drawn beside one row."""


def plot_features(findings: Findings) -> Figure:
    """Plot a panel for each feature: an image, a curve, or a table's main columns by name."""
    if isinstance(findings, CountFindings):
        return plot_spectra(findings)
    run = findings.run
    found = findings.found
    count = len(found.features)
    if count and findings.traits and run.axes.dims[1] in run.axes.coords:
        return _plot_loadings(findings.traits, value_names(run))
    if not count:
        return nothing_found()
    style = style_of(run, found)
    shape = run.layout.feature
    is_image = style.is_image()
    # Occurrences are few, so how well each feature is known matters.
    with_intervals = run.model.lists and (style.is_signed or not is_image)
    columns = min(count, max(6, math.ceil(count**0.5)) if is_image else 4 if count <= 16 else 6)
    rows = math.ceil(count / columns)
    width, height = (1.5, 1.9 + 1.7 * with_intervals) if is_image else (2.5, 1.9)
    figure = NotebookFigure(
        figsize=(max(width * columns, 3.5), height * rows + 0.3), layout="constrained"
    )
    has_names = run.layout.by_column and run.axes.dims[1] in run.axes.coords

    for k, flat in enumerate(found.features):
        axis = figure.add_subplot(rows, columns, k + 1)
        limit = style.limit(flat)  # or a few strong features would wash out the rest
        scale = f"\nscale ±{limit:.3g}" if is_image and style.is_signed else ""
        axis.set_title(_title(findings, k) + scale, fontsize=9, parse_math=False)
        axis.tick_params(labelsize=8)
        if is_image:
            image = flat.reshape(shape)
            if with_intervals:  # below the feature, half the width of each interval
                widths = np.ptp(findings.intervals[:, k], axis=0).reshape(shape) / 2
                image = np.concatenate([image, np.full((1, *shape[1:]), np.nan), widths])
            style.show_feature(axis, image, k, limit)
        elif has_names:
            top, values = (array[:_BARS] for array in style.leading_columns(k))
            draw_bars(axis, values, [value_names(run)[column] for column in top], _BARS)
            axis.set_xlim(style.bar_limits)
        elif with_intervals or len(shape) > 1:
            curves = flat, *findings.intervals[:, k]
            _band(axis, *(curve.reshape(-1, math.prod(shape[2:])) for curve in curves))
        else:
            axis.fill_between(np.arange(len(flat) + 1) - 0.5, np.r_[flat, 0], step="post", fc=INK)
            axis.axhline(0, color="0.3", linewidth=0.6)

    if is_signal(shape) and len(shape) > 1:
        lines = figure.axes[0].lines[: shape[2]][:_MOST_KEYS]
        key = figure.legend(lines, channel_names(run.axes)[: len(lines)], loc="outside right upper")
        for text in key.get_texts():
            text.set(parse_math=False, fontsize=8)
    caption = style.bars_caption if has_names else ""
    if with_intervals and is_image:
        caption = "Under each: half the width of its 90% intervals"
    elif with_intervals:
        caption = "Means, in bands of their 90% intervals" + ", by sample" * run.is_recording
    elif is_image and style.is_signed and shape[2:] != (3,):
        caption = "Red adds to the offset, and blue takes from it"
    if caption:
        figure.supxlabel(caption, fontsize=9)
    return figure


def _plot_loadings(traits: Traits, names: list[str]) -> Figure:
    """Plot a panel for each feature of a table, with its main loadings and their intervals."""
    mean, low, high = traits.loadings
    variances = traits.variances.mean
    columns = min(len(mean), 4 if len(mean) <= 16 else 6)
    rows = math.ceil(len(mean) / columns)
    leading = [leading_columns(traits, k) for k in range(len(mean))]
    bars = int(np.clip(max(map(len, leading)), _BARS, _MOST_LOADINGS))
    size = max(2.8 * columns, 4), (0.6 + 0.15 * bars) * rows + 0.3
    figure = NotebookFigure(figsize=size, layout="constrained")
    for k, variance in enumerate(variances):
        axis = figure.add_subplot(rows, columns, k + 1)
        top = leading[k][:bars]
        shown = f"\n{bars} of its {len(leading[k])} columns" * (len(leading[k]) > bars)
        axis.set_title(f"{k}: {variance:.1%} of variance{shown}", fontsize=9)
        axis.tick_params(labelsize=8)
        draw_bars(axis, mean[k, top], [names[column] for column in top], bars)
        axis.hlines(range(len(top)), low[k, top], high[k, top], color="black", linewidth=1)
        axis.set_xlim(min(low.min(), -1), max(high.max(), 1))
    figure.supxlabel("Standardised loadings, with 90% intervals", fontsize=9)
    return figure


def _title(findings: Findings, k: int) -> str:
    """Return the title of feature k's panel: its number, how common it is, and any type."""
    details = findings.run.interpreter.details(findings.found, k)
    title = f"{k}: {findings.found.usage[k]:.1%} of rows"
    if details.occurrences is not None:
        title = f"{k}: {details.occurrences:,.0f} occurrences"
    return title if details.type is None else f"{title}\n{details.type[0]}"


def plot_parts(findings: Findings, rows: Rows) -> Figure:
    """Plot each row beside its reconstruction, and each of its features where it lies."""
    run = findings.run
    found = findings.found
    style = style_of(run, found)
    item = run.item
    parts = run.interpreter.take_apart(found, rows)
    count = len(rows.values)
    columns = 2 + min(int(parts.present.sum(1).max()), _MOST_PARTS)
    width = 1.7 if len(item) > 1 else 2.5
    figure = NotebookFigure(figsize=(width * columns, 2.1 * count), layout="constrained")
    sums = style.total(parts)
    low, high = np.nanmin([rows.values, sums]), np.nanmax([rows.values, sums])
    limit = style.limit(parts.images)
    for i, name in enumerate(rows.axes.coords[rows.axes.dims[0]]):
        present = np.flatnonzero(parts.present[i])
        total = f"sum of {len(present)} part{'s' * (len(present) != 1)}"
        panels = [(f"row {name}", rows.values[i]), (total, sums[i])]
        panels += [(_whereabouts(parts, i, k), parts.images[i, k]) for k in present[:_MOST_PARTS]]
        for j, (title, values) in enumerate(panels):
            axis = figure.add_subplot(count, columns, i * columns + j + 1)
            axis.set_title(title, fontsize=8, parse_math=False)
            if len(item) == 1:
                axis.plot(values, drawstyle="steps-mid", color="0.2" if j < 2 else INK)
                axis.tick_params(labelsize=8)
            elif j < 2:
                style.show_data(axis, values, low, high)
            else:
                style.show_feature(axis, values, present[j - 2], limit)
    return figure


def _whereabouts(parts: Parts, row: int, k: int) -> str:
    """Return the title of feature k's panel in one row, with its place and pose if it moves."""
    if parts.places is None:
        return f"feature {k}"
    at = {name: array.values[row, k] for name, array in parts.places.items()}
    place = ", ".join(f"{axis} {at[axis]:g}" for axis in "yx" if axis in at)
    pose = [
        *[f"{at.get('degrees', 0):g}°"] * bool(at.get("degrees")),
        *[f"× {at['factor']:.3g}"] * bool(at["factor"] != 1),
        *["flipped"] * bool(at["flipped"]),
        *[at.get("warp", "")] * ("warp" in at),
    ]
    return f"feature {k} at {place}\n{', '.join(pose)}".strip()


def _band(axis: Any, means: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    """Plot each channel's ``means`` in a band from ``low`` to ``high``, all (points, channels)."""
    for channel in range(means.shape[1]):
        colour = INK if means.shape[1] == 1 else f"C{channel}"
        axis.fill_between(
            range(len(means)), low[:, channel], high[:, channel], fc=colour, alpha=0.3
        )
        axis.plot(means[:, channel], color=colour, linewidth=1)
    axis.axhline(0, color="0.3", linewidth=0.6)
