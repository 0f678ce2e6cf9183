"""Features as factor analysis states them: loadings, and the variance that each explains."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Shares(NamedTuple):
    """The features as loadings, and their shares of the variance.

    They are the model's own, in which features are independent. For mixed data they are of the
    latent values."""

    spread: np.ndarray
    """(pixels,): each pixel's standard deviation, which a category's levels share."""
    sizes: np.ndarray
    """(features,): the standard deviation of z·w."""
    loadings: np.ndarray
    """(features, pixels): the values, times their size and over their spread."""
    explained: np.ndarray
    """(features,): the share of the variance, averaged over the table's columns."""

    def of(self, order: np.ndarray, signs: np.ndarray) -> Shares:
        """Return the loadings and shares of only the features in ``order``, in that order.

        Each feature's loadings are first multiplied by its entry in ``signs``, which is 1 or -1.
        """
        loadings = (self.loadings * signs[:, None])[order]
        return Shares(self.spread, self.sizes[order], loadings, self.explained[order])
