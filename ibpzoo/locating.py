"""Where the reported features lie in some rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import xarray as xr
from jax import Array

from .consensus import Consensus
from .givens import Givens
from .inference.padding import widened
from .inference.parts import Likelihood, Params, Placement
from .inference.programs import compiled
from .models.transforming import Transforming
from .new_data import Rows
from .prediction import best_explanations
from .run import Run


class Parts(NamedTuple):
    """Rows taken apart."""

    places: xr.Dataset | None
    """None if features do not move."""
    present: np.ndarray
    """(rows, K)"""
    images: np.ndarray
    """(rows, K, *item shape): each feature where it lies, or 0."""
    rebuilt: np.ndarray
    """(rows, *item shape): the mean of the data, given those."""


def locate(run: Run, found: Consensus, rows: Rows) -> xr.Dataset:
    """Each feature's probability in each row, and its place in the row's likeliest explanation."""
    if not isinstance(run.model, Transforming):
        raise ValueError(
            "The features of an IBP are always in the same place. Use encode for which rows have "
            "them, or fit a TransformedIBP."
        )
    return _places(run, rows, *best_explanations(run, found, rows.flat))


def take_apart(run: Run, found: Consensus, rows: Rows) -> Parts:
    """The likeliest explanation of a few rows, as pictures."""
    codes, z, r = best_explanations(run, found, rows.flat)
    placement, images = (
        run.model.placement(run.axes.shape[1:]),
        np.zeros((*z.shape, rows.flat.shape[1])),
    )
    for k, feature in enumerate(found.features):
        sources = _sources(placement, r[:, k]) if run.model.transformed else np.arange(len(feature))
        images[:, k] = np.r_[feature, 0][np.asarray(sources)]
    places = _places(run, rows, codes, z, r) if run.model.transformed else None
    images, givens = images * z[..., None], Givens(run)
    given = givens.reported(found)
    total = widened(images.sum(1) / run.units.scale, givens.padded - givens.pixels)
    mean = _mean(givens.padded_terms, given.params, (given.offset + total).astype(np.float32))
    rebuilt = givens.cells(mean, len(total)).reshape(rows.values.shape)
    return Parts(places, z, images.reshape(*z.shape, *run.axes.shape[1:]), rebuilt)


@compiled()
def _sources(placement: Placement, r: Array) -> Array:
    return placement.sources(r)


@compiled()
def _mean(likelihood: Likelihood, params: Params, activation: Array) -> Array:
    return likelihood.observed(params, activation).mean


def _places(run: Run, rows: Rows, codes: np.ndarray, z: np.ndarray, r: np.ndarray) -> xr.Dataset:
    assert isinstance(run.model, Transforming)
    placement, poses = run.model.layings(run.axes.shape[1:])
    centres, pose = placement.centres(r), r // placement.chances.n_positions
    numbers = {"y": centres[..., 0], "x": centres[..., 1]}
    for name in ("degrees", "factor", "flipped"):
        numbers[name] = np.array([getattr(step, name) for step in poses], float)[pose]
    if len(run.axes.shape) == 2:
        del numbers["y"], numbers["degrees"]
    values = {"probability": codes.astype(float)}
    values |= {name: np.where(z, a, np.nan) for name, a in numbers.items()}
    if any(step.warp for step in poses):
        values["warp"] = np.where(z, np.array([step.warp for step in poses])[pose], "")
    dims = rows.axes.dims[0], "feature"
    places = xr.Dataset({name: rows.axes.label(a, dims, name) for name, a in values.items()})
    return places.assign_coords(feature=np.arange(z.shape[1]))
