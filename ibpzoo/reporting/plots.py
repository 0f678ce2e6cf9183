"""Pictures of a fit. They are made without pyplot, so nothing is shown or kept alive."""

from __future__ import annotations

import io
import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.locating import Parts
from ibpzoo.data.new_data import Rows
from ibpzoo.reporting.cards import black_and_white
from ibpzoo.reporting.colours import cut_out
from ibpzoo.reporting.summary import leading_columns, value_names
from ibpzoo.sampler.run import Sampled

_INK, _LESS = "#b2182b", "#2166ac"
_BARS = 10
_MOST_PARTS = 10


class NotebookFigure(Figure):
    """A notebook shows this as a cell's result even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def plot_features(findings: Findings) -> Figure:
    """A panel for each feature: an image, a curve, or a table's main columns by name."""
    run, found = findings.run, findings.found
    layout, count = run.model.layout(run.axes.shape[1:]), len(found.features)
    if not count:
        figure = NotebookFigure(figsize=(4, 1))
        figure.text(0.5, 0.5, "No features were found.", ha="center", va="center")
        return figure
    images, binary = not is_signal(layout.feature), run.likelihood.binary
    images, added = images or run.model.opaque, not (binary or run.model.opaque)
    unsure = images and run.model.lists and added
    columns = min(count, max(6, math.ceil(count**0.5)) if images else 4 if count <= 16 else 6)
    rows = math.ceil(count / columns)
    width, height = (1.5, 1.9 + 1.7 * unsure) if images else (2.5, 1.9)
    figure = NotebookFigure(
        figsize=(max(width * columns, 3.5), height * rows + 0.3), layout="constrained"
    )
    names = run.axes.coords.get(run.axes.dims[1]) if layout.by_column else None
    for k, flat in enumerate(found.features):
        axis = figure.add_subplot(rows, columns, k + 1)
        title = f"{k}: {found.usage[k]:.1%} of rows"
        if run.model.repeats:
            title = f"{k}: {found.occurrences[k]:,.0f} occurrences"
        if run.model.type_names:
            title += f"\n{run.model.type_names[found.types[k].argmax()]}"
        # Each image has its own scale, or a few strong features would wash out the rest.
        limit = 1.0 if binary else float(np.abs(flat).max()) or 1.0
        axis.set_title(
            title + f"\nscale ±{limit:.3g}" * (images and added), fontsize=9, parse_math=False
        )
        axis.tick_params(labelsize=8)
        if found.masks is not None:
            show_image(
                axis,
                cut_out(flat.reshape(layout.feature), found.masks[k], black_and_white(found)),
                True,
                1,
            )
        elif unsure:  # the feature, and below it half the width of each interval
            widths = np.ptp(findings.intervals[:, k], axis=0).reshape(layout.feature) / 2
            gap = np.full((1, *layout.feature[1:]), np.nan)
            show_image(
                axis, np.concatenate([flat.reshape(layout.feature), gap, widths]), False, limit
            )
        elif images:
            show_image(axis, flat.reshape(layout.feature), binary, limit)
        elif names is None and (run.model.lists or len(layout.feature) > 1):
            _band(
                axis,
                *(
                    a.reshape(-1, *layout.feature[2:] or [1])
                    for a in (flat, *findings.intervals[:, k])
                ),
            )
        elif names is not None:
            top, values = (a[:_BARS] for a in leading_columns(run, found, k))
            _bars(axis, values, [value_names(run)[d] for d in top])
            axis.set_xlim((0, 1) if binary else None)
        else:
            axis.fill_between(np.arange(len(flat) + 1) - 0.5, np.r_[flat, 0], step="post", fc=_INK)
            axis.axhline(0, color="0.3", linewidth=0.6)
    if binary and names is not None:
        figure.supxlabel("The feature's share of each column's causes", fontsize=9)
    elif unsure:
        figure.supxlabel("Under each: half the width of its 90% intervals", fontsize=9)
    elif run.model.lists and not images:
        figure.supxlabel("Means, in bands of their 90% intervals", fontsize=9)
    elif images and added and layout.feature[2:] != (3,):
        figure.supxlabel("Red adds to the offset, and blue takes from it", fontsize=9)
    return figure


def plot_parts(run: Sampled, rows: Rows, parts: Parts) -> Figure:
    """A line for each row: the data, what the model makes of it, and each part where it lies."""
    binary, item = run.likelihood.binary, run.axes.shape[1:]
    count, columns = len(rows.values), 2 + min(int(parts.present.sum(1).max()), _MOST_PARTS)
    width = 1.7 if len(item) > 1 else 2.5
    figure = NotebookFigure(figsize=(width * columns, 2.1 * count), layout="constrained")
    sums = parts.images.sum(1) if binary else parts.rebuilt
    low, high = np.nanmin([rows.values, sums]), np.nanmax([rows.values, sums])
    limit = 1.0 if binary else float(np.abs(parts.images).max(initial=0)) or 1.0
    for i, name in enumerate(rows.axes.coords[rows.axes.dims[0]]):
        present = np.flatnonzero(parts.present[i])
        total = f"sum of {len(present)} part{'s' * (len(present) != 1)}"
        panels = [(f"row {name}", rows.values[i]), (total, sums[i])]
        panels += [(_whereabouts(parts, i, k), parts.images[i, k]) for k in present[:_MOST_PARTS]]
        for j, (title, values) in enumerate(panels):
            axis = figure.add_subplot(count, columns, i * columns + j + 1)
            axis.set_title(title, fontsize=8, parse_math=False)
            if len(item) == 1:
                axis.plot(values, drawstyle="steps-mid", color="0.2" if j < 2 else _INK)
                axis.tick_params(labelsize=8)
            elif j < 2 and not binary:
                show_image(axis, (values - low) / (high - low or 1), True, 1, "gray")
            else:
                show_image(axis, values, binary, limit)
    return figure


def _whereabouts(parts: Parts, row: int, k: int) -> str:
    if parts.places is None:
        return f"feature {k}"
    at = {name: a.values[row, k] for name, a in parts.places.items()}
    place = ", ".join(f"{axis} {at[axis]:g}" for axis in "yx" if axis in at)
    pose = [
        *[f"{at.get('degrees', 0):g}°"] * bool(at.get("degrees")),
        *[f"× {at['factor']:.3g}"] * bool(at["factor"] != 1),
        *["flipped"] * bool(at["flipped"]),
        *[at.get("warp", "")] * ("warp" in at),
    ]
    return f"feature {k} at {place}\n{', '.join(pose)}".strip()


def show_image(
    axis: Any, feature: np.ndarray, binary: bool, limit: float, ramp: str = "Greys"
) -> None:
    """Unlike the report's pictures, the axis keeps the values, for a colour bar or the cursor."""
    axis.set(xticks=[], yticks=[], facecolor="#f4d58d")  # which shows through missing values
    if feature.shape[2:] == (3,):  # signed colour, with grey for no change
        colours = feature if binary else 0.5 + feature / limit / 2
        axis.imshow(colours.clip(0, 1), interpolation="nearest")
        return
    if feature.ndim == 3:  # any other channels side by side
        feature = np.hstack(list(np.moveaxis(feature, -1, 0)))
    colours, low = (ramp, 0.0) if binary else ("RdBu_r", -limit)
    axis.imshow(feature, cmap=colours, vmin=low, vmax=limit, interpolation="nearest")


def is_signal(shape: tuple[int, ...]) -> bool:
    """Whether items or features of this shape are curves. Several channels are one pixel high."""
    return len(shape) == 1 or (len(shape) == 3 and shape[0] == 1)


def _band(axis: Any, means: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    for c in range(means.shape[1]):
        colour = _INK if means.shape[1] == 1 else f"C{c}"
        axis.fill_between(range(len(means)), low[:, c], high[:, c], fc=colour, alpha=0.3)
        axis.plot(means[:, c], color=colour, linewidth=1)
    axis.axhline(0, color="0.3", linewidth=0.6)


def _bars(axis: Any, values: np.ndarray, names: list[str]) -> None:
    places = np.arange(len(values))
    axis.barh(places, values, color=np.where(values < 0, _LESS, _INK))
    short = [name if len(name) <= 20 else name[:19] + "…" for name in names]
    axis.set_yticks(places, short, parse_math=False)
    axis.set_ylim(_BARS - 0.5, -0.5)
