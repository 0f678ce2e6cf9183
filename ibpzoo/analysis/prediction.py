"""What a fit says about rows, new or not: their likelihood, their codes and their missing values.

With ``scoring``, this drives every model's predictions. It chooses the posterior draws and averages
over them, and the engine's ``Explainer`` does the work under each. How much is done for a row
depends on it and on the fit, and never on the rows that come with it.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ibpzoo.analysis.explainer import LEAST_STICK, Batch, Memoryless
from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.analysis.settling import AIM, settled_means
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
    chains = np.flatnonzero(found.agrees)
    shape = len(data.values), len(found.features)

    def estimates(batch: Batch, picks: list[Pick]) -> Iterator[np.ndarray]:
        for pick, means, if_flipped in explainer.codes(batch, picks, amplitudes):
            column, k, flipped = explainer.posterior.features_in(pick, found)
            codes = np.zeros((shape[1], means.shape[1]))
            codes[k] = np.where(flipped[:, None], if_flipped[column], means[column])
            yield codes[:, : batch.real].T

    if isinstance(explainer, Memoryless):
        picks = explainer.posterior.ever_finer(explainer.code_draws, chains)
        return settled_means(explainer, data, picks, estimates, np.full(shape, AIM))
    picks = explainer.posterior.spread(explainer.code_draws, chains)
    codes = np.zeros(shape)
    for batch in explainer.batches(data):
        for count, estimate in enumerate(estimates(batch, picks), 1):
            codes[batch.rows] += (estimate - codes[batch.rows]) / count
    return codes


def best_guesses(run: Sampled, data: RowData) -> np.ndarray:
    """Return the best guess at each missing cell, as (rows, cells), from all the chains' draws."""
    explainer = run.engine.explainer(run)
    if isinstance(explainer, Memoryless):
        picks = explainer.posterior.ever_finer(explainer.guess_draws)
        aims = np.where(np.isnan(data.flat), AIM * explainer.cell_scales, np.inf)
        return settled_means(explainer, data, picks, explainer.each_mean, aims)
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
