"""``Fit.update``: a hash code that also knows some more rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ibpzoo.api.fitting import fit
from ibpzoo.api.result import Fit
from ibpzoo.data.new_data import Rows
from ibpzoo.hashing import updating
from ibpzoo.hashing.hash_code import HashCode
from ibpzoo.system.interrupts import whole_fits

FEW_DRAWS = 100
"""If the old fit was asked for fewer, so is the new one."""


def update(
    old: HashCode,
    values: np.ndarray | None,
    rows: Rows,
    labels: Any,
    base_codes: Any,
    **options: Any,
) -> Fit:
    """Fit the new bits to the new rows and a few of the old."""
    model, X, given = updating.prepared(old, values, rows.values, labels, base_codes)
    run, axes = old.run, old.run.axes
    if run.made < FEW_DRAWS:
        options |= {"draws": run.made, "warmup": run.setup.warmup}
    with whole_fits():  # one that was cut short would have no weights
        new = fit(model, X, labels=given, chains=run.chains, **options)
    # Rows of several batches have no names in common, but the columns keep theirs.
    coords, indexes = (
        {d: a for d, a in own.items() if d != axes.dims[0]} for own in (axes.coords, axes.indexes)
    )
    axes = axes._replace(shape=X.shape, coords=coords, indexes=indexes)
    new_classes = len(given.names) > max(old.supervision.classes.max() + 1, 1)
    run = updating.weighed(new._run.replace(axes=axes), X.reshape(len(X), -1), new_classes)
    return Fit(run, new._values, new._digest)
