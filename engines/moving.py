"""The engine of the transformed IBP itself: the sampler of Austerweil and Griffiths (2010)."""

from __future__ import annotations

import math
from typing import Any

from ibpzoo.analysis.interpreter import Interpreter
from ibpzoo.data.observations import Axes
from ibpzoo.engines.base import BaseEngine
from ibpzoo.engines.interpreters.moving import MovingFeatures
from ibpzoo.engines.memory import usual_memory
from ibpzoo.inference.interfaces.moves import Scan, Sweep
from ibpzoo.inference.interfaces.placement import Placement
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Search
from ibpzoo.inference.kernels.convolutional import scan_convolutional
from ibpzoo.inference.kernels.gibbs import scan_features
from ibpzoo.inference.kernels.hyperparameters import HYPERPARAMETERS, UNUSED_POSES
from ibpzoo.inference.kernels.reposing import CHANGE_OF_POSE
from ibpzoo.inference.kernels.singletons import BIRTH_OR_DEATH
from ibpzoo.inference.placements.posed import Posed
from ibpzoo.inference.placements.shifts import Shifts
from ibpzoo.inference.search.annealing import ANNEAL
from ibpzoo.inference.search.births import BIRTH, REBIRTH, SPLIT
from ibpzoo.inference.search.local_search import LocalSearch, RefittingScan
from ibpzoo.inference.search.matching_pursuit import MATCHING_PURSUIT
from ibpzoo.inference.search.poses import REPOSE
from ibpzoo.inference.search.repairs import DELETE, REFRAME, RESCAN
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.sampler.engine import Load
from ibpzoo.sampler.run import Run

NEIGHBOURS = 5
"""After a proposal of one or two features, the search scans only this many others."""


class MovingEngine(BaseEngine):
    """The engine of the transformed IBP, in which a row has each feature at most once.

    Each row has a transformation for each feature, and a scan weighs all the possible
    transformations at once.
    """

    def uses_gram(self, missing: bool) -> bool:
        return False

    def cell_cost(self, item: tuple[int, ...], uses_gram: bool = False) -> int:
        r_prior = self.model.placement(item).r_prior
        if r_prior.n_positions > 1:  # nearly all is FFTs: one for the row, and one for each pose
            return 10 * (1 + r_prior.n_poses)
        return super().cell_cost(item)

    def padded_terms(
        self, item: tuple[int, ...], units: Units, columns: int | None
    ) -> tuple[Any, Placement, int | None]:
        return super().padded_terms(item, units, None)

    def memory(self, load: Load) -> dict[str, float]:
        uses = usual_memory(self.model, load, uses_gram=False, moves=True)
        pixels = math.prod(load.shape[1:])
        if (poses := self.model.reach(load.shape[1:])[0]) > 1:
            uses["transformations"] += poses * (64 * pixels + 200 * poses) + 600 * pixels
        return uses

    def sweep(self, problem: Problem) -> Sweep:
        moves = [
            HYPERPARAMETERS,
            *problem.part_moves,
            *problem.prior.moves(problem),
            BIRTH_OR_DEATH,
        ]
        if isinstance(problem.placement, Posed):
            moves.append(UNUSED_POSES)
        if _can_repose(problem):
            moves.append(CHANGE_OF_POSE)
        return Sweep(tuple(moves), self._scan(problem))

    def search(self, problem: Problem) -> Search[Any]:
        r_prior = problem.placement.r_prior
        repairs = [REFRAME] if problem.placement.can_reframe else []
        if _can_repose(problem):
            repairs.append(REPOSE)
            if r_prior.n_positions == 1:  # a birth is cheap only if there are no positions to try
                repairs.append(REBIRTH)
        half_cycle = BIRTH, *repairs, RESCAN, DELETE, BIRTH, *repairs, SPLIT, DELETE

        # A scan frees a row from a wrong choice only if covering a pixel twice is harmless, and
        # there are few poses to mistake. Elsewhere that takes annealing, which is slow to compile.
        is_hard = not self.model.resolved_likelihood.binary or r_prior.n_poses > 1
        anneal = (ANNEAL,) if is_hard and r_prior.n_positions > 1 else ()
        cycle = RESCAN, *half_cycle, *anneal, SPLIT, *half_cycle, MATCHING_PURSUIT, *anneal
        scan = self._scan(problem)
        return LocalSearch(
            RefittingScan(scan) if self.model.heavy_tails else scan, cycle, NEIGHBOURS
        )

    def feature_dims(self, axes: Axes) -> tuple[str, ...]:
        return axes.feature_dims(True)

    def interpreter(self, run: Run) -> Interpreter:
        return MovingFeatures(run)

    def _scan(self, problem: Problem) -> Scan:
        """The Gibbs scan of Z and the transformations that suits this problem.

        It is the convolutional scan for small linear-Gaussian features that only shift, in data
        with no missing values. Otherwise it is the general scan.
        """
        is_small = isinstance(problem.placement, Shifts) and problem.placement.is_sparse
        is_gaussian = self.model.resolved_likelihood.quadratic and not self.model.heavy_tails
        if is_small and is_gaussian and not problem.data.missing:
            return scan_convolutional
        return scan_features


def _can_repose(problem: Problem) -> bool:
    """Whether the sampler may change which pose of a shape counts as the feature itself.

    That needs features with poses, some pair of which is not redundant.
    """
    return isinstance(problem.placement, Posed) and problem.placement.can_repose
