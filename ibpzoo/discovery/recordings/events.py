"""A whitened signal, and its explanation as templates that occur at events."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from ibpzoo.discovery.recordings.noise import STRETCH

BLOCK = 512
"""Events are looked for in blocks of this many samples, or of four frames if that is more."""

CORE_SHARE = 0.9
"""A template's core is the stretch that holds this share of its whitened energy."""

LEAST_SPREAD = 0.1
"""The least standard deviation of a template's amplitudes, so that no search is held to one."""

MOST_SPREAD = 0.3
"""The greatest standard deviation of a template's amplitudes."""

FAINTEST = 0.4
"""No amplitude is lower than this, or a template would also patch what the others leave."""


class Events(NamedTuple):
    """For each event: the sample at which its frame starts, its template, and its amplitude."""

    starts: np.ndarray
    kinds: np.ndarray
    amplitudes: np.ndarray

    @classmethod
    def none(cls) -> Events:
        """A list that has no events."""
        return cls(np.zeros(0, int), np.zeros(0, int), np.zeros(0))

    def only(self, chosen: Any) -> Events:
        """The events that a mask or some positions choose."""
        return Events(*(array[chosen] for array in self))

    def joined(self, *others: Events) -> Events:
        """These events and the others, in order of time."""
        events = Events(*map(np.concatenate, zip(self, *others, strict=True)))
        return events.only(np.argsort(events.starts, kind="stable"))


class Rules(NamedTuple):
    """What a model allows of its events.

    Attributes:
        spacing: the least distance between two events, in samples.
        amplitudes: "positive", "signed", or None if every amplitude is 1.
        most_templates: how many templates there is room for.
    """

    spacing: int = 0
    amplitudes: str | None = "positive"
    most_templates: int = 60


@dataclasses.dataclass(frozen=True)
class Signal:
    """Whitened recordings laid end to end, with unseen samples between them and at both ends.

    Attributes:
        x: (channels, samples) in standard deviations of the noise, and 0 where it is not seen.
        seen: (channels, samples), 1 where ``x`` is known and 0 elsewhere.
        filters: (channels, order + 1), what whitened it.
        firsts: the sample at which each recording starts.
        length: how many samples a recording has.
        level: (channels,), the constant that has been taken from ``x``.
    """

    x: np.ndarray
    seen: np.ndarray
    filters: np.ndarray
    firsts: np.ndarray
    length: int
    level: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, filters: np.ndarray, reach: int) -> Signal:
        """Join whitened recordings, (rows, channels, samples) with NaN for what is not seen.

        ``reach`` is the most samples that a frame or the spacing will span.
        """
        count, channels, length = rows.shape
        gap = reach + filters.shape[1]
        firsts = 4 * gap + np.arange(count) * (length + gap)
        # The last block of the search for events must still fit, however little of it is data.
        x = np.full((channels, firsts[-1] + length + 5 * gap + BLOCK), np.nan, np.float32)
        x[:, firsts[:, None] + np.arange(length)] = rows.swapaxes(0, 1)
        seen = (~np.isnan(x)).astype(np.float32)
        signal = cls(np.nan_to_num(x), seen, filters, firsts, length, np.zeros(channels))
        return signal.levelled(signal.x)

    def levelled(self, residuals: np.ndarray) -> Signal:
        """The signal less each channel's median of some ``residuals``, which have its shape."""
        known = (values[seen > 0] for values, seen in zip(residuals, self.seen, strict=True))
        medians = np.array([np.median(values) if len(values) else 0 for values in known], "f4")
        x = self.x - medians[:, None] * self.seen
        return dataclasses.replace(self, x=x, level=self.level + medians)

    @functools.cached_property
    def is_inside(self) -> np.ndarray:
        """(samples,): whether each sample belongs to a recording, known or not."""
        is_inside = np.zeros(self.x.shape[1], bool)
        is_inside[self.firsts[:, None] + np.arange(self.length)] = True
        return is_inside

    @functools.cached_property
    def size(self) -> int:
        """How many samples are seen in some channel, and at least 1."""
        return max(int(self.seen.any(0).sum()), 1)

    def weights_for(self, residuals: np.ndarray) -> np.ndarray:
        """(channels, samples): each sample's precision, which is low in a burst of noise.

        The residuals are clipped first, so that an event that is not yet found hides no other.
        """
        squares = residuals**2
        variances = np.ones_like(squares)
        counts = np.maximum(scipy.ndimage.uniform_filter1d(self.seen, STRETCH), 1 / STRETCH)
        for _ in range(2):
            clipped = np.minimum(squares, 9 * variances)
            variances = np.maximum(scipy.ndimage.uniform_filter1d(clipped, STRETCH) / counts, 1)
        return self.seen / variances


@dataclasses.dataclass(frozen=True)
class Explanation:
    """A signal as the sum of some events, and noise.

    Attributes:
        signal, rules: the data, and what its events may be.
        templates: (templates, channels, frame), before whitening.
        events: in order of time.
        weights: (channels, samples), the precision of each sample's noise.
        priors: each template's log odds at one sample and its amplitudes' spread, or None to
            estimate those from the events.
    """

    signal: Signal
    rules: Rules
    templates: np.ndarray
    events: Events
    weights: np.ndarray
    priors: tuple[np.ndarray, np.ndarray] | None = None

    @classmethod
    def empty(cls, signal: Signal, rules: Rules, frame: int) -> Explanation:
        """The explanation that has no templates yet, with room for ones of length ``frame``."""
        templates = np.zeros((0, len(signal.x), frame))
        return cls(signal, rules, templates, Events.none(), signal.weights_for(signal.x))

    def replace(self, **changes: Any) -> Explanation:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def keeping(self, is_kept: np.ndarray) -> Explanation:
        """The explanation with only the templates that a mask marks, and their events."""
        events = self.events.only(is_kept[self.events.kinds])
        events = events._replace(kinds=(np.cumsum(is_kept) - 1)[events.kinds])
        return self.replace(templates=self.templates[is_kept], events=events)

    def reweighted(self) -> Explanation:
        """The explanation with the signal's level and each sample's weight estimated afresh."""
        signal = self.signal.levelled(self.residuals)
        return self.replace(signal=signal, weights=signal.weights_for(self.residuals))

    @property
    def frame(self) -> int:
        """How many samples a template has."""
        return self.templates.shape[2]

    @property
    def span(self) -> int:
        """How many samples a whitened template has."""
        return self.frame + self.signal.filters.shape[1] - 1

    @functools.cached_property
    def shapes(self) -> np.ndarray:
        """(templates, channels, span): the whitened templates."""
        shapes = np.zeros((*self.templates.shape[:2], self.span), np.float32)
        for lag, taps in enumerate(self.signal.filters.T):
            shapes[..., lag : lag + self.frame] += taps[:, None] * self.templates
        return shapes

    @property
    def energies(self) -> np.ndarray:
        """Each whitened template's sum of squares, in variances of the noise."""
        return (self.shapes**2).sum((1, 2))

    @property
    def counts(self) -> np.ndarray:
        """How many events each template has."""
        return np.bincount(self.events.kinds, minlength=len(self.templates))

    @functools.cached_property
    def core(self) -> int:
        """About how near two events must be to compete for the same samples."""
        running = (self.shapes**2).sum(1).cumsum(1)
        shares = running / (running[:, -1:] + 1e-30)
        tail = (1 - CORE_SHARE) / 2
        widths = ((shares > tail) & (shares < 1 - tail)).sum(1) + 2
        return int(widths.max(initial=2))

    @functools.cached_property
    def log_odds(self) -> np.ndarray:
        """The prior log odds of an event of each template at one sample."""
        return self.priors[0] if self.priors else np.log((self.counts + 1) / self.signal.size)

    @functools.cached_property
    def spreads(self) -> np.ndarray:
        """The standard deviation of each template's amplitudes about 1."""
        if self.priors:
            return self.priors[1]
        deviations = (np.abs(self.events.amplitudes) - 1) ** 2
        squares = np.bincount(self.events.kinds, deviations, len(self.templates))
        spreads = np.sqrt((squares + 2 * MOST_SPREAD**2) / (self.counts + 2))
        return spreads.clip(LEAST_SPREAD, MOST_SPREAD)

    @property
    def floors(self) -> np.ndarray:
        """The least amplitude of each template's events."""
        return (1 - 3 * self.spreads).clip(0 if self.priors else FAINTEST)

    @functools.cached_property
    def residuals(self) -> np.ndarray:
        """(channels, samples): the whitened signal less its events, and 0 where it is not seen."""
        made = rendered(self.shapes, self.events, self.signal.x.shape[1])
        return (self.signal.x - made) * self.signal.seen

    def snippets(self, chosen: Any, margin: int = 0) -> np.ndarray:
        """(events, channels, span + 2·margin): some events, with all the others taken away."""
        events = self.events.only(chosen)
        snippets = windows(self.residuals, events.starts - margin, self.span + 2 * margin)
        fitted = events.amplitudes[:, None, None].astype(np.float32) * self.shapes[events.kinds]
        snippets[..., margin : margin + self.span] += fitted
        return snippets


def windows(x: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """(windows, ..., length): copies of the stretches of ``x``, (..., samples), at ``starts``.

    A stretch beyond either end is moved inside. A ``Signal`` has nothing but padding there.
    """
    view = np.moveaxis(sliding_window_view(x, length, -1), -2, 0)
    return view[starts.clip(0, len(view) - 1)]


def rendered(shapes: np.ndarray, events: Events, samples: int) -> np.ndarray:
    """(channels, samples): the sum of some events, given their templates' ``shapes``."""
    total = np.zeros((shapes.shape[1], samples), np.float32)
    span = shapes.shape[2]
    values = events.amplitudes[:, None, None].astype(np.float32) * shapes[events.kinds]
    for start, value in zip(events.starts.tolist(), values, strict=True):
        total[:, start : start + span] += value
    return total
