"""The transformed Indian Buffet Process (Austerweil and Griffiths, 2010)."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from ibpzoo.models.transforming import Transforming
from ibpzoo.models.transforms.sets import Transforms, Translations, checked


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TransformedIBP(Transforming):
    """An IBP in which each row transforms each of its features in its own way.

    The generative model is the IBP's with one more draw. ``Transforming.program`` has its sites::

        R[n, k] ~ a pose, and then a position at which it fits, each uniformly
        X[n] ~ likelihood(Σ_k Z[n, k] · R[n, k](features[k]))

    Args:
        likelihood: any. None picks ``NoisyOr`` for 0/1 data, and otherwise ``LinearGaussian``.
        transforms: what a row may do to a feature, such as ``Translations() * Flips()``.
        feature_shape: a feature's (height, width), or its length for signals. By default
            ``fit`` finds it for a recording with repeats, or for opaque objects. Otherwise a
            feature is as large as an item.
        anchored: whether some row must show each feature in use in its own pose, at any position.
            With few rows, a feature that is only seen turned or resized would win otherwise. None
            lets ``fit`` anchor the features in that case.
        amplitudes: "positive" or "signed", for each occurrence to have a strength of its own. With
            None, ``fit`` decides for a recording whose frame it finds. False forbids them.
        repeats: whether a feature may occur any number of times in a row. It then occurs at each
            place with odds in proportion to its stick, and all pixels share one offset. With None,
            ``fit`` decides for opaque objects whose frame it finds, and otherwise there are none.
        spacing: the least distance between any two occurrences in a row, in samples or pixels. With
            None, ``fit`` learns it for a recording with repeats, and otherwise there is none.
        alpha, max_features: as for ``IBP``.

    >>> turns = ibp.Translations() * ibp.Rotations([0, 90, 180, 270])
    >>> model = ibp.TransformedIBP(ibp.NoisyOr(), turns, feature_shape=(3, 3))
    >>> ibp.simulate(model, 10, (8, 8), seed=0)["features"].shape
    (16, 3, 3)
    """

    transforms: Transforms = Translations()  # noqa: RUF009 (it is immutable)
    feature_shape: int | Sequence[int] | None = None

    sets_field: ClassVar[str] = "transforms"

    def _check_arguments(self) -> None:
        super()._check_arguments()
        checked("transforms", self.transforms)

    def sets(self) -> tuple[tuple[Transforms, ...], tuple[float, ...]]:
        return (self.transforms,), (1.0,)

    def with_clipped_edges(self) -> Self:
        return self.replace(transforms=self.transforms._clipped(), anchored=False)

    def resolved(self, X: Any, item: tuple[int, ...]) -> Self:
        transforms = self.transforms.resolved(self.layout(item).feature[:2])
        return super().resolved(X, item).replace(transforms=transforms)
