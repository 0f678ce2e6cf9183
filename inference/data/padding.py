"""Padding, by which data of nearby shapes shares a program. It changes no posterior.

No row of padding has a feature. No column of it is seen, and features and offsets are 0 there.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

LEAST_ROWS = 8
"""Data is padded to at least this many rows, so that the smallest data sets share a program."""

LEAST_COLUMNS = 4
"""Padded columns number at least this many, so that the narrowest data sets share a program."""

# Up to each cost: the binary digits that are kept of the rows, and of the columns. A small fit
# costs far less than compiling does, so it can spare the most.
_DIGITS = ((2**12, (1, 1)), (2**16, (2, 2)), (2**18, (3, 3)), (math.inf, (5, 0)))


class Width(NamedTuple):
    """How many columns are real, or None if no column can be padding."""

    real: Any = None

    def of(self, size: int) -> Any:
        """How many of ``size`` columns are real, and not padding."""
        return size if self.real is None else self.real

    def only(self, values: Array, elsewhere: Any = 0) -> Array:
        """``values``, which have the columns last, with ``elsewhere`` in the columns of padding."""
        if self.real is None:
            return values
        real = jnp.arange(values.shape[-1]) < self.real
        return jnp.where(real, values, jnp.asarray(elsewhere, values.dtype))

    def mean(self, values: Array) -> Array:
        """The mean over the real columns of ``values``, which must be 0 in the padding."""
        return values.sum(-1) / jnp.asarray(self.of(values.shape[-1]), values.dtype)


def padded_shape(rows: int, columns: int, cost: int) -> tuple[int, int | None]:
    """The numbers of rows and columns to pad data to, so that nearby shapes share a program.

    ``cost`` is the relative work for each cell: the more work in all, the less padding. The columns
    are None if they are not to be padded.
    """
    digits = next(digits for most, digits in _DIGITS if rows * columns * cost <= most)
    rows = max(rows, LEAST_ROWS)
    columns = max(columns, LEAST_COLUMNS)
    return rounded(rows, digits[0]), rounded(columns, digits[1]) if digits[1] else None


def rounded(size: float, digits: int = 3) -> int:
    """Round ``size`` up to an integer that has at most ``digits`` significant binary digits."""
    size = max(math.ceil(size), 1)
    step = 2 ** max(size.bit_length() - digits, 0)
    return -(-size // step) * step


def widened(values: Any, more: int, mode: Any = "constant", axis: int = -1) -> np.ndarray:
    """On the host: an array with ``more`` entries along an axis, or fewer if that is negative.

    The new entries are 0, or with the mode "edge" copies of the last.
    """
    values = np.asarray(values).swapaxes(axis, -1)
    if more <= 0:
        return values[..., : values.shape[-1] + more].swapaxes(axis, -1)
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, more)], mode).swapaxes(axis, -1)
