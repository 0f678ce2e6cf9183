"""The correlations among a table's columns that each posterior draw implies.

The data pins these down, even where it leaves open how the features share them out.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ibpzoo.inference.interfaces.tails import DEGREES
from ibpzoo.models.columns.bends import bent_pixels
from ibpzoo.sampler.run import Sampled

MOST_DRAWS = 250
"""The most draws of each chain that are read."""

POOLED_CELLS = 2**21
"""The mean over draws is taken over as many as have about this many loadings in all."""

LEAST_DEGREES = 3.0
"""Student-t noise's variance is taken at no fewer degrees of freedom, as it has none at 2."""

_AMPLITUDE_VARIANCES = {None: 0.0, "positive": 1 - 2 / math.pi, "signed": 1.0}


class Covariances(NamedTuple):
    """What each of some draws implies of a table's columns, or of its latent values.

    Each array of draws starts with the axes (chain, draw), and is in the kernels' units.

    Attributes:
        draws: the places of these draws among those that the run has kept.
        features: (sticks, pixels), the features' values, over each pixel's standard deviation.
        loads: (sticks, sticks), the covariance over rows of presence times amplitude.
        roots: (rank, pixels). Its transpose times itself is the part of the correlation matrix that
            the features, the minor factors and the bends make.
        spread: (pixels,), each pixel's standard deviation, which a category's levels share.
        owners: the column of each pixel, which is the same in every draw.
    """

    draws: np.ndarray
    features: np.ndarray
    loads: np.ndarray
    roots: np.ndarray
    spread: np.ndarray
    owners: np.ndarray

    def pooled_root(self) -> np.ndarray:
        """A (rank, pixels) root of the mean over draws, with its strongest directions first."""
        step = math.ceil(self.roots.size / POOLED_CELLS)
        roots = self.roots[:, ::step].astype(float)
        stacked = roots.reshape(-1, roots.shape[-1]) / math.sqrt(math.prod(roots.shape[:2]))
        _, sizes, directions = np.linalg.svd(stacked, full_matrices=False)
        return (sizes[:, None] * directions)[: 2 * roots.shape[2]]


def covariances_of(run: Sampled, every_draw: bool = False) -> Covariances:
    """Work out the covariances under the kept draws of a table's fit.

    Unless ``every_draw`` is set, they are evenly spaced ones among the draws that a file keeps.
    """
    places = run.draws.numbers
    run = run if every_draw else run.replace(draws=run.draws.compact())
    sites = run.draws.kept()
    step = 1 if every_draw else math.ceil(len(run.draws.numbers) / MOST_DRAWS)
    kept = {name: values[:, ::step] for name, values in sites.items()}
    scale = run.units.scale.astype(np.float32)
    features = run.likelihood.contrasts(kept["features"] / scale)
    loads = _covariance_of_loads(run, kept)
    roots = np.linalg.cholesky(loads).mT.astype(np.float32) @ features
    if "minor_loadings" in kept:
        minor = run.likelihood.contrasts(kept["minor_loadings"] / scale)
        roots = np.concatenate([roots, minor], 2)

    if "bends" in kept:  # the squares have a variance of about 1, and are nearly uncorrelated
        bends = kept["bends"] * bent_pixels(run.likelihood.table)
        roots = np.concatenate([roots, run.likelihood.contrasts(bends)], 2)

    variances = (roots**2).sum(2) + _noise_variances(run, kept)
    owners = run.likelihood.owners(variances.shape[-1])
    if owners[-1] + 1 < len(owners):
        is_same = owners[:, None] == owners
        variances = variances @ (is_same / is_same.sum(0))
    spread = np.sqrt(variances).astype(np.float32)
    draws = np.searchsorted(places, run.draws.numbers[::step])
    return Covariances(
        draws, features / spread[:, :, None], loads, roots / spread[:, :, None], spread, owners
    )


def _covariance_of_loads(run: Sampled, kept: dict[str, np.ndarray]) -> np.ndarray:
    """The covariance of presence times amplitude in each draw, as (chain, draw, stick, stick)."""
    sticks = np.exp(-np.cumsum(kept["breaks"], -1, dtype=float)).clip(1e-12, 1 - 1e-9)
    identity = np.eye(sticks.shape[-1])
    amplitudes = identity * _AMPLITUDE_VARIANCES[run.model.amplitudes or None]
    squares = np.ones(1)
    if "precision_root" in kept:
        root = kept["precision_root"].astype(float)
        amplitudes = np.linalg.inv(root @ root.mT)
        squares = amplitudes.diagonal(0, -2, -1)
    of_presence = identity * (squares * sticks * (1 - sticks))[..., None]
    return amplitudes * sticks[..., None] * sticks[..., None, :] + of_presence


def _noise_variances(run: Sampled, kept: dict[str, np.ndarray]) -> np.ndarray:
    """The variance of each pixel's noise in each draw, in the kernels' units."""
    noise = kept["noise"] if "noise" in kept else vars(run.likelihood)["noise"]
    variances = (noise / run.units.scale) ** 2
    if DEGREES not in kept:
        return variances
    degrees = kept[DEGREES].clip(LEAST_DEGREES)[..., None]
    is_heavy = run.likelihood.measured(len(run.units.scale))
    return variances * np.where(is_heavy, degrees / (degrees - 2), 1)
