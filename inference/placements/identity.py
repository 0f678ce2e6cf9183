"""The placement of the plain IBP: one transformation, which changes nothing."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ibpzoo.inference.interfaces.likelihood import LikelihoodTerms, Pairs, Params
from ibpzoo.inference.interfaces.placement import AnyArray
from ibpzoo.inference.interfaces.transform_prior import TransformPrior
from ibpzoo.inference.numerics.splitmix import Key


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Identity:
    """The ``Placement`` of the plain IBP, whose only transformation changes nothing.

    Placing, rendering and gathering are then matrix products.
    """

    feature_size: int
    n_transforms = 1
    by_row = can_reframe = is_sparse = False
    r_prior = TransformPrior.equal(1)

    def sources(self, r: Array) -> Array:
        return jnp.broadcast_to(jnp.arange(self.feature_size), (*r.shape, self.feature_size))

    def place(self, values: Array, r: Array) -> Array:
        return values[None]

    def spots(self, values: Array, r: Array) -> tuple[Array, Array]:
        return self.sources(r), values[None]

    def render(self, features: Array, z: Array, r: Array) -> Array:
        return z.T.astype(features.dtype) @ features

    def correlate(self, gain: Array, values: Array) -> Array:
        return gain @ values[:, None]

    def gather(self, gain: Array, z: Array, r: Array) -> Array:
        weights = z.astype(gain.dtype)
        return weights.sum() * gain[0] if len(gain) == 1 else weights @ gain

    def overlap(self, a: Array, b: Array) -> tuple[Array, Array]:
        return a @ b.T, jnp.zeros((len(a), len(b)), jnp.int32)

    def shifted(self, values: AnyArray, by: AnyArray) -> AnyArray:
        return values

    def centring(self, values: np.ndarray) -> np.ndarray:
        return np.zeros(len(values), int)

    def around(self, pixel: Array, pose: Array) -> tuple[Array, Array]:
        return jnp.int32(0), jnp.zeros(self.feature_size, jnp.float32)

    def reframe(
        self,
        key: Key | None,
        likelihood: LikelihoodTerms,
        params: Params,
        gains: Pairs,
        z: Array,
        r: Array,
    ) -> Array:
        return jnp.int32(0)

    def reframed(self, r: Array, move: Array) -> Array:
        return r
