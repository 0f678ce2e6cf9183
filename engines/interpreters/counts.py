"""Reading a run of additive counts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ibpzoo.analysis.counts import CountFindings
from ibpzoo.analysis.faint_features import standing_of
from ibpzoo.analysis.locating import Parts
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.analysis.residuals import Sample
from ibpzoo.data.new_data import Rows
from ibpzoo.engines.interpreters.fixed import FixedFeatures
from ibpzoo.inference.core.align import Flips
from ibpzoo.inference.graded.rows import amplitudes_of
from ibpzoo.inference.interfaces.state import State


class CountFeatures(FixedFeatures):
    """The ``Interpreter`` of ``Counts``. The methods that it overrides are described there."""

    hopeless_r_hat = 1.2

    @property
    def flips(self) -> Flips:
        return Flips(complement=False, sign=False)

    def loads(self, state: State, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        return z * np.asarray(amplitudes_of(state))[:, rows]

    def is_strong(self, features: np.ndarray, usage: np.ndarray, chain: int) -> np.ndarray:
        standing = standing_of(self.run)
        return ~(standing.is_lone | standing.is_faint)[chain]

    def fills_any_truncation(self, found: Relabelled) -> bool:
        return len(found.features) < self.run.states.size - 2  # the others are faint, or passing

    def quick_errors(self, found: Relabelled, sample: Sample) -> None:
        return None

    def leverages(self, found: Relabelled, rows: np.ndarray) -> np.ndarray:
        return np.zeros(len(rows))

    def rebuilt(
        self, found: Relabelled, total: np.ndarray, inputs: Mapping[str, Any]
    ) -> np.ndarray:
        return total

    def take_apart(self, found: Relabelled, rows: Rows) -> Parts:
        exposures = CountFindings(self.run).exposures(rows.unnamed)
        parts = exposures.mean[..., None] * found.features
        return Parts(None, exposures.probability > 0.5, parts, parts.sum(1))
