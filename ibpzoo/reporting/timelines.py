"""Recordings with their events: the whole of each as a timeline, and a stretch of it up close."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import pandas as pd
import scipy
from matplotlib.figure import Figure

from ibpzoo.analysis.findings import Findings
from ibpzoo.data.new_data import Rows
from ibpzoo.data.observations import Axes, printable
from ibpzoo.data.recordings import times_of
from ibpzoo.models.common.autoregression import by_channel
from ibpzoo.reporting.figures import NotebookFigure

FRAMES = 25
"""The stretch that is shown up close is at most this many frames long."""

EVENTS = 12
"""It is shorter if that still leaves it this many events, on average."""

MOST_CHANNELS = 8
"""At most this many channels are drawn: those in which the events are largest."""

BINS = 1500
"""The whole of a recording is drawn as the least and greatest value in each of so many bins."""


def channel_names(axes: Axes) -> list[str]:
    """The name of each channel of some signals, or a single "" if they have only one."""
    if len(axes.shape) < 4:
        return [""]
    names = axes.coords.get(axes.dims[3])
    if names is None:
        return [f"channel {channel}" for channel in range(axes.shape[3])]
    return [*map(printable, names)]


def riding_on_drift(x: np.ndarray, made: np.ndarray, frame: int) -> np.ndarray:
    """What events have ``made`` of signals ``x``, plus the slow part of what they leave.

    Both have the samples last. ``frame`` is a feature's length, and slow means slower than that.
    """
    is_known = ~np.isnan(x)
    sums, counts = (
        scipy.ndimage.gaussian_filter1d(values, frame / 4, mode="nearest")
        for values in (np.where(is_known, x - made, 0), is_known.astype(float))
    )
    return np.where(is_known, made + sums / counts.clip(1e-9), np.nan)


def plot_timelines(findings: Findings, rows: Rows) -> Figure:
    """Plot each of some signals with its events, and with what those add up to."""
    run = findings.run
    item = rows.values.shape[1:]
    events, means = findings.locator.explained(rows.unnamed, sweeps=0)
    table = findings.locator.table_of(rows, events)
    signals, made = by_channel(rows.values), by_channel(cast(np.ndarray, means))
    frame = run.model.layout(item).feature[len(item) > 1]
    channels = np.sort(np.argsort(-np.ptp(made, axis=(0, 2)), kind="stable")[:MOST_CHANNELS])
    labels = [channel_names(run.axes)[channel] for channel in channels]
    length = signals.shape[2]
    is_long = length > FRAMES * frame
    clock = _clock(rows.axes, length)

    lanes = 0.35 + 0.18 * len(findings.found.features)
    heights = [*[1.0, lanes] * is_long, *[1.7 / len(channels) ** 0.5] * len(channels)]
    figure = NotebookFigure(figsize=(10, (sum(heights) + 1.3) * len(signals)), layout="constrained")
    parts = figure.subfigures(len(signals), squeeze=False)[:, 0]
    for i, (part, name) in enumerate(zip(parts, rows.axes.coords[rows.axes.dims[0]], strict=True)):
        row_events = table[events.row == i]
        axes = part.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        count = f"{len(row_events):,} event{'s' * (len(row_events) != 1)}"
        axes[0].set_title(f"row {name}: {count}", fontsize=9, parse_math=False)
        shown = (
            _stretch(row_events["peak"].to_numpy(), length, frame) if is_long else slice(0, length)
        )
        x, fitted = signals[i, channels], made[i, channels]
        if is_long:
            tallest = np.ptp(fitted, axis=1).argmax()
            _whole(axes[0], axes[1], clock, x[tallest], row_events, shown)
            axes[0].set_ylabel(labels[tallest], fontsize=8, parse_math=False)
        if getattr(run.model, "autoregression", None):
            fitted = riding_on_drift(x, fitted, frame)
        _up_close(axes[2 * is_long :], clock[shown], x[:, shown], fitted[:, shown], labels)
        _mark(
            axes[2 * is_long],
            clock,
            row_events[row_events["peak"].between(shown.start, shown.stop - 1)],
        )
        for axis in axes:
            axis.tick_params(labelsize=8)
        axes[-1].set_xlabel(f"{clock.name}. The data is grey, and the model black", fontsize=8)
    return figure


def _clock(axes: Axes, length: int) -> pd.Index:
    """Where each sample lies on a plot, named for its label: its time if known, or its number."""
    times = times_of(axes)
    if times is None or times.dtype.kind not in "iufM":
        return pd.RangeIndex(length, name="Sample")
    return times.rename("Time")


def _stretch(peaks: np.ndarray, length: int, frame: int) -> slice:
    """The samples to show up close, from just before the first of some events' ``peaks``."""
    size = int(np.clip(EVENTS * length / max(len(peaks), 1), 4 * frame, FRAMES * frame))
    first = int(np.clip(peaks.min(initial=length) - frame, 0, length - size)) * bool(len(peaks))
    return slice(first, first + size)


def _whole(
    trace: Any, lanes: Any, clock: pd.Index, x: np.ndarray, events: pd.DataFrame, shown: slice
) -> None:
    """Draw a whole channel ``x`` on the axis ``trace``, and each feature's events on ``lanes``.

    ``shown`` is the stretch that is drawn up close, which is shaded here.
    """
    starts = np.arange(0, len(x), -(-len(x) // BINS))
    low, high = np.fmin.reduceat(x, starts), np.fmax.reduceat(x, starts)
    trace.fill_between(clock[starts], low, high, color="0.45", linewidth=0.3)
    for k, peaks in events.groupby("feature")["peak"]:
        k = cast(int, k)
        lanes.plot(clock[peaks.to_numpy()], 0 * peaks + k, "|", color=f"C{k % 10}", alpha=0.7)
    features = np.unique(events["feature"])
    lanes.set_yticks(features, [f"feature {k}" for k in features])
    lanes.set_ylim(features.max(initial=0) + 0.6, -0.6)
    trace.tick_params(labelbottom=False)
    for axis in trace, lanes:
        axis.axvspan(clock[shown.start], clock[shown.stop - 1], color="#f4d58d", zorder=0)
        axis.set_xlim(clock[0], clock[-1])


def _up_close(
    axes: Any, clock: pd.Index, x: np.ndarray, made: np.ndarray, labels: list[str]
) -> None:
    """Draw each channel of a stretch, (channels, samples), and its model, on an axis of its own."""
    for axis, values, fitted, label in zip(axes, x, made, labels, strict=True):
        axis.plot(clock, values, color="0.65", linewidth=0.8)
        axis.plot(clock, fitted, color="0.1", linewidth=0.8)
        axis.set_xlim(clock[0], clock[-1])
        axis.set_ylabel(label, fontsize=8, parse_math=False)
        axis.tick_params(labelbottom=axis is axes[-1])


def _mark(axis: Any, clock: pd.Index, events: pd.DataFrame) -> None:
    """Write each event's feature above its peak, along the top of an axis."""
    low, high = axis.get_ylim()
    axis.set_ylim(low, high + 0.2 * (high - low))
    for k, peak in zip(events["feature"], events["peak"], strict=True):
        axis.text(
            clock[peak],
            0.97,
            k,
            color=f"C{k % 10}",
            transform=axis.get_xaxis_transform(),
            ha="center",
            va="top",
            fontsize=9,
            fontweight="bold",
        )
