"""Features as factor analysis states them: loadings, and the variance that each explains."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from ibpzoo.inference.search.factors import is_strong
from ibpzoo.models.likelihoods.gaussian import Gaussian
from ibpzoo.sampler.run import Sampled


class Shares(NamedTuple):
    """They are the model's own, in which features are independent. For mixed data they are of the
    latent values."""

    spread: np.ndarray
    """(pixels,): the standard deviation of each, which a category's levels share."""
    sizes: np.ndarray
    """(features,): the standard deviation of z·w."""
    loadings: np.ndarray
    """(features, pixels): the values, times their size and over their spread."""
    explained: np.ndarray
    """(features,): the share of the variance, averaged over the table's columns."""

    def of(self, order: np.ndarray, signs: np.ndarray) -> Shares:
        """Those of some features, after any change of sign."""
        loadings = (self.loadings * signs[:, None])[order]
        return Shares(self.spread, self.sizes[order], loadings, self.explained[order])

    def reported(self, run: Sampled, values: np.ndarray) -> np.ndarray:
        """Features or an offset in the data's units, or else in those of the latent spread."""
        if not run.likelihood.latent:
            return values
        return (cast(Gaussian, run.likelihood).contrasts(values) / self.spread).astype(values.dtype)


def shares_of(run: Sampled, features: np.ndarray, usage: np.ndarray, chains: np.ndarray) -> Shares:
    """From the mean features in the kernels' units, and the share of rows that have each."""
    likelihood, sizes = cast(Gaussian, run.likelihood), _sizes(run, usage)
    owners = likelihood.owners(features.shape[1])
    loadings, levels = likelihood.contrasts(features) * sizes[:, None], np.bincount(owners)[owners]
    variances = (loadings**2).sum(0) + _noise(run, chains) ** 2
    spread = np.sqrt(np.bincount(owners, variances)[owners] / levels)
    loadings /= spread
    return Shares(spread, sizes, loadings, (loadings**2 / levels).sum(1) / (owners[-1] + 1))


def strong(run: Sampled, features: np.ndarray, usage: np.ndarray, chain: int) -> np.ndarray:
    """Which of a chain's features are more than chance, or than one column's own noise.

    With amplitudes those others fit as well as none at all, so they come and go, and slowly.
    """
    likelihood, pixels = cast(Gaussian, run.likelihood), features.shape[1]
    squares = (features * _sizes(run, usage)[:, None] / _noise(run, np.array([chain]))) ** 2
    ties = np.zeros_like(squares)
    np.maximum.at(ties.T, likelihood.owners(pixels), (squares / (1 + squares)).T)
    return is_strong(ties, run.rows, pixels)


def _sizes(run: Sampled, usage: np.ndarray) -> np.ndarray:
    prior = run.model.amplitude_prior
    return np.sqrt((usage - (usage * (prior.mean if prior else 1)) ** 2).clip(0))


def _noise(run: Sampled, chains: np.ndarray) -> np.ndarray:
    """Its mean in these chains, in the kernels' units."""
    draws, fixed = run.draws.kept().get("noise"), getattr(run.likelihood, "noise", None)
    return (fixed if draws is None else draws[chains].mean((0, 1))) / run.units.scale
