"""The transformed Indian Buffet Process (Austerweil and Griffiths, 2010)."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

from ..inference.columns import scan_columns
from ..inference.parts import Placement
from ..inference.search.births import BIRTH, SPLIT
from ..inference.search.climb import Strategy
from ..inference.search.recode import RECODE
from ..inference.search.repairs import DELETE, REFRAME, SETTLE
from ..inference.singletons import birth_or_death
from ..inference.state import Problem
from ..inference.sticks import draw_alpha, draw_sticks
from ..inference.sweep import Kernels, draw_params
from .likelihood import Layout
from .model import Model, whole_number
from .transforms import Transforms, Translations


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TransformedIBP(Model):
    """An IBP in which each row transforms each of its features in its own way.

    The story is the IBP's, with one more draw::

        R[n, k] ~ Uniform(transforms)
        X[n] ~ likelihood(Σ_k Z[n, k] · R[n, k](features[k]))

    Args:
        likelihood: ``NoisyOr`` or ``LinearGaussian``. None picks the first for 0/1 data.
        transforms: what a row may do to a feature.
        feature_shape: a feature's (height, width), or its length for signals. By default a
            feature is as large as an item.
        alpha, max_features: as for ``IBP``.
    """

    transforms: Transforms = Translations()  # noqa: RUF009 (it is immutable)
    feature_shape: int | Sequence[int] | None = None
    transformed: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.transforms, Transforms):
            raise TypeError(f"transforms must be such as Translations(), not {self.transforms!r}.")
        shape = self.feature_shape
        if shape is not None:
            sizes = shape if isinstance(shape, Sequence) else [shape]
            checked = tuple(whole_number("Each size in feature_shape", n, 1) for n in sizes)
            self._set("feature_shape", checked)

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

    def placement(self, item: tuple[int, ...]) -> Placement:
        feature = None if self.feature_shape is None else self.layout(item).feature
        return self.transforms.placement(item, feature)

    def kernels(self, problem: Problem) -> Kernels:
        return Kernels(scan_columns, (draw_params, draw_sticks, draw_alpha, birth_or_death))

    def strategy(self, problem: Problem) -> Strategy:
        reframe = (REFRAME,) if problem.placement.can_reframe else ()
        half = (BIRTH, *reframe, SETTLE, DELETE, BIRTH, *reframe, SPLIT, DELETE)
        return Strategy(scan_columns, (SETTLE, *half, SPLIT, *half, RECODE), 5)
