"""Signed amplitudes that correlate, and the minor factors that carry a table's weak dependence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.amplitudes import Amplitudes

if TYPE_CHECKING:
    from jaxtyping import Float

SPARE_DEGREES = 8
"""The amplitudes' precision is Wishart, with this many more degrees of freedom than features.

A correlation's prior is then the same under any truncation, with a standard deviation of 0.32.
"""

WISHART_SCALE = SPARE_DEGREES - 1
"""The inverse of that Wishart's scale, which gives each amplitude a mean variance of 1."""

_STANDARD = Amplitudes(positive=False)


class PrecisionRoot(NamedTuple):
    """A matrix whose product with its transpose is the precision of a row's amplitudes.

    Its entries' prior is normal. So it has one row for each feature, which moves with the feature.
    """

    precision_root: Float[Array, "features degrees"]

    @property
    def precision(self) -> Float[Array, "features features"]:
        """The inverse of the amplitudes' covariance."""
        return self.precision_root @ self.precision_root.T


class Precision(NamedTuple):
    """For new rows: the precision of the amplitudes in use, and the identity beyond them."""

    precision: Float[Array, "features others"]


class MinorFactors(NamedTuple):
    """Weak factors that every row has, whose scores are independent standard normals.

    Attributes:
        minor_loadings: what a score of 1 adds to each pixel's activation.
        minor_scores: each row's scores.
        minor_scale: the prior standard deviation of the loadings, as a share of the noise's.
    """

    minor_loadings: Float[Array, "minors pixels"]
    minor_scores: Float[Array, "minors rows"]
    minor_scale: Array


class NormalAmplitude(NamedTuple):
    """The prior of one feature's amplitude in each row, given the row's other amplitudes.

    Its methods are those of ``Amplitudes``, which describes them.
    """

    mean: Float[Array, " rows"]
    deviation: Array

    @classmethod
    def given_others(cls, precision: Array, amplitudes: Array, k: Array) -> NormalAmplitude:
        """Feature k's conditional, under a ``precision`` of the (features, rows) ``amplitudes``."""
        mean = amplitudes[k] - precision[k] @ amplitudes / precision[k, k]
        return cls(mean, lax.rsqrt(precision[k, k]))

    def evidence(self, pull: Array, precision: Array) -> Array:
        at_mean = self.mean * (pull - precision * self.mean / 2)
        return at_mean + _STANDARD.evidence(*self._standardised(pull, precision))

    def draw(self, u: Array, pull: Any = 0.0, precision: Any = 0.0) -> Array:
        return self.mean + self.deviation * _STANDARD.draw(u, *self._standardised(pull, precision))

    def _standardised(self, pull: Any, precision: Any) -> tuple[Array, Array]:
        """The data's pull and precision for the amplitude's standard score under this prior."""
        return (pull - precision * self.mean) * self.deviation, precision * jnp.square(
            self.deviation
        )
