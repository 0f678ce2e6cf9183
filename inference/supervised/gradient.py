"""The probit model's warm start: gradient ascent to the likeliest coefficients for a code."""

from __future__ import annotations

from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.numerics.gaussian_tails import log_cdf
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.inference.supervised.probit import ProbitPrior

RATE = 0.1
"""Adam's mean learning rate. It falls along a cosine from twice this to 0."""


def likeliest_coefficients(
    problem: Problem, z: Any, known: Any, scale: Any, steps: int
) -> tuple[Array, Array]:
    """Fit a probit regression of each bit on the data, by gradient ascent to the posterior mode.

    Args:
        z: (bits, padded rows), the bits to predict.
        known: which rows to fit to.
        scale: the standard deviation of the coefficients' normal prior.
        steps: how many steps of Adam to take.

    Returns:
        The (bits, pixels) coefficients, and each bit's bias.
    """
    import optax  # only now, as no other model needs it

    return _ascend(optax.__version__, problem, z, known, scale, steps)


@compiled("version", repeated=True)
def _ascend(
    version: str, problem: Problem, z: Array, known: Array, scale: Array, steps: Array | int
) -> tuple[Array, Array]:
    """Run Adam on a probit regression of each bit, and return the coefficients and the biases.

    Args:
        version: optax's version, which so becomes part of the program's name in the cache.
        z: (bits, padded rows), the bits to predict.
        known: which rows to fit to.
        scale: the standard deviation of the coefficients' normal prior.
        steps: how many steps to take.
    """
    import optax

    data = problem.data
    squares = cast(ProbitPrior, problem.prior).squares
    sign = jnp.where(z, 1.0, -1.0)
    # In these units every direction has about the same curvature.
    share = known.sum() / data.n
    unit = lax.rsqrt(share * squares + scale**-2) * jnp.sqrt(
        known.sum() / data.width.of(data.pixels) + 1
    )

    def loss(values: tuple[Array, Array]) -> Array:
        coefficients = values[0] * unit
        bias = values[1]
        log_probs = log_cdf(sign * (coefficients @ data.x.T + bias[:, None]))
        return ((coefficients / scale) ** 2).sum() / 2 - jnp.where(known, log_probs, 0).sum()

    optimiser = optax.adam(lambda i: RATE * (1 + jnp.cos(jnp.pi * i / jnp.maximum(steps, 1))))

    def step(_: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        updates, memory = optimiser.update(jax.grad(loss)(carry[0]), carry[1])
        return optax.apply_updates(carry[0], updates), memory

    start = jnp.zeros((len(z), data.pixels), jnp.float32), jnp.zeros(len(z), jnp.float32)
    coefficients, bias = lax.fori_loop(0, steps, step, (start, optimiser.init(start)))[0]
    return coefficients * unit, bias
