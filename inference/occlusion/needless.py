"""Which opaque features the search can do without."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.data.rows import count
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import fold_in, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occlusion.greedy import outlier_cost
from ibpzoo.inference.occlusion.masks import LOOK_SCALE
from ibpzoo.inference.occurrences.compositing import nearest
from ibpzoo.inference.occurrences.lists import Occurrences, places_of, totals_of
from ibpzoo.inference.occurrences.scans import plan_of
from ibpzoo.inference.runtime.devices import sum_over_devices

TRIED = 12
"""In about this many of its rows, the others are tried in a feature's place."""

MOSTLY = 0.7
"""The share that counts as most, in judging whether a feature is a piece of another.

It applies to the rows in which the feature is at the edge, and to how well its pixels match.
"""


def targets(keys: Key, state: State, among: Array) -> Array:
    """For each row, one of its features to try doing without, counted from 1, or 0 for none.

    Rare features come first, and each is tried in about ``TRIED`` rows. ``keys`` has a random key
    for each row, and ``among`` is a mask of the features that may be chosen.
    """
    owners = Occurrences.of(state).owners
    priorities = uniform(fold_in(keys, 0), (len(owners), 1)) * state.counts[owners - 1]
    priorities = jnp.where((owners > 0) & among[owners - 1], priorities, np.inf)
    return owners[priorities.argmin(0), jnp.arange(owners.shape[1])] * (priorities.min(0) < TRIED)


def replaceable(problem: Problem, state: State, target: Array, gains: Array) -> Array:
    """(features,): a mask of the features that cost more than their rows lost without them.

    Args:
        target: (rows,), the feature that each row was explained without, counted from 1, or 0.
        gains: (rows,), the change in each row's log posterior from that, usually negative.
    """
    places = places_of(problem)
    sums = jnp.zeros(state.size + 1, jnp.float32).at[target]
    tried, gained = sum_over_devices((sums.add(1)[1:], sums.add(gains)[1:]))
    totals = totals_of(state)
    n_occurrences = totals.sum(1)
    pixels = state.features.reshape(state.size, places.area, -1)[..., -1].sum(1)
    occam = (
        pixels
        * places.channels
        * jnp.log1p(n_occurrences * (LOOK_SCALE / state.params["noise"]) ** 2)
        / 2
    )
    tried_enough = tried >= jnp.minimum(state.counts / 2, 4).clip(1)
    return tried_enough & (gained / tried.clip(1) * state.counts + n_occurrences + occam > 0)


def tiny_features(problem: Problem, state: State) -> Array:
    """(features,): a mask of the features that are only a piece of a commoner one, at an edge.

    They show at the edge of the item in most of their rows. They stand for an object whose centre
    is beyond the edge, where the model cannot put it.
    """
    places = places_of(problem)
    noise = state.params["noise"]
    cap = outlier_cost(places_of(problem), state)
    inner = np.zeros(places.item, bool)
    inner[1:-1, 1:-1] = True
    source = nearest(places, state.features, Occurrences.of(state))[1][:, np.flatnonzero(~inner)]
    at_edge = jnp.zeros((state.size + 1, len(source)), bool)
    at_edge = at_edge.at[source // places.area, jnp.arange(len(source))[:, None]].set(True)
    suspects = plan_of(count(at_edge[:-1]) > MOSTLY * state.counts)
    size = tuple(a + b for a, b in zip(places.frame, places.box, strict=True))
    values = state.features.reshape(state.size, places.area, -1).swapaxes(1, 2)
    values = jnp.concatenate([values, (values[:, :-1] ** 2).sum(1, keepdims=True)], 1)
    boxes = values.at[..., jnp.asarray(places.reads)].get(mode="fill", fill_value=0).swapaxes(1, 2)
    spectra = jnp.fft.rfft2(boxes.reshape(*boxes.shape[:3], *places.box), s=size)

    def judge(i: Array, is_piece: Array) -> Array:
        feature = values[k := suspects.order[i]]
        appearance = feature[:-2] / noise**2
        mask = feature[-2]
        squares = feature[-1] / (2 * noise**2)
        pairs = jnp.concatenate(
            [appearance, jnp.stack([cap * mask - squares, -mask / (2 * noise**2)])]
        )
        gains = jnp.fft.irfft2(
            (spectra * jnp.fft.rfft2(pairs.reshape(-1, *places.frame), s=size).conj()).sum(2),
            s=size,
        )
        best = jnp.where(state.counts > state.counts[k], gains.max((1, 2, 3)), 0).max()
        return is_piece.at[k].set(best > MOSTLY * cap * mask.sum())

    return lax.fori_loop(0, suspects.length, judge, state.counts < 0)
