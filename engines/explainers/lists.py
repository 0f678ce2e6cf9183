"""Explaining rows as lists of occurrences.

Under each posterior draw, a row's Gibbs chain starts from its likeliest explanation. With repeats,
the rows may have any size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from ibpzoo.analysis.explainer import Batch, Codes, Explainer, cut_into_batches, seed_of
from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.data.new_data import RowData
from ibpzoo.engines.explainers import levels
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.occlusion import new_rows as opaque_rows
from ibpzoo.inference.occurrences import new_rows
from ibpzoo.inference.occurrences.compositing import on_screen
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.sampler.run import Sampled

CELLS_AT_ONCE = 2**18
"""The most cells in a batch of rows, unless one row alone has more."""

WORK = 2**19
"""Sets how many posterior draws a prediction uses, which falls as the training data grows.

A fit of a quarter as many cells, or more, has draws so alike that the fewest will do.
"""

LEAST_DRAWS = 4
"""The fewest posterior draws that a prediction uses."""

MOST_DRAWS = 32
"""The most posterior draws that a prediction uses."""

ROUNDS = 3
"""How many rounds of search find a row's likeliest list of occurrences, under each draw."""

SETTLING = 2
"""How many Gibbs sweeps after the search are discarded, under each draw."""

SWEEPS = 8
"""How many Gibbs sweeps are averaged, under each draw."""

_on_screen = compiled()(on_screen)


class ListKernels(NamedTuple):
    """The programs that differ between features that add up and features that hide each other.

    Attributes:
        likeliest: searches for each row's likeliest list of occurrences.
        swept: makes one Gibbs sweep over the rows' lists.
        log_probability: approximates each row's log probability, from its likeliest list.
    """

    likeliest: Callable[[Problem, PosteriorDraw, np.ndarray, np.ndarray, int], Occurrences]
    swept: Callable[[Problem, PosteriorDraw, np.ndarray, np.ndarray, Occurrences, int], Occurrences]
    log_probability: Callable[[Problem, PosteriorDraw, Occurrences], Array]


ADDITIVE_KERNELS = ListKernels(new_rows.likeliest, new_rows.swept, new_rows.log_probability)
OPAQUE_KERNELS = ListKernels(opaque_rows.likeliest, opaque_rows.swept, opaque_rows.log_probability)


class ListExplainer(Explainer):
    """Explains each row as a list of occurrences of features, for every prediction.

    Args:
        run: the fit's run.
        problem_of: makes the problem of some data, from the shape of its rows and the units.
        kernels: the programs for additive features or for opaque ones, as the model needs.
    """

    def __init__(
        self,
        run: Sampled,
        problem_of: Callable[[Data, tuple[int, ...], Units], Problem],
        kernels: ListKernels,
    ) -> None:
        super().__init__(run)
        self._problem_of = problem_of
        self._kernels = kernels

    @property
    def code_draws(self) -> int:
        cells = self.run.rows * math.prod(self.run.item)
        return int(np.clip(LEAST_DRAWS * WORK / cells / 4, LEAST_DRAWS, MOST_DRAWS))

    @property
    def score_draws(self) -> int:
        return self.code_draws

    def batches(self, data: RowData) -> Iterator[Batch]:
        """Cut the rows into batches for the kernels.

        A row whose pixels share a Gaussian offset is first brought to the fit's level, and the
        batch records that shift.
        """
        run = self.run
        if not (run.model.shares_offset and run.likelihood.quadratic and run.likelihood.has_offset):
            yield from self._as_they_are(data)
            return
        draw = self.posterior.at(Pick(run.best_chain, len(run.draws.numbers) - 1))
        for batch in self._as_they_are(data):
            shifts = levels.shifts_for(batch.problem, draw, batch.row_seeds, ROUNDS)
            yield batch._replace(problem=levels.shifted(batch.problem, shifts), shifts=shifts)

    def log_probabilities(
        self, data: RowData, picks: list[Pick], least_stick: float
    ) -> Iterator[tuple[int, slice, np.ndarray]]:
        scale = self.run.likelihood.data_units(self.run.units).scale
        for batch in self._as_they_are(data):
            log_units = self.seen(batch).sum(1) * np.log(np.abs(scale))
            for i, pick in enumerate(picks):
                draw = self.posterior.at(pick, least_stick)
                best = next(self.walk(batch, draw, pick))
                results = np.asarray(self._kernels.log_probability(batch.problem, draw, best))
                yield i, batch.rows, results[: batch.real] - log_units

    def seen(self, batch: Batch) -> np.ndarray:
        """(real rows, cells): the cells that count in the density of a batch's rows."""
        return ~np.isnan(batch.padded.flat[: batch.real])

    def log_lacking(self, pick: Pick) -> float:
        return 0.0

    def codes(self, batch: Batch, picks: list[Pick], amplitudes: bool) -> Iterator[Codes]:
        places = places_of(batch.problem)
        for pick in picks:
            draw = self.posterior.at(pick)
            owners = 1 + np.arange(len(draw.features))
            for lists in [*self.walk(batch, draw, pick)][1:]:
                if any(places.overhang):
                    lists = _on_screen(places, draw.features, lists)
                is_owner = np.asarray(lists.owners)[..., None] == owners  # (slots, rows, features)
                if amplitudes and lists.amplitudes is not None:
                    sums = (is_owner * np.asarray(lists.amplitudes)[..., None]).sum(0)
                    means = (sums / is_owner.sum(0).clip(1)).T
                    yield Codes(pick, means, -means)
                else:
                    yield Codes(pick, is_owner.any(0).T, is_owner.any(0).T)

    def means(self, batch: Batch, picks: list[Pick]) -> np.ndarray:
        sums = np.zeros(batch.padded.flat[: batch.real].shape)
        for pick in picks:
            draw = self.posterior.at(pick)
            for lists in [*self.walk(batch, draw, pick)][1:]:
                sums += self.mean_given(batch, draw, lists)
        return sums / len(picks) / SWEEPS

    def copies(self, batch: Batch, picks: list[Pick], total: int) -> Iterator[np.ndarray]:
        for copy, pick in enumerate(picks):
            seeded = batch.by_place(copy * total)
            draw = self.posterior.at(pick)
            *_, lists = self.walk(seeded, draw, pick)
            cells = new_rows.sample(batch.problem, draw, seed_of(pick), seeded.row_seeds, lists)
            yield self._cells(batch, cells)

    def walk(
        self,
        batch: Batch,
        draw: PosteriorDraw,
        pick: Pick,
        sweeps: int = SWEEPS,
        rounds: int = ROUNDS,
    ) -> Iterator[Occurrences]:
        """Yield the rows' likeliest lists of occurrences, and then Gibbs draws of the lists.

        Args:
            batch: the rows to explain.
            draw: the posterior draw whose features explain them.
            pick: the chain and number of that draw, which seed the random choices.
            sweeps: how many Gibbs draws to yield, after ``SETTLING`` that are discarded.
            rounds: how many rounds to search for the likeliest lists.
        """
        common = batch.problem, draw, seed_of(pick), batch.row_seeds
        lists = self._kernels.likeliest(*common, rounds)
        yield jax.device_get(lists)
        for step in range(SETTLING + sweeps):
            lists = self._kernels.swept(*common, lists, step)
            if step >= SETTLING:
                yield jax.device_get(lists)

    def mean_given(self, batch: Batch, draw: PosteriorDraw, lists: Occurrences) -> np.ndarray:
        """The mean of a batch's rows, given a posterior draw and their ``lists`` of occurrences.

        It is (real rows, cells), in the user's units.
        """
        return self._cells(batch, new_rows.mean(batch.problem, draw, lists))

    def _as_they_are(self, data: RowData) -> Iterator[Batch]:
        """Cut the rows into standardised batches, without shifting any to the fit's level."""
        item = data.values.shape[1:]
        centre, scale = self.run.model.data_units(self.run.units, item)
        has_missing = bool(np.isnan(data.values).any())

        def problem_of(rows: RowData) -> Problem:
            x = ((rows.flat - centre) / scale).astype(np.float32)
            tile = Data.whole(np.nan_to_num(x), ~np.isnan(x) if has_missing else None)
            return self._problem_of(tile, item, self.run.units)

        return cut_into_batches(data, max(CELLS_AT_ONCE // math.prod(item), 1), problem_of)

    def _cells(self, batch: Batch, values: Array) -> np.ndarray:
        """Convert a kernel's ``values``, (padded rows, cells), to the user's units.

        The padding rows are dropped, and any shift of a row's level is added back.
        """
        centre, scale = self.run.model.data_units(self.run.units, batch.padded.values.shape[1:])
        return (np.asarray(values) + batch.shifts)[: batch.real] * scale + centre
