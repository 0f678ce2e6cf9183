"""A few rows of the data, each beside what the fit makes of it."""

from __future__ import annotations

import numpy as np

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.segmenting import segments_of
from ibpzoo.data.new_data import Rows
from ibpzoo.data.recordings import is_signal, times_of
from ibpzoo.hashing.hash_code import HashCode, ProbitHashCode
from ibpzoo.models.columns.column import spans
from ibpzoo.models.columns.frames import decoded
from ibpzoo.reporting.cards import Item, column_names, row_name
from ibpzoo.reporting.colours import labelled
from ibpzoo.reporting.pictures import LONGEST_SIGNAL, curves, picture
from ibpzoo.reporting.styles import Style, style_of
from ibpzoo.reporting.timelines import riding_on_drift

ROWS = 6
"""How many rows the report shows as examples."""

COLUMNS = 10
"""How many columns of a table's row are shown. A mixed table shows twice as many."""

NEIGHBOURS = 3
"""How many nearest rows are shown beside each example of a hash code."""


def examples(findings: Findings, values: np.ndarray | None) -> Item:
    """Return the template's data for a few rows, each with its reconstruction or its neighbours.

    The rows are at even steps through the training data, ``values``, so that nothing chose them for
    fitting well. The result is empty if ``values`` is None.
    """
    if values is None:
        return {}
    run = findings.run
    nonempty = np.flatnonzero(~np.isnan(values.reshape(len(values), -1)).all(1))
    chosen = nonempty[np.unique(np.linspace(0, len(nonempty) - 1, ROWS).astype(int))]
    if isinstance(findings, ProbitHashCode):
        return {"neighbours": [_neighbours(findings, values, row) for row in chosen]}
    if run.likelihood.table:
        return {"rows": [_table_row(findings, values, row) for row in chosen]}
    rows = Rows(values, run.axes, run.setup.inputs).take(chosen)
    x, present, means, occurrences = run.interpreter.reconstructed(findings.found, rows)
    style = style_of(run, findings.found)
    segments = None
    if occurrences is not None and findings.found.masks is not None:
        segments = segments_of(findings, occurrences, x.shape)
    names = column_names(run)
    items = []
    for i, pair in enumerate(np.stack([x, means], 1)):
        name = "The start of " * (x.shape != rows.values.shape) + row_name(findings, chosen[i])
        item: Item = {"name": name, "features": np.flatnonzero(present[i])}
        if pair.ndim == 4 and pair.shape[1] == 1:  # the first of a signal's channels
            pair = pair[:, 0, :, 0]
        if getattr(run.model, "autoregression", None):
            pair[1] = riding_on_drift(pair[0], pair[1], run.layout.feature[len(run.item) > 1])
        if names is not None:
            item["cells"] = [
                (names[column], *pair[:, column])
                for column in _telling_columns(style, values, pair)
            ]
        elif pair.ndim == 2:
            item["curves"] = curves(pair, LONGEST_SIGNAL)
        else:
            item["pictures"] = style.data_pictures(pair)
            item["segments"] = segments is not None and picture(labelled(segments[i]))
        items.append(item)
    if x.shape != rows.values.shape and is_signal(run.item) and len(findings.found.features):
        return {"rows": items, "timeline": _timeline(findings, rows.take([0]))}
    return {"rows": items}


def _timeline(findings: Findings, row: Rows) -> Item:
    """Return the template's data for one whole recording: a lane of marks for each feature."""
    item = row.values.shape[1:]
    events = findings.locator.explained(row.unnamed, sweeps=0)[0]
    length = item[len(item) > 1]
    times = times_of(row.axes)
    places = 1000 * findings.locator.peaks(events, item) / length
    lanes = [
        "".join(f"M{x:g} 0v1" for x in np.unique(places[events.feature == k].round(1)))
        for k in range(len(findings.found.features))
    ]
    ends = (
        ("sample 0", f"{length - 1:,}") if times is None else (f"time {times[0]}", f"{times[-1]}")
    )
    return {"lanes": lanes, "ends": ends, "count": len(places)}


def _table_row(findings: Findings, values: np.ndarray, row: int) -> Item:
    """Return the template's data for one row of a mixed table, beside its reconstruction.

    Only the first columns are shown. ``row`` is a position in the training data, ``values``.
    """
    run = findings.run
    found = findings.found
    total = run.interpreter.summed(found, found.amplitudes[[row]])
    pair = np.r_[values[row][None], run.interpreter.rebuilt(found, total, run.inputs_of([row]))]
    cells = []
    for column, span in spans(run.likelihood.table)[: 2 * COLUMNS]:
        observed, rebuilt = (
            str(value) if column.levels else value for value in decoded(column, pair[:, span])
        )
        cells.append((column.name, np.nan if np.isnan(pair[0, span.start]) else observed, rebuilt))
    return {
        "name": row_name(findings, row),
        "features": np.flatnonzero(found.codes[row] > 0.5),
        "cells": cells,
    }


def _telling_columns(style: Style, values: np.ndarray, pair: np.ndarray) -> np.ndarray:
    """Choose the columns to show of one row: those where it or its reconstruction is least usual.

    Args:
        style: scores how unusual each column is.
        values: the training data, which says what is usual.
        pair: (2, columns), the row and its reconstruction.

    Returns:
        The columns' positions, in the data's order.
    """
    sample = np.ma.masked_invalid(values[:: -(-len(values) // 2000)])
    distances = np.nan_to_num(np.abs(pair - sample.mean(0).filled(0)))
    worth = style.telling(distances, sample.std(0).filled(0))
    return np.sort(np.argsort(-worth, kind="stable")[:COLUMNS])


def _neighbours(hashed: HashCode, values: np.ndarray, row: int) -> list[Item]:
    """Return the template's data for a training row, and then the rows with the nearest codes.

    Each has its name, how many of its bits differ, and a picture if the data, ``values``, is
    images.
    """
    bits = hashed.training_bits
    differs = bits != bits[row]
    # Ties are broken at random, or rows that are sorted by class would flatter the code.
    order = np.lexsort((np.random.default_rng(row).random(len(bits)), differs @ hashed.weights))
    shown = [row, *order[order != row][:NEIGHBOURS]]
    items: list[Item] = [
        {"name": row_name(hashed, position), "bits": differs[position].sum()} for position in shown
    ]
    if values.ndim > 2:
        for item, image in zip(
            items, style_of(hashed.run, hashed.found).data_pictures(values[shown]), strict=True
        ):
            item["picture"] = image
    return items
