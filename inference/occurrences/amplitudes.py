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

LEAST_SPREAD, USUAL_SPREAD = 0.05, 0.1
"""The prior of a spread is the first, plus an exponential with the second as its mean."""

REACH = 3


def floor(spread: Array) -> Array:
    """The least size that an amplitude can have."""
    return (1 - REACH * spread).clip(0)


def log_peak(signed: bool, spread: Array) -> Array:
    """The prior's log density at 1."""
    mass = log_cdf(jnp.minimum(REACH, 1 / spread)) + math.log(2) * signed
    return log_pdf(jnp.float32(0)) - jnp.log(spread) - mass


def rough_evidence(signed: bool, pull: Array, precision: Array, spread: Array) -> Array:
    """Nearly the log of the mean of exp(gain) under the prior, at a fraction of the cost."""
    return peak(signed, pull, precision, spread) + log_narrowing(precision, spread)


def peak(signed: bool, pull: Array, precision: Array, spread: Array) -> Array:
    """The most that the gain can be, less what the prior takes off."""
    own = spread**-2
    pull = jnp.abs(pull) if signed else pull
    w = jnp.maximum((pull + own) / (precision + own), floor(spread))
    return w * (pull - precision * w / 2) - own * (w - 1) ** 2 / 2


def log_narrowing(precision: Array, spread: Array) -> Array:
    """The log of the conditional's width over the prior's."""
    return -jnp.log(1 + precision * spread**2) / 2


def shortfall(signed: bool, pull: Array, precision: Array, spread: Array) -> Array:
    """What must be added to the rough evidence to make it exact."""
    pull = jnp.abs(pull) if signed else pull
    rest = _beyond_rough(pull, precision, spread) - log_cdf(jnp.minimum(REACH, 1 / spread))
    if signed:
        rest += jax.nn.softplus(-_sign_odds(pull, precision, spread)) - math.log(2)
    return rest


def draw(signed: bool, u: Any, pull: Array, precision: Array, spread: Array) -> Array:
    """w from its conditional at two uniforms, or its mode if there are none."""
    sign: Any = 1.0
    if signed:
        odds = _sign_odds(pull, precision, spread)
        sign = jnp.where(odds > 0 if u is None else u[0] < jax.nn.sigmoid(odds), 1.0, -1.0)
    above = _above_floor(sign * pull, precision, spread)
    above += 0 if u is None else truncated_normal(u[1], -above, jnp.float32(jnp.inf))
    size = floor(spread) + (above * lax.rsqrt(precision + spread**-2)).clip(1e-5)
    return (sign * size).astype(jnp.float32)


def _above_floor(pull: Array, precision: Array, spread: Array) -> Array:
    """By how many of its standard deviations the conditional's mean is."""
    own = spread**-2
    return (pull + own - floor(spread) * (precision + own)) * lax.rsqrt(precision + own)


def _beyond_rough(pull: Array, precision: Array, spread: Array) -> Array:
    t = _above_floor(pull, precision, spread).clip(-100)  # further out, rounding would swamp it
    return log_cdf(t) + t.clip(max=0) ** 2 / 2


def _sign_odds(pull: Array, precision: Array, spread: Array) -> Array:
    plus, minus = (
        rough_evidence(False, own, precision, spread) + _beyond_rough(own, precision, spread)
        for own in (pull, -pull)
    )
    return plus - minus
