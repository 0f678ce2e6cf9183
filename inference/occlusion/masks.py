"""An opaque feature's mask and look, given the occurrences.

Each pixel of the mask is drawn with its look integrated out. Where the frames of two occurrences of
the feature overlap, its pixels are coupled. Those are scanned in order: all their conditionals are
worked out at once, and again after each pixel that flips.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.data.rows import add
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import logistic, normal, split
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occlusion.scores import Pixels, cells_of
from ibpzoo.inference.occurrences.compositing import BACK, extents, in_mask, looks, planes, sources
from ibpzoo.inference.occurrences.lists import Chunk, Occurrences, places_of, through
from ibpzoo.inference.runtime.devices import sum_over_devices

LOOK_SCALE = 3.0
"""That of the prior of a look and of the background, in standard deviations of the data."""


class _Sums(NamedTuple):
    """Over the places in which each pixel of the frame would show."""

    seen: Array
    errors: Array
    """These two have the channels first. Errors are from a first guess at the look."""
    gain: Array
    """That of showing the guess."""
    coupled: Array


def refitted(key: Key, problem: Problem, state: State, k: Array) -> Array:
    """Every feature, with one of them redrawn."""
    places = places_of(problem)
    every = Occurrences.of(state)
    precision = state.params["noise"] ** -2
    fold = through(places, every, every.owners == k + 1)
    pixels = jnp.arange(places.area)
    mask_key, *look_keys = split(key, 3)
    old = state.features[k].reshape(places.area, -1).T
    guess = jnp.where(old[-1] > 0, old[:-1], planes(places, state.offset).mean(1, keepdims=True))

    def look(key: Key, sums: _Sums) -> Array:
        total = sums.seen * precision + LOOK_SCALE**-2
        mean = (sums.errors + sums.seen * guess) * precision / total
        return mean + normal(key, guess.shape) * lax.rsqrt(total)

    def with_values(features: Array, look: Array, mask: Array) -> Array:
        return features.at[k].set(jnp.concatenate([look * mask, mask[None]]).T.ravel())

    def scan(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        features, _, waiting, _ = carry
        sums = _sums(problem, state._replace(features=features), fold, k, guess)
        total = sums.seen * precision + LOOK_SCALE**-2
        pull = sums.errors * precision - guess / LOOK_SCALE**2
        each = pull**2 / total - (guess / LOOK_SCALE) ** 2 - jnp.log(total * LOOK_SCALE**2)
        now = features[k].reshape(places.area, -1).T
        flips = waiting & (
            (sums.gain + each.sum(0) / 2 > logistic(mask_key, pixels.shape)) != (now[-1] > 0)
        )
        coupled = sums.coupled > 0
        first = jnp.where(flips & coupled, pixels, places.area).min()
        flips &= ~coupled | (pixels == first)
        new = jnp.where(flips, look(look_keys[0], sums), now[:-1]), (now[-1] > 0) ^ flips
        return with_values(features, *new), sums, coupled & (pixels > first), first < places.area

    start = state.features, _none(guess), pixels >= 0, jnp.bool_(True)
    features, sums, _, _ = lax.while_loop(lambda carry: carry[-1], scan, start)
    return with_values(
        features, look(look_keys[1], sums), features[k].reshape(places.area, -1)[:, -1]
    )


def _sums(
    problem: Problem, state: State, fold: Callable[..., Any], k: Array, guess: Array
) -> _Sums:
    places = places_of(problem)
    every = Occurrences.of(state)
    features = state.features
    steps = np.indices(places.box, np.int32).reshape(2, -1) - np.array(places.middle, "i4")[:, None]

    def gather(chunk: Chunk, total: _Sums) -> _Sums:
        (pose, centre) = places.split(chunk.found.r)
        depth = chunk.found.depth[:, None]
        points = (centre[:, :1] + steps[0], centre[:, 1:] + steps[1])
        read = jnp.asarray(places.reads)[pose]
        row = every.map(lambda a: a[:, chunk.row])

        def lay(i: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            hidden, coupled, next_depth, behind = carry
            other = row.map(lambda a: a[i])
            source = sources(places, other, points)
            its = other.depth[:, None]
            same = source == k * places.area + read
            covers = in_mask(places, features, source)
            nearer = covers & ~same & (its > depth) & (its < next_depth)
            return (
                hidden | ((same | covers) & (its < depth)),
                coupled | ((other.owners == k + 1)[:, None] & (source >= 0) & ~same),
                jnp.where(nearer, its, next_depth),
                jnp.where(nearer, source, behind),
            )

        start = read < 0, read < 0, jnp.full(read.shape, BACK, jnp.float32), 0 * read - 1
        hidden, coupled, _, behind = lax.fori_loop(0, extents(row).max(), lay, start)
        at = places.pixel(*points)
        real = (chunk.found.owners > 0)[:, None]
        x, seen = Pixels.at(problem, chunk.row, at)
        pixels = Pixels(x, jnp.broadcast_to(seen * (real & ~hidden)[:, None], x.shape))
        background = state.offset.at[cells_of(places, at)].get(mode="clip")
        made = jnp.where(behind[:, None] < 0, background, looks(places, features, behind))
        own = guess.at[:, read].get(mode="clip").swapaxes(0, 1)
        noise = state.params["noise"]
        gain = pixels.costs(noise, made) - pixels.costs(noise, own)
        by_pose = (pose == jnp.arange(len(places.reads))[:, None]).astype(jnp.float32)

        def unposed(values: Array) -> Array:
            blank = jnp.zeros((*values.shape[1:-1], places.area), jnp.float32)
            each = jnp.einsum("pn,n...b->...pb", by_pose, values.astype(jnp.float32))
            return blank.at[..., jnp.asarray(places.reads)].add(each, mode="drop")

        return add(
            total,
            _Sums(*map(unposed, (pixels.seen, (x - own) * pixels.seen, gain, coupled & real))),
        )

    return sum_over_devices(fold(gather, _none(guess)))


def _none(guess: Array) -> _Sums:
    return _Sums(0 * guess, 0 * guess, 0 * guess[0], 0 * guess[0])
