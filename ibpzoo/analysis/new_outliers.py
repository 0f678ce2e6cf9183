"""The cells of new rows that must not sway what is predicted of the rest of their rows."""

from __future__ import annotations

from typing import cast

import numpy as np

from ibpzoo.analysis.residuals import state_of
from ibpzoo.data.new_data import RowData
from ibpzoo.data.ranges import Ranges
from ibpzoo.models.likelihoods.gaussian import Gaussian
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.sampler.run import Sampled

UNPREDICTED = 8.0
"""A cell is an outlier this many standard deviations from what its row's other cells predict."""

MOST_IN_A_ROW = 4
"""Within the training data's range, a row has at most this many outliers."""

CELLS_AT_ONCE = 2**22
"""About how many cells are judged at a time, which bounds the memory needed."""


def within_reach(run: Sampled, x: np.ndarray) -> np.ndarray:
    """Clip any absurdly large values in the flat rows ``x``, so that float32 can score them."""
    ranges = run.setup.ranges
    furthest = run.likelihood.furthest
    if ranges is None or furthest is None:
        return x
    least, greatest = np.nan_to_num([ranges.least, ranges.greatest])
    margin = furthest * np.where(greatest > least, greatest - least, np.abs(least).clip(1))
    return x.clip(least - margin, greatest + margin).astype(x.dtype)


def outliers_in(run: Sampled, data: RowData) -> np.ndarray:
    """Mark the cells of new rows that are to be taken as missing, in an array of their shape.

    They hold one of the training data's missing-value codes, or are far from what the fit and the
    rest of their row predict. A row's answer does not depend on the rows that come with it.
    """
    ranges = run.setup.ranges
    x = data.values
    flat = data.flat
    if ranges is None or run.likelihood.furthest is None or not flat.size:
        return np.zeros(x.shape, bool)
    outliers = np.zeros(flat.shape, bool)
    by_column = run.model.layout(run.axes.shape[1:]).by_column
    if (trained := run.model.discounted) is not None:
        codes = trained.only(trained.is_code)
        for pixel, code in set(zip(codes.pixels, codes.values, strict=True)):
            column = np.s_[:, pixel] if by_column else np.s_[:]
            outliers[column] |= flat[column] == flat.dtype.type(code)
    flat = run.interpreter.levelled(flat)
    far_out = (flat < ranges.low_limit) | (flat > ranges.high_limit)
    if by_column and not ranges.empty.all():
        step = max(CELLS_AT_ONCE // max(flat.shape[1], run.states.size**2), 1)
        for start in range(0, len(flat), step):
            rows = np.s_[start : start + step]
            known = np.where(outliers[rows] | ranges.empty, np.nan, flat[rows])
            far_out[rows] = _unpredicted(
                run, ranges, data.only(rows)._replace(values=known), far_out[rows]
            )
    return (outliers | far_out).reshape(x.shape)


def _unpredicted(run: Sampled, ranges: Ranges, data: RowData, far_out: np.ndarray) -> np.ndarray:
    """Mark the outliers in a table's rows: the cells that the rest of their row does not predict.

    First come the far-out cells that the others do not bear out. Then, one at a time, come cells
    that look ordinary in their columns but not in their rows.

    Args:
        ranges: the ranges of the training data's columns.
        data: the rows, with NaN in the cells that are not to be judged.
        far_out: (rows, columns), which cells lie beyond their columns' limits.
    """
    likelihood = cast(Gaussian, run.likelihood)
    state = state_of(run, run.best_chain)
    used = state.z.any(1)
    noise = state.params["noise"]
    loadings = (state.features[used] / noise).astype(float)
    loadings *= run.interpreter.outlier_spread
    x = within_reach(run, data.values.astype(float))
    usual = run.interpreter.mean_loads(state)[used] @ state.features[used]
    centred = likelihood.link(x, run.units)[1] - state.offset - usual
    cells = (centred - run.baseline(state, data.inputs)) / noise
    known = ~np.isnan(x)
    judged = likelihood.measured(x.shape[1])

    if isinstance(likelihood, Mixed):  # its columns' maps say little beyond the training range
        outliers = far_out & known
    else:
        outliers = np.zeros(x.shape, bool)
        suspect = far_out.any(1)
        surprises = _surprises(loadings, cells[suspect], known[suspect])
        outliers[suspect] = far_out[suspect] & (surprises > UNPREDICTED)
        judged = judged & ranges.regular
    if run.model.heavy_tails:  # they already give such cells little weight
        return outliers
    rows = np.arange(len(x))
    for _ in range(MOST_IN_A_ROW):
        surprises = _surprises(loadings, cells[rows], (known & ~outliers)[rows]) * judged
        has_outlier = surprises.max(1, initial=0) > UNPREDICTED
        rows = rows[has_outlier]
        outliers[rows, surprises[has_outlier].argmax(1)] = True
    return outliers


def _surprises(loadings: np.ndarray, cells: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return how many standard deviations each known cell is from what its row's others predict.

    It takes the features as those of a factor analysis with noise 1, which allows every sum of
    them and more.

    Args:
        loadings: (features, columns), in units of the noise.
        cells: (rows, columns), centred and in those units.
        known: which of the cells to judge, and to predict from.
    """
    size = len(loadings)
    surprises = np.zeros(cells.shape)
    cells = np.where(known, cells, 0)
    patterns, pattern_of = np.unique(np.packbits(known, axis=1), axis=0, return_inverse=True)
    order = np.argsort(pattern_of.ravel(), kind="stable")
    ends = np.cumsum(np.bincount(pattern_of.ravel(), minlength=len(patterns)))
    for rows in np.split(order, ends[:-1]) if len(order) else ():
        seen = loadings * known[rows[0]]
        weights = np.linalg.solve(seen @ seen.T + np.eye(size), seen)
        errors = cells[rows] - cells[rows] @ weights.T @ seen
        surprises[rows] = np.abs(errors) / np.sqrt((1 - (weights * seen).sum(0)).clip(1e-12))
    return surprises
