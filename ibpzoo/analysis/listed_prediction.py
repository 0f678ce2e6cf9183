"""What ``prediction`` gives, for a model with lists of occurrences.

Under each posterior draw, a row's Gibbs chain starts from its likeliest explanation. As there, a
row's result does not depend on the rows that come with it. With repeats, rows that are not flat may
have any size.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from ibpzoo.analysis import levels
from ibpzoo.analysis.posterior_draws import Pick, PosteriorDraws
from ibpzoo.analysis.prediction import LEAST_STICK, tickets_of
from ibpzoo.analysis.relabelling import Relabelled, slot_means
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.interfaces.state import Problem
from ibpzoo.inference.occlusion import new_rows as opaque_rows
from ibpzoo.inference.occurrences import new_rows
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.inference.occurrences.new_rows import Shared
from ibpzoo.models.occurring import RATE, SPREAD
from ibpzoo.models.transforming import Transforming
from ibpzoo.sampler.run import Sampled

CELLS_AT_ONCE = 2**18

WORK, LEAST_DRAWS, MOST_DRAWS = 2**19, 4, 32
"""A fit of this many cells, or more, has draws so alike that the fewest will do."""

ROUNDS, SETTLING, SWEEPS = 3, 2, 8


class Batch(NamedTuple):
    """Some rows, padded to a height that few batches differ in."""

    rows: slice
    real: int
    problem: Problem
    tickets: np.ndarray
    units: Any
    shifts: np.ndarray
    """What was taken from each cell to bring its row to the fit's level, in the kernels' units."""

    def cells(self, values: Any) -> np.ndarray:
        """A kernel's result, without padding and in the user's units."""
        return (np.asarray(values) + self.shifts)[
            : self.real
        ] * self.units.scale + self.units.centre


def score(run: Sampled, x: np.ndarray) -> np.ndarray:
    """The log of each row's mean probability over draws."""
    posterior = PosteriorDraws(run)
    each = _log_probabilities(posterior, posterior.spread(_draws(run)), x, 1)
    return np.logaddexp.reduce(each) - math.log(len(each))


def log_likelihoods(posterior: PosteriorDraws, picks: list[Pick], x: np.ndarray) -> np.ndarray:
    """(picks, rows): log p(row | draw), with unused features allowed to occur too."""
    return _log_probabilities(posterior, picks, x, LEAST_STICK)


def replicates(posterior: PosteriorDraws, picks: list[Pick], x: np.ndarray) -> np.ndarray:
    """(picks, rows, cells): the rows drawn again, with their occurrences drawn given each."""
    drawn = np.empty((len(picks), len(x), math.prod(x.shape[1:])))
    for rows in batches(posterior.run, x):
        for i, pick in enumerate(picks):
            # Equal rows must get different values here, so their tickets are their places.
            first = rows.rows.start + i * len(x)
            own = rows._replace(tickets=first + np.arange(len(rows.tickets), dtype=np.uint32))
            given = shared_at(posterior, pick)
            last = [*walk(own, given, pick)][-1]
            made = new_rows.sample(own.problem, given, _seed(pick), own.tickets, last)
            drawn[i, rows.rows] = rows.cells(made)
    return drawn


def copies(run: Sampled, x: np.ndarray, count: int) -> np.ndarray:
    """(count, rows, cells): draws of every cell, each copy under its own posterior draw."""
    posterior = PosteriorDraws(run)
    picks = posterior.spread(count)
    return replicates(posterior, [picks[copy % len(picks)] for copy in range(count)], x)


def encode(run: Sampled, found: Relabelled, x: np.ndarray, amplitudes: bool = False) -> np.ndarray:
    """(rows, K): the probability that each row has each reported feature, or its mean amplitude."""
    posterior, sums = PosteriorDraws(run), np.zeros((len(x), len(found.features)))
    picks = posterior.spread(_draws(run), np.flatnonzero(found.agrees))
    for rows in batches(run, x):
        for pick in picks:
            column, k, flipped = posterior.features_in(pick, found)
            for own in [*walk(rows, shared_at(posterior, pick), pick)][1:]:
                mine = (own.owners[..., None] == column + 1)[:, : rows.real]
                values = mine.any(0)
                if amplitudes and own.amplitudes is not None:
                    total = (mine * own.amplitudes[:, : rows.real, None]).sum(0)
                    values = total / mine.sum(0).clip(1) * np.where(flipped, -1, 1)
                sums[rows.rows, k] += values
    return sums / len(picks) / SWEEPS


def expected(run: Sampled, x: np.ndarray, picks: list[Pick] | None = None) -> np.ndarray:
    """The posterior mean of every cell of each row, by default over all the chains."""
    posterior, sums = PosteriorDraws(run), np.zeros((len(x), math.prod(x.shape[1:])))
    picks = picks or posterior.spread(_draws(run))
    for rows in batches(run, x):
        for pick in picks:
            given = shared_at(posterior, pick)
            for own in [*walk(rows, given, pick)][1:]:
                sums[rows.rows] += rows.cells(new_rows.mean(rows.problem, given, own))
    return sums / len(picks) / SWEEPS


def walk(
    rows: Batch, given: Shared, pick: Pick, sweeps: int = SWEEPS, rounds: int = ROUNDS
) -> Iterator[Occurrences]:
    """The likeliest explanation, and then so many draws."""
    common = rows.problem, given, _seed(pick), rows.tickets
    found = _kernels(rows).likeliest(*common, rounds)
    yield jax.device_get(found)
    for step in range(SETTLING + sweeps):
        found = _kernels(rows).swept(*common, found, step)
        if step >= SETTLING:
            yield jax.device_get(found)


def shared_at(posterior: PosteriorDraws, pick: Pick, least_stick: float = 1) -> Shared:
    """One draw. An unused feature counts as in use if its stick is above ``least_stick``."""
    kept, own = posterior.kept, posterior.at(pick, least_stick)
    spreads = kept[SPREAD][pick][posterior.order(pick)] if SPREAD in kept else None
    return Shared(*own[:5], kept[RATE][pick] if RATE in kept else None, spreads, own.in_use)


def shared_by(run: Sampled, found: Relabelled) -> Shared:
    """The reported features as if they were a draw."""
    posterior, best = PosteriorDraws(run), run.best_chain
    kept, own, rate, spreads = posterior.kept, posterior.reported(found), None, None
    spare = 0, len(own.features) - len(found.features)
    if run.model.repeats:
        tries = run.rows * posterior.placement.positions.max()
        rate, sticks = (
            np.float32(1),
            np.log(np.pad(found.occurrences, spare, constant_values=1) / tries),
        )
        own = own._replace(log_sticks=sticks.astype(np.float32))
    if SPREAD in kept:
        each = slot_means(run, kept[SPREAD])[best, found.slots[best]]
        spreads = np.pad(each, spare, constant_values=1).astype(np.float32)
    return Shared(*own[:5], rate, spreads, own.in_use)


def batches(run: Sampled, x: np.ndarray, levelled: bool = True) -> Iterator[Batch]:
    """Rows, flat or not, as the kernels take them.

    If they are ``levelled``, a row whose pixels share a Gaussian offset may have one of its own.
    """
    likelihood = run.likelihood
    levelled &= run.model.shares_offset and likelihood.quadratic and likelihood.has_offset
    last = Pick(run.best_chain, len(run.draws.numbers) - 1)
    draw = shared_at(PosteriorDraws(run), last) if levelled else None
    model, item = cast(Transforming, run.model), item_of(run, x)
    x, units = x.reshape(len(x), math.prod(item)), model.data_units(run.units, item)
    height = min(max(CELLS_AT_ONCE // x.shape[1], 1), 4 ** math.ceil(math.log(max(len(x), 1), 4)))
    missing = bool(np.isnan(x).any())
    for start in range(0, len(x), height):
        rows = x[start : start + height].astype(np.float64)
        padded = np.pad(rows, [(0, height - len(rows)), (0, 0)], mode="edge")
        own = ((padded - units.centre) / units.scale).astype(np.float32)
        observed, tickets = ~np.isnan(own) if missing else None, tickets_of(padded)
        problem = model.problem_of(Data.whole(np.nan_to_num(own), observed), run.units, item)
        shifts = np.zeros(1) if draw is None else levels.shifts_for(problem, draw, tickets, ROUNDS)
        if shifts.any():
            problem = problem._replace(data=Data.whole(np.nan_to_num(own - shifts), observed))
        yield Batch(slice(start, start + height), len(rows), problem, tickets, units, shifts)


def item_of(run: Sampled, x: np.ndarray) -> tuple[int, ...]:
    """The shape of these rows' items. Flat images have that of the training data's."""
    return x.shape[1:] if x.ndim == len(run.axes.shape) else run.axes.shape[1:]


def _log_probabilities(
    posterior: PosteriorDraws, picks: list[Pick], x: np.ndarray, least_stick: float
) -> np.ndarray:
    each = np.empty((len(picks), len(x)))
    for rows in batches(posterior.run, x, levelled=False):
        for i, pick in enumerate(picks):
            given = shared_at(posterior, pick, least_stick)
            found = _kernels(rows).log_probability(
                rows.problem, given, next(walk(rows, given, pick))
            )
            each[i, rows.rows] = np.asarray(found)[: rows.real]
    return each - (~np.isnan(x)).reshape(len(x), -1).sum(1) * np.log(np.abs(posterior.scale))


def _kernels(rows: Batch) -> Any:
    return opaque_rows if places_of(rows.problem).opaque else new_rows


def _draws(run: Sampled) -> int:
    cells = run.rows * math.prod(run.axes.shape[1:])
    return int(np.clip(LEAST_DRAWS * WORK / cells / 4, LEAST_DRAWS, MOST_DRAWS))


def _seed(pick: Pick) -> np.ndarray:
    return np.array(pick, np.uint32)
