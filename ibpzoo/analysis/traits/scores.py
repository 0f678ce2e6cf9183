"""Each row's scores on the traits, with their standard errors."""

from __future__ import annotations

from typing import cast

import numpy as np

from ibpzoo.analysis.loadings import Rotated, Shares
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.data.new_data import RowData
from ibpzoo.sampler.run import Sampled

DRAWS = 16
"""How many posterior draws the scores are averaged over. Under each a row makes several sweeps."""

LARGE_TABLE = 10**5, 4
"""The fit of more cells than the first number has draws so alike that the second is enough."""

LEAST_UNIQUENESS = 0.005
"""No column is taken to have less unique variance than this, or it would decide a score alone."""

FURTHEST = 5.0
"""Under heavy tails, a cell counts as no more than this many standard deviations from its mean."""


def rotated_scores(run: Sampled, shares: Shares, data: RowData) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean and standard deviation of rows' standardised scores on rotated traits.

    These are regression scores (Thomson, 1934) of the latent values, which the whole model draws.
    So a coarse answer, or a missing one, widens the error.

    Args:
        shares: the rotated traits, and each pixel's standard deviation.
        data: the rows.

    Returns:
        Two arrays of shape (rows, traits).
    """
    traits = cast(Rotated, shares.rotated)
    weighted = traits.loadings / (1 - traits.communalities).clip(LEAST_UNIQUENESS)
    covariance = np.linalg.inv(np.linalg.inv(traits.correlations) + weighted @ traits.loadings.T)
    explainer = run.engine.explainer(run)
    is_large = run.rows * run.item[0] > LARGE_TABLE[0]
    picks = explainer.posterior.spread(LARGE_TABLE[1] if is_large else DRAWS)
    furthest = FURTHEST if run.model.heavy_tails else np.inf
    means, variances = np.zeros((2, len(data.values), len(covariance)))
    order = np.argsort(np.isnan(data.flat).any(1), kind="stable")  # complete batches are quicker
    for batch in explainer.batches(data.only(order)):
        latent = np.concatenate([drawn for _, drawn, _ in explainer.explanations(batch, picks)])
        scores = (latent / shares.spread).clip(-furthest, furthest) @ (covariance @ weighted).T
        means[order[batch.rows]] = scores.mean(0)
        variances[order[batch.rows]] = scores.var(0)
    return means, np.sqrt(variances + np.diag(covariance))


def amplitude_errors(run: Sampled, found: Relabelled, data: RowData) -> np.ndarray:
    """The posterior standard deviation of rows' loads of the sampler's own reported features.

    A load is presence times amplitude. The result is (rows, features).
    """
    explainer = run.engine.explainer(run)
    picks = explainer.posterior.spread(DRAWS, np.flatnonzero(found.agrees))
    means, squares = np.zeros((2, len(data.values), len(found.features)))
    for batch in explainer.batches(data):
        for pick, _, (loads, load_squares) in explainer.explanations(batch, picks):
            column, k, flipped = explainer.posterior.features_in(pick, found)
            means[batch.rows, k] += loads[:, column] * np.where(flipped, -1, 1) / len(picks)
            squares[batch.rows, k] += load_squares[:, column] / len(picks)
    return np.sqrt((squares - means**2).clip(0))
