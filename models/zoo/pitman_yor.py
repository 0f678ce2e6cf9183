"""The Pitman–Yor IBP (Teh, Görür and Ghahramani, 2007)."""

from __future__ import annotations

import numpy as np

from ibpzoo.models.buffet import buffet
from ibpzoo.models.zoo.linear import observe_linear_gaussian


def pitman_yor_ibp(X: np.ndarray, discount: float = 0.25, max_features: int = 24) -> None:
    """A linear-Gaussian IBP that expects a few common features and many rare ones.

    It is a NumPyro model, for ``fit(pitman_yor_ibp, X)``.

    Args:
        X: (rows, columns) of real numbers.
        discount: from 0, the ordinary IBP, to below ½. The k-th commonest feature's share of the
            rows falls as k to the power 1 - 1 / discount.
        max_features: the truncation.
    """
    Z = buffet("Z", len(X), max_features=max_features, discount=discount)
    observe_linear_gaussian(Z, X)
