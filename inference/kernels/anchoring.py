"""The condition that some row shows each feature in use in its own pose.

Given Z and the type, the poses of a feature's m rows are conditioned on a > 0 of them being the
identity, which has prior probability q. That divides their density by 1 - (1 - q)^m, and couples
the rows. Three auxiliary variables make them independent again, by the identities

    1 = Σ over the a rows of 1/a
    1/a = ∫ exp(-a v) dv
    1 / (1 - (1 - q)^m) = Σ_j (1 - q)^(j m)

Given the row, v and j, a scan is still a Gibbs step on all rows at once. It neither brings a
feature into use nor takes one out of use. ``singletons`` does both.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Data, Tile, count
from ibpzoo.inference.interfaces.transform_prior import TransformPrior
from ibpzoo.inference.numerics.randomness import uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import device, sum_over_devices

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

TIE_BREAK = 0.1
"""What a greedy scan adds to the identity's score, so that a symmetric shape takes that pose."""


class Anchor(NamedTuple):
    """The auxiliary variables of one feature, as they bear on its rows."""

    row: Bool[Array, " rows"]
    """True at the one row that must keep the feature in its own pose."""
    tilt: Float[Array, "types poses"]
    """What is added to each row's log odds of having the feature in each pose."""

    def of(self, tile: Tile) -> Anchor:
        """The anchor with its ``row`` mask cut down to one tile's rows."""
        return self._replace(row=tile.of(self.row))


def in_own_pose(r_prior: TransformPrior, z: Array, r: Array) -> Array:
    """Which rows have a feature (``z``), and have it under an ``r`` with the identity pose."""
    return z & jnp.asarray(r_prior.identity)[r.astype(jnp.int32) // r_prior.n_positions]


def log_miss(r_prior: TransformPrior) -> Float[Array, " types"]:
    """For each type, the log prior probability of a pose other than the identity: log(1 - q).

    It is kept finite for a type that has no other pose.
    """
    others = jnp.where(jnp.asarray(r_prior.identity), 0, jnp.exp(r_prior.poses))
    return jnp.log(others.sum(-1).clip(1e-12))


def log_condition(
    r_prior: TransformPrior, kind: Int[Array, "*features"], z: Array, r: Array, sample: bool = False
) -> Float[Array, "*features"]:
    """What anchoring adds to the log density of each feature's poses, or 0 if there is none.

    Anchoring is the condition that some row shows each feature in use in the identity pose. The
    result is -inf for a feature that breaks it.

    Args:
        r_prior: the prior over the transformations.
        kind: each feature's type.
        z, r: which rows have each feature, and under which transformation. Rows come last.
        sample: whether the rows are a sample that all the devices share. If not, every device's
            rows are counted.
    """
    if r_prior.identity is None:
        return jnp.float32(0)
    users, anchors = (a.sum(-1) for a in (z, in_own_pose(r_prior, z, r)))
    users, anchors = (users, anchors) if sample else sum_over_devices((users, anchors))
    divisor = -jnp.expm1(users.clip(1) * log_miss(r_prior)[kind])
    return jnp.where(anchors > 0, -jnp.log(divisor), jnp.where(users > 0, -jnp.inf, 0))


def draw_anchor(
    key: Key,
    data: Data,
    r_prior: TransformPrior,
    kind: Array | int,
    z: Array,
    r: Array,
    greedy: bool = False,
) -> Anchor | None:
    """Draw the auxiliary variables that make an anchored feature's rows independent.

    They are one row that must keep the identity pose, and a tilt on every row's log odds of each
    pose. The result is None if the model is not anchored.

    Args:
        data: the rows.
        r_prior: the prior over the transformations.
        kind: the feature's type.
        z, r: which rows have the feature, and under which transformation.
        greedy: whether the tilt is only a small bias to the identity, as the search needs.
    """
    if r_prior.identity is None:
        return None
    u = uniform(key, (3,))
    in_identity = in_own_pose(r_prior, z, r)
    miss = log_miss(r_prior)
    users = count(z)
    anchors = count(in_identity)
    number = data.ranked(
        in_identity, jnp.minimum(u[0] * anchors, (anchors - 1).clip(0)).astype(jnp.int32)
    )
    row = jnp.arange(data.padded) + data.padded * device() == number
    if greedy:
        return Anchor(row, jnp.broadcast_to(TIE_BREAK * r_prior.identity, r_prior.poses.shape))
    # These are the v and the j of the module's docstring.
    exponential = -jnp.log(u[1]) / anchors
    geometric = jnp.floor(jnp.log(u[2]) / (users * miss[kind]))
    return Anchor(
        row, jnp.where(users > 0, geometric * miss[:, None] - exponential * r_prior.identity, -1e30)
    )
