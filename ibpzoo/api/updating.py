"""The run behind ``Fit.update``: a hash code that also knows some more rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ibpzoo.api.running import Options, Outcome, concluded, run_chains, warn_of
from ibpzoo.data.new_data import Rows
from ibpzoo.hashing import updating
from ibpzoo.hashing.hash_code import HashCode

FEW_DRAWS = 100
"""If the old fit was asked for fewer, so is the new one."""


def updated(
    old: HashCode,
    values: np.ndarray | None,
    rows: Rows,
    labels: Any,
    base_codes: Any,
    options: Options,
) -> Outcome:
    """Fit new bits to the new rows and a few of the old.

    Args:
        old, values: the code so far, and its training data if that is at hand.
        rows, labels, base_codes: the new rows, with their classes and any base bits.
        options: the seed, and whether to show progress. The rest follow the old fit's.
    """
    model, X, supervision = updating.prepared(old, values, rows.values, labels, base_codes)
    options = options._replace(chains=old.run.chains)
    if old.run.made < FEW_DRAWS:
        options = options._replace(draws=old.run.made, warmup=old.run.setup.warmup)
    given = {"labels": supervision, "triplets": None, "base_codes": None}
    outcome = run_chains(model, X, given, {}, options)
    if outcome.interrupted:  # a fit that was cut short would have no weights
        raise KeyboardInterrupt
    run = concluded(outcome.run, outcome.values)[1]
    warn_of(run.engine.verdict(run, outcome.values, None), interrupted=False)

    # Rows of several batches have no names in common, but the columns keep theirs.
    axes = old.run.axes
    coords = {dim: labels for dim, labels in axes.coords.items() if dim != axes.dims[0]}
    indexes = {dim: index for dim, index in axes.indexes.items() if dim != axes.dims[0]}
    axes = axes._replace(shape=X.shape, coords=coords, indexes=indexes)
    has_new_classes = len(supervision.names) > max(old.supervision.classes.max() + 1, 1)
    run = updating.weighed(run.replace(axes=axes), X.reshape(len(X), -1), has_new_classes)
    return outcome._replace(run=run)
