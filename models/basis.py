"""The features of X that the probit model's bits are linear in.

A basis is a dictionary of float64 arrays. ``lift`` uses its first part, which a hash encoder
shares. ``mean`` and ``projection`` then make the training rows' columns centred and orthogonal,
with a mean square length of 1, so that one prior scale suits any data.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..inference.search.codebook import leave_one_out, sample_rows, structure
from .supervision import Supervision
from .value import Named

LIFT = ("fill", "low", "gain", "power", "anchors", "sharpness")

POWERS = (1.0, 0.5)
"""Square roots suit counts and histograms."""

SHARPNESSES = (2.0, 1.0, 4.0)
"""Of the kernel, in units of one over the mean squared distance between two rows."""

LEAST_EIGENVALUE = 1e-7
"""Directions below this share of the largest are rounding, and are dropped."""


def lift(basis: Mapping[str, Any], x: Any, xp: Any = np) -> Any:
    """Flat rows with their gaps filled and their units removed, or their kernel values.

    Stored encoders depend on this. It must never give other values for the same arrays.
    """
    x = (xp.where(xp.isnan(x), basis["fill"], x) - basis["low"]) * basis["gain"]
    if "anchors" not in basis:
        return x
    squares = _squares(x.clip(0, 1) ** basis["power"], basis["anchors"])
    return xp.exp(-basis["sharpness"] * squares)


def project(basis: Mapping[str, Any], x: Any, xp: Any = np) -> Any:
    """The features of flat rows."""
    return (lift(basis, x, xp) - basis["mean"]) @ basis["projection"]


def basis_for(
    x: np.ndarray, by_column: bool, anchors: int | None, supervision: Supervision | None
) -> Named:
    """A linear basis for flat rows, or Nyström's for a Gaussian kernel with this many anchors."""
    x, rng = x.astype(np.float64), np.random.default_rng(0)
    seen = ~np.isnan(x)
    fill = np.where(seen, x, 0).sum(0) / np.maximum(seen.sum(0), 1)
    x = np.where(seen, x, fill)
    # A table's columns are scaled by their ranges. By their standard deviations, a column that
    # is nearly always 0 would swamp the rest whenever it is not.
    low, high = (x.min(0), x.max(0)) if by_column else (0 * fill + x.min(), 0 * fill + x.max())
    varies = (np.ptp(x, axis=0) > 1e-12 * np.abs(fill)) & (high > low)
    basis: dict[str, Any] = {"fill": fill, "low": low}
    basis["gain"] = varies / np.where(varies, high - low, 1)
    whiten = None
    if anchors is not None:
        unit = lift(basis, x).clip(0, 1)
        power, sharpness = _best_kernel(unit, supervision, rng)
        chosen = unit[np.sort(rng.permutation(len(x))[:anchors])] ** power
        chosen = chosen.astype(np.float32).astype(np.float64)  # these compress to half the size
        basis |= {"power": power, "anchors": chosen, "sharpness": sharpness}
        values, vectors = _leading(np.exp(-sharpness * _squares(chosen, chosen)))
        whiten = vectors / np.sqrt(values)

    lifted = lift(basis, x)
    basis["mean"] = lifted.mean(0)
    features = lifted - basis["mean"] if whiten is None else (lifted - basis["mean"]) @ whiten
    if len(features) >= features.shape[1]:
        values, turn = _leading(features.T @ features)
    else:
        values, vectors = _leading(features @ features.T)
        turn = features.T @ (vectors / np.sqrt(values))
    turn = turn * np.sqrt(len(x) / values.sum())
    # Zero columns round the width up, so that other data of this shape compiles nothing new.
    turn = np.pad(turn, [(0, 0), (0, min(lifted.shape) - turn.shape[1])])
    basis["projection"] = turn if whiten is None else whiten @ turn
    features = features @ turn
    basis["variances"], basis["covariances"] = features.var(0), features.T @ (x - fill) / len(x)
    return Named((name, np.asarray(array, np.float64)) for name, array in basis.items())


def _best_kernel(
    unit: np.ndarray, supervision: Supervision | None, rng: np.random.Generator
) -> tuple[float, float]:
    """The power and sharpness that best predict the classes of rows that are left out."""

    def scaled(power: float, sharpness: float) -> tuple[float, float]:
        return power, sharpness / max(2 * (unit**power).var(0).sum(), 1e-12)

    if supervision is None:
        return scaled(POWERS[0], SHARPNESSES[0])
    rows = sample_rows(supervision.triplets, rng)
    targets = structure(supervision.triplets, supervision.classes, rng)[rows]

    def fit(kernel: tuple[float, float]) -> float:
        sample = unit[rows] ** kernel[0]
        return leave_one_out(np.exp(-kernel[1] * _squares(sample, sample)), targets)[1]

    return max(itertools.starmap(scaled, itertools.product(POWERS, SHARPNESSES)), key=fit)


def _squares(a: Any, b: Any) -> Any:
    return (a**2).sum(1)[:, None] - 2 * a @ b.T + (b**2).sum(1)


def _leading(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues, largest first, and eigenvectors. There is one at least."""
    values, vectors = np.linalg.eigh(gram)
    values, vectors = np.maximum(values[::-1], 1e-12), vectors[:, ::-1]
    keep = values > LEAST_EIGENVALUE * values[0]
    # An eigenvector's sign is arbitrary. Fixing it lets data in other units give the same draws.
    signs = np.where(np.cos(np.arange(len(gram))) @ vectors < 0, -1, 1)
    return values[keep], (vectors * signs)[:, keep]
