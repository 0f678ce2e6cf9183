"""Extreme cells that are no outliers, as what is known of their rows accounts for them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from ibpzoo.data.screening import dense_rows
from ibpzoo.models.common.discounted import Discounted

MOST_LEFT = 0.5
"""A cell is explained if other rows predict all but this share of its distance from the median."""

RIDGE = 1e-6
"""It keeps the regression defined if some inputs are collinear."""


def unexplained(
    suspects: Discounted, column_of: Callable[[int], np.ndarray], inputs: Mapping[str, np.ndarray]
) -> Discounted:
    """The suspected outliers that a regression on the rows' inputs does not predict.

    A few rows from one batch may all be far out in a column, and that is the effect to estimate.
    Missing-value codes are never explained.

    Args:
        suspects: the cells that look like gross errors when their rows' inputs are ignored.
        column_of: gives every row's value in a pixel, with NaN where that is missing.
        inputs: (rows, values) for each of the model's parts by name. There may be none.
    """
    if not inputs or not len(suspects):
        return suspects
    design = np.hstack([*inputs.values()]).astype(float)
    design = np.c_[np.ones(len(design)), design]
    is_outlier = suspects.is_code.copy()
    for pixel in np.unique(suspects.pixels[~suspects.is_code]).tolist():
        column = column_of(pixel).astype(float)
        is_here = suspects.pixels == pixel
        column[suspects.rows[is_here & suspects.is_code]] = np.nan
        is_judged = is_here & ~suspects.is_code
        is_outlier[is_judged] = _unpredicted(design, column, suspects.rows[is_judged])
    return suspects.only(is_outlier)


def _unpredicted(design: np.ndarray, column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Which of a column's values in ``rows`` a regression that leaves each out fails to predict.

    The wildest are dropped first, and the rest judged again, as those would spoil the regression.
    """
    centred = column - np.nanmedian(column)
    distances = np.abs(centred[rows])
    is_dropped = np.zeros(len(rows), bool)
    while True:
        is_used = ~np.isnan(centred)
        is_used[rows[is_dropped]] = False
        used = design[is_used]
        inverse = np.linalg.inv(used.T @ used + RIDGE * np.eye(design.shape[1]))
        residuals = centred[rows] - design[rows] @ (inverse @ (used.T @ centred[is_used]))
        leverages = (design[rows] @ inverse * design[rows]).sum(1)
        is_wild = ~is_dropped & (np.abs(residuals) > MOST_LEFT * distances * (1 - leverages))
        if not is_wild.any():
            return is_dropped
        is_dropped |= is_wild & (distances >= distances[is_wild].max() / 2)


def pixel_reader(X: np.ndarray) -> Callable[[int], np.ndarray]:
    """What gives every row's value in one flat pixel of an array or a sparse matrix."""
    flat = X.reshape(X.shape[0], -1)
    return lambda pixel: dense_rows(flat[:, [pixel]], np.arange(flat.shape[0]))[:, 0]
