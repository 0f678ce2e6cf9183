"""What the training data shows of each column's values, for judging imputations and new rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from jax.sharding import Mesh

from ibpzoo.data.screening import dense_rows, least_and_greatest, pooled_tally, sample_rows
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.models.columns import extremes
from ibpzoo.models.columns.extremes import Tally
from ibpzoo.models.model import Model
from ibpzoo.system.errors import InputError

PILE = 0.02
"""A column has a bound where at least this share of its cells, and 5, hold its extreme value."""

NEVER_NEGATIVE = 20
"""A column of this many values has a floor of 0 if none is negative."""

WIDE_MARGIN = 10
"""Where a column is too short to say more, a new value is far out this many ranges beyond it."""

PIXEL_COLUMNS = 32
"""A table of at least this many columns with like ranges is taken to hold pixels."""

LEAST_BYTE = 32
"""Values are taken to be on the scale of 0 to 255 only if they reach at least this."""


class Ranges(NamedTuple):
    """The range of the training data's values, for judging imputations and new rows.

    Each field has an entry for each column of a table, or one for all the pixels of other data.

    Discounted cells are left out.

    Attributes:
        least, greatest: the extreme values, which are NaN in a column that has none.
        floor, ceiling: bounds that the values keep to, or infinity where they show none.
        low_limit, high_limit: a new value beyond these is far out.
        regular: whether the values are roughly symmetric, with no pile of one value.
    """

    least: np.ndarray
    greatest: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    low_limit: np.ndarray
    high_limit: np.ndarray
    regular: np.ndarray

    @property
    def empty(self) -> np.ndarray:
        """Which columns had no value."""
        return np.isnan(self.least)

    def at(self, pixels: np.ndarray) -> Ranges:
        """The ranges with one entry for each of these places in a flat row."""
        return self if len(self.least) == 1 else Ranges(*(field[pixels] for field in self))

    def within_observed(self, x: np.ndarray) -> np.ndarray:
        """The flat rows ``x``, with each value clipped to its column's observed range."""
        return np.fmin(np.fmax(x, self.least), self.greatest)

    def within_bounds(self, x: np.ndarray) -> np.ndarray:
        """The flat rows ``x``, with each value clipped to any floor and ceiling of its column."""
        return x.clip(self.floor, self.ceiling)


def ranges_for(model: Model, values: Any, mesh: Mesh | None = None) -> Ranges:
    """The ranges of the data that a resolved model is fitted to, over every process's rows."""
    X = model.screened(values)
    by_column = model.layout(values.shape[1:]).by_column
    least, greatest = least_and_greatest(X)
    if not by_column:
        least, greatest = np.fmin.reduce(least)[None], np.fmax.reduce(greatest)[None]
    if model.resolved_likelihood.binary:
        shapes = np.tile([-np.inf, np.inf, -np.inf, np.inf, 0], (len(least), 1))
    elif by_column:
        sample = dense_rows(X, sample_rows(X))
        ends = np.array([least, greatest])[: 2 * (len(sample) < X.shape[0])]
        shapes = np.array([_shape(Tally.of(column)) for column in np.r_[sample, ends].T])
    else:
        shapes = np.array([_shape(pooled_tally(X.toarray() if scipy.sparse.issparse(X) else X))])
    floor, ceiling, low_limit, high_limit, regular = shapes.T

    def lowest(values: np.ndarray) -> np.ndarray:
        return np.fmin.reduce(gathered(mesh, values))

    return Ranges(
        *(lowest(least), -lowest(-greatest), lowest(floor), -lowest(-ceiling)),
        *(lowest(low_limit), -lowest(-high_limit), lowest(regular) > 0),
    )


def _shape(tally: Tally) -> tuple[float, float, float, float, bool]:
    """A column's floor, ceiling, low limit and high limit, and whether it is regular."""
    if not len(tally.values):
        return -np.inf, np.inf, -np.inf, np.inf, False
    floor = -_ceiling(tally.mirrored)
    if tally.values[0] >= 0 and tally.counts.sum() >= NEVER_NEGATIVE:
        floor = max(floor, 0)
    limits = -_limit(tally.mirrored), _limit(tally)
    return floor, _ceiling(tally), *limits, extremes.is_regular(tally)


def _ceiling(tally: Tally) -> float:
    """A column's greatest value if its cells pile up at it, and otherwise infinity."""
    top = tally.counts[-1]
    below = tally.counts[-6:-1]
    common = top >= max(5, PILE * tally.counts.sum())
    spike = top >= extremes.LEAST_TIES and top > 2 * below.max(initial=0)
    return float(tally.values[-1]) if common or spike else np.inf


def _limit(tally: Tally) -> float:
    """The bound above which a new value is far out for a column.

    It is at most ``WIDE_MARGIN`` times the column's range above its greatest value.
    """
    span = np.ptp(tally.values) or abs(tally.values[0]) or 1.0
    return float(min(extremes.upper_limits(tally)[-1], tally.values[-1] + WIDE_MARGIN * span))


def check_scale(ranges: Ranges, x: np.ndarray) -> None:
    """Refuse pixels in 0 to 1 for a fit of pixels in 0 to 255, and the other way round.

    ``ranges`` describes the training data, and ``x`` holds the new rows. A single row, or rows of
    whole numbers, may just be dark. So they are not refused for that.
    """
    greatest = ranges.greatest[~ranges.empty]
    is_pixels = len(ranges.least) == 1 or (
        len(greatest) >= PIXEL_COLUMNS and 2 * np.median(greatest) > greatest.max()
    )
    flat = x.reshape(len(x), -1)
    if not is_pixels or not greatest.size or x.shape[1:] == (1,) or np.isnan(flat).all():
        return
    trained = np.nanmin(ranges.least), greatest.max()
    new = np.nanmin(flat), np.nanmax(flat)
    trained_size = np.abs(trained).max()
    size = np.abs(new).max()
    if _is_in_bytes(trained_size, size) and len(x) > 1 and np.nansum(flat % 1) and np.ptp(new):
        remedy = "multiply them by 255"
    elif _is_in_bytes(size, trained_size) and _are_all_beyond(flat, size / 10):
        remedy = "divide them by 255"
    else:
        return
    raise InputError(
        f"These rows run from {new[0]:.3g} to {new[1]:.3g}, but the fit is of values from "
        f"{trained[0]:.3g} to {trained[1]:.3g}. Give them on the fit's scale: {remedy}, if they "
        "are pixels."
    )


def _is_in_bytes(large: float, small: float) -> bool:
    """Whether ``large`` is about 255 times ``small``, as if the same pixels were given as bytes.

    Each is the greatest magnitude in one set of data.
    """
    return bool(large >= LEAST_BYTE and 255 / 2.5 * small < large < 255 * 2.5 * small)


def _are_all_beyond(flat: np.ndarray, bound: float) -> bool:
    """Whether most rows have several values larger in size than ``bound``.

    ``flat`` is (rows, pixels). A stray cell would not give this, but a wrong scale would.
    """
    return bool(np.median((np.abs(flat) > bound).sum(1)) >= extremes.LEAST_TIES)
