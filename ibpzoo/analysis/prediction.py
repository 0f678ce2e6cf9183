"""What a fit says about rows, new or not: their probability, their codes and their missing values.

How much work is done depends on the fit alone, and a row's random numbers on its values alone.
So a row's result does not depend on the rows that come with it.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import softmax

from ibpzoo.analysis.posterior_draws import Pick, PosteriorDraws
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.inference.data.rows import tile_height
from ibpzoo.inference.interfaces.state import Problem
from ibpzoo.inference.predict.exact_sum import log_probability
from ibpzoo.inference.predict.new_rows import (
    ANNEALING,
    Means,
    PosteriorDraw,
    average,
    explain,
    likeliest,
    replicate,
)
from ibpzoo.sampler.run import Sampled

PARTICLES = 4

EXACT_CELLS = 2**23
"""A draw's sum is exact if its explanations, times the cells in a row, are at most this many."""

LEAST_STICK = 1e-3
"""In a log-likelihood, rows are taken to lack an unused feature whose stick is lower."""

# The work allowed, in cells visited for each row, and the fewest draws whatever it costs.
EXACT_WORK, PARTICLE_WORK = 2**26, 2**24
LEAST_DRAWS, MOST_DRAWS, MOST_EXACT_DRAWS = 16, 256, 8192


class _Batch(NamedTuple):
    """Some rows, padded to a height that few batches differ in, so that little is compiled."""

    rows: slice
    real: int
    problem: Problem
    tickets: np.ndarray


def score(run: Sampled, x: np.ndarray) -> np.ndarray:
    """The log of each flat row's mean probability over draws: the paper's Equation 9."""
    posterior = PosteriorDraws(run)
    options, cheap = posterior.placement.n_transforms + 1, _most_summed(posterior)
    counts = posterior.used.sum(-1)
    exact_work = x.shape[1] * float(options) ** np.minimum(counts, cheap) / EXACT_WORK
    work = np.where(counts <= cheap, exact_work, 1 / _affordable(posterior)).mean()
    picks = posterior.spread(int(np.clip(1 / work, LEAST_DRAWS, MOST_EXACT_DRAWS)))
    sums = np.full(len(x), -np.inf)
    for _, rows, new in _log_probabilities(posterior, picks, x):
        sums[rows] = np.logaddexp(sums[rows], new)
    return sums - math.log(len(picks))


def log_likelihoods(posterior: PosteriorDraws, picks: list[Pick], x: np.ndarray) -> np.ndarray:
    """(picks, rows): log p(row | draw), with its z and r summed out in unused features too."""
    each = np.empty((len(picks), len(x)))
    for i, rows, new in _log_probabilities(posterior, picks, x, LEAST_STICK):
        given = posterior.at(picks[i], LEAST_STICK)
        each[i, rows] = new + np.log1p(-np.exp(given.log_sticks[given.in_use :])).sum()
    return each


def replicates(posterior: PosteriorDraws, picks: list[Pick], x: np.ndarray) -> np.ndarray:
    """(picks, rows, cells): the flat training rows drawn again, each with its own z and r.

    Where the draws have not kept those, they are drawn given the row.
    """
    drawn = np.empty((len(picks), *x.shape), np.float32)
    for rows in _batches(posterior, x):
        numbers = rows.rows.start + np.arange(len(rows.tickets))
        for i, pick in enumerate(picks):
            given, tickets = posterior.at(pick), numbers.astype(np.uint32)
            if "Z" in posterior.kept:
                at = numbers.clip(max=len(x) - 1)[:, None], posterior.order(pick)
                z, r = (posterior.kept.get(name, posterior.kept["Z"])[pick][at].T for name in "ZR")
                r = r * posterior.run.model.transformed
                sample = replicate(rows.problem, given, _seed(pick), tickets, z > 0, r)
            else:
                sample = _average(rows._replace(tickets=tickets), given, pick).sample
            drawn[i, rows.rows] = posterior.cells(sample, rows.real)
    return drawn


def encode(run: Sampled, found: Relabelled, x: np.ndarray) -> np.ndarray:
    """(rows, K): the probability that each flat row has each reported feature."""
    posterior, codes = PosteriorDraws(run), np.zeros((len(x), len(found.features)))
    picks = posterior.spread(_affordable(posterior), np.flatnonzero(found.agrees))
    for rows in _batches(posterior, x):
        for pick in picks:
            column, k, flipped = posterior.features_in(pick, found)
            own = np.asarray(_average(rows, posterior.at(pick), pick).codes)[column, : rows.real].T
            codes[rows.rows, k] += np.where(flipped, 1 - own, own)
    return codes / len(picks)


def expected(run: Sampled, x: np.ndarray, picks: list[Pick] | None = None) -> np.ndarray:
    """The posterior mean of every cell of each flat row, by default over all the chains."""
    posterior, sums = PosteriorDraws(run), np.zeros(x.shape)
    picks = picks or posterior.spread(_affordable(posterior))
    for rows in _batches(posterior, x):
        for pick in picks:
            sums[rows.rows] += posterior.cells(
                _average(rows, posterior.at(pick), pick).x, rows.real
            )
    return sums / len(picks)


def copies(run: Sampled, x: np.ndarray, count: int) -> np.ndarray:
    """(count, rows, cells): draws of every cell, each copy under its own draw of the features."""
    posterior, drawn = PosteriorDraws(run), np.empty((count, *x.shape))
    picks = posterior.spread(count)
    for rows in _batches(posterior, x):
        numbers = rows.rows.start + np.arange(len(rows.tickets))
        for copy in range(count):
            # Equal rows must get different values here, so their tickets are their places.
            own = rows._replace(tickets=(numbers + copy * len(x)).astype(np.uint32))
            pick = picks[copy % len(picks)]
            sample = _average(own, posterior.at(pick), pick).sample
            drawn[copy, rows.rows] = posterior.cells(sample, rows.real)
    return drawn


def best_explanations(
    run: Sampled, found: Relabelled, x: np.ndarray, reach: np.ndarray | None = None
) -> tuple[np.ndarray, ...]:
    """Given the reported features, each (rows, K): the codes, and the likeliest z and r.

    With a ``reach`` down and across, also the probability of the feature being that near its r.
    """
    posterior, size, pick = PosteriorDraws(run), len(found.features), Pick(0, 0)
    given, parts = posterior.reported(found), []
    for rows in _batches(posterior, x, particles=2 * PARTICLES):
        particles = explain(rows.problem, given, _seed(pick), rows.tickets, 2 * PARTICLES)
        codes = average(rows.problem, given, _seed(pick), rows.tickets, particles).codes
        each = [np.asarray(a) for a in (codes, *likeliest(rows.problem, given, particles))]
        if reach is not None:
            (z, r, log_weights), placement = (
                map(np.asarray, particles),
                cast(Any, posterior.placement),
            )
            gaps = np.abs(placement.centres(r) - placement.centres(each[2])[:, None])
            weights = z * (softmax(log_weights.astype(float), 0) + 1e-12)
            far = (weights * (gaps > reach).any(-1)).sum(1) / weights.sum(1).clip(1e-12)
            each.append(each[0] * (1 - far))
        parts.append([a[:size, : rows.real].T for a in each])
    return tuple(np.concatenate(arrays) for arrays in zip(*parts, strict=True))


def tickets_of(x: np.ndarray) -> np.ndarray:
    """A number for each flat row that depends on its values alone, to seed its random choices."""
    plain = (np.where(np.isnan(row), np.inf, row.astype(np.float64) + 0.0) for row in x)
    return np.array([zlib.crc32(row.tobytes()) for row in plain], np.uint32)


def _log_probabilities(
    posterior: PosteriorDraws, picks: list[Pick], x: np.ndarray, least_stick: float = 1
) -> Iterator[tuple[int, slice, np.ndarray]]:
    """A pick's number, some rows, and their log probabilities under it in the user's units."""
    options, cheap = posterior.placement.n_transforms + 1, _most_summed(posterior)
    counts = np.array([posterior.counted(pick, least_stick) for pick in picks])
    # Features that never move overlap most, so their rows have the most modes to miss.
    particles = PARTICLES * (3 if options == 2 else 1)
    stretch = (~np.isnan(x) * np.log(np.abs(posterior.scale))).sum(1)

    def summed(rows: _Batch, given: PosteriorDraw, pick: Pick) -> np.ndarray:
        return np.asarray(log_probability(rows.problem, given), float)

    def estimated(rows: _Batch, given: PosteriorDraw, pick: Pick) -> np.ndarray:
        found = explain(rows.problem, given, _seed(pick), rows.tickets, particles)
        return np.logaddexp.reduce(np.asarray(found.log_weights, float)) - math.log(particles)

    for method, chosen, batches in (
        (summed, counts <= cheap, _batches(posterior, x, 8 * tile_height(posterior.padded))),
        (estimated, counts > cheap, _batches(posterior, x, particles=particles)),
    ):
        for rows in batches if chosen.any() else ():
            for i in np.flatnonzero(chosen).tolist():
                new = method(rows, posterior.at(picks[i], least_stick), picks[i])
                yield i, rows.rows, new[: rows.real] - stretch[rows.rows]


def _most_summed(posterior: PosteriorDraws) -> int:
    """With up to this many features, the sum over a row's explanations is exact."""
    options, pixels = posterior.placement.n_transforms + 1, posterior.pixels
    return max(int(math.log(EXACT_CELLS / pixels, options) + 1e-9), 0) * posterior.linear


def _affordable(posterior: PosteriorDraws) -> int:
    """How many draws to explain each row under."""
    cells = posterior.pixels * max(posterior.used.sum(-1).mean(), 1)
    cost = posterior.run.model.cell_cost(posterior.run.axes.shape[1:])
    work = PARTICLES * (ANNEALING + PARTICLES) * cells * cost
    return int(np.clip(PARTICLE_WORK / work, LEAST_DRAWS, MOST_DRAWS))


def _batches(
    posterior: PosteriorDraws, x: np.ndarray, most: int | None = None, particles: int = PARTICLES
) -> Iterator[_Batch]:
    most = most or max(
        tile_height(posterior.padded * posterior.placement.r_prior.n_poses) // particles, 1
    )
    height, missing = (
        min(most, 4 ** math.ceil(math.log(max(len(x), 1), 4))),
        bool(np.isnan(x).any()),
    )
    ones = posterior.room_for_ones(x)
    for start in range(0, len(x), height):
        rows = x[start : start + height].astype(np.float64)
        padded = np.pad(rows, [(0, height - len(rows)), (0, 0)], mode="edge")
        problem = posterior.problem(padded, missing, ones)
        yield _Batch(slice(start, start + height), len(rows), problem, tickets_of(padded))


def _seed(pick: Pick) -> np.ndarray:
    return np.array(pick, np.uint32)


def _average(rows: _Batch, given: PosteriorDraw, pick: Pick) -> Means:
    found = explain(rows.problem, given, _seed(pick), rows.tickets, PARTICLES)
    return average(rows.problem, given, _seed(pick), rows.tickets, found)
