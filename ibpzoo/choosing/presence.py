"""The pilot for features that a row has or lacks: a mean-field fit of a linear-Gaussian IBP."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import expit, xlogy

from ibpzoo.choosing.factors import LEAST_NOISE, Factors

STARTS = 2
"""How many random starts are fitted at each rank. The best by its variational bound is kept."""

ROTATION_STEPS = 25
"""Fixed-point steps of the independent component analysis that starts a fit."""

ROUNDS = 10
"""Rounds of variational EM in a fit."""

PASSES = 4
"""How many times each feature is visited in explaining a new row."""


class Presence(NamedTuple):
    """Binary features that add up.

    Attributes:
        offset, noise: what the features add to in each column, and the variance that they leave.
        features: (features, columns).
        shares: the share of the rows that has each feature.
        bound: the variational lower bound on the training rows' log probability.
    """

    offset: np.ndarray
    noise: np.ndarray
    features: np.ndarray
    shares: np.ndarray
    bound: float

    @classmethod
    def of(cls, factors: Factors, rng: np.random.Generator) -> Presence:
        """Fit the rows that ``factors`` were fitted to, at three guesses of their rank."""
        ranks = [len(factors.loadings), factors.clear_rank, factors.first_rank or 1] * STARTS
        starts = (_thresholded(factors.scores[:, :rank], rng) for rank in ranks)
        fits = (_fitted(factors.filled, z) for z in starts)
        return max(fits, key=lambda fit: fit.bound)

    def codes(self, x: np.ndarray) -> np.ndarray:
        """(rows, features): the chance that each row has each, given its cells that are not NaN."""
        known = ~np.isnan(x)
        columns = known.any(0)
        weighted = self.features / self.noise * columns
        gram = weighted @ self.features.T
        prior = np.diag(1 / (self.shares * (1 - self.shares)))
        usual = self.offset + self.shares @ self.features
        pulls = np.where(known, x - usual, 0) @ weighted.T
        z = (self.shares + np.linalg.solve(gram + prior, pulls.T).T).clip(0, 1)
        for _ in range(PASSES):
            filled = np.where(known, x - self.offset, z @ self.features)
            _update(z, filled @ weighted.T, gram, self.shares)
        return z

    def predicted(self, x: np.ndarray) -> np.ndarray:
        """Each cell's mean given the known cells of its row. NaN in ``x`` is what is not known."""
        return self.offset + self.codes(x) @ self.features


def independent_components(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rotate white (rows, factors) scores until each is as far from normal as it can be."""
    rotation = np.linalg.qr(rng.normal(size=(scores.shape[1],) * 2))[0]
    for _ in range(ROTATION_STEPS):
        y = scores @ rotation
        squares = y * y
        skew, kurtosis = (squares * y).mean(0), (squares * squares).mean(0) - 3
        left, _, right = np.linalg.svd(
            scores.T @ (3 * skew * squares + kurtosis * y * (squares - 3))
        )
        rotation = left @ right
    return scores @ rotation


def _thresholded(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A first Z. A standardised variable with two values has its midpoint at half its skewness."""
    y = independent_components(scores, rng)
    return 1.0 * (y > (y**3).mean(0) / 2)


def _fitted(x: np.ndarray, z: np.ndarray) -> Presence:
    """Fit complete rows by variational EM, from (rows, features) of 0 and 1."""
    rows = len(x)
    means, variances = x.mean(0), x.var(0)
    for _ in range(ROUNDS):
        shares = (z.sum(0) + 0.5) / (rows + 1)
        centred = z - z.mean(0)
        products = centred.T @ x
        features = np.linalg.solve(
            centred.T @ centred + np.diag((z - z * z).sum(0) + 0.1), products
        )
        offset = means - z.mean(0) @ features
        noise = (variances - (features * products).sum(0) / rows).clip(LEAST_NOISE)
        weighted = features / noise
        _update(z, (x - offset) @ weighted.T, weighted @ features.T, shares)
    prior = xlogy(z, shares) + xlogy(1 - z, 1 - shares)
    entropy = -xlogy(z, z) - xlogy(1 - z, 1 - z)
    bound = (prior + entropy).sum() - rows * np.log(noise).sum() / 2
    bound -= features.size * np.log(rows) / 4  # roughly what the features' values cost
    return Presence(offset, noise, features, shares, float(bound))


def _update(z: np.ndarray, pulls: np.ndarray, gram: np.ndarray, shares: np.ndarray) -> None:
    """Set each feature's chances to their mean-field values in turn, in place.

    ``pulls`` are the rows' products with the features, and ``gram`` those of the features with each
    other, both weighted by the noise's precision.
    """
    odds = pulls + np.log(shares / (1 - shares)) - np.diag(gram) / 2
    coupling = gram - np.diag(np.diag(gram))
    for k in range(len(gram)):
        z[:, k] = expit(odds[:, k] - z @ coupling[k])
