"""Reading a run whose signed amplitudes correlate."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.analysis.traits.estimates import levels_in
from ibpzoo.analysis.traits.scores import rotated_scores
from ibpzoo.data.new_data import RowData
from ibpzoo.engines.interpreters.factors import GradedFeatures
from ibpzoo.inference.interfaces.correlation import MinorFactors
from ibpzoo.inference.interfaces.state import State

LEAST_LACKING = 0.15
"""Features are sparse in the rows only if more than this share of the rows lack them."""

LACKING_BY_CHANCE = 4.0
"""Where every row has them, a search still finds up to this over √rows of the rows lacking them."""

LEAST_TIE = 1.0
"""A feature that ties columns together less than this is too faint to show which rows lack it.

That is about three columns, of which it explains 40% each.
"""

MANY_LEVELS = 24
"""A table that is mostly categories, with more levels than this, is never made dense."""

WEAK_SHARE = 0.15
"""Features that some chain lacks are left out if they hold no more of the variance than this."""


class CorrelatedFeatures(GradedFeatures):
    """The ``Interpreter`` of correlated amplitudes, which it scales to a variance of 1."""

    most_rows = 1000

    def activation(self, state: State, rows: np.ndarray, z: np.ndarray) -> np.ndarray:
        activation = super().activation(state, rows, z)
        if minor := state.get(MinorFactors):
            activation += np.asarray(minor.minor_scores)[:, rows].T @ np.asarray(
                minor.minor_loadings
            )
        return activation

    def aligned(
        self, at: tuple[Any, ...], shifted: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        return super().aligned(at, shifted) * self._deviations[at][:, None]

    def every_row_has_all(self, states: list[State]) -> bool:
        if (levels_in(self.run) > 1).sum() > max(self.run.item[0] / 2, MANY_LEVELS):
            return False  # nearly every level of every category would need a feature of its own
        weights, lacking = np.concatenate([self._lacking(state) for state in states], 1)
        weights = weights * (weights >= LEAST_TIE)
        by_chance = max(LEAST_LACKING, LACKING_BY_CHANCE / math.sqrt(self.run.rows))
        return bool(weights @ lacking <= by_chance * weights.sum())

    def _lacking(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        """How far each of a state's features ties columns together, and the share that lacks it."""
        rows = self.run.axes.shape[0]
        loads = self.loads(state, np.arange(rows), np.asarray(state.z)[:, :rows])
        squares = (state.features / state.params["noise"]) ** 2 * loads.var(1)[:, None]
        ties = squares / (1 + squares)
        return np.sqrt((ties.sum(1) ** 2 - (ties**2).sum(1)).clip(0)), (loads == 0).mean(1)

    def can_leave_out(self, features: np.ndarray, usage: np.ndarray, unstable: np.ndarray) -> bool:
        squares = features**2 * usage[:, None]
        shares = (squares / (squares.sum(0) + self._noise(np.arange(self.run.chains)) ** 2)).sum(1)
        return self.run.layout.by_column and shares[unstable].sum() <= WEAK_SHARE * shares.sum()

    def encode(self, found: Relabelled, data: RowData, amplitudes: bool = False) -> np.ndarray:
        if not (found.shares and found.shares.rotated):
            return super().encode(found, data, amplitudes)
        if amplitudes:
            return rotated_scores(self.run, found.shares, data)[0]
        return np.ones((len(data.values), len(found.features)))

    def splits(self, found: Relabelled) -> list[list[int]]:
        return [] if found.shares and found.shares.rotated else super().splits(found)

    def fills_any_truncation(self, found: Relabelled) -> bool:
        return len(found.features) < self.run.states.size - 1

    @functools.cached_property
    def _deviations(self) -> np.ndarray:
        """The standard deviation of each amplitude in each kept draw, as (chain, draw, stick)."""
        root = self.run.draws.kept()["precision_root"].astype(float)
        return np.sqrt(np.linalg.inv(root @ root.mT).diagonal(0, -2, -1))
