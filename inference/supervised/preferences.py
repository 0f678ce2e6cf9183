"""Supervision: a factor on Z from triplets (i, j, l), in which row i prefers j to l.

A is the weight of the bits where i agrees with j and not with l, and B is the same with j and l
swapped. A triplet has probability η/2 + (1 - η) A/(A + B), or ½ if both are 0. Codes are packed
into words here, base bits first, so that one gather serves 32 features.

The likelihood is that of Quadrianto and others (2013). The slip η and the strength are ours.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.problem import Factor, Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.numerics.randomness import fold_in, logistic
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.numerics.triplets import log_probability, sides
from ibpzoo.inference.numerics.vectorizing import column_sums
from ibpzoo.inference.runtime.devices import all_rows
from ibpzoo.inference.supervised.blocks import Blocks

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int, UInt32

WORD = 32
"""How many bits are packed into one uint32."""


class BitWeights(NamedTuple):
    """The weight of each base bit, and then of each feature's bit."""

    weights: Float[Array, " bits"]

    def reordered(self, order: Int[Array, " features"]) -> BitWeights:
        """The weights after the features have been put in this order."""
        size = len(order)
        return BitWeights(self.weights.at[-size:].set(self.weights[-size:][order]))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Preferences(Factor):
    """The triplets' factor on Z, with the base codes. It owns the ``BitWeights``.

    Attributes:
        triplets: a row, its neighbour and a row that is not. Padding names row 0 three times, which
            is a tie whatever its bits.
        given: how many of the triplets are not padding.
        base: the fixed bits that the rows have already.
        blocks: the rows, laid out in groups that share no triplet.
        slip: η, the chance that a triplet was ordered by a coin.
        strength: the power to which the likelihood is raised.
        weight: how each bit's weight is set: fixed, or learned under a prior.
        groups: each row's class or -1, which new bits are proposed to follow. None with no births.
    """

    triplets: Int[Array, "3 triplets"]
    given: Any
    base: Bool[Array, "base rows"]
    blocks: Blocks
    slip: Any
    strength: Any
    weight: Hyper
    groups: Any = None

    def log_prob(self, problem: Problem, state: State) -> Array:
        """The triplets' log-likelihood times the strength, plus the bit weights' log prior."""
        words = _packed(jnp.concatenate([self.base, all_rows(state.z)]))
        weights = state.of(BitWeights).weights
        a, b = (_weigh(self, side, weights) for side in _sides_of(words, self.triplets))
        log_probs = log_probability(a, b, self.slip)
        likelihood = jnp.where(jnp.arange(len(log_probs)) < self.given, log_probs, 0).sum()
        return self.strength * likelihood + self.weight.log_prior(weights).sum()


def draw_rows(
    key: Key,
    preferences: Preferences,
    weights: Float[Array, " bits"],
    z: Bool[Array, "features rows"],
    odds: Float[Array, "features rows"],
    coupling: Float[Array, "features features"] | None = None,
    visited: tuple[Any, int] | None = None,
) -> Bool[Array, "features rows"]:
    """Redraw Z by Gibbs steps under the triplets, a block of rows that share no triplet at a time.

    Args:
        preferences: the triplets, their blocks and the base bits.
        weights: the weight of each base bit, and then of each feature's bit.
        z: the current bits.
        odds: without the triplets, a row's log odds of bit k are ``odds[k] - coupling[k] @ z``.
        coupling: how a row's bits lower each other's odds, or None if they do not.
        visited: the first bit to redraw and how many, counting round. With None, all are redrawn.
    """
    blocks = preferences.blocks
    base = len(preferences.base)
    margins = odds - logistic(key, odds.shape)
    (offset, count) = visited or (0, len(z))
    # A and B are updated by subtraction, and a tie needs them to be exactly 0. So the weights
    # are whole numbers here, on a grid finer than float32's.
    units = jnp.maximum(jnp.round(weights / weights.sum() * 2**30), 1).astype(jnp.int32)
    if preferences.weight.prior is None:
        units = jnp.ones_like(units)

    def log_likelihood(a: Array, b: Array) -> Array:
        weighed = a.astype(jnp.float32), b.astype(jnp.float32)
        return column_sums(log_probability(*weighed, preferences.slip))

    def visit(index: Array, words: Array) -> Array:
        rows, first, triplets = (field[index] for field in blocks[:3])
        member_words = [words[:, members] for members in triplets]
        current_sides = sides(*member_words)
        # No other row of a triplet is in this block, and a feature is visited once. So what each
        # bit would count for, were it flipped, is known from the start.
        flipped = sides(
            *(
                jnp.where(members == rows, ~packed, packed)
                for members, packed in zip(triplets, member_words, strict=True)
            )
        )
        block_words = words.take(rows, 1, mode="clip")
        margin = margins.take(rows, 1, mode="clip")

        def column(i: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            (a, b, before, has) = carry
            k = (offset + i) % len(z)
            new_a, new_b = (
                old + units[base + k] * (_bit(flipped_side, base + k) - _bit(side, base + k))
                for old, side, flipped_side in zip((a, b), current_sides, flipped, strict=True)
            )
            after = log_likelihood(new_a, new_b)
            gain = preferences.strength * jax.ops.segment_sum(
                after - before, first, len(rows), True
            )
            alone = margin[k] if coupling is None else margin[k] - coupling[k] @ has
            flip = jnp.where(has[k] > 0, -alone, alone) + gain[first] > 0
            kept = (jnp.where(flip, x, y) for x, y in ((new_a, a), (new_b, b), (after, before)))
            return *kept, has.at[k].set(jnp.where(flip, 1 - has[k], has[k]))

        a, b = (_weigh(preferences, side, units) for side in current_sides)
        bits = _unpacked(block_words, base + len(z))
        start = a, b, log_likelihood(a, b), bits[base:].astype(jnp.float32)
        has = lax.fori_loop(0, count, column, start)[-1]
        return words.at[:, rows].set(_packed(bits.at[base:].set(has > 0)), mode="drop")

    words = lax.fori_loop(0, blocks.filled, visit, _packed(jnp.concatenate([preferences.base, z])))
    return _unpacked(words, base + len(z))[base:]


def draw_weights(key: Key, preferences: Preferences, weights: Array, z: Array) -> Array:
    """Slice-sample each bit's weight in turn, if the weights are learned, and return them all.

    ``weights`` has the base bits first, and ``z`` is (features, rows).
    """
    if preferences.weight.prior is None:
        return weights
    both = _sides_of(_packed(jnp.concatenate([preferences.base, z])), preferences.triplets)
    counts = [lax.population_count(side).sum(0, dtype=jnp.int32) for side in both]

    def redraw(k: Array, carry: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        weights, sums = carry
        bits = [_bit(side, k) for side in both]
        rest = [  # exactly 0 where no other bit counts, and otherwise above it, despite rounding
            jnp.where(count > bit, jnp.maximum(total - weights[k] * bit, weights.min()), 0)
            for count, bit, total in zip(counts, bits, sums, strict=True)
        ]

        def at(weight: Array) -> list[Array]:
            return [others + weight * bit for others, bit in zip(rest, bits, strict=True)]

        def log_each(weight: Array) -> Array:
            a, b = at(weight)
            return log_probability(a, b, preferences.slip)

        def log_ratio(step: Array) -> Array:
            return preferences.strength * (log_each(weights[k] * jnp.exp(step)) - here).sum()

        here = log_each(weights[k])
        new = preferences.weight.draw(fold_in(key, k), weights[k], log_ratio)
        return weights.at[k].set(new), at(new)

    start = weights, [_weigh(preferences, side, weights) for side in both]
    return lax.fori_loop(0, len(weights), redraw, start)[0]


def _sides_of(words: Array, triplets: Array) -> tuple[Array, Array]:
    """Each triplet's bits that count for its neighbour, and those that count for its third row.

    A bit counts for the row that alone agrees with the triplet's first row. ``words`` is (words,
    rows) of packed codes, ``triplets`` is (3, triplets), and both results are packed, (words,
    triplets).
    """
    return sides(*(words[:, members] for members in triplets))


def _weigh(preferences: Preferences, words: UInt32[Array, "words *rest"], weights: Array) -> Array:
    """The sum of the ``weights`` of the bits that are set in each packed code.

    If ``preferences`` fixes the weights they are all equal, so the bits are only counted.
    """
    if preferences.weight.prior is None:
        return weights[0] * lax.population_count(words).sum(0, dtype=jnp.int32)
    zero = jnp.zeros(words.shape[1:], weights.dtype)
    return lax.fori_loop(0, len(weights), lambda k, sum: sum + weights[k] * _bit(words, k), zero)


def _bit(words: UInt32[Array, "words *rest"], k: Array) -> Int[Array, "*rest"]:
    """Bit k of each packed code, as 0 or 1."""
    return ((words[k // WORD] >> (k % WORD).astype(jnp.uint32)) & 1).astype(jnp.int32)


def _packed(bits: Bool[Array, "bits rows"]) -> UInt32[Array, "words rows"]:
    """Pack each row's bits into 32-bit words, lowest bit first, padding the last with zeros."""
    grid = jnp.pad(bits, [(0, -len(bits) % WORD), (0, 0)]).reshape(-1, WORD, bits.shape[1])
    places = jnp.arange(WORD, dtype=jnp.uint32)[:, None]
    return (grid.astype(jnp.uint32) << places).sum(1, dtype=jnp.uint32)


def _unpacked(words: UInt32[Array, "words rows"], count: int) -> Bool[Array, "bits rows"]:
    """The first ``count`` bits of each row's packed 32-bit words, as booleans."""
    places = jnp.arange(WORD, dtype=jnp.uint32)[:, None]
    return ((words[:, None] >> places) & 1).reshape(-1, words.shape[1])[:count] > 0
