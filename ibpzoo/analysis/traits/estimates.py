"""``Traits``: the posterior draws of a table's loadings and correlations, and what follows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ibpzoo.analysis.loadings import Rotated
from ibpzoo.analysis.relabelling import Relabelled, places_in_draws
from ibpzoo.analysis.traits.covariances import Covariances
from ibpzoo.analysis.traits.extraction import admissible, extracted, residual_size
from ibpzoo.analysis.traits.rotation import aligned
from ibpzoo.sampler.run import Sampled

EXTRACTION_STEPS = 25
"""How many steps fit the traits to one draw's correlations, starting from those of the mean."""

LEAST_IN_A_SCALE = 0.2
"""A column with no loading this large belongs to no trait's scale."""


class Estimate(NamedTuple):
    """A posterior mean, with the ends of its central 90% interval."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Traits(NamedTuple):
    """A table's reported features, as factor analysts state them.

    Attributes:
        draws: their standardised loadings and their correlations, over (chain, draw). A draw that
            lacks a feature has loadings of 0 on it.
        srmr: (chain, draw), the root mean square of the correlations that they leave unexplained.
        agrees: the chains from which the estimates are made.
        levels: for each pixel, how many pixels its column has. Only a category has several.
        facets: the finer factors that make up the traits, if they have any.
        strengths: for rotated traits, the variance along each principal axis of the common factors.
    """

    draws: Rotated
    srmr: np.ndarray
    agrees: np.ndarray
    levels: np.ndarray
    facets: Rotated | None = None
    strengths: np.ndarray | None = None

    @property
    def loadings(self) -> Estimate:
        """(features, pixels): each column's standardised regression on the features."""
        return self._by_feature(self.draws.loadings)

    @property
    def correlations(self) -> Estimate:
        """(features, features): the correlations among the features' amplitudes."""
        return self._estimate(self.draws.correlations)

    @property
    def communalities(self) -> Estimate:
        """(pixels,): the share of each column's variance that the features explain."""
        return self._estimate(self.draws.communalities.clip(0, 1))

    @property
    def variances(self) -> Estimate:
        """(features,): each feature's share of the variance, averaged over the table's columns."""
        weighted = self.draws._replace(loadings=self.draws.loadings / np.sqrt(self.levels))
        return self._by_feature(weighted.variances / (1 / self.levels).sum())

    @property
    def reliabilities(self) -> Estimate:
        """(features,): McDonald's omega, for the sum of the columns that load most on each.

        That is the share of the sum's variance that the features explain. A column that loads
        negatively is reversed.
        """
        mean = self.loadings.mean
        keys = np.sign(mean) * (self.main_features == np.arange(len(mean))[:, None])
        keys *= np.abs(mean) >= LEAST_IN_A_SCALE
        of_sums = Rotated(self.draws.loadings @ keys.T, self.draws.correlations).communalities
        unique = (1 - self.draws.communalities).clip(0) @ np.abs(keys).T
        return self._by_feature(of_sums / (of_sums + unique).clip(1e-12))

    @property
    def misfit(self) -> Estimate:
        """The standardised root mean square residual, SRMR."""
        return self._estimate(self.srmr)

    @property
    def main_features(self) -> np.ndarray:
        """(pixels,): the feature on which each column loads most, or -1 if there are none."""
        sizes = np.abs(self.loadings.mean)
        return sizes.argmax(0) if len(sizes) else np.full(sizes.shape[1], -1)

    @property
    def trait_of_facets(self) -> np.ndarray:
        """(facets,): the trait with which each facet correlates most."""
        if self.facets is None:
            return np.zeros(0, int)
        # Each trait is nearly a combination of the facets, which its covariances with columns give.
        structure = self.correlations.mean @ self.loadings.mean
        correlations = np.linalg.lstsq(self.facets.loadings.T, structure.T)[0]
        return np.abs(correlations).argmax(1)

    def _estimate(self, values: np.ndarray) -> Estimate:
        """Summarise an array over (chain, draw, ...) by the draws of the chains that agree."""
        pooled = np.concatenate(values[self.agrees]).astype(float)
        return Estimate(pooled.mean(0), *np.quantile(pooled, [0.05, 0.95], axis=0))

    def _by_feature(self, values: np.ndarray) -> Estimate:
        """Summarise (chain, draw, feature, ...) values by the draws that have each feature."""
        has = self.draws.loadings.any(-1) & self.agrees[:, None, None]
        summaries = np.zeros((3, *values.shape[2:]))
        for k in np.flatnonzero(has.any((0, 1))):
            pooled = values[:, :, k][has[:, :, k]].astype(float)
            summaries[:, k] = pooled.mean(0), *np.quantile(pooled, [0.05, 0.95], axis=0)
        return Estimate(*summaries)


def by_rotation(covariances: Covariances, reference: Rotated) -> tuple[Rotated, np.ndarray]:
    """Extract as many factors as ``reference`` has from each draw, and rotate them to it.

    Returns:
        The factors over (chain, draw), and each draw's SRMR.
    """
    start = np.linalg.cholesky(reference.correlations).T @ reference.loadings
    unrotated = extracted(covariances.roots, start, EXTRACTION_STEPS, covariances.owners)
    unrotated = admissible(unrotated, covariances.owners)
    return aligned(unrotated, reference), residual_size(
        covariances.roots, unrotated, covariances.owners
    )


def of_features(
    run: Sampled, covariances: Covariances, found: Relabelled
) -> tuple[Rotated, np.ndarray]:
    """Standardise the sampler's own features in each draw, in the order that ``found`` has them.

    Returns:
        The factors over (chain, draw), and each draw's SRMR.
    """
    sticks, signs = (array[:, covariances.draws] for array in places_in_draws(run, found))
    choice = (sticks[..., None] == np.arange(covariances.loads.shape[-1])) * signs[..., None]
    loads = choice @ covariances.loads @ choice.mT
    deviations = np.sqrt(loads.diagonal(0, -2, -1))[..., None]
    identity = np.eye(sticks.shape[-1])
    correlations = np.where(identity, 1, loads / (deviations * deviations.mT).clip(1e-30))
    loadings = deviations * choice @ covariances.features
    unrotated = np.linalg.cholesky(correlations).mT @ loadings
    return Rotated(loadings, correlations), residual_size(
        covariances.roots, unrotated, covariances.owners
    )


def levels_in(run: Sampled) -> np.ndarray:
    """For each pixel of a run's table, how many pixels its column has."""
    owners = run.likelihood.owners(run.item[0])
    return np.bincount(owners)[owners]
