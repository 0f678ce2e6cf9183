"""The engine of an IBP in which every row has every feature, as every person has every trait."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from ibpzoo.engines.correlated import CorrelatedEngine
from ibpzoo.inference.core.embedded import Embedded
from ibpzoo.inference.correlated.dense import PrincipalStart, scan_dense
from ibpzoo.inference.correlated.gaps import ACROSS_GAPS
from ibpzoo.inference.interfaces.moves import Move, Sweep
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Directions, Search
from ibpzoo.inference.latent.moves import LATENT_VALUES, LATENT_VALUES_WITH_FEW_CUTS, RESCALE
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.sampler import warmup
from ibpzoo.sampler.run import Run, Setup

FEW_FACTORS = 16
"""With more factors than this, a matrix for each row costs more than the mixing that it gains."""


class DenseEngine(CorrelatedEngine):
    """The engine of correlated amplitudes under an α so large that Z is all ones."""

    def terms(self, item: tuple[int, ...], units: Units) -> Any:
        return super().terms(item, units)._replace(sparse=None)

    def start(
        self, setup: Setup, problem: Problem, directions: Directions | None, chains: int
    ) -> Run:
        strong = max(self._shared_directions(cast(Directions, directions)), 1)
        most = max(problem.data.pixels // 2, 1)  # more would leave the noise undetermined
        ceiling = setup.model.max_features or setup.ceiling or strong
        model = setup.model.replace(max_features=min(strong, ceiling, most))
        return warmup.start(setup._replace(model=model, ceiling=ceiling), problem, 0, chains)

    def _shared_directions(self, directions: Directions) -> int:
        """How many of the data's strong principal directions do not lie mostly in one category.

        A feature of one category alone is all but unidentified, and would drift.
        """
        squares = np.asarray(directions.whiten)[:, : int(directions.strong)] ** 2
        owners = self.model.resolved_likelihood.owners(len(squares))
        in_category = owners == np.flatnonzero(np.bincount(owners) > 1)[:, None]
        return int(((in_category @ squares).max(0, initial=0) <= squares.sum(0) / 2).sum())

    def features_found(self, in_use: np.ndarray, progress: Any) -> np.ndarray:
        return np.full(len(in_use), -np.inf)  # the truncation is final, however small it is

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        # Loadings hardly depend on the cuts, and only a column without a unit is rescaled.
        has_units = all(column.has_unit for column in self.model.resolved_likelihood.table)
        moves = tuple(
            LATENT_VALUES_WITH_FEW_CUTS if move is LATENT_VALUES else move
            for move in super().moves(problem)
            if not (move is RESCALE and has_units)
        )
        factors = (self.model.max_features or 0) + (self.model.minor_factors or 0)
        return (*moves, ACROSS_GAPS) if problem.link and factors <= FEW_FACTORS else moves

    def sweep(self, problem: Problem) -> Sweep:
        return super().sweep(problem)._replace(scan=scan_dense)

    def search(self, problem: Problem) -> Search[Any]:
        return PrincipalStart()

    def embedded(self, problem: Problem) -> Embedded:
        return super().embedded(problem)._replace(refit=scan_dense)
