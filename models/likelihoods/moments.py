"""All that default priors and units need to know of the data, in a form that can be pooled."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from ibpzoo.inference.data.tiling import blocks

FENCE_ROWS = 4096
"""The most rows from which the bounds on outliers, the ``fences``, are estimated."""


class Moments(NamedTuple):
    """Each pixel's count, mean and sum of squares, over the rows in which it was observed."""

    counts: Any
    means: Any
    squares: Any
    """The sum of squared deviations from the mean."""
    binary: Any
    """Whether every value is 0 or 1."""

    @classmethod
    def of(cls, X: Any) -> Moments:
        """The moments of each pixel of X, ignoring NaN.

        X is an array, traced or not, or a sparse matrix. ``Moments`` are returned as they are.
        """
        if isinstance(X, Moments):
            return X
        if isinstance(X, jax.core.Tracer):
            return _moments(jnp.asarray(X, jnp.float32), jnp)
        if scipy.sparse.issparse(X):
            return _stored_moments(scipy.sparse.csr_array(X))
        X = np.asarray(X)
        block_moments = (_moments(block.astype(np.float64), np) for _, block in blocks(X))
        return functools.reduce(
            Moments.pooled, block_moments, _moments(np.zeros((0, *X.shape[1:])), np)
        )

    @classmethod
    def winsorised(cls, X: Any) -> Moments:
        """The moments of each pixel of X, with its outliers first clipped to its ``fences``.

        ``Moments`` are returned as they are.
        """
        if isinstance(X, Moments):
            return X
        X = X.toarray() if scipy.sparse.issparse(X) else X
        if isinstance(X, jax.core.Tracer):
            return _moments(jnp.clip(X, *fences(X, jnp)), jnp)
        X = np.asarray(X)
        return cls.of(X.clip(*fences(X)))

    def pooled(self, other: Moments) -> Moments:
        """The moments of this set of rows and another, taken together."""
        counts = self.counts + other.counts
        step = other.means - self.means
        share = other.counts / np.maximum(counts, 1)
        squares = self.squares + other.squares + step**2 * self.counts * share
        return Moments(counts, self.means + step * share, squares, self.binary & other.binary)

    @property
    def xp(self) -> Any:
        """The array library for these moments: ``jax.numpy`` if they are traced, or else NumPy."""
        return jnp if isinstance(self.means, jax.core.Tracer) else np


def fences(X: Any, xp: Any = np) -> tuple[Any, Any]:
    """Each pixel's (lower, upper) bounds, beyond which a value counts as an outlier.

    The central values leave out a fiftieth at each end, and at least one if there are over four.
    The bounds lie as far beyond the central values as those are wide, or at infinity if those are
    all equal. ``xp`` is the array library: NumPy or ``jax.numpy``.
    """
    ordered = xp.sort(X[:: -(-len(X) // FENCE_ROWS)], 0).astype(float if xp is np else "f4")
    count = (~xp.isnan(ordered)).sum(0, keepdims=True)
    outer = xp.where(count > 4, 1 + count // 50, 0)
    low, high = (xp.take_along_axis(ordered, i, 0)[0] for i in (outer, count - 1 - outer))
    width = high - low
    return xp.where(width > 0, low - width, -np.inf), xp.where(width > 0, high + width, np.inf)


def wild_rows(X: Any, xp: Any = np) -> Any:
    """A mask of the rows in which over a third of the values, and at least 3, are outliers.

    An outlier lies beyond its pixel's ``fences``. ``xp`` is NumPy or ``jax.numpy``.
    """
    low, high = fences(X, xp)
    beyond, judged = (
        mask.reshape(len(X), -1).sum(1)
        for mask in ((low > X) | (high < X), ~xp.isnan(X) & (high < np.inf))
    )
    return (beyond >= 3) & (3 * beyond > judged)


def _moments(X: Any, xp: Any) -> Moments:
    """Each pixel's moments over the rows of a dense array, ignoring NaN, in the library ``xp``."""
    observed = ~xp.isnan(X)
    counts = observed.sum(0)
    X = xp.where(observed, X, 0)
    means = X.sum(0) / xp.maximum(counts, 1)
    return Moments(counts, means, (observed * (X - means) ** 2).sum(0), ((X == 0) | (X == 1)).all())


def _stored_moments(X: Any) -> Moments:
    """Each column's moments in a CSR matrix, from its stored values alone, as the rest are 0.

    A stored NaN is a missing value.
    """
    (rows, pixels) = X.shape
    known = ~np.isnan(X.data)
    columns = X.indices[known]
    values = X.data[known].astype(np.float64)
    zeros = rows - np.bincount(X.indices, minlength=pixels)
    counts = zeros + np.bincount(columns, minlength=pixels)
    means = np.bincount(columns, values, pixels) / np.maximum(counts, 1)
    squares = np.bincount(columns, (values - means[columns]) ** 2, pixels) + zeros * means**2
    return Moments(counts, means, squares, ((values == 0) | (values == 1)).all())
