"""Planted recordings, and the matching of found events to true ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter


class Recording(NamedTuple):
    """A signal, and the truth behind it."""

    X: np.ndarray
    """(1, samples)"""
    templates: np.ndarray
    kinds: np.ndarray
    times: np.ndarray
    """Of each event's first sample."""
    amplitudes: np.ndarray

    @property
    def peaks(self) -> np.ndarray:
        """The sample at which each event is furthest from 0."""
        return self.times + np.abs(self.templates).argmax(1)[self.kinds]


def planted(
    rng: np.random.Generator, samples: int = 200_000, length: int = 40, noise: float = 0.15
) -> Recording:
    """Three smooth random templates with a peak of 1, at random times, one event in 150 samples.

    Amplitudes are from 0.6 to 1.4. About two events in five overlap another.
    """
    t = np.linspace(-1, 1, length)
    waves = np.cos(np.pi * np.arange(1, 6)[:, None] * t + rng.uniform(0, 2 * np.pi, (3, 5, 1)))
    templates = (rng.normal(size=(3, 5, 1)) * waves).sum(1) * np.hanning(length)
    templates /= np.abs(templates).max(1, keepdims=True)
    times = np.sort(rng.choice(samples - length, samples // 150, replace=False))
    kinds, amplitudes = rng.integers(3, size=len(times)), rng.uniform(0.6, 1.4, len(times))
    X = noise * rng.normal(size=samples)
    np.add.at(X, times[:, None] + np.arange(length), amplitudes[:, None] * templates[kinds])
    return Recording(X[None], templates, kinds, times, amplitudes)


def raw(rng: np.random.Generator, samples: int = 60_000, rate: float = 1000.0) -> Recording:
    """A planted recording as a sensor gives it: with drift, mains hum, coloured noise, a dropout.

    The drift is several times as tall as an event. In the dropout the sensor holds its last value,
    and the events there are no part of the truth.
    """
    truth = planted(rng, samples, noise=0.08)
    seconds = np.arange(samples) / rate
    drift = 3 * np.sin(2 * np.pi * 0.2 * seconds + rng.uniform(0, 7))
    drift += np.cumsum(rng.normal(0, 0.01, samples))
    hum = 0.5 * np.sin(2 * np.pi * 50 * seconds) + 0.15 * np.sin(2 * np.pi * 150 * seconds + 1)
    X = truth.X + drift + hum + lfilter([0.03], [1, -0.7], rng.normal(size=samples))
    first = rng.integers(samples // 4, samples // 2)
    last = first + samples // 30
    X[:, first:last] = X[:, first - 1]
    middles = truth.times + truth.templates.shape[1] // 2
    is_seen = (middles < first) | (middles >= last)
    return Recording(X, truth.templates, *(values[is_seen] for values in truth[2:]))


def paired(found: np.ndarray, true: np.ndarray, within: float) -> np.ndarray:
    """For each found time, the true one that it is matched to, or -1. None is matched twice."""
    partners, order, i = np.full(len(found), -1), np.argsort(true), 0
    for j in np.argsort(found):
        while i < len(true) and true[order[i]] < found[j] - within:
            i += 1
        if i < len(true) and true[order[i]] <= found[j] + within:
            partners[j], i = order[i], i + 1
    return partners


def usual_lag(found: np.ndarray, true: np.ndarray, reach: int) -> tuple[int, int]:
    """The commonest lag from a found time to a true one within reach, and how common it is."""
    lags = (true - np.ceil(found)[:, None]).ravel().astype(int)
    counts = np.bincount(lags[np.abs(lags) <= reach] + reach, minlength=2 * reach + 1)
    counts = np.convolve(counts, [1, 1.01, 1], "same")
    return int(counts.argmax()) - reach, int(counts.max())


def f1_of_events(
    features: np.ndarray, times: np.ndarray, truth: Recording, within: int = 2
) -> float:
    """Each template is paired with one feature at one lag. All other events are false."""
    hits, reach = 0, 2 * truth.templates.shape[1]
    for kind in range(len(truth.templates)):
        true, each = truth.times[truth.kinds == kind], [times[features == k] for k in set(features)]
        own = max(each, key=lambda own: usual_lag(own, true, reach)[1], default=times)
        hits += (paired(np.ceil(own) + usual_lag(own, true, reach)[0], true, within) >= 0).sum()
    return 2 * hits / (len(times) + len(truth.times))


def field(rng: np.random.Generator, side: int, noise: float = 0.2) -> np.ndarray:
    """(1, side, side): three random parts of 7 x 7, one in 400 pixels, at varying strengths."""
    parts, count = rng.normal(size=(3, 7, 7)), side**2 // 400
    X, (top, left) = (
        noise * rng.normal(size=(side, side)),
        rng.integers(side - 7, size=(2, count, 1, 1)),
    )
    values = rng.uniform(0.6, 1.4, (count, 1, 1)) * parts[rng.integers(3, size=count)]
    np.add.at(X, (top + np.arange(7)[:, None], left + np.arange(7)), values)
    return X[None]
