"""The latent feature relational model of networks (Miller, Griffiths and Jordan, 2009)."""

from __future__ import annotations

import numpy as np
import numpyro
import numpyro.distributions as dist

from ibpzoo.models.buffet import buffet
from ibpzoo.system.errors import InputError


def relational_ibp(X: np.ndarray, max_features: int = 16) -> None:
    """A network whose nodes have hidden features, and whose links have the logits Z W Zᵀ + bias.

    It is a NumPyro model, for ``fit(relational_ibp, X)``. ``impute`` then gives the probability of
    each unknown link. A symmetric X is taken as undirected, so that each pair counts once.

    Args:
        X: (nodes, nodes), with 1 for a link, 0 for none and NaN if it is unknown. The diagonal is
            ignored.
        max_features: the truncation.
    """
    if np.ndim(X) != 2 or len(X) != X.shape[1]:
        raise InputError(f"X has shape {np.shape(X)}. Give a network's square adjacency matrix.")
    Z = buffet("Z", len(X), max_features=max_features)

    # A feature's weight with itself gets a wider prior, as most networks have communities.
    prior = dist.Normal(0.0, 1.0 + 2.0 * np.eye(max_features)).to_event(2)
    weights = numpyro.sample("weights", prior, infer={"feature_axes": (0, 1)})
    bias = numpyro.sample("bias", dist.Normal(0.0, 3.0))

    is_undirected = np.array_equal(X, X.T, equal_nan=True)
    if is_undirected:
        weights = (weights + weights.T) / 2
    links = dist.Bernoulli(logits=Z @ weights @ Z.T + bias).mask(~np.eye(len(X), dtype=bool))
    with numpyro.plate("row", len(X)), numpyro.handlers.scale(scale=0.5 if is_undirected else 1.0):
        numpyro.sample("X", links.to_event(1), obs=X)
