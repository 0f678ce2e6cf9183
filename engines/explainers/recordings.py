"""Explaining recordings as lists of events, under autoregressive noise."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, cast

import jax
import numpy as np

from ibpzoo.analysis.explainer import Batch, cut_into_batches
from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.data.new_data import RowData
from ibpzoo.discovery.recordings import pursuit
from ibpzoo.discovery.recordings.events import Explanation
from ibpzoo.engines import starts
from ibpzoo.engines.explainers import gaps, levels
from ibpzoo.engines.explainers.lists import CELLS_AT_ONCE, ROUNDS, ListExplainer, ListKernels
from ibpzoo.engines.interpreters.occurrences import activation_under
from ibpzoo.engines.whitening import filters_of, innovations_of, listed, rules_of, signal_of
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.inference.occurrences.rates import Rate
from ibpzoo.inference.occurrences.spreads import Spreads
from ibpzoo.inference.recordings import new_rows
from ibpzoo.models.common.autoregression import Autoregression, by_channel, without_dropouts
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.transforming import Transforming
from ibpzoo.sampler.run import Sampled


class RecordingExplainer(ListExplainer):
    """Explains each recording as a list of events, found by matching pursuit and then swept.

    Args:
        run: the fit's run.
        problem_of: makes the problem of whitened data, from the shape of its rows and the units.
    """

    def __init__(
        self, run: Sampled, problem_of: Callable[[Data, tuple[int, ...], Units], Problem]
    ) -> None:
        kernels = ListKernels(self._likeliest, new_rows.swept, new_rows.log_probability)
        super().__init__(run, problem_of, kernels)
        self._model = cast(Transforming, run.model)

    def batches(self, data: RowData) -> Iterator[Batch]:
        """Cut the rows into whitened batches, with short gaps bridged and at the fit's level.

        One missing sample would otherwise hide as many as the autoregression's order.
        """
        draw = self.posterior.at(Pick(self.run.best_chain, len(self.run.draws.numbers) - 1))
        filters = filters_of(self._model)
        for batch in self._whitened(data, lambda X: gaps.bridged(X, filters.shape[1] - 1)):
            problem = batch.problem
            rows = range(batch.real if self.run.likelihood.has_offset else 0)
            row_levels = np.zeros((problem.data.padded, len(filters)), np.float32)
            for row in rows:
                level = self._pursued(problem, draw, row, 0).signal.level * draw.params["noise"]
                row_levels[row] = level - filters.sum(1) * draw.offset
            shifts = np.tile(row_levels, problem.data.pixels // len(filters))
            yield batch._replace(problem=levels.shifted(problem, shifts), shifts=shifts)

    def seen(self, batch: Batch) -> np.ndarray:
        return np.asarray(batch.problem.data.observed)[: batch.real]

    def mean_given(self, batch: Batch, draw: PosteriorDraw, lists: Occurrences) -> np.ndarray:
        """(real rows, cells): the batch's events on the offset, in the user's units."""
        item = batch.padded.values.shape[1:]
        centre, scale = self._model.data_units(self.run.units, item)
        return activation_under(self._model, item, draw, lists)[: batch.real] * scale + centre

    def means(self, batch: Batch, picks: list[Pick]) -> np.ndarray:
        return self._with_noise(batch, super().means(batch, picks), self._known(batch))

    def copies(self, batch: Batch, picks: list[Pick], total: int) -> Iterator[np.ndarray]:
        return self._drawn(batch, picks, total, self._known(batch))

    def replicates(self, batch: Batch, picks: list[Pick], total: int) -> Iterator[np.ndarray]:
        return self._drawn(batch, picks, total, np.nan * self._known(batch))

    def _drawn(
        self, batch: Batch, picks: list[Pick], total: int, known: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield the batch under each draw, with new noise wherever ``known`` is NaN."""
        for copy, pick in enumerate(picks):
            seeded = batch.by_place(copy * total)
            draw = self.posterior.at(pick)
            *_, lists = self.walk(seeded, draw, pick)
            rng = np.random.default_rng([*pick, int(seeded.row_seeds[0])])
            stretch = cast(Autoregression, self._model.autoregression).stretch
            innovations = draw.params["noise"] * gaps.innovations(
                rng, stretch, by_channel(known).shape
            )
            yield self._with_noise(batch, self.mean_given(batch, draw, lists), known, innovations)

    def _known(self, batch: Batch) -> np.ndarray:
        """A batch's real rows, with NaN in their dropouts too."""
        return without_dropouts(batch.padded.values[: batch.real])

    def _with_noise(
        self, batch: Batch, made: np.ndarray, known: np.ndarray, innovations: Any = 0.0
    ) -> np.ndarray:
        """Add the noise to what a batch's events have ``made``, in the cells that are not known.

        Args:
            made: (real rows, cells), in the user's units, as the result is.
            known: the rows, with NaN in those cells.
            innovations: (real rows, channels, samples) of drawn ones, or 0 for the noise's mean.
        """
        filters = filters_of(self._model)
        scale = self.run.units.scale
        made = made.astype(float).reshape(known.shape)
        errors = by_channel(known - made) / scale
        targets = (
            batch.shifts[: batch.real, : len(filters), None] + innovations + np.zeros(errors.shape)
        )
        for row, channel in zip(*np.nonzero(np.isnan(errors).any(2)), strict=True):
            noise = gaps.filled(errors[row, channel], filters[channel], targets[row, channel])
            by_channel(made)[row, channel] += scale * noise
        return made.reshape(len(made), -1)

    def _as_they_are(self, data: RowData) -> Iterator[Batch]:
        return self._whitened(data, lambda X: X)

    def _whitened(
        self, data: RowData, mended: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[Batch]:
        """Cut the rows into batches, whitened once their dropouts are gaps and gaps ``mended``."""
        item = data.values.shape[1:]

        def problem_of(rows: RowData) -> Problem:
            X = mended(without_dropouts(rows.values))
            x = innovations_of(self._model, X, self.run.units).astype(np.float32)
            return self._problem_of(
                Data.whole(np.nan_to_num(x), ~np.isnan(x)), item, self.run.units
            )

        return cut_into_batches(data, max(CELLS_AT_ONCE // math.prod(item), 1), problem_of)

    def _likeliest(
        self, problem: Problem, draw: PosteriorDraw, seed: Any, row_seeds: Any, rounds: int
    ) -> Occurrences:
        """Each row's likeliest events. With more than the usual ``rounds``, it looks harder."""
        pairs = pursuit.THOROUGH if rounds > ROUNDS else pursuit.QUICK
        rows = problem.data.padded
        by_row = [listed(self._pursued(problem, draw, row, pairs))[1] for row in range(rows)]
        owners = np.repeat(np.arange(rows), [len(events.r) for events in by_row])
        events = jax.tree.map(lambda *arrays: np.concatenate(arrays), *by_row)
        return starts.in_slots(owners, events, (places_of(problem).slots(0), rows))

    def _pursued(self, problem: Problem, draw: PosteriorDraw, row: int, pairs: int) -> Explanation:
        """Explain one row by a draw's features, with ``pairs`` as ``pursuit.pursued`` has it."""
        places = places_of(problem)
        noise = float(draw.params["noise"])
        used = slice(int(draw.in_use))
        features = np.asarray(draw.features[used], float) / noise
        templates = features.reshape(-1, places.frame[1], places.channels).swapaxes(1, 2)
        log_odds = np.asarray(draw.log_sticks[used]) + np.log(draw.of(Rate).rate)
        spreads = draw.of(Spreads).spreads[used] if self._model.amplitudes else 0 * log_odds
        signal = signal_of(self._model, problem, np.array([row]), noise)
        found = Explanation.empty(signal, rules_of(self._model), places.frame[1])
        found = found.replace(templates=templates, priors=(log_odds, np.asarray(spreads)))
        for effort in 0, pairs:
            found = pursuit.pursued(found, effort).reweighted()
        return found
