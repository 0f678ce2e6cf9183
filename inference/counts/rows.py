"""How a state of ``Counts`` holds its rows, and the density of all that it adds to the IBP."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.counts import priors
from ibpzoo.inference.counts.scan import with_log_likelihood
from ibpzoo.inference.counts.variables import (
    CountTerms,
    FeatureScales,
    RowSizes,
    is_known,
    terms_of,
)
from ibpzoo.inference.graded.rows import GradedAssignments, amplitudes_of
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State, by_class
from ibpzoo.inference.kernels.assignments import with_more_features
from ibpzoo.inference.numerics.gaussian_tails import log_pdf
from ibpzoo.inference.runtime.devices import sum_over_devices

FIRST_DISPERSION = 0.3
"""Where a search's dispersion starts: high, as little is explained yet."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class CountRows(GradedAssignments):
    """The ``RowModel`` in which amplitudes are log-normal, about each row's own size.

    Its densities are those of the model's sites, which are standard normals wherever a
    hyperparameter sets the scale. So the log joint does not swing with the unused features' scales.
    """

    need_fusion: ClassVar[bool] = True
    """Without XLA's better fusion, these kernels are four times slower even on small data."""

    def empty(self, problem: Problem, size: int) -> State:
        data = problem.data
        terms = terms_of(problem)
        known = jnp.asarray(terms.known, jnp.float32)
        flat = jnp.full((size - len(known), data.pixels), 1 / data.pixels, jnp.float32)
        ones = jnp.ones(size, jnp.float32)
        scales = FeatureScales(
            entries=jnp.arange(size, dtype=jnp.int32),
            log_totals=math.log(data.pixels) * ones,
            contrasts=ones,
            log_medians=terms.log_scale * ones,
            spreads=ones,
        )
        return State(
            alpha=problem.prior.alpha.permitted(jnp.float32(1)),
            log_sticks=-jnp.log(data.n + 1.0) * ones,
            features=jnp.concatenate([known, flat]),
            offset=jnp.zeros(data.pixels, jnp.float32),
            z=jnp.zeros((size, data.padded), bool),
            r=jnp.zeros((size, 1), jnp.int8),
            params={"dispersion": jnp.float32(FIRST_DISPERSION), "size_spread": jnp.float32(0.5)},
            statistics=jnp.float32(0),
            types=jnp.zeros(size, jnp.int32),
            parts=by_class(
                scales,
                RowAmplitudes(jnp.ones((size, data.padded), jnp.float32)),
                RowSizes(jnp.zeros(data.padded, jnp.float32)),
            ),
        )

    def settled(self, problem: Problem, state: State, size: int) -> State:
        is_added = jnp.arange(size) >= state.size
        empty = self.empty(problem, size)
        state = with_more_features(state, size - state.size)

        def filled(values: Array, blank: Array) -> Array:
            return jnp.where(is_added.reshape(-1, *[1] * (values.ndim - 1)), blank, values)

        kinds = FeatureScales, RowAmplitudes
        state = state.having(*(jax.tree.map(filled, state.of(k), empty.of(k)) for k in kinds))
        dispersion = terms_of(problem).dispersion.permitted(state.params["dispersion"])
        # The unused features' sticks lie below the others, spaced as the prior would have them.
        is_unused = state.counts == 0
        alpha = problem.prior.alpha.permitted(1 + state.counts.sum() / problem.data.n)
        log_shares = jnp.log(state.counts.clip(0.5) / (problem.data.n + 1))
        state = state._replace(
            alpha=alpha,
            log_sticks=log_shares - is_unused * jnp.cumsum(is_unused) / alpha,
            features=filled(state.features, empty.features),
            params=state.params | {"dispersion": dispersion},
        )
        return with_log_likelihood(problem, state)

    def log_prob(self, problem: Problem, state: State) -> Array:
        scales = state.of(FeatureScales)
        is_new = ~is_known(problem, scales)
        row_scores = self.by_feature(problem, state)
        of_rows = log_pdf(row_scores["amplitude_scores"]).sum(0) + log_pdf(
            row_scores["size_scores"]
        )
        of_values = log_pdf(feature_scores(state.features, scales, terms_of(problem), jnp)).sum(1)
        of_values += _log_uniform_density(scales.contrasts, priors.CONTRASTS)
        of_amplitudes = terms_of(problem).median_prior.log_prob(scales.log_medians)
        of_amplitudes += _log_uniform_density(scales.spreads, priors.SPREADS)
        of_entries = -math.lgamma(state.size + 1) if len(terms_of(problem).known) else 0
        return (
            sum_over_devices(jnp.where(problem.data.row_mask, of_rows, 0).sum())
            + (jnp.where(is_new, of_values, 0) + of_amplitudes).sum()
            + of_entries
        )

    def by_feature(self, problem: Problem, state: State) -> dict[str, Array]:
        scales = state.of(FeatureScales)
        log_sizes = state.of(RowSizes).log_sizes
        deviations = jnp.log(amplitudes_of(state)) - scales.log_medians[:, None] - log_sizes
        return {
            "amplitudes": amplitudes_of(state),
            "amplitude_scores": deviations / scales.spreads[:, None],
            "size_scores": log_sizes / state.params["size_spread"],
        }


def feature_scores(features: Any, scales: FeatureScales, terms: CountTerms, xp: Any) -> Any:
    """The standard normals behind new features' values, in the array library ``xp``."""
    logs = xp.log(features.clip(1e-37)) + scales.log_totals[..., None] - terms.log_profile
    return logs / scales.contrasts[..., None]


def _log_uniform_density(values: Array, limits: tuple[float, float]) -> Array:
    """The log density of ``values`` that are log-uniform between the ``limits``."""
    return -jnp.log(values * math.log(limits[1] / limits[0]))
