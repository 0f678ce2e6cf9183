"""The prior over transformations: a type for the feature, and then a pose and a position."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ibpzoo.inference.numerics.randomness import pick

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class TransformPrior(NamedTuple):
    """Log probabilities, -inf for what cannot be. Transformation r is ``divmod(r, n_positions)``.

    A type chooses only among poses, and a pose's positions are the same under every type.
    """

    types: Float[Array | np.ndarray, " types"]
    poses: Float[Array | np.ndarray, "types poses"]
    positions: Float[Array | np.ndarray, "poses positions"]
    listed: Int[Array | np.ndarray, "poses positions"]
    """Each pose's positions, the possible ones first."""
    counts: Int[Array | np.ndarray, " poses"]
    """How many are possible."""
    identity: Bool[Array | np.ndarray, " poses"] | None = None
    """In an anchored model, the poses that leave a feature as it is. Otherwise None."""

    @classmethod
    def of(
        cls,
        types: Float[np.ndarray, " types"],
        poses: Float[np.ndarray, "types poses"],
        fits: Bool[np.ndarray, "poses positions"],
    ) -> TransformPrior:
        """From weights, with each pose's positions equally likely."""

        def logs(weights: np.ndarray) -> np.ndarray:
            with np.errstate(divide="ignore"):
                return np.log(weights / weights.sum(-1, keepdims=True)).astype(np.float32)

        listed = np.argsort(~fits, kind="stable").astype(np.int32)
        return cls(logs(types), logs(poses), logs(fits), listed, fits.sum(1, dtype=np.int32))

    @classmethod
    def equal(cls, positions: int) -> TransformPrior:
        """One type and one pose."""
        return cls.of(np.ones(1), np.ones((1, 1)), np.ones((1, positions), bool))

    @property
    def n_types(self) -> int:
        """How many types there are."""
        return self.poses.shape[0]

    @property
    def n_poses(self) -> int:
        """How many poses there are, over all the types."""
        return self.poses.shape[1]

    @property
    def n_positions(self) -> int:
        """How many positions there are, over all the poses."""
        return self.positions.shape[1]

    def given(self, kind: Array) -> TransformPrior:
        """The prior of a feature whose type is known."""
        return self._replace(types=np.zeros(1, np.float32), poses=_at(self.poses, kind)[None])

    def table(self, kind: Array) -> Float[Array, "*kinds transforms"]:
        """log p(r | type) for every r."""
        return (_at(self.poses, kind)[..., None] + self.positions).reshape(*kind.shape, -1)

    def log_prob(self, kind: Array, r: Array) -> Array:
        """log p(r | type). The two are broadcast together."""
        pose, position = jnp.divmod(r.astype(jnp.int32), self.n_positions)
        return _at(self.poses, kind, pose) + _at(self.positions, pose, position)

    def log_poses(
        self, kind: Int[Array, "*features"], counted: Array, r: Int[Array, "*features rows"]
    ) -> Float[Array, "*features"]:
        """The log probability, given its type, of the counted rows' transformations."""
        return jnp.where(counted, self.log_prob(kind[..., None], r), 0).sum(-1)

    def log_type(self, kind: Array) -> Array:
        """log p(type)."""
        return _at(self.types, kind)

    def draw(self, kind: Array, u_pose: Array, u_position: Array) -> Array:
        """Transformations from the prior, at these uniforms."""
        pose = pick(u_pose, jnp.exp(_at(self.poses, kind)))
        count = _at(self.counts, pose)
        rank = jnp.minimum((u_position * count).astype(jnp.int32), count - 1)
        return pose * self.n_positions + _at(self.listed, pose, rank)


def _at(table: Array | np.ndarray, *index: Array) -> Array:
    return jnp.asarray(table)[index]
