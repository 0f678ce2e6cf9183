"""The linear-Gaussian IBP's prediction given Z, with every feature and the offset summed out.

Each column of the data is then a Bayesian linear regression on Z, so a new row with the features z
is normal. This runs on the host, in float64.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp

CELLS_AT_ONCE = 2**20
"""How many explanations, times the cells in a row, are worked on together."""


class Regression:
    """The posterior of the features and the offset, given the training rows' Z.

    Args:
        x: (rows, pixels), the standardised training data, with nothing missing.
        z: (rows, features), which features each of its rows has.
        noise, feature_scale: the standard deviations, for all pixels or for each.
        offset_scale: that of the offset's prior, which is 0 if there is no offset.
    """

    def __init__(
        self,
        x: np.ndarray,
        z: np.ndarray,
        noise: np.ndarray,
        feature_scale: np.ndarray,
        offset_scale: np.ndarray,
    ) -> None:
        self.noise_variance = np.broadcast_to(np.asarray(noise, float) ** 2, x.shape[1])
        precision = 1 / self.noise_variance
        # Along the eigenvectors of ZᵀZ, the features are independent given the offset.
        eigenvalues, self._axes = np.linalg.eigh(z.T @ z)
        turned = z @ self._axes
        prior = np.asarray(feature_scale, float) ** -2
        self._variances = 1 / (eigenvalues.clip(0)[:, None] * precision + prior)
        counts = turned.sum(0)[:, None]
        self._per_offset = self._variances * precision * counts
        without_offset = self._variances * precision * (turned.T @ x)

        prior_variance = np.asarray(offset_scale, float) ** 2
        information = precision * (len(x) - (counts * self._per_offset).sum(0)).clip(0)
        self._offset_variance = prior_variance / (1 + prior_variance * information)
        pull = precision * (x.sum(0) - (counts * without_offset).sum(0))
        self.offset = self._offset_variance * pull
        """(pixels,): the offset's posterior mean."""
        self.features = self._axes @ (without_offset - self._per_offset * self.offset)
        """(features, pixels): their posterior means."""

    def predicted(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance, (..., pixels), of rows with the features z, (..., features)."""
        turned = z @ self._axes
        variance = self.noise_variance + turned**2 @ self._variances
        variance += (1 - turned @ self._per_offset) ** 2 * self._offset_variance
        return self.offset + z @ self.features, variance

    def log_probability(self, x: np.ndarray, log_sticks: np.ndarray) -> np.ndarray:
        """Each new row's exact log density, summed over every set of features that it could have.

        ``x`` is (rows, pixels), standardised and with NaN for what is missing.
        """
        observed, filled = 1.0 * ~np.isnan(x), np.nan_to_num(x)
        total = np.full(len(x), -np.inf)
        for z in _every_set(len(log_sticks), CELLS_AT_ONCE // max(x.shape)):
            mean, variance = self.predicted(z)
            squares = filled**2 @ (1 / variance).T - 2 * filled @ (mean / variance).T
            squares += observed @ (mean**2 / variance + np.log(math.tau * variance)).T
            prior = z @ log_sticks + (1 - z) @ np.log(-np.expm1(log_sticks))
            total = np.logaddexp(total, logsumexp(prior - squares / 2, 1))
        return total

    def log_reweighting(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        """How much likelier some explanations make each row than they do under the mean features.

        ``x`` is (rows, pixels), with NaN for what is missing, and ``z`` is (particles, rows,
        features). The result is (particles, rows).
        """
        mean, variance = self.predicted(z)
        widening = variance / self.noise_variance
        return np.nansum((x - mean) ** 2 * (widening - 1) / variance - np.log(widening), -1) / 2


def _every_set(features: int, at_once: int) -> Iterator[np.ndarray]:
    """Yield every set of so many features as 0s and 1s, in arrays of up to ``at_once`` rows."""
    for start in range(0, 2**features, max(at_once, 1)):
        numbers = np.arange(start, min(start + max(at_once, 1), 2**features))
        yield 1.0 * (numbers[:, None] >> np.arange(features) & 1)
