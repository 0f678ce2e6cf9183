"""Elliptical slice sampling (Murray, Adams and MacKay, 2010), for many vectors at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.numerics.randomness import normal, split
from ibpzoo.inference.numerics.slice import slice_step
from ibpzoo.inference.numerics.splitmix import Key

if TYPE_CHECKING:
    from jaxtyping import Float


def elliptical_step(
    key: Key,
    values: Float[Array, "vectors size"],
    scale: Array | float,
    image: Callable[[Array], Float[Array, "vectors outputs"]],
    log_ratio: Callable[[Array, Array], Float[Array, " vectors"]],
    arc: Array | float = math.tau,
) -> tuple[Float[Array, "vectors size"], Float[Array, "vectors outputs"]]:
    """Redraw vectors that have a Normal(0, ``scale``) prior, by elliptical slice sampling.

    Returns the new vectors, and their new image.

    The likelihood sees a vector only through the linear map ``image``, which is applied twice
    however many points are tried. ``log_ratio(here, change)`` is the change in log-likelihood
    when the image moves by ``change``. As a difference, it keeps its precision in float32 when
    the log-likelihood itself is huge. The tries are capped too, so the step always ends.

    A short ``arc`` of the ellipse saves tries where the data is strong. It must not depend on
    ``values``.
    """
    partner_key, angle_key = split(key)
    partner = scale * normal(partner_key, values.shape)
    here = image(values)
    partner_image = image(partner)

    def change(current: Array, other: Array, angle: Array) -> Array:
        shrink = 2 * jnp.sin(angle / 2) ** 2  # 1 - cos, which would round to 0 at small angles
        return other * jnp.sin(angle)[:, None] - current * shrink[:, None]

    half = jnp.broadcast_to(jnp.float32(arc) / 2, len(values))
    angle = slice_step(
        angle_key,
        lambda trial: log_ratio(here, change(here, partner_image, trial)),
        -half,
        half,
        slide=True,
    )
    return values + change(values, partner, angle), here + change(here, partner_image, angle)
