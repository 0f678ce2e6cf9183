"""What a chain of ``Counts`` holds besides Z and the features, and the likelihood's fixed terms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.counts import priors
from ibpzoo.inference.counts.amplitudes import AmplitudePrior, Normal
from ibpzoo.inference.interfaces.likelihood import Params
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.numerics.hyper import Hyper

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class FeatureScales(NamedTuple):
    """Each feature's hyperparameters.

    Attributes:
        entries: a permutation. A feature is from the catalogue if this is a place in that.
        log_totals: what turns a new feature's log values into normals about ``log_profile``.
        contrasts: the standard deviation of those normals.
        log_medians, spreads: the mean and standard deviation of its log amplitudes.
    """

    entries: Int[Array, " features"]
    log_totals: Float[Array, " features"]
    contrasts: Float[Array, " features"]
    log_medians: Float[Array, " features"]
    spreads: Float[Array, " features"]


class RowSizes(NamedTuple):
    """What each row adds to the log amplitudes of all its features."""

    log_sizes: Float[Array, " rows"]


class CountTerms(NamedTuple):
    """The likelihood as the kernels take it. A state's statistics are its log-likelihood.

    Attributes:
        dispersion: fixed, or its prior.
        log_scale: the prior mean of each feature's log median amplitude.
        log_profile: (columns,), the prior mean of a new feature's log values, but for their total.
        known: (features, columns), the catalogue. It may have no rows.
    """

    dispersion: Hyper
    log_scale: Any
    log_profile: Any
    known: Any

    @property
    def has_offset(self) -> bool:
        """Whether the activation includes a learned value for each column."""
        return False

    @property
    def median_prior(self) -> Normal:
        """The prior of each feature's log median amplitude."""
        return Normal(self.log_scale, jnp.float32(priors.MEDIAN_SD**2))

    def log_likelihood(self, params: Params, statistics: Array) -> Array:
        """The data's log-likelihood, which each scan leaves in the state."""
        return statistics

    def log_prior(self, params: Params, features: Array, offset: Array) -> Array:
        """The log prior of the dispersion and of the spread of the rows' sizes."""
        log_spread = jnp.log(params["size_spread"])
        of_spread = priors.LOG_SIZE_SPREAD.log_prob(log_spread) - log_spread
        return self.dispersion.log_prior(params["dispersion"]) + of_spread


def terms_of(problem: Problem) -> CountTerms:
    """The likelihood's terms, in a problem of ``Counts``."""
    return cast(CountTerms, problem.likelihood)


def is_known(problem: Problem, scales: FeatureScales) -> Array:
    """(features,): which features are from the catalogue, and so are held fixed."""
    return scales.entries < len(terms_of(problem).known)


def amplitude_prior(shared: Any) -> AmplitudePrior:
    """The prior of a row's amplitudes, under a state or a posterior draw."""
    scales = shared.of(FeatureScales)
    return AmplitudePrior(scales.log_medians, scales.spreads, shared.params["size_spread"])
