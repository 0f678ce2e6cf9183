"""Explaining rows of additive counts, each by a short chain of its own under a posterior draw."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ibpzoo.analysis.explainer import (
    LEAST_STICK,
    Batch,
    Codes,
    Explainer,
    cut_into_batches,
    seed_of,
)
from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.data.new_data import RowData
from ibpzoo.inference.counts import cells, new_rows
from ibpzoo.inference.counts.variables import FeatureScales, is_known
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.sampler.run import Sampled

BATCH_ROWS = 256
"""The most rows that are explained at once."""


class CountExplainer(Explainer):
    """The ``Explainer`` of ``Counts``. The methods that it overrides are described there.

    Args:
        run: the fit's run.
        model: its problem, with any data.
    """

    score_draws = 16
    code_draws = 12

    def __init__(self, run: Sampled, model: Problem) -> None:
        super().__init__(run)
        self.model = model

    def batches(self, data: RowData) -> Iterator[Batch]:
        def problem_of(rows: RowData) -> Problem:
            x = np.nan_to_num(rows.flat).astype(np.float32)
            return self.model._replace(data=Data.whole(x, ~np.isnan(rows.flat)))

        return cut_into_batches(data, BATCH_ROWS, problem_of)

    def log_probabilities(
        self, data: RowData, picks: list[Pick], least_stick: float
    ) -> Iterator[tuple[int, slice, np.ndarray]]:
        draws = [self.posterior.at(pick, least_stick) for pick in picks]
        for batch in self.batches(data):
            for i, (pick, draw) in enumerate(zip(picks, draws, strict=True)):
                seeds = seed_of(pick), batch.row_seeds
                estimates = new_rows.log_probability(batch.problem, draw, *seeds)
                yield i, batch.rows, np.asarray(estimates)[: batch.real]

    def log_lacking(self, pick: Pick) -> float:
        draw = self.posterior.at(pick, LEAST_STICK)
        is_left_out = ~is_known(self.model, draw.of(FeatureScales))[draw.in_use :]
        return np.log1p(-np.exp(draw.log_sticks[draw.in_use :][is_left_out])).sum()

    def codes(self, batch: Batch, picks: list[Pick], amplitudes: bool) -> Iterator[Codes]:
        """Yield each draw of the rows' chains as an estimate, so that their spread can be seen."""
        for pick in picks:
            for loads in self._loads(batch, pick):
                codes = loads if amplitudes else loads > 0
                yield Codes(pick, codes, codes)

    def means(self, batch: Batch, picks: list[Pick]) -> np.ndarray:
        by_draw = (self._cell_means(pick, self._loads(batch, pick).mean(0)) for pick in picks)
        return sum(by_draw, np.zeros(1))[: batch.real] / len(picks)

    def copies(self, batch: Batch, picks: list[Pick], total: int) -> Iterator[np.ndarray]:
        for copy, pick in enumerate(picks):
            loads = self._loads(batch.by_place(copy * total), pick)[-1]
            means = self._cell_means(pick, loads)[: batch.real]
            size = 1 / float(self.posterior.at(pick).params["dispersion"])
            rng = np.random.default_rng([self.run.setup.seed, copy, batch.rows.start])
            yield rng.negative_binomial(size, size / (size + means))

    def _loads(self, batch: Batch, pick: Pick) -> np.ndarray:
        """(draws, features, rows): Z times the amplitudes, along the batch's chains."""
        draw = self.posterior.at(pick)
        return np.asarray(
            new_rows.sampled_loads(batch.problem, draw, seed_of(pick), batch.row_seeds)
        )

    def _cell_means(self, pick: Pick, loads: np.ndarray) -> np.ndarray:
        """(rows, columns): each cell's mean under a posterior draw, given the rows' ``loads``."""
        return loads.T.astype(float) @ self.posterior.at(pick).features + cells.BACKGROUND
