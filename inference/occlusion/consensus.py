"""Robust estimates for the search, to which objects that are not yet found are outliers.

That follows Williams and Titsias (2004).
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.occlusion.greedy import outlier_cost
from ibpzoo.inference.occlusion.scores import Pixels, cells_of
from ibpzoo.inference.occurrences.centring import offsets_of, room_to_slide, slid, with_margin
from ibpzoo.inference.occurrences.lists import Occurrences, places_of, spaced_sample
from ibpzoo.inference.placements.places import Places
from ibpzoo.inference.runtime.devices import sum_over_devices

SAMPLE, NARROWINGS = 48, 9

_BINS, _PER_OCTAVE, _LOWEST = 160, 4, -24


def mode_of(pixels: Pixels, noise: Array) -> Array:
    """(channels, pixels): the value that most rows share, by a weighted mean that narrows."""

    def mean(weights: Any) -> Array:
        own = pixels.seen * weights + 0 * pixels.x
        total, weight = sum_over_devices(((pixels.x * own).sum(0), own.sum(0)))
        return total / (weight + 1e-30)

    first = mean(1)
    counts = jnp.broadcast_to(pixels.seen.max(1), pixels.x[:, 0].shape).sum(0)
    total, count = sum_over_devices((pixels.costs(noise, first).sum(0), counts))

    def narrow(i: Array, value: Array) -> Array:
        width = jnp.maximum(total / count.clip(1) * 0.25**i, 3 * len(value))
        return mean((1 + pixels.costs(noise, value) / width)[:, None] ** -2)

    return lax.fori_loop(0, NARROWINGS, narrow, first)


def usual_noise(pixels: Pixels, background: Array) -> Array:
    """The noise's standard deviation, from the median error of the pixels that are not outliers."""
    squares = 2 * pixels.costs(1.0, background) / len(background)
    channels = len(background)
    bins = ((jnp.log2(squares + 2.0**_LOWEST) - _LOWEST) * _PER_OCTAVE).astype(jnp.int32)
    whole = jnp.broadcast_to(pixels.seen.min(1), bins.shape).astype(jnp.int32)
    running = jnp.cumsum(
        sum_over_devices(jnp.zeros(_BINS, jnp.int32).at[bins].add(whole, mode="drop"))
    )
    median = jnp.int32(_BINS)
    for _ in range(3):
        kept = running[jnp.minimum(median + (3 + (channels < 3)) * _PER_OCTAVE, _BINS - 1)]
        median = (2 * running >= kept).argmax().astype(jnp.int32)
    variance = 2 ** ((median + 0.5) / _PER_OCTAVE + _LOWEST) / (1 - 2 / (9 * channels)) ** 3
    return jnp.sqrt(variance).astype(jnp.float32)


def agreed(problem: Problem, state: State, k: Array) -> tuple[State, Array]:
    """One feature as all that its occurrences share, in a better frame, and whether it changed.

    A pixel is in the mask if they show one value there more often than they show the background.
    What other features explain counts too, so the pieces of an object each grow into all of it.
    """
    places = places_of(problem)
    every = Occurrences.of(state)
    noise = state.params["noise"]
    frame = np.array(places.frame)
    cap = outlier_cost(places, state)
    margin = -(-frame // 4) * np.array(places.moves) * (not places.wraps)
    found, rows, _ = spaced_sample(every, every.owners == k + 1, SAMPLE)
    pose, centre = places.split(found.r)
    points = centre[:, None] + offsets_of(places, margin)[pose]
    at = jnp.where(
        found.owners[:, None] > 0, places.pixel(points[..., 0], points[..., 1]), places.pixels
    )
    pixels = Pixels.at(problem, rows, at)
    background = state.offset.at[cells_of(places, at)].get(mode="clip")
    look = mode_of(pixels, noise)
    gains = jnp.minimum(pixels.costs(noise, background), cap) - jnp.minimum(
        pixels.costs(noise, look), cap
    )
    gain, count = sum_over_devices((gains.sum(0), pixels.seen.max(1).sum(0)))
    mask = gain > cap + 1 + places.channels * jnp.log(count.clip(1)) / 2
    image = jnp.concatenate([look * mask, mask[None]]).T.reshape(*(frame + 2 * margin), -1)
    old = with_margin(places, state.features[k], margin)
    changed = (jnp.abs(image - old) > jnp.minimum(noise, 0.5)).any()

    state = slid(places, state, k, image, _worth(places, every, k, image[..., -1], margin))
    owners = Occurrences.of(state).owners
    own = owners == k + 1
    kept = state.features[k].any() & (sum_over_devices(own.sum()) > 1)
    return state.having(Occurrences.of(state)._replace(owners=owners * (kept | ~own))), changed


def _worth(places: Places, every: Occurrences, k: Array, mask: Array, margin: np.ndarray) -> Array:
    """Of each step. The frame must hold the mask and keep the occurrences, and then be central."""
    kept, push = room_to_slide(places, every, k, margin)
    held = lax.reduce_window(mask, np.float32(0), lax.add, places.frame, (1, 1), "VALID")
    middle = (
        jnp.stack([own.argmax() - own[::-1].argmax() for own in (mask.any(1), mask.any(0))]) / 2
    )
    gaps = (
        np.moveaxis(np.indices(held.shape), 0, -1) - margin - jnp.where(push, push, 0.99 * middle)
    )
    return held / held.max().clip(1) * kept - 1e-5 * jnp.abs(gaps).sum(-1)
