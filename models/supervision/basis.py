"""The features of X that the probit model's bits are linear in.

A basis is a dictionary of float64 arrays. ``lift`` uses its first part, which a hash encoder
shares. ``mean`` and ``projection`` then make the training rows' columns centred and orthogonal,
with a mean square length of 1, so that one prior scale suits any data.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ibpzoo.models.common.value import Named
from ibpzoo.models.likelihoods.moments import Moments
from ibpzoo.models.supervision.centroids import BLENDED, centroids_of
from ibpzoo.models.supervision.codebook import evened, leave_one_out, sample_rows, structure
from ibpzoo.models.supervision.labels import Supervision

SCALING = ("low_limit", "high_limit", "unit_rows", "fill", "low", "gain")
"""The names of a basis's arrays that fill missing values and remove units."""

LIFT = (*SCALING, "power", "normalise", "axes", "anchors", "sharpness", "blended")
"""The names of a basis's arrays that a hash encoder shares: the scaling's and the kernel's."""

ROWS_AT_ONCE = 4096
"""How many rows are worked on together, which bounds the memory used."""

LEAST_EIGENVALUE = 1e-7
"""Directions below this share of the largest are rounding, and are dropped."""

WORTHWHILE = 0.15
"""The kernel is changed only if its held-out correlation gains this many standard errors."""

WILD_ROW = 1 / 3
"""Cells beyond an encoder's limits are taken as missing, unless over this share of a row's are."""

UNEVEN_ROWS = 3.0
"""Giving every row one length is tried if the longest tenth are this many times the shortest."""

LONG_TAILS = 2.0
"""Scaling by the central 98% is tried if a typical column's range is this many times that wide."""


class _Kernel(NamedTuple):
    """The settings of a Gaussian kernel, which compares rows whose values lie between 0 and 1.

    Attributes:
        power: to which each value is raised. Square roots suit counts and histograms.
        normalise: 1 gives each row a length of 1, which suits images that differ in brightness.
        variance: the share of the variance that is kept, along the principal axes. The rest is
            often noise.
        sharpness: the factor on a squared distance, in units of one over the mean squared distance
            between two rows.
    """

    power: float = 1.0
    normalise: int = 0
    variance: float = 1.0
    sharpness: float = 2.0

    def around(self, unit: np.ndarray) -> dict[str, Any]:
        """The arrays that define this kernel in a basis, with the rows ``unit`` as its anchors.

        ``unit`` is (rows, values), scaled to lie between 0 and 1.
        """
        arrays: dict[str, Any] = {"power": self.power, "normalise": self.normalise}
        points = _points(arrays, unit)
        if self.variance < 1:
            values, axes = principal_axes(points - points.mean(0))
            count = np.searchsorted(np.cumsum(values), self.variance * values.sum()) + 1
            arrays["axes"] = axes[:, :count]
            points = points @ arrays["axes"]
        sharpness = self.sharpness / max(2 * points.var(0).sum(), 1e-12)
        return {**arrays, "anchors": points, "sharpness": sharpness}


def lift(basis: Mapping[str, Any], x: Any, xp: Any = np) -> Any:
    """Fill and scale flat rows, and then take their kernel values if the basis has anchors.

    Stored encoders depend on this. It must never give other values for the same arrays.

    Args:
        basis: the arrays of the scaling, and of any kernel.
        x: (rows, values), with NaN for a missing value.
        xp: the array module, NumPy or ``jax.numpy``.

    Returns:
        (rows, anchors) with a kernel, and otherwise (rows, values).
    """
    if "low_limit" in basis:
        wild = (x < basis["low_limit"]) | (x > basis["high_limit"])
        x = xp.where(wild & (wild.mean(1, keepdims=True) <= WILD_ROW), np.nan, x)
    if "unit_rows" in basis:
        x = unit_rows(x, xp)
    x = (xp.where(xp.isnan(x), basis["fill"], x) - basis["low"]) * basis["gain"]
    if "anchors" not in basis:
        return x
    return xp.exp(-basis["sharpness"] * _squares(_points(basis, x.clip(0, 1)), basis["anchors"]))


def project(basis: Mapping[str, Any], x: Any, xp: Any = np) -> Any:
    """The centred, orthogonal features of flat rows ``x``, in which the probit bits are linear.

    ``xp`` is the array module, NumPy or ``jax.numpy``.
    """
    return (lift(basis, x, xp) - basis["mean"]) @ basis["projection"]


def points_of(basis: Mapping[str, Any], x: Any) -> np.ndarray:
    """Flat rows ``x`` as the points between which a basis's kernel measures distances.

    With no kernel, they are only filled and scaled.
    """
    unit = lift({name: basis[name] for name in SCALING if name in basis}, x)
    return _points(basis, unit.clip(0, 1)) if "anchors" in basis else unit


def scaling_for(x: np.ndarray, by_column: bool) -> dict[str, Any]:
    """The arrays "fill", "low" and "gain", which fill flat rows' missing values and remove units.

    With ``by_column``, as for a table, each column is scaled by its own range. Otherwise all share
    one range. If they were scaled by their standard deviations, a column that is nearly always 0
    would swamp the rest whenever it is not.
    """
    fill = Moments.of(x).means
    low, high = np.fmin(np.fmin.reduce(x), fill), np.fmax(np.fmax.reduce(x), fill)
    varies = high - low > 1e-12 * np.abs(fill)
    low, high = (low, high) if by_column else (0 * fill + low.min(), 0 * fill + high.max())
    return {"fill": fill, "low": low, "gain": varies / np.where(varies, high - low, 1)}


def basis_for(
    x: np.ndarray,
    by_column: bool,
    anchors: int | None,
    supervision: Supervision | None,
    square_roots: bool = True,
) -> Named:
    """Fit the basis that turns flat rows into the probit model's centred, orthogonal features.

    Args:
        x: (rows, values), with NaN for a missing value.
        by_column: whether each column is scaled by its own range, as in a table.
        anchors: the most anchors of Nyström's basis for a Gaussian kernel, or None for a linear
            basis.
        supervision: the labels or triplets by which the scaling and the kernel are tuned, or None
            for the defaults.
        square_roots: whether the tuning tries the values' square roots.
    """
    rng = np.random.default_rng(0)
    whiten = None
    fill = Moments.of(x).means
    scaling = best_scaling(x, by_column, anchors is not None, supervision)
    basis = dict(scaling)

    def unit(rows: np.ndarray) -> np.ndarray:
        return lift(scaling, x[rows]).clip(0, 1)

    if anchors is not None:
        kernel = _Kernel()
        if supervision is not None:
            kernel = _best_kernel(unit, supervision, square_roots, rng)
        basis |= kernel.around(unit(np.sort(rng.permutation(len(x))[: BLENDED * anchors])))
        basis |= {"anchors": centroids_of(basis["anchors"], anchors, rng), "blended": BLENDED}
        values, vectors = _leading(_gram(basis))
        whiten = vectors / np.sqrt(values)

    first = lift(basis, x[:ROWS_AT_ONCE])
    if whiten is None and len(x) <= min(first.shape[1], ROWS_AT_ONCE):
        basis["mean"] = first.mean(0)
        values, turn = principal_axes(first - basis["mean"])
        products = (first - basis["mean"]).T @ np.nan_to_num(x - fill)
    else:
        # The sums are about a rough mean, and of a few rows at a time.
        rough = first.mean(0)
        width = first.shape[1]
        sums = np.zeros(width)
        gram = np.zeros((width, width))
        products = np.zeros((width, len(fill)))
        for start in range(0, len(x), ROWS_AT_ONCE):
            rows = x[start : start + ROWS_AT_ONCE]
            lifted = (lift(basis, rows) if start else first) - rough
            sums = sums + lifted.sum(0)
            gram = gram + lifted.T @ lifted
            products = products + lifted.T @ np.nan_to_num(rows - fill)
        basis["mean"], gram = rough + sums / len(x), gram - np.outer(sums, sums) / len(x)
        values, turn = _leading(gram if whiten is None else whiten.T @ gram @ whiten)
    # Zero columns round the width up, so that other data of this shape compiles nothing new.
    width = min(len(x), anchors or first.shape[1])
    turn = np.pad(
        turn[:, :width] * np.sqrt(len(x) / values.sum()), [(0, 0), (0, max(width - len(values), 0))]
    )
    basis["projection"] = turn if whiten is None else whiten @ turn
    basis["variances"] = np.pad(values / values.sum(), (0, width))[:width]
    basis["covariances"] = basis["projection"].T @ products / len(x)
    return Named((name, np.asarray(array, np.float64)) for name, array in basis.items())


def best_scaling(
    x: np.ndarray, by_column: bool, has_kernel: bool, supervision: Supervision | None
) -> dict[str, Any]:
    """Choose the arrays that fill flat rows' missing values and remove their units.

    Rows are scaled by the range, unless a few large rows or values would squeeze the rest together.
    Another scaling is then taken if it better predicts the classes of rows that are left out.

    Args:
        x: (rows, values), with NaN for a missing value.
        by_column: whether each column is scaled by its own range, as in a table.
        has_kernel: whether a kernel follows. Only then is scaling by the central 98% tried.
        supervision: the labels or triplets to judge by. With None, the range is always used.
    """
    plain = scaling_for(x, by_column)
    rng = np.random.default_rng(1)
    if supervision is None:
        return plain
    sample = x[:: -(-len(x) // ROWS_AT_ONCE)].astype(float)
    others = []
    sample = np.where(np.isnan(sample), plain["fill"], sample)
    short, long = np.quantile(np.linalg.norm(sample, axis=1), [0.1, 0.9])
    if long > UNEVEN_ROWS * short:
        others.append(scaling_for(unit_rows(sample), by_column) | {"unit_rows": 1})
    bounds = np.quantile(sample, [0.01, 0.99], axis=0 if by_column else None)
    low, high = np.broadcast_to(bounds.reshape(2, -1), (2, sample.shape[1]))
    if (
        has_kernel
        and np.median((high - low) * plain["gain"]) * LONG_TAILS < 1
        and (high > low).all()
    ):
        others.append(plain | {"low": low, "gain": 1 / (high - low)})
    if not others:
        return plain
    rows = sample_rows(evened(supervision.given, supervision.classes, rng), rng)
    targets = structure(supervision.given, supervision.classes, rng)[rows]

    def fit(scaling: dict[str, Any]) -> float:
        unit = lift(scaling, x[rows]).clip(0, 1)
        kernels = (_Kernel(sharpness=sharpness).around(unit) for sharpness in (2, 16))
        return max(leave_one_out(_gram(kernel), targets)[1] for kernel in kernels)

    usual = fit(plain)
    fits = [fit(other) for other in others]
    margin = WORTHWHILE * max(1 - usual**2, 0) / len(rows) ** 0.5
    return others[int(np.argmax(fits))] if max(fits) > usual + margin else plain


def unit_rows(x: Any, xp: Any = np) -> Any:
    """Divide each row of ``x`` by the root mean square of its known values.

    ``xp`` is the array module, NumPy or ``jax.numpy``.
    """
    squares = xp.nansum(x**2, 1, keepdims=True) / (~xp.isnan(x)).sum(1, keepdims=True).clip(1)
    return x / xp.sqrt(squares + 1e-30)


def _best_kernel(
    unit: Callable[[np.ndarray], np.ndarray],
    supervision: Supervision,
    square_roots: bool,
    rng: np.random.Generator,
) -> _Kernel:
    """Tune a Gaussian kernel, one setting at a time, to predict the classes of rows left out.

    ``unit`` takes row indices, and gives those rows scaled to lie between 0 and 1.
    """
    rows = sample_rows(evened(supervision.given, supervision.classes, rng), rng)
    targets = structure(supervision.given, supervision.classes, rng)[rows]
    sample = unit(rows)

    @functools.cache
    def fit(kernel: _Kernel) -> float:
        return leave_one_out(_gram(kernel.around(sample)), targets)[1]

    best = _Kernel()
    for change in (
        "sharper",
        {"power": 0.5 if square_roots else 1.0},
        {"normalise": 1},
        {"variance": 0.85},
        "sharper",
        "wider",
    ):
        while True:
            if isinstance(change, str):
                sharpness = best.sharpness * (2 if change == "sharper" else 0.5)
                other = best._replace(sharpness=float(np.clip(sharpness, 1, 256)))
            else:
                other = best._replace(**change)
            if fit(other) <= fit(best) + WORTHWHILE * max(1 - fit(best) ** 2, 0) / len(rows) ** 0.5:
                break
            best = other
    return best


def _points(basis: Mapping[str, Any], unit: Any) -> Any:
    """Rows as a basis's kernel compares them: raised to its power, normalised, and on any axes.

    ``unit`` is (rows, values), scaled to lie between 0 and 1.
    """
    x = unit ** basis["power"]
    x = x / ((x**2).sum(1, keepdims=True) + 1e-12) ** (basis["normalise"] / 2)
    return x @ basis["axes"] if "axes" in basis else x


def _gram(basis: Mapping[str, Any]) -> np.ndarray:
    """The (anchors, anchors) matrix of a basis's Gaussian kernel between its own anchors."""
    return np.exp(-basis["sharpness"] * _squares(basis["anchors"], basis["anchors"]))


def _squares(a: Any, b: Any) -> Any:
    """The squared Euclidean distance from each row of ``a`` to each row of ``b``."""
    return (a**2).sum(1)[:, None] - 2 * a @ b.T + (b**2).sum(1)


def principal_axes(centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The principal components of centred rows, largest first.

    It returns the sum of squares along each axis, and the (columns, axes) unit vectors.
    """
    if len(centred) >= centred.shape[1]:
        return _leading(centred.T @ centred)
    values, vectors = _leading(centred @ centred.T)
    return values, centred.T @ (vectors / np.sqrt(values))


def _leading(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A Gram matrix's eigenvalues, largest first, and its eigenvectors as columns.

    Those that are only rounding are dropped, but there is always at least one.
    """
    values, vectors = np.linalg.eigh(gram)
    values = np.maximum(values[::-1], 1e-12)
    vectors = vectors[:, ::-1]
    keep = values > LEAST_EIGENVALUE * values[0]
    # An eigenvector's sign is arbitrary. Fixing it lets data in other units give the same draws.
    signs = np.where(np.cos(np.arange(len(gram))) @ vectors < 0, -1, 1)
    return values[keep], (vectors * signs)[:, keep]
