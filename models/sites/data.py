"""The data that a model's program is called with, and the site that observes it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro.distributions import Distribution


class ModelData(NamedTuple):
    """The data, shapes and known inputs with which a model's NumPyro program is run.

    Attributes:
        X: the data as floats, with NaN in each cell that is left out, or None to draw new data.
        rows: how many rows there are.
        item: the shape of one row's activation.
        inputs: for each of the model's ``parts`` by name, (rows, values) of its known inputs.
    """

    X: Any
    rows: int
    item: tuple[int, ...]
    inputs: Mapping[str, Any]


def sample_data(cells: Distribution, data: ModelData, is_binary: bool = False) -> Array:
    """Observe the data as the NumPyro site ``X``, or draw it if there is none, and return it.

    Missing values are masked out of the density, and are 0 in the result.

    Args:
        cells: the distribution of each cell, with the batch shape (rows, *item).
        data: the observed X, if any, and its shapes.
        is_binary: whether to cast the observed values to integers, as a Bernoulli needs.
    """
    X = data.X
    if X is not None:
        observed = ~jnp.isnan(X)
        cells = cells.mask(observed)
        X = jnp.where(observed, X, 0)
        X = X.astype(int) if is_binary else X
    with numpyro.plate("items", data.rows):
        return jnp.asarray(numpyro.sample("X", cells.to_event(len(data.item)), obs=X))
