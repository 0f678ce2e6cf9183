"""A few rows of the data, each beside what the fit makes of it."""

from __future__ import annotations

import numpy as np

from ..consensus import Consensus
from ..locating import take_apart
from ..models.supervised_probit import SupervisedProbitIBP
from ..new_data import Rows
from ..run import Run
from .colours import shaded
from .findings import Item, column_names, row_name
from .pictures import LONGEST_SIGNAL, Picture, curves, picture

ROWS = 6
COLUMNS = 10
NEIGHBOURS = 3


def examples(run: Run, found: Consensus, values: np.ndarray | None) -> Item:
    """Rows at even steps through the data, so that nothing chose them for fitting well."""
    if values is None:
        return {}
    there = np.flatnonzero(~np.isnan(values.reshape(len(values), -1)).all(1))
    chosen = there[np.unique(np.linspace(0, len(there) - 1, ROWS).astype(int))]
    if isinstance(run.model, SupervisedProbitIBP):
        return {"neighbours": [_neighbours(run, values, row) for row in chosen]}
    rows = Rows(values, run.axes).take(chosen)
    parts = take_apart(run, found, rows)
    names, items = column_names(run), []
    for i, pair in enumerate(np.stack([rows.values, parts.rebuilt], 1)):
        item: Item = {
            "name": row_name(run, chosen[i]),
            "features": np.flatnonzero(parts.present[i]),
        }
        if names is not None:
            item["cells"] = [(names[d], *pair[:, d]) for d in _telling_columns(run, values, pair)]
        elif pair.ndim == 2:
            item["curves"] = curves(pair, LONGEST_SIGNAL)
        else:
            item["pictures"] = _pictures(run, pair)
        items.append(item)
    return {"rows": items}


def _telling_columns(run: Run, values: np.ndarray, pair: np.ndarray) -> np.ndarray:
    """Where a row's reconstruction is furthest from the usual, in the data's order.

    Choosing by real-valued data would pick out its noise. In 0/1 data, a 1 that is missed matters.
    """
    assert run.model.likelihood is not None
    sample = np.ma.masked_invalid(values[:: -(-len(values) // 2000)])
    distance = np.nan_to_num(np.abs(pair - sample.mean(0).filled(0)))
    spread = sample.std(0).filled(0)
    worth = distance[1] / np.where(spread, spread, np.inf)
    worth = distance.max(0) if run.model.likelihood.binary else worth
    return np.sort(np.argsort(-worth, kind="stable")[:COLUMNS])


def _neighbours(run: Run, values: np.ndarray, row: int) -> list[Item]:
    """A row, and then the others whose hash codes are nearest."""
    assert run.code is not None
    assert run.supervision is not None
    bits = run.training_bits
    differs = bits != bits[row]
    # Ties are broken at random, or rows that are sorted by class would flatter the code.
    order = np.lexsort((np.random.default_rng(row).random(len(bits)), differs @ run.code.weights))
    shown = [row, *order[order != row][:NEIGHBOURS]]
    items: list[Item] = [{"name": row_name(run, n), "bits": differs[n].sum()} for n in shown]
    if values.ndim > 2:
        for item, image in zip(items, _pictures(run, values[shown]), strict=True):
            item["picture"] = image
    return items


def _pictures(run: Run, images: np.ndarray) -> list[Picture]:
    """On one scale."""
    assert run.model.likelihood is not None
    if run.model.likelihood.binary:
        return [picture(shaded(image)) for image in images]
    low, high = np.nanmin(images), np.nanmax(images)
    return [picture(shaded((image - low) / (high - low or 1), "gray")) for image in images]
