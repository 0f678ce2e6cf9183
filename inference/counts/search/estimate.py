"""The search's point estimate of the model, and how it is kept in a chain's state between steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.counts.amplitudes import AmplitudePrior
from ibpzoo.inference.counts.variables import FeatureScales, amplitude_prior, is_known, terms_of
from ibpzoo.inference.graded.rows import loads_of
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

LEAST_FACTOR, MOST_FACTOR = 0.25, 6.0
"""The limits on what one step may multiply an amplitude or a feature's value by."""

LEAST_VALUE = 1e-12
"""The least share of a feature that one column may have, which keeps its square in float32."""


class Estimate(NamedTuple):
    """A point estimate. Features and amplitudes stand for their posterior means.

    Attributes:
        features: each sums to 1.
        log_profile: the prior mean of each column's log value, up to a constant.
        centres, contrasts: the mean and standard deviation of each feature's log values, less that.
        velocity: the last step of those log values.
        loads: Z times the amplitudes.
        prior: the amplitudes' hyperparameters.
        usage: the share of the rows that are expected to have each feature.
        is_offered: whether a row may take each feature.
        is_known: whether each is from the catalogue, and so is held fixed and always offered.
    """

    features: Float[Array, "features columns"]
    log_profile: Float[Array, " columns"]
    centres: Float[Array, " features"]
    contrasts: Float[Array, " features"]
    velocity: Float[Array, "features columns"]
    loads: Float[Array, "features rows"]
    prior: AmplitudePrior
    usage: Float[Array, " features"]
    is_offered: Bool[Array, " features"]
    is_known: Bool[Array, " features"]
    dispersion: Array

    @classmethod
    def of(cls, problem: Problem, state: State) -> Estimate:
        """The estimate that a chain's state holds."""
        scales = state.of(FeatureScales)
        known = is_known(problem, scales)
        return cls(
            features=state.features,
            log_profile=jnp.asarray(terms_of(problem).log_profile),
            centres=-scales.log_totals,
            contrasts=scales.contrasts,
            velocity=jnp.zeros_like(state.features),
            loads=loads_of(state),
            prior=amplitude_prior(state),
            usage=jnp.exp(state.log_sticks),
            is_offered=known | (state.counts > 0),
            is_known=known,
            dispersion=state.params["dispersion"],
        )

    def into(self, state: State) -> State:
        """The state, changed to hold this estimate."""
        z = self.loads > 0
        scales = state.of(FeatureScales)._replace(
            log_totals=-self.centres,
            contrasts=self.contrasts,
            log_medians=self.prior.log_medians,
            spreads=self.prior.spreads,
        )
        params = {"dispersion": self.dispersion, "size_spread": self.prior.size_spread}
        state = state._replace(
            features=self.features, z=z, log_sticks=jnp.log(self.usage), params=params
        )
        return state.having(scales, RowAmplitudes(jnp.where(z, self.loads, 1)))
