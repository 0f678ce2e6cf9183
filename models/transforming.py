"""What the models whose features move, turn or grow have in common."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from ..inference.columns import scan_columns
from ..inference.parts import Placement
from ..inference.posed import Posed
from ..inference.reposing import repose
from ..inference.search.births import BIRTH, REBIRTH, SPLIT
from ..inference.search.climb import Strategy
from ..inference.search.edit import Edit
from ..inference.search.poses import REPOSE
from ..inference.search.recode import RECODE
from ..inference.search.repairs import DELETE, REFRAME, SETTLE
from ..inference.search.rework import REWORK
from ..inference.shifts import Shifts
from ..inference.singletons import birth_or_death
from ..inference.sprites import scan_sprites
from ..inference.state import Problem
from ..inference.sticks import draw_alpha, draw_sticks
from ..inference.sweep import Kernels, Move, Scan, draw_params, draw_unused
from .likelihood import Layout
from .model import Searched, whole_number
from .placements import Layings, lay_out
from .transforms import Transforms


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Transforming(Searched):
    """A model with one set of transformations, or several, and an argument ``feature_shape``."""

    transformed: ClassVar[bool] = True

    if TYPE_CHECKING:

        @property
        def feature_shape(self) -> int | Sequence[int] | None: ...

    def __post_init__(self) -> None:
        super().__post_init__()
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
            raise ValueError(
                f"feature_shape {shape} does not fit in items of shape {item}. Give "
                f"{'a length' if len(item) == 1 else 'a height and a width'} no larger than the "
                "item's, or None for features as large as the item."
            )
        return Layout(item, full, by_column=False)

    def reach(self, item: tuple[int, ...]) -> tuple[int, int]:
        sets = self.sets()[0]
        moving = frozenset().union(*(transforms.moving(item) for transforms in sets))
        return sum(own.n_poses for own in sets), math.prod(item[axis] for axis in moving)

    def layings(self, item: tuple[int, ...]) -> Layings:
        """The placement, with a description of each pose."""
        feature = None if self.feature_shape is None else self.layout(item).feature
        return lay_out(*self.sets(), item, feature)

    def placement(self, item: tuple[int, ...]) -> Placement:
        return self.layings(item).placement

    def kernels(self, problem: Problem) -> Kernels:
        moves: list[Move] = [draw_params, draw_sticks, draw_alpha, birth_or_death]
        if isinstance(problem.placement, Posed):
            moves += [draw_unused, repose] if _can_repose(problem) else [draw_unused]
        return Kernels(self._scan(problem), tuple(moves))

    def strategy(self, problem: Problem) -> Strategy:
        mend = (REFRAME,) if problem.placement.can_reframe else ()
        poses: list[Edit] = []
        if _can_repose(problem):  # a birth is cheap only if there are no positions to try
            poses = [REPOSE] + [REBIRTH] * (problem.placement.chances.n_positions == 1)
        half = (BIRTH, *mend, *poses, SETTLE, DELETE, BIRTH, *mend, *poses, SPLIT, DELETE)
        # A scan frees a row from a wrong choice only if covering a pixel twice is harmless, and
        # there are few poses to mistake. Elsewhere that takes annealing, which is slow to compile.
        assert self.likelihood is not None
        hard = not self.likelihood.binary or problem.placement.chances.n_poses > 1
        rework = (REWORK,) if hard and problem.placement.chances.n_positions > 1 else ()
        cycle = (SETTLE, *half, *rework, SPLIT, *half, RECODE, *rework)
        return Strategy(self._scan(problem), cycle, 5)

    def _scan(self, problem: Problem) -> Scan:
        assert self.likelihood is not None
        small = isinstance(problem.placement, Shifts) and problem.placement.is_sparse
        quick = small and self.likelihood.quadratic and not problem.data.gaps
        return scan_sprites if quick else scan_columns


def _can_repose(problem: Problem) -> bool:
    return isinstance(problem.placement, Posed) and problem.placement.can_repose
