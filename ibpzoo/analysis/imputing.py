"""Filling in missing cells with values that their columns could hold."""

from __future__ import annotations

import numpy as np

from ibpzoo.analysis import prediction
from ibpzoo.data.new_data import RowData
from ibpzoo.sampler.run import Sampled


def completed(
    run: Sampled, data: RowData, wanted: np.ndarray, draws: int | None, is_training: bool
) -> np.ndarray:
    """Return values for the wanted cells, as (copies, cells): one best guess, or several draws.

    A guess lies within its column's observed range. A draw keeps only to the floor and the ceiling
    that the column showed. Both are NaN in a column that had no value in training.

    Args:
        run: the fit's run.
        data: the rows, with NaN in missing and in discounted cells.
        wanted: (rows, pixels), which of those cells to fill.
        draws: how many to draw, or None for the best guess.
        is_training: whether the rows are the training data, whose means the run may have kept.
    """
    rows = wanted.any(1)
    if draws:
        cells = prediction.copies(run, data.only(rows), draws)[:, wanted[rows]]
    elif is_training and (kept := run.interpreter.training_means(wanted)) is not None:
        cells = kept[None]
    else:
        cells = prediction.best_guesses(run, data.only(rows))[None, wanted[rows]]
    if run.setup.ranges is None:
        return cells
    ranges = run.setup.ranges.at(np.nonzero(wanted)[1])
    if run.limits is not None:
        cells = ranges.within_bounds(cells) if draws else ranges.within_observed(cells)
    return np.where(ranges.empty, np.nan, cells)
