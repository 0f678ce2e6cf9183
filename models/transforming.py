"""What the models whose features move, turn or grow have in common."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.sparse
from jax import Array
from jax.sharding import Mesh

from ibpzoo.inference.data.padding import rounded
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.data.tiling import tiled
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
from ibpzoo.inference.occlusion.scans import NOISE, OpaquePrior, scan_opaque
from ibpzoo.inference.occurrences.prior import OccurrencePrior
from ibpzoo.inference.occurrences.proposals import SEARCH
from ibpzoo.inference.occurrences.rates import RATES, TYPES
from ibpzoo.inference.occurrences.scans import scan_occurrences
from ibpzoo.inference.occurrences.spreads import SPREADS
from ibpzoo.inference.placements.posed import Posed
from ibpzoo.inference.placements.shifts import Shifts
from ibpzoo.inference.search.annealing import ANNEAL
from ibpzoo.inference.search.births import BIRTH, REBIRTH, SPLIT
from ibpzoo.inference.search.local_search import Strategy
from ibpzoo.inference.search.matching_pursuit import MATCHING_PURSUIT
from ibpzoo.inference.search.poses import REPOSE
from ibpzoo.inference.search.proposal import Proposal
from ibpzoo.inference.search.repairs import DELETE, REFRAME, RESCAN
from ibpzoo.models.common.hyperpriors import hyper
from ibpzoo.models.likelihoods.likelihood import Layout, Units
from ibpzoo.models.likelihoods.moments import Moments
from ibpzoo.models.model import Model, sample_sticks, whole_number
from ibpzoo.models.occluding import DEPTH, MASKS, composited, parted, sample_depths, sample_features
from ibpzoo.models.occurring import COUNT, OCCURS, RATE, SPREAD, convolved, sample_loads, sites_from
from ibpzoo.models.transforms import geometry
from ibpzoo.models.transforms.geometry import Step
from ibpzoo.models.transforms.placements import MOST_POSES, PoseTable, lay_out
from ibpzoo.models.transforms.places import places_for
from ibpzoo.models.transforms.sets import Transforms
from ibpzoo.system.errors import InputError

_AS_ROWS = (
    " A recording must lie along a row, so if it runs down a column, transpose it. Give one of "
    "several channels as (1, 1, samples, channels)."
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Transforming(Model):
    """A model with one set of transformations, or several, and an argument ``feature_shape``."""

    anchored: bool | None = dataclasses.field(default=None, kw_only=True)
    amplitudes: str | None = dataclasses.field(default=None, kw_only=True)
    repeats: bool = dataclasses.field(default=False, kw_only=True)
    _temperature: float = dataclasses.field(default=1.0, kw_only=True, repr=False)
    transformed: ClassVar[bool] = True

    if TYPE_CHECKING:

        @property
        def feature_shape(self) -> int | Sequence[int] | None: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ["repeats"] if self.anchored is None else ["anchored", "repeats"]:
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}.")
            self._set(name, bool(getattr(self, name)))
        shape = self.feature_shape
        if shape is not None:
            sizes = shape if isinstance(shape, Sequence) else [shape]
            checked = tuple(whole_number("Each size in feature_shape", n, 1) for n in sizes)
            self._set("feature_shape", checked)

    @abc.abstractmethod
    def sets(self) -> tuple[tuple[Transforms, ...], tuple[float, ...]]:
        """Each type's transformations, and each type's prior weight."""

    def _check_sets(self) -> None:
        """For the end of ``__post_init__``, when the transformations are known to be such."""
        if self.anchored and self.lists:
            raise InputError(
                "anchored does not go with repeats, amplitudes, edges='clip' or Opaque(). "
                "Leave it out."
            )
        if self.repeats and not any(own.moving((1, 1)) for own in self.sets()[0]):
            raise InputError(
                "repeats needs features that move. Add Translations(), or leave it out."
            )

    def settled(self) -> Self:
        return dataclasses.replace(super().settled(), anchored=bool(self.anchored))

    def as_asked(self, resolved: Self) -> Self:
        return dataclasses.replace(super().as_asked(resolved), anchored=self.anchored)

    def anchored_if_needed(self, item: tuple[int, ...]) -> Self:
        """The model for few rows: anchored, if it can be and some pose reads fewer of its pixels.

        A feature that is only ever seen in such a pose would otherwise pay for less, and so win.
        """
        if self.lists or self.reach(item)[0] > MOST_POSES:
            return self
        frame = self.layout(item).feature[:2]
        types = [[*map(geometry.overall, own.poses(item, frame))] for own in self.sets()[0]]
        can_anchor = all(Step() in steps for steps in types)
        shrinks = any(step.factor != 1 or step.degrees % 90 for steps in types for step in steps)
        return dataclasses.replace(self, anchored=True) if can_anchor and shrinks else self

    @abc.abstractmethod
    def with_clipped_edges(self) -> Self:
        """A copy whose features may hang over the edge, and so are not anchored."""

    @property
    def lists(self) -> bool:
        return bool(self.repeats or self.amplitudes or self.opaque or self.clips)

    @property
    def clips(self) -> bool:
        """Whether a feature may hang over the edge."""
        return any(own.clips for own in self.sets()[0])

    @property
    def unjudged(self) -> tuple[str, ...]:
        return ("occurrences",)  # a few overlaps set it, and the log density shows any more

    @property
    def reserved_names(self) -> tuple[str, ...]:
        own = (RATE, SPREAD, COUNT, OCCURS, "place", "occurrences") * self.lists
        return *super().reserved_names, *own, *(MASKS, DEPTH) * self.opaque

    def layout(self, item: tuple[int, ...]) -> Layout:
        shape, offset = self.feature_shape, item[2:] if self.shares_offset else item
        if not isinstance(shape, tuple):
            return Layout(offset, item, by_column=False, by_cell=self.lists)
        if len(shape) == 1 and len(item) == 3 and item[0] == 1:  # a recording of several channels
            shape = (1, *shape)
        full = shape + item[2:] if len(shape) == 2 else shape
        fits = len(full) == len(item) and all(a <= b for a, b in zip(full, item, strict=True))
        if not fits or full[2:] != item[2:]:
            raise InputError(
                f"feature_shape {shape} does not fit in items of shape {item}. Give "
                f"{'a length' if len(item) == 1 else 'a height and a width'} no larger than the "
                "item's, or None for features as large as the item."
                + _AS_ROWS
                * (len(item) == len(shape) == 1)
            )
        return Layout(offset, full, by_column=False, by_cell=self.lists)

    def reach(self, item: tuple[int, ...]) -> tuple[int, int]:
        sets = self.sets()[0]
        moving = frozenset().union(*(transforms.moving(item) for transforms in sets))
        return sum(own.n_poses for own in sets), math.prod(item[axis] for axis in moving)

    def pose_table(self, item: tuple[int, ...]) -> PoseTable:
        """The placement, with a description of each pose."""
        feature = None if self.feature_shape is None else self.layout(item).feature
        if self.lists:
            signed = self.amplitudes == "signed"
            return PoseTable(
                *places_for(*self.sets(), item, feature, self.repeats, signed, self.opaque)
            )
        return lay_out(*self.sets(), item, feature, bool(self.anchored))

    def placement(self, item: tuple[int, ...]) -> Placement:
        return self.pose_table(item).placement

    def pooled(self, X: Any) -> Any:
        if X is None or isinstance(X, Moments) or not self.shares_offset:
            return X
        return (X.toarray() if scipy.sparse.issparse(X) else X).reshape(-1, *X.shape[3:])

    def units(self, X: Any) -> Units:
        if not self.shares_offset:
            return super().units(X)
        X = self.pooled(X)
        shape = X.means.shape if isinstance(X, Moments) else X.shape[1:]
        return self.resolved_likelihood.units(X, Layout(shape, (), by_column=False, by_cell=True))

    def data_units(self, units: Units, item: tuple[int, ...]) -> Units:
        centre, scale = super().data_units(units, item)
        return Units(np.resize(centre, math.prod(item)) if centre.size > 1 else centre, scale)

    def sample_features(self, prior: Any, size: int, shape: tuple[int, ...]) -> Array:
        return (sample_features if self.opaque else super().sample_features)(prior, size, shape)

    def feature_site(
        self, features: np.ndarray, item: tuple[int, ...], units: Units
    ) -> dict[str, np.ndarray]:
        if not self.opaque:
            return super().feature_site(features, item, units)
        looks, masks = parted(features, self.layout(item).feature, units)
        return {"features": looks.astype("f4"), MASKS: masks.astype("i1")}

    def sample_rows(
        self, alpha: Any, features: Array, rows: int, item: tuple[int, ...]
    ) -> tuple[Array, Any]:
        if not self.lists:
            return super().sample_rows(alpha, features, rows, item)
        places: Any = self.placement(item)
        rate = numpyro.sample(RATE, dist.Exponential(float(places.area))) if self.repeats else None
        with numpyro.plate("columns", len(features)):
            log_sticks, kinds = sample_sticks(alpha), self.sample_types(places)
            z, loads = sample_loads(places, bool(self.amplitudes), log_sticks, kinds, rate, rows)
            depths = sample_depths(places, z, loads) if self.opaque else None
        if depths is not None:
            both = composited(places, features, depths)
            return z, (
                both[..., :-1].reshape(rows, *item),
                both[..., -1:].reshape(rows, *item[:2], *[1] * len(item[2:])),
            )
        return z, convolved(places, features, loads).reshape(rows, *item)

    def row_sites(self, item: tuple[int, ...], records: Any, order: Any, xp: Any) -> dict[str, Any]:
        if not self.lists:
            return super().row_sites(item, records, order, xp)
        return sites_from(self.repeats, records, order, xp)

    def problem(self, X: Any, units: Units, mesh: Mesh | None = None, pad: bool = False) -> Problem:
        if not self.lists:
            return super().problem(X, units, mesh, pad)
        item = X.shape[1:]
        X = self.screened(X.toarray() if scipy.sparse.issparse(X) else X)
        rows = rounded(len(X), 4) if pad and mesh is None else 0
        return self.problem_of(
            tiled(X, self.data_units(units, item), 1, mesh, rows=rows), units, item
        )

    def problem_of(self, data: Data, units: Units, item: tuple[int, ...]) -> Problem:
        """That of a model with lists, for any data with items of this shape."""
        terms = self.resolved_likelihood.terms(units, self.layout(item))
        prior = (OpaquePrior if self.opaque else OccurrencePrior)(
            hyper(self.alpha), np.float32(self._temperature)
        )
        return Problem(data, terms, self.placement(item), prior, (), self.amplitude_prior)

    def sweep(self, problem: Problem) -> Sweep:
        if self.lists:
            moves = [NOISE if self.opaque else HYPERPARAMETERS, *[TAILS] * self.heavy_tails]
            moves += [RATES] if self.repeats else [STICKS, ALPHA]
            moves += [TYPES] * (len(self.type_names) > 1) + [SPREADS] * bool(self.amplitudes)
            scan = scan_opaque if self.opaque else scan_occurrences
            return Sweep(tuple(moves), scan, slides=not self.opaque)
        moves = [HYPERPARAMETERS, *[TAILS] * self.heavy_tails, STICKS, ALPHA, BIRTH_OR_DEATH]
        if isinstance(problem.placement, Posed):
            moves += [UNUSED_POSES, CHANGE_OF_POSE] if _can_repose(problem) else [UNUSED_POSES]
        return Sweep(tuple(moves), self._scan(problem))

    def strategy(self, problem: Problem) -> Strategy:
        if self.opaque:  # its search has no proposals
            return super().strategy(problem)
        if self.lists:
            return SEARCH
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
