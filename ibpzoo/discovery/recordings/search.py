"""One chain's search for a recording's templates and events."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy
from threadpoolctl import threadpool_limits

from ibpzoo.discovery.recordings import clusters, pruning
from ibpzoo.discovery.recordings.births import with_births
from ibpzoo.discovery.recordings.events import Explanation, Rules, Signal
from ibpzoo.discovery.recordings.pursuit import QUICK, THOROUGH, pursued
from ibpzoo.discovery.recordings.templates import refitted, reframed, supports_of

MOST_ROUNDS = 24
"""The most rounds of births, splits and merges."""

PATIENCE = 2
"""The search ends after this many rounds that find no more templates than it has had."""

ROUNDS_APART = 3
"""Events do not overlap until the end of this many rounds."""

RARE = 0.25
"""Until the end, the search tries to drop only templates with this share of the most events."""

LEAST_WIDTH = 6
"""No event is taken to be shorter than this many samples."""

Adaptation = Callable[[Explanation, int], Explanation]
"""Fits an explanation's frame, and perhaps more, to its events. It is also given the longest lag at
which a template was found to accompany another."""


def centred(found: Explanation, lag: int = 0) -> Explanation:
    """The ``Adaptation`` that keeps the frame's length, and slides each template to fit it."""
    return reframed(found, supports_of(found, found.frame // 4), found.frame)


# The products are small, so more threads would only spin.
@threadpool_limits.wrap(limits=1, user_api="blas")
def searched(
    found: Explanation,
    rng: np.random.Generator,
    adapted: Adaptation = centred,
    final: Rules | None = None,
) -> Explanation:
    """Find the templates that recur in a signal, and their events, starting from ``found``.

    Events may not overlap in the first rounds, or the first template would be used twice over to
    mimic the others.

    Args:
        adapted: fits the frame to the events after each round.
        final: any stricter rules, which the events must obey only in the end.
    """
    width = width_of(found.signal, found.frame)
    rules = found.rules
    found = found.replace(
        rules=rules._replace(spacing=rules.spacing or min(2 * width, found.frame))
    )
    most = idle = 0
    for number in range(MOST_ROUNDS):
        # A rare kind of event may be longer or shorter than the usual one.
        found = _settled(with_births(found, width * 2 ** (number % 3), rng))
        found = refitted(pursued(found, QUICK))
        found, lag = pruning.without_companions(_split(clusters.with_merges(found)))
        if number == ROUNDS_APART - 1:
            found = found.replace(rules=rules)
        if number >= ROUNDS_APART - 1:
            found = _settled(adapted(refitted(found), lag), QUICK)
            found = pruning.without_needless(found, RARE * found.counts.max(initial=0))
            idle = 0 if len(found.templates) > most else idle + 1
            most = max(most, len(found.templates))
        if idle >= PATIENCE:
            break
    found = pruning.without_companions(_split(_settled(found, QUICK)))[0]
    if (fewer := pruning.without_needless(found)) is not found:
        # Amplitudes let one template stand in for another that differs from it only in size.
        found = _split(refitted(fewer))
    if final and not final.amplitudes:
        ones = np.ones(len(found.events.starts))
        found = found.replace(rules=final, events=found.events._replace(amplitudes=ones))
    return _settled(_settled(found, THOROUGH), THOROUGH)


def width_of(signal: Signal, most: int) -> int:
    """About how many samples a signal's events last, from how long its energy stays high."""
    envelope = np.sqrt((signal.x**2).sum(0))
    seen = signal.seen.any(0)
    envelope = seen * (envelope - envelope[seen].sum() / signal.size)
    covariances = scipy.signal.correlate(envelope, envelope, method="fft")[len(envelope) :][:most]
    if len(covariances) < LEAST_WIDTH:
        return max(most, 1)
    is_low = covariances < covariances[:4].max() / 4
    return int(np.clip(2 * (is_low.argmax() if is_low.any() else most), LEAST_WIDTH, most))


def _settled(found: Explanation, pairs: int = 0) -> Explanation:
    """Refit the templates, look for their events everywhere, and drop those that are faint."""
    if not len(found.templates):
        return found
    found = pursued(refitted(found).reweighted(), pairs)
    return pruning.without_faint(refitted(found))


def _split(found: Explanation) -> Explanation:
    """Split templates for as long as that leaves more of them, once any copies are merged."""
    while len((split := clusters.with_splits(found)).templates) > (before := len(found.templates)):
        found = clusters.with_merges(_settled(split))
        if len(found.templates) <= before:
            break
    return found
