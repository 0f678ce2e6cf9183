"""The base code of the poster's study: a logistic regression for each attribute of the classes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.optimize


def attribute_hash(X: np.ndarray, has: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Learn to predict attributes, and return the function from rows to their predicted bits.

    Each is a logistic regression on standardised columns, with a standard normal prior on its
    coefficients. They share their data, so they are fitted together, which is four times as fast.

    Args:
        X: (rows, columns), the data.
        has: (rows, attributes), whether each row's class has each attribute.
    """
    centre = X.mean(0)
    spread = np.where(X.std(0) > 0, X.std(0), np.inf)
    standardised = (X - centre) / spread
    # Along these axes the loss has about the same curvature, so the optimiser needs few steps.
    squares, axes = np.linalg.eigh(standardised.T @ standardised)
    steps = (squares.clip(0) / 5 + 1) ** -0.5
    axes = axes * steps
    intercept = (len(X) / 5) ** -0.5
    design = np.c_[standardised @ axes, np.full(len(X), intercept)].astype(np.float32)
    penalties = np.r_[steps**2, 0][:, None]
    varies = has.any(0) & ~has.all(0)  # an attribute that all the classes share teaches nothing
    wrong_way = np.where(has[:, varies], np.float32(-1), np.float32(1))
    shape = design.shape[1], int(varies.sum())

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = flat.reshape(shape)
        against = wrong_way * (design @ coefficients.astype(np.float32))
        losses = against.clip(0) + np.log1p(np.exp(-np.abs(against)))
        gradient = design.T @ (wrong_way * np.exp(against - losses)) + penalties * coefficients
        return losses.sum(dtype=float) + (penalties * coefficients**2).sum() / 2, gradient.ravel()

    coefficients = np.zeros(shape)
    if varies.any():
        best = scipy.optimize.minimize(
            loss_and_gradient, coefficients.ravel(), jac=True, method="L-BFGS-B", tol=1e-6
        )
        coefficients = best.x.reshape(shape)

    def hashed(rows: np.ndarray) -> np.ndarray:
        bits = np.tile(has[0], (len(rows), 1))
        margins = (rows - centre) / spread @ axes @ coefficients[:-1] + intercept * coefficients[-1]
        bits[:, varies] = margins > 0
        return bits

    return hashed
