"""What the models whose features move, turn or grow have in common."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ibpzoo.inference.interfaces.moves import Scan, Sweep
from ibpzoo.inference.interfaces.parts import Placement
from ibpzoo.inference.interfaces.state import Problem
from ibpzoo.inference.kernels.convolutional import scan_convolutional
from ibpzoo.inference.kernels.gibbs import scan_features
from ibpzoo.inference.kernels.heavy_tails import TAILS, scan_reweighted
from ibpzoo.inference.kernels.reposing import CHANGE_OF_POSE
from ibpzoo.inference.kernels.singletons import BIRTH_OR_DEATH
from ibpzoo.inference.kernels.sticks import ALPHA, STICKS
from ibpzoo.inference.kernels.sweep import HYPERPARAMETERS, UNUSED_POSES
from ibpzoo.inference.placements.posed import Posed
from ibpzoo.inference.placements.shifts import Shifts
from ibpzoo.inference.search.annealing import ANNEAL
from ibpzoo.inference.search.births import BIRTH, REBIRTH, SPLIT
from ibpzoo.inference.search.local_search import Strategy
from ibpzoo.inference.search.matching_pursuit import MATCHING_PURSUIT
from ibpzoo.inference.search.poses import REPOSE
from ibpzoo.inference.search.proposal import Proposal
from ibpzoo.inference.search.repairs import DELETE, REFRAME, RESCAN
from ibpzoo.models.likelihoods.likelihood import Layout
from ibpzoo.models.model import Model, whole_number
from ibpzoo.models.transforms.placements import PoseTable, lay_out
from ibpzoo.models.transforms.sets import Transforms
from ibpzoo.system.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Transforming(Model):
    """A model with one set of transformations, or several, and an argument ``feature_shape``."""

    anchored: bool = dataclasses.field(default=False, kw_only=True)
    transformed: ClassVar[bool] = True

    if TYPE_CHECKING:

        @property
        def feature_shape(self) -> int | Sequence[int] | None: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.anchored, bool | np.bool_):
            raise TypeError(f"anchored must be True or False, not {self.anchored!r}.")
        self._set("anchored", bool(self.anchored))
        shape = self.feature_shape
        if shape is not None:
            sizes = shape if isinstance(shape, Sequence) else [shape]
            checked = tuple(whole_number("Each size in feature_shape", n, 1) for n in sizes)
            self._set("feature_shape", checked)

    @abc.abstractmethod
    def sets(self) -> tuple[tuple[Transforms, ...], tuple[float, ...]]:
        """Each type's transformations, and each type's prior weight."""

    def layout(self, item: tuple[int, ...]) -> Layout:
        shape = self.feature_shape
        if not isinstance(shape, tuple):
            return Layout(item, item, by_column=False)
        full = shape + item[2:] if len(shape) == 2 else shape
        fits = len(full) == len(item) and all(a <= b for a, b in zip(full, item, strict=True))
        if not fits or full[2:] != item[2:]:
            raise InputError(
                f"feature_shape {shape} does not fit in items of shape {item}. Give "
                f"{'a length' if len(item) == 1 else 'a height and a width'} no larger than the "
                "item's, or None for features as large as the item."
            )
        return Layout(item, full, by_column=False)

    def reach(self, item: tuple[int, ...]) -> tuple[int, int]:
        sets = self.sets()[0]
        moving = frozenset().union(*(transforms.moving(item) for transforms in sets))
        return sum(own.n_poses for own in sets), math.prod(item[axis] for axis in moving)

    def pose_table(self, item: tuple[int, ...]) -> PoseTable:
        """The placement, with a description of each pose."""
        feature = None if self.feature_shape is None else self.layout(item).feature
        return lay_out(*self.sets(), item, feature, self.anchored)

    def placement(self, item: tuple[int, ...]) -> Placement:
        return self.pose_table(item).placement

    def sweep(self, problem: Problem) -> Sweep:
        moves = [HYPERPARAMETERS, *[TAILS] * self.heavy_tails, STICKS, ALPHA, BIRTH_OR_DEATH]
        if isinstance(problem.placement, Posed):
            moves += [UNUSED_POSES, CHANGE_OF_POSE] if _can_repose(problem) else [UNUSED_POSES]
        return Sweep(tuple(moves), self._scan(problem))

    def strategy(self, problem: Problem) -> Strategy:
        mend = (REFRAME,) if problem.placement.can_reframe else ()
        poses: list[Proposal] = []
        if _can_repose(problem):  # a birth is cheap only if there are no positions to try
            poses = [REPOSE] + [REBIRTH] * (problem.placement.r_prior.n_positions == 1)
        half = (BIRTH, *mend, *poses, RESCAN, DELETE, BIRTH, *mend, *poses, SPLIT, DELETE)
        # A scan frees a row from a wrong choice only if covering a pixel twice is harmless, and
        # there are few poses to mistake. Elsewhere that takes annealing, which is slow to compile.
        hard = not self.resolved_likelihood.binary or problem.placement.r_prior.n_poses > 1
        anneal = (ANNEAL,) if hard and problem.placement.r_prior.n_positions > 1 else ()
        cycle = (RESCAN, *half, *anneal, SPLIT, *half, MATCHING_PURSUIT, *anneal)
        return Strategy(scan_reweighted if self.heavy_tails else self._scan(problem), cycle, 5)

    def _scan(self, problem: Problem) -> Scan:
        small = isinstance(problem.placement, Shifts) and problem.placement.is_sparse
        quick = small and self.resolved_likelihood.quadratic and not problem.data.missing
        return scan_convolutional if quick and not self.heavy_tails else scan_features


def _can_repose(problem: Problem) -> bool:
    return isinstance(problem.placement, Posed) and problem.placement.can_repose
