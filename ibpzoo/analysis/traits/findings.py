"""What the fit of a table with correlated amplitudes reports: its traits.

If rows clearly lack some features, that fixes their rotation, and the features are reported as the
chains have them. Otherwise any rotation fits as well, and only the correlations among the columns
are known. The traits are then the factors of those, in simple structure.
"""

from __future__ import annotations

import functools
import math
from typing import Any, cast

import numpy as np

from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.loadings import Rotated, Shares
from ibpzoo.analysis.mixing import LEAST_ESS, MOST_RHAT, measure
from ibpzoo.analysis.relabelling import Relabelled, relabel
from ibpzoo.analysis.traits.counting import Levels, levels_of
from ibpzoo.analysis.traits.covariances import Covariances, covariances_of
from ibpzoo.analysis.traits.estimates import Traits, by_rotation, levels_in, of_features
from ibpzoo.analysis.traits.scores import amplitude_errors, rotated_scores
from ibpzoo.data.new_data import RowData
from ibpzoo.data.screening import dense_rows
from ibpzoo.sampler.run import Sampled, SettledTraits

SPARSE = 0.8
"""A feature in less than this share of the rows is clearly lacking in the others."""

CONGRUENT = 0.95
"""A chain has a rotated trait if its mean loadings have this cosine with those of all chains."""

MOST_JUDGED = 400
"""The most loadings, and the most correlations, whose mixing is measured."""

BY_CHANCE = 0.02
"""The verdict passes over this share of the worst of them, as among so many some will look bad."""

UNJUDGED = "log_joint", "noise", "feature_scale"
"""The traces that depend on how the features and the minor factors share out the variance."""


class TraitFindings(Findings):
    """The ``Findings`` of a table with correlated amplitudes.

    Weak and passing structure is neither listed nor judged. It still serves the predictions.
    """

    @functools.cached_property
    def found(self) -> Relabelled:
        return self._relabelled if self._levels is None else self._as_features(self._levels.traits)

    @functools.cached_property
    def traits(self) -> Traits:
        if self._levels is None:
            return cast(Traits, super().traits)
        draws, srmr = by_rotation(self._covariances, self._levels.traits)
        agrees = np.asarray(_by_chain(draws, self._levels.traits).all(1))
        strengths = (self._pooled_root**2).sum(1)
        agrees[self.run.best_chain] |= not agrees.any()
        return Traits(draws, srmr, agrees, levels_in(self.run), self._levels.facets, strengths)

    def trait_draws(self, run: Sampled) -> dict[str, np.ndarray]:
        covariances = covariances_of(run, every_draw=True)
        if self._levels is None:
            draws = of_features(run, covariances, self.found)[0]
        else:
            draws = by_rotation(covariances, self._levels.traits)[0]
        return {name: values.astype(np.float32) for name, values in draws._asdict().items()}

    def aligned(self, run: Sampled) -> np.ndarray:
        if self._levels is None:
            return super().aligned(run)
        return (self.trait_draws(run)["loadings"] * self._reported_unit).astype(np.float32)

    @functools.cached_property
    def traces(self) -> dict[str, np.ndarray]:
        draws = self.traits.draws
        above = np.triu_indices(draws.loadings.shape[2], 1)
        families = {
            "slowest loading": draws.loadings.reshape(*draws.loadings.shape[:2], -1),
            "slowest correlation": draws.correlations[:, :, *above],
        }
        traces = {name: _slowest(values) for name, values in families.items() if values.size}
        others = {name: trace for name, trace in super().traces.items() if name not in UNJUDGED}
        return (traces or {"srmr": self.traits.srmr}) | others

    @property
    def has_same_fit(self) -> bool:
        return bool((self.table["r_hat"] <= MOST_RHAT).all())

    @property
    def score_errors(self) -> np.ndarray | None:
        return self._settled and self._settled.errors

    def truncation_note(self) -> str | None:
        return None if self.run.model.is_dense else super().truncation_note()

    def concluded(self, values: Any) -> Sampled:
        """Return the run with its traits fixed, and with its training rows' scores on them."""
        run = self.run
        if self._settled or values is None:
            return run
        rows = dense_rows(run.model.screened(values), np.arange(values.shape[0]))
        data = RowData(rows, run.setup.inputs)
        if self._levels is None:
            settled = SettledTraits(np.array(run.made), amplitude_errors(run, self.found, data))
        else:
            shares = cast(Shares, self.found.shares)
            scores, errors = rotated_scores(run, shares, data)
            factors = (*self._levels.traits, *(self._levels.facets or ()))
            settled = SettledTraits(np.array(run.made), errors, scores, *factors)
        return run.replace(traits=settled)

    @property
    def _settled(self) -> SettledTraits | None:
        """The traits as they were fixed when the run stopped, unless it has drawn more since."""
        settled = self.run.setup.traits
        return settled if settled and settled.made == self.run.made else None

    @functools.cached_property
    def _covariances(self) -> Covariances:
        """What some of the kept draws imply of the columns."""
        return covariances_of(self.run)

    @functools.cached_property
    def _pooled_root(self) -> np.ndarray:
        """A root of the posterior mean of the columns' correlations."""
        return self._covariances.pooled_root()

    @functools.cached_property
    def _relabelled(self) -> Relabelled:
        """The sampler's own features, matched across the chains."""
        return relabel(self.run)

    @functools.cached_property
    def _levels(self) -> Levels | None:
        """The rotated traits and facets, or None if the sampler's own features are reported."""
        if settled := self._settled:
            if settled.loadings is None:
                return None
            traits = Rotated(settled.loadings, cast(np.ndarray, settled.correlations))
            if settled.facet_loadings is None:
                return Levels(traits, None)
            facets = Rotated(settled.facet_loadings, cast(np.ndarray, settled.facet_correlations))
            return Levels(traits, facets)
        if not self.run.model.is_dense and self._are_features_sparse():
            return None
        owners = self._covariances.owners
        most = self.run.setup.ceiling or self.run.states.size
        return levels_of(self._pooled_root, self.run.rows, owners, most)

    def _are_features_sparse(self) -> bool:
        """Whether lasting features that many rows lack make up most of the correlations."""
        found = self._relabelled
        loadings = cast(Shares, found.shares).loadings[found.usage < SPARSE]
        return bool(_correlation_size(loadings) > _correlation_size(self._pooled_root) / 2)

    @property
    def _spread(self) -> np.ndarray:
        """The posterior mean of each pixel's standard deviation, in the kernels' units."""
        return self._covariances.spread.mean((0, 1), dtype=float)

    @property
    def _reported_unit(self) -> np.ndarray | float:
        """What a loading of 1 is in the units of ``found``'s features."""
        return 1.0 if self.run.likelihood.latent else self._spread * self.run.units.scale

    def _as_features(self, reference: Rotated) -> Relabelled:
        """State rotated traits as features that every row has. ``reference`` is their target."""
        run = self.run
        traits = self.traits
        loadings = traits.loadings.mean
        count = len(loadings)
        sizes = np.ones(count)
        mean = Rotated(loadings, traits.correlations.mean)
        shares = Shares(self._spread, sizes, loadings, traits.variances.mean, mean)
        offsets = np.asarray(run.widened(0).running_means.offset)
        offset = offsets.mean(0) / run.made * run.units.scale + run.units.centre
        has_trait = _by_chain(traits.draws, reference)
        codes = np.ones((run.axes.shape[0], count))
        scores = self._settled and self._settled.scores
        return Relabelled(
            features=loadings * self._reported_unit,
            offset=run.interpreter.standardised(offset, shares),
            codes=codes,
            usage=sizes,
            types=sizes[:, None],
            agrees=traits.agrees,
            slots=np.where(has_trait, np.arange(count), -1),
            shifts=np.zeros(has_trait.shape, int),
            signs=np.ones(has_trait.shape, int),
            centring=np.zeros(count, int),
            disputed=0,
            amplitudes=codes * np.nan if scores is None else scores,
            occurrences=sizes * run.rows,
            shares=shares,
        )


def _by_chain(draws: Rotated, reference: Rotated) -> np.ndarray:
    """(chains, traits): whether each chain's mean loadings are congruent with the reference's."""
    means = draws.loadings.mean(1)
    lengths = np.linalg.norm(means, axis=-1) * np.linalg.norm(reference.loadings, axis=-1)
    return (means * reference.loadings).sum(-1) >= CONGRUENT * lengths


def _correlation_size(root: np.ndarray) -> float:
    """The root of the sum of squares of the correlations in a (rank, pixels) ``root``."""
    return math.sqrt(max(((root @ root.T) ** 2).sum() - ((root**2).sum(0) ** 2).sum(), 0))


def _slowest(draws: np.ndarray) -> np.ndarray:
    """Of (chain, draw, quantities) draws, those of the quantity that mixes worst, beyond chance."""
    chosen = np.random.default_rng(0).permutation(draws.shape[-1])[:MOST_JUDGED]
    r_hat, ess = np.transpose([measure(draws[..., i])[2:] for i in chosen])
    shortfall = np.maximum((r_hat - 1) / (MOST_RHAT - 1), LEAST_ESS / ess)
    return draws[..., chosen[np.argsort(-shortfall)[int(BY_CHANCE * len(chosen))]]]
