"""The NumPyro program of ``IBP(Counts())``.

Wherever a hyperparameter sets a scale, the site is the standard normal that it scales. ``features``
and ``W`` are deterministic sites.
"""

from __future__ import annotations

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from ibpzoo.inference.counts import priors
from ibpzoo.models.common.truncation import default_size
from ibpzoo.models.likelihoods.counts import SCALE_WITHOUT_DATA, Counts
from ibpzoo.models.likelihoods.likelihood import Layout
from ibpzoo.models.sites.data import ModelData, sample_data
from ibpzoo.models.sites.features import sample_presence, sample_sticks
from ibpzoo.system.errors import InputError

ROOM_FOR_NEW = 8
"""By default there is room for at least this many features beside the known ones."""


def truncation(likelihood: Counts, max_features: int | None) -> int:
    """How many features there is room for at first, the known ones included."""
    if max_features and max_features < likelihood.n_known:
        raise InputError(
            f"max_features counts the {likelihood.n_known} known features too, but it is "
            f"{max_features}. Make it {likelihood.n_known} to find no new ones, or leave it out."
        )
    return max_features or max(default_size(), likelihood.n_known + ROOM_FOR_NEW)


def sample_counts(
    likelihood: Counts, alpha: Any, max_features: int | None, data: ModelData
) -> tuple[Array, Array]:
    """Sample every site after α, and return the values of X and Z."""
    size = truncation(likelihood, max_features)
    generative = likelihood.generative_model(Layout(data.item, data.item, by_column=True))
    features = _sample_features(likelihood, generative.feature, size, data.item[0])

    mean, variance = priors.LOG_SIZE_SPREAD
    size_spread = numpyro.sample("size_spread", dist.LogNormal(mean, math.sqrt(variance)))
    with numpyro.plate("items", data.rows):
        log_sizes = size_spread * jnp.asarray(numpyro.sample("size_scores", dist.Normal()))

    with numpyro.plate("columns", size):
        log_sticks = sample_sticks(alpha)
        usual = dist.Normal(math.log(likelihood.scale or SCALE_WITHOUT_DATA), priors.MEDIAN_SD)
        log_medians = numpyro.sample("log_medians", usual)
        spreads = numpyro.sample("spreads", dist.LogUniform(*priors.SPREADS))
        with numpyro.plate("rows", data.rows):
            z = sample_presence(log_sticks)
            scores = jnp.asarray(numpyro.sample("amplitude_scores", dist.Normal()))
    amplitudes = jnp.exp(log_medians + log_sizes[:, None] + spreads * scores)
    numpyro.deterministic("W", amplitudes)
    return sample_data(generative.observe((z * amplitudes) @ features), data), z


def _sample_features(likelihood: Counts, prior: Any, size: int, width: int) -> Array:
    """Sample the new features, and give them and the known ones their places among the sticks.

    ``prior`` is that of the scores behind a new feature's values. The result is (size, width).
    """
    tables = [jnp.asarray(likelihood.known, float)] if likelihood.n_known else []
    if new := size - likelihood.n_known:
        with numpyro.plate("new_features", new):
            contrasts = jnp.asarray(numpyro.sample("contrasts", dist.LogUniform(*priors.CONTRASTS)))
            scores = numpyro.sample("feature_scores", prior.expand([width]).to_event())
        tables.append(jax.nn.softmax(likelihood.log_profile(width) + contrasts[:, None] * scores))
    features = jnp.concatenate(tables)
    if likelihood.n_known:
        features = features[numpyro.sample("entries", _Permutation(size))]
    return jnp.asarray(numpyro.deterministic("features", features))


class _Permutation(dist.Distribution):
    """The uniform distribution over the orders of ``size`` things."""

    support: ClassVar = constraints.independent(constraints.nonnegative_integer, 1)  # type: ignore[misc]

    def __init__(self, size: int) -> None:
        super().__init__(event_shape=(size,))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.argsort(jax.random.uniform(key, self.shape(sample_shape)))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return jnp.full(jnp.shape(value)[:-1], -math.lgamma(self.event_shape[0] + 1))
