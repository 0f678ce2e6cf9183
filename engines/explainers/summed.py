"""Estimates of rows' probabilities that sum out the features' values, given the training data."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import jax
import numpy as np
from scipy.special import logsumexp

from ibpzoo.analysis.explainer import Estimator, seed_of
from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.data.new_data import RowData
from ibpzoo.engines.explainers.conjugate import Regression
from ibpzoo.inference.data.padding import rounded
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.predict import summed_values
from ibpzoo.inference.predict.new_rows import explain
from ibpzoo.sampler.schedule import FEW_ROWS

if TYPE_CHECKING:
    from ibpzoo.engines.explainers.particles import ParticleExplainer

WORK = 2**25
"""Sets the usual number of draws, in cells visited for each new row."""

MOST_WORK = 2**22
"""Values are not summed out if that would visit more cells than this, for each row and draw."""

SEARCH_WORK = 2**23
"""The search for poses is as wide as this allows, in cells visited for each row and draw."""

WIDEST_BEAM = 16
"""The most arrangements that each of those searches keeps."""

DRAWS = 16, 256
"""The least and the most that the usual number of draws may be."""


class SummedValues:
    """Scores new rows under each draw's Z, without relying on the values that the draw has.

    Args:
        explainer: explains rows under one draw, by particles.
        training: (rows, *item), the training data as the fit saw it, in the user's units.
    """

    def __init__(self, explainer: ParticleExplainer, training: np.ndarray) -> None:
        self._explainer = explainer
        self._training = RowData(training.astype(float), {})
        self._posterior = explainer.posterior
        self._placement = explainer.model.placement
        self._features = max(self._posterior.used.sum(-1).mean(), 1)

    def estimators(self, plain: Estimator) -> list[Estimator]:
        """The estimators to try in turn, among which may be the ``plain`` mean over the draws."""
        explainer = self._explainer
        if explainer.run.likelihood.quadratic and not explainer.model.keeps_r:
            return [Estimator(self._by_regression, min(plain.usual_draws, DRAWS[1]))]
        rows, pixels = self._training.flat.shape
        # Each transformation of a new row is laid onto the feature's values, one by one.
        laid = self._placement.n_transforms * self._placement.feature_size
        work = self._features * (rows * pixels + laid)
        if work > MOST_WORK:
            return [plain]
        by_sweep = Estimator(self._by_sweep, int(np.clip(WORK / work, *DRAWS)))
        if self._beam:
            return [by_sweep._replace(usual_draws=2 * DRAWS[0])]
        # With few rows, each may make a rare value likely, and no spread among draws would show it.
        return [by_sweep] if rows <= FEW_ROWS else [plain, by_sweep]

    @property
    def _beam(self) -> int:
        """The width of the searches for the training rows' poses, or 0 if there are none."""
        r_prior = self._placement.r_prior
        rows = len(self._training.values)
        if r_prior.n_poses == 1 or rows > FEW_ROWS:
            return 0
        searches = r_prior.n_poses if r_prior.identity is None else rows
        tried = searches * (rows * r_prior.n_poses + self._placement.n_transforms)
        affordable = SEARCH_WORK / (self._features * tried * self._placement.feature_size)
        return min(2 ** math.floor(math.log2(affordable)), WIDEST_BEAM) if affordable >= 1 else 0

    def _by_sweep(self, data: RowData, picks: list[Pick]) -> Iterator[tuple[int, slice, Any]]:
        """Yield rows' log densities under each draw, summing out one feature at a time."""
        explainer = self._explainer
        rows = len(self._training.values)
        # Rows that are all missing change nothing, and let nearby sizes share a program.
        spare = 0 if self._beam else rounded(rows, 2) - rows
        padded = np.pad(self._training.flat, [(0, spare), (0, 0)], constant_values=np.nan)
        training_data = explainer.problem_of(RowData(padded, {}), True, 0).data
        log_units = explainer.log_units(data)
        for batch in explainer.batches(data, explainer.score_particles):
            for i, pick in enumerate(picks):
                draw = explainer.draw_for(batch, self._posterior.at(pick))
                seeds = seed_of(pick), batch.row_seeds
                found = explain(batch.problem, draw, *seeds, explainer.score_particles)
                z, r = (np.pad(a, [(0, 0), (0, spare)]) for a in self._assignments(pick))
                training = summed_values.Training(training_data, z, r)  # type: ignore[arg-type]
                with jax.enable_x64(True):
                    results = summed_values.log_probability(
                        self._beam, batch.problem, draw, training, found, *seeds, batch.real
                    )
                yield i, batch.rows, np.asarray(results)[: batch.real] - log_units[batch.rows]

    def _by_regression(self, data: RowData, picks: list[Pick]) -> Iterator[tuple[int, slice, Any]]:
        """Yield rows' log densities under each draw of a linear-Gaussian IBP, in closed form.

        If there are too many sets of features to sum over, particles choose some.
        """
        explainer = self._explainer
        x = explainer.standardised(data)
        log_units = explainer.log_units(data)
        particles = explainer.score_particles
        for i, pick in enumerate(picks):
            draw = self._posterior.at(pick)
            used = int(draw.in_use)
            regression = self._regression(pick, draw)
            if used <= explainer.most_summed:
                log_sticks = np.asarray(draw.log_sticks[:used], float)
                yield i, slice(None), regression.log_probability(x, log_sticks) - log_units
                continue
            features = np.pad(regression.features, [(0, len(draw.features) - used), (0, 0)])
            offset = regression.offset.astype(np.float32)
            means: Any = features.astype(np.float32), offset, *draw[2:]
            for batch in explainer.batches(data, particles):
                at_means = explainer.draw_for(batch, PosteriorDraw(*means))
                found = explain(batch.problem, at_means, seed_of(pick), batch.row_seeds, particles)
                z = np.moveaxis(np.asarray(found.z, float)[:used, :, : batch.real], 0, -1)
                log_weights = np.asarray(found.log_weights, float)[:, : batch.real]
                log_weights += regression.log_reweighting(x[batch.rows], z)
                results = logsumexp(log_weights, 0) - math.log(particles)
                yield i, batch.rows, results - log_units[batch.rows]

    def _regression(self, pick: Pick, draw: PosteriorDraw) -> Regression:
        """The posterior of the features given one draw's Z. Missing values are drawn under it."""
        z = 1.0 * self._assignments(pick)[0][: draw.in_use].T
        x = self._explainer.standardised(self._training)
        noise, feature_scale = (
            np.asarray(draw.params[name]) for name in ("noise", "feature_scale")
        )
        if (missing := np.isnan(x)).any():
            shocks = np.random.default_rng(pick).normal(size=x.shape)
            x = np.where(
                missing, draw.offset + z @ draw.features[: draw.in_use] + noise * shocks, x
            )
        offset_scale = cast(Any, self._explainer.model.likelihood).offset_scale
        offset_scale = np.ravel(0.0 if offset_scale is None else offset_scale)[: x.shape[1]]
        return Regression(x, z, noise, feature_scale, offset_scale)

    def _assignments(self, pick: Pick) -> tuple[np.ndarray, np.ndarray]:
        """The training rows' z and r in one draw, (features, rows), with those in use first."""
        kept = self._posterior.kept
        z = kept["Z"][pick].T[self._posterior.order(pick)] > 0
        r = kept["R"][pick].T[self._posterior.order(pick)] if "R" in kept else np.zeros(z.shape)
        return z, r.astype(np.int32)
