"""Rows' log predictive probabilities, each refined until its Monte Carlo error is small.

A row's probability is a mean over posterior draws: Equation 9 of Austerweil and Griffiths (2010).
How many draws a row gets depends on that row and on the fit, and never on the rows that come with
it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ibpzoo.analysis.explainer import Estimator
from ibpzoo.analysis.posterior_draws import Pick, PosteriorDraws
from ibpzoo.data.new_data import RowData
from ibpzoo.sampler.run import Sampled
from ibpzoo.sampler.schedule import FEW_ROWS

FIRST_DRAWS = 32
"""Every row gets this many draws, or an estimator's usual number if that is fewer."""

AIM = 0.02
"""Up to an estimator's usual number of draws, a row gets more until its error is this small."""

TOLERANCE = 0.1
"""A row with a larger error, in nats, gets a better estimator, or more than the usual draws."""

MOST_EFFORT = 4
"""No row gets more than this many times an estimator's usual number of draws."""

MOST_USUAL = 128
"""A fit to many rows, whose draws are much alike, has no more usual draws than this."""

BATCHES = 8
"""The draws are cut into this many batches, whose spread gives the error."""

UNEVEN = 4
"""The draws' weights are uneven if there are this many draws for each effective one."""

MOST_EXTRAPOLATION = 10
"""More draws are expected to add at most this many times what a score gained over one batch."""

ROWS_AT_ONCE = 4096
"""Every draw's estimate is held for at most this many rows."""


class Scores(NamedTuple):
    """Some rows' log predictive densities, and the Monte Carlo error of each, both in nats."""

    values: np.ndarray
    errors: np.ndarray


def score(run: Sampled, data: RowData, training: np.ndarray | None) -> Scores:
    """Return the log posterior predictive density of each row of ``data``, with its error.

    ``training`` is the dense training data, or None if the fit lacks it. With it, the features'
    values can be summed out, and need not be sampled.
    """
    explainer = run.engine.explainer(run)
    estimators = explainer.estimators(training)
    count = len(data.values)
    scores = Scores(np.zeros(count), np.zeros(count))
    for start in range(0, count, ROWS_AT_ONCE):
        rows = np.arange(start, min(start + ROWS_AT_ONCE, count))
        for estimator in estimators:
            is_last = estimator is estimators[-1]
            rows = _refine(scores, estimator, explainer.posterior, data, rows, is_last)
    return scores


def _refine(
    scores: Scores,
    estimator: Estimator,
    posterior: PosteriorDraws,
    data: RowData,
    rows: np.ndarray,
    is_last: bool,
) -> np.ndarray:
    """Score some rows by one estimator, doubling the draws of those whose error is still large.

    Args:
        scores: the results for all the rows of ``data``, which are written in place.
        rows: the positions of the rows to score.
        is_last: whether there is no better estimator to pass a row on to.

    Returns:
        The positions of the rows that are passed on.
    """
    usual = estimator.usual_draws
    if posterior.run.rows > FEW_ROWS:
        usual = min(usual, MOST_USUAL)
    order = posterior.ever_finer(MOST_EFFORT * usual)
    chains = posterior.run.chains
    goal = chains * math.ceil(min(FIRST_DRAWS, usual) / chains)
    by_draw = np.empty((0, len(rows)))
    passed_on = rows[:0]
    while len(rows) and len(by_draw) < len(order):
        picks = sorted(order[len(by_draw) : goal], key=lambda pick: pick[::-1])
        order[len(by_draw) : goal] = picks  # in the order in which they were drawn
        more = np.empty((len(picks), len(rows)))
        chosen = data.only(rows)._replace(out_of=len(data.values))
        for i, at, log_probabilities in estimator.log_probabilities(chosen, picks):
            more[i, at] = log_probabilities
        by_draw = np.concatenate([by_draw, more])
        scores.values[rows], scores.errors[rows] = log_mean(by_draw, order[: len(by_draw)])

        errors = scores.errors[rows]
        goes_on = errors > (AIM if len(by_draw) < usual else TOLERANCE)
        if not is_last:
            passed_on = np.r_[passed_on, rows[errors > TOLERANCE]]
            goes_on &= errors <= TOLERANCE
        rows, by_draw, goal = rows[goes_on], by_draw[:, goes_on], 2 * goal
    return passed_on


def log_mean(by_draw: np.ndarray, picks: list[Pick]) -> Scores:
    """The log of each row's mean probability over posterior draws, and that estimate's error.

    The error has two parts. One is the standard error, by batch means if the draws are correlated.
    But where a few draws hold all the weight, that is near 1 however much has been missed. So the
    other part grows with how far the estimate lies above most of those from single batches. It is
    about what would be missed if the probabilities were log-normal.

    Args:
        by_draw: (draws, rows), each row's log probability under each draw.
        picks: those draws.
    """
    count = len(by_draw)
    estimates = logsumexp(by_draw, 0) - math.log(count)
    if count == 1:
        return Scores(estimates, np.full_like(estimates, np.nan))
    in_order = by_draw[sorted(range(count), key=picks.__getitem__)] - estimates
    ratios = np.exp(in_order)
    batches = min(BATCHES, count)
    batch_means = [batch.mean(0) for batch in np.array_split(ratios, batches)]
    variance = np.maximum(ratios.var(0, ddof=1) / count, np.var(batch_means, 0, ddof=1) / batches)
    # These batches each draw on every chain, or one chain in a poor mode would spoil its own.
    dealt = (in_order[first::batches] for first in range(batches))
    by_batch = [logsumexp(batch, 0) - math.log(len(batch)) for batch in dealt]
    shortfall = -np.quantile(by_batch, 0.25, axis=0)
    missed = shortfall.clip(0) * (1 + 0.6 * shortfall).clip(0, MOST_EXTRAPOLATION)
    is_uneven = (ratios**2).mean(0) > UNEVEN
    return Scores(estimates, np.sqrt(variance + is_uneven * missed**2))
