"""Draws as xarray holds them."""

from __future__ import annotations

import numpy as np
import xarray as xr

from ibpzoo.data.observations import Axes
from ibpzoo.sampler.draws import Arrays
from ibpzoo.sampler.engine import Engine
from ibpzoo.sampler.run import Sampled

BOOKKEEPING = ("slot", "shift", "flip")
"""Kept with each draw to align it, and no part of the posterior."""


def labelled(engine: Engine, axes: Axes, arrays: Arrays, lead: tuple[str, ...]) -> xr.Dataset:
    """Return arrays of a model's sites as a dataset with named dimensions and coordinates.

    Args:
        engine: the model's engine, which names each site's dimensions.
        axes: the data's dimensions and labels.
        arrays: each site's values, by name.
        lead: the dimensions that come before each site's own, such as ("chain", "draw").
    """
    dims = engine.site_dims(axes) | dict.fromkeys(BOOKKEEPING, ("stick",))
    dims["aligned_features"] = ("feature", *engine.feature_dims(axes))
    dims |= {"loadings": dims["aligned_features"], "correlations": ("feature", "other_feature")}
    sites = {
        # Any other site is a number, or has one for each pixel.
        name: axes.label(
            values, lead + dims.get(name, axes.dims[1:][: values.ndim - len(lead)]), name
        )
        for name, values in arrays.items()
    }
    return xr.Dataset(sites, {k: v for part in engine.model.parts for k, v in part.coords.items()})


def posterior_of(run: Sampled, aligned: np.ndarray, traits: Arrays) -> xr.Dataset:
    """Return a dataset of the kept draws of every site, and of the aligned features.

    ``aligned`` holds the reported features' draws, as (chain, draw, feature, values). ``traits``
    holds any draws of their loadings and correlations.
    """
    kept = run.draws.kept()
    shape = run.model.layout(run.axes.shape[1:]).feature
    arrays = {
        **{name: values[:, :: run.draws.stride] for name, values in run.draws.trace.items()},
        **{name: values for name, values in kept.items() if name not in BOOKKEEPING},
        "sticks": np.exp(-np.cumsum(kept["breaks"], -1)),
        "aligned_features": aligned.reshape(*aligned.shape[:3], *shape),
        **traits,
    }
    return labelled(run.engine, run.axes, arrays, ("chain", "draw")).assign_coords(
        chain=np.arange(run.chains),
        draw=run.draws.numbers,
        stick=np.arange(run.states.size),
        feature=np.arange(aligned.shape[2]),
    )
