"""The Indian Buffet Process (Griffiths and Ghahramani, 2005)."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar

import numpyro
import numpyro.distributions as dist
from jax import Array

from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.site_recorder import SiteRecorder
from ibpzoo.models.likelihoods.likelihood import Likelihood
from ibpzoo.models.model import Model
from ibpzoo.models.sites.data import ModelData, sample_data
from ibpzoo.models.sites.features import (
    sample_features,
    sample_presence,
    sample_sticks,
    sparse_prior,
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class IBP(Model):
    """Each row is made of some of the features, and a feature is always in the same place.

    The generative model::

        breaks[k] ~ Exponential(alpha),  sticks[k] = exp(-breaks[0] - ... - breaks[k])
        Z[n, k] ~ Bernoulli(sticks[k])
        W[n, k] ~ Normal(0, 1), or its positive half; or 1, with no amplitudes
        X[n] ~ likelihood(Σ_k Z[n, k] · W[n, k] · features[k])

    Args:
        likelihood: any. None picks ``NoisyOr`` for 0/1 data with no amplitudes, ``Mixed`` for a
            DataFrame that holds text, and otherwise ``LinearGaussian``.
        alpha: α, the expected number of features in a row: a number, a NumPyro distribution,
            or None for Exponential(1).
        max_features: the truncation. None lets ``fit`` grow it until it does not bind.
        amplitudes: "positive" or "signed", for a row to have each feature to a degree. The
            likelihood must be ``LinearGaussian`` or ``Mixed``.

    >>> ibp.IBP(ibp.LinearGaussian(noise=0.5), alpha=2)
    IBP(likelihood=LinearGaussian(noise=0.5), alpha=2.0)
    """

    amplitudes: str | None = dataclasses.field(default=None, kw_only=True)

    family: ClassVar[str] = "plain"
    takes_tables: ClassVar[bool] = True

    def __call__(
        self, X: Any = None, *, covariates: Any = None, shape: tuple[int, ...] | None = None
    ) -> Array:
        """Run as a NumPyro model: of the data ``X``, or of new data with ``shape``, rows first.

        With ``covariates``, it also samples their ``slopes``.
        """
        with SiteRecorder(self, X=X, shape=shape, covariates=covariates):
            return self._run(X, shape, covariates=covariates)[0]

    def program(self, data: ModelData) -> tuple[Array, Array]:
        alpha = hyperpriors.sample("alpha", self.alpha)
        likelihood = self.resolved_likelihood.generative_model(self.layout(data.item))

        # With amplitudes, only sparse values keep the features from being rotated at will.
        prior = sparse_prior(likelihood.feature) if self.amplitudes else likelihood.feature
        features = sample_features(prior, self.truncation, data.item)

        with numpyro.plate("columns", self.truncation):
            log_sticks = sample_sticks(alpha)
            with numpyro.plate("rows", data.rows):
                z = sample_presence(log_sticks)
                loads = z
                if self.amplitudes:
                    degree = dist.HalfNormal() if self.amplitudes == "positive" else dist.Normal()
                    loads = z * numpyro.sample("W", degree)

        total = (loads.astype(features.dtype) @ features).reshape(data.rows, *data.item)
        for part in self.parts:
            total += part.sample(data.inputs[part.name], data.item)
        return sample_data(likelihood.observe(total), data, self.resolved_likelihood.binary), z

    def can_gain_amplitudes(self, likelihood: Likelihood) -> bool:
        return likelihood.quadratic and not self.amplitudes
