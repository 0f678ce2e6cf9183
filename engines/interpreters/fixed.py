"""Reading a run whose features are fixed in place, and are present or absent."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import xarray as xr
from jax import Array

from ibpzoo.analysis import quick_guesses
from ibpzoo.analysis.interpreter import Interpreter
from ibpzoo.analysis.locating import Parts
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.analysis.residuals import Sample
from ibpzoo.analysis.splits import splits
from ibpzoo.analysis.trials import Errors, trial_of
from ibpzoo.data.new_data import Rows
from ibpzoo.engines.explainers.particles import Likeliest, ParticleExplainer
from ibpzoo.engines.interpreters import training_means
from ibpzoo.inference.core.align import Flips
from ibpzoo.inference.data.padding import widened
from ibpzoo.inference.interfaces.amplitudes import Amplitudes
from ibpzoo.inference.interfaces.likelihood import LikelihoodTerms, Params
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.models.likelihoods.noisy_or import NoisyOr
from ibpzoo.models.parts.part import Sites

FEW_CELLS = 2**17
"""Data of up to this many cells is small: plain methods cost less on it than compiling others."""

MOST_LEVERAGE = 0.5
"""The cap on a training row's leverage, which is how far it sways the features towards itself."""

INPUT_SCALE = 10
"""Inputs are stretched so much for their leverages, as their vague prior shrinks them little."""


class FixedFeatures(Interpreter):
    """Reads a run whose features are fixed in place. The other interpreters build on it.

    The methods that it overrides are described in ``Interpreter``.
    """

    def loads(self, state: State, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        """How much of each feature some training rows have, as (features, rows).

        That is z times the amplitude, which is 1 unless the model has amplitudes.

        Args:
            rows: the indices of the training rows.
            z: (features, rows), which features to count in each of them.
        """
        return z * np.float32(1)

    def activation(self, state: State, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        return np.asarray(state.offset) + self.loads(state, rows, z).T @ np.asarray(state.features)

    @property
    def amplitude_prior(self) -> Amplitudes | None:
        """The prior of the degree to which a row has a feature, or None if it is always 1."""
        kind = self.run.model.amplitudes
        return Amplitudes(positive=kind == "positive") if kind else None

    @property
    def flips(self) -> Flips:
        placement = self.run.model.placement(self.run.item)
        return Flips.of(placement, self.run.likelihood.has_offset, self.amplitude_prior)

    def reported(self, found: Relabelled) -> PosteriorDraw:
        """The reported features as one posterior draw, with each hyperparameter at its mean.

        The draw is padded with unused features to the truncation, so that it needs no new program.
        """
        sites, log_sticks = self.reported_sites(found)
        dims = self.run.engine.site_dims(self.run.axes)
        spare = max(self.run.states.size - len(log_sticks), 0)
        for name in sites:
            if dims.get(name, ())[:1] == ("stick",):
                sites[name] = widened(sites[name], spare, axis=0)
        padded_sticks = np.pad(log_sticks, (0, spare), constant_values=-1)
        return self.run.site_map.from_sites(sites, padded_sticks, len(log_sticks))

    def reported_sites(self, found: Relabelled) -> tuple[Sites, np.ndarray]:
        """Express the reported features ``found`` as one draw of the model's NumPyro sites.

        Returns:
            The sites, with each hyperparameter at its mean over the chains that agree, and each
            feature's log stick, estimated from the share of the rows that have it.
        """
        run = self.run
        kept = self.run.draws.kept()
        terms: Any = run.likelihood.terms(run.units, run.layout)
        names = [*terms._fields, *(name for part in run.model.parts for name in part.site_names)]
        sites = {name: kept[name][found.agrees].mean((0, 1)) for name in names if name in kept}
        sites["features"] = run.likelihood.nearest(found.features)
        sites["types"] = found.types.argmax(1)
        if run.likelihood.has_offset:
            sites["offset"] = found.offset[: math.prod(run.layout.item)]
        return sites, np.log(found.usage * run.rows / (run.rows + 1))

    def splits(self, found: Relabelled) -> list[list[int]]:
        return splits(self.run, found)

    def quick_errors(self, found: Relabelled, sample: Sample) -> Errors | None:
        trial = trial_of(self.run, sample)
        known = trial.given.reshape(trial.x.shape)
        guess = quick_guesses.by_gibbs(self.run, found, trial.rows, known)
        return Errors(trial, trial.squared_errors(self.run, found, guess))

    def leverages(self, found: Relabelled, rows: np.ndarray) -> np.ndarray:
        """How far each training row with an index in ``rows`` sways the features towards itself.

        These are the leverages of a ridge regression on the rows' amplitudes in ``found`` and on
        any inputs, capped at ``MOST_LEVERAGE``. They are 0 if the features' values are binary.
        """
        if self.run.likelihood.binary:
            return super().leverages(found, rows)
        inputs = (INPUT_SCALE * values for values in self.run.setup.inputs.values())
        design = np.hstack([found.amplitudes, *inputs])
        centred = design - design.mean(0)
        inverse = np.linalg.inv(centred.T @ centred + np.eye(centred.shape[1]))
        leverages = (centred[rows] @ inverse * centred[rows]).sum(1) + 1 / len(centred)
        return leverages.clip(max=MOST_LEVERAGE)

    def rebuilt(
        self, found: Relabelled, total: np.ndarray, inputs: Mapping[str, Any]
    ) -> np.ndarray:
        run = self.run
        draw = self.reported(found)
        activation = draw.offset + total / run.units.scale + run.baseline(draw, inputs)
        terms = run.likelihood.terms(run.units, run.layout)
        centre, scale = run.likelihood.data_units(run.units)
        return np.asarray(_mean(terms, draw.params, activation.astype(np.float32))) * scale + centre

    def take_apart(self, found: Relabelled, rows: Rows) -> Parts:
        best = cast(ParticleExplainer, self.run.engine.explainer(self.run)).likeliest(
            found, rows.unnamed
        )
        images = self.placed(found, best.r) * best.z[..., None]
        rebuilt = self.rebuilt(found, images.sum(1), rows.inputs).reshape(rows.values.shape)
        images = images.reshape(*best.z.shape, *self.run.item)
        return Parts(self.places(found, rows, best), best.z, images, rebuilt)

    def placed(self, found: Relabelled, r: np.ndarray) -> np.ndarray:
        """Lay each reported feature on each row, as (rows, features, pixels).

        ``r`` is (rows, features) of transformations, which leave a fixed feature as it is.
        """
        return np.broadcast_to(found.features.astype(float), (len(r), *found.features.shape))

    def places(self, found: Relabelled, rows: Rows, best: Likeliest) -> xr.Dataset | None:
        """Where the reported features lie in some rows, or None if features do not move.

        ``best`` holds the rows' likeliest explanations by the reported features ``found``.
        """
        return None


class BinaryFeatures(FixedFeatures):
    """Reads a run of the plain IBP, whose running means can also impute its training data."""

    def training_means(self, missing: np.ndarray) -> np.ndarray | None:
        """The posterior means of the training cells that ``missing`` marks, from running means.

        ``missing`` is (rows, pixels). The result is None unless the model is linear-Gaussian or
        noisy-OR with no optional parts. It is also None for small data, which can afford to explain
        its rows afresh, as that is more accurate.
        """
        run = self.run
        is_large = run.rows * math.prod(run.item) > FEW_CELLS
        if (
            is_large
            and isinstance(run.likelihood, LinearGaussian | NoisyOr)
            and not run.model.parts
        ):
            return training_means.expected(run, missing)
        return None


@compiled()
def _mean(likelihood: LikelihoodTerms, params: Params, activation: Any) -> Array:
    """The mean of the data under a likelihood, given its hyperparameters and the activation.

    The activation is each row's offset plus its features, in the kernels' units.
    """
    return likelihood.distribution(params, activation).mean
