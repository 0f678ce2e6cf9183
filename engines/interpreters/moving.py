"""Reading a run of the transformed IBP, in which each row has each feature at one place at most."""

from __future__ import annotations

import math
from typing import Any, cast

import numpy as np
import xarray as xr
from jax import Array

from ibpzoo.analysis import quick_guesses
from ibpzoo.analysis.interpreter import Details
from ibpzoo.analysis.locating import Explained, Locator
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.analysis.residuals import Sample
from ibpzoo.analysis.trials import Errors, trial_of
from ibpzoo.data.new_data import RowData, Rows
from ibpzoo.engines.explainers.particles import Likeliest, ParticleExplainer
from ibpzoo.engines.interpreters.fixed import FixedFeatures
from ibpzoo.inference.interfaces.placement import Placement
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.system.errors import InputError

ROWS_AT_ONCE = 64
"""Features are placed in batches of this many rows, so that one program serves them all."""

LEAST_QUICK_CELLS = 2**12
"""Smaller images and signals have too few cells to be judged without real predictions."""


class MovingFeatures(FixedFeatures):
    """The ``Interpreter`` of features that move, turn or grow."""

    def activation(self, state: State, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        placement = self.run.model.placement(self.run.item)
        total = np.zeros((len(rows), len(state.offset)), np.float32)
        for k in np.flatnonzero(z.any(1)):
            values = np.r_[state.features[k], np.float32(0)]
            rows_with_feature = np.flatnonzero(z[k])
            for batch in np.split(
                rows_with_feature, range(ROWS_AT_ONCE, len(rows_with_feature), ROWS_AT_ONCE)
            ):
                r = np.resize(state.r[k, rows[batch] % state.r.shape[1]], ROWS_AT_ONCE)
                total[batch] += values[sources_of(placement, r.astype(np.int32))[: len(batch)]]
        return np.asarray(state.offset) + total

    def splits(self, found: Relabelled) -> list[list[int]]:
        return []

    def details(self, found: Relabelled, k: int) -> Details:
        names = self.run.model.type_names
        type_probabilities = found.types[k]
        return Details(
            type=(names[type_probabilities.argmax()], type_probabilities.max()) if names else None
        )

    def quick_errors(self, found: Relabelled, sample: Sample) -> Errors | None:
        if sample.x.size < LEAST_QUICK_CELLS:
            return None
        trial = trial_of(self.run, sample)
        squares = quick_guesses.left_out_errors(self.run, trial.rows, trial.x)
        return Errors(trial, squares, "cells that are left out one at a time")

    def leverages(self, found: Relabelled, rows: np.ndarray) -> np.ndarray:
        return np.zeros(len(rows))

    def summed(self, found: Relabelled, loads: np.ndarray) -> np.ndarray:
        raise InputError(
            "Codes do not say where features lie, so rows cannot be made from them. Use locate."
        )

    def placed(self, found: Relabelled, r: np.ndarray) -> np.ndarray:
        placement = self.run.model.placement(self.run.item)
        images = np.zeros((*r.shape, math.prod(self.run.item)))
        for k, feature in enumerate(found.features):
            images[:, k] = np.r_[feature, 0][sources_of(placement, r[:, k])]
        return images

    def places(self, found: Relabelled, rows: Rows, best: Likeliest) -> xr.Dataset | None:
        return self.locator(found).places(rows, best.codes, best.z, best.r)

    def locator(self, found: Relabelled) -> Locator:
        return MovingLocator(self.run, found)


class MovingLocator(Locator):
    """Finds where moving features lie in rows, from the particles that explain each row."""

    def locate(self, rows: Rows) -> xr.Dataset:
        best = self._likeliest(rows.unnamed)
        return self.places(rows, best.codes, best.z, best.r)

    def unordered(self, data: RowData, sweeps: int) -> tuple[Explained, None]:
        _, z, r, nearby = self._likeliest(data, self.reach(self.run.item))
        row, feature = np.nonzero(z)
        probability = cast(np.ndarray, nearby)[z]
        return Explained(row, feature, r[z], np.ones(len(row)), probability, 0 * row), None

    def footprints(self, r: np.ndarray, item: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        channels = math.prod(item[2:])
        sources = sources_of(self.model.placement(item), r)[:, ::channels] // channels
        return np.broadcast_to(np.arange(sources.shape[1]), sources.shape), sources

    def _likeliest(self, data: RowData, reach: np.ndarray | None = None) -> Likeliest:
        """Each row's probability of each reported feature, and its likeliest explanation.

        ``reach`` is how far, down and across, a place may be from the likeliest and count as near.
        With None, the probabilities ``nearby`` are not worked out.
        """
        explainer = cast(ParticleExplainer, self.run.engine.explainer(self.run))
        return explainer.likeliest(self.found, data, reach)


def sources_of(placement: Placement, r: np.ndarray) -> np.ndarray:
    """For each transformation in ``r``, the index of the feature's pixel that each pixel shows.

    The result is a NumPy array, (len(r), pixels). A pixel that the feature does not reach has the
    index one past the feature's last.
    """
    return np.asarray(_sources(placement, r))


@compiled()
def _sources(placement: Placement, r: Any) -> Array:
    """For each transformation in ``r``, the index of the feature's pixel that each pixel shows.

    This is ``placement.sources`` as a compiled program. The result is (len(r), pixels).
    """
    return placement.sources(r)
