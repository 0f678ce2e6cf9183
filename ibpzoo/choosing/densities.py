"""How probable held-out cells are as measurements, as ratings or skewed values, and as counts.

Each function gives a mean log probability for a cell, in the data's own units, so any two compare.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from ibpzoo.choosing.contest import Contest, column_folds, row_folds, standardised

KNOTS = np.array([0.01, 0.07, 0.25, 0.5, 0.75, 0.93, 0.99])
"""The quantiles at which a column's normal scores are tied to its values."""

TIED = 0.05
"""A value that fills this share of a column stands for an interval of normal scores."""

FACTORISING_STEPS = 60
"""Multiplicative updates in a non-negative factorisation, and half as many for a new row."""

SIZES = np.geomspace(0.5, 1000, 8)
"""The negative binomial's sizes that are tried."""


def as_measurements(x: np.ndarray, contest: Contest) -> float:
    """Under Gaussian noise. ``contest`` was held on the standardised values of ``x``."""
    low, high = ((edge - np.nanmean(x, 0)) / np.nanstd(x, 0) for edge in _intervals(x))
    return _between(low, high, contest)


def as_ranks(x: np.ndarray, design: np.ndarray | None) -> tuple[float, Contest]:
    """Under Gaussian noise behind a rising function of each column, as ``Mixed`` has.

    It also returns the contest that was held on the columns' normal scores, less what any
    covariates ``design`` explain.
    """
    low, high = _intervals(x)
    for column in range(x.shape[1]):
        knots, scores = _warp(low[:, column], high[:, column])
        for edge in low, high:
            edge[:, column] = np.interp(edge[:, column], knots, scores)
    # An end's interval is long, but most of its probability lies near the middle of the scale.
    latent = special.ndtri((special.ndtr(low) + special.ndtr(high)).clip(2e-6, 2 - 2e-6) / 2)
    contest = Contest.of(standardised(latent), design)
    # The knots were fitted to the held-out cells too, which flatters each by about a nat.
    return _between(low, high, contest) - len(KNOTS) / len(x), contest


def as_counts(x: np.ndarray, rank: int) -> float:
    """Under negative-binomial noise about a sum of ``rank`` non-negative parts."""
    rng = np.random.default_rng(0)
    held, means = [], []
    for is_held in row_folds(*x.shape):
        # Scaling down the largest rows keeps them from owning every part.
        training = x[~is_held] / np.sqrt(1 + np.nansum(x[~is_held], 1, keepdims=True))
        parts = _factorised(training, rng.gamma(2, size=(rank, x.shape[1])), True)[1]
        guess = np.zeros(x[is_held].shape)
        for is_hidden in column_folds(x.shape[1]):
            exposures = _factorised(x[is_held][:, ~is_hidden], parts[:, ~is_hidden], False)[0]
            guess[:, is_hidden] = exposures @ parts[:, is_hidden]
        held.append(x[is_held])
        means.append(guess + 0.02 * np.nanmean(x, 0).clip(max=1))
    counts, mean = np.concatenate(held), np.concatenate(means)
    return max(float(np.nanmean(_negative_binomial(counts, mean, size))) for size in SIZES)


def _intervals(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the interval that each cell stands for, at its column's resolution."""
    steps = np.diff(np.sort(x, 0), axis=0)
    half = np.maximum(np.where(steps > 0, steps, np.inf).min(0) / 2, 1e-3 * np.nanstd(x, 0))
    half = np.where((x % 1 > 0).any(0), half, 0.5)
    return x - half, x + half


def _warp(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The knots and normal scores of a rising function, from the ends of one column's cells."""
    low, high = np.sort(low[~np.isnan(low)]), np.sort(high[~np.isnan(high)])
    places = (KNOTS * len(low)).astype(int)
    ties = np.searchsorted(low, low[places], "right") - np.searchsorted(low, low[places])
    knots = np.unique(np.r_[low[0], high[places], low[places][ties > TIED * len(low)], high[-1]])
    below = np.searchsorted((low + high) / 2, knots) + np.linspace(0.25, 0.75, len(knots))
    return knots, special.ndtri(below / (len(low) + 1))


def _between(low: np.ndarray, high: np.ndarray, contest: Contest) -> float:
    """The mean log probability of some intervals, under normals about the better pilot's means."""
    means = contest.binary if contest.binary_lead > 0 else contest.graded
    deviations = np.sqrt(contest.variances(means))
    low, high = (
        (edge[contest.rows] - contest.explained - means) / deviations for edge in (low, high)
    )
    # In the upper tail both probabilities would round to 1.
    low, high = np.where(low > 0, [-high, -low], [low, high])
    return float(np.nanmean(np.log((special.ndtr(high) - special.ndtr(low)).clip(1e-12))))


def _factorised(x: np.ndarray, parts: np.ndarray, learns: bool) -> tuple[np.ndarray, np.ndarray]:
    """Rows' exposures and the parts, by Lee and Seung's updates. Parts change if it learns."""
    known = np.float32(1) * ~np.isnan(x)
    x, parts = np.nan_to_num(x).astype(np.float32), parts.astype(np.float32)
    exposures = np.ones((len(x), len(parts)), np.float32)
    for _ in range(FACTORISING_STEPS if learns else FACTORISING_STEPS // 2):
        exposures *= (x / (exposures @ parts + 1e-9)) @ parts.T / (known @ parts.T + 1e-9)
        exposures += 1e-9  # or it would sink into numbers that are slow to work with
        if learns:
            parts *= exposures.T @ (x / (exposures @ parts + 1e-9)) / (exposures.T @ known + 1e-9)
            parts += 1e-9
    return exposures, parts


def _negative_binomial(counts: np.ndarray, mean: np.ndarray, size: float) -> np.ndarray:
    """The log probability of each count, no lower than that of a cell under the other models."""
    ways = special.gammaln(counts + size) - special.gammaln(size) - special.gammaln(counts + 1)
    logs = ways - size * np.log1p(mean / size) - counts * np.log1p(size / mean)
    return logs.clip(np.log(1e-12))
