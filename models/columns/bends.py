"""Bends: quadratic terms by which a table's columns with gaps depend on its complete ones.

Values are often missing at one end of another column. A straight line through the rest of the data
then misses them on one side, and the imputations bias whatever is estimated from them.

Columns that bend are never squared themselves, so the table's density is that of the complete
columns times that of the others given them, and needs no Jacobian.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ibpzoo.models.columns.column import Column, spans

SQUARED, BENT = "squared", "bent"
"""A column's ``role``: its square is a regressor, or it is regressed on those squares."""

MOST_SQUARED = 8
"""The most complete columns that are squared."""

LEAST_KNOTS = 5
"""A column with fewer knots has too few different values to be squared."""

FURTHEST = 2.5
"""A normal score is cut off here before it is squared, so that a far value decides nothing."""

PRIOR_SCALE = 0.3
"""The prior standard deviation of all that the squares add to one latent value."""


def with_roles(table: tuple[Column, ...], has_gaps: np.ndarray) -> tuple[Column, ...]:
    """The table with its complete numeric columns squared, and with those that have gaps bent.

    ``has_gaps`` marks the pixels with a missing value. Unless there are columns of both sorts, none
    has a role.
    """
    is_bent = [bool(has_gaps[span.start]) for _, span in spans(table)]
    numeric = (j for j, column in enumerate(table) if len(column.knots) >= LEAST_KNOTS)
    squared = [j for j in numeric if not is_bent[j]][:MOST_SQUARED] * any(is_bent)
    roles = [
        SQUARED if j in squared else BENT * (gaps and bool(squared))
        for j, gaps in enumerate(is_bent)
    ]
    return tuple(column._replace(role=role) for column, role in zip(table, roles, strict=True))


def count_of_squares(table: tuple[Column, ...]) -> int:
    """How many of a table's columns are squared."""
    return sum(column.role == SQUARED for column in table)


def prior_scale(table: tuple[Column, ...]) -> float:
    """The prior standard deviation of one bend."""
    return PRIOR_SCALE / math.sqrt(count_of_squares(table))


def bent_pixels(table: tuple[Column, ...]) -> np.ndarray:
    """Which of a table's latent values bend."""
    return np.array([column.role == BENT for column in table for _ in column.names])


def squares_of(table: tuple[Column, ...], cells: Any, xp: Any = np, stand_in: Any = None) -> Any:
    """The standardised squares of the squared columns' normal scores, or 0 for a missing cell.

    ``cells`` is (..., pixels), and the result is (..., squares). ``xp`` is NumPy or ``jax.numpy``.
    ``stand_in`` may hold (..., squares) of normal scores to use where cells are missing.
    """
    by_column = []
    for column, span in spans(table):
        if column.role == SQUARED:
            position, reach, _ = column.positions(cells[..., span.start], xp)
            places = xp.arange(len(column.scores))
            score = xp.interp(position + reach.clip(-1, 1) / 2, places, xp.asarray(column.scores))
            by_column.append(xp.where(xp.isnan(cells[..., span.start]), np.nan, score))
    scores = xp.stack(by_column, -1)
    scores = xp.where(xp.isnan(scores), 1 if stand_in is None else stand_in, scores)
    return (scores.clip(-FURTHEST, FURTHEST) ** 2 - 1) / math.sqrt(2)


def bent_by(table: tuple[Column, ...], bends: Any, cells: Any, xp: Any = np) -> Any:
    """What (squares, pixels) ``bends`` add to the latent values behind (..., pixels) ``cells``."""
    return squares_of(table, cells, xp) @ (bends * bent_pixels(table))
