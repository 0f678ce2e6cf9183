"""Draws as xarray holds them."""

from __future__ import annotations

import numpy as np
import xarray as xr

from ibpzoo.data.observations import Axes
from ibpzoo.models.model import Model
from ibpzoo.models.occluding import DEPTH, MASKS
from ibpzoo.models.occurring import COUNT, OCCURS, SPREAD
from ibpzoo.sampler.draws import Arrays
from ibpzoo.sampler.run import Sampled

BOOKKEEPING = ("slot", "shift", "flip")
"""Kept with each draw to align it, and no part of the posterior."""


def labelled(model: Model, axes: Axes, arrays: Arrays, lead: tuple[str, ...]) -> xr.Dataset:
    """A model's sites, each with the dimensions ``lead`` before its own."""
    row, item, feature = axes.dims[0], axes.dims[1:], axes.feature_dims(model.transformed)
    known = {
        **dict.fromkeys(("breaks", "sticks", "types", *BOOKKEEPING), ("stick",)),
        **dict.fromkeys(("Z", "R"), (row, "stick")),
        "features": ("stick", *feature),
        "coefficients": ("stick", "basis"),
        "bit_weights": ("bit",),
        "aligned_features": ("feature", *feature),
        "X": axes.dims,
    }
    if model.draws_latent:
        known |= {"W": (row, "stick"), "cuts": (*item, "cut")}
    if model.lists:
        places = ("place",) * model.repeats
        known |= dict.fromkeys((OCCURS, "W", DEPTH), (row, "stick", *places))
        known |= dict.fromkeys((SPREAD, COUNT), ("stick",))
        known["offset"] = item[2:] if model.shares_offset else item
        known[MASKS] = ("stick", *feature[:2])
    return xr.Dataset(
        {
            # Any other site is a number, or has one for each pixel.
            name: axes.label(a, lead + known.get(name, item[: a.ndim - len(lead)]), name)
            for name, a in arrays.items()
        }
    )


def posterior_of(run: Sampled, aligned: np.ndarray) -> xr.Dataset:
    """The kept draws of every site, and of the aligned features."""
    kept, shape = run.draws.kept(), run.model.layout(run.axes.shape[1:]).feature
    arrays = {
        **{name: values[:, :: run.draws.stride] for name, values in run.draws.trace.items()},
        **{name: values for name, values in kept.items() if name not in BOOKKEEPING},
        "sticks": np.exp(-np.cumsum(kept["breaks"], -1)),
        "aligned_features": aligned.reshape(*aligned.shape[:3], *shape),
    }
    return labelled(run.model, run.axes, arrays, ("chain", "draw")).assign_coords(
        chain=np.arange(run.chains),
        draw=run.draws.numbers,
        stick=np.arange(run.states.size),
        feature=np.arange(aligned.shape[2]),
    )
