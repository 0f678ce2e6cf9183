"""Explaining rows under a model with latent values or amplitudes, where no sum is possible.

Each row has a Gibbs chain for each of the fit's chains, which passes from one posterior draw to the
next.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, cast

import jax
import numpy as np

from ibpzoo.analysis.explainer import Batch, Codes, Explainer, cut_into_batches
from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.data.new_data import RowData
from ibpzoo.inference.data.rows import Data, tile_height
from ibpzoo.inference.interfaces.link import cuts_in
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.tails import DEGREES
from ibpzoo.inference.kernels.bends import Bends
from ibpzoo.inference.latent.moves import LatentLayer
from ibpzoo.inference.predict.sampled_rows import KEPT, Walk, log_probability, walk
from ibpzoo.models.columns.bends import bent_pixels, squares_of
from ibpzoo.models.likelihoods.gaussian import Gaussian
from ibpzoo.sampler.run import Sampled

GUESS_DRAWS = 64
"""How many posterior draws a guess at a missing cell uses, with over twelve latent columns.

A narrower table can afford up to four times as many.
"""

CODE_DRAWS = 32
"""How many posterior draws a row's codes use, with over twelve latent columns."""

SCORE_DRAWS = 16
"""How many posterior draws a row's probability uses, with over twelve latent columns."""

PROPOSAL_SWEEPS = 48
"""How many Gibbs sweeps shape the importance proposal that estimates a row's probability."""

SAMPLES = 192
"""How many samples from the importance proposal estimate a row's probability under one draw."""


class GibbsExplainer(Explainer):
    """Explains rows by Gibbs sampling, for models with latent values or amplitudes.

    Args:
        run: the fit's run.
        model: the model as a problem, whose data is only a stand-in.
    """

    first_sweeps = 60
    """A chain settles for this many sweeps more under its first draw."""
    log_probability = staticmethod(log_probability)
    """The kernel that estimates the rows' probabilities from a walk."""

    def __init__(self, run: Sampled, model: Problem) -> None:
        super().__init__(run)
        self._model = model
        self._likelihood = cast(Gaussian, run.likelihood)
        self._pixels = math.prod(run.item)
        self._more_draws = int(np.clip(24 // self._pixels, 1, 4))  # a narrow table can afford them

    @property
    def score_draws(self) -> int:
        return SCORE_DRAWS * self._more_draws

    @property
    def code_draws(self) -> int:
        return CODE_DRAWS * self._more_draws

    @property
    def guess_draws(self) -> int:
        return GUESS_DRAWS * self._more_draws

    def batches(self, data: RowData) -> Iterator[Batch]:
        def problem_of(rows: RowData) -> Problem:
            link, guess = self._likelihood.link(rows.flat, self.run.units)
            tile = Data.whole(guess.astype(np.float32), inputs=rows.inputs)
            return self._model._replace(data=tile, parts=(*self._model.parts, LatentLayer(link)))

        return cut_into_batches(data, tile_height(max(2 * self._pixels, 128)), problem_of)

    def draw_for(self, batch: Batch, draw: PosteriorDraw) -> PosteriorDraw:
        draw = super().draw_for(batch, draw)
        if Bends.__name__ not in draw.parts:
            return draw
        table = self._likelihood.table
        bends = np.asarray(draw.of(Bends).bends)
        # Where a new row lacks a squared column, each draw takes another value for it.
        normals = np.random.default_rng(zlib.crc32(bends.tobytes())).normal(size=(1021, len(bends)))
        squares = squares_of(table, batch.padded.flat, stand_in=normals[batch.row_seeds % 1021])
        bent = squares @ (bends * bent_pixels(table))
        return draw._replace(offset=(draw.offset + bent).astype(np.float32))

    def log_probabilities(
        self, data: RowData, picks: list[Pick], least_stick: float
    ) -> Iterator[tuple[int, slice, np.ndarray]]:
        for batch in self.batches(data):
            for i, (draw, path) in enumerate(
                self._walks(batch, picks, PROPOSAL_SWEEPS, least_stick)
            ):
                seed = _seed(picks[i], i)
                results = self.log_probability(
                    batch.problem, draw, seed, batch.row_seeds, path, SAMPLES
                )
                yield i, batch.rows, np.asarray(results)[: batch.real]

    def codes(self, batch: Batch, picks: list[Pick], amplitudes: bool) -> Iterator[Codes]:
        is_graded = bool(self._model.rows.amplitudes)
        for pick, (_, path) in zip(picks, self._walks(batch, picks), strict=True):
            presence, loads, _ = np.asarray(path.moments)
            if not is_graded:
                yield Codes(pick, presence, 1 - presence)
            elif amplitudes:
                yield Codes(pick, loads, -loads)
            else:
                yield Codes(pick, presence, presence)

    def means(self, batch: Batch, picks: list[Pick]) -> np.ndarray:
        return self._summarised(batch, picks, lambda drawn, pixels: drawn.mean(0))

    def best_guesses(self, batch: Batch, picks: list[Pick]) -> np.ndarray:
        return self._summarised(batch, picks, self._likelihood.estimates)

    def copies(self, batch: Batch, picks: list[Pick], total: int) -> Iterator[np.ndarray]:
        for draw, path in self._walks(batch.by_place(), picks, averaged=1):
            yield self._missing_cells(batch, draw, path.latent[-1:])[0]

    def replicates(self, batch: Batch, picks: list[Pick], total: int) -> Iterator[np.ndarray]:
        for pick, (draw, path) in zip(picks, self._walks(batch.by_place(), picks), strict=True):
            loads = np.asarray(path.loads).T[: batch.real, : draw.in_use]
            mean = np.atleast_2d(draw.offset)[: batch.real] + loads @ draw.features[: draw.in_use]
            rng = np.random.default_rng([*pick, batch.rows.start])
            noise = rng.normal(size=mean.shape)
            if tails := batch.problem.tails:
                heavy = rng.standard_t(draw.params[DEGREES], mean.shape)
                noise = np.where(tails.pixels, heavy, noise)
            latent = mean + draw.params["noise"] * noise
            cells = self._likelihood.cells(latent, cuts_in(draw.parts), self.run.units)
            yield cells.astype(np.float32)

    def _summarised(
        self,
        batch: Batch,
        picks: list[Pick],
        summary: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Summarise the predictive draws of each missing cell, as (real rows, cells).

        Known cells hold 0. Draws are first clipped to the observed range, or one from the far tail
        of a skewed column would decide their mean.

        Args:
            batch: the rows to fill.
            picks: the posterior draws to use.
            summary: takes the drawn values as (draws, missing cells) and each such cell's pixel,
                and gives one number for each cell.
        """
        missing = np.isnan(batch.padded.flat[: batch.real])
        pixels = np.nonzero(missing)[1]
        drawn = np.concatenate(
            [
                self._missing_cells(batch, draw, path.latent)[:, missing]
                for draw, path in self._walks(batch, picks)
            ]
        )
        if (ranges := self.run.setup.ranges) is not None:
            drawn = ranges.at(pixels).within_observed(drawn)
        summaries = np.zeros(missing.shape)
        summaries[missing] = summary(drawn, pixels)
        return summaries

    def _walks(
        self, batch: Batch, picks: list[Pick], averaged: int = KEPT, least_stick: float = 1
    ) -> Iterator[tuple[PosteriorDraw, Walk]]:
        """Run the rows' Gibbs chains under each picked posterior draw in turn.

        Each carries on from where it ended under the previous pick from the same chain of the fit.

        Args:
            batch: the rows to explain.
            picks: the posterior draws to use.
            averaged: how many sweeps are averaged under each draw, after those that settle.
            least_stick: rows may also have an unused feature whose stick is above this.

        Yields:
            For each pick, the posterior draw and the ``Walk`` that the rows' chains made under it.
        """
        # The draws of a small fit differ most from each other, so its chains settle for longest.
        settling = int(np.clip(300 / math.sqrt(self.run.rows), 4, 60))
        last_by_chain: dict[int, tuple[Pick, Walk]] = {}
        for i, pick in enumerate(picks):
            draw = self.draw_for(batch, self.posterior.at(pick, least_stick))
            if pick.chain in last_by_chain:
                earlier, path = last_by_chain[pick.chain]
                latent = path.latent[-1]
                loads = self._carried(earlier, pick, np.asarray(path.loads))
                sweeps = settling
            else:
                latent = batch.problem.data.x.T
                loads = np.full((len(draw.features), len(batch.row_seeds)), np.nan, np.float32)
                sweeps = settling + self.first_sweeps
            seed = _seed(pick, i)
            path = walk(batch.problem, draw, seed, batch.row_seeds, latent, loads, sweeps, averaged)
            path = path._replace(latent=jax.device_get(path.latent))
            last_by_chain[pick.chain] = pick, path
            yield draw, path

    def _carried(self, old: Pick, new: Pick, loads: np.ndarray) -> np.ndarray:
        """Carry the rows' loads, z times amplitude, from one posterior draw to the next.

        Each load follows its feature, and is flipped if the feature is. It is 0 for a feature that
        the old draw lacks. Where features overlap, a chain that began afresh under each draw would
        not have settled.

        Args:
            old, new: two draws from one chain of the fit.
            loads: (features, rows), in the order of the old draw's features.

        Returns:
            The loads in the order of the new draw's features.
        """
        kept = self.posterior.kept
        order = self.posterior.order
        old_slots, old_flips = (kept[name][old][order(old)] for name in ("slot", "flip"))
        new_slots, new_flips = (kept[name][new][order(new)] for name in ("slot", "flip"))
        is_same = (new_slots[:, None] == old_slots) & (old_slots >= 0)
        loads = is_same.astype(np.float32) @ loads
        is_flipped = (is_same & (new_flips[:, None] != old_flips)).any(1)[:, None]
        return np.where(is_flipped, -loads if self._model.rows.amplitudes else 1 - loads, loads)

    def _missing_cells(self, batch: Batch, draw: PosteriorDraw, latent: Any) -> np.ndarray:
        """Turn latent Gaussian values into a batch's missing cells, in the user's units.

        ``latent`` is (sweeps, pixels, padded rows), and ``draw`` gives any cut points. The result
        is (sweeps, real rows, cells), in which only the missing cells are worked out.
        """
        latent = latent[..., : batch.real].swapaxes(1, 2)
        missing = np.isnan(batch.padded.flat[: batch.real])
        return self._likelihood.cells(latent, cuts_in(draw.parts), self.run.units, missing)


def _seed(pick: Pick, number: int) -> np.ndarray:
    """A raw random key for the posterior draw ``pick``, at position ``number`` in a list.

    The position makes the key differ each time that the list repeats a pick.
    """
    return np.array([pick.chain + (number << 10), pick.draw], np.uint32)
