"""Features as factor analysis states them: loadings, and the variance that each explains."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Shares(NamedTuple):
    """The features as loadings, and their shares of the variance.

    They are the model's own, in which features are independent. For mixed data they are of the
    latent values."""

    spread: np.ndarray
    """(pixels,): the standard deviation of each, which a category's levels share."""
    sizes: np.ndarray
    """(features,): the standard deviation of z·w."""
    loadings: np.ndarray
    """(features, pixels): the values, times their size and over their spread."""
    explained: np.ndarray
    """(features,): the share of the variance, averaged over the table's columns."""

    def of(self, order: np.ndarray, signs: np.ndarray) -> Shares:
        """The shares of the features in ``order``, each first multiplied by its sign."""
        loadings = (self.loadings * signs[:, None])[order]
        return Shares(self.spread, self.sizes[order], loadings, self.explained[order])
