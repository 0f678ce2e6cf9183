"""The distribution of the site ``R`` in an anchored model."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints

from ibpzoo.inference.interfaces.transform_prior import TransformPrior
from ibpzoo.inference.kernels.anchoring import log_condition, log_miss


class AnchoredPoses(Distribution):
    """The prior of (rows, features) of transformations in an anchored model.

    It is conditional on each feature in use appearing in the identity pose in at least one row. A
    feature's rows depend on each other, so only the sum of their ``log_prob`` has a meaning.

    Args:
        r_prior: the prior over transformations, without that condition.
        types: each feature's type.
        z: (rows, features), which rows have each feature.
    """

    pytree_data_fields = ("chances", "types", "z")
    has_enumerate_support = True

    def __init__(self, r_prior: TransformPrior, types: Array, z: Array) -> None:
        self.r_prior = r_prior
        self.types = types
        self.z = z > 0
        super().__init__(batch_shape=z.shape, validate_args=False)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> Any:  # type: ignore[override]
        return constraints.integer_interval(0, self.r_prior.positions.size - 1)

    def enumerate_support(self, expand: bool = True) -> Array:
        values = jnp.arange(self.r_prior.positions.size)[:, None, None]
        return jnp.broadcast_to(values, (len(values), *self.batch_shape)) if expand else values

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw transformations so that each feature in use has a row in the identity pose.

        It first chooses the earliest such row. The feature's rows before it take other poses.
        """
        r_prior = self.r_prior
        z = self.z
        (first_key, key) = jax.random.split(key)
        rank = jnp.cumsum(z, 0) - 1
        weights = jnp.where(z, rank * log_miss(r_prior)[self.types], -1e30)
        first = jax.random.categorical(first_key, weights.T, shape=(*sample_shape, z.shape[1]))
        place = (jnp.arange(len(z))[:, None] - first[..., None, :])[..., None]
        is_identity = jnp.repeat(jnp.asarray(r_prior.identity), r_prior.n_positions)
        barred = z[..., None] & jnp.where(is_identity, place < 0, place == 0)
        return jax.random.categorical(key, jnp.where(barred, -jnp.inf, r_prior.table(self.types)))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        value = jnp.broadcast_to(value, jnp.broadcast_shapes(jnp.shape(value), self.z.shape))
        columns = log_condition(self.r_prior, self.types, self.z.T, value.mT, sample=True)
        return self.r_prior.log_prob(self.types, value) + columns[..., None, :] / len(self.z)
