"""A row's amplitudes: their log-normal prior, and the conditional of one of them.

log w[k] = log_medians[k] + the row's log size + spreads[k] · noise. The size is normal, and is
integrated out here, so a row's amplitudes say how large its other features are likely to be.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

NEWTON_STEPS = 3
"""How many steps find the mode of one log amplitude, from the better of two starts."""


NODES = range(-5, 4)
"""The standard deviations from its mode at which a logarithm's density is summed.

Its lower tail is the prior's, and so the longer.
"""


class Normal(NamedTuple):
    """Normal distributions, by their means and variances."""

    mean: Any
    variance: Any

    def log_prob(self, values: Array) -> Array:
        """The log density of each value."""
        return -((values - self.mean) ** 2 / self.variance + jnp.log(math.tau * self.variance)) / 2


class AmplitudePrior(NamedTuple):
    """The joint prior of a row's log amplitudes.

    Attributes:
        log_medians: each feature's usual log amplitude, in a row of the usual size.
        spreads: the standard deviation of each feature's log amplitude, among rows of one size.
        size_spread: the standard deviation of the rows' log sizes.
    """

    log_medians: Float[Array, " features"]
    spreads: Float[Array, " features"]
    size_spread: Array

    def size(self, z: Bool[Array, "features rows"], logs: Array) -> Normal:
        """Each row's log size, given the log amplitudes ``logs`` of the features that it has."""
        weights, pulls = self.terms(z, logs)
        variance = 1 / (self.size_spread**-2 + weights.sum(0))
        return Normal(pulls.sum(0) * variance, variance)

    def given_others(self, z: Bool[Array, "features rows"], logs: Array) -> Normal:
        """(features, rows): each log amplitude, given those of the row's other features."""
        weights, pulls = self.terms(z, logs)
        variance = 1 / (self.size_spread**-2 + (weights.sum(0) - weights).clip(0))
        mean = self.log_medians[:, None] + (pulls.sum(0) - pulls) * variance
        return Normal(mean, self.spreads[:, None] ** 2 + variance)

    def log_prob(self, z: Bool[Array, "features rows"], logs: Array) -> Float[Array, " rows"]:
        """The log density of the log amplitudes ``logs`` of the features that each row has."""
        size = self.size(z, logs)
        given_size = Normal(self.log_medians[:, None] + size.mean, self.spreads[:, None] ** 2)
        return (
            jnp.where(z, given_size.log_prob(logs), 0).sum(0)
            + Normal(jnp.float32(0), self.size_spread**2).log_prob(size.mean)
            - size.log_prob(size.mean)
        )

    def terms(self, z: Array, logs: Array) -> tuple[Array, Array]:
        """What each amplitude adds to its row's size's precision, and to that times its mean."""
        weights = jnp.where(z, self.spreads[:, None] ** -2, 0)
        return weights, jnp.where(z, weights * (logs - self.log_medians[:, None]), 0)


def conditional(pull: Array, precision: Array, prior: Normal) -> tuple[Normal, Array]:
    """Laplace's approximation for a log amplitude, whose w gains ``pull``·w - ``precision``·w²/2.

    Returns:
        The log amplitude's distribution, and the log Bayes factor for having the feature.
    """

    def height(logs: Array) -> Array:
        w = jnp.exp(logs)
        return w * (pull - precision * w / 2) - (logs - prior.mean) ** 2 / (2 * prior.variance)

    def slopes(logs: Array) -> tuple[Array, Array]:
        w = jnp.exp(logs)
        slope = w * (pull - precision * w)
        curvature = precision * w**2 + (-slope).clip(0) + 1 / prior.variance
        return slope - (logs - prior.mean) / prior.variance, curvature

    # The largest w that the data likes: its peak, or where its log-likelihood starts to fall.
    root = jnp.sqrt(pull**2 + 4 * precision) + 1e-20
    edge = jnp.log(jnp.where(pull > 0, (root + pull) / (2 * precision + 1e-20), 2 / (root - pull)))
    edge = edge.clip(prior.mean - 20, prior.mean + 20)
    nearer = jnp.minimum(edge, prior.mean)
    logs = jnp.where(height(edge) > height(nearer), edge, nearer)
    for _ in range(NEWTON_STEPS):
        slope, curvature = slopes(logs)
        logs += (slope / curvature).clip(-1, 1)
    variance = 1 / slopes(logs)[1]
    return Normal(logs, variance), height(logs) + jnp.log(variance / prior.variance) / 2


class Marginal(NamedTuple):
    """The posterior of one positive value with a log-normal prior, and a Gaussian likelihood.

    Attributes:
        logs: the mean and variance of its logarithm.
        mean: its own mean.
        evidence: the log of the likelihood's prior mean, over the likelihood at the reference.
    """

    logs: Normal
    mean: Array
    evidence: Array


def marginal(reference: Array, slope: Array, precision: Array, prior: Normal) -> Marginal:
    """Integrate over a positive value by the trapezium rule, about the mode of its logarithm.

    Laplace's approximation alone would miss the wall that data sets above a value it cannot see.

    Args:
        reference: a value at which the log-likelihood has this ``slope``.
        precision: minus the log-likelihood's second derivative.
        prior: that of the logarithm.
    """
    around = conditional(slope + precision * reference, precision, prior)[0]
    sd = jnp.sqrt(around.variance)

    def height(logs: Array) -> Array:
        change = jnp.exp(logs) - reference
        return change * (slope - precision * change / 2) - (logs - prior.mean) ** 2 / (
            2 * prior.variance
        )

    peak = height(around.mean)
    total = first = second = mean = jnp.zeros_like(peak)
    for node in NODES:
        logs = around.mean + node * sd
        weight = jnp.exp((height(logs) - peak).clip(-40, 10))
        total += weight
        first += weight * node
        second += weight * node**2
        mean += weight * jnp.exp(logs)
    first, second, mean = first / total, second / total, mean / total
    moments = Normal(around.mean + first * sd, (second - first**2).clip(0.05) * around.variance)
    evidence = peak + jnp.log(total * sd * lax.rsqrt(math.tau * prior.variance))
    return Marginal(moments, mean, evidence)
