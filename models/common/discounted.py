"""The training cells that a fit leaves out, because they are outliers or missing-value codes."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from ibpzoo.models.common.value import Value


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Discounted(Value):
    """The training cells that a fit takes as missing, as they are outliers or missing-value codes.

    Each array has one entry for each cell.

    Attributes:
        rows: the cell's row.
        pixels: its place in the flattened row.
        values: what it holds, or NaN if the fit was saved without its data.
        is_code: whether that is a code for a missing value, such as -99, and so means the same
            wherever it stands in its column.
    """

    rows: np.ndarray
    pixels: np.ndarray
    values: np.ndarray
    is_code: np.ndarray

    @classmethod
    def of(
        cls, rows: Any = (), pixels: Any = (), values: Any = (), is_code: Any = False
    ) -> Discounted:
        """Build a set of discounted cells, sorted by row and pixel. One listed twice is kept once.

        Args:
            rows: each cell's row.
            pixels: each cell's place in the flattened row.
            values: what each cell holds.
            is_code: whether the value is a missing-value code, for each cell or for all at once.
        """
        rows = np.asarray(rows, np.int64)
        pixels = np.asarray(pixels, np.int64)
        first = np.unique(np.c_[rows, pixels], axis=0, return_index=True)[1]
        is_code = np.broadcast_to(np.asarray(is_code, bool), rows.shape)
        return cls(rows[first], pixels[first], np.asarray(values, float)[first], is_code[first])

    def __len__(self) -> int:
        return len(self.rows)

    def __or__(self, other: Discounted) -> Discounted:
        """The union of two sets of discounted cells."""
        names = [field.name for field in dataclasses.fields(self)]
        return Discounted.of(*(np.r_[getattr(self, name), getattr(other, name)] for name in names))

    def only(self, chosen: np.ndarray) -> Discounted:
        """The subset of the discounted cells that the boolean array ``chosen`` marks."""
        return Discounted(
            self.rows[chosen], self.pixels[chosen], self.values[chosen], self.is_code[chosen]
        )

    def masked(self, X: Any) -> Any:
        """The data X with NaN in the discounted cells, as a copy if any changes.

        A cell is masked only if it still holds its value, so other data passes through as it is.
        """
        cells = self.only((self.rows < X.shape[0]) & (self.pixels < math.prod(X.shape[1:])))
        if not len(cells):
            return X
        place = cells.rows, *np.unravel_index(cells.pixels, X.shape[1:])
        held = X[place].reshape(-1)
        same = held.astype(np.float32) == cells.values.astype(np.float32)
        same |= np.isnan(cells.values)
        if isinstance(X, Array):
            return X.at[place].set(jnp.where(same, jnp.nan, held))
        if not same.any():
            return X
        if scipy.sparse.issparse(X):
            change = np.where(same, np.nan, 0).astype(X.dtype)
            return scipy.sparse.csr_array(X + scipy.sparse.csr_array((change, place), X.shape))
        X = X.copy()
        X[place] = np.where(same, np.nan, held)
        return X
