"""The NumPyro sites of recordings whose noise is an autoregression."""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.special import gammaln

from ibpzoo.inference.recordings.noise import DEGREES
from ibpzoo.inference.recordings.sizes import LEAST_SIZE, USUAL_SIZE
from ibpzoo.models.common.autoregression import Autoregression
from ibpzoo.models.common.hyperpriors import Floored
from ibpzoo.models.sites.data import ModelData
from ibpzoo.models.sites.features import sample_features

SIZE = "feature_size"
"""The name of the site for the spread of each feature's values, in units of ``feature_scale``."""


def sample_sized_features(prior: Any, size: int, shape: tuple[int, ...]) -> Array:
    """Sample each feature's size and then its values, and return those as (features, values).

    Args:
        prior: the ``Normal`` of a value under a size of 1.
        size: how many features there are.
        shape: the shape of one feature.
    """
    sizes = numpyro.sample(SIZE, Floored(LEAST_SIZE, USUAL_SIZE).expand([size]).to_event(1))
    scales = prior.scale * jnp.reshape(sizes, (size, *[1] * len(shape)))
    return sample_features(dist.Normal(0.0, scales), size, shape)


def sample_recordings(white: Any, autoregression: Autoregression, data: ModelData) -> Array:
    """Observe the recordings as the NumPyro site ``X``, or draw them, and return them.

    Args:
        white: the ``Normal`` that they would follow if their noise were white. Its scale is that of
            the innovations.
        autoregression: how the noise depends on its past.
        data: the observed X, if any. Missing values are 0 in the result.
    """
    shape = data.rows, *data.item
    is_known = jnp.ones(shape, bool) if data.X is None else ~jnp.isnan(data.X)
    recordings = Recordings(
        jnp.broadcast_to(white.loc, shape), white.scale, is_known, autoregression
    )
    with numpyro.plate("items", data.rows):
        observed = None if data.X is None else jnp.where(is_known, data.X, 0)
        return jnp.asarray(numpyro.sample("X", recordings, obs=observed))


class Recordings(dist.Distribution):
    """Signals that are a mean plus autoregressive noise, one to a row.

    The density is conditional: it counts a sample only if that and the ``order`` before it are
    known. Innovations are normal, or else multivariate t within each stretch.
    """

    pytree_data_fields = ("loc", "scale", "is_known")
    pytree_aux_fields = ("autoregression",)
    support = dist.constraints.real  # type: ignore[misc]

    def __init__(
        self, loc: Array, scale: Any, is_known: Array, autoregression: Autoregression
    ) -> None:
        self.loc = loc
        self.scale = jnp.ravel(scale)[0]
        self.is_known = is_known
        self.autoregression = autoregression
        super().__init__(loc.shape[:1], loc.shape[1:], validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        noise = self.autoregression
        errors = self._by_sample(value - self.loc)
        is_known = self._by_sample(self.is_known)
        innovations = jnp.zeros_like(errors)
        is_counted = is_known
        for lag, taps in enumerate(noise.filters.T):
            innovations += taps * _delayed(errors, lag) / self.scale
            is_counted &= _delayed(is_known, lag)
        counts = self._by_stretch(is_counted).sum(-2)
        squares = self._by_stretch(jnp.where(is_counted, innovations, 0) ** 2).sum(-2)
        densities = counts * jnp.log(noise.filters[:, 0] / self.scale)
        if noise.stretch:
            densities += gammaln((DEGREES + counts) / 2) - math.lgamma(DEGREES / 2)
            densities -= counts * math.log(math.pi * DEGREES) / 2
            densities -= (DEGREES + counts) / 2 * jnp.log1p(squares / DEGREES)
        else:
            densities -= (counts * math.log(math.tau) + squares) / 2
        return densities.sum((-2, -1))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw signals whose noise starts from rest."""
        noise = self.autoregression
        normal_key, level_key = jax.random.split(key)
        shape = self._by_sample(self.loc).shape
        innovations = self._by_stretch(jax.random.normal(normal_key, (*sample_shape, *shape)))
        if noise.stretch:
            weights = jax.random.gamma(level_key, DEGREES / 2, innovations[..., :1, :].shape)
            innovations /= jnp.sqrt(weights / (DEGREES / 2))
        innovations = innovations.reshape(*innovations.shape[:-3], -1, shape[-1])[
            ..., : shape[-2], :
        ]
        innovations *= self.scale / noise.filters[:, 0]

        def step(past: Array, innovation: Array) -> tuple[Array, Array]:
            present = innovation + (past * noise.coefficients).sum(-1)
            return jnp.concatenate([present[..., None], past], -1)[..., :-1], present

        rest = jnp.zeros((*innovations[..., 0, :].shape, noise.order), innovations.dtype)
        errors = jnp.moveaxis(lax.scan(step, rest, jnp.moveaxis(innovations, -2, 0))[1], 0, -2)
        return self.loc + errors.reshape(*sample_shape, *self.loc.shape)

    def _by_sample(self, values: Array) -> Array:
        """Reshape signals to (..., samples, channels)."""
        lead = values.shape[: values.ndim - len(self.event_shape)]
        return values.reshape(*lead, -1, len(self.autoregression.errors))

    def _by_stretch(self, values: Array) -> Array:
        """Pad (..., samples, channels) with 0, and cut the samples into (stretches, samples)."""
        *lead, samples, channels = values.shape
        length = self.autoregression.stretch or samples
        padded = jnp.pad(values, [*[(0, 0)] * len(lead), (0, -samples % length), (0, 0)])
        return padded.reshape(*lead, -1, length, channels)


def _delayed(values: Array, lag: int) -> Array:
    """Delay (..., samples, channels) by ``lag`` samples, with 0 before the start."""
    padding = np.zeros((values.ndim, 2), int)
    padding[-2, 0] = lag
    return jnp.pad(values, padding)[..., : values.shape[-2], :]
