"""One column of a mixed table, and the way from its cells to positions among its cuts and back.

A *cell* is a number here. In a column whose levels are not all numbers, it is the level's place.
"""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np

KINDS = "real", "positive", "count", "binary", "ordinal", "categorical"

Level = str | int | float | bool


class Column(NamedTuple):
    """What training settles of a column. All of it is plain data, which a file can hold."""

    name: str | int
    kind: str
    levels: tuple[Level, ...] = ()
    """In order. Only a binary, ordinal or categorical column has any."""
    knots: tuple[float, ...] = ()
    """Otherwise, the number at each cut. One that is repeated has the interval between the two."""
    scores: tuple[float, ...] = ()
    """The normal score of the share of cells below each cut, or in each category."""
    shift: float = 0.0
    """A positive column is linear between its knots in log(x + shift). With 0, it cannot be 0."""
    whole: bool = False
    """Whether a real column's results are rounded, as it held only whole numbers."""

    @property
    def names(self) -> list[Any]:
        """Those of its latent values."""
        several = self.kind == "categorical"
        return [f"{self.name}={level}" for level in self.levels] if several else [self.name]

    @property
    def rising(self) -> list[str]:
        """What each of its latent values makes more likely, or larger."""
        two = self.kind != "categorical" and len(self.levels) == 2 and self.levels != (0, 1)
        return [f"{self.name}={self.levels[1]}"] if two else [*map(str, self.names)]

    @property
    def label(self) -> str:
        """Its name, and the ends of any order that is not that of numbers."""
        worded = self.kind == "ordinal" and isinstance(self.levels[0], str)
        return f"{self.name}" + (f" (from {self.levels[0]} to {self.levels[-1]})" if worded else "")

    @property
    def has_unit(self) -> bool:
        """Whether it has two cuts, which set the latent unit. If not, a noise of 1 sets it."""
        return self.kind != "categorical" and len(self.scores) > 1

    @property
    def cells(self) -> np.ndarray:
        """The cell that stands for each level."""
        numeric = all(isinstance(level, numbers.Real) for level in self.levels)
        return np.array(self.levels if numeric else range(len(self.levels)), float)

    def allows(self, x: np.ndarray) -> np.ndarray:
        """Which cells it can have."""
        if self.levels:
            return np.isin(x, self.cells)
        if self.kind == "count":
            return (x >= 0) & (x == np.floor(x))
        return (x >= 0) & (x + self.shift > 0) if self.kind == "positive" else ~np.isnan(x)

    def positions(self, x: Any, xp: Any = np) -> tuple[Any, Any, Any]:
        """Each cell's position and reach, as in ``Ordered``, and its log |d position / d x|."""
        if self.levels:
            level = (x[..., None] == xp.asarray(self.cells)).argmax(-1)
            top = len(self.levels) - 1
            reach = xp.where(level == 0, -np.inf, xp.where(level == top, np.inf, 1))
            return (
                xp.where(xp.isnan(x) | (top == 0), np.nan, (level - 1).clip(0)),
                reach,
                xp.zeros_like(x),
            )
        knots = xp.asarray(self.knots)
        line = xp.asarray(self._linear(np.array(self.knots), np))
        segment = (xp.searchsorted(knots, x, side="right") - 1).clip(0, len(knots) - 2)
        width = line[segment + 1] - line[segment]

        def position(x: Any) -> Any:
            # Rounding must not move a cell at a knot into a segment that has another slope.
            low = xp.where(x < knots[0], -np.inf, 0)
            high = xp.where(x < knots[-2], 1 - 4e-6, np.inf)
            return segment + ((self._linear(x, xp) - line[segment]) / width).clip(low, high)

        if self.kind == "count":  # the cell is the whole part of a positive number
            some = xp.maximum(x, 1)
            return (
                position(some),
                xp.where(x == 0, -np.inf, xp.log1p(1 / some) / width),
                xp.zeros_like(x),
            )
        tied = (segment > 0) & (knots[segment - 1] == x)
        zero = (x == 0) & (self.shift > 0)
        slope = -xp.log(width) - (self._linear(x, xp) if self.kind == "positive" else 0)
        reach = xp.where(zero, -np.inf, 1.0 * tied)
        return position(x) - tied, reach, xp.where(tied | zero | xp.isnan(x), 0, slope)

    def values(self, latent: Any, cuts: Any, xp: Any = np) -> Any:
        """The cells that an ordered column's latent values give, under these cuts."""
        cuts = cuts[: len(self.scores)]
        passed = (latent[..., None] > cuts).sum(-1)
        if self.levels:
            return xp.asarray(self.cells)[passed]
        knots = xp.asarray(self.knots)
        line = xp.asarray(self._linear(np.array(self.knots), np))
        low = (passed - 1).clip(0, len(cuts) - 2)
        value = line[low] + (latent - cuts[low]) / (cuts[low + 1] - cuts[low]) * (
            line[low + 1] - line[low]
        )
        if self.kind != "real":  # a far tail is cut off where it would overflow
            value = xp.exp(value.clip(line[0] - 30, line[-1] + 10)) - self.shift
        if self.kind == "count":
            return xp.floor(value)
        value = xp.where(knots[low] == knots[low + 1], knots[low], value)
        return xp.where(passed == 0, 0, value.clip(0)) if self.shift else value

    def _linear(self, x: Any, xp: Any) -> Any:
        return x if self.kind == "real" else xp.log(x + self.shift)


def spans(table: tuple[Column, ...]) -> list[tuple[Column, slice]]:
    """Each column, with the places of its latent values."""
    ends = np.cumsum([len(column.names) for column in table]).tolist()
    return [(own, slice(end - len(own.names), end)) for own, end in zip(table, ends, strict=True)]
