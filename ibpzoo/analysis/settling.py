"""Means over posterior draws, in which each row stops once its Monte Carlo error is small."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ibpzoo.analysis.explainer import Batch, Explainer
from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.data.new_data import RowData

FIRST_DRAWS = 16
"""Every row gets this many draws, or all that there are."""

GROWTH = 4
"""A row that needs more draws has their number multiplied by this."""

AIM = 0.01
"""A row has enough draws when none of its means has a larger standard error, in their own units."""

VALUES_AT_ONCE = 2**22
"""Running sums are held for about this many means at a time."""

Estimates = Callable[[Batch, list[Pick]], Iterator[np.ndarray]]
"""Yields (real rows, width) of estimates for a batch, under each of some draws."""


def settled_means(
    explainer: Explainer, data: RowData, picks: list[Pick], estimates: Estimates, aims: np.ndarray
) -> np.ndarray:
    """(rows, width): each row's mean of ``estimates``, over as many of the draws as it needs.

    That number depends on the row and the fit, and not on the other rows.

    Args:
        picks: all the draws that a row may get, with the first few evenly spaced.
        aims: (rows, width), the standard error that is small enough for each mean.
    """
    means = np.zeros(aims.shape)
    height = max(VALUES_AT_ONCE // max(aims.shape[1], 1), 1)
    for first in range(0, len(aims), height):
        rows = np.arange(first, min(first + height, len(aims)))
        block = data.only(rows)._replace(out_of=len(aims))
        means[rows] = _settled(explainer, block, picks, estimates, aims[rows])
    return means


def _settled(
    explainer: Explainer, data: RowData, picks: list[Pick], estimates: Estimates, aims: np.ndarray
) -> np.ndarray:
    """One block of rows' means, with more draws for those whose errors are above their aims."""
    sums, squares = np.zeros((2, *aims.shape))
    means = np.zeros(aims.shape)
    firsts = np.zeros(aims.shape)  # sums are taken about these, so that they keep their precision
    rows, done = np.arange(len(aims)), 0
    while len(rows) and done < len(picks):
        goal = min(max(FIRST_DRAWS, GROWTH * done), len(picks))
        for batch in explainer.batches(data.only(rows)._replace(out_of=data.out_of)):
            values = np.array([*estimates(batch, picks[done:goal])], float)
            batch_rows = rows[batch.rows]
            if not done:
                firsts[batch_rows] = values[0]
            values -= firsts[batch_rows]
            sums[batch_rows] += values.sum(0)
            squares[batch_rows] += (values**2).sum(0)
        means[rows] = firsts[rows] + sums[rows] / goal
        variances = (squares[rows] - sums[rows] ** 2 / goal) / max(goal - 1, 1)
        rows, done = rows[(variances / goal > aims[rows] ** 2).any(1)], goal
    return means
