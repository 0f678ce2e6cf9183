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
from ibpzoo.inference.numerics.chains import max_over_chains
from ibpzoo.inference.occurrences.compositing import nearest, shown
from ibpzoo.inference.placements.places import Places
from ibpzoo.inference.runtime.devices import sum_over_devices

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

T = TypeVar("T")

CELLS_AT_ONCE = 2**14
"""A chunk holds as many occurrences as cover about this many cells, and at least four."""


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
        """Each row's list of occurrences in a state, as (slots, rows) arrays."""
        return state.of(cls)

    @property
    def sizes(self) -> Array:
        """The absolute amplitude of each slot's occurrence. The model must have amplitudes."""
        return jnp.abs(cast(Array, self.amplitudes))

    @property
    def depth(self) -> Array:
        """The depth of each slot's occurrence, from 0 in front to 1. Features must be opaque."""
        return cast(Array, self.depths)

    def map(self, function: Callable[..., Array], *others: Occurrences) -> Occurrences:
        """Apply a function to each array of these occurrences, and return the new occurrences.

        The function is also passed the matching array of each of ``others``.
        """
        return jax.tree.map(function, self, *others)

    def only(self, kept: Array) -> Occurrences:
        """These occurrences, with every slot emptied where the mask ``kept`` is false."""
        return self._replace(owners=self.owners * kept)

    def drawn(self, places: Places, posed: Array) -> Float[Array, "*slots box"]:
        """The values that each occurrence adds to the cells of its box, or 0 for an empty slot.

        ``posed`` is (features, poses, box): every feature in every pose. The box is the rectangle
        that holds a feature's frame in any pose.
        """
        amplitude = (self.owners > 0) * (1 if self.amplitudes is None else self.amplitudes)
        return posed[self.owners - 1, self.r // places.per_pose] * amplitude[..., None]


class Totals(NamedTuple):
    """How many occurrences each feature has in each pose, in the rows of all devices."""

    totals: Float[Array, "features poses"]


def totals_of(state: State) -> Float[Array, "features poses"]:
    """How many occurrences each feature has in each pose, in the rows of all devices."""
    return state.of(Totals).totals


class Chunk(NamedTuple):
    """A flat batch of a state's occurrences, padded at the end with empty slots."""

    found: Occurrences
    row: Array
    """The row that each occurrence is in."""
    at: Array
    """Each occurrence's index in the state's flattened (slots, rows) arrays."""


def places_of(problem: Problem) -> Places:
    """The problem's placement as ``Places``: the poses and centres at which features can occur."""
    return cast(Places, problem.placement)


def chunk_at(every: Occurrences, running: Array, ranks: Array) -> Chunk:
    """Gather some of the selected occurrences into a chunk, by their ranks in the selection.

    Args:
        every: all the rows' occurrences, (slots, rows).
        running: the cumulative count of the selected slots, over the flattened slots.
        ranks: which of the selected occurrences to take, from 0. A rank past the last gives an
            empty slot.
    """
    indices = jnp.searchsorted(running, ranks, side="right").clip(max=running.size - 1)
    occurrences = every.map(lambda a: a.ravel()[indices]).only(ranks < running[-1])
    return Chunk(occurrences, indices % every.owners.shape[1], indices)


def spaced_sample(every: Occurrences, chosen: Bool[Array, "slots rows"], size: int) -> Chunk:
    """A chunk of ``size`` occurrences, evenly spaced among the ``chosen`` slots of ``every``.

    If fewer are chosen, the chunk has all of them and then empty slots.
    """
    running = jnp.cumsum(chosen.ravel(), dtype=jnp.int32)
    ranks = jnp.arange(size, dtype=jnp.float32) * jnp.maximum(running[-1] / size, 1)
    return chunk_at(every, running, ranks.astype(jnp.int32))


def through(
    places: Places, every: Occurrences, chosen: Bool[Array, "slots rows"]
) -> Callable[[Callable[[Chunk, T], T], T], T]:
    """Make a function that folds over the ``chosen`` occurrences of ``every``, a chunk at a time.

    The result is called as ``fold(step, start)``, where ``step(chunk, value)`` gives the next
    value. Its cost follows the number of chosen occurrences, and not the number of slots.
    """
    running = jnp.cumsum(chosen.ravel(), dtype=jnp.int32)
    size = min(chosen.size, max(CELLS_AT_ONCE // (math.prod(places.box) * places.channels), 4))

    def fold(step: Callable[[Chunk, T], T], carry: T) -> T:
        def fold_chunk(i: Array, carry: T) -> T:
            return step(chunk_at(every, running, i * size + jnp.arange(size, dtype="i4")), carry)

        return lax.fori_loop(0, max_over_chains(-(-running[-1] // size)), fold_chunk, carry)

    return fold


def rendered(places: Places, features: Array, every: Occurrences) -> Array:
    """(rows, cells): the sum of the features that ``every`` places in each row, with no offset."""
    posed = places.posed(features)

    def add(chunk: Chunk, total: Array) -> Array:
        cells = total.at[chunk.row[:, None], places.covered(places.split(chunk.found.r)[1])]
        return cells.add(chunk.found.drawn(places, posed), mode="drop")

    blank = jnp.zeros((every.owners.shape[1], places.pixels * places.channels), jnp.float32)
    return through(places, every, every.owners > 0)(add, blank)


def activation_of(places: Places, state: State, every: Occurrences | None = None) -> Array:
    """(rows, cells): each row's activation, which is the offset with its occurrences on it.

    Occurrences add up, unless they are opaque: then the nearest one shows at each pixel. ``every``
    gives the occurrences to place, and None means the state's own.
    """
    if places.opaque:
        source = nearest(places, state.features, every or Occurrences.of(state))[1]
        images = shown(places, state.features, state.offset, source)
        return images.swapaxes(1, 2).reshape(len(images), -1)
    total = rendered(places, state.features, every or Occurrences.of(state))
    return total + places.levels(state.offset)


def by_feature(state: State, values: Any) -> Float[Array, " features"]:
    """Sum ``values``, a number for each (slot, row), over each feature's occurrences.

    The sums cover the rows of all devices.
    """
    owners = Occurrences.of(state).owners
    sums = jnp.zeros(state.size + 1, jnp.float32).at[owners].add(values)
    return sum_over_devices(sums[1:])


def holding(places: Places, state: State, every: Occurrences) -> State:
    """The state with ``every`` as its occurrences, and with Z and the totals updated to match."""
    owners = every.owners
    rows = jnp.arange(every.owners.shape[1])
    z = jnp.zeros((state.size + 1, len(rows)), bool).at[owners, rows].set(True)
    totals = jnp.zeros((state.size + 1, len(places.reads)), jnp.int32)
    totals = sum_over_devices(totals.at[owners, every.r // places.per_pose].add(1))
    return state._replace(z=z[1:]).having(every, Totals(totals[1:].astype(jnp.float32)))


def packed(every: Occurrences, slots: int) -> tuple[Occurrences, Bool[Array, " rows"]]:
    """Move each row's occurrences in ``every`` to the front of a list with this many ``slots``.

    Returns:
        The packed occurrences, without any that overflow, and whether all of each row's fitted.
    """
    occupied = every.owners > 0
    rank = jnp.cumsum(occupied, 0, dtype=jnp.int32)
    destination = jnp.where(occupied, rank - 1, slots), jnp.arange(occupied.shape[1])
    blank = every.map(lambda a: jnp.zeros((slots, occupied.shape[1]), a.dtype))
    return blank.map(lambda a, b: a.at[destination].set(b, mode="drop"), every), rank[-1] <= slots
