"""What a fit says about rows, new or not: their likelihood, their codes and their missing values.

With ``scoring``, this drives every model's predictions. It chooses the posterior draws and averages
over them, and the engine's ``Explainer`` does the work under each. How much is done depends on the
fit alone, so a row's result does not depend on the rows that come with it.
"""

from __future__ import annotations

import numpy as np

from ibpzoo.analysis.explainer import LEAST_STICK
from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.data.new_data import RowData
from ibpzoo.sampler.run import Sampled


def log_likelihoods(run: Sampled, picks: list[Pick], data: RowData) -> np.ndarray:
    """Return log p(row | draw) for each posterior draw in ``picks``, as (picks, rows).

    The features that a row has are summed out, including those that the draw leaves unused.
    """
    explainer = run.engine.explainer(run)
    results = np.empty((len(picks), len(data.values)))
    for i, rows, log_probabilities in explainer.log_probabilities(data, picks, LEAST_STICK):
        results[i, rows] = log_probabilities
    return results + np.array([explainer.log_lacking(pick) for pick in picks])[:, None]


def encode(run: Sampled, found: Relabelled, data: RowData, amplitudes: bool = False) -> np.ndarray:
    """(rows, K): the probability that each row has each reported feature.

    With ``amplitudes`` it is the mean of presence times amplitude, which is the same if the model
    has none.
    """
    explainer = run.engine.explainer(run)
    picks = explainer.posterior.spread(explainer.code_draws, np.flatnonzero(found.agrees))
    sums = np.zeros((len(data.values), len(found.features)))
    for batch in explainer.batches(data):
        estimates = 0
        for pick, means, if_flipped in explainer.codes(batch, picks, amplitudes):
            column, k, flipped = explainer.posterior.features_in(pick, found)
            chosen = np.where(flipped[:, None], if_flipped[column], means[column])
            sums[batch.rows, k] += chosen[:, : batch.real].T
            estimates += 1
        sums[batch.rows] /= estimates
    return sums


def best_guesses(run: Sampled, data: RowData) -> np.ndarray:
    """Return the best guess at each missing cell, as (rows, cells), from all the chains' draws."""
    explainer = run.engine.explainer(run)
    picks = explainer.posterior.spread(explainer.guess_draws)
    guesses = np.zeros(data.flat.shape)
    for batch in explainer.batches(data):
        guesses[batch.rows] = explainer.best_guesses(batch, picks)
    return guesses


def means(run: Sampled, picks: list[Pick], data: RowData) -> np.ndarray:
    """Return each missing cell's mean under the posterior draws ``picks``, as (rows, cells).

    It is a mean even in a column of levels.
    """
    explainer = run.engine.explainer(run)
    return np.concatenate([explainer.means(batch, picks) for batch in explainer.batches(data)])


def copies(run: Sampled, data: RowData, count: int) -> np.ndarray:
    """Draw the missing cells ``count`` times, as (count, rows, cells).

    Each copy is made under its own posterior draw, as far as the kept draws go.
    """
    explainer = run.engine.explainer(run)
    picks = explainer.posterior.spread(count)
    picks = [picks[copy % len(picks)] for copy in range(count)]
    drawn = np.empty((count, *data.flat.shape))
    for batch in explainer.batches(data):
        for copy, cells in enumerate(explainer.copies(batch, picks, len(data.values))):
            drawn[copy, batch.rows] = cells
    return drawn


def replicates(run: Sampled, picks: list[Pick], data: RowData) -> np.ndarray:
    """Draw the training rows again, noise included, under each posterior draw in ``picks``.

    The result is (picks, rows, cells).
    """
    explainer = run.engine.explainer(run)
    by_batch = (
        np.stack([*explainer.replicates(batch, picks, len(data.values))])
        for batch in explainer.batches(data)
    )
    return np.concatenate([*by_batch], 1)
