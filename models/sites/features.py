"""The sites of the features: their values, their sticks, and which rows have them."""

from __future__ import annotations

from typing import Any, cast

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution

from ibpzoo.inference.interfaces.amplitudes import TwoScales
from ibpzoo.inference.kernels.sticks import log_odds


def sample_features(prior: Distribution, size: int, shape: tuple[int, ...]) -> Array:
    """The site ``features``, of ``size`` features of this shape. Gives (features, values), flat."""
    with numpyro.plate_stack("feature_axis", (size, *shape)):
        return jnp.asarray(numpyro.sample("features", prior), float).reshape(size, -1)


def sparse_prior(wide: Distribution) -> Distribution:
    """A mixture of a zero-mean normal and a much narrower one, as ``TwoScales`` describes."""
    share, narrow = TwoScales()
    scales = jnp.asarray(cast(dist.Normal, wide).scale)[..., None] * jnp.array([1, narrow])
    choice = dist.Categorical(jnp.broadcast_to(jnp.array([share, 1 - share]), scales.shape))
    return dist.MixtureSameFamily(choice, dist.Normal(0.0, scales))


def sample_sticks(alpha: Any) -> Array:
    """The sites ``breaks`` and ``sticks``, inside a plate of columns. Returns the log sticks."""
    # -log v is the site, as v itself underflows in float32 when α is small.
    log_sticks = -jnp.cumsum(jnp.asarray(numpyro.sample("breaks", dist.Exponential(alpha))))
    numpyro.deterministic("sticks", jnp.exp(log_sticks))
    return log_sticks


def sample_presence(log_sticks: Array) -> Array:
    """The site ``Z``, inside the plates of columns and rows: 1 with the chance of each stick."""
    return jnp.asarray(numpyro.sample("Z", dist.Bernoulli(logits=log_odds(log_sticks))))
