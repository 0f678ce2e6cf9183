"""Relabelling within a chain: each draw's features are matched to their running means.

A feature is the same one whatever its place in the order, its shift, its pose, its sign or its
complement.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.data.padding import rounded, widened
from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.amplitudes import Amplitudes
from ibpzoo.inference.interfaces.placement import Placement
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.complement import can_complement
from ibpzoo.inference.numerics.chains import MANY_ROWS
from ibpzoo.inference.placements.identity import Identity
from ibpzoo.inference.runtime.programs import compiled

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int, Shaped

SPARE_SLOTS = 4
"""How many more slots the running means have than there are features.

Passing features go to these, so that they never evict one that is briefly unmatched.
"""

SAME_IN_A_DRAW = 0.4
"""The least similarity between one noisy draw of a feature and its running mean."""


class Flips(NamedTuple):
    """Whether a negated feature is the same one, and what must change with it."""

    complement: bool
    """Whether it is the same with its column of Z complemented, and the offset changed to match."""
    sign: bool
    """Whether it is the same with its amplitudes negated too."""

    @classmethod
    def of(cls, placement: Placement, has_offset: bool, amplitudes: Amplitudes | None) -> Flips:
        """The ways in which a model lets a feature be negated and stay the same one.

        ``amplitudes`` is the model's prior of the amplitudes, or None if it has none.
        """
        if amplitudes:
            return cls(False, not amplitudes.positive)
        return cls(can_complement(placement, has_offset), False)


class RunningMeans(NamedTuple):
    """Running sums of a chain's aligned features: its results, and its reference.

    A slot follows one feature from draw to draw.

    Attributes:
        features: the sum of the slot's feature's values.
        offset: the sum of the offsets, allowing for any complemented features.
        types: how many draws gave the slot's feature each type.
    """

    draws: Int[Array, " slots"]
    """How many draws had the slot's feature."""
    since: Int[Array, " slots"]
    """The sweep in which it first appeared."""
    features: Float[Array, "slots values"]
    codes: Shaped[Array, "slots rows"]
    """How many draws gave each row the slot's feature.

    They are floats, but with many rows they start as bytes, which the host widens when it must.
    """
    offset: Float[Array, " pixels"]
    types: Int[Array, "slots types"]
    loads: Float[Array, "slots rows"] | None = None
    """Z times the amplitudes, if there are any."""


class Overlap(NamedTuple):
    """Sums over rows, of two sets of codes that lie between 0 and 1.

    A feature's code is its column of Z, or the mean of that over draws.

    Attributes:
        shared: the inner product of each code of the first set with each of the second.
        users, squares: the sum and the sum of squares of each code of the first set.
        other_users, other_squares: those two sums for each code of the second set.
    """

    shared: Float[Array, "a b"]
    users: Float[Array, " a"]
    squares: Float[Array, " a"]
    other_users: Float[Array, " b"]
    other_squares: Float[Array, " b"]


class Match(NamedTuple):
    """How features are laid onto others."""

    slot: Array
    """The other feature, or -1 for none."""
    shift: Array
    """The shift that aligns the feature, as ``Placement.overlap`` numbers them."""
    flip: Array
    """Whether the feature is negated."""


@compiled()
def empty_means(problem: Problem, states: State) -> RunningMeans:
    """Every chain's running means before any draw."""
    slots = len(states.alpha), states.size + SPARE_SLOTS
    many = problem.data.padded >= MANY_ROWS
    return RunningMeans(
        draws=jnp.zeros(slots, jnp.int32),
        since=jnp.zeros(slots, jnp.int32),
        features=jnp.zeros((*slots, states.features.shape[-1]), jnp.float32),
        codes=jnp.zeros((*slots, states.z.shape[-1]), jnp.uint8 if many else jnp.float32),
        offset=jnp.zeros_like(states.offset),
        types=jnp.zeros((*slots, problem.placement.r_prior.n_types), jnp.int32),
        loads=jnp.zeros((*slots, states.z.shape[-1]), jnp.float32)
        if problem.rows.amplitudes
        else None,
    )


@compiled("flips")
def compare(
    placement: Placement,
    flips: Flips,
    n: Array | int,
    features: Float[Array, "a values"],
    other_features: Float[Array, "b values"],
    codes: Overlap,
) -> tuple[Float[Array, "a b"], Int[Array, "a b"], Bool[Array, "a b"]]:
    """Work out how alike each feature of one set is to each of another.

    Similarity is the cosine between the features times the cosine between their codes. Either
    alone is blind: to two copies of one shape, or to features that every row has.

    Args:
        placement: the transformations, which say what shifts to try.
        flips: the ways in which a negated feature is the same one.
        n: the number of rows.
        features, other_features: the two sets' flat values.
        codes: sums over rows of the two sets' columns of Z.

    Returns:
        For each pair: the similarity, the best shift of the first, and whether it is negated.
    """
    inner, shift = placement.overlap(features, other_features)
    shared, users, squares, other_users, other_squares = codes
    users = users[:, None]
    squares = squares[:, None]
    flip = any(flips) & (inner < 0)
    shared = jnp.where(flips.complement & flip, other_users - shared, shared)
    squares = jnp.where(flips.complement & flip, n - 2 * users + squares, squares)
    norms = (features**2).sum(1)[:, None] * (other_features**2).sum(1)
    shape = jnp.where(flip, -inner, inner) * lax.rsqrt(norms + 1e-20)
    return shape * shared * lax.rsqrt(jnp.maximum(squares * other_squares, 1e-6)), shift, flip


def for_comparing(placement: Placement, features: np.ndarray) -> tuple[Placement, np.ndarray]:
    """On the host: a placement and flat features for ``compare``.

    Features that never move are padded, so that nearby widths share a program.
    """
    if not isinstance(placement, Identity):
        return placement, features
    wider = Identity(rounded(max(placement.feature_size, 256), 1))
    return wider, widened(features, wider.feature_size - placement.feature_size)


def track(
    problem: Problem, flips: Flips, state: State, running: RunningMeans, sweep: Array
) -> tuple[RunningMeans, Match]:
    """Match a draw's features to the running means, and add them in.

    ``flips`` says how a negated feature can be the same one, and ``sweep`` is the draw's number.
    Returns the new running means, and the slot, shift and flip of each of the draw's features.
    """
    n = problem.data.n
    slots = len(running.draws)
    counts = state.counts
    seen = jnp.maximum(running.draws, 1).astype(jnp.float32)

    def sums(tile: Tile) -> tuple[Array, ...]:
        z, codes = (tile.of(a).astype(jnp.float32) for a in (state.z, running.codes))
        return z @ codes.T, codes.sum(1), (codes**2).sum(1)

    shared, users, squares = problem.data.sum(sums)
    overlap = Overlap(shared / seen, counts, counts, users / seen, squares / seen**2)
    drawn = state.features * (counts > 0)[:, None]  # a blank feature is quick to compare
    means = running.features / seen[:, None]
    similarity, shifts, flipped = compare(problem.placement, flips, n, drawn, means, overlap)
    used = (counts > 0) & ~(flips.complement & (counts == n))
    pairs = _pair_off(jnp.where(used[:, None] & (similarity > SAME_IN_A_DRAW), similarity, 0))
    matched = pairs.any(1)
    shift = jnp.where(pairs, shifts, 0).sum(1)
    flip = jnp.where(matched, (pairs & flipped).any(1), flips.complement & (2 * counts > n))

    # New features take the least seen of the slots that this draw leaves free.
    new = used & ~matched
    free = jnp.argsort(jnp.where(pairs.any(0), jnp.iinfo(jnp.int32).max, running.draws))
    takes = new[:, None] & (free[jnp.cumsum(new) - 1][:, None] == jnp.arange(slots))
    kept = ~takes.any(0)
    pairs = pairs | takes

    features = problem.placement.shifted(state.features, shift)
    swapped = flips.complement & flip
    offset = (
        state.offset + swapped.astype(jnp.float32) @ features if flips.complement else state.offset
    )
    features = jnp.where(flip[:, None], -features, features)
    source = pairs.argmax(0)
    codes = (state.z[source] ^ (swapped[source, None] & problem.data.row_mask)) & pairs.any(0)[
        :, None
    ]
    types = state.types[:, None] == jnp.arange(running.types.shape[1])
    slot_from_feature = pairs.T.astype(jnp.float32)
    loads = running.loads
    if loads is not None:
        loads = loads * kept[:, None] + (
            slot_from_feature * jnp.where(flip, -1, 1)
        ) @ problem.rows.loads(state)
    running = RunningMeans(
        draws=running.draws * kept + pairs.sum(0, dtype=jnp.int32),
        since=jnp.where(kept, running.since, sweep),
        features=running.features * kept[:, None] + slot_from_feature @ features,
        codes=running.codes * kept[:, None] + codes,
        offset=running.offset + offset,
        types=running.types * kept[:, None] + (slot_from_feature @ types).astype(jnp.int32),
        loads=loads,
    )
    return running, Match(jnp.where(used, pairs.argmax(1), -1), shift, flip)


def track_in_place(state: State, running: RunningMeans) -> tuple[RunningMeans, Match]:
    """Add a draw's codes in, each feature to the slot of its own number.

    That suits the bits of a hash code. They never change places, and two may be near copies,
    which matching would confuse.

    Returns the new running means, and a match that neither shifts nor flips any feature.
    """
    used = state.counts > 0
    size = state.size
    running = running._replace(
        draws=running.draws.at[:size].add(used.astype(jnp.int32)),
        codes=running.codes.at[:size].add(state.z.astype(running.codes.dtype)),
    )
    unshifted = jnp.zeros(size, jnp.int32)
    return running, Match(jnp.where(used, jnp.arange(size), -1), unshifted, unshifted > 0)


def _pair_off(similarity: Float[Array, "a b"]) -> Bool[Array, "a b"]:
    """Match two sets greedily, and return a mask of the pairs that were made.

    In each of a few rounds, those that are each other's best pair off. Only a positive similarity
    makes a pair.
    """
    n_first, n_second = similarity.shape

    def pair(_: int, pairs: Array) -> Array:
        unpaired = jnp.where(pairs.any(1, keepdims=True) | pairs.any(0), 0, similarity)
        best = unpaired.argmax(1)[:, None] == jnp.arange(n_second)
        return pairs | (
            best & (unpaired.argmax(0) == jnp.arange(n_first)[:, None]) & (unpaired > 0)
        )

    return lax.fori_loop(0, 3, pair, jnp.zeros((n_first, n_second), bool))
