"""The level of each new recording, which need not be that of the training data.

With repeats all the pixels share one offset. Left at its training value, it would turn a constant
that was added to a recording into occurrences from end to end.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.occurrences import new_rows
from ibpzoo.inference.occurrences.rates import Rate

NEGLIGIBLE = 0.1
"""A row keeps the training level if its own is within this many noise deviations, plus chance."""

REFINEMENTS = 2
"""How many times a row's level is corrected by the residuals of its likeliest explanation."""


def shifts_for(
    problem: Problem, given: PosteriorDraw, row_seeds: np.ndarray, rounds: int
) -> np.ndarray:
    """Estimate how far each row's level is above the fit's offset, as (rows, pixels).

    The shifts are in the kernels' units. The first guess is the row's median, and the residuals of
    its likeliest explanation refine it. A row is shifted only if that explains it better, with each
    occurrence paying for its place.

    Args:
        problem: the model, with one tile of rows.
        given: the posterior draw whose features explain the rows.
        row_seeds: the rows' random seeds.
        rounds: how many rounds to search for a likeliest explanation.
    """
    data = problem.data
    channels = np.size(given.offset)
    noise = float(given.params["noise"])
    x = np.asarray(data.x)
    missing = np.zeros(x.shape, bool) if data.observed is None else ~np.asarray(data.observed)
    counts = (~missing).reshape(len(x), -1, channels).sum(1)

    def levels(residuals: np.ndarray) -> np.ndarray:
        by_channel = np.ma.masked_array(residuals, missing).reshape(len(x), -1, channels)
        return np.ma.median(by_channel, 1).filled(0).astype(np.float32)

    def matters(shifts: np.ndarray) -> np.ndarray:
        return (np.abs(shifts) > noise * (NEGLIGIBLE + 4 / np.sqrt(counts.clip(1)))).any(1)

    def over_pixels(shifts: np.ndarray) -> np.ndarray:
        return np.tile(shifts, x.shape[1] // channels)

    def explained(shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals of the shifted rows' likeliest explanations, and what each costs."""
        levelled = shifted(problem, over_pixels(shifts))
        occurrences = new_rows.likeliest(levelled, given, np.zeros(2, np.uint32), row_seeds, rounds)
        residuals = np.where(
            missing, 0, levelled.data.x - np.asarray(new_rows.mean(levelled, given, occurrences))
        )
        owners = np.asarray(occurrences.owners)
        log_odds = np.log(given.of(Rate).rate) + given.log_sticks[owners - 1]
        return residuals, (residuals**2).sum(1) / noise**2 / 2 - (log_odds * (owners > 0)).sum(0)

    shifts = levels(x - np.tile(given.offset, x.shape[1] // channels))
    suspected = matters(shifts)
    if not suspected.any():
        return np.zeros(x.shape, np.float32)
    for _ in range(REFINEMENTS):
        residuals, cost = explained(shifts)
        shifts = shifts + levels(residuals)
    better = cost + np.log(counts.clip(1)).sum(1) < explained(0 * shifts)[1]
    return over_pixels(shifts * (suspected & matters(shifts) & better)[:, None])


def shifted(problem: Problem, shifts: np.ndarray) -> Problem:
    """A problem of one tile, with ``shifts``, (rows, pixels), subtracted from its known cells."""
    data = problem.data
    x = np.where(True if data.observed is None else data.observed, data.x - shifts, np.float32(0))
    return problem._replace(data=dataclasses.replace(data, x=x))
