"""What one column's values say by themselves: where they end, and which of them are codes.

A value that is far out is only a suspect. ``screening`` asks the other columns about it.
"""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

GAP = 1.5
"""A value is far out if its step from the one before is this many times that one's distance from
the median. Both are measured in logarithms, so that a skewed column's long tail is not far out."""

SMALL_SAMPLE = 20
"""With n values the step must be 1 + SMALL_SAMPLE / n times longer, as few values leave gaps."""

LEAST_VALUES = 6
"""With fewer values than this, besides any that fills most of the column, nothing is far out."""

MOST_BEYOND = 0.25
"""At most this share of a column's values can be far out on one side."""

TRIMMED = 0.02
"""The logarithms are of the distance from the opposite end of the column, less this share."""

LEAST_TIES = 3
"""A value in this many cells did not recur by chance."""

SHORT_SCALE = 20
"""Whole numbers within this of each other are answers on a scale."""

CODE_FACTOR = 4
"""A code is this many times its column's largest value. A nearer one may be a top code."""

SPIKE = 5
"""A code among a column's ordinary values is this many times as common as its neighbours."""

LOPSIDED = 2.0
"""A column is skewed if one of its tails is this many times as long as the other."""

_CODE = re.compile(r"9+[5-9]?|7+|8+|9+\.9+")
"""The usual codes, less any minus sign. Small negative whole numbers are codes too."""


class Tally(NamedTuple):
    """A column's different values in rising order, and how many cells hold each."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, zeros: int = 0) -> Tally:
        """Count the values of ``cells`` other than NaN, and ``zeros`` more 0s that are unstored."""
        known = cells[~np.isnan(cells)].astype(np.float64)
        values, counts = np.unique(np.r_[known, [0.0] * (zeros > 0)], return_counts=True)
        return cls(values, counts + (values == 0) * max(zeros - 1, 0))

    @property
    def mirrored(self) -> Tally:
        """The tally of the values' negatives, whose upper end is this one's lower end."""
        return Tally(-self.values[::-1], self.counts[::-1])

    @property
    def is_continuous(self) -> bool:
        """Whether most values are in a single cell, so that a tie is remarkable."""
        return len(self.values) > SHORT_SCALE and np.median(self.counts).item() == 1

    def only(self, chosen: np.ndarray) -> Tally:
        """The tally of the values that a boolean array marks."""
        return Tally(self.values[chosen], self.counts[chosen])

    def quantiles(self, *shares: float) -> np.ndarray:
        """The values that have these shares of the cells below them."""
        cumulative = self.counts.cumsum()
        return self.values[np.searchsorted(cumulative, np.multiply(shares, cumulative[-1]))]


def upper_limits(tally: Tally) -> np.ndarray:
    """The upper bounds beyond which a column's values are far out, in rising order.

    There is one for each wide gap between the larger values, and a last one that no value passes.
    That is infinite if there are too few values to say.
    """
    values, counts = tally
    if len(values) < 2:
        return np.array([np.inf])
    # In a column that is mostly one value, such as 0, the others are judged among themselves.
    usual = values[counts.argmax()] if 2 * counts.max() > counts.sum() else np.nan
    others = tally.only(values != usual)
    within = others.counts.cumsum()
    lower_quartile, median = others.quantiles(MOST_BEYOND, 0.5)

    # The opposite end may have far values of its own, so it is brought in to near the quartile.
    upper_quartile = tally.quantiles(1 - MOST_BEYOND)[0]
    width = max(upper_quartile - lower_quartile, median - lower_quartile, abs(median - usual))
    width = width or np.abs(np.delete(values, np.searchsorted(values, median)) - median).min()
    origin = max(tally.quantiles(TRIMMED)[0], min(lower_quartile, upper_quartile) - 2 * width)
    origin = min(origin, median - width / 2)

    judged = (within >= LEAST_VALUES) & (within >= (1 - MOST_BEYOND) * within[-1])
    heights = np.fmax(others.values[judged], usual) - origin
    reach = np.log(heights / (median - origin)).clip(np.log(2 if np.isnan(usual) else 4))
    limits = origin + heights * np.exp(GAP * (1 + SMALL_SAMPLE / within[judged]) * reach)
    following = np.r_[others.values[1:], np.inf][judged]
    return limits[following > limits] if judged.any() else np.array([np.inf])


def limits(tally: Tally) -> tuple[float, float]:
    """The lower and upper bounds of a column's bulk, outside which a value is far out."""
    return -upper_limits(tally.mirrored)[0], upper_limits(tally)[0]


def codes(tally: Tally) -> np.ndarray:
    """A column's values that stand for a missing answer, such as -99, or 9 on a scale of 1 to 5.

    Such a value is spelled like a code, and also stands apart from its column's other values or is
    far more common than its neighbours.
    """
    values, counts = tally
    near_ends = (np.arange(len(values)) < 8) | (np.arange(len(values)) >= len(values) - 8)
    spelled = np.zeros(len(values), bool)
    for i in np.flatnonzero(near_ends | ((values < -9) & (counts >= LEAST_TIES))):
        small = values[i] in range(-9, 0)
        spelled[i] = small or _CODE.fullmatch(f"{abs(values[i]):.12g}") is not None
    spelled &= ((counts >= LEAST_TIES) | (np.abs(values) > 9)) & (2 * counts < counts.sum())
    if not spelled.any() or (~spelled).sum() < 2:
        return values[:0]

    is_code = np.zeros(len(values), bool)
    first, last = np.flatnonzero(~spelled)[[0, -1]]
    while first > 0 and not _is_low_code(tally, first, last):
        first -= 1
    while last + 1 < len(values) and not _is_high_code(tally, first, last):
        last += 1
    is_code[:first] = is_code[last + 1 :] = True
    for at in map(int, np.flatnonzero(spelled & (values < -9) & ~is_code)):
        neighbours = np.delete(counts[max(at - 3, 0) : at + 4], min(at, 3))
        is_code[at] = counts[at] >= SPIKE * np.median(neighbours) or (
            counts[at] >= LEAST_TIES and (counts > 1).sum() == 1 and tally.is_continuous
        )
    return values[is_code]


def is_regular(tally: Tally) -> bool:
    """Whether a column is roughly symmetric and has no pile of one value, as Gaussian data is."""
    if len(tally.values) < 2 or 4 * tally.counts.max() > tally.counts.sum():
        return False
    low, median, high = tally.quantiles(0.05, 0.5, 0.95)
    return bool(max(high - median, median - low) <= LOPSIDED * min(high - median, median - low))


def _is_low_code(tally: Tally, first: int, last: int) -> bool:
    """Whether the value just below a column's ordinary values is a missing-value code.

    The ordinary values are those at the positions ``first`` to ``last`` of the tally, inclusive.
    """
    ordinary = tally.values[first : last + 1]
    value = tally.values[first - 1]
    step = ordinary[0] - value
    spacing = np.median(np.diff(ordinary[:10]))
    only_negative = ordinary[0] >= 0 and step > 1.5 * spacing
    return bool(value < 0 and (only_negative or step >= max(np.ptp(ordinary), 3)))


def _is_high_code(tally: Tally, first: int, last: int) -> bool:
    """Whether the value just above a column's ordinary values is a missing-value code.

    The ordinary values are those at the positions ``first`` to ``last`` of the tally, inclusive.
    """
    ordinary = tally.values[first : last + 1]
    counts = tally.counts[first : last + 1]
    value = tally.values[last + 1]
    if value < 0 or value - ordinary[-1] < max(np.ptp(ordinary), 3):
        return False
    if value > 9 and value >= CODE_FACTOR * ordinary[-1]:
        return True
    # Counts thin out towards their largest value, and then may jump. A scale does not thin out.
    scale = np.ptp(ordinary) <= SHORT_SCALE and not (ordinary % 1).any()
    tied = tally.counts[last + 1] >= LEAST_TIES
    return bool(
        tied and (counts[-1] >= LEAST_TIES if scale else is_regular(Tally(ordinary, counts)))
    )
