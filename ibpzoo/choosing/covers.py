"""The pilot for 0/1 data whose features each switch some cells on: a noisy-OR by stochastic EM."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ibpzoo.choosing.contest import Contest, column_folds, row_folds, standardised
from ibpzoo.choosing.factors import Factors
from ibpzoo.choosing.presence import Presence

ROUNDS = 12
"""Rounds of a fit, each a Gibbs sweep over Z and three steps of EM."""

SWEEPS, SETTLING = 8, 2
"""A new row gets this many Gibbs sweeps, of which the first few are not averaged."""

LEAST_LEAK = 0.003
"""The least rate of ones that have no cause."""


class Covers(NamedTuple):
    """A noisy-OR, in which a cell is 0 with probability exp(-leak - z @ weights).

    Attributes:
        leak: (columns,).
        weights: (features, columns), none below 0.
        shares: the share of the rows that has each feature.
    """

    leak: np.ndarray
    weights: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, z: np.ndarray, rng: np.random.Generator) -> Covers:
        """Fit rows of 0, 1 and NaN, from a first guess at their (rows, features) of Z."""
        ones, known = np.float32(1) * (x == 1), np.float32(1) * ~np.isnan(x)
        design = np.c_[np.ones(len(z)), z].astype(np.float32)
        rates = np.full((design.shape[1], x.shape[1]), 0.1, np.float32)
        for _ in range(ROUNDS):
            for _ in range(3):
                rates *= design.T @ (ones / -np.expm1(-design @ rates)) / (design.T @ known + 0.5)
                rates = rates.clip(1e-6)
                rates[0] = rates[0].clip(LEAST_LEAK)
            fitted = cls(rates[0], rates[1:], (design[:, 1:].sum(0) + 0.5) / (len(z) + 1))
            fitted.sweep(x, design[:, 1:], rng)
        return fitted

    def sweep(self, x: np.ndarray, z: np.ndarray, rng: np.random.Generator) -> None:
        """Redraw each feature of Z in turn, in place, given the cells of ``x`` that are not NaN."""
        ones, zeros = np.float32(1) * (x == 1), np.float32(1) * (x == 0)
        rates = self.leak + z @ self.weights
        for k, weights in enumerate(self.weights):
            rates = np.maximum(rates - z[:, k, None] * weights, self.leak)
            gains = np.log((1 - np.exp(-rates - weights)) / (1 - np.exp(-rates)))
            odds = (ones * gains).sum(1) - zeros @ weights
            z[:, k] = rng.random(len(z)) < expit(
                odds + np.log(self.shares[k] / (1 - self.shares[k]))
            )
            rates += z[:, k, None] * weights

    def predicted(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The chance that each cell is 1, given the cells of its row that are not NaN."""
        z = np.zeros((len(x), len(self.weights)), np.float32)
        chances = []
        for _ in range(SWEEPS):
            self.sweep(x, z, rng)
            chances.append(-np.expm1(-self.leak - z @ self.weights))
        return np.mean(chances[SETTLING:], 0)


def with_covers(contest: Contest, x: np.ndarray) -> Contest:
    """A contest on the 0/1 table ``x``, with a noisy-OR's guesses as those of binary features."""
    rng = np.random.default_rng(0)
    values = standardised(x)
    guesses = []
    for is_held in row_folds(*x.shape):
        factors = Factors.of(values[~is_held])
        z = np.zeros((len(factors.filled), 0))
        if len(factors.loadings):
            linear = Presence.of(factors, rng)
            z = (linear.codes(factors.filled) > 0.5) ^ (linear.features.sum(1) < 0)
        covers = Covers.of(x[~is_held], z, rng)
        hidden = np.array([*column_folds(x.shape[1])])[:, None]
        given = np.where(hidden, np.nan, x[is_held])
        chances = covers.predicted(np.concatenate(given), rng).reshape(given.shape)
        guesses.append((chances * hidden).sum(0))
    return contest._replace(binary=(np.concatenate(guesses) - np.nanmean(x, 0)) / np.nanstd(x, 0))
