"""New templates, each from a group of badly explained places that look alike."""

from __future__ import annotations

import numpy as np
import scipy

from ibpzoo.discovery.recordings.events import Events, Explanation, rendered, windows
from ibpzoo.discovery.recordings.pursuit import correlated
from ibpzoo.discovery.recordings.templates import obeying

MOST_PLACES = 256
"""At most this many badly explained places are compared."""

NOTABLE = 4.0
"""A place is badly explained if its residual energy is this many deviations above noise's."""

SEEDS = 16
"""How many of those places each start a group."""

AT_ONCE = 3
"""The most templates that are added at once."""

LEAST_EVENTS = 3
"""A template needs this many events."""

ALIKE = 0.75
"""A place joins a group if its cosine with it is this share of that of the nearest members."""

SIZES = 2.0
"""The members of a group are within this factor of its size."""


def with_births(found: Explanation, width: int, rng: np.random.Generator) -> Explanation:
    """Add a few blank templates, with their events. ``width`` is about how long an event is."""
    width = min(width, found.frame)
    centres, is_replaced = _places(found, width, rng)
    if len(centres) < LEAST_EVENTS:
        return found
    events = found.events
    samples = found.weights.shape[1]
    unexplained = found.residuals + rendered(found.shapes, events.only(is_replaced), samples)
    reach = width // 2 + 1
    length = min(2 * width, found.frame)
    firsts = centres - length // 2 - reach
    stretches = windows(unexplained * np.sqrt(found.weights), firsts, length + 2 * reach)
    seeds = rng.permutation(len(centres))[:SEEDS]
    is_member, shifts, amplitudes, worth = _groups(stretches, seeds, reach, found.rules.amplitudes)

    templates = found.templates
    for _ in range(min(AT_ONCE, found.rules.most_templates - len(templates))):
        best = (worth * is_member).sum(0).argmax()
        members = is_member[:, best]
        if members.sum() < LEAST_EVENTS:
            break
        starts = (firsts + shifts[:, best])[members] + length // 2 - found.frame // 2
        kinds = np.full(len(starts), len(templates))
        sizes = amplitudes[members, best] if found.rules.amplitudes else np.ones(len(starts))
        distances = np.abs(events.starts[:, None] - starts).min(1)
        is_near = distances < max(
            found.core if len(found.templates) else width, found.rules.spacing
        )
        events = events.only(~is_near).joined(Events(starts, kinds, sizes.astype(float)))
        templates = np.concatenate([templates, np.zeros((1, *templates.shape[1:]))])
        is_member = is_member & ~members[:, None] & (is_member[members].mean(0) < 0.25)
    return obeying(found.replace(templates=templates, events=events))


def _places(
    found: Explanation, width: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Choose the centres of some badly explained places, the worst with the best chance.

    Events that overlap count as no explanation, as they may be standing in for one of a new kind.

    Returns:
        The centres, and a mask of the events that lie on them, and so may be wrong.
    """
    events = found.events
    is_close = np.diff(events.starts) < found.core
    overlaps = (np.r_[is_close, False] | np.r_[False, is_close])[: len(events.starts)]
    doubtful = found.residuals + rendered(found.shapes, events.only(overlaps), len(found.weights.T))
    excess = (doubtful**2 * found.weights - found.signal.seen).sum(0)
    energy = scipy.ndimage.uniform_filter1d(excess, width) * width
    smooth = scipy.ndimage.uniform_filter1d(energy, width)
    is_peak = smooth == scipy.ndimage.maximum_filter1d(smooth, 2 * width + 1)
    centres = np.flatnonzero(is_peak & (energy > NOTABLE * np.sqrt(2 * width * len(found.weights))))
    priorities = energy[centres] * rng.exponential(size=len(centres))
    centres = centres[np.argsort(-priorities)[:MOST_PLACES]]
    middles = (found.shapes**2).sum(1) @ np.arange(found.span) / (found.energies + 1e-30)
    distances = np.abs(centres[:, None] - (events.starts + middles[events.kinds]))
    return centres, (distances < width).any(0)


def _groups(
    stretches: np.ndarray, seeds: np.ndarray, reach: int, kind: str | None
) -> tuple[np.ndarray, ...]:
    """Grow a group of look-alikes round each seed, among (places, channels, samples) of residuals.

    Args:
        stretches: each place, with ``reach`` more samples on each side to shift into.
        seeds: the positions of the places that start a group.
        kind: "signed" if a negated place counts as alike.

    Returns:
        Four (places, groups) arrays: whether the place is a member, its shift, its amplitude, and
        how much of its energy the group's mean explains.
    """
    length = stretches.shape[2] - 2 * reach
    shifted = np.lib.stride_tricks.sliding_window_view(stretches, length, 2)
    energies = (shifted[:, :, reach] ** 2).sum((1, 2))
    means = shifted[seeds, :, reach]
    places = np.arange(len(stretches))[:, None]
    for nearest in LEAST_EVENTS + 1, 2 * LEAST_EVENTS, 2 * LEAST_EVENTS:
        products = correlated(stretches, means)
        shifts = (np.abs(products) if kind == "signed" else products).argmax(2)
        amplitudes = products[places, np.arange(len(seeds)), shifts] / (means**2).sum((1, 2))
        explained = amplitudes**2 * (means**2).sum((1, 2))
        cosines = np.sqrt(explained / energies[:, None]) * (np.abs(amplitudes) > 1 / 2 / SIZES)
        ranked = np.sort(cosines, 0)[::-1]
        is_member = cosines >= ALIKE * ranked[1:nearest].mean(0).clip(0.4)
        sizes = np.nanmedian(np.where(is_member | (places == seeds), np.abs(amplitudes), np.nan), 0)
        amplitudes = amplitudes / sizes
        is_member &= (np.abs(amplitudes) < SIZES) & (np.abs(amplitudes) > 1 / SIZES)
        loads = np.sign(amplitudes) * is_member / is_member.sum(0).clip(1)
        aligned = shifted[places, :, shifts]
        means = np.where(
            is_member.any(0)[:, None, None], np.einsum("pg,pgcs->gcs", loads, aligned), means
        )
    return is_member, shifts, amplitudes, explained * cosines**2
