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
        """How likely each is."""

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
        """Rows of the table: the feature pixel that each pixel reads, or ``feature_size``."""

    def place(
        self, values: Float[Array, " values"], r: Int[Array, " rows"]
    ) -> Float[Array, "#rows pixels"]:
        """Transform ``values`` once for each row."""

    def spots(
        self, values: Float[Array, " values"], r: Int[Array, " rows"]
    ) -> tuple[Int[Array, "rows spots"], Float[Array, "#rows spots"]]:
        """The same, as the pixels covered and their values. Any past the last pixel are padding."""

    def render(
        self,
        features: Float[Array, "features values"],
        z: Bool[Array, "features rows"],
        r: Int[Array, "features rows"],
    ) -> Float[Array, "rows pixels"]:
        """Add up each row's placed features."""

    def correlate(
        self, gain: Float[Array, "rows pixels"], values: Float[Array, " values"]
    ) -> Float[Array, "rows transforms"]:
        """Σ_d gain_d · r(values)_d for every row and transformation."""

    def gather(
        self, gain: Float[Array, "#rows pixels"], z: Bool[Array, " rows"], r: Int[Array, " rows"]
    ) -> Float[Array, " values"]:
        """Sum the gains of the rows in ``z`` back onto the feature pixels that they read."""


class MatchedPlacement(SweptPlacement, Protocol):
    """The same, with what is needed to match features across draws and chains."""

    def overlap(
        self, a: Float[Array, "a values"], b: Float[Array, "b values"]
    ) -> tuple[Float[Array, "a b"], Int[Array, "a b"]]:
        """The largest inner product of each a with each b, and the shift of a that gives it.

        A shift here includes any turn or flip that leaves a feature the same to the model.
        """

    def shifted(self, values: AnyArray, by: AnyArray) -> AnyArray:
        """Apply to each feature a shift that ``overlap`` returned, in JAX or in NumPy."""

    def centring(self, values: np.ndarray) -> np.ndarray:
        """For each feature, the shift that shows it best among those the model cannot see."""


class Placement(MatchedPlacement, Protocol):
    """The same, with what the warm-up's search also needs."""

    @property
    def can_reframe(self) -> bool:
        """Whether a feature can sit badly in its frame, so that ``reframe`` may help."""

    def around(self, pixel: Array, pose: Array) -> tuple[Array, Float[Array, " values"]]:
        """That pose centred on a pixel, and each feature pixel's distance from the pixel."""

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
        """

    def reframed(self, r: Int[Array, " rows"], move: Array) -> Int[Array, " rows"]:
        """Each row's transformation after that move."""
