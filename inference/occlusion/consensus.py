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

SAMPLE = 48
"""A feature is refitted to at most this many of its occurrences on each device."""

NARROWINGS = 9
"""How many times ``mode_of`` takes its weighted mean, with weights that narrow each time."""

_BINS = 160
"""The number of bins in the histogram of squared errors from which the noise is estimated."""

_PER_OCTAVE = 4
"""How many of the histogram's bins span a doubling of the squared error."""

_LOWEST = -24
"""The base-2 logarithm of the squared error at which the histogram starts."""


def mode_of(pixels: Pixels, noise: Array) -> Array:
    """(channels, pixels): the value that most rows share at each pixel, ignoring outliers.

    It is a weighted mean whose weights narrow, step by step, to a few times ``noise``, the noise's
    standard deviation.
    """

    def mean(weights: Any) -> Array:
        seen_weights = pixels.seen * weights + 0 * pixels.x
        total, weight = sum_over_devices(((pixels.x * seen_weights).sum(0), seen_weights.sum(0)))
        return total / (weight + 1e-30)

    first = mean(1)
    counts = jnp.broadcast_to(pixels.seen.max(1), pixels.x[:, 0].shape).sum(0)
    total, count = sum_over_devices((pixels.costs(noise, first).sum(0), counts))

    def narrow(i: Array, value: Array) -> Array:
        width = jnp.maximum(total / count.clip(1) * 0.25**i, 3 * len(value))
        return mean((1 + pixels.costs(noise, value) / width)[:, None] ** -2)

    return lax.fori_loop(0, NARROWINGS, narrow, first)


def usual_noise(pixels: Pixels, background: Array) -> Array:
    """Estimate the noise's standard deviation robustly, from ``pixels`` less a background.

    It uses the median squared error of the pixels that are not outliers. ``background`` is
    (channels, pixels).
    """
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
    """Refit opaque feature k to all that its occurrences share, and slide it to a better frame.

    A pixel is in the mask if the occurrences show one value there more often than they show the
    background. What other features explain counts too, so the pieces of an object each grow into
    all of it. A feature that is left blank, or with only one occurrence, loses its occurrences.

    Returns:
        The new state, with Z and the totals left to be updated, and whether the feature changed.
    """
    places = places_of(problem)
    lists = Occurrences.of(state)
    noise = state.params["noise"]
    frame = np.array(places.frame)
    cap = outlier_cost(places, state)
    margin = -(-frame // 4) * np.array(places.moves) * (not places.wraps)
    sample, rows, _ = spaced_sample(lists, lists.owners == k + 1, SAMPLE)
    pose, centre = places.split(sample.r)
    points = centre[:, None] + offsets_of(places, margin)[pose]
    item_pixels = jnp.where(
        sample.owners[:, None] > 0, places.pixel(points[..., 0], points[..., 1]), places.pixels
    )
    pixels = Pixels.at(problem, rows, item_pixels)
    background = state.offset.at[cells_of(places, item_pixels)].get(mode="clip")
    appearance = mode_of(pixels, noise)
    gains = jnp.minimum(pixels.costs(noise, background), cap) - jnp.minimum(
        pixels.costs(noise, appearance), cap
    )
    gain, count = sum_over_devices((gains.sum(0), pixels.seen.max(1).sum(0)))
    mask = gain > cap + 1 + places.channels * jnp.log(count.clip(1)) / 2
    image = jnp.concatenate([appearance * mask, mask[None]]).T.reshape(*(frame + 2 * margin), -1)
    old = with_margin(places, state.features[k], margin)
    changed = (jnp.abs(image - old) > jnp.minimum(noise, 0.5)).any()

    state = slid(places, state, k, image, _worth(places, lists, k, image[..., -1], margin))
    owners = Occurrences.of(state).owners
    of_feature = owners == k + 1
    kept = state.features[k].any() & (sum_over_devices(of_feature.sum()) > 1)
    return state.having(
        Occurrences.of(state)._replace(owners=owners * (kept | ~of_feature))
    ), changed


def _worth(places: Places, lists: Occurrences, k: Array, mask: Array, margin: np.ndarray) -> Array:
    """Score each slide of feature k's frame, as an array of shape 2·margin + 1.

    The frame must hold the mask and keep the occurrences, and then be central.

    Args:
        lists: all the rows' occurrences.
        mask: the feature's mask, as an image with ``margin`` on each side of the frame.
        margin: the longest slide, (down, across).
    """
    kept, push = room_to_slide(places, lists, k, margin)
    held = lax.reduce_window(mask, np.float32(0), lax.add, places.frame, (1, 1), "VALID")
    middle = (
        jnp.stack(
            [occupied.argmax() - occupied[::-1].argmax() for occupied in (mask.any(1), mask.any(0))]
        )
        / 2
    )
    distances = (
        np.moveaxis(np.indices(held.shape), 0, -1) - margin - jnp.where(push, push, 0.99 * middle)
    )
    return held / held.max().clip(1) * kept - 1e-5 * jnp.abs(distances).sum(-1)
