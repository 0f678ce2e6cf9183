"""Draws as xarray and ArviZ hold them."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from .diagnostics import arviz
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
    return ("types",) if model.type_names else ()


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


def for_arviz(posterior: xr.Dataset, observed: xr.DataArray | None) -> Any:
    """The container of whichever ArviZ is installed."""
    if not posterior.sizes["feature"]:
        posterior = posterior.drop_dims("feature")
    groups = {"posterior": posterior, "sample_stats": xr.Dataset({"lp": posterior["log_joint"]})}
    if observed is not None:
        groups["observed_data"] = observed.to_dataset()
    # ArviZ expects every dimension to have labels.
    groups = {
        name: group.assign_coords(
            {dim: np.arange(size) for dim, size in group.sizes.items() if dim not in group.coords}
        )
        for name, group in groups.items()
    }
    if arviz().__version__.startswith("0."):
        return arviz().InferenceData(**groups)
    return xr.DataTree.from_dict(groups)
