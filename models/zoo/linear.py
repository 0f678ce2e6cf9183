"""The linear-Gaussian likelihood, for the zoo's programs that differ only in their prior on Z."""

from __future__ import annotations

import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from ibpzoo.system.errors import InputError


def observe_linear_gaussian(Z: Array, X: np.ndarray) -> None:
    """Observe X as an offset plus Z @ features, under Gaussian noise, with priors in X's units.

    It adds the sites ``features``, ``offset``, ``noise`` and ``X``.
    """
    if np.ndim(X) != 2:
        raise InputError(
            f"X has shape {np.shape(X)}, but this model takes a table. Flatten its rows."
        )
    known = np.ma.masked_invalid(X)
    centre = known.mean(0).filled(0.0)
    spread = known.std(0).filled(0.0)
    spread = np.where(spread > 0, spread, 1.0)

    with numpyro.plate("feature", Z.shape[1]):
        features = numpyro.sample("features", dist.Normal(0.0, 1.5 * spread).to_event(1))
    offset = numpyro.sample("offset", dist.Normal(centre, 2 * spread).to_event(1))
    # This prior vanishes at 0, so a column that the features fit exactly keeps some noise.
    noise = numpyro.sample("noise", dist.InverseGamma(2.0, spread / 2).to_event(1))
    with numpyro.plate("row", len(X)):
        numpyro.sample("X", dist.Normal(offset + Z @ features, noise).to_event(1), obs=X)
