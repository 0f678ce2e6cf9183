"""Whether chains predict alike: each fills in the same hidden cells of some training rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from ibpzoo.analysis.posterior_draws import spread
from ibpzoo.analysis.residuals import Sample, corner, fences_of
from ibpzoo.sampler.run import Sampled

MOST_CELLS, MOST_ROWS, LEAST_ROWS = 2**17, 1024, 16
HIDDEN, DRAWS = 0.2, 4

WORSE, GAIN_LOST, TRIFLE = 0.1, 0.25, 0.005
"""A chain fails if its squared error is this much above the best chain's, or if it loses this share
of what that chain gains over the column means. This share of their error never matters."""


def predict_alike(run: Sampled, sample: Sample, predictions: Any) -> tuple[bool, str]:
    """Whether they do, and the figures in words. ``predictions`` is the model's module of them."""
    count = int(np.clip(MOST_CELLS // sample.x.shape[1], LEAST_ROWS, MOST_ROWS))
    x, (low, high) = sample.x[:: -(-len(sample.x) // count)], fences_of(run, sample.x)
    shape = x.shape
    if run.model.shares_offset:
        shape = (x := corner(run, x, MOST_CELLS // len(x))).shape
        x = x.reshape(len(x), -1)
    by_column = run.model.layout(run.axes.shape[1:]).by_column
    owners = run.likelihood.owners(x.shape[1])  # a category is hidden whole
    hidden = np.random.default_rng(0).random(x.shape)[:, owners] < HIDDEN
    judged = hidden & (low <= x) & (x <= high)
    if not judged.any():
        return False, "There are too few values to hide some, and compare the chains on those."
    tame = np.ma.masked_invalid(sample.x.clip(low, high))
    if run.model.shares_offset:  # a column is then no more than any other
        tame = tame.reshape(-1, *shape[3:] or [1])
    means, variances = (np.resize(a.filled(0), x.shape[1]) for a in (tame.mean(0), tame.var(0)))
    unit = variances if by_column and not run.likelihood.binary else variances.mean()

    def errors(guess: np.ndarray) -> np.ndarray:
        """Each row's share of the mean squared error, or with repeats each cell's."""
        each = np.where(judged & (unit > 0), guess - x, 0) ** 2 / np.where(unit > 0, unit, 1)
        return (each.ravel() if run.model.shares_offset else each.sum(1)) / judged.sum()

    given = np.where(hidden, np.nan, x).reshape(shape)
    picks = (spread(len(run.draws.numbers), DRAWS, own) for own in np.c_[: run.chains])
    each = [errors(predictions.expected(run, given, own)) for own in picks]
    totals, baseline = np.sum(each, 1), errors(means).sum() + 1e-12
    best, worst = totals.argmin(), totals.argmax()
    allowed = min(WORSE * totals[best], GAIN_LOST * (baseline - totals[best]))
    chance = 3 * np.sqrt(len(each[0]) * np.var(each[worst] - each[best]))
    passed = totals[worst] - totals[best] <= max(allowed, TRIFLE * baseline) + chance
    least, most = np.sqrt(totals[[best, worst]] / baseline)
    figures = (
        f"On {judged.sum():,} hidden values, the chains' errors are from {least:.1%} to {most:.1%} "
        "of those from guessing each column's mean."
    )
    lead = (
        "The chains predict alike."
        if passed
        else f"Chain {worst} predicts worse than chain {best}."
    )
    return bool(passed), f"{lead} {figures}"
