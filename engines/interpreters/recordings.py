"""Reading a run of events in recordings, whose noise is an autoregression."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from ibpzoo.analysis.locating import SWEEPS, Explained, Locator
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.analysis.residuals import Sample, state_of
from ibpzoo.analysis.trials import Errors, trial_of
from ibpzoo.data.new_data import RowData
from ibpzoo.discovery.recordings.noise import whitened
from ibpzoo.discovery.recordings.templates import peaks_of
from ibpzoo.engines.interpreters.occurrences import ListLocator, OccurringFeatures
from ibpzoo.engines.whitening import filters_of
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.recordings.noise import StretchWeights
from ibpzoo.models.common.autoregression import Autoregression
from ibpzoo.models.transforming import Transforming

LEAST_PROBABILITY = 0.5
"""An event is not listed if its probability is lower."""


class EventLocator(ListLocator):
    """Lists the events that the pursuit finds, but for those that exact sweeps then do without."""

    def unordered(self, data: RowData, sweeps: int) -> tuple[Explained, np.ndarray]:
        events, means = super().unordered(data, sweeps or SWEEPS)
        is_kept = events.probability >= LEAST_PROBABILITY
        return Explained(*(array[is_kept] for array in events)), means


class RecordingFeatures(OccurringFeatures):
    """The ``Interpreter`` of events whose residuals are noise only once they are whitened."""

    @property
    def _model(self) -> Transforming:
        """The run's model."""
        return cast(Transforming, self.run.model)

    @property
    def _frame(self) -> int:
        """How many samples a feature lasts."""
        return self.run.layout.feature[len(self.run.item) > 1]

    def fitted_cells(self, state: State, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The activation plus the innovations, at one level, so that the checks judge those.

        An innovation that is not known is drawn.
        """
        activation, innovations = self._innovations(state, rows, x)
        if levels := state.get(StretchWeights):
            stretch = cast(Autoregression, self._model.autoregression).stretch
            weights = np.asarray(levels.stretch_weights)[rows].repeat(stretch, 1)
            innovations *= np.sqrt(weights[:, : innovations.shape[1]])
        drawn = state.params["noise"] * np.random.default_rng(0).normal(size=innovations.shape)
        return activation + np.where(np.isnan(innovations), drawn, innovations).reshape(x.shape)

    def quick_errors(self, found: Relabelled, sample: Sample) -> Errors | None:
        run = self.run
        trial = trial_of(run, sample)
        innovations = self._innovations(state_of(run, run.best_chain), trial.rows, trial.x)[1]
        errors = (innovations / filters_of(self._model)[:, 0] * run.units.scale).reshape(
            trial.x.shape
        )
        trial = trial._replace(hidden=trial.hidden & ~np.isnan(errors))
        return Errors(trial, errors**2, "samples that are predicted from the events and their past")

    def _innovations(
        self, state: State, rows: np.ndarray, x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The activation of some training ``rows``, and what whitening leaves of their data ``x``.

        They are (rows, cells) and (rows, samples, channels), in the kernels' units.
        """
        filters = filters_of(self._model)
        activation = self.activation(state, rows, np.asarray(state.z)[:, rows])
        errors = super().fitted_cells(state, rows, x) - activation
        by_channel = errors.reshape(len(x), -1, len(filters)).swapaxes(1, 2)
        return activation, whitened(by_channel, filters).swapaxes(1, 2)

    def locator(self, found: Relabelled) -> Locator:
        return EventLocator(self.run, found)

    def peaks(self, found: Relabelled) -> np.ndarray:
        filters = filters_of(self._model)
        templates = found.features.reshape(-1, self._frame, len(filters))
        return peaks_of(templates.swapaxes(1, 2), filters)

    @property
    def notes(self) -> list[str]:
        model = self._model
        noise: Any = model.autoregression
        sizes = "varies in size" if model.amplitudes else "has one size"
        spacing = (
            f"are at least {model.spacing:,} samples apart" if model.spacing else "may overlap"
        )
        colour = f"an autoregression of order {noise.order}" if noise.order else "white"
        bursts = f", and has a level of its own in every {noise.stretch} samples" * bool(
            noise.stretch
        )
        choices = (
            f"Each kind of event lasts up to {self._frame:,} samples and {sizes}. "
            f"Events {spacing}. The noise is {colour}{bursts}."
        )
        return [choices, *super().notes]
