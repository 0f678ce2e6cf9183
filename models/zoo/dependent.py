"""An IBP in which a row's known covariates say which features it is likely to have."""

from __future__ import annotations

import numpy as np
import numpyro
import numpyro.distributions as dist

from ibpzoo.models.buffet import buffet
from ibpzoo.models.zoo.linear import observe_linear_gaussian
from ibpzoo.system.errors import InputError


def dependent_ibp(X: np.ndarray, covariates: np.ndarray, max_features: int = 16) -> None:
    """A linear-Gaussian IBP in which each feature's presence is a logistic regression.

    It is a NumPyro model, for ``fit(dependent_ibp, X, model_kwargs={"covariates": C})``. Its site
    ``weights`` is each feature's change in log odds for one unit of each covariate.

    Args:
        X: (rows, columns) of real numbers.
        covariates: (rows, covariates) of numbers. A stick is the chance of its feature where they
            are all 0, so the chains mix best if they are centred.
        max_features: the truncation.
    """
    covariates = np.asarray(covariates, float).reshape(len(covariates), -1)
    if len(covariates) != len(X) or np.isnan(covariates).any():
        raise InputError(f"covariates needs a row for each of X's {len(X):,}, with no NaN.")
    spread = np.where(covariates.std(0) > 0, covariates.std(0), 1.0)
    with numpyro.plate("feature", max_features):
        weights = numpyro.sample("weights", dist.Normal(0.0, 1 / spread).to_event(1))
    Z = buffet("Z", len(X), max_features=max_features, log_odds=covariates @ weights.T)
    observe_linear_gaussian(Z, X)
