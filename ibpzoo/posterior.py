"""Draws as xarray holds them."""

from __future__ import annotations

import dataclasses

import numpy as np
import xarray as xr

from .draws import Arrays
from .models.model import Model
from .models.supervised import Supervised
from .observations import Axes
from .run import Run

BOOKKEEPING = ("slot", "shift", "flip")
"""Kept with each draw to align it, and no part of the posterior."""


def own_names(model: Model) -> tuple[str, ...]:
    """Names that this model's results use and others' do not, so the data's dimensions cannot."""
    if isinstance(model, Supervised):
        return "coefficients", "coefficient_scale", "basis", "bit", "bit_weights", "mean", "sd"
    arguments = dataclasses.fields(model.likelihood) if model.likelihood else ()
    return (*(field.name for field in arguments), *["types"] * bool(model.type_names))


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
    return xr.Dataset(
        {
            # Any other site is a number, or has one for each pixel.
            name: axes.label(a, lead + known.get(name, item[: a.ndim - len(lead)]), name)
            for name, a in arrays.items()
        }
    )


def posterior_of(run: Run, aligned: np.ndarray) -> xr.Dataset:
    """The kept draws of every site, and of the aligned features."""
    assert run.draws is not None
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
