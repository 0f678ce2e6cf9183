"""Present-or-absent features against graded ones, judged on held-out cells."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ibpzoo.choosing.factors import Factors
from ibpzoo.choosing.presence import Presence

FOLDS = 5
"""One row in this many is held out at a time, and then one of its columns in this many."""

ENOUGH_CELLS = 3000
"""More folds of the rows are held out until there are this many cells to judge by."""

ENOUGH_ROWS = 100
"""And until there are this many rows."""

FAR = 8.0
"""Standardised values are clipped to this, so that a few wild cells decide nothing."""

FLOOR = 0.01
"""Errors below this share of a column's variance count alike."""


class Contest(NamedTuple):
    """Two pilots' predictions of the cells of some held-out rows, each from its row's other cells.

    Attributes:
        rows: the positions of those rows.
        x: (held-out rows, columns), their standardised values, with NaN for any that is missing.
        graded, binary: the predictions of the factor analysis, and of the binary features.
        explained: what any covariates predict of those cells, which has been taken off ``x``.
        factors: one of the factor analyses.
    """

    rows: np.ndarray
    x: np.ndarray
    graded: np.ndarray
    binary: np.ndarray
    explained: np.ndarray
    factors: Factors

    @classmethod
    def of(cls, x: np.ndarray, design: np.ndarray | None) -> Contest:
        """Hold the contest on (rows, columns) of standardised values, with NaN for the missing.

        What the rows' covariates ``design`` explain is first taken out.
        """
        explained = np.zeros(x.shape)
        if design is not None:
            design = design - design.mean(0)
            explained = design @ np.linalg.lstsq(design, np.nan_to_num(x))[0]
        x = x - explained
        rng = np.random.default_rng(0)
        parts = []
        for is_held in row_folds(*x.shape):
            factors = Factors.of(x[~is_held])
            pilots = factors, Presence.of(factors, rng) if len(factors.loadings) else factors
            guesses = np.zeros((2, is_held.sum(), x.shape[1]))
            for is_hidden in column_folds(x.shape[1]):
                given = np.where(is_hidden, np.nan, x[is_held])
                for pilot, guess in zip(pilots, guesses, strict=True):
                    guess[:, is_hidden] = pilot.predicted(given)[:, is_hidden]
            parts.append((np.flatnonzero(is_held), x[is_held], *guesses))
        rows, held, graded, binary = map(np.concatenate, zip(*parts, strict=True))
        return cls(rows, held, graded, binary, explained[rows], factors)

    def variances(self, guesses: np.ndarray | float) -> np.ndarray:
        """Each column's mean squared error under some guesses at the held-out cells."""
        return FLOOR + np.nansum((self.x - guesses) ** 2, 0) / (~np.isnan(self.x)).sum(0).clip(1)

    def gain(self, guesses: np.ndarray | float, rival: np.ndarray | float) -> float:
        """By what share some guesses' errors are below a rival's, in a typical column."""
        return -float(np.expm1(np.log(self.variances(guesses) / self.variances(rival)).mean() / 2))

    @property
    def structure(self) -> float:
        """By what share the better pilot's error is below that of the columns' means."""
        return max(self.gain(self.graded, 0), self.gain(self.binary, 0))

    @property
    def binary_lead(self) -> float:
        """By what share the binary features' error is below that of the graded ones."""
        return self.gain(self.binary, self.graded)

    @property
    def lead_error(self) -> float:
        """The standard error of ``binary_lead``, from how it varies among the rows."""
        squares = (self.x - self.graded) ** 2 - (self.x - self.binary) ** 2
        by_row = np.nan_to_num(squares / self.variances(self.graded)).mean(1) / 2
        return float(by_row.std() / np.sqrt(len(by_row)))


def standardised(x: np.ndarray) -> np.ndarray:
    """Columns that vary, each at mean 0 and variance 1, and within ``FAR``."""
    return ((x - np.nanmean(x, 0)) / np.nanstd(x, 0)).clip(-FAR, FAR)


def row_folds(rows: int, columns: int) -> Iterator[np.ndarray]:
    """Yield a mask of the rows to hold out, for as many folds as give enough to judge by."""
    folds = np.random.default_rng(0).permutation(rows) % FOLDS
    wanted = max(ENOUGH_CELLS / columns, ENOUGH_ROWS)
    for fold in range(min(int(np.ceil(FOLDS * wanted / rows)), FOLDS)):
        yield folds == fold


def column_folds(columns: int) -> Iterator[np.ndarray]:
    """Yield masks that hide each column once. A narrow table hides one at a time."""
    count = columns if columns <= 2 * FOLDS else FOLDS
    folds = np.random.default_rng(0).permutation(columns) % count
    for fold in range(count):
        yield folds == fold
