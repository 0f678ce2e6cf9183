"""Explaining rows whose features are binary: by an exact sum if that is short, or by particles."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax import Array
from scipy import special

from ibpzoo.analysis.explainer import Batch, Codes, Estimator, Memoryless, cut_into_batches, seed_of
from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.data.new_data import RowData
from ibpzoo.engines.explainers.summed import SummedValues
from ibpzoo.inference.data.padding import Width, rounded, widened
from ibpzoo.inference.data.rows import Data, tile_height
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.predict.exact_sum import expectations, log_probability
from ibpzoo.inference.predict.new_rows import (
    ANNEALING,
    Means,
    Particles,
    average,
    explain,
    likeliest,
    replicate,
)
from ibpzoo.sampler.run import Sampled, with_more_pixels

PARTICLES = 4
"""How many particles explain each row under one posterior draw, by default."""

EXACT_CELLS = 2**23
"""A draw's sum is exact if its explanations, times the cells in a row, are at most this many."""

EXACT_WORK = 2**26
"""The work that exact sums are allowed over all draws, in cells visited for each row."""

PARTICLE_WORK = 2**24
"""The work that particles are allowed over all draws, in cells visited for each row."""

LEAST_DRAWS = 16
"""The fewest posterior draws that a prediction uses, whatever they cost."""

MOST_DRAWS = 256
"""The most posterior draws that a prediction by particles uses."""

MOST_EXACT_DRAWS = 8192
"""The most posterior draws that a row's probability uses, where exact sums make them cheap."""

MOST_EXPLANATIONS = 2048
"""Up to this many explanations of a row, summing over them all is quicker than particles are."""

LOUDEST = 1e5
"""Past this energy of the features, in variances of the noise, float32 would spoil such a sum."""

DRAWS_AT_ONCE = 16
"""How many draws' sums are made by one call."""

LEAST_ONES = 16
"""A row's list of its ones has room for at least this many."""


class Likeliest(NamedTuple):
    """Which of the reported features some rows have, and where. Each array is (rows, features).

    Attributes:
        codes: the probability that the row has the feature.
        z: whether the row has the feature in its likeliest explanation.
        r: the feature's transformation in that explanation.
        nearby: the probability that the row has the feature near that place, or None if that was
            not asked for.
    """

    codes: np.ndarray
    z: np.ndarray
    r: np.ndarray
    nearby: np.ndarray | None = None


class ParticleExplainer(Memoryless):
    """Explains rows by an exact sum over their binary features if that is short, or by particles.

    It serves models with no amplitudes, latent values or lists of occurrences.

    Args:
        run: the fit's run.
        model: the model as a problem, whose data is only a stand-in.
        columns: how many pixels its likelihood is padded to, or None if it is not.
        cell_cost: the relative cost, per cell, of a scan's visit to one feature.
    """

    def __init__(self, run: Sampled, model: Problem, columns: int | None, cell_cost: int) -> None:
        super().__init__(run)
        self.model = model
        self._cell_cost = cell_cost
        self._pixels = math.prod(run.item)
        self._width = Width(columns and self._pixels)
        self._padded = columns or self._pixels
        self._centre, self._scale = run.likelihood.data_units(run.units)
        self._options = model.placement.n_transforms + 1  # what a row may do with one feature

    @property
    def score_draws(self) -> int:
        counts = self.posterior.used.sum(-1)
        explanations = float(self._options) ** np.minimum(counts, self.most_summed)
        exact_work = self._pixels * explanations / EXACT_WORK
        work = np.where(counts <= self.most_summed, exact_work, 1 / self.code_draws).mean()
        return int(np.clip(1 / work, LEAST_DRAWS, MOST_EXACT_DRAWS))

    @property
    def code_draws(self) -> int:
        cells = self._pixels * max(self.posterior.used.sum(-1).mean(), 1)
        work = PARTICLES * (ANNEALING + PARTICLES) * cells * self._cell_cost
        return int(np.clip(PARTICLE_WORK / work, LEAST_DRAWS, MOST_DRAWS))

    @property
    def score_particles(self) -> int:
        """How many particles estimate a row's probability under one draw.

        Features that never move overlap most, so their rows have the most modes to miss.
        """
        return PARTICLES * (3 if self._options == 2 else 1)

    def estimators(self, training: np.ndarray | None) -> list[Estimator]:
        (plain,) = super().estimators(training)
        model = self.run.model
        if training is None or "Z" not in self.posterior.kept or model.heavy_tails or model.parts:
            return [plain]
        return SummedValues(self, model.screened(training)).estimators(plain)

    def standardised(self, data: RowData) -> np.ndarray:
        """(rows, pixels): the rows' values in the kernels' units, with NaN for what is missing."""
        return (data.flat.astype(float) - self._centre) / self._scale

    def log_units(self, data: RowData) -> np.ndarray:
        """What each row's log density loses between the kernels' units and the user's."""
        return (~np.isnan(data.flat) * np.log(np.abs(self._scale))).sum(1)

    def batches(self, data: RowData, particles: int = PARTICLES) -> Iterator[Batch]:
        copies = self.model.placement.r_prior.n_poses
        most = max(tile_height(self._padded * copies) // particles, 1)
        return self._batches(data, 2 ** (most.bit_length() - 1))

    def log_probabilities(
        self, data: RowData, picks: list[Pick], least_stick: float
    ) -> Iterator[tuple[int, slice, np.ndarray]]:
        counts = np.array([self.posterior.counted(pick, least_stick) for pick in picks])
        particles = self.score_particles
        log_units = self.log_units(data)

        def summed(batch: Batch, draw: PosteriorDraw, pick: Pick) -> np.ndarray:
            return np.asarray(log_probability(batch.problem, draw), float)

        def estimated(batch: Batch, draw: PosteriorDraw, pick: Pick) -> np.ndarray:
            explanations = explain(batch.problem, draw, seed_of(pick), batch.row_seeds, particles)
            return np.logaddexp.reduce(np.asarray(explanations.log_weights, float)) - math.log(
                particles
            )

        is_short = counts <= self.most_summed
        for method, chosen, batches in (
            (summed, is_short, self._batches(data, 8 * tile_height(self._padded))),
            (estimated, ~is_short, self.batches(data, particles)),
        ):
            for batch in batches if chosen.any() else ():
                for i in np.flatnonzero(chosen).tolist():
                    draw = self.draw_for(batch, self.posterior.at(picks[i], least_stick))
                    results = method(batch, draw, picks[i])[: batch.real]
                    yield i, batch.rows, results - log_units[batch.rows]

    def codes(self, batch: Batch, picks: list[Pick], amplitudes: bool) -> Iterator[Codes]:
        for pick, codes in zip(picks, self._expected(batch, picks, False), strict=True):
            yield Codes(pick, codes, 1 - codes)

    @property
    def cell_scales(self) -> np.ndarray:
        return np.abs(self._scale)

    def each_mean(self, batch: Batch, picks: list[Pick]) -> Iterator[np.ndarray]:
        return (self._cells(batch, cells) for cells in self._expected(batch, picks, True))

    def copies(self, batch: Batch, picks: list[Pick], total: int) -> Iterator[np.ndarray]:
        for copy, pick in enumerate(picks):
            yield self._cells(batch, self._averaged(batch.by_place(copy * total), pick).sample)

    def replicates(self, batch: Batch, picks: list[Pick], total: int) -> Iterator[np.ndarray]:
        """Under each picked posterior draw, yield a batch's training rows drawn again whole.

        Each result is (real rows, cells), in the user's units. Where the draws have not kept each
        row's z and r, those are drawn given the row. ``total`` is how many rows all the batches
        have.
        """
        batch = batch.by_place()
        kept = self.posterior.kept
        for pick in picks:
            if "Z" in kept:
                at = batch.row_seeds.clip(max=total - 1)[:, None], self.posterior.order(pick)
                z = kept["Z"][pick][at].T
                r = kept["R"][pick][at].T if "R" in kept else np.zeros_like(z)
                draw = self.draw_for(batch, self.posterior.at(pick))
                cells = replicate(batch.problem, draw, seed_of(pick), batch.row_seeds, z > 0, r)
            else:
                cells = self._averaged(batch, pick).sample
            yield self._cells(batch, cells).astype(np.float32)

    def draw_for(self, batch: Batch, draw: PosteriorDraw) -> PosteriorDraw:
        return with_more_pixels(super().draw_for(batch, draw), self._padded - self._pixels)

    def likeliest(
        self, found: Relabelled, data: RowData, reach: np.ndarray | None = None
    ) -> Likeliest:
        """Find which reported features each row has, and its likeliest explanation by them.

        The reported features are treated as if they were one posterior draw.

        Args:
            found: the fit's reported features.
            data: the rows to explain.
            reach: how far, down and across, a place may be from the likeliest and count as near.
                With None, the probabilities ``nearby`` are not worked out.
        """
        reported = self.run.interpreter.reported(found)
        seed = seed_of(Pick(0, 0))
        by_batch = []
        for batch in self.batches(data, 2 * PARTICLES):
            draw = self.draw_for(batch, reported)
            particles = explain(batch.problem, draw, seed, batch.row_seeds, 2 * PARTICLES)
            codes = average(batch.problem, draw, seed, batch.row_seeds, particles).codes
            arrays = [
                np.asarray(result) for result in (codes, *likeliest(batch.problem, draw, particles))
            ]
            if reach is not None:
                arrays.append(arrays[0] * (1 - self._share_far(particles, arrays[2], reach)))
            by_batch.append([array[: len(found.features), : batch.real].T for array in arrays])
        return Likeliest(*map(np.concatenate, zip(*by_batch, strict=True)))

    def _share_far(self, particles: Particles, best_r: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """The weighted share of a feature's particles that put it far from its likeliest place.

        The result is (features, rows). Only the particles that have the feature count.

        Args:
            particles: the rows' weighted explanations.
            best_r: (features, rows), the transformations in each row's likeliest explanation.
            reach: how far, down and across, a place may be from the likeliest and count as near.
        """
        z, r, log_weights = map(np.asarray, particles)
        centres = cast(Any, self.model.placement).centres
        distances = np.abs(centres(r) - centres(best_r)[:, None])
        weights = z * (special.softmax(log_weights.astype(float), 0) + 1e-12)
        return (weights * (distances > reach).any(-1)).sum(1) / weights.sum(1).clip(1e-12)

    @property
    def most_summed(self) -> int:
        """The most features that a draw may use for a row's probability to be summed exactly.

        The sum runs over every set of features and transformations that the row could have, within
        the budget ``EXACT_CELLS``. It needs a log density that is linear in the data, so under
        heavy tails or a custom likelihood this is 0. It also needs all rows to share one offset.
        With covariates they do not, and this is -1: not even a draw with no features is summed.
        """
        likelihood = self.run.likelihood
        if self.run.model.parts:
            return -1
        if not likelihood.linear or likelihood.heavy_tails:
            return 0
        return max(int(math.log(EXACT_CELLS / self._pixels, self._options) + 1e-9), 0)

    def _expected(self, batch: Batch, picks: list[Pick], of_cells: bool) -> Iterator[np.ndarray]:
        """Yield the rows' mean codes, or else their mean cells, under each of some draws.

        They are padded and in the kernels' units. Draws with short sums are done together.
        """
        for first in range(0, len(picks), DRAWS_AT_ONCE):
            group = picks[first : first + DRAWS_AT_ONCE]
            draws = {pick: self.posterior.at(pick) for pick in group}
            short = [pick for pick in group if self._has_short_sum(draws[pick])]
            exact = {}
            if short:
                filled = short + short[-1:] * (DRAWS_AT_ONCE - len(short))
                stacked = jax.tree.map(lambda *a: np.array(a), *(draws[pick] for pick in filled))
                stacked = with_more_pixels(stacked, self._padded - self._pixels)
                results = np.asarray(expectations(of_cells, batch.problem, stacked))
                exact = dict(zip(short, results, strict=False))
            for pick in group:
                if pick in exact:
                    yield exact[pick]
                else:
                    means = self._averaged(batch, pick)
                    yield np.asarray(means.x if of_cells else means.codes)

    def _has_short_sum(self, draw: PosteriorDraw) -> bool:
        """Whether means under a draw are best found by a sum over every explanation of a row."""
        used = int(draw.in_use)
        if used > self.most_summed or self._options**used > MOST_EXPLANATIONS:
            return False
        if self.run.likelihood.quadratic:
            return bool(((draw.features[:used] / draw.params["noise"]) ** 2).sum() < LOUDEST)
        return self.run.likelihood.binary

    def _averaged(self, batch: Batch, pick: Pick) -> Means:
        """Explain a batch's rows by particles under the draw ``pick``, and average those.

        The result holds each row's mean codes and mean cells, and one draw of its cells, all padded
        and in the kernels' units.
        """
        draw = self.draw_for(batch, self.posterior.at(pick))
        particles = explain(batch.problem, draw, seed_of(pick), batch.row_seeds, PARTICLES)
        return average(batch.problem, draw, seed_of(pick), batch.row_seeds, particles)

    def _batches(self, data: RowData, most: int) -> Iterator[Batch]:
        """Cut the rows into batches of at most ``most`` rows, each with its own ``Problem``."""
        has_missing = bool(np.isnan(data.values).any())
        ones = self._room_for_ones(data.flat)
        return cut_into_batches(data, most, lambda rows: self.problem_of(rows, has_missing, ones))

    def _room_for_ones(self, x: np.ndarray) -> int:
        """How long to make each binary row's list of its ones, for the flat rows ``x``.

        It is 0 if the data is not binary, or if listing the ones would not be quicker.
        """
        if not self.run.likelihood.binary or self.model.keeps_r:
            return 0
        most = (x == self._centre + self._scale).sum(1).max(initial=0)
        room = rounded(max(most, LEAST_ONES), 2)
        return room if 2 * room <= self._pixels else 0

    def problem_of(self, rows: RowData, has_missing: bool, ones: int) -> Problem:
        """The kernels' ``Problem`` for one batch of rows, standardised and with padded columns.

        Args:
            rows: the batch's values and inputs.
            has_missing: whether to give the data a mask of its known cells.
            ones: how long to make each row's list of its ones, or 0 for no list.
        """
        x = self.standardised(rows).astype(np.float32)
        spare = self._padded - self._pixels
        observed = widened(~np.isnan(x), spare)
        x = widened(np.where(np.isnan(x), np.float32(0), x), spare)
        data = Data.whole(x, observed if has_missing else None, self._width, rows.inputs)
        if ones:
            places = np.argsort(x == 0, kind="stable")[:, :ones]
            listed: Any = np.where(np.take_along_axis(x, places, 1), places, self._padded)
            data = dataclasses.replace(data, row_ones=listed.astype(np.int32))
        return self.model._replace(data=data)

    def _cells(self, batch: Batch, values: Array | np.ndarray) -> np.ndarray:
        """A kernel's ``values``, (rows, pixels), without their padding and in the user's units."""
        return np.asarray(values)[: batch.real, : self._pixels] * self._scale + self._centre
