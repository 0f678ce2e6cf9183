"""What the kernels ask of a set of transformations. Items and features are flat here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np
from jax import Array

from ibpzoo.inference.interfaces.likelihood import LikelihoodTerms, Pairs, Params
from ibpzoo.inference.interfaces.transform_prior import TransformPrior
from ibpzoo.inference.numerics.splitmix import Key

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

AnyArray = TypeVar("AnyArray", Array, np.ndarray)


class SweptPlacement(Protocol):
    """A finite set of transformations, as a pytree: what a sweep and predictions need.

    ``sources`` defines it. The other methods are fast ways to use that table.
    """

    @property
    def r_prior(self) -> TransformPrior:
        """The prior over the transformations."""

    @property
    def n_transforms(self) -> int:
        """How many transformations there are."""

    @property
    def feature_size(self) -> int:
        """How many values a feature has."""

    @property
    def by_row(self) -> bool:
        """Whether each row has a transformation of its own, and so the model a site ``R``."""

    @property
    def is_sparse(self) -> bool:
        """Whether a placed feature covers so little of an item that ``spots`` is the fast way."""

    def sources(self, r: Int[Array, "*rows"]) -> Int[Array, "*rows pixels"]:
        """The feature pixel that each pixel of an item reads, under each transformation in ``r``.

        A pixel that the feature does not cover has ``feature_size``.
        """

    def place(
        self, values: Float[Array, " values"], r: Int[Array, " rows"]
    ) -> Float[Array, "#rows pixels"]:
        """Lay a feature's ``values`` onto an item for each row, under its transformation ``r``."""

    def spots(
        self, values: Float[Array, " values"], r: Int[Array, " rows"]
    ) -> tuple[Int[Array, "rows spots"], Float[Array, "#rows spots"]]:
        """A feature placed in each row by its transformation ``r``, in sparse form.

        Returns the pixels that it covers, and its values there. Any past the last pixel are
        padding.
        """

    def render(
        self,
        features: Float[Array, "features values"],
        z: Bool[Array, "features rows"],
        r: Int[Array, "features rows"],
    ) -> Float[Array, "rows pixels"]:
        """Add up the features that each row has in ``z``, placed by its transformations ``r``."""

    def correlate(
        self, gain: Float[Array, "rows pixels"], values: Float[Array, " values"]
    ) -> Float[Array, "rows transforms"]:
        """The inner product of each row's ``gain`` with a feature, under every transformation.

        For transformation r that is Σ_d gain_d · r(values)_d, over the pixels d.
        """

    def gather(
        self, gain: Float[Array, "#rows pixels"], z: Bool[Array, " rows"], r: Int[Array, " rows"]
    ) -> Float[Array, " values"]:
        """Sum the gains of the rows in ``z`` back onto the feature pixels that they read.

        ``z`` marks the rows that have the feature, and ``r`` gives each one's transformation.
        """


class MatchedPlacement(SweptPlacement, Protocol):
    """A ``SweptPlacement`` that can also match features across draws and chains."""

    def overlap(
        self, a: Float[Array, "a values"], b: Float[Array, "b values"]
    ) -> tuple[Float[Array, "a b"], Int[Array, "a b"]]:
        """The largest inner product of each feature in ``a`` with each in ``b``, over all shifts.

        Returns those products, and the shift of the feature in ``a`` that gives each. A shift here
        includes any turn or flip that leaves a feature the same to the model.
        """

    def shifted(self, values: AnyArray, by: AnyArray) -> AnyArray:
        """Move each feature by its shift in ``by``, as ``overlap`` numbers them. JAX or NumPy."""

    def centring(self, values: np.ndarray) -> np.ndarray:
        """For each feature, the shift that shows it best among those the model cannot see."""


class Placement(MatchedPlacement, Protocol):
    """A ``MatchedPlacement`` that also has what the warm-up's search needs."""

    @property
    def can_reframe(self) -> bool:
        """Whether a feature can sit badly in its frame, so that ``reframe`` may help."""

    def around(self, pixel: Array, pose: Array) -> tuple[Array, Float[Array, " values"]]:
        """Place a feature in ``pose`` so that it is centred on an item's ``pixel``.

        Returns that transformation, and each feature pixel's distance from the pixel.
        """

    def reframe(
        self,
        key: Key | None,
        likelihood: LikelihoodTerms,
        params: Params,
        gains: Pairs,
        z: Array,
        r: Array,
    ) -> Array:
        """Choose how to move a feature's frame so that it holds more of what its rows share.

        With a key, the move is never to stay, and ties are broken at random.

        Args:
            likelihood, params: the likelihood's terms and hyperparameters, which score each move.
            gains: the likelihood's gains g, (rows, pixels) each.
            z, r: which rows have the feature, and under which transformation.
        """

    def reframed(self, r: Int[Array, " rows"], move: Array) -> Int[Array, " rows"]:
        """Each row's transformation, once the feature's frame makes a ``move`` from ``reframe``."""
