"""Which templates the search can do without."""

from __future__ import annotations

import numpy as np

from ibpzoo.discovery.recordings.births import LEAST_EVENTS
from ibpzoo.discovery.recordings.events import Explanation, windows
from ibpzoo.discovery.recordings.noise import STRETCH
from ibpzoo.discovery.recordings.pursuit import QUICK, correlated, log_posterior, pursued
from ibpzoo.discovery.recordings.templates import peaks_of

CLEAR = 2.0
"""A template's usual event must gain this many times what its place costs.

One that barely pays is the tail of the noise, from which any shape can be picked.
"""

MOSTLY = 0.7
"""Two templates always come together if this share of the events of each has one of the other's."""

WEAK = 0.15
"""A template with under this share of another's energy may be a faint wave that goes with it."""

WINDOW = 0.25
"""Such a wave keeps to a window of this share of the usual gap between the stronger events."""

NEAR = 0.42
"""It lies within this share of that gap from one. An early heartbeat, say, is further away."""

EXPLAINED = 0.5
"""A template's usual event has more of its energy in the template than in what that leaves."""


def without_faint(found: Explanation) -> Explanation:
    """Drop the templates that are rare, barely above the noise, or unlike their own events."""
    is_kept = found.counts >= LEAST_EVENTS
    for k in np.flatnonzero(is_kept):
        chosen = np.flatnonzero(found.events.kinds == k)
        starts, _, amplitudes = found.events.only(chosen)
        weights = windows(found.weights, starts, found.span)
        snippets = found.snippets(chosen) * np.sign(amplitudes)[:, None, None].astype(np.float32)
        # Each event is judged by the mean of the others, as it has had a hand in the template.
        others = (len(chosen) * found.shapes[k] - snippets) / (len(chosen) - 1)
        pulls = (weights * snippets * others).sum((1, 2)).clip(0)
        explained = pulls**2 / ((weights * others**2).sum((1, 2)) + 1e-30)
        excess = (weights * snippets**2 - (weights > 0)).sum((1, 2))
        is_like = np.median(explained / np.maximum(excess, explained + 1e-30)) > EXPLAINED
        gains = explained / _noise_along(found, int(k), starts) / 2
        is_kept[k] = is_like and np.median(gains) > -CLEAR * found.log_odds[k]
    return found if is_kept.all() else found.keeping(is_kept)


def _noise_along(found: Explanation, k: int, starts: np.ndarray) -> np.ndarray:
    """The variance of the residuals in the shape of template k, round the events at ``starts``.

    It is 1 where the noise is white. A burst of noise with a spectrum of its own has far more.
    """
    reach = max(2 * found.core, STRETCH // 2)
    length = found.span + 2 * reach
    roots = np.sqrt(windows(found.weights, starts - reach, length))
    stretches = roots * windows(found.residuals, starts - reach, length)
    outputs = correlated(stretches, found.shapes[k, None])[:, 0]
    return np.maximum((outputs**2).mean(1) / (found.energies[k] + 1e-30), 1)


def without_needless(found: Explanation, most_events: float = np.inf) -> Explanation:
    """Try doing without each template, the rarest first, and drop those that do not pay their way.

    Such a template may be a sum of two others, or only a correction to one. Only those with up to
    ``most_events`` are tried.
    """
    waiting = [k for k in np.argsort(found.counts) if found.counts[k] <= most_events]
    while waiting and len(found.templates) > 1:
        k = waiting.pop(0)
        size = found.templates[k].size
        firm = min(size, 2 * found.core * found.templates.shape[1])  # values that are far from 0
        occam = (size + firm * np.log1p(found.counts[k] * found.energies[k] / firm)) / 2
        trial = pursued(found.keeping(np.arange(len(found.templates)) != k), QUICK)
        if log_posterior(trial) > log_posterior(found) - occam:
            found = trial
            waiting = [other - (other > k) for other in waiting]
    return found


def without_companions(found: Explanation) -> tuple[Explanation, int]:
    """Drop each template that only comes with stronger ones, so that they can take it in.

    Returns:
        The new explanation, and the longest lag of any template that was dropped.
    """
    events = found.events
    times = events.starts + peaks_of(found.templates, found.signal.filters)[events.kinds]
    is_kept = np.ones(len(found.templates), bool)
    longest = 0
    for k in np.argsort(found.energies):
        follows = times[events.kinds == k]
        strong = np.sort(times[WEAK * found.energies[events.kinds] > found.energies[k]])
        lags = [_loose_lag(follows, strong)]
        for leader in np.flatnonzero(found.energies > found.energies[k]):
            lags.append(_rigid_lag(follows, times[events.kinds == leader]))
        is_kept[k] = not any(lags)
        longest = max(longest, *lags)
    return found if is_kept.all() else found.keeping(is_kept), longest


def _rigid_lag(follows: np.ndarray, leads: np.ndarray) -> int:
    """The distance at which most of two sorted lists of times pair off, or 0 if they do not."""
    lag, count = _commonest_lag(follows, leads, 2)
    return max(abs(lag), 1) if count >= MOSTLY * max(len(follows), len(leads)) else 0


def _loose_lag(follows: np.ndarray, leads: np.ndarray) -> int:
    """The rough distance from some sorted ``leads`` that faint events keep, or 0 if none."""
    if len(leads) < LEAST_EVENTS:
        return 0
    gap = np.median(np.diff(leads))
    lag, count = _commonest_lag(follows, leads, WINDOW * gap)
    chance = len(follows) * WINDOW
    is_locked = count > max(2 * chance, chance + 3 * np.sqrt(chance * (1 - WINDOW)))
    is_near = abs(lag) < NEAR * gap or count > MOSTLY * len(leads)
    return max(abs(lag), 1) if is_locked and is_near else 0


def _commonest_lag(follows: np.ndarray, leads: np.ndarray, width: float) -> tuple[int, int]:
    """The lag from the nearest of ``leads`` that most ``follows`` share, and how many share it.

    Lags are shared if they lie in one window of this ``width``.
    """
    if not len(follows) or len(leads) < 2:
        return 0, 0
    after = np.searchsorted(leads, follows).clip(1, len(leads) - 1)
    lags = follows - leads[[after - 1, after]]
    lags = np.sort(lags[np.abs(lags).argmin(0), np.arange(len(follows))])
    counts = np.searchsorted(lags, lags + width, "right") - np.arange(len(lags))
    first = counts.argmax()
    return int(lags[first + counts[first] // 2]), int(counts[first])
