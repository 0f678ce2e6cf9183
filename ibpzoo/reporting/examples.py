"""A few rows of the data, each beside what the fit makes of it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.locating import rebuilt, take_apart
from ibpzoo.analysis.occurring import explained
from ibpzoo.analysis.residuals import corner
from ibpzoo.analysis.segmenting import segments_of
from ibpzoo.data.new_data import Rows
from ibpzoo.hashing.hash_code import HashCode
from ibpzoo.models.columns.column import spans
from ibpzoo.models.columns.frames import decoded
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.reporting.cards import Item, column_names, row_name
from ibpzoo.reporting.colours import labelled, shaded
from ibpzoo.reporting.pictures import LONGEST_SIGNAL, Picture, curves, picture
from ibpzoo.sampler.run import Sampled

ROWS = 6
COLUMNS = 10
NEIGHBOURS = 3
FRAMES = 12
"""About how many frames of a long signal are shown. A large image has more."""


def examples(findings: Findings, values: np.ndarray | None) -> Item:
    """Rows at even steps through the data, so that nothing chose them for fitting well."""
    if values is None:
        return {}
    run = findings.run
    there = np.flatnonzero(~np.isnan(values.reshape(len(values), -1)).all(1))
    chosen = there[np.unique(np.linspace(0, len(there) - 1, ROWS).astype(int))]
    if isinstance(findings, HashCode) and not run.likelihood.generative:
        return {"neighbours": [_neighbours(findings, values, row) for row in chosen]}
    if isinstance(run.likelihood, Mixed):
        return {"rows": [_table_row(findings, run.likelihood, values, row) for row in chosen]}
    rows = Rows(values, run.axes).take(chosen)
    x, present, made, segments = _rebuilt(findings, rows)
    names, items = column_names(run), []
    for i, pair in enumerate(np.stack([x, made], 1)):
        name = "The start of " * (x.shape != rows.values.shape) + row_name(findings, chosen[i])
        item: Item = {"name": name, "features": np.flatnonzero(present[i])}
        if pair.ndim == 4 and pair.shape[1] == 1:  # the first of a signal's channels
            pair = pair[:, 0, :, 0]
        if names is not None:
            item["cells"] = [(names[d], *pair[:, d]) for d in _telling_columns(run, values, pair)]
        elif pair.ndim == 2:
            item["curves"] = curves(pair, LONGEST_SIGNAL)
        else:
            item["pictures"] = _pictures(run, pair)
            item["segments"] = segments is not None and picture(labelled(segments[i]))
        items.append(item)
    return {"rows": items}


def _rebuilt(findings: Findings, rows: Rows) -> tuple[Any, ...]:
    """The rows or the start of long ones, their features, what those make, and any segments."""
    run, found, x = findings.run, findings.found, rows.values
    if not run.model.lists:
        parts = take_apart(run, found, rows)
        return x, parts.present, parts.rebuilt, None
    if run.model.shares_offset:
        start = corner(run, x, FRAMES * found.features.shape[1] * (x.ndim - 1) ** 2)
        x = x if np.isnan(start).all() else start
    (lines, made), present = (
        explained(run, found, x, 0),
        np.zeros((len(x), len(found.features)), bool),
    )
    present[lines.row, lines.feature] = True
    return x, present, made, segments_of(findings, lines, x.shape) if run.model.opaque else None


def _table_row(findings: Findings, likelihood: Mixed, values: np.ndarray, row: int) -> Item:
    """The first columns of a mixed table's row, as it was and as its features make it."""
    found = findings.found
    pair = np.r_[
        values[row][None], rebuilt(findings.run, found, found.amplitudes[[row]] @ found.features)
    ]
    cells = []
    for column, span in spans(likelihood.table)[: 2 * COLUMNS]:
        given, made = (str(a) if column.levels else a for a in decoded(column, pair[:, span]))
        cells.append((column.name, np.nan if np.isnan(pair[0, span.start]) else given, made))
    return {
        "name": row_name(findings, row),
        "features": np.flatnonzero(found.codes[row] > 0.5),
        "cells": cells,
    }


def _telling_columns(run: Sampled, values: np.ndarray, pair: np.ndarray) -> np.ndarray:
    """Where a row's reconstruction is furthest from the usual, in the data's order.

    Choosing by real-valued data would pick out its noise. In 0/1 data, a 1 that is missed matters.
    """
    sample = np.ma.masked_invalid(values[:: -(-len(values) // 2000)])
    distance = np.nan_to_num(np.abs(pair - sample.mean(0).filled(0)))
    spread = sample.std(0).filled(0)
    worth = distance[1] / np.where(spread, spread, np.inf)
    worth = distance.max(0) if run.likelihood.binary else worth
    return np.sort(np.argsort(-worth, kind="stable")[:COLUMNS])


def _neighbours(hashed: HashCode, values: np.ndarray, row: int) -> list[Item]:
    """A row, and then the others whose hash codes are nearest."""
    bits = hashed.training_bits
    differs = bits != bits[row]
    # Ties are broken at random, or rows that are sorted by class would flatter the code.
    order = np.lexsort((np.random.default_rng(row).random(len(bits)), differs @ hashed.weights))
    shown = [row, *order[order != row][:NEIGHBOURS]]
    items: list[Item] = [{"name": row_name(hashed, n), "bits": differs[n].sum()} for n in shown]
    if values.ndim > 2:
        for item, image in zip(items, _pictures(hashed.run, values[shown]), strict=True):
            item["picture"] = image
    return items


def _pictures(run: Sampled, images: np.ndarray) -> list[Picture]:
    """On one scale."""
    if run.likelihood.binary:
        return [picture(shaded(image)) for image in images]
    low, high = np.nanmin(images), np.nanmax(images)
    return [picture(shaded((image - low) / (high - low or 1), "gray")) for image in images]
