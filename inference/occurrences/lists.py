"""Each row's list of occurrences: going through them, and adding them up."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.occurrences.compositing import nearest, shown
from ibpzoo.inference.placements.places import Places
from ibpzoo.inference.runtime.devices import sum_over_devices

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

T = TypeVar("T")

CELLS_AT_ONCE = 2**14


class Occurrences(NamedTuple):
    """An array of slots, each of which is empty or holds one occurrence of a feature.

    A state has (slots, rows) of them. Its ``z`` then says which features occur in a row at all.

    Attributes:
        owners: the feature, counted from 1. An empty slot has 0.
        r: the transformation: a pose and a centre.
        amplitudes: each one's strength, if the model has amplitudes.
        depths: from 0 in front to 1 behind, if the features are opaque.
    """

    owners: Int[Array, "*slots rows"]
    r: Int[Array, "*slots rows"]
    amplitudes: Float[Array, "*slots rows"] | None
    depths: Float[Array, "*slots rows"] | None = None

    @classmethod
    def of(cls, state: State) -> Occurrences:
        """The lists of a state's rows, (slots, rows)."""
        return state.of(cls)

    @property
    def sizes(self) -> Array:
        """The absolute amplitudes, in a model that has any."""
        return jnp.abs(cast(Array, self.amplitudes))

    @property
    def depth(self) -> Array:
        """The depths of opaque features."""
        return cast(Array, self.depths)

    def map(self, function: Callable[..., Array], *others: Occurrences) -> Occurrences:
        """Apply a function to each field."""
        return jax.tree.map(function, self, *others)

    def only(self, kept: Array) -> Occurrences:
        """With the other slots emptied."""
        return self._replace(owners=self.owners * kept)

    def drawn(self, places: Places, posed: Array) -> Float[Array, "*slots box"]:
        """What each adds to its box, given every feature in every pose."""
        size = (self.owners > 0) * (1 if self.amplitudes is None else self.amplitudes)
        return posed[self.owners - 1, self.r // places.pixels] * size[..., None]


class Totals(NamedTuple):
    """How many occurrences each feature has in each pose, in the rows of all devices."""

    totals: Float[Array, "features poses"]


def totals_of(state: State) -> Float[Array, "features poses"]:
    """How many occurrences each feature has in each pose, in the rows of all devices."""
    return state.of(Totals).totals


class Chunk(NamedTuple):
    """Some of a state's occurrences, and then empty slots."""

    found: Occurrences
    row: Array
    at: Array
    """Their places among all the slots of all the rows."""


def places_of(problem: Problem) -> Places:
    """The placement of a problem that has lists."""
    return cast(Places, problem.placement)


def chunk_at(every: Occurrences, running: Array, ranks: Array) -> Chunk:
    """The occurrences of these ranks, among those that have this running count."""
    at = jnp.searchsorted(running, ranks, side="right").clip(max=running.size - 1)
    found = every.map(lambda a: a.ravel()[at]).only(ranks < running[-1])
    return Chunk(found, at % every.owners.shape[1], at)


def spaced_sample(every: Occurrences, chosen: Bool[Array, "slots rows"], size: int) -> Chunk:
    """This many of these occurrences, evenly spaced, or all of them and then empty slots."""
    running = jnp.cumsum(chosen.ravel(), dtype=jnp.int32)
    ranks = jnp.arange(size, dtype=jnp.float32) * jnp.maximum(running[-1] / size, 1)
    return chunk_at(every, running, ranks.astype(jnp.int32))


def through(
    places: Places, every: Occurrences, chosen: Bool[Array, "slots rows"]
) -> Callable[[Callable[[Chunk, T], T], T], T]:
    """A function that passes a value through these occurrences, at a cost that follows them."""
    running = jnp.cumsum(chosen.ravel(), dtype=jnp.int32)
    size = min(chosen.size, max(CELLS_AT_ONCE // (math.prod(places.box) * places.channels), 4))

    def fold(step: Callable[[Chunk, T], T], carry: T) -> T:
        def one(i: Array, carry: T) -> T:
            return step(chunk_at(every, running, i * size + jnp.arange(size, dtype="i4")), carry)

        return lax.fori_loop(0, -(-running[-1] // size), one, carry)

    return fold


def rendered(places: Places, features: Array, every: Occurrences) -> Array:
    """(rows, cells): the sum of each row's occurrences."""
    posed = places.posed(features)

    def add(chunk: Chunk, total: Array) -> Array:
        cells = total.at[chunk.row[:, None], places.covered(places.split(chunk.found.r)[1])]
        return cells.add(chunk.found.drawn(places, posed), mode="drop")

    blank = jnp.zeros((every.owners.shape[1], places.pixels * places.channels), jnp.float32)
    return through(places, every, every.owners > 0)(add, blank)


def activation_of(places: Places, state: State, every: Occurrences | None = None) -> Array:
    """(rows, cells): the offset with these occurrences on it, by default all the state's."""
    if places.opaque:
        source = nearest(places, state.features, every or Occurrences.of(state))[1]
        made = shown(places, state.features, state.offset, source)
        return made.swapaxes(1, 2).reshape(len(made), -1)
    total = rendered(places, state.features, every or Occurrences.of(state))
    return total + offset_of(places, state)


def offset_of(places: Places, state: State) -> Array:
    """The offset of each cell."""
    return jnp.tile(state.offset, places.pixels) if places.shares_offset else state.offset


def by_feature(state: State, values: Any) -> Float[Array, " features"]:
    """Add up a number for each slot, over each feature's occurrences on all devices."""
    owners = Occurrences.of(state).owners
    sums = jnp.zeros(state.size + 1, jnp.float32).at[owners].add(values)
    return sum_over_devices(sums[1:])


def holding(places: Places, state: State, every: Occurrences) -> State:
    """The state with these occurrences, and with the Z and the totals that follow from them."""
    owners = every.owners
    rows = jnp.arange(every.owners.shape[1])
    z = jnp.zeros((state.size + 1, len(rows)), bool).at[owners, rows].set(True)
    totals = jnp.zeros((state.size + 1, len(places.reads)), jnp.int32)
    totals = sum_over_devices(totals.at[owners, every.r // places.pixels].add(1))
    return state._replace(z=z[1:]).having(every, Totals(totals[1:].astype(jnp.float32)))


def packed(every: Occurrences, slots: int) -> tuple[Occurrences, Bool[Array, " rows"]]:
    """Each row's occurrences in the first of this many slots, and whether they all have one."""
    there = every.owners > 0
    rank = jnp.cumsum(there, 0, dtype=jnp.int32)
    at = jnp.where(there, rank - 1, slots), jnp.arange(there.shape[1])
    blank = every.map(lambda a: jnp.zeros((slots, there.shape[1]), a.dtype))
    return blank.map(lambda a, b: a.at[at].set(b, mode="drop"), every), rank[-1] <= slots
