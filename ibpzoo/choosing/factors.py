"""The pilot for graded features: a factor analysis, with as many factors as stand above noise."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

MOST_FACTORS = 40
"""The most factors that a pilot has."""

ROUNDS = 4
"""How many times the factors are found, each time with new estimates of the columns' noise."""

LEAST_NOISE = 0.01
"""A column's noise is at least this share of its variance."""

MARGIN = 1.15
"""A factor must be this many times as strong as the strongest that noise would make."""

CLIFF = 2.0
"""A factor that is this many times as strong as the next may be the last real one."""


class Factors(NamedTuple):
    """A factor analysis of some rows, whose columns have variances near 1.

    Attributes:
        means, noise: each column's mean, and the variance that the factors leave in it.
        loadings: (factors, columns), strongest first.
        scores: (rows, factors), the training rows' principal components, each of variance 1.
        filled: the training rows, with a prediction in each missing cell.
        first_rank: how many factors stood above the noise before the columns were weighted by it.
    """

    means: np.ndarray
    noise: np.ndarray
    loadings: np.ndarray
    scores: np.ndarray
    filled: np.ndarray
    first_rank: int

    @classmethod
    def of(cls, x: np.ndarray) -> Factors:
        """Fit (rows, columns) of standardised values, with NaN for any that is missing."""
        known = ~np.isnan(x)
        counts = known.sum(0).clip(1)
        means = np.nansum(x, 0) / counts
        centred = np.where(known, x - means, 0)
        variances = ((centred**2).sum(0) / counts).clip(LEAST_NOISE)
        noise = variances
        ranks = []
        for _ in range(ROUNDS):
            strengths, scores = _principal_components(centred / np.sqrt(noise))
            rank, level = _rank(strengths, *x.shape)
            ranks.append(rank)
            scores = scores[:, :rank]
            loadings = scores.T @ centred / len(x)
            loadings *= np.sqrt(1 - level / strengths[:rank])[:, None]
            centred = np.where(known, centred, scores @ loadings)
            noise = np.maximum(variances - (loadings**2).sum(0), LEAST_NOISE * variances)
            # Few rows leave each column's own estimate rough, so it leans on the others'.
            noise += np.median(noise) * 2 * (rank + 1) / counts
        return cls(means, noise, loadings, scores, centred + means, min(ranks[0], rank))

    @property
    def clear_rank(self) -> int:
        """How many factors come before the last cliff. Overlaps and skew add faint ones."""
        strengths = 1 + (self.loadings**2 / self.noise).sum(1)
        cliffs = np.flatnonzero(strengths[:-1] > CLIFF * strengths[1:]) + 1
        return int(cliffs[-1]) if len(cliffs) else len(strengths)

    def predicted(self, x: np.ndarray) -> np.ndarray:
        """Each cell's mean given the known cells of its row. NaN in ``x`` is what is not known."""
        known = ~np.isnan(x)
        weighted = self.loadings / self.noise
        pulls = np.where(known, x - self.means, 0) @ weighted.T
        # A row's missing cells are taken as a like share of all, which saves a solve for each.
        columns = known.any(0)
        shares = known.sum(1, keepdims=True) / max(columns.sum(), 1)
        strengths, axes = np.linalg.eigh((weighted * columns) @ self.loadings.T)
        return self.means + (pulls @ axes / (1 + shares * strengths)) @ axes.T @ self.loadings


def _principal_components(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every principal variance of centred rows, largest first, and the first few scores."""
    rows, columns = x.shape
    values, vectors = np.linalg.eigh(x @ x.T if rows < columns else x.T @ x)
    values, vectors = values[::-1].clip(1e-9), vectors[:, : -MOST_FACTORS - 1 : -1]
    scores = vectors if rows < columns else x @ vectors / np.sqrt(values[:MOST_FACTORS])
    return values / rows, scores * np.sqrt(rows)


def _rank(strengths: np.ndarray, rows: int, columns: int) -> tuple[int, float]:
    """How many principal variances pass the Marchenko–Pastur edge of the rest, and that noise."""
    level = 1.0
    for rank in range(most := max(min(MOST_FACTORS, columns - 1, rows // 2), 0)):
        level = strengths[rank + 1 :].sum() / (columns - rank - 1) * rows / max(rows - rank - 2, 1)
        if strengths[rank] < MARGIN * level * (1 + np.sqrt(columns / rows)) ** 2:
            return rank, level
    return most, level
