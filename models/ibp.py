"""The Indian Buffet Process (Griffiths and Ghahramani, 2005)."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import xarray as xr
from jax import Array

from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.models.common.choices import PRESENCE
from ibpzoo.models.common.site_recorder import SiteRecorder
from ibpzoo.models.likelihoods.counts import Counts
from ibpzoo.models.model import Model
from ibpzoo.models.sites.amplitudes import (
    DENSE_ALPHA,
    sample_correlated_amplitudes,
    sample_minor_factors,
)
from ibpzoo.models.sites.counts import sample_counts
from ibpzoo.models.sites.data import ModelData, sample_data
from ibpzoo.models.sites.features import (
    sample_features,
    sample_presence,
    sample_sticks,
    sparse_prior,
)
from ibpzoo.system.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class IBP(Model):
    """Each row is made of some of the features, and a feature is always in the same place.

    The generative model::

        breaks[k] ~ Exponential(alpha),  sticks[k] = exp(-breaks[0] - ... - breaks[k])
        Z[n, k] ~ Bernoulli(sticks[k])
        W[n] ~ Normal(0, Φ) if signed, with Φ inverse Wishart; half-normal if positive; or else 1
        X[n] ~ likelihood(Σ_k Z[n, k] · W[n, k] · features[k] + any minor factors)

    ``Counts`` brings its own priors for the features and for W.

    Args:
        likelihood: any. None picks ``NoisyOr`` for 0/1 data with no amplitudes, ``Mixed`` for a
            DataFrame that holds text, and otherwise ``LinearGaussian``.
        alpha: α, the expected number of features in a row: a number, a NumPyro distribution,
            or None for Exponential(1). With correlated amplitudes, None also lets ``fit`` give
            every row of a table every feature, as α = 1e12 does.
        max_features: the truncation. None lets ``fit`` grow it until it does not bind.
        amplitudes: "positive" or "signed", for a row to have each feature to a degree. The
            likelihood must be ``LinearGaussian`` or ``Mixed``.
        correlated: whether signed amplitudes correlate, as they do by default, except in ``sites``.
            With False they are independent standard normals.
        minor_factors: how many weak factors every row has besides its features, to carry the rest
            of a table's dependence. They need correlated amplitudes. With None, ``fit`` gives a
            table up to eight, and elsewhere there are none.

    >>> ibp.IBP(ibp.LinearGaussian(noise=0.5), alpha=2)
    IBP(likelihood=LinearGaussian(noise=0.5), alpha=2.0)
    """

    amplitudes: str | None = dataclasses.field(default=None, kw_only=True)
    correlated: bool | None = dataclasses.field(default=None, kw_only=True)
    minor_factors: int | None = dataclasses.field(default=None, kw_only=True)

    family: ClassVar[str] = "plain"
    takes_tables: ClassVar[bool] = True

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.correlated is not None:
            if not isinstance(self.correlated, bool | np.bool_):
                raise TypeError(f"correlated must be True, False or None, not {self.correlated!r}.")
            self._set("correlated", bool(self.correlated))
        if self.minor_factors is not None:
            self._set("minor_factors", whole_number("minor_factors", self.minor_factors, 0))

    def __call__(
        self, X: Any = None, *, covariates: Any = None, shape: tuple[int, ...] | None = None
    ) -> Array:
        """Run as a NumPyro model: of the data ``X``, or of new data with ``shape``, rows first.

        With ``covariates``, it also samples their ``slopes``.
        """
        model = self
        if isinstance(self.likelihood, Counts) and isinstance(X, pd.DataFrame | xr.DataArray):
            labels = X.columns if isinstance(X, pd.DataFrame) else X.indexes.get(X.dims[-1])
            model = self.replace(likelihood=self.likelihood.for_columns(labels, X.shape[-1]))
        with SiteRecorder(model, X=X, shape=shape, covariates=covariates):
            return model._run(X, shape, covariates=covariates)[0]

    def sites(self, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """Call the model with these arguments, and return every NumPyro site's value by its name.

        It is for larger models, as in ``Z = model.sites(X)["Z"]``. A scope changes no name here.

        Signed amplitudes are independent here, unless the model asks for ``correlated`` ones. Those
        can be mixed into each other at no cost, so a coefficient on one would mean little.
        """
        is_default = self.is_correlated and not (
            self.correlated or self.minor_factors or self.is_dense
        )
        return Model.sites(self.replace(correlated=False) if is_default else self, *args, **kwargs)

    def program(self, data: ModelData) -> tuple[Array, Array]:
        alpha = hyperpriors.sample("alpha", self.alpha)
        if isinstance(self.likelihood, Counts):
            return sample_counts(self.likelihood, alpha, self.max_features, data)
        likelihood = self.resolved_likelihood.generative_model(self.layout(data.item))

        # With amplitudes, sparse values help Z to keep the features from being rotated at will.
        is_sparse = self.amplitudes and not self.is_dense
        prior = sparse_prior(likelihood.feature) if is_sparse else likelihood.feature
        features = sample_features(prior, self.truncation, data.item)

        with numpyro.plate("columns", self.truncation):
            log_sticks = sample_sticks(alpha)
            with numpyro.plate("rows", data.rows):
                z = sample_presence(log_sticks)
                loads = z
                if self.amplitudes and not self.is_correlated:
                    degree = dist.HalfNormal() if self.amplitudes == "positive" else dist.Normal()
                    loads = z * numpyro.sample("W", degree)
        if self.is_correlated:
            loads = z * sample_correlated_amplitudes(data.rows, self.truncation)

        total = (loads.astype(features.dtype) @ features).reshape(data.rows, *data.item)
        if self.minor_factors:
            noise = jnp.broadcast_to(likelihood.noise, data.item)
            total += sample_minor_factors(self.minor_factors, data.rows, noise)
        for part in self.parts:
            total += part.sample(data.inputs[part.name], data.item)
        return sample_data(likelihood.observe(total), data, self.resolved_likelihood.binary), z

    @property
    def is_correlated(self) -> bool:
        return self.amplitudes == "signed" and self.correlated is not False

    @property
    def is_dense(self) -> bool:
        return self.is_correlated and isinstance(self.alpha, float) and self.alpha >= DENSE_ALPHA

    def resolved(self, X: Any, item: tuple[int, ...]) -> Self:
        if self.minor_factors and len(item) != 1:
            raise InputError("minor_factors are for the columns of a table. Leave them out.")
        return super().resolved(X, item)

    def open_choices(self, item: tuple[int, ...], asked: Self) -> tuple[str, ...]:
        may_be_dense = self.is_correlated and self.alpha is None and len(item) == 1
        return super().open_choices(item, asked) + (PRESENCE,) * may_be_dense

    def as_asked(self, resolved: Self) -> Self:
        return super().as_asked(resolved).replace(minor_factors=self.minor_factors)

    def as_typed(self, table: pd.DataFrame | None) -> Self:
        typed = super().as_typed(table).replace(minor_factors=self.minor_factors and None)
        return typed.replace(alpha=None) if self.is_dense else typed
