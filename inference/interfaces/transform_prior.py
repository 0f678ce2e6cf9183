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
    """The prior over a feature's type, and over its pose and position in a row.

    The tables hold log probabilities, with -inf for what cannot be. Transformation r has the pose
    and position ``divmod(r, n_positions)``.

    A type chooses only among poses, and a pose's positions are the same under every type.

    Attributes:
        types: log p(type).
        poses: log p(pose | type).
        positions: log p(position | pose).
    """

    types: Float[Array | np.ndarray, " types"]
    poses: Float[Array | np.ndarray, "types poses"]
    positions: Float[Array | np.ndarray, "poses positions"]
    listed: Int[Array | np.ndarray, "poses positions"]
    """Each pose's positions, the possible ones first."""
    counts: Int[Array | np.ndarray, " poses"]
    """How many positions are possible in each pose."""
    identity: Bool[Array | np.ndarray, " poses"] | None = None
    """In an anchored model, the poses that leave a feature as it is. Otherwise None."""

    @classmethod
    def of(
        cls,
        types: Float[np.ndarray, " types"],
        poses: Float[np.ndarray, "types poses"],
        fits: Bool[np.ndarray, "poses positions"],
    ) -> TransformPrior:
        """Build the prior from weights, with each pose's possible positions equally likely.

        Args:
            types: each type's weight. Weights need not add up to 1.
            poses: each pose's weight under each type.
            fits: which positions are possible in each pose.
        """

        def logs(weights: np.ndarray) -> np.ndarray:
            with np.errstate(divide="ignore"):
                return np.log(weights / weights.sum(-1, keepdims=True)).astype(np.float32)

        listed = np.argsort(~fits, kind="stable").astype(np.int32)
        return cls(logs(types), logs(poses), logs(fits), listed, fits.sum(1, dtype=np.int32))

    @classmethod
    def equal(cls, positions: int) -> TransformPrior:
        """The prior with one type, one pose and this many equally likely positions."""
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
        """The prior over transformations of a feature whose type is known to be ``kind``."""
        return self._replace(types=np.zeros(1, np.float32), poses=_at(self.poses, kind)[None])

    def table(self, kind: Array) -> Float[Array, "*kinds transforms"]:
        """The log prior of every transformation, under each type in ``kind``."""
        return (_at(self.poses, kind)[..., None] + self.positions).reshape(*kind.shape, -1)

    def log_prob(self, kind: Array, r: Array) -> Array:
        """The log prior of transformation ``r`` under type ``kind``. The two are broadcast."""
        pose, position = jnp.divmod(r.astype(jnp.int32), self.n_positions)
        return _at(self.poses, kind, pose) + _at(self.positions, pose, position)

    def log_poses(
        self, kind: Int[Array, "*features"], counted: Array, r: Int[Array, "*features rows"]
    ) -> Float[Array, "*features"]:
        """The log prior of each feature's transformations ``r``, added up over some rows.

        ``kind`` is each feature's type, and ``counted`` marks the rows to include.
        """
        return jnp.where(counted, self.log_prob(kind[..., None], r), 0).sum(-1)

    def log_type(self, kind: Array) -> Array:
        """The log prior probability of each type in ``kind``."""
        return _at(self.types, kind)

    def draw(self, kind: Array, u_pose: Array, u_position: Array) -> Array:
        """Draw transformations from the prior of type ``kind``.

        The uniforms ``u_pose`` choose the poses, and ``u_position`` the positions.
        """
        pose = pick(u_pose, jnp.exp(_at(self.poses, kind)))
        count = _at(self.counts, pose)
        rank = jnp.minimum((u_position * count).astype(jnp.int32), count - 1)
        return pose * self.n_positions + _at(self.listed, pose, rank)


def _at(table: Array | np.ndarray, *index: Array) -> Array:
    """Look up entries of a table, which may be a NumPy array, at indices that may be traced."""
    return jnp.asarray(table)[index]
