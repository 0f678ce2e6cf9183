"""What the models whose features move, turn or grow have in common."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import scipy.sparse
from jax import Array
from numpyro import handlers

from ibpzoo.inference.interfaces.placement import Placement
from ibpzoo.inference.placements.places import Places
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.models.common.autoregression import Autoregression, without_dropouts
from ibpzoo.models.common.choices import EDGES
from ibpzoo.models.likelihoods.likelihood import Layout, Units
from ibpzoo.models.likelihoods.moments import Moments
from ibpzoo.models.model import Model
from ibpzoo.models.sites.data import ModelData, sample_data
from ibpzoo.models.sites.features import sample_features, sample_sticks
from ibpzoo.models.sites.occlusion import (
    DEPTH,
    MASKS,
    sample_objects,
)
from ibpzoo.models.sites.occurrences import COUNT, OCCURS, RATE, SPREAD
from ibpzoo.models.sites.placing import sample_added, sample_occluding, sample_placed, sample_rate
from ibpzoo.models.sites.recordings import SIZE, sample_recordings, sample_sized_features
from ibpzoo.models.sites.spacing import SPACED, require_spacing
from ibpzoo.models.transforms import geometry
from ibpzoo.models.transforms.geometry import Step
from ibpzoo.models.transforms.placements import MOST_POSES, PoseTable, lay_out
from ibpzoo.models.transforms.places import places_for
from ibpzoo.models.transforms.sets import Transforms
from ibpzoo.system.errors import InputError

FEW_ROWS = 64
"""With up to this many rows, features that grow or turn by odd angles are anchored by default."""

SURVEYED = "feature_shape", "amplitudes", "repeats", "spacing"
"""The arguments that a first search of a recording or a film may settle."""

_AS_ROWS = " If X is one recording that runs down its columns, add repeats=True."


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Transforming(Model):
    """The base of the models whose rows may shift, turn or resize each feature that they have.

    A subclass has one set of transformations or several, and an argument ``feature_shape``.
    """

    anchored: bool | None = dataclasses.field(default=None, kw_only=True)
    amplitudes: str | Literal[False] | None = dataclasses.field(default=None, kw_only=True)
    repeats: bool | None = dataclasses.field(default=None, kw_only=True)
    spacing: int | None = dataclasses.field(default=None, kw_only=True)
    autoregression: Autoregression | None = dataclasses.field(default=None, init=False, repr=False)
    """The noise of a recording as its fit found it, or None for white noise."""
    overhang: tuple[int, int] = dataclasses.field(default=(0, 0), init=False, repr=False)
    """How far off the screen an opaque feature's centre may lie, as a film's fit found it."""
    temperature: float = dataclasses.field(default=1.0, init=False, repr=False)
    """What the log-likelihood is divided by. It is above 1 only in some stored fits."""

    family: ClassVar[str] = "transformed"
    sets_field: ClassVar[str]
    """The name of the argument that holds the transformations."""

    if TYPE_CHECKING:

        @property
        def feature_shape(self) -> int | Sequence[int] | None: ...

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.spacing is not None:
            self._set("spacing", whole_number("spacing", self.spacing, 0))
        for name in "anchored", "repeats":
            if getattr(self, name) is None:
                continue
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}.")
            self._set(name, bool(getattr(self, name)))
        shape = self.feature_shape
        if shape is not None:
            sizes = shape if isinstance(shape, Sequence) else [shape]
            checked = tuple(whole_number("Each size in feature_shape", n, 1) for n in sizes)
            self._set("feature_shape", checked)

    def program(self, data: ModelData) -> tuple[Array, Array]:
        alpha = hyperpriors.sample("alpha", self.alpha)
        layout = self.layout(data.item)
        likelihood = self.resolved_likelihood.generative_model(layout)
        sample_values = sample_objects if self.opaque else sample_features
        sample_values = sample_sized_features if self.autoregression else sample_values
        features = sample_values(likelihood.feature, self.truncation, layout.feature)

        placement = self.placement(data.item)
        rate = sample_rate(placement) if self.repeats else None
        with numpyro.plate("columns", self.truncation):
            log_sticks = sample_sticks(alpha)
            types = self.sample_types(placement)
            if self.opaque:
                z, placed, loads = sample_occluding(
                    placement, features, log_sticks, types, rate, data
                )
            elif self.lists:
                is_graded = bool(self.amplitudes)
                z, placed, loads = sample_added(
                    placement, features, log_sticks, types, rate, data, is_graded
                )
            else:
                z, placed = sample_placed(placement, features, log_sticks, types, data)

        if self.spacing:
            require_spacing(cast(Places, placement), loads)
        if self.autoregression:
            return sample_recordings(likelihood.observe(placed), self.autoregression, data), z
        with contextlib.ExitStack() as tempering:
            if self.temperature != 1:
                tempering.enter_context(handlers.scale(scale=1 / self.temperature))
            return sample_data(likelihood.observe(placed), data, self.resolved_likelihood.binary), z

    def sample_types(self, placement: Placement) -> Array:
        """Sample each feature's type, inside the NumPyro plate of columns.

        A model without types samples nothing, and returns a single 0 that stands for all features.
        """
        return jnp.zeros(1, int)

    @abc.abstractmethod
    def sets(self) -> tuple[tuple[Transforms, ...], tuple[float, ...]]:
        """Two tuples over the types of feature: their transformations, and their prior weights."""

    def settled(self) -> Self:
        return super().settled().replace(anchored=bool(self.anchored), repeats=bool(self.repeats))

    def as_asked(self, resolved: Self) -> Self:
        names = ["anchored", *SURVEYED] + [self.sets_field] * (resolved.clips != self.clips)
        return super().as_asked(resolved).replace(**{name: getattr(self, name) for name in names})

    def with_survey_of(self, other: Model) -> Self:
        if not isinstance(other, Transforming) or type(other) is not type(self):
            return self
        names = *SURVEYED, "autoregression", "overhang"
        model = self.replace(**{name: getattr(other, name) for name in names})
        return model.with_clipped_edges() if other.clips and not self.clips else model

    def as_typed(self, table: pd.DataFrame | None) -> Self:
        typed = super().as_typed(table)
        if self.autoregression:  # its scales were the fit's choices, though they are numbers
            unset = {"noise": None, "feature_scale": None}
            typed = typed.replace(likelihood=typed.resolved_likelihood.replace(**unset))
        return typed.replace(anchored=self.anchored or None, repeats=self.repeats or None)

    def larger_frame(self, item: tuple[int, ...]) -> tuple[int, ...] | None:
        if self.feature_shape is None:
            return None
        frame = self.layout(item).feature[:2]
        larger = tuple(
            min(math.ceil(1.5 * size), most) for size, most in zip(frame, item, strict=False)
        )
        return None if larger == frame else larger

    def for_rows(self, rows: int, item: tuple[int, ...]) -> Self:
        """The model, with its features anchored if that was left open and ``rows`` is small.

        An anchored feature must appear untransformed, but for its position, in some row. That is
        chosen if every type allows it and some pose resizes a feature or turns it by an odd angle.
        Such a pose reads fewer of the feature's pixels. A feature that is only ever seen in it
        would otherwise pay a smaller prior cost, and so win. ``item`` is the shape of one row.
        """
        is_open = self.anchored is None and rows <= FEW_ROWS
        if not is_open or self.lists or self.reach(item)[0] > MOST_POSES:
            return self
        frame = self.layout(item).feature[:2]
        types = [[*map(geometry.overall, allowed.poses(item, frame))] for allowed in self.sets()[0]]
        can_anchor = all(Step() in steps for steps in types)
        shrinks = any(step.factor != 1 or step.degrees % 90 for steps in types for step in steps)
        return self.replace(anchored=True) if can_anchor and shrinks else self

    def open_choices(self, item: tuple[int, ...], asked: Self) -> tuple[str, ...]:
        """The names of the choices that ``fit`` makes after its search, including clipped edges.

        Clipped edges rule out anchoring, so they are no choice if the user asked for that.

        Args:
            item: the shape of one row.
            asked: the model as the user gave it, before any defaults were filled in.
        """
        choices = super().open_choices(item, asked)
        keeps_inside = any(transforms.keeps_inside for transforms in self.sets()[0])
        if self.feature_shape is None or self.clips or keeps_inside or asked.anchored:
            return choices
        return (*choices, EDGES) if self.reach(item)[1] > 1 else choices

    def with_edges_of(self, other: Self) -> Self:
        return self if self.clips == other.clips else self.with_clipped_edges()

    @property
    def moves(self) -> bool:
        """Whether any of the model's transformations shift a feature."""
        return any(transforms.moving((1, 1)) for transforms in self.sets()[0])

    @abc.abstractmethod
    def with_clipped_edges(self) -> Self:
        """A copy of the model whose features may hang over a row's edge, and are not anchored."""

    @property
    def lists(self) -> bool:
        return bool(self.repeats or self.amplitudes or self.opaque or self.clips or self.spacing)

    @property
    def clips(self) -> bool:
        """Whether a feature may hang over the edge of an image or signal."""
        return any(transforms.clips for transforms in self.sets()[0])

    @property
    def reserved_names(self) -> tuple[str, ...]:
        names = [*super().reserved_names]
        if self.type_names:
            names.append("types")
        if self.lists:
            names += [RATE, SPREAD, COUNT, OCCURS, SIZE, SPACED, "place", "occurrences"]
        if self.opaque:
            names += [MASKS, DEPTH]
        return tuple(names)

    def layout(self, item: tuple[int, ...]) -> Layout:
        shape = self.feature_shape
        offset = item[2:] if self.shares_offset else item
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
        return sum(allowed.n_poses for allowed in sets), math.prod(item[axis] for axis in moving)

    def pose_table(self, item: tuple[int, ...]) -> PoseTable:
        """The model's placement for rows of shape ``item``, with a description of each pose."""
        feature = None if self.feature_shape is None else self.layout(item).feature
        if self.lists:
            signed = self.amplitudes == "signed"
            kinds = bool(self.repeats), signed, self.opaque, self.spacing or 0, self.overhang
            return PoseTable(*places_for(*self.sets(), item, feature, *kinds))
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
        units = self.resolved_likelihood.units(X, Layout(shape, (), by_column=False, by_cell=True))
        if self.autoregression:  # drift can make the data's own spread thousands of times this
            return Units(units.centre, np.array([self.autoregression.scale]))
        return units

    def screened(self, X: Any) -> Any:
        X = super().screened(X)
        return without_dropouts(X) if self.autoregression and isinstance(X, np.ndarray) else X

    def data_units(self, units: Units, item: tuple[int, ...]) -> Units:
        centre, scale = super().data_units(units, item)
        return Units(np.resize(centre, math.prod(item)) if centre.size > 1 else centre, scale)
