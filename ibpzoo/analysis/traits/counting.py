"""How many traits some correlations hold, and how many facets.

The number of factors that are beyond chance grows with the rows, as traits have facets and items
come in near copies. So the count follows the field's rules for a solution that can be interpreted,
and then the steepest drop in the factors' strengths.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from ibpzoo.analysis.loadings import Rotated
from ibpzoo.analysis.traits.extraction import count_of_pairs, extracted, residual_size
from ibpzoo.analysis.traits.rotation import oblimin, unbiased

EXTRACTION_STEPS = 60
"""How many steps fit each number of factors, starting from the principal axes."""

MARGIN = 1.3
"""A factor is beyond chance if it is this many times as strong as noise could make one."""

MARKERS = (3, 0.2), (2, 0.5)
"""A factor is defined if it is the main loading of so many columns, each of at least this size."""

MOST_CORRELATION = 0.75
"""Two factors that correlate more than this are one."""

STEEP = 2.0
"""A drop is steep if the last factor kept is this many times as strong as the next would be."""

MARKED = 1.5, 0.02
"""A drop by the first number also counts, after a factor with this share of the variance."""

FACETS_EACH = 3
"""Broader factors are the traits if each has this many facets, and their drop is by as much."""


class Levels(NamedTuple):
    """A table's traits, and its facets or None, each in order of the variance that it explains."""

    traits: Rotated
    facets: Rotated | None


def levels_of(root: np.ndarray, rows: int, owners: np.ndarray, most: int = 64) -> Levels:
    """Choose the numbers of traits and of facets, and extract and rotate both.

    The facets are the most factors that can be interpreted. They are the traits too if they end in
    a steep drop, unless they fall into a few broad groups. Otherwise the traits end at the steepest
    drop.

    Args:
        root: (rank, pixels), strongest first. Its transpose times itself holds the correlations.
        rows: how many rows they were learned from.
        owners: the table's column that each pixel belongs to.
        most: the most traits, and facets, that there may be.
    """
    unrotated, strengths = _beyond_chance(root, rows, owners, most)

    @functools.cache
    def rotated(count: int) -> Rotated:
        return oblimin(unrotated[count])

    def is_clear(count: int) -> bool:
        return _is_interpretable(rotated(count), owners)

    def final(count: int) -> Rotated:
        if not count:
            return Rotated(root[:0], np.zeros((0, 0)))
        return unbiased(unrotated[count], rotated(count), rows).arranged()

    finest = next(filter(is_clear, sorted(unrotated, reverse=True)), 0)
    # The first factor's drop is always steep where traits correlate, so it does not compete.
    drops = {count: strengths[count] / strengths[count + 1] for count in range(2, finest + 1)}

    def steepest(most: int) -> int:
        counts = sorted(range(2, most + 1), key=lambda count: -drops[count])
        return next(filter(is_clear, counts), finest)

    count = steepest(finest // FACETS_EACH)
    if count == finest or drops[count] < FACETS_EACH:
        is_large = strengths.get(finest, 0) >= MARKED[1] * root.shape[1]
        is_whole = drops.get(finest, 0) >= (MARKED[0] if is_large else STEEP)
        count = finest if is_whole else steepest(finest)
    return Levels(final(count), None if count == finest else final(finest))


def _beyond_chance(
    root: np.ndarray, rows: int, owners: np.ndarray, most: int
) -> tuple[dict[int, np.ndarray], dict[int, float]]:
    """Extract more and more factors, until the weakest could be noise or there are ``most``.

    Returns:
        By the number of factors: their unrotated loadings, and the last one's strength. That is
        the root of what it takes off the squared residual correlations, which is about its
        eigenvalue unless it has only a column or two. The first number too many has a strength too.
    """
    pixels = root.shape[1]
    unrotated = {}
    strengths = {}
    pairs = count_of_pairs(owners)
    left = pairs * float(residual_size(root, root[:0], owners)) ** 2
    most = min(most, len(root), pixels // 2)
    for count in range(1, most + 2):
        loadings = extracted(root, root[:count], EXTRACTION_STEPS, owners)
        before, left = left, pairs * float(residual_size(root, loadings, owners)) ** 2
        weakest = math.sqrt(max(before - left, 0))
        uniqueness = max(1 - (loadings**2).sum() / pixels, 0.01)
        chance = uniqueness * ((1 + math.sqrt(pixels / rows)) ** 2 - 1)
        strengths[count] = max(weakest, chance / 2)
        if weakest < MARGIN * chance or count > most:
            break
        unrotated[count] = loadings
    return unrotated, strengths


def _is_interpretable(factors: Rotated, owners: np.ndarray) -> bool:
    """Whether every factor has columns of its own, and none is nearly another."""
    sizes = np.abs(factors.loadings)
    identity = np.eye(len(sizes))
    by_column = np.zeros((owners[-1] + 1, len(sizes)))
    np.maximum.at(by_column, owners, (sizes * identity[sizes.argmax(0)].T).T)
    is_defined = np.any([(by_column >= least).sum(0) >= count for count, least in MARKERS], 0)
    return bool(
        is_defined.all() and np.abs(factors.correlations - identity).max() <= MOST_CORRELATION
    )
