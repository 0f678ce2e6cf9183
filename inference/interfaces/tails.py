"""Student-t noise, as the kernels see it: Gaussian, with a weight on each cell's precision."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.interfaces.likelihood import Params
from ibpzoo.inference.numerics import student
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.numerics.splitmix import Key

if TYPE_CHECKING:
    from jaxtyping import Float

DEGREES = "degrees_of_freedom"
"""The name of the degrees of freedom, as a site and among the ``Params``."""

WILD = 6.0
"""Where the search needs least squares, it cuts the data off at this many standard deviations."""


class Tails(NamedTuple):
    """The part of a likelihood that has heavy tails."""

    degrees: Hyper
    """How the degrees of freedom are set."""
    noise: Hyper
    """How the noise's scale is set."""
    pixels: Any = True
    """Which pixels have heavy tails. The others are Gaussian."""

    def weights(
        self,
        key: Key | None,
        params: Params,
        residual: Float[Array, "rows pixels"],
        seen: Array | bool = True,
    ) -> Float[Array, "rows pixels"]:
        """Draw the weight on each cell's precision, or take its mean if there is no key.

        ``residual`` is the data less the activation. A cell that is not ``seen`` takes its weight
        from the prior, and a pixel with Gaussian noise has weight 1.
        """
        cell_weights = student.weights(key, residual / params["noise"], params[DEGREES], seen)
        return jnp.where(self.pixels, cell_weights, 1)

    def log_prob(self, params: Params, residual: Array) -> Array:
        """The log density of each cell's residual, its weight summed out, in the user's units."""
        t = residual / params["noise"]
        log_scale = jnp.log(params["noise"] * self.noise.unit)
        normal = student.log_constant(jnp.float32(jnp.inf)) - student.squared(t) / 2
        return jnp.where(self.pixels, student.log_pdf(t, params[DEGREES]), normal) - log_scale


class CellWeights(NamedTuple):
    """A factor on each cell's precision. Each sweep draws them before it uses them."""

    cell_weights: Float[Array, "rows pixels"]


def tails_of(likelihood: Any) -> Tails | None:
    """The heavy tails of a likelihood's terms, or None if it has none."""
    degrees = getattr(likelihood, DEGREES, None)
    return None if degrees is None else Tails(degrees, likelihood.noise, likelihood.heavy)
