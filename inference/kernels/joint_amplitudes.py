"""Drawing all of a row's signed amplitudes at once, for training rows and new rows alike."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.numerics.chains import when
from ibpzoo.inference.numerics.masked_normal import RIDGE, inverse_of, redrawn, restricted, root_of

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class JointAmplitudes(NamedTuple):
    """What the rows share of their amplitudes' Gaussian conditional. Build it with ``of``.

    Attributes:
        features: the features' values, over each pixel's noise.
        prior: the amplitudes' prior precision.
        gram: the features' inner products.
        common: the features whose amplitudes are drawn together, in the rows that have them.
        root: the Cholesky factor of the posterior precision or, if cells have weights, the prior's.
        covariance: the posterior covariance in a row that has every common feature.
    """

    features: Float[Array, "features pixels"]
    prior: Float[Array, "features features"]
    gram: Float[Array, "features features"]
    common: Bool[Array, " features"]
    root: Float[Array, "features features"]
    covariance: Float[Array, "features features"]

    @classmethod
    def of(cls, features: Array, prior: Array, common: Array, has_weights: bool) -> JointAmplitudes:
        """Factorise the conditional. ``has_weights`` says whether the noise has heavy tails."""
        gram = features @ features.T
        posterior = restricted(prior + gram, common)
        root = root_of(prior if has_weights else posterior)
        return cls(features, prior, gram, common, root, inverse_of(posterior))

    def normals_needed(self, has_weights: bool) -> int:
        """How many standard normals ``draw`` takes for each row."""
        return len(self.features) + has_weights * self.features.shape[1]

    def by_row(self, seen: Bool[Array, "pixels rows"]) -> Float[Array, "features features rows"]:
        """Each row's posterior covariance, given only the cells that are ``seen``."""
        size = len(self.features)
        features = self.features * self.common[:, None]

        def pivot(k: Array, matrices: Array) -> Array:  # Goodnight's (1979) sweep operator
            row = matrices[k]
            scaled = row / row[k]
            is_pivot = (jnp.arange(size) == k)[:, None]
            edge = jnp.where(is_pivot, -1 / row[k], scaled)
            inside = jnp.where(is_pivot, edge[:, None], matrices - row[:, None] * scaled)
            return jnp.where(is_pivot[:, None], edge, inside)

        def inverses() -> Array:
            pairs = (features[:, None] * features).reshape(size**2, -1)
            grams = (pairs @ seen.astype(jnp.float32)).reshape(size, size, -1)
            ridge = 1 + RIDGE * jnp.eye(size, dtype=jnp.float32)
            precisions = (grams + restricted(self.prior, self.common)[..., None]) * ridge[..., None]
            return -lax.fori_loop(0, size, pivot, precisions)

        shared = jnp.broadcast_to(self.covariance[..., None], (size, size, seen.shape[1]))
        return jnp.where(seen.all(0), shared, when(~seen.all(), inverses, shared))

    def draw(
        self,
        normals: Float[Array, "normals rows"],
        uniforms: Float[Array, " rows"],
        residual: Float[Array, "pixels rows"],
        weights: Float[Array, "pixels rows"] | None,
        z: Bool[Array, "features rows"] | None,
        amplitudes: Float[Array, "features rows"],
        covariances: Float[Array, "features features rows"] | None = None,
    ) -> Float[Array, "features rows"]:
        """Redraw the amplitudes of the common features that each row has, given its others.

        Args:
            normals, uniforms: the random numbers.
            residual: the data less its activation, over each pixel's noise.
            weights: a factor on each cell's precision, or None for 1.
            z, amplitudes: the rows' current variables. With no weights, a z of None says that every
                row has every feature, so that the draw needs no solver.
            covariances: each row's own, from ``by_row``, if its weights may be far from 1.
        """
        size = len(self.features)
        posterior = self.prior + self.gram

        def times_precision(vectors: Array) -> Array:
            if weights is None:
                return posterior @ vectors
            return self.prior @ vectors + self.features @ (weights * (self.features.T @ vectors))

        def times_covariance(vectors: Array) -> Array:
            if covariances is None:
                return self.covariance @ vectors
            # Written out, the sum is one pass over the rows. XLA's reduction is ten times slower.
            return functools.reduce(jnp.add, (covariances[k] * vectors[k] for k in range(size)))

        if weights is not None:
            residual = weights * residual + jnp.sqrt(weights) * normals[size:]
        gradient = self.features @ residual - self.prior @ amplitudes + self.root @ normals[:size]
        if z is None:
            return amplitudes + self.covariance @ gradient
        free = z & self.common[:, None]
        return redrawn(amplitudes, free, gradient, times_precision, times_covariance, uniforms)[0]
