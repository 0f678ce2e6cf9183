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


def targets(keys: Key, state: State, among: Array) -> Array:
    """For each row, a feature to do without, counted from 1, or 0. Rare ones come first."""
    owners = Occurrences.of(state).owners
    lots = uniform(fold_in(keys, 0), (len(owners), 1)) * state.counts[owners - 1]
    lots = jnp.where((owners > 0) & among[owners - 1], lots, np.inf)
    return owners[lots.argmin(0), jnp.arange(owners.shape[1])] * (lots.min(0) < TRIED)


def replaceable(problem: Problem, state: State, target: Array, gains: Array) -> Array:
    """Those that cost more than their rows lost without them."""
    places = places_of(problem)
    sums = jnp.zeros(state.size + 1, jnp.float32).at[target]
    tried, gained = sum_over_devices((sums.add(1)[1:], sums.add(gains)[1:]))
    totals = totals_of(state)
    seen = totals.sum(1)
    pixels = state.features.reshape(state.size, places.area, -1)[..., -1].sum(1)
    occam = (
        pixels * places.channels * jnp.log1p(seen * (LOOK_SCALE / state.params["noise"]) ** 2) / 2
    )
    sure = tried >= jnp.minimum(state.counts / 2, 4).clip(1)
    return sure & (gained / tried.clip(1) * state.counts + seen + occam > 0)


def tiny_features(problem: Problem, state: State) -> Array:
    """Those that are only a piece of a commoner one, and show at the edge of the item.

    They stand for an object whose centre is beyond the edge, where the model cannot put it.
    """
    places = places_of(problem)
    noise = state.params["noise"]
    cap = outlier_cost(places_of(problem), state)
    inner = np.zeros(places.item, bool)
    inner[1:-1, 1:-1] = True
    source = nearest(places, state.features, Occurrences.of(state))[1][:, np.flatnonzero(~inner)]
    there = jnp.zeros((state.size + 1, len(source)), bool)
    there = there.at[source // places.area, jnp.arange(len(source))[:, None]].set(True)
    suspects = plan_of(count(there[:-1]) > MOSTLY * state.counts)
    size = tuple(a + b for a, b in zip(places.frame, places.box, strict=True))
    values = state.features.reshape(state.size, places.area, -1).swapaxes(1, 2)
    values = jnp.concatenate([values, (values[:, :-1] ** 2).sum(1, keepdims=True)], 1)
    boxes = values.at[..., jnp.asarray(places.reads)].get(mode="fill", fill_value=0).swapaxes(1, 2)
    spectra = jnp.fft.rfft2(boxes.reshape(*boxes.shape[:3], *places.box), s=size)

    def judge(i: Array, found: Array) -> Array:
        own = values[k := suspects.order[i]]
        look = own[:-2] / noise**2
        mask = own[-2]
        squares = own[-1] / (2 * noise**2)
        pairs = jnp.concatenate([look, jnp.stack([cap * mask - squares, -mask / (2 * noise**2)])])
        gains = jnp.fft.irfft2(
            (spectra * jnp.fft.rfft2(pairs.reshape(-1, *places.frame), s=size).conj()).sum(2),
            s=size,
        )
        best = jnp.where(state.counts > state.counts[k], gains.max((1, 2, 3)), 0).max()
        return found.at[k].set(best > MOSTLY * cap * mask.sum())

    return lax.fori_loop(0, suspects.length, judge, state.counts < 0)
