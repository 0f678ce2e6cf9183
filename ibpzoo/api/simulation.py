"""Data from a model, with the truth behind it."""

from __future__ import annotations

import math
import secrets
from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np
import pandas as pd
import xarray as xr
from numpyro import handlers

from ibpzoo.analysis.posterior import labelled
from ibpzoo.data.observations import Axes
from ibpzoo.engines import engine_for
from ibpzoo.inference.runtime.forks import refuse_if_forked
from ibpzoo.models.columns.column import spans
from ibpzoo.models.columns.frames import decoded
from ibpzoo.models.columns.tables import takes_as_mixed
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.models.common.truncation import DEFAULT_SIZE
from ibpzoo.models.model import Model
from ibpzoo.models.sites.spacing import SPACED, thinned
from ibpzoo.system import memory
from ibpzoo.system.errors import InputError


def simulate(
    model: Model,
    n: int,
    shape: int | Sequence[int],
    *,
    covariates: Any = None,
    seed: int | None = None,
) -> xr.Dataset:
    """Draw ``n`` items of the given shape from a model's prior.

    Default priors are those for data with mean 0 and standard deviation 1. A supervised model gives
    no triplets, and the probit one, which has no model of X, is given standard normals.

    Args:
        model: the model to draw from.
        n: how many rows to draw.
        shape: one row's shape: its number of columns, (height, width) or (height, width, channels).
            Under ``Mixed``, it counts the table's columns. If any is a category, X has them along a
            dimension ``variable``.
        covariates: for an ``IBP``, known variables of each row. Their ``slopes`` are drawn too.
        seed: the same seed gives the same data. By default, a fresh one is chosen.

    Returns:
        ``X`` and every other site: ``Z``, ``features``, ``sticks``, ``R`` for a transformed model,
        and each learned hyperparameter. Features that no row uses are included.

    >>> truth = ibp.simulate(ibp.IBP(ibp.NoisyOr()), 50, (4, 4), seed=0)
    >>> truth["X"].shape, truth["Z"].shape
    ((50, 4, 4), (50, 16))
    """
    if not isinstance(model, Model):
        raise TypeError(f"simulate takes a model first, such as IBP(NoisyOr()), not {model!r}.")
    refuse_if_forked()
    sizes = shape if isinstance(shape, Sequence) else [shape]
    item = tuple(whole_number("Each size in shape", size, 1) for size in sizes)
    if not 1 <= len(item) <= 3:
        raise InputError(
            f"shape must be (columns,), (height, width) or (height, width, channels), not {shape}."
        )
    axes = Axes.plain((whole_number("n", n, 1), *item))
    poses, positions = model.reach(item)
    cells = n * (math.prod(item) + (model.max_features or DEFAULT_SIZE) * poses * positions)
    memory.require(8 * cells, f"Simulating data of shape {axes.shape}", "Ask for fewer rows.")
    seed = secrets.randbits(32) if seed is None else whole_number("seed", seed, 0)
    key = jax.random.wrap_key_data(
        jax.device_put(np.random.SeedSequence(seed).generate_state(2)), impl="threefry2x32"
    )
    inputs = {} if covariates is None else {"covariates": covariates}
    model = model.with_parts(inputs, n)
    observed = {}
    if model.likelihood and not model.likelihood.generative:
        observed["X"] = np.random.default_rng(seed).normal(size=axes.shape)

    def drawn_with(fixed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        program = handlers.seed(handlers.substitute(model, fixed), key)
        trace = handlers.trace(program).get_trace(**observed, **inputs, shape=axes.shape)
        kept = (site for site in trace.values() if site["type"] != "plate")
        return {site["name"]: np.array(site["value"]) for site in kept if site["name"] != SPACED}

    sites = drawn_with({})
    if getattr(model, "spacing", None):
        sites = drawn_with(thinned(cast(Any, model.placement(item)), sites))
    engine = engine_for(model)
    if not takes_as_mixed(model, None):
        return labelled(engine, axes, sites | observed, ())
    drawn = sites.pop("X").astype(float)
    table = model.resolved(None, item).resolved_likelihood.table
    names = np.array([name for column in table for name in column.names])
    axes = Axes.plain(drawn.shape)._replace(coords={"column": names})
    X = pd.DataFrame(
        {column.name: decoded(column, drawn[:, span]) for column, span in spans(table)}
    ).infer_objects()
    dim = "column" if X.shape == drawn.shape else "variable"
    return labelled(engine, axes, sites, ()).assign(
        X=xr.DataArray(X.to_numpy(), {dim: np.array([*X])}, ("row", dim))
    )
