"""An opaque feature's mask and appearance (its *look*), given the occurrences.

Each pixel of the mask is drawn with its appearance integrated out. Where the frames of two
occurrences of the feature overlap, its pixels are coupled. Those are scanned in order: all their
conditionals are worked out at once, and again after each pixel that flips.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.data.rows import add
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import max_over_chains
from ibpzoo.inference.numerics.randomness import logistic, normal, split
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occlusion.scores import Pixels, cells_of
from ibpzoo.inference.occurrences.compositing import (
    BACK,
    box_points,
    extents,
    in_mask,
    looks,
    planes,
    sources,
)
from ibpzoo.inference.occurrences.lists import Chunk, Occurrences, places_of, through
from ibpzoo.inference.runtime.devices import sum_over_devices

LOOK_SCALE = 3.0
"""The prior standard deviation of a feature's appearance and of the background.

It is in standard deviations of the data.
"""


class _Sums(NamedTuple):
    """Sums for each pixel of a feature's frame, over the places in which that pixel would show.

    Attributes:
        seen: (channels, pixels), how many values are observed there.
        errors: (channels, pixels), the sum of those values less a first guess at the appearance.
        gain: (pixels,), the log-likelihood gained by showing the guess, and not what lies behind.
        coupled: (pixels,), positive where another pixel of the same feature lies on the same place,
            whether it shows or not.
    """

    seen: Array
    errors: Array
    gain: Array
    coupled: Array


def refitted(key: Key, problem: Problem, state: State, k: Array) -> Array:
    """All the features' values, with the mask and appearance of opaque feature k redrawn.

    This is a Gibbs step given the occurrences. Each pixel of the mask is drawn with its appearance
    integrated out.
    """
    places = places_of(problem)
    lists = Occurrences.of(state)
    precision = state.params["noise"] ** -2
    fold = through(places, lists, lists.owners == k + 1)
    pixels = jnp.arange(places.area)
    mask_key, *appearance_keys = split(key, 3)
    old = state.features[k].reshape(places.area, -1).T
    guess = jnp.where(old[-1] > 0, old[:-1], planes(places, state.offset).mean(1, keepdims=True))

    def draw_appearance(key: Key, sums: _Sums) -> Array:
        total_precision = sums.seen * precision + LOOK_SCALE**-2
        mean = (sums.errors + sums.seen * guess) * precision / total_precision
        return mean + normal(key, guess.shape) * lax.rsqrt(total_precision)

    def with_values(features: Array, appearance: Array, mask: Array) -> Array:
        return features.at[k].set(jnp.concatenate([appearance * mask, mask[None]]).T.ravel())

    def scan(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        features, _, waiting, _ = carry
        sums = _sums(problem, state._replace(features=features), fold, k, guess)
        total_precision = sums.seen * precision + LOOK_SCALE**-2
        pull = sums.errors * precision - guess / LOOK_SCALE**2
        log_evidence = (
            pull**2 / total_precision
            - (guess / LOOK_SCALE) ** 2
            - jnp.log(total_precision * LOOK_SCALE**2)
        )
        current = features[k].reshape(places.area, -1).T
        flips = waiting & (
            (sums.gain + log_evidence.sum(0) / 2 > logistic(mask_key, pixels.shape))
            != (current[-1] > 0)
        )
        coupled = sums.coupled > 0
        first = jnp.where(flips & coupled, pixels, places.area).min()
        flips &= ~coupled | (pixels == first)
        new = (
            jnp.where(flips, draw_appearance(appearance_keys[0], sums), current[:-1]),
            (current[-1] > 0) ^ flips,
        )
        return with_values(features, *new), sums, coupled & (pixels > first), first < places.area

    start = state.features, _none(guess), pixels >= 0, jnp.bool_(True)
    features, sums, _, _ = lax.while_loop(lambda carry: max_over_chains(carry[-1]), scan, start)
    return with_values(
        features,
        draw_appearance(appearance_keys[1], sums),
        features[k].reshape(places.area, -1)[:, -1],
    )


def _sums(
    problem: Problem, state: State, fold: Callable[..., Any], k: Array, guess: Array
) -> _Sums:
    """Sum what the data says about each pixel of opaque feature k, wherever it would show.

    Args:
        fold: folds over the feature's occurrences, a chunk at a time.
        guess: (channels, pixels), a first guess at its appearance, from which errors are measured.
    """
    places = places_of(problem)
    lists = Occurrences.of(state)
    features = state.features

    def gather(chunk: Chunk, total: _Sums) -> _Sums:
        pose = places.split(chunk.found.r)[0]
        depth = chunk.found.depth[:, None]
        points = box_points(places, chunk.found)
        read = jnp.asarray(places.reads)[pose]
        row = lists.map(lambda a: a[:, chunk.row])

        def lay(i: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            hidden, coupled, next_depth, behind = carry
            other = row.map(lambda a: a[i])
            source = sources(places, other, points)
            other_depth = other.depth[:, None]
            same = source == k * places.area + read
            covers = in_mask(places, features, source)
            nearer = covers & ~same & (other_depth > depth) & (other_depth < next_depth)
            return (
                hidden | ((same | covers) & (other_depth < depth)),
                coupled | ((other.owners == k + 1)[:, None] & (source >= 0) & ~same),
                jnp.where(nearer, other_depth, next_depth),
                jnp.where(nearer, source, behind),
            )

        start = read < 0, read < 0, jnp.full(read.shape, BACK, jnp.float32), 0 * read - 1
        hidden, coupled, _, behind = lax.fori_loop(
            0, max_over_chains(extents(row).max()), lay, start
        )
        item_pixels = places.pixel(*points)
        real = (chunk.found.owners > 0)[:, None]
        x, seen = Pixels.at(problem, chunk.row, item_pixels)
        pixels = Pixels(x, jnp.broadcast_to(seen * (real & ~hidden)[:, None], x.shape))
        background = state.offset.at[cells_of(places, item_pixels)].get(mode="clip")
        predicted = jnp.where(behind[:, None] < 0, background, looks(places, features, behind))
        guessed = guess.at[:, read].get(mode="clip").swapaxes(0, 1)
        noise = state.params["noise"]
        gain = pixels.costs(noise, predicted) - pixels.costs(noise, guessed)
        by_pose = (pose == jnp.arange(len(places.reads))[:, None]).astype(jnp.float32)

        def unposed(values: Array) -> Array:
            blank = jnp.zeros((*values.shape[1:-1], places.area), jnp.float32)
            summed = jnp.einsum("pn,n...b->...pb", by_pose, values.astype(jnp.float32))
            return blank.at[..., jnp.asarray(places.reads)].add(summed, mode="drop")

        return add(
            total,
            _Sums(*map(unposed, (pixels.seen, (x - guessed) * pixels.seen, gain, coupled & real))),
        )

    return sum_over_devices(fold(gather, _none(guess)))


def _none(guess: Array) -> _Sums:
    """A ``_Sums`` of zeros, for a feature whose appearance has the shape of ``guess``."""
    return _Sums(0 * guess, 0 * guess, 0 * guess[0], 0 * guess[0])
