"""The amplitude of an occurrence: normal about 1, with a sign if it is signed.

Each feature learns its own spread, and the normal is cut off three spreads below 1, or at 0. Real
noise is never quite white, and without that floor a strong feature would also be used faintly, many
times over, to patch whatever the others leave.

Adding w times a feature gains ``pull``·w - ``precision``·w²/2.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.numerics.gaussian_tails import log_cdf, log_pdf, truncated_normal

LEAST_SPREAD = 0.05
"""The least spread of a feature's amplitudes. A spread's prior is this plus an exponential."""

USUAL_SPREAD = 0.1
"""The mean of the exponential by which a spread exceeds ``LEAST_SPREAD`` under its prior."""

REACH = 3
"""The prior of an amplitude's size is cut off this many spreads below 1."""


def floor(spread: Array) -> Array:
    """The least absolute amplitude under a prior about 1 with standard deviation ``spread``."""
    return (1 - REACH * spread).clip(0)


def log_peak(signed: bool, spread: Array) -> Array:
    """The log density of an amplitude's prior at its peak, which is at 1.

    The prior is a truncated normal with standard deviation ``spread``. If it is ``signed``, half of
    its mass is mirrored about 0.
    """
    mass = log_cdf(jnp.minimum(REACH, 1 / spread)) + math.log(2) * signed
    return log_pdf(jnp.float32(0)) - jnp.log(spread) - mass


def rough_evidence(signed: bool, pull: Array, precision: Array, spread: Array) -> Array:
    """Approximate an occurrence's log-likelihood gain with its amplitude integrated out.

    This is nearly the log of the mean of exp(gain) under the prior, at a fraction of the cost.

    Args:
        signed: whether the amplitude may be negative.
        pull, precision: an amplitude w gains pull·w - precision·w²/2 in log-likelihood.
        spread: the standard deviation of the prior of the amplitude's size, about 1.
    """
    return peak(signed, pull, precision, spread) + log_narrowing(precision, spread)


def peak(signed: bool, pull: Array, precision: Array, spread: Array) -> Array:
    """The most that any amplitude gains in log-likelihood, less the prior's penalty for it.

    Args:
        signed: whether the amplitude may be negative.
        pull, precision: an amplitude w gains pull·w - precision·w²/2 in log-likelihood.
        spread: the standard deviation of the prior. Its penalty is (|w| - 1)²/(2·spread²).
    """
    prior_precision = spread**-2
    pull = jnp.abs(pull) if signed else pull
    w = jnp.maximum((pull + prior_precision) / (precision + prior_precision), floor(spread))
    return w * (pull - precision * w / 2) - prior_precision * (w - 1) ** 2 / 2


def log_narrowing(precision: Array, spread: Array) -> Array:
    """The log ratio of an amplitude's conditional standard deviation to its prior's, ``spread``.

    ``precision`` is what the likelihood adds to the amplitude's precision.
    """
    return -jnp.log(1 + precision * spread**2) / 2


def shortfall(signed: bool, pull: Array, precision: Array, spread: Array) -> Array:
    """What must be added to ``rough_evidence`` to integrate an amplitude out exactly.

    It allows for the floor of the prior, and for the less likely sign.

    Args:
        signed: whether the amplitude may be negative.
        pull, precision: an amplitude w gains pull·w - precision·w²/2 in log-likelihood.
        spread: the standard deviation of the prior of the amplitude's size, about 1.
    """
    pull = jnp.abs(pull) if signed else pull
    correction = _beyond_rough(pull, precision, spread) - log_cdf(jnp.minimum(REACH, 1 / spread))
    if signed:
        correction += jax.nn.softplus(-_sign_odds(pull, precision, spread)) - math.log(2)
    return correction


def draw(signed: bool, u: Any, pull: Array, precision: Array, spread: Array) -> Array:
    """Draw an occurrence's amplitude from its conditional, or take the conditional's mode.

    Args:
        signed: whether the amplitude may be negative.
        u: two uniforms, for the sign and for the size, or None to take the mode.
        pull, precision: an amplitude w gains pull·w - precision·w²/2 in log-likelihood.
        spread: the standard deviation of the prior of the amplitude's size, about 1.
    """
    sign: Any = 1.0
    if signed:
        odds = _sign_odds(pull, precision, spread)
        sign = jnp.where(odds > 0 if u is None else u[0] < jax.nn.sigmoid(odds), 1.0, -1.0)
    above = _above_floor(sign * pull, precision, spread)
    above += 0 if u is None else truncated_normal(u[1], -above, jnp.float32(jnp.inf))
    size = floor(spread) + (above * lax.rsqrt(precision + spread**-2)).clip(1e-5)
    return (sign * size).astype(jnp.float32)


def _above_floor(pull: Array, precision: Array, spread: Array) -> Array:
    """How far an amplitude's conditional mean lies above its floor, in standard deviations.

    The conditional, before truncation, is exp(pull·w - precision·w²/2) times a normal prior about 1
    with standard deviation ``spread``.
    """
    prior_precision = spread**-2
    return (pull + prior_precision - floor(spread) * (precision + prior_precision)) * lax.rsqrt(
        precision + prior_precision
    )


def _beyond_rough(pull: Array, precision: Array, spread: Array) -> Array:
    """The log factor by which the floor changes a positive amplitude's rough evidence.

    It leaves out the prior's normalising constant. An amplitude w gains pull·w - precision·w²/2,
    and its prior has standard deviation ``spread``.
    """
    margin = _above_floor(pull, precision, spread).clip(
        -100
    )  # further out, rounding would swamp it
    return log_cdf(margin) + margin.clip(max=0) ** 2 / 2


def _sign_odds(pull: Array, precision: Array, spread: Array) -> Array:
    """The conditional log odds that a signed amplitude is positive, with its size integrated out.

    An amplitude w gains pull·w - precision·w²/2, and the prior of its size has standard deviation
    ``spread``.
    """
    plus, minus = (
        rough_evidence(False, signed_pull, precision, spread)
        + _beyond_rough(signed_pull, precision, spread)
        for signed_pull in (pull, -pull)
    )
    return plus - minus
