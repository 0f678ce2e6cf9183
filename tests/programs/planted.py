"""A small model with an outcome, a covariate and a deterministic site, and data for it."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import ibpzoo as ibp

BETA = np.array([2.0, -1.0])


def model(X, covariate, y=None, room=4):
    Z = ibp.buffet("Z", len(X), max_features=room)
    with numpyro.plate("feature", room):
        effects = numpyro.sample("effects", dist.Normal(0, 2).expand([X.shape[1]]).to_event())
        beta = numpyro.sample("beta", dist.Normal(0, 2))
    slope = numpyro.sample("slope", dist.Normal())
    adjusted = X - slope * covariate[:, None]
    numpyro.deterministic("adjusted", adjusted)
    with numpyro.plate("row", len(X)):
        mean = Z @ effects + slope * covariate[:, None]
        numpyro.sample("X", dist.Normal(mean, 0.4).to_event(1), obs=X)
        numpyro.sample("y", dist.Normal(Z @ beta, 0.3), obs=y)


def data(seed, rows=80):
    """A table, the other arguments, and the true Z. Its two features are about equally common."""
    effects = 1.5 * np.random.default_rng(0).normal(size=(2, 6))
    rng = np.random.default_rng(seed)
    Z, covariate = rng.random((rows, 2)) < 0.4, rng.normal(size=rows)
    X = Z @ effects + 0.7 * covariate[:, None] + rng.normal(0, 0.4, (rows, 6))
    table = pd.DataFrame(X, [f"pupil {i}" for i in range(rows)], [*"abcde", "<b>f</b>"])
    return table, {"covariate": covariate, "y": Z @ BETA + rng.normal(0, 0.3, rows)}, Z
