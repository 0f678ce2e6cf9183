"""Which events are of one kind. Two kinds differ only if a gap lies between their events.

Real events vary along a continuum, in size, in shape and in where they fall between two samples.
A model of fixed shapes gains by cutting that up without end, so its gain cannot be the test.
"""

from __future__ import annotations

import itertools

import numpy as np

from ibpzoo.discovery.recordings.events import Events, Explanation
from ibpzoo.discovery.recordings.pursuit import correlated
from ibpzoo.discovery.recordings.templates import obeying

APART = 2.1
"""Two groups are apart if their centres differ by this many times the sum of their deviations.

The halves of a normal distribution have 1.3, and those of a uniform one 1.7.
"""

CHANCE = 3.0
"""A split needs ``APART``, and this much more over the root of the smaller group's size."""

LEAST_GROUP = 6
"""A split leaves at least this many events on each side."""

MOST_EVENTS = 400
"""The directions of a split are found from at most this many events."""

DIRECTIONS = 3
"""How many principal directions are tried for a split, besides the amplitude."""

UNLIKE = 0.85
"""Templates whose cosine is below this at every shift are never merged."""


def with_splits(found: Explanation) -> Explanation:
    """Split in two each template whose events form clusters, in amplitude or in shape."""
    kinds = found.events.kinds.copy()
    templates = list(found.templates)
    for k in np.flatnonzero(found.counts >= 2 * LEAST_GROUP):
        chosen = np.flatnonzero(found.events.kinds == k)
        points = _points(found, chosen, found.events.starts[chosen])
        trials = [_split(points, points @ found.shapes[k].ravel())]
        shapes = _shapes_of(points, np.sqrt(found.energies[k]))
        centred = (shapes - shapes.mean(0))[:: max(len(points) // MOST_EVENTS, 1)]
        # Each event counts alike, or the directions would be those of a few overlaps.
        centred = _shapes_of(centred, 1)
        principal = np.linalg.eigh(centred @ centred.T)[1][:, -DIRECTIONS:].T @ centred
        trials += [_split(group, group @ axis) for axis in principal for group in (points, shapes)]
        margin, is_moved = max(trials, key=lambda trial: trial[0])
        if margin > 0 and len(templates) < found.rules.most_templates:
            kinds[chosen[is_moved]] = len(templates)
            templates.append(templates[k])
    if len(templates) == len(found.templates):
        return found
    return found.replace(templates=np.array(templates), events=found.events._replace(kinds=kinds))


def with_merges(found: Explanation) -> Explanation:
    """Merge the pairs of templates that have no gap between their events, at their best shift."""
    if len(found.templates) < 2:
        return found
    reach = found.span // 2
    units = found.shapes / np.sqrt(found.energies + 1e-30)[:, None, None]
    cosines = correlated(np.pad(units, [(0, 0), (0, 0), (reach, reach)]), units)
    likeness = np.abs(cosines) if found.rules.amplitudes == "signed" else cosines
    pairs = itertools.combinations(np.argsort(-found.counts, kind="stable"), 2)
    starts, kinds, amplitudes = (array.copy() for array in found.events)
    is_kept = np.ones(len(units), bool)
    for common, rare in sorted(pairs, key=lambda pair: -likeness[pair].max()):
        lag = likeness[rare, common].argmax()
        if likeness[rare, common, lag] < UNLIKE or not (is_kept[common] and is_kept[rare]):
            continue
        sign = np.sign(cosines[rare, common, lag])
        of_common, of_rare = (np.flatnonzero(found.events.kinds == k) for k in (common, rare))
        moved = found.events.starts[of_rare] + lag - reach
        first = _points(found, of_common, found.events.starts[of_common])
        second = sign * _points(found, of_rare, moved)
        if min(len(first), len(second)) < 2 or not _are_apart(first, second):
            starts[of_rare] = moved
            kinds[of_rare] = common
            if found.rules.amplitudes:
                ratio = np.sqrt(found.energies[rare] / found.energies[common])
                amplitudes[of_rare] *= sign * ratio
            is_kept[rare] = False
    events = Events(starts, kinds, amplitudes).joined()
    return found if is_kept.all() else obeying(found.replace(events=events).keeping(is_kept))


def _are_apart(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether a gap lies between two groups of events, as they are or in their shapes alone."""
    size = np.median(np.linalg.norm(first, axis=1))
    shapes = _shapes_of(first, size), _shapes_of(second, size)
    return any(_separation(*_projected(*groups)) > APART for groups in ((first, second), shapes))


def _shapes_of(points: np.ndarray, size: float) -> np.ndarray:
    """Some events, (events, values), each scaled to have the length ``size``."""
    return size * points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-30)


def _points(found: Explanation, chosen: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """(events, values): the ``chosen`` events without the others, in frames at ``starts``."""
    shifts = starts - found.events.starts[chosen]
    margin = int(np.abs(shifts).max(initial=0))
    first = margin + int(shifts[0]) if len(shifts) else 0
    snippets = found.snippets(chosen, margin)[..., first : first + found.span]
    signs = np.sign(found.events.amplitudes[chosen]).astype(np.float32)
    return signs[:, None] * snippets.reshape(len(chosen), found.shapes[0].size)


def _split(points: np.ndarray, values: np.ndarray) -> tuple[float, np.ndarray]:
    """Cut some events in two at the clearest gap in their ``values`` along one direction.

    Returns:
        By how much the groups are further apart than a split needs, and a mask of the smaller.
    """
    ordered = np.sort(values.astype(float) - values.mean())
    below = np.arange(1, len(ordered))
    above = len(ordered) - below
    sums, squares = ordered.cumsum(), (ordered**2).cumsum()
    low, high = sums[:-1] / below, (sums[-1] - sums[:-1]) / above
    deviations = np.sqrt((squares[:-1] / below - low**2).clip(0))
    deviations += np.sqrt(((squares[-1] - squares[:-1]) / above - high**2).clip(0))
    smaller = np.minimum(below, above)
    margins = (high - low) / (deviations + 1e-30) - CHANCE / np.sqrt(smaller)
    cut = np.where(smaller >= LEAST_GROUP, margins, -np.inf).argmax()
    is_moved = values - values.mean() > ordered[cut : cut + 2].mean()
    for _ in range(2):
        if min(is_moved.sum(), (~is_moved).sum()) < LEAST_GROUP:
            return -1.0, is_moved
        first, second = _projected(points[~is_moved], points[is_moved])
        margin = _separation(first, second) - APART - CHANCE / np.sqrt(min(len(first), len(second)))
        middle = (np.median(first) + np.median(second)) / 2
        sides = np.empty(len(points))
        sides[~is_moved], sides[is_moved] = first, second
        is_moved = sides > middle
    return margin, is_moved ^ (is_moved.mean() > 0.5)


def _projected(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Project two groups of points onto the line between their means, with the second higher.

    Each point is left out of its own group's mean. In many dimensions any two groups would
    otherwise seem far apart.
    """

    def along(group: np.ndarray, other_mean: np.ndarray) -> np.ndarray:
        own_means = (group.sum(0) - group) / (len(group) - 1)
        lines = own_means - other_mean
        distances = ((group - (own_means + other_mean) / 2) * lines).sum(1)
        return distances / (np.linalg.norm(lines, axis=1) + 1e-30)

    return -along(first, second.mean(0)), along(second, first.mean(0))


def _separation(first: np.ndarray, second: np.ndarray) -> float:
    """The distance between two groups' medians, over the sum of their robust deviations."""
    deviations = [np.ptp(np.quantile(group, [0.1, 0.9])) / 2.56 for group in (first, second)]
    return float((np.median(second) - np.median(first)) / np.maximum(deviations, 1).sum())
