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

BREAKS = {"ibpzoo": "breaks"}
PRESENCE = {"ibpzoo": "presence"}
"""The ``infer`` marks by which the general engine finds the sticks' breaks, and Z."""


def sample_features(prior: Distribution, size: int, shape: tuple[int, ...]) -> Array:
    """Sample the NumPyro site ``features``, and return it flattened to (features, values).

    Args:
        prior: the distribution of each value.
        size: how many features there are.
        shape: the shape of one feature.
    """
    with numpyro.plate_stack("feature_axis", (size, *shape)):
        return jnp.asarray(numpyro.sample("features", prior), float).reshape(size, -1)


def sparse_prior(wide: Distribution) -> Distribution:
    """A sparse prior for features' values: a mixture of a normal and a much narrower one.

    ``wide`` is the zero-mean normal. ``TwoScales`` gives its share, and the other's relative scale.
    """
    share, narrow = TwoScales()
    scales = jnp.asarray(cast(dist.Normal, wide).scale)[..., None] * jnp.array([1, narrow])
    choice = dist.Categorical(jnp.broadcast_to(jnp.array([share, 1 - share]), scales.shape))
    return dist.MixtureSameFamily(choice, dist.Normal(0.0, scales))


def sample_sticks(alpha: Any) -> Array:
    """Sample the IBP's stick-breaking prior, and return each feature's log probability in a row.

    It adds the NumPyro sites ``breaks`` and ``sticks``, and must run inside the plate of columns.
    ``alpha`` is α, the expected number of features in a row.
    """
    # -log v is the site, as v itself underflows in float32 when α is small.
    breaks = numpyro.sample("breaks", dist.Exponential(alpha), infer={**BREAKS})
    log_sticks = -jnp.cumsum(jnp.asarray(breaks))
    numpyro.deterministic("sticks", jnp.exp(log_sticks))
    return log_sticks


def sample_presence(log_sticks: Array) -> Array:
    """Sample which rows have which features, as the NumPyro site ``Z``, (rows, features).

    Each entry is 1 with the probability of its feature's stick. It must run inside the plates of
    columns and rows.
    """
    presence = dist.Bernoulli(logits=log_odds(log_sticks))
    return jnp.asarray(numpyro.sample("Z", presence, infer={**PRESENCE}))
