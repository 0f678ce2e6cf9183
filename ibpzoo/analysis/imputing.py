"""Filling in missing cells with values that their columns could hold."""

from __future__ import annotations

import numpy as np

from ibpzoo.analysis import training_means
from ibpzoo.analysis.findings import predictions_for
from ibpzoo.sampler.run import Sampled


def completed(
    run: Sampled, x: np.ndarray, wanted: np.ndarray, draws: int | None, is_training: bool
) -> np.ndarray:
    """(copies, cells): a best guess at each wanted cell, or so many ``draws`` of it.

    A guess lies within its column's observed range. A draw keeps only to the floor and the ceiling
    that the column showed. Both are NaN in a column that had no value in training.

    Args:
        run: the fit's run.
        x: the rows as the predictions take them, with NaN in missing and in discounted cells.
        wanted: (rows, pixels), which of those cells to fill.
        draws: how many to draw, or None for the best guess.
        is_training: whether the rows are the training data, whose means the run may have kept.
    """
    rows, prediction = wanted.any(1), predictions_for(run)
    if is_training and not draws and training_means.are_kept(run):
        cells = training_means.expected(run, wanted)[None]
    elif draws:
        cells = prediction.copies(run, x[rows], draws)[:, wanted[rows]]
    else:
        cells = prediction.expected(run, x[rows])[None, wanted[rows]]
    if run.setup.ranges is None:
        return cells
    ranges = run.setup.ranges.at(np.nonzero(wanted)[1])
    if not run.likelihood.binary:
        cells = ranges.within_bounds(cells) if draws else ranges.within_observed(cells)
    return np.where(ranges.empty, np.nan, cells)
