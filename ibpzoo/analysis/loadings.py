"""Features as factor analysis states them: loadings, and the variance that each explains."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Rotated(NamedTuple):
    """Correlated factors.

    Attributes:
        loadings: (..., factors, pixels), the pattern: each column's regression on the factors.
        correlations: (..., factors, factors).
    """

    loadings: np.ndarray
    correlations: np.ndarray

    @property
    def variances(self) -> np.ndarray:
        """(..., factors): each factor's part of the columns' total variance. The parts add up."""
        return (self.loadings * (self.correlations @ self.loadings)).sum(-1)

    @property
    def communalities(self) -> np.ndarray:
        """(..., pixels): the share of each column's variance that the factors explain."""
        return (self.loadings * (self.correlations @ self.loadings)).sum(-2)

    def arranged(self) -> Rotated:
        """The factors in order of variance, each turned so that its largest loading is positive."""
        order = np.argsort(-self.variances, kind="stable")
        signs = np.where(self.loadings.max(1) < -self.loadings.min(1), -1, 1)[order]
        correlations = self.correlations[np.ix_(order, order)] * np.outer(signs, signs)
        return Rotated(self.loadings[order] * signs[:, None], correlations)


class Shares(NamedTuple):
    """The features as loadings, and their shares of the variance.

    For mixed data they are of the latent values.
    """

    spread: np.ndarray
    """(pixels,): each pixel's standard deviation, which a category's levels share."""
    sizes: np.ndarray
    """(features,): the standard deviation of z·w."""
    loadings: np.ndarray
    """(features, pixels): the values, times their size and over their spread."""
    explained: np.ndarray
    """(features,): the share of the variance, averaged over the table's columns."""
    rotated: Rotated | None = None
    """The features with their correlations, if they are rotated factors and not the sampler's."""

    def of(self, order: np.ndarray, signs: np.ndarray) -> Shares:
        """Return the loadings and shares of only the features in ``order``, in that order.

        Each feature's loadings are first multiplied by its entry in ``signs``, which is 1 or -1.
        """
        loadings = (self.loadings * signs[:, None])[order]
        return Shares(self.spread, self.sizes[order], loadings, self.explained[order])
