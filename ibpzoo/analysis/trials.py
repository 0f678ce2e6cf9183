"""Some training rows with cells hidden, on which a fit's guesses are judged."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.analysis.residuals import Sample
from ibpzoo.sampler.run import Sampled

MOST_CELLS = 2**17
"""About how many cells of the training data a trial looks at."""

MOST_ROWS = 1024
"""The most rows in a trial, however short they are."""

LEAST_ROWS = 16
"""About the fewest rows in a trial, however long they are."""

FOLDS = 5
"""One cell in this many is hidden at a time."""

ENOUGH_CELLS = 2**13
"""Small data has each fold hidden in turn, until the rows that are filled in hold this many
cells."""


class Trial(NamedTuple):
    """Some training rows, flat, with what is needed to judge guesses at their hidden cells.

    Attributes:
        rows: their positions in the training data. A row is repeated for each fold.
        x: (rows, pixels), their true values, with NaN where those are missing or gross errors.
        hidden: (rows, pixels), which cells are withheld from the fit's guesses.
    """

    rows: np.ndarray
    x: np.ndarray
    shape: tuple[int, ...]
    """The shape in which the predictions take the rows."""
    hidden: np.ndarray
    weights: np.ndarray
    """For each pixel, what puts its squared errors on the scale of the other columns'."""
    baseline: np.ndarray
    """The squared error of each cell's column mean, had the cell been left out of it."""

    @property
    def given(self) -> np.ndarray:
        """The rows with their hidden cells missing."""
        return np.where(self.hidden, np.nan, self.x).reshape(self.shape)

    @property
    def judged(self) -> np.ndarray:
        """Which cells are hidden and have a known value to judge a guess by."""
        return self.hidden & ~np.isnan(self.x)

    def losses(self, squares: np.ndarray) -> np.ndarray:
        """Weight the judged cells' squared errors, and sum them into roughly independent losses.

        ``squares`` is (rows, pixels). There is a loss for each training row, or for each cell if
        there are too few rows.
        """
        by_cell = np.where(self.judged, squares * self.weights, 0)
        _, row_of = np.unique(self.rows, return_inverse=True)
        return np.bincount(row_of, by_cell.sum(1)) if row_of.max() >= 7 else by_cell.ravel()

    def squared_errors(self, run: Sampled, found: Relabelled, guess: np.ndarray) -> np.ndarray:
        """Return each cell's squared error under ``guess``, which is (rows, pixels).

        Guesses are first kept to the columns' ranges, as ``impute``'s are.

        The features were fitted to the hidden cells too, which flatters a fit of few rows. So each
        error is scaled by its row's leverage, as a regression's is when a row is left out.
        """
        if run.limits is not None:
            guess = run.limits.within_observed(guess)
        leverages = run.interpreter.leverages(found, self.rows)
        return ((guess - self.x) / (1 - leverages)[:, None]) ** 2


class Errors(NamedTuple):
    """The squared error in each cell of a trial, and what the verdict calls those cells."""

    trial: Trial
    squares: np.ndarray
    cells: str = "hidden cells"


def trial_of(run: Sampled, sample: Sample, is_excerpt: bool = False) -> Trial:
    """Hide cells at random in some of a sample's rows, to test a fit's guesses at them.

    With ``is_excerpt``, long rows may be cut short.
    """
    known = np.ma.masked_invalid(np.where(sample.is_wild, np.nan, sample.x))
    step = -(-len(known) // int(np.clip(MOST_CELLS // known.shape[1], LEAST_ROWS, MOST_ROWS)))
    rows = sample.rows[::step]
    x = known[::step].filled(np.nan)
    item = run.item
    if is_excerpt:
        excerpt = run.interpreter.excerpt(x, MOST_CELLS // len(x))
        item = excerpt.shape[1:]
        x = excerpt.reshape(len(x), -1)

    known = known.reshape(-1, math.prod(run.layout.item))  # pixels that share an offset are pooled
    statistics = known.mean(0).filled(0), known.var(0).filled(0), known.count(0)
    means, variances, counts = (np.resize(values, x.shape[1]) for values in statistics)
    owners = run.likelihood.owners(x.shape[1])  # a category is hidden whole, and counts once
    by_column = run.layout.by_column and not run.likelihood.binary
    units = np.bincount(owners, variances)[owners] if by_column else variances.mean()
    weights = (units > 0) / np.where(units > 0, units, 1)

    folds = int(np.clip(min(ENOUGH_CELLS // x.size, MOST_ROWS // len(x)), 1, FOLDS))
    fold_of = np.random.default_rng(0).integers(FOLDS, size=x.shape)[:, owners]
    hidden = np.concatenate([fold_of == fold for fold in range(folds)])
    rows = np.tile(rows, folds)
    x = np.tile(x, (folds, 1))
    baseline = ((x - means) * counts / (counts - 1).clip(1)) ** 2
    return Trial(rows, x, (len(x), *item), hidden, weights, baseline)
