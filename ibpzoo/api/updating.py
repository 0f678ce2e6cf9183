"""The run behind ``Fit.update``: a hash code that also knows some more rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ibpzoo.api.running import Options, Outcome, concluded, run_chains, warn_of
from ibpzoo.data.new_data import Rows
from ibpzoo.hashing import updating
from ibpzoo.hashing.hash_code import HashCode

FEW_DRAWS = 100
"""If the old fit made fewer draws than this, an update copies its draws and its warm-up."""


def updated(
    old: HashCode,
    values: np.ndarray | None,
    rows: Rows,
    labels: Any,
    base_codes: Any,
    options: Options,
) -> Outcome:
    """Extend a hash code by fitting new bits to some new rows and a few of the old.

    Args:
        old: the hash code so far.
        values: its training data, or None if that is not at hand.
        rows: the new rows.
        labels: each new row's class.
        base_codes: the new rows' base bits, or None if the first fit had none.
        options: the seed, and whether to show progress. The rest follow the old fit's.

    Returns:
        The finished run, which holds the whole code and its weights, and the data it was fitted to.
    """
    model, X, supervision = updating.prepared(old, values, rows.values, labels, base_codes)
    options = options._replace(chains=old.run.chains)
    if old.run.made < FEW_DRAWS:
        options = options._replace(draws=old.run.made, warmup=old.run.setup.warmup)
    user_supervision = {"labels": supervision, "triplets": None, "base_codes": None}
    outcome = run_chains(model, X, user_supervision, {}, options)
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
