"""The degree w to which a row has a feature, and the prior that keeps such features sparse.

This is the sparse factor analysis of Knowles and Ghahramani (2011). Under Gaussian noise, adding
w times a feature gains ``pull``·w - ``precision``·w²/2, wherever the feature is placed. Nothing
here needs more than those two numbers, so it serves any set of transformations.
"""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.likelihood import Pairs
from ibpzoo.inference.numerics.gaussian_tails import log_cdf, log_pdf, truncated_normal
from ibpzoo.inference.numerics.randomness import normal, split, uniform
from ibpzoo.inference.numerics.splitmix import Key

if TYPE_CHECKING:
    from jaxtyping import Float


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Amplitudes:
    """The prior of an amplitude w: a standard normal, or its upper half if ``positive``."""

    positive: bool

    @property
    def mean(self) -> float:
        """The prior mean of an amplitude. Its mean square is always 1."""
        return math.sqrt(2 / math.pi) * self.positive

    def log_prob(self, w: Array) -> Array:
        """The log prior density of each amplitude in ``w``."""
        return (
            jnp.where(w >= 0, log_pdf(w) + math.log(2), -jnp.inf) if self.positive else log_pdf(w)
        )

    def evidence(self, pull: Array, precision: Array) -> Array:
        """The log likelihood ratio of having a feature, with its amplitude w integrated out.

        That is the log of the prior mean of exp(gain), where the gain in log-likelihood is
        ``pull``·w - ``precision``·w²/2.
        """
        standardised = pull * lax.rsqrt(1 + precision)
        if_signed = (standardised**2 - jnp.log1p(precision)) / 2
        return if_signed + log_cdf(standardised) + math.log(2) if self.positive else if_signed

    def draw(self, u: Array, pull: Any = 0.0, precision: Any = 0.0) -> Array:
        """Draw amplitudes w from their conditional, by inverting it at the uniforms ``u``.

        The data adds ``pull``·w - ``precision``·w²/2 to the log prior. With both at their default
        of 0, the draw is from the prior.
        """
        sd = lax.rsqrt(jnp.float32(1) + precision)
        if self.positive:
            return sd * (pull * sd + truncated_normal(u, -pull * sd, jnp.float32(jnp.inf))).clip(0)
        return sd * (pull * sd + math.sqrt(2) * lax.erf_inv(2 * u - 1))


class TwoScales(NamedTuple):
    """A feature's value is normal, with the whole feature scale or with a small part of it.

    This is the prior of George and McCulloch (1993). Under one scale, any rotation of signed
    features that most rows have would fit as well as they do.
    """

    share: Any = 0.5
    """The prior probability that a value has the whole scale."""
    narrow: Any = 0.1
    """The standard deviation of the other values, as a fraction of the whole scale."""

    def log_prob(self, values: Array, scale: Any) -> Array:
        """The log density of each feature value, under a mixture of a wide and a narrow normal.

        ``scale`` is the standard deviation of the wide one.
        """
        wide = jnp.log(self.share) + log_pdf(values / scale)
        small = jnp.log((1 - self.share) / self.narrow) + log_pdf(values / scale / self.narrow)
        return jnp.logaddexp(wide, small) - jnp.log(scale)

    def draw(self, key: Key, scale: Array, sums: Pairs) -> Array:
        """Draw each feature value from its conditional, with the choice of scale summed out.

        ``scale`` is the wide normal's standard deviation. The data adds ``sums[0]``·y +
        ``sums[1]``·y² to the log density of a value y.
        """

        def evidence(sd: Array) -> Array:
            return (sums[0] ** 2 / (sd**-2 - 2 * sums[1]) - jnp.log1p(-2 * sums[1] * sd**2)) / 2

        choice_key, value_key = split(key)
        odds = (
            jnp.log(self.share / (1 - self.share)) + evidence(scale) - evidence(scale * self.narrow)
        )
        wide = uniform(choice_key, odds.shape) < jax.nn.sigmoid(odds)
        precision = jnp.where(wide, scale, scale * self.narrow) ** -2 - 2 * sums[1]
        return sums[0] / precision + normal(value_key, odds.shape) * lax.rsqrt(precision)


class RowAmplitudes(NamedTuple):
    """The degree w to which each row has each feature. Where it lacks one, w follows the prior."""

    amplitudes: Float[Array, "features rows"]
