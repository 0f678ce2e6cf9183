"""Where the reported features lie in some rows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import xarray as xr
from jax import Array

from ibpzoo.analysis import listed_prediction, sampled_prediction
from ibpzoo.analysis.occurring import explained, transforming, whereabouts
from ibpzoo.analysis.posterior_draws import PosteriorDraws
from ibpzoo.analysis.prediction import best_explanations
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.data.new_data import Rows
from ibpzoo.inference.data.padding import widened
from ibpzoo.inference.interfaces.parts import Likelihood, Params, Placement
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.models.transforming import Transforming
from ibpzoo.sampler.run import Sampled
from ibpzoo.system.errors import InputError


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


def locate(run: Sampled, found: Relabelled, rows: Rows) -> xr.Dataset:
    """Each feature's probability in each row, and its place in the row's likeliest explanation."""
    model = transforming(run)
    if model.repeats:
        raise InputError("With repeats, a feature has no one place in a row. Use occurrences.")
    if not model.lists:
        return _places(model, rows, *best_explanations(run, found, rows.flat))
    codes, lines = (
        listed_prediction.encode(run, found, rows.flat),
        explained(run, found, rows.flat, 0)[0],
    )
    z, r = np.zeros(codes.shape, bool), np.zeros(codes.shape, int)
    z[lines.row, lines.feature], r[lines.row, lines.feature] = True, lines.r
    return _places(model, rows, codes, z, r)


def take_apart(run: Sampled, found: Relabelled, rows: Rows) -> Parts:
    """The likeliest explanation of a few rows, as pictures."""
    if run.likelihood.latent:
        raise InputError(
            "The parts of a mixed table are not pictures. Use plot_features or report."
        )
    if run.model.amplitudes:
        degrees = sampled_prediction.encode(run, found, rows.flat, amplitudes=True)
        images = (degrees[..., None] * found.features).reshape(*degrees.shape, *run.axes.shape[1:])
        present = sampled_prediction.encode(run, found, rows.flat) > 0.5
        return Parts(
            None, present, images, images.sum(1) + found.offset.reshape(run.axes.shape[1:])
        )
    codes, z, r = best_explanations(run, found, rows.flat)
    placement, images = (
        run.model.placement(run.axes.shape[1:]),
        np.zeros((*z.shape, rows.flat.shape[1])),
    )
    for k, feature in enumerate(found.features):
        sources = (
            sources_of(placement, r[:, k]) if run.model.transformed else np.arange(len(feature))
        )
        images[:, k] = np.r_[feature, 0][np.asarray(sources)]
    places = _places(run.model, rows, codes, z, r) if isinstance(run.model, Transforming) else None
    images, shape = images * z[..., None], run.axes.shape[1:]
    made = rebuilt(run, found, images.sum(1)).reshape(rows.values.shape)
    return Parts(places, z, images.reshape(*z.shape, *shape), made)


def rebuilt(run: Sampled, found: Relabelled, total: np.ndarray) -> np.ndarray:
    """The mean of flat rows whose reported features add up to this, or a mixed table's median."""
    if isinstance(run.likelihood, Mixed) and found.shares:
        cuts = run.draws.kept()["cuts"][found.agrees].mean((0, 1))
        return run.likelihood.cells((found.offset + total) * found.shares.spread, cuts, run.units)
    posterior = PosteriorDraws(run)
    given, total = posterior.reported(found), widened(total / run.units.scale, posterior.spare)
    mean = _mean(posterior.padded_terms, given.params, (given.offset + total).astype(np.float32))
    return posterior.cells(mean, len(total))


@compiled()
def sources_of(placement: Placement, r: Array) -> Array:
    """``Placement.sources``, for the host."""
    return placement.sources(r)


@compiled()
def _mean(likelihood: Likelihood, params: Params, activation: Array) -> Array:
    return likelihood.distribution(params, activation).mean


def _places(
    model: Transforming, rows: Rows, codes: np.ndarray, z: np.ndarray, r: np.ndarray
) -> xr.Dataset:
    values = {"probability": codes.astype(float)}
    for name, own in whereabouts(model, rows.axes.shape[1:], r).items():
        values[name] = np.where(z, own, "" if name == "warp" else np.nan)
    dims = rows.axes.dims[0], "feature"
    places = xr.Dataset({name: rows.axes.result(a, dims, name) for name, a in values.items()})
    return places.assign_coords(feature=np.arange(z.shape[1]))
