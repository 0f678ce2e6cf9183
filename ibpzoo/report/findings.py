"""What the report shows of the features: what they are, who has them, and how many there are."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..consensus import Consensus
from ..run import Run
from ..summary import leading_columns
from .colours import shaded, signed
from .pictures import LONGEST_SIGNAL, curves, picture

BARS = 8
FEW_COLUMNS = 40
"""A table with more, and no names for them, is drawn as curves."""
STRIP = 600
LISTED_ROWS = 500
LISTED_CLASSES = 100
COUNT_BARS = 16

Item = dict[str, Any]


def column_names(run: Run) -> list[str] | None:
    """The columns' names or numbers, if the data is shown as a table."""
    item = run.axes.shape[1:]
    names = run.axes.coords.get(run.axes.dims[1])
    if not run.model.layout(item).by_column or (names is None and item[0] > FEW_COLUMNS):
        return None
    return [f"column {d}" for d in range(item[0])] if names is None else list(map(str, names))


def row_name(run: Run, row: int) -> str:
    """A training row's name or number, and its class if it has one."""
    names = run.axes.coords.get(run.axes.dims[0])
    name = row if names is None else names[row]
    text = f"row {name}" if names is None or names.dtype.kind in "iu" else str(name)
    if run.supervision is None or run.supervision.classes[row] < 0:
        return text
    return f"{text} ({_class_name(run, run.supervision.classes[row])})"


def feature_cards(run: Run, found: Consensus, most: int | None = None) -> list[Item]:
    """A picture, a curve or the main columns of each feature."""
    assert run.model.likelihood is not None
    shape, binary = run.model.layout(run.axes.shape[1:]).feature, run.model.likelihood.binary
    names, cards = column_names(run), []
    for k, flat in enumerate(found.features[:most]):
        card = {"share": found.usage[k], "chains": (found.slots[:, k] >= 0).sum()}
        if run.model.type_names:
            card["type"] = run.model.type_names[found.types[k].argmax()], found.types[k].max()
        if len(shape) > 1:
            image, card["limit"] = flat.reshape(shape), 0 if binary else np.abs(flat).max()
            card["picture"] = picture(
                shaded(image) if binary else signed(image, card["limit"] or 1)
            )
        elif names is None:
            card["curves"] = curves(flat[None], LONGEST_SIGNAL)
        else:
            top, sizes = leading_columns(run, found, k)
            if not binary:  # each in its own spread, as the columns' units may differ
                sizes = (flat / run.units.scale)[top]
                sizes = sizes / (np.abs(sizes).max() or 1)
            bars = zip(top[:BARS], sizes, strict=False)
            card["bars"] = [(names[d], size, size if binary else flat[d]) for d, size in bars]
            card["others"] = max(len(top) - BARS, 0)
        cards.append(card)
    return cards


def membership(run: Run, found: Consensus) -> Item:
    """Strips of the codes, for each feature or else for each class, and a list of the rows."""
    codes, (rows, count) = found.codes, found.codes.shape
    if not count:
        return {}
    has = codes > 0.5
    listed = [(row_name(run, n), np.flatnonzero(has[n])) for n in range(min(rows, LISTED_ROWS))]
    classes = np.full(rows, -1) if run.supervision is None else run.supervision.classes
    if classes.max() >= 0:
        sizes = np.bincount(classes[classes >= 0])
        largest = np.argsort(-sizes, kind="stable")[:LISTED_CLASSES].tolist()
        lines = [
            (_class_name(run, c), codes[classes == c].mean(0), f"{sizes[c]:,}") for c in largest
        ]
    else:
        order = np.lexsort(~has.T[::-1])
        bins = np.array_split(codes[order], min(rows, STRIP))
        means = np.stack([part.mean(0) for part in bins], 1)
        lines = [(str(k), means[k], f"{codes[:, k].mean():.0%}") for k in range(count)]
    strips = [(name, picture(shaded(a[None]), STRIP), note) for name, a, note in lines]
    return {"classes": int(classes.max()) + 1, "strips": strips, "rows": listed}


def feature_counts(run: Run) -> Item:
    """How many columns the draws use, as a histogram and for each chain."""
    assert run.draws is not None
    counts = run.draws.trace["n_active"]
    low, step = int(counts.min()), -(-(int(np.ptp(counts)) + 1) // COUNT_BARS)
    shares = np.bincount((counts.ravel() - low) // step) / counts.size
    starts = low + step * np.arange(len(shares))
    names = [str(start) if step == 1 else f"{start} to {start + step - 1}" for start in starts]
    return {"bars": list(zip(names, shares, strict=True)), "by_chain": list(counts.mean(1))}


def _class_name(run: Run, number: int) -> str:
    assert run.supervision is not None
    return run.supervision.names[number] if run.supervision.names else f"class {number}"
