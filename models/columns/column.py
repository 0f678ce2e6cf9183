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
    """One column of a mixed table: its kind, and its levels or knots, as training settled them.

    All of it is plain data, which a file can hold.

    Attributes:
        name: the column's name in the user's table.
        kind: one of ``KINDS``.
        levels: its possible values, in order. Only a binary, ordinal or categorical column has any.
        knots: in a real, positive or count column, the number at each cut point. A number that is
            repeated stands for the whole interval between its two cuts.
        scores: the normal score of the share of cells below each cut, or in each category.
        shift: a positive column is linear between its knots in log(x + shift). With a shift of 0,
            its cells cannot be 0.
        whole: whether a real column's results are rounded, as it held only whole numbers.
        role: its part in the table's quadratic terms, which ``bends`` describes, or "" for none.
    """

    name: str | int
    kind: str
    levels: tuple[Level, ...] = ()
    knots: tuple[float, ...] = ()
    scores: tuple[float, ...] = ()
    shift: float = 0.0
    whole: bool = False
    role: str = ""

    @property
    def names(self) -> list[Any]:
        """The names of the column's latent values: "name=level" for each category, or its name."""
        is_categorical = self.kind == "categorical"
        return [f"{self.name}={level}" for level in self.levels] if is_categorical else [self.name]

    @property
    def rising(self) -> list[str]:
        """For each latent value, a label for the level or number that rises with it."""
        names_level = self.kind != "categorical" and len(self.levels) == 2 and self.levels != (0, 1)
        return [f"{self.name}={self.levels[1]}"] if names_level else [*map(str, self.names)]

    @property
    def label(self) -> str:
        """The column's name for display, with its first and last level if they are ordered text."""
        worded = self.kind == "ordinal" and isinstance(self.levels[0], str)
        return f"{self.name}" + (f" (from {self.levels[0]} to {self.levels[-1]})" if worded else "")

    @property
    def has_unit(self) -> bool:
        """Whether the column has at least two cut points, which set the unit of its latent value.

        If it has not, a noise fixed at 1 sets the unit.
        """
        return self.kind != "categorical" and len(self.scores) > 1

    @property
    def cells(self) -> np.ndarray:
        """The number that stands for each level: itself if all are numbers, or else its index."""
        numeric = all(isinstance(level, numbers.Real) for level in self.levels)
        return np.array(self.levels if numeric else range(len(self.levels)), float)

    def allows(self, x: np.ndarray) -> np.ndarray:
        """Whether each cell of ``x`` is a value that this column can have. NaN is not."""
        if self.levels:
            return np.isin(x, self.cells)
        if self.kind == "count":
            return (x >= 0) & (x == np.floor(x))
        return (x >= 0) & (x + self.shift > 0) if self.kind == "positive" else ~np.isnan(x)

    def positions(self, x: Any, xp: Any = np) -> tuple[Any, Any, Any]:
        """Locate each cell of an ordered column among the column's cut points.

        Args:
            x: the cells, with NaN for a missing value.
            xp: the array module, NumPy or ``jax.numpy``.

        Returns:
            Three arrays shaped like ``x``. The position counts cuts, so 2.5 is halfway from cut 2
                to cut 3. The reach is the signed distance to the other end of the cell's interval:
                0 for an exact number, and infinite for an open end. The last is log |d position / d
                x|, or 0 for an interval.
        """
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
        linear_knots = xp.asarray(self._linear(np.array(self.knots), np))
        segment = (xp.searchsorted(knots, x, side="right") - 1).clip(0, len(knots) - 2)
        width = linear_knots[segment + 1] - linear_knots[segment]

        def position(x: Any) -> Any:
            # Rounding must not move a cell at a knot into a segment that has another slope.
            low = xp.where(x < knots[0], -np.inf, 0)
            high = xp.where(x < knots[-2], 1 - 4e-6, np.inf)
            return segment + ((self._linear(x, xp) - linear_knots[segment]) / width).clip(low, high)

        if self.kind == "count":  # the cell is the whole part of a positive number
            at_least_one = xp.maximum(x, 1)
            return (
                position(at_least_one),
                xp.where(x == 0, -np.inf, xp.log1p(1 / at_least_one) / width),
                xp.zeros_like(x),
            )
        tied = (segment > 0) & (knots[segment - 1] == x)
        zero = (x == 0) & (self.shift > 0)
        slope = -xp.log(width) - (self._linear(x, xp) if self.kind == "positive" else 0)
        reach = xp.where(zero, -np.inf, 1.0 * tied)
        return position(x) - tied, reach, xp.where(tied | zero | xp.isnan(x), 0, slope)

    def values(self, latent: Any, cuts: Any, xp: Any = np) -> Any:
        """The cells that an ordered column's latent values give, under these cut points.

        Args:
            latent: the latent values, in any shape. The result has the same shape.
            cuts: the column's cut points, in order. Any padding at the end is ignored.
            xp: the array module, NumPy or ``jax.numpy``.
        """
        cuts = cuts[: len(self.scores)]
        passed = (latent[..., None] > cuts).sum(-1)
        if self.levels:
            return xp.asarray(self.cells)[passed]
        knots = xp.asarray(self.knots)
        linear_knots = xp.asarray(self._linear(np.array(self.knots), np))
        low = (passed - 1).clip(0, len(cuts) - 2)
        value = linear_knots[low] + (latent - cuts[low]) / (cuts[low + 1] - cuts[low]) * (
            linear_knots[low + 1] - linear_knots[low]
        )
        if self.kind != "real":  # a far tail is cut off where it would overflow
            value = xp.exp(value.clip(linear_knots[0] - 30, linear_knots[-1] + 10)) - self.shift
        if self.kind == "count":
            return xp.floor(value)
        value = xp.where(knots[low] == knots[low + 1], knots[low], value)
        return xp.where(passed == 0, 0, value.clip(0)) if self.shift else value

    def _linear(self, x: Any, xp: Any) -> Any:
        """``x`` on the scale that is linear between knots: log(x + shift), or x if real."""
        return x if self.kind == "real" else xp.log(x + self.shift)


def spans(table: tuple[Column, ...]) -> list[tuple[Column, slice]]:
    """Each column of a table, with the slice that its latent values take among all the table's."""
    ends = np.cumsum([len(column.names) for column in table]).tolist()
    return [
        (column, slice(end - len(column.names), end))
        for column, end in zip(table, ends, strict=True)
    ]
