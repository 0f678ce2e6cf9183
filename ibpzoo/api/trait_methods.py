"""The results of ``Fit`` that state a table's features as a paper on factor analysis does."""

from __future__ import annotations

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.analysis.traits.estimates import Estimate, Traits
from ibpzoo.api.base import FitBase


class TraitMethods(FitBase):
    """Loadings, correlations and facets, for a table that was fitted with amplitudes or ``Mixed``.

    Under ``Mixed`` they are of the latent values, and a category has a row for each level.
    """

    @property
    def loadings(self) -> pd.DataFrame:
        """The standardised loadings, with a row for each column and a column for each feature.

        They are the pattern: each column's regression on the features, with all at variance 1.
        ``traits`` has their intervals.
        """
        features = pd.RangeIndex(self.n_features, name="feature")
        return pd.DataFrame(self._traits.loadings.mean.T, self._columns, features)

    @property
    def correlations(self) -> pd.DataFrame:
        """The correlations among the features' amplitudes. ``traits`` has their intervals."""
        features = pd.RangeIndex(self.n_features, name="feature")
        return pd.DataFrame(self._traits.correlations.mean, features, features)

    @property
    def facets(self) -> pd.DataFrame:
        """The loadings on the finer factors that make up the traits, laid out as ``loadings`` is.

        Its columns are labelled by ``trait`` and ``facet``, so ``facets[0]`` has those of trait 0.
        If the traits have no facets, each is its own one facet.
        """
        traits = self._traits
        loadings, owners = traits.loadings.mean, np.arange(self.n_features)
        if traits.facets is not None:
            loadings, owners = traits.facets.loadings, traits.trait_of_facets
        labels = pd.MultiIndex.from_arrays([owners, range(len(owners))], names=["trait", "facet"])
        return pd.DataFrame(loadings.T, self._columns, labels).sort_index(axis=1)

    @property
    def traits(self) -> xr.Dataset:
        """What a paper reports of the features, with 90% intervals.

        It holds ``loadings``, ``correlations``, ``communality``, each feature's share of the
        ``variance`` and its ``reliability`` (omega), and the fit's ``srmr``. Each has a last
        dimension ``estimate``, with the posterior "mean" and the interval's "low" and "high". With
        correlated amplitudes it also has each row's ``score`` and ``score_error``.
        """
        traits = self._traits
        axes = self._run.axes
        row, column = axes.dims
        loadings = Estimate(*(values.T for values in traits.loadings))
        estimates = {
            "loadings": ((column, "feature"), loadings),
            "correlations": (("feature", "other_feature"), traits.correlations),
            "communality": ((column,), traits.communalities),
            "variance": (("feature",), traits.variances),
            "reliability": (("feature",), traits.reliabilities),
            "srmr": ((), traits.misfit),
        }
        arrays = {
            name: axes.result(np.stack(estimate, -1), (*dims, "estimate"), name)
            for name, (dims, estimate) in estimates.items()
        }
        if (errors := self._findings.score_errors) is not None:
            by_row = {"score": self._found.amplitudes, "score_error": errors}
            arrays |= {name: axes.result(by_row[name], (row, "feature"), name) for name in by_row}
        numbers = np.arange(self.n_features)
        labels = {"feature": numbers, "other_feature": numbers, "estimate": list(Estimate._fields)}
        return xr.Dataset(arrays).assign_coords(labels)

    @property
    def _traits(self) -> Traits:
        """The draws of the loadings and correlations. Other fits raise an AttributeError."""
        if (traits := self._findings.traits) is None:
            raise AttributeError(
                "Only a table that was fitted with amplitudes, or with Mixed(), has loadings. Fit "
                'IBP(Mixed(), amplitudes="signed"), or use features.'
            )
        return traits

    @property
    def _columns(self) -> pd.Index:
        """The labels of the table's columns, or of its latent values."""
        axes = self._run.axes
        labels = axes.index(axes.dims[1])
        return (
            pd.RangeIndex(axes.shape[1])
            if labels is None
            else pd.Index(labels, tupleize_cols=False)
        )
