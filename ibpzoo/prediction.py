"""What a fit says about rows, new or not: their probability, their codes and their gaps.

How much work is done depends on the fit alone, and a row's random numbers on its values alone.
So a row's result does not depend on the rows that come with it.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .consensus import Consensus
from .givens import Givens, Pick
from .inference.exact_sum import log_probability
from .inference.new_rows import ANNEALING, Given, Means, average, explain, likeliest, replicate
from .inference.rows import tile_height
from .inference.state import Problem
from .run import Run

PARTICLES = 4

EXACT_CELLS = 2**23
"""A draw's sum is exact if its explanations, times the cells in a row, are at most this many."""

LEAST_STICK = 1e-3
"""In a log-likelihood, rows are taken to lack an unused column whose stick is lower."""

# The work allowed, in cells visited for each row, and the fewest draws whatever it costs.
EXACT_WORK, PARTICLE_WORK = 2**26, 2**24
LEAST_DRAWS, MOST_DRAWS, MOST_EXACT_DRAWS = 16, 256, 8192


class _Batch(NamedTuple):
    """Some rows, padded to a height that few batches differ in, so that little is compiled."""

    rows: slice
    real: int
    problem: Problem
    tickets: np.ndarray


def score(run: Run, x: np.ndarray) -> np.ndarray:
    """The log of each flat row's mean probability over draws: the paper's Equation 9."""
    givens = Givens(run)
    options, cheap = givens.placement.n_transforms + 1, _most_summed(givens)
    counts = givens.used.sum(-1)
    exact_work = x.shape[1] * float(options) ** np.minimum(counts, cheap) / EXACT_WORK
    work = np.where(counts <= cheap, exact_work, 1 / _affordable(givens)).mean()
    picks = givens.spread(int(np.clip(1 / work, LEAST_DRAWS, MOST_EXACT_DRAWS)))
    sums = np.full(len(x), -np.inf)
    for _, rows, new in _log_probabilities(givens, picks, x):
        sums[rows] = np.logaddexp(sums[rows], new)
    return sums - math.log(len(picks))


def log_likelihoods(givens: Givens, picks: list[Pick], x: np.ndarray) -> np.ndarray:
    """(picks, rows): log p(row | draw), with its z and r summed out in unused columns too."""
    each = np.empty((len(picks), len(x)))
    for i, rows, new in _log_probabilities(givens, picks, x, LEAST_STICK):
        given = givens.at(picks[i], LEAST_STICK)
        each[i, rows] = new + np.log1p(-np.exp(given.log_sticks[given.in_use :])).sum()
    return each


def replicates(givens: Givens, picks: list[Pick], x: np.ndarray) -> np.ndarray:
    """(picks, rows, cells): the flat training rows drawn again, each with its own z and r.

    Where the draws have not kept those, they are drawn given the row.
    """
    drawn = np.empty((len(picks), *x.shape), np.float32)
    for rows in _batches(givens, x):
        numbers = rows.rows.start + np.arange(len(rows.tickets))
        for i, pick in enumerate(picks):
            given, tickets = givens.at(pick), numbers.astype(np.uint32)
            if "Z" in givens.kept:
                at = numbers.clip(max=len(x) - 1)[:, None], givens.order(pick)
                z, r = (givens.kept.get(name, givens.kept["Z"])[pick][at].T for name in "ZR")
                r = r * givens.run.model.transformed
                sample = replicate(rows.problem, given, _seed(pick), tickets, z > 0, r)
            else:
                sample = _average(rows._replace(tickets=tickets), given, pick).sample
            drawn[i, rows.rows] = givens.cells(sample, rows.real)
    return drawn


def encode(run: Run, found: Consensus, x: np.ndarray) -> np.ndarray:
    """(rows, K): the probability that each flat row has each reported feature."""
    assert run.tallies is not None
    assert run.draws is not None
    givens, codes = Givens(run), np.zeros((len(x), len(found.features)))
    picks = givens.spread(_affordable(givens), np.flatnonzero(found.agrees))
    sweeps, since = run.kept_sweeps, np.asarray(run.tallies.since)
    for rows in _batches(givens, x):
        for pick in picks:
            slots, order = found.slots[pick.chain], givens.order(pick)
            current = (slots >= 0) & (since[pick.chain, slots] <= sweeps[pick.draw])
            column, k = np.nonzero((givens.kept["slot"][pick][order, None] == slots) & current)
            own = np.asarray(_average(rows, givens.at(pick), pick).codes)[column, : rows.real].T
            flipped = givens.kept["flip"][pick][order[column]] != (found.signs[pick.chain, k] < 0)
            codes[rows.rows, k] += np.where(flipped, 1 - own, own)
    return codes / len(picks)


def expected(run: Run, x: np.ndarray) -> np.ndarray:
    """The posterior mean of every cell of each flat row, over all the chains."""
    givens, sums = Givens(run), np.zeros(x.shape)
    picks = givens.spread(_affordable(givens))
    for rows in _batches(givens, x):
        for pick in picks:
            sums[rows.rows] += givens.cells(_average(rows, givens.at(pick), pick).x, rows.real)
    return sums / len(picks)


def copies(run: Run, x: np.ndarray, count: int) -> np.ndarray:
    """(count, rows, cells): draws of every cell, each copy under its own draw of the features."""
    givens, drawn = Givens(run), np.empty((count, *x.shape))
    picks = givens.spread(count)
    for rows in _batches(givens, x):
        numbers = rows.rows.start + np.arange(len(rows.tickets))
        for copy in range(count):
            # Equal rows must get different values here, so their tickets are their places.
            own = rows._replace(tickets=(numbers + copy * len(x)).astype(np.uint32))
            pick = picks[copy % len(picks)]
            sample = _average(own, givens.at(pick), pick).sample
            drawn[copy, rows.rows] = givens.cells(sample, rows.real)
    return drawn


def best_explanations(run: Run, found: Consensus, x: np.ndarray) -> tuple[np.ndarray, ...]:
    """Given the reported features, each (rows, K): the codes, and the likeliest z and r."""
    givens, size, pick = Givens(run), len(found.features), Pick(0, 0)
    given, parts = givens.reported(found), []
    for rows in _batches(givens, x, particles=2 * PARTICLES):
        particles = explain(rows.problem, given, _seed(pick), rows.tickets, 2 * PARTICLES)
        codes = average(rows.problem, given, _seed(pick), rows.tickets, particles).codes
        all_three = codes, *likeliest(rows.problem, given, particles)
        parts.append([np.asarray(a)[:size, : rows.real].T for a in all_three])
    return tuple(np.concatenate(arrays) for arrays in zip(*parts, strict=True))


def tickets_of(x: np.ndarray) -> np.ndarray:
    """A number for each flat row that depends on its values alone, to seed its random choices."""
    plain = (np.where(np.isnan(row), np.inf, row.astype(np.float64) + 0.0) for row in x)
    return np.array([zlib.crc32(row.tobytes()) for row in plain], np.uint32)


def _log_probabilities(
    givens: Givens, picks: list[Pick], x: np.ndarray, least_stick: float = 1
) -> Iterator[tuple[int, slice, np.ndarray]]:
    """A pick's number, some rows, and their log probabilities under it in the user's units."""
    options, cheap = givens.placement.n_transforms + 1, _most_summed(givens)
    counts = np.array([givens.counted(pick, least_stick) for pick in picks])
    # Features that never move overlap most, so their rows have the most modes to miss.
    particles = PARTICLES * (3 if options == 2 else 1)
    stretch = (~np.isnan(x) * np.log(givens.scale)).sum(1)

    def summed(rows: _Batch, given: Given, pick: Pick) -> np.ndarray:
        return np.asarray(log_probability(rows.problem, given), float)

    def estimated(rows: _Batch, given: Given, pick: Pick) -> np.ndarray:
        found = explain(rows.problem, given, _seed(pick), rows.tickets, particles)
        return np.logaddexp.reduce(np.asarray(found.log_weights, float)) - math.log(particles)

    for method, chosen, batches in (
        (summed, counts <= cheap, _batches(givens, x, 8 * tile_height(givens.padded))),
        (estimated, counts > cheap, _batches(givens, x, particles=particles)),
    ):
        for rows in batches if chosen.any() else ():
            for i in np.flatnonzero(chosen).tolist():
                new = method(rows, givens.at(picks[i], least_stick), picks[i])
                yield i, rows.rows, new[: rows.real] - stretch[rows.rows]


def _most_summed(givens: Givens) -> int:
    """With up to this many columns, the sum over a row's explanations is exact."""
    options, pixels = givens.placement.n_transforms + 1, givens.pixels
    return max(int(math.log(EXACT_CELLS / pixels, options) + 1e-9), 0) * givens.linear


def _affordable(givens: Givens) -> int:
    """How many draws to explain each row under."""
    cells = givens.pixels * max(givens.used.sum(-1).mean(), 1)
    cost = givens.run.model.cell_cost(givens.run.axes.shape[1:])
    work = PARTICLES * (ANNEALING + PARTICLES) * cells * cost
    return int(np.clip(PARTICLE_WORK / work, LEAST_DRAWS, MOST_DRAWS))


def _batches(
    givens: Givens, x: np.ndarray, most: int | None = None, particles: int = PARTICLES
) -> Iterator[_Batch]:
    most = most or max(
        tile_height(givens.padded * givens.placement.chances.n_poses) // particles, 1
    )
    height, gaps = min(most, 4 ** math.ceil(math.log(max(len(x), 1), 4))), bool(np.isnan(x).any())
    for start in range(0, len(x), height):
        rows = x[start : start + height].astype(np.float64)
        padded = np.pad(rows, [(0, height - len(rows)), (0, 0)], mode="edge")
        problem = givens.problem(padded, gaps)
        yield _Batch(slice(start, start + height), len(rows), problem, tickets_of(padded))


def _seed(pick: Pick) -> np.ndarray:
    return np.array(pick, np.uint32)


def _average(rows: _Batch, given: Given, pick: Pick) -> Means:
    found = explain(rows.problem, given, _seed(pick), rows.tickets, PARTICLES)
    return average(rows.problem, given, _seed(pick), rows.tickets, found)
