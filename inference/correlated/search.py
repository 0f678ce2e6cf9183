"""The search of a model with correlated amplitudes, which takes them as independent."""

from __future__ import annotations

import dataclasses

from jax import Array

from ibpzoo.inference.correlated.minor import MinorLayer
from ibpzoo.inference.graded.rows import GradedAssignments, amplitude_prior_of
from ibpzoo.inference.graded.search import FactorProgress, FactorSearch
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Steps
from ibpzoo.inference.interfaces.state import State


@dataclasses.dataclass(frozen=True)
class UncorrelatedSearch(FactorSearch):
    """A ``FactorSearch`` of the problem without correlations or minor factors.

    Minor factors would hide a feature that is yet to be found. The burn-in brings in both.
    """

    def advance(
        self, problem: Problem, seed: Array, state: State, progress: FactorProgress, steps: Steps
    ) -> tuple[State, FactorProgress, Array]:
        return super().advance(uncorrelated(problem), seed, state, progress, steps)


def uncorrelated(problem: Problem) -> Problem:
    """The problem with independent amplitudes, and no minor factors."""
    parts = tuple(part for part in problem.parts if not isinstance(part, MinorLayer))
    return problem._replace(rows=GradedAssignments(amplitude_prior_of(problem)), parts=parts)
