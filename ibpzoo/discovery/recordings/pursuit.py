"""Matching pursuit: the events that best explain a signal, given its templates."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from ibpzoo.discovery.recordings.events import BLOCK, Events, Explanation, windows

NEVER = -1e30
"""The score of an event that is not allowed."""

MOST_PASSES = 8
"""The most passes that add events. Each adds at most one to any group that overlaps."""

QUICK = 8
"""A quick search for pairs of events tries this many choices for the first of each."""

THOROUGH = 128
"""A thorough one tries this many."""

MISFIT = 3.0
"""A lone event is tried as a pair if what it leaves is this many deviations above noise."""

VALUES_AT_ONCE = 2**21
"""About how many scores are held at once."""


class Terms(NamedTuple):
    """An event of amplitude a gains pull·a - precision·a²/2 in log-likelihood.

    Each array is (windows, templates, places), as is the mask of the places that are allowed.
    """

    pull: np.ndarray
    precision: np.ndarray
    is_allowed: np.ndarray


def correlated(stretches: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """Slide each of ``shapes`` along each of ``stretches``, and sum the products over channels.

    Both are (count, channels, samples). The result is (stretches, shapes, places).
    """
    length = stretches.shape[2]
    period = scipy.fft.next_fast_len(length, real=True)
    spectra = scipy.fft.rfft(stretches.astype(np.float32, copy=False), period)
    kernels = scipy.fft.rfft(shapes.astype(np.float32, copy=False), period).conj()
    products = spectra[:, None, 0] * kernels[:, 0]
    for channel in range(1, shapes.shape[1]):
        products += spectra[:, None, channel] * kernels[:, channel]
    return scipy.fft.irfft(products, period)[..., : length - shapes.shape[2] + 1]


def pursued(found: Explanation, pairs: int = 0) -> Explanation:
    """Add every event that is worth its prior cost, and then revise each one.

    With ``pairs``, two events are also tried in place of two or three that overlap, from so many
    choices of the first. One at a time, two wrong choices that fit together are never mended.
    """
    if not len(found.templates):
        return found
    found = _revised(with_more_events(found), 1, 0)
    if pairs and found.rules.spacing < found.core:
        for size in 3, 2:
            found = _revised(found, size, pairs)
        found = _revised(found, 1, 0)
    return found


def with_more_events(found: Explanation) -> Explanation:
    """The explanation with the best new events added, in passes, until none gains anything."""
    length = found.signal.x.shape[1]
    places = scipy.fft.next_fast_len(max(4 * found.span, BLOCK), real=True) - found.span + 1
    starts = np.arange(0, length - places - found.span, places)
    batch = max(VALUES_AT_ONCE // (places * len(found.templates)), 1)
    is_open = np.ones(len(starts), bool)
    reach = max(found.core, found.rules.spacing)
    for _ in range(MOST_PASSES):
        best = np.full((3, len(starts), places), NEVER, np.float32)
        is_free = _free_starts(found, found.events)
        for chosen in np.split(np.flatnonzero(is_open), range(batch, is_open.sum(), batch)):
            stretches = windows(found.residuals, starts[chosen], places + found.span - 1)
            scores, amplitudes = _scored(found, _terms(found, stretches, starts[chosen], is_free))
            window, place = np.nonzero(scores.max(1) > 0)
            kinds = scores[window, :, place].argmax(1)
            at = window, kinds, place
            best[:, chosen[window], place] = scores[at], kinds, amplitudes[at]
        scores, kinds, amplitudes = best.reshape(3, -1)
        peaks = np.flatnonzero(
            (scores > 0) & (scores == scipy.ndimage.maximum_filter1d(scores, 2 * reach))
        )
        peaks = peaks[np.diff(peaks, prepend=-reach) >= reach]  # ties
        if not len(peaks):
            break
        new = Events(peaks, kinds[peaks].astype(int), amplitudes[peaks].astype(float))
        found = found.replace(events=found.events.joined(new))
        is_open = (best[0] > 0).any(1)
    return found


def _revised(found: Explanation, size: int, pairs: int) -> Explanation:
    """Replace each event by the best one near it, or by none.

    With ``pairs``, as ``pursued`` has it, only doubtful events are revised. Each is replaced along
    with those that follow and overlap it, up to ``size`` in all.
    """
    waiting = found.events.starts
    if pairs:
        overlaps = np.diff(np.r_[waiting, np.inf]) <= _reach(found)
        weighted = windows(found.residuals**2 * found.weights, waiting, found.span)
        misfits = weighted.mean((1, 2)) > 1 + MISFIT * np.sqrt(2 / found.shapes[0].size)
        waiting = waiting[overlaps | misfits if size == 2 else overlaps & np.roll(overlaps, -1)]
    gap = 2 * _reach(found) + max(found.core, found.rules.spacing)
    while len(waiting):
        is_taken = _far_apart(waiting, gap + bool(pairs) * _reach(found))
        chosen = np.flatnonzero(np.isin(found.events.starts, waiting[is_taken]))
        waiting = waiting[~is_taken]
        if len(chosen):
            found = _replaced(found, chosen, size, pairs)
    return found


def log_posterior(found: Explanation) -> float:
    """The log posterior of the events given the templates, up to a constant."""
    squares = (found.weights * found.residuals**2).sum(dtype=float)
    return float(_log_priors(found, found.events).sum() - squares / 2)


def _reach(found: Explanation) -> int:
    """How many samples an event may move in one revision."""
    return min(max(found.core, found.rules.spacing), found.frame)


def _far_apart(starts: np.ndarray, gap: int) -> np.ndarray:
    """Mark as many of some sorted ``starts`` as can be at least ``gap`` apart."""
    is_taken = np.zeros(len(starts), bool)
    last = -gap
    for i, start in enumerate(starts.tolist()):
        if start - last >= gap:
            is_taken[i] = True
            last = start
    return is_taken


def _replaced(found: Explanation, chosen: np.ndarray, size: int, pairs: int) -> Explanation:
    """Replace each of the ``chosen`` events, which lie far apart, by anything that is better.

    ``size`` and ``pairs`` are as for ``_revised``.
    """
    events = found.events
    reach = _reach(found)
    old = []
    is_out = np.zeros(len(events.starts), bool)
    for step in range(size):
        following = (chosen + step).clip(max=len(is_out) - 1)
        is_near = events.starts[following] - events.starts[chosen] <= 3 * reach // 2
        is_near &= following == chosen + step
        is_out[following[is_near]] = True
        part = events.only(np.where(is_near, following, chosen))
        old.append(part._replace(amplitudes=part.amplitudes * is_near))

    firsts = (old[0].starts + np.max([part.starts for part in old], 0)) // 2 - reach
    stretches = windows(found.residuals, firsts, 2 * reach + found.span)
    stretches += _drawn(found, firsts, old, stretches.shape[2])
    terms = _terms(found, stretches, firsts, _free_starts(found, events.only(~is_out)))
    new = _best_choice(found, terms, firsts, pairs)
    is_better = _gain(found, stretches, firsts, new) > _gain(found, stretches, firsts, old)
    kept = [part.only((part.amplitudes != 0) & is_better) for part in new]
    kept += [part.only((part.amplitudes != 0) & ~is_better) for part in old]
    return found.replace(events=events.only(~is_out).joined(*kept))


def _free_starts(found: Explanation, others: Events) -> np.ndarray:
    """(samples,): where a frame may start, with its centre inside and ``others`` far enough."""
    is_free = np.roll(found.signal.is_inside, -(found.frame // 2))
    distance = max(found.rules.spacing, 1)
    is_free[(others.starts[:, None] + np.arange(1 - distance, distance)).clip(0)] = False
    return is_free


def _terms(
    found: Explanation, stretches: np.ndarray, firsts: np.ndarray, is_free: np.ndarray
) -> Terms:
    """The terms of one more event in some ``stretches`` of residuals, which start at ``firsts``."""
    weights = windows(found.weights, firsts, stretches.shape[2])
    pull = correlated(stretches * weights, found.shapes)
    precision = correlated(weights, found.shapes**2).clip(0)
    return Terms(pull, precision, windows(is_free, firsts, pull.shape[2])[:, None])


def _scored(found: Explanation, terms: Terms) -> tuple[np.ndarray, np.ndarray]:
    """The log odds of one more event of each template at each place, and its best amplitude."""
    pull, precision, is_allowed = terms
    log_odds = found.log_odds[:, None].astype(np.float32)
    if not found.rules.amplitudes:
        return np.where(is_allowed, pull - precision / 2 + log_odds, NEVER), np.ones_like(pull)
    is_signed = found.rules.amplitudes == "signed"
    size = np.abs(pull) if is_signed else pull
    prior = found.spreads[:, None].astype(np.float32) ** -2
    total = precision + prior
    size = size + prior
    amplitudes = np.maximum(size / total, found.floors[:, None].astype(np.float32))
    scores = amplitudes * (size - total * amplitudes / 2) - np.log(total / prior) / 2
    scores += log_odds - prior / 2
    return np.where(is_allowed, scores, NEVER), np.copysign(amplitudes, pull if is_signed else 1)


def _best_choice(found: Explanation, terms: Terms, firsts: np.ndarray, pairs: int) -> list[Events]:
    """The best event or two for each window. One with an amplitude of 0 stands for none.

    ``pairs`` is how many choices are tried for the first of two: peaks of the score come first.
    """
    scores, amplitudes = (array.reshape(len(firsts), -1) for array in _scored(found, terms))
    rows = np.arange(len(firsts))
    places = terms.pull.shape[2]

    def events_at(choices: np.ndarray, sizes: np.ndarray) -> Events:
        return Events(firsts + choices % places, choices // places, sizes.astype(float))

    best = scores.argmax(1)
    best_score = scores[rows, best].clip(0)
    choices = np.stack([best, best])
    sizes = np.stack([amplitudes[rows, best] * (best_score > 0), 0 * best_score])
    if pairs:
        is_peak = (scores == scipy.ndimage.maximum_filter1d(scores, 3)) & (scores > 0)
        overlaps = _overlaps(found, places)
        for first in np.lexsort((-scores, ~is_peak))[:, :pairs].T:
            score, second, pair = _best_pair(found, terms, overlaps, first)
            is_better = score > best_score
            best_score = np.maximum(score, best_score)
            choices = np.where(is_better, [first, second], choices)
            sizes = np.where(is_better, pair, sizes)
    return [events_at(*part) for part in zip(choices, sizes, strict=True)]


def _overlaps(found: Explanation, places: int) -> np.ndarray:
    """(templates, places, templates, places): the cosine between every two events in a window."""
    units = found.shapes / np.sqrt(found.energies + 1e-30)[:, None, None]
    by_lag = correlated(np.pad(units, [(0, 0), (0, 0), (places - 1, places - 1)]), units)
    view = np.lib.stride_tricks.sliding_window_view(by_lag, places, 2)
    return view[:, :, ::-1].swapaxes(1, 2)


def _best_pair(
    found: Explanation, terms: Terms, overlaps: np.ndarray, first: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Complete a pair in each window, given the flat (template, place) index of its ``first``.

    Returns:
        Each pair's log odds, the flat index of its second event, and (2, windows) of amplitudes.
    """
    pull, precision, is_allowed = terms
    rows = np.arange(len(first))
    kind, place = np.divmod(first, pull.shape[2])
    is_allowed = np.broadcast_to(is_allowed, pull.shape)
    own_pull, own_precision = (a[rows, kind, place][:, None, None] for a in (pull, precision))
    shared = overlaps[kind, place] * np.sqrt(own_precision * precision)
    one = two = np.ones_like(pull)
    scores = found.log_odds[kind, None, None] + found.log_odds[:, None]
    scores = scores.astype(np.float32)
    if found.rules.amplitudes:
        own_sign = sign = np.float32(1)
        if found.rules.amplitudes == "signed":
            own_sign = np.sign(own_pull)
            sign = np.sign(pull - shared * own_pull / (own_precision + 1e-9))
        prior = found.spreads[:, None].astype(np.float32) ** -2
        floors = found.floors[:, None].astype(np.float32)
        own_prior = prior[kind, None]
        own_pull, pull = own_pull + own_sign * own_prior, pull + sign * prior
        own_precision, precision = own_precision + own_prior, precision + prior
        determinant = np.maximum(own_precision * precision - shared**2, own_prior * prior)
        one = (own_pull * precision - shared * pull) / determinant
        one = own_sign * np.maximum(own_sign * one, floors[kind, None])
        two = sign * np.maximum(sign * (pull - shared * one) / precision, floors)
        scores = scores - (own_prior + prior + np.log(determinant / own_prior / prior)) / 2
    scores = scores + one * (own_pull - own_precision * one / 2 - shared * two)
    scores += two * (pull - precision * two / 2)
    is_apart = np.abs(np.arange(pull.shape[2]) - place[:, None]) >= max(found.rules.spacing, 1)
    is_allowed = is_allowed & (is_allowed[rows, kind, place][:, None] & is_apart)[:, None]
    scores = np.where(is_allowed, scores, NEVER).reshape(len(first), -1)
    second = scores.argmax(1)
    sizes = np.stack([size.reshape(len(first), -1)[rows, second] for size in (one, two)])
    return scores[rows, second], second, sizes


def _drawn(found: Explanation, firsts: np.ndarray, parts: list[Events], length: int) -> np.ndarray:
    """(windows, channels, length): the sum of one event from each of ``parts`` in each window."""
    padded = np.pad(found.shapes, [(0, 0), (0, 0), (length, length)])
    view = np.lib.stride_tricks.sliding_window_view(padded, length, 2)
    total = np.zeros((len(firsts), padded.shape[1], length), np.float32)
    for starts, kinds, amplitudes in parts:
        total += view[kinds, :, length + firsts - starts] * amplitudes[:, None, None].astype("f4")
    return total


def _gain(
    found: Explanation, stretches: np.ndarray, firsts: np.ndarray, parts: list[Events]
) -> np.ndarray:
    """The log odds of explaining each of ``stretches`` by its event from each of ``parts``."""
    made = _drawn(found, firsts, parts, stretches.shape[2])
    weights = windows(found.weights, firsts, stretches.shape[2])
    gain = np.einsum("wcs,wcs->w", weights * made, stretches - made / 2).astype(float)
    return gain + sum(_log_priors(found, part) for part in parts)


def _log_priors(found: Explanation, events: Events) -> np.ndarray:
    """What each event adds to the log prior, with its amplitude roughly integrated out."""
    _, kinds, amplitudes = events
    log_priors = found.log_odds[kinds]
    if found.rules.amplitudes:
        variances = found.spreads[kinds] ** 2
        log_priors = log_priors - (np.abs(amplitudes) - 1) ** 2 / variances / 2
        log_priors -= np.log1p(found.energies[kinds] * variances) / 2
    return np.where(amplitudes != 0, log_priors, 0)
