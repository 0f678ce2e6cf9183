"""Each template's values, given its events, and the part of its surroundings that it must hold."""

from __future__ import annotations

import numpy as np
import scipy

from ibpzoo.discovery.recordings.events import Events, Explanation, rendered, windows
from ibpzoo.discovery.recordings.noise import decomposed

STEPS = 3
"""How many steps of preconditioned descent refit the templates."""

MOST_SNIPPETS = 400
"""The surroundings of a template are averaged over at most this many of its events."""

SIGNIFICANT = 4.5
"""A stretch of the average belongs to the event if its energy is this many deviations high."""

LEFT_OUT = 0.004
"""A frame may leave out this share of an event's whitened energy on each side."""

FAINT = 0.1
"""A peak must lie where the whitened energy is at least this share of its greatest."""


def refitted(found: Explanation) -> Explanation:
    """The explanation with its templates fitted by least squares, and amplitudes that average 1."""
    events = found.events
    count = len(found.templates)
    if not len(events.starts):
        return found
    loads = (events.kinds == np.arange(count)[:, None]) * events.amplitudes
    weights = windows(found.weights, events.starts, found.span)
    precisions = loads**2 @ weights.mean(2)
    left, singular, right = decomposed(found.signal.filters, found.frame)
    ridge = 1 / np.maximum((found.templates**2).mean((1, 2)), 1 / np.median(singular) ** 2)
    ridge = np.where(found.templates.any((1, 2)), ridge, 1e-4)[:, None, None] / 4
    for _ in range(STEPS):
        errors = weights * windows(found.residuals, events.starts, found.span)
        sums = np.tensordot(loads.astype(np.float32), errors, 1)
        gradient = singular * (sums.swapaxes(0, 1) @ left).swapaxes(0, 1)
        gradient -= ridge * (found.templates.swapaxes(0, 1) @ right.swapaxes(1, 2)).swapaxes(0, 1)
        direction = gradient / (precisions[..., None] * singular**2 + ridge)
        step = (direction.swapaxes(0, 1) @ right).swapaxes(0, 1)
        change = rendered(found.replace(templates=step).shapes, events, found.weights.shape[1])
        curvature = (found.weights * change**2).sum(dtype=float) + (ridge * step**2).sum()
        length = (gradient * direction).sum() / (curvature + 1e-30)
        found = found.replace(templates=found.templates + length * step)
    means = np.abs(loads).sum(1) / found.counts.clip(1) + (found.counts == 0)
    events = events._replace(amplitudes=events.amplitudes / means[events.kinds])
    return found.replace(templates=found.templates * means[:, None, None], events=events)


def peaks_of(templates: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """The sample of each template, (templates, channels, frame), that is furthest from 0.

    Only samples that stand out from the noise count, which ``filters`` whiten. A slow wave that
    follows an event may be as tall, but is poorly fixed in time.
    """
    peaks = np.zeros(len(templates), int)
    frame = templates.shape[2]
    for k, template in enumerate(templates):
        shapes = np.array([*map(np.convolve, template, filters)])[:, :frame]
        energy = scipy.ndimage.uniform_filter1d((shapes**2).sum(0), max(frame // 16, 5))
        heights = np.abs(template * filters[:, :1]).max(0)
        peaks[k] = np.argmax(heights * (energy >= FAINT * energy.max()))
    return peaks


def supports_of(found: Explanation, margin: int) -> np.ndarray:
    """(templates, 2): the first sample of each template's event, and one past its last.

    They count from the frame's start, and may lie up to ``margin`` outside it. So whatever always
    comes with an event is taken to be part of it.
    """
    supports = np.zeros((len(found.templates), 2), int)
    for k in range(len(found.templates)):
        chosen = np.flatnonzero(found.events.kinds == k)
        chosen = chosen[:: max(len(chosen) // MOST_SNIPPETS, 1)]
        if len(chosen) < 2:
            supports[k] = 0, found.frame
            continue
        signs = np.sign(found.events.amplitudes[chosen])[:, None, None].astype(np.float32)
        snippets = signs * found.snippets(chosen, margin)
        # Neighbours that only some events have must not count, so the extremes are left out.
        mean = scipy.stats.trim_mean(snippets, 0.25)
        low, high = np.quantile(snippets, [0.25, 0.75], axis=0)
        errors = np.maximum(((high - low) / 1.35) ** 2, 1) * 1.2 / len(chosen)
        width = max(found.core // 4, 3)
        excess = scipy.ndimage.uniform_filter1d((mean**2 / errors - 1).mean(0), width)
        is_real = excess > SIGNIFICANT * np.sqrt(2 / width / len(mean)) * (1 + 4 / len(chosen))
        running = ((mean**2 - errors).sum(0).clip(0) * is_real).cumsum()
        left_out = min(max(LEFT_OUT * running[-1], 0.5), running[-1] / 4)
        first, last = np.searchsorted(running, [left_out, running[-1] - left_out])
        supports[k] = (first - margin, last + 1 - margin) if running[-1] else (0, found.frame)
    return supports


def reframed(found: Explanation, supports: np.ndarray, frame: int) -> Explanation:
    """Slide each template in a frame of a new length, so that the frame holds its ``supports``.

    With a spacing, the peaks also line up as far as they can, so that it holds between peaks.
    """
    first, last = supports.T
    peaks = peaks_of(found.templates, found.signal.filters)
    shifts = (first + last - frame) // 2
    is_long = last - first > frame
    if found.rules.spacing:
        before, after = (peaks - first).max(initial=0), (last - peaks).max(initial=1)
        shifts = peaks - frame * before // max(before + after, 1)
        shifts = np.where(is_long, shifts, shifts.clip(last - frame, first))
    for k in np.flatnonzero(is_long & (frame <= found.frame) & (not found.rules.spacing)):
        shifts[k] = _richest(found.shapes[k], frame)
    return slid(found, shifts, frame)


def _richest(shape: np.ndarray, frame: int) -> int:
    """The start of the stretch of length ``frame`` with the most of a whitened shape's energy."""
    return int(np.convolve((shape**2).sum(0), np.ones(frame), "valid").argmax())


def slid(found: Explanation, shifts: np.ndarray, frame: int) -> Explanation:
    """The explanation with each template's frame moved on by its shift, and given a new length.

    Events whose centres leave the recording are dropped, as are any that come too close.
    """
    margin = int(np.abs(shifts).max(initial=0)) + frame
    padded = np.pad(found.templates, [(0, 0), (0, 0), (margin, margin)])
    samples = (margin + shifts[:, None] + np.arange(frame))[:, None]
    templates = np.take_along_axis(padded, samples, 2)
    events = found.events
    events = events._replace(starts=events.starts + shifts[events.kinds]).joined()
    return obeying(found.replace(templates=templates, events=events))


def obeying(found: Explanation) -> Explanation:
    """The explanation without events that lie outside, or too close to a stronger one."""
    events = found.events
    centres = (events.starts + found.frame // 2).clip(0, len(found.signal.is_inside) - 1)
    events = events.only(found.signal.is_inside[centres])
    while (is_close := np.diff(events.starts) < max(found.rules.spacing, 1)).any():
        strengths = found.energies[events.kinds] * events.amplitudes**2
        pairs = np.flatnonzero(is_close & ~np.r_[False, is_close[:-1]])
        weaker = pairs + (strengths[pairs] > strengths[pairs + 1])
        events = Events(*(np.delete(array, weaker) for array in events))
    return found.replace(events=events)
