"""What the report shows of the features: what they are, who has them, and how many there are."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.relabelling import Relabelled, reported_counts
from ibpzoo.reporting.colours import shaded
from ibpzoo.reporting.pictures import LONGEST_SIGNAL, curves, picture
from ibpzoo.reporting.styles import style_of
from ibpzoo.reporting.summary import value_names
from ibpzoo.sampler.run import Sampled

BARS = 8
"""The most columns that one card lists."""

FEW_COLUMNS = 40
"""A table with more columns than this, and no names for them, is drawn as curves."""

SHORTEST_SIGNAL = 16
"""A table with this many unnamed columns is drawn as curves if its features are smooth."""

SMOOTH = 0.7
"""Features are smooth if their neighbouring values have this correlation."""

STRIP = 600
"""The most pixels across a strip that shows which rows have a feature."""

LISTED_ROWS = 500
"""The most rows whose features are listed."""

LISTED_CLASSES = 100
"""The most classes that get a strip. The largest are chosen."""

COUNT_BARS = 16
"""The most bars in the histogram of the number of features."""

Item = dict[str, Any]


def column_names(run: Sampled) -> list[str] | None:
    """Return the columns' names or numbers, or None if the data is shown as images or curves."""
    item = run.axes.shape[1:]
    names = run.axes.coords.get(run.axes.dims[1])
    if not run.model.layout(item).by_column or (names is None and item[0] > FEW_COLUMNS):
        return None
    if _is_signal(run, names):
        return None
    return [f"column {column}" for column in range(item[0])] if names is None else value_names(run)


def _is_signal(run: Sampled, names: np.ndarray | None) -> bool:
    """Return whether a table's columns are the samples of a curve, and should be drawn as one.

    They must be many, numbered in order, and like their neighbours in the features. ``names`` holds
    the columns' names, or None if they have none.
    """
    if run.likelihood.table or run.axes.shape[1] < (
        SHORTEST_SIGNAL if names is None else FEW_COLUMNS
    ):
        return False
    if names is not None:
        numbers = pd.Series(names).astype(str).str.extract(r"(-?\d+(?:\.\d+)?)")[0].astype(float)
        if not (numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing):
            return False
    sums = np.asarray(run.running_means.features)[run.best_chain]
    if not sums.any():  # a hash code keeps no running means of its features
        return False
    values = sums * run.units.scale.astype(float)
    correlations = (values[:, 1:] * values[:, :-1]).sum(1) / ((values**2).sum(1) + 1e-300)
    usage = np.asarray(run.running_means.codes)[run.best_chain].sum(1, float)
    return bool(correlations @ usage > SMOOTH * usage.sum())


def row_name(findings: Findings, row: int) -> str:
    """A training row's name or number, and its class if it has one."""
    axes = findings.run.axes
    (classes, known) = findings.classes
    names = axes.coords.get(axes.dims[0])
    name = row if names is None else names[row]
    text = f"row {name}" if names is None or names.dtype.kind in "iu" else str(name)
    return text if classes[row] < 0 else f"{text} ({_class_name(known, classes[row])})"


def feature_cards(run: Sampled, found: Relabelled, most: int | None = None) -> list[Item]:
    """Return the template's data for each feature's card: a picture, a curve or its main columns.

    The most stable features come first. ``most`` limits how many, and None means all.
    """
    style = style_of(run, found)
    shape = run.layout.feature
    names = column_names(run)
    cards = []
    for k in found.stable_first[:most]:
        card = {"number": k, "share": found.usage[k], "chains": (found.slots[:, k] >= 0).sum()}
        details = run.interpreter.details(found, k)
        if details.type is not None:
            card["type"] = details.type
        if details.occurrences is not None:
            card["occurrences"] = f"{details.occurrences:,.0f}"
        if style.is_image():
            card |= style.card(k)
        elif names is None:
            channels = found.features[k].reshape(-1, math.prod(shape[2:])).T
            card["curves"] = curves(channels, LONGEST_SIGNAL)
        else:
            bars = style.bars(k)
            card["bars"] = [(names[column], length, value) for column, length, value in bars[:BARS]]
            card["others"] = max(len(bars) - BARS, 0)
        cards.append(card)
    return cards


def baseline_card(run: Sampled, found: Relabelled) -> Item:
    """Return the template's data for the offset's card: a picture, a curve or its first columns.

    It is empty if the model has no offset, or if the data is a mixed table.
    """
    if not run.likelihood.has_offset or run.likelihood.table:
        return {}
    offset = found.offset.reshape(run.axes.shape[1:])
    names = column_names(run)
    if run.layout.item != run.item:  # all the pixels share one
        levels = offset.reshape(-1, *offset.shape[2:] or [1])[0]
        label = "channel {}" if len(levels) > 1 else "everywhere"
        return {
            "cells": [
                (label.format(channel), level) for channel, level in enumerate(levels[:BARS])
            ],
            "others": max(len(levels) - BARS, 0),
        }
    if offset.ndim > 1:
        low, high = style_of(run, found).offset_ends()
        shades = (offset - low) / (high - low or 1)
        return {"picture": picture(shaded(shades, "gray")), "ends": (low, high)}
    if names is None:
        return {"curves": curves(offset[None], LONGEST_SIGNAL)}
    return {
        "cells": [*zip(names[:BARS], offset, strict=False)],
        "others": max(len(names) - BARS, 0),
    }


def membership(findings: Findings) -> Item:
    """Return the template's data on which rows have which features, or nothing with no features.

    It has a shaded strip of codes for each feature, or for each class if the rows have labels, and
    a list of the first rows with their features.
    """
    codes = findings.found.codes
    (classes, names) = findings.classes
    rows, count = codes.shape
    if not count or (findings.found.usage == 1).all():
        return {}
    has = codes > 0.5
    listed = [
        (row_name(findings, row), np.flatnonzero(has[row])) for row in range(min(rows, LISTED_ROWS))
    ]
    if classes.max() >= 0:
        sizes = np.bincount(classes[classes >= 0])
        largest = np.argsort(-sizes, kind="stable")[:LISTED_CLASSES].tolist()
        strip_data = [
            (_class_name(names, label), codes[classes == label].mean(0), f"{sizes[label]:,}")
            for label in largest
        ]
    else:
        order = np.lexsort(~has.T[::-1])
        bins = np.array_split(codes[order], min(rows, STRIP))
        means = np.stack([part.mean(0) for part in bins], 1)
        strip_data = [(str(k), means[k], f"{codes[:, k].mean():.0%}") for k in range(count)]
    strips = [
        (name, picture(shaded(strip_values[None]), STRIP), note)
        for name, strip_values, note in strip_data
    ]
    return {"classes": int(classes.max()) + 1, "strips": strips, "rows": listed}


def feature_counts(run: Sampled, found: Relabelled) -> Item:
    """Return the template's data on how many lasting features the draws have.

    ``bars`` is a histogram over the chains that agree, and ``by_chain`` is each chain's mean. It is
    empty for rotated traits, which every draw has as many of.
    """
    if found.shares and found.shares.rotated:
        return {}
    by_chain = reported_counts(run, found)
    counts = by_chain[found.agrees]
    low = int(counts.min())
    step = -(-(int(np.ptp(counts)) + 1) // COUNT_BARS)
    shares = np.bincount((counts.ravel() - low) // step) / counts.size
    starts = low + step * np.arange(len(shares))
    ends = np.minimum(starts + step - 1, counts.max())
    names = [
        str(start) if start == end else f"{start} to {end}"
        for start, end in zip(starts, ends, strict=True)
    ]
    return {"bars": list(zip(names, shares, strict=True)), "by_chain": list(by_chain.mean(1))}


def _class_name(names: tuple[str, ...], number: int) -> str:
    """Return the label of class ``number``, or a name such as "class 3" if there are no labels."""
    return names[number] if names else f"class {number}"
