"""Following features from draw to draw, up to their order, shift, pose and complement."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .parts import Placement
from .programs import compiled
from .rows import MANY_ROWS, Tile
from .state import Problem, State

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

SPARE_SLOTS = 4
"""Passing features go to these, so that they never evict one that is briefly unmatched."""

SAME_IN_A_DRAW = 0.4
"""The least similarity between one noisy draw of a feature and its running mean."""


class Tally(NamedTuple):
    """Running sums of a chain's aligned features: its results, and its reference."""

    draws: Int[Array, " slots"]
    """How many draws had the slot's feature."""
    since: Int[Array, " slots"]
    """The sweep in which it first appeared."""
    features: Float[Array, "slots feature"]
    codes: Array
    """(slots, rows). With many rows they start as bytes, which the host widens when it must."""
    offset: Float[Array, " pixels"]
    types: Int[Array, "slots types"]


class Overlap(NamedTuple):
    """Sums over rows, of two sets of codes that lie between 0 and 1."""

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
    flip: Array


@compiled()
def empty_tallies(problem: Problem, states: State) -> Tally:
    """Every chain's tally before any draw."""
    slots = len(states.alpha), states.size + SPARE_SLOTS
    many = problem.data.padded >= MANY_ROWS
    return Tally(
        draws=jnp.zeros(slots, jnp.int32),
        since=jnp.zeros(slots, jnp.int32),
        features=jnp.zeros((*slots, states.features.shape[-1]), jnp.float32),
        codes=jnp.zeros((*slots, states.z.shape[-1]), jnp.uint8 if many else jnp.float32),
        offset=jnp.zeros_like(states.offset),
        types=jnp.zeros((*slots, problem.placement.chances.n_types), jnp.int32),
    )


@compiled("flips")
def compare(
    placement: Placement,
    flips: bool,
    n: Array | int,
    features: Float[Array, "a feature"],
    other_features: Float[Array, "b feature"],
    codes: Overlap,
) -> tuple[Float[Array, "a b"], Int[Array, "a b"], Bool[Array, "a b"]]:
    """How alike two sets of features are, with the best shift and flip of each a.

    Similarity is the cosine between the features times the cosine between their codes. Either
    alone is blind: to two copies of one shape, or to features that every row has.
    """
    inner, shift = placement.overlap(features, other_features)
    shared, users, squares, other_users, other_squares = codes
    users, squares = users[:, None], squares[:, None]
    flip = flips & (inner < 0)
    shared = jnp.where(flip, other_users - shared, shared)
    squares = jnp.where(flip, n - 2 * users + squares, squares)
    norms = (features**2).sum(1)[:, None] * (other_features**2).sum(1)
    shape = jnp.where(flip, -inner, inner) * lax.rsqrt(norms + 1e-20)
    return shape * shared * lax.rsqrt(jnp.maximum(squares * other_squares, 1e-6)), shift, flip


def track(
    problem: Problem, flips: bool, state: State, tally: Tally, sweep: Array
) -> tuple[Tally, Match]:
    """Match a draw's features to the running means, and add them in."""
    n, slots = problem.data.n, len(tally.draws)
    counts, seen = state.counts, jnp.maximum(tally.draws, 1).astype(jnp.float32)

    def sums(tile: Tile) -> tuple[Array, ...]:
        z, codes = (tile.of(a).astype(jnp.float32) for a in (state.z, tally.codes))
        return z @ codes.T, codes.sum(1), (codes**2).sum(1)

    shared, users, squares = problem.data.sum(sums)
    overlap = Overlap(shared / seen, counts, counts, users / seen, squares / seen**2)
    drawn = state.features * (counts > 0)[:, None]  # a blank feature is quick to compare
    means = tally.features / seen[:, None]
    similarity, shifts, flipped = compare(problem.placement, flips, n, drawn, means, overlap)
    used = (counts > 0) & ~(flips & (counts == n))
    pairs = _pair_off(jnp.where(used[:, None] & (similarity > SAME_IN_A_DRAW), similarity, 0))
    matched = pairs.any(1)
    shift = jnp.where(pairs, shifts, 0).sum(1)
    flip = jnp.where(matched, (pairs & flipped).any(1), flips & (2 * counts > n))

    # New features take the least seen of the slots that this draw leaves free.
    new = used & ~matched
    free = jnp.argsort(jnp.where(pairs.any(0), jnp.iinfo(jnp.int32).max, tally.draws))
    takes = new[:, None] & (free[jnp.cumsum(new) - 1][:, None] == jnp.arange(slots))
    kept = ~takes.any(0)
    pairs = pairs | takes

    features = problem.placement.shifted(state.features, shift)
    offset = state.offset + flip.astype(jnp.float32) @ features if flips else state.offset
    features = jnp.where(flip[:, None], -features, features)
    source = pairs.argmax(0)
    codes = (state.z[source] ^ (flip[source, None] & problem.data.real)) & pairs.any(0)[:, None]
    types = state.types[:, None] == jnp.arange(tally.types.shape[1])
    into = pairs.T.astype(jnp.float32)
    tally = Tally(
        draws=tally.draws * kept + pairs.sum(0, dtype=jnp.int32),
        since=jnp.where(kept, tally.since, sweep),
        features=tally.features * kept[:, None] + into @ features,
        codes=tally.codes * kept[:, None] + codes,
        offset=tally.offset + offset,
        types=tally.types * kept[:, None] + (into @ types).astype(jnp.int32),
    )
    return tally, Match(jnp.where(used, pairs.argmax(1), -1), shift, flip)


def track_in_place(state: State, tally: Tally) -> tuple[Tally, Match]:
    """Add a draw's codes in, each column to the slot of its own number.

    That suits the bits of a hash code. They never change places, and two may be near copies,
    which matching would confuse.
    """
    used, size = state.counts > 0, state.size
    tally = tally._replace(
        draws=tally.draws.at[:size].add(used.astype(jnp.int32)),
        codes=tally.codes.at[:size].add(state.z.astype(tally.codes.dtype)),
    )
    none = jnp.zeros(size, jnp.int32)
    return tally, Match(jnp.where(used, jnp.arange(size), -1), none, none > 0)


def _pair_off(similarity: Float[Array, "a b"]) -> Bool[Array, "a b"]:
    """Greedy matching: a few rounds in which those who are each other's best pair off."""
    a, b = similarity.shape

    def pair(_: int, pairs: Array) -> Array:
        left = jnp.where(pairs.any(1, keepdims=True) | pairs.any(0), 0, similarity)
        best = left.argmax(1)[:, None] == jnp.arange(b)
        return pairs | (best & (left.argmax(0) == jnp.arange(a)[:, None]) & (left > 0))

    return lax.fori_loop(0, 3, pair, jnp.zeros((a, b), bool))
