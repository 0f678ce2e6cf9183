"""What a usual row of counts is like, on which the default priors of ``Counts`` are centred."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from jax.sharding import Mesh

from ibpzoo.inference.data.tiling import blocks
from ibpzoo.inference.runtime.devices import gathered

CHANCE_VARIANCE = 1.0
"""About the variance that a few features' own peaks give the log of the rows' mean profile.

Only columns that differ by more, as genes and words do, say what another feature will be like.
"""

LEAST_WIDTH = 200
"""A narrower table's profile is flat. Its mean is that of its commonest features, and a prior about
that would hand their peaks to the others, or take like peaks away from them."""


def usual_row(X: Any, mesh: Mesh | None = None) -> tuple[float, np.ndarray]:
    """The geometric mean of the rows' totals, and the profile about which features should vary.

    The profile is the mean of the rows' shares, flattened unless many columns differ widely. Empty
    rows are left out. ``mesh`` holds the devices over whose processes the rows are pooled, if any.
    """
    width = X.shape[1]
    of_rows = np.zeros(2)
    of_columns = np.zeros((2, width))
    for _, block in blocks(X):
        counts = np.asarray(block, float)
        is_seen = ~np.isnan(counts)
        totals = np.nansum(counts, 1) * width / is_seen.sum(1).clip(1)
        has_counts = totals > 0
        of_rows += np.log(totals[has_counts]).sum(), has_counts.sum()
        of_columns += np.nansum(counts / totals.clip(1)[:, None], 0), is_seen[has_counts].sum(0)
    log_totals, rows = gathered(mesh, of_rows).sum(0)
    shares, seen = gathered(mesh, of_columns).sum(0)

    usual_total = math.exp(log_totals / max(rows, 1))
    # One more count keeps an empty column above 0. A column that was never seen is a usual one.
    profile = np.where(seen > 0, (shares + 1 / usual_total) / seen.clip(1), 1 / width)
    logs = np.log(profile[shares > 0])
    power = np.clip(logs.var() / CHANCE_VARIANCE - 1, 0, 1) if len(logs) >= LEAST_WIDTH else 0
    return usual_total, profile**power
