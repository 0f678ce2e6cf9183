"""The Poisson likelihood, for counts: the model's side first, then the kernels'.

Features add to the log rate. So they multiply the rate, and a Gamma prior on each multiplier is
conjugate.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from numpy.random import Generator
from numpyro.distributions import constraints
from scipy import special

from ibpzoo.inference.data.padding import Width, widened
from ibpzoo.inference.interfaces.likelihood import Pairs, Params
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.numerics.randomness import uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.hyperpriors import Floored, Setting
from ibpzoo.models.common.remedies import Change, Symptoms
from ibpzoo.models.likelihoods.likelihood import (
    Fault,
    GenerativeModel,
    Layout,
    Likelihood,
    Units,
    normal_scores,
)
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.models.likelihoods.moments import Moments

FEATURE_FLOOR = 0.2
"""The least standard deviation of the multipliers that the default prior allows.

Without it, any number of features too faint to matter would come for free.
"""

VAGUE = 0.1, 0.001
"""The default shape and rate for a base rate over its column's mean count.

It must allow far more than that mean. The multipliers' prior prefers a feature's complement, which
lowers the rates of the other rows, and a column that every row has would make up what it forbade.
"""

MOST_COUNT = 2**24
"""The largest count allowed. Beyond it, float32 cannot tell one count from the next."""

_SCALE = "feature_scale"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Poisson(Likelihood):
    """For counts: a cell's rate is a base rate, times exp(value) for each feature that covers it.

    ``features`` and ``offset`` are logarithms: of those multipliers, and of the base rates.

    Args:
        feature_scale: the standard deviation of a multiplier, which is Gamma with mean 1. A
            number, a NumPyro distribution, or None for 0.2 plus an exponential with mean 0.5.
        rate: the base rate. A number fixes it. A NumPyro ``Gamma`` is the prior of one for each
            column or pixel, and None is Gamma(0.1, 0.001 / that column's mean count).
    """

    feature_scale: Setting = None
    rate: float | dist.Gamma | None = None
    flag: ClassVar[str] = "poisson"
    legend: ClassVar[str] = "Values are the logarithms of what a feature multiplies a rate by."

    def __post_init__(self) -> None:
        for name in _SCALE, "rate":
            self._set(name, hyperpriors.checked(name, getattr(self, name)))
        hyperpriors.shape_of(_SCALE, self.feature_scale, ())
        if not isinstance(self.rate, float | dist.Gamma | None):
            raise TypeError(
                f"rate must be a number, a NumPyro Gamma or None, not {type(self.rate).__name__}."
            )

    def resolved(self, X: Any, layout: Layout) -> Poisson:
        scale = Floored(FEATURE_FLOOR, 0.5) if self.feature_scale is None else self.feature_scale
        if self.rate is not None:
            return Poisson(scale, self.rate)
        prior = (1.0, 1.0) if X is None else (VAGUE[0], VAGUE[1] / _means(X))
        return Poisson(scale, dist.Gamma(*prior))

    def remedy(self, symptoms: Symptoms) -> Change | None:
        if symptoms.kinds & {"spread", "wild"}:
            return Change(
                "noise that can be wider than a count's",
                "--likelihood linear-gaussian --heavy-tails",
                {"likelihood": LinearGaussian(heavy_tails=True)},
            )
        return None

    def generative_model(self, layout: Layout) -> GenerativeModel:
        shape = hyperpriors.sample(_SCALE, self.feature_scale) ** -2
        if isinstance(self.rate, dist.Gamma):
            prior = _LogGamma(self.rate.concentration, self.rate.rate)
            offset = hyperpriors.sample("offset", prior, layout.item)
        else:
            offset = math.log(self.rate or 1)
        return GenerativeModel(
            _LogGamma(shape, shape), lambda total: dist.Poisson(jnp.exp(offset + total))
        )

    def units(self, X: np.ndarray, layout: Layout) -> Units:
        """The kernels' units: a scale of 1, and a centre at the log of each pixel's mean count.

        If the base rate is fixed, the centre is its log. The kernels' offset counts from the
        centre.
        """
        hyperpriors.shape_of("rate", self.rate, layout.item)
        rate = np.full(layout.item, self.rate) if isinstance(self.rate, float) else _means(X)
        centre = np.log(rate).ravel()
        return Units(centre.mean(keepdims=True) if layout.by_cell else centre, np.ones(1))

    def data_units(self, units: Units) -> Units:
        return Units(np.zeros(1), np.ones(1))

    def terms(self, units: Units, layout: Layout) -> PoissonTerms:
        prior = None
        if isinstance(self.rate, dist.Gamma):
            gamma_parameters = self.rate.concentration, self.rate.rate
            shape, rate = (
                np.broadcast_to(parameter, layout.item).ravel() for parameter in gamma_parameters
            )
            prior = np.array([shape, rate * np.exp(units.centre)], np.float32)
        return PoissonTerms(hyperpriors.hyper(self.feature_scale), units.centre.astype("f4"), prior)

    def widened(self, terms: PoissonTerms, width: Width, more: int) -> PoissonTerms:
        prior = widened(terms.offset_prior, more, "edge") if terms.has_offset else None
        return PoissonTerms(terms.feature_scale, widened(terms.log_rate, more), prior, width)

    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        return {} if isinstance(self.feature_scale, float) else {_SCALE: params[_SCALE]}

    def cell_means(self, terms: Any, params: Params, activation: np.ndarray) -> np.ndarray:
        return np.exp(terms.log_rate + activation, dtype=float)

    def cell_log_densities(
        self, terms: Any, params: Params, x: np.ndarray, activation: np.ndarray
    ) -> np.ndarray:
        return x * activation - self.cell_means(terms, params, activation)

    def residuals(
        self, terms: Any, params: Params, x: np.ndarray, activation: np.ndarray, rng: Generator
    ) -> np.ndarray:
        rates = self.cell_means(terms, params, activation)
        below = np.where(x > 0, special.pdtr(np.maximum(x - 1, 0), rates), 0)
        return normal_scores(below, special.pdtr(x, rates), rng)

    def fault(self, X: np.ndarray) -> Fault:
        return Fault(
            (X < 0) | (X > MOST_COUNT) | (np.round(X) != X),
            f"Poisson needs whole numbers from 0 to {MOST_COUNT:,}",
            "Give the raw counts, or use LinearGaussian().",
        )

    @property
    def has_offset(self) -> bool:
        return not isinstance(self.rate, float)


class _LogGamma(dist.Distribution):
    """The distribution of the logarithm of a Gamma(concentration, rate) variable.

    The variable itself underflows when the concentration is small.
    """

    pytree_data_fields = ("concentration", "rate")
    support: ClassVar = constraints.real  # type: ignore[misc]

    def __init__(self, concentration: Any, rate: Any) -> None:
        self.concentration = concentration
        self.rate = rate
        super().__init__(jnp.broadcast_shapes(jnp.shape(concentration), jnp.shape(rate)))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        drawn = jax.random.loggamma(key, self.concentration, self.shape(sample_shape))
        return drawn - jnp.log(self.rate)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return _log_density(self.concentration, value + jnp.log(self.rate / self.concentration))


class PoissonTerms(NamedTuple):
    """The Poisson likelihood and its priors, as the ``OffsetLikelihood`` that the kernels use.

    Its statistics are each pixel's log-likelihood. A feature pixel's two sums are the total count
    in the cells that it covers, and minus the total rate that those cells have without it.
    """

    feature_scale: Hyper
    log_rate: Any
    """The log rate of each pixel at an activation of 0."""
    offset_prior: Any
    """(2, pixels): the shape and rate of the Gamma prior on exp(offset), or None with no offset."""
    width: Width = Width()

    @property
    def has_offset(self) -> bool:
        return self.offset_prior is not None

    def gains(self, params: Params, x: Array, activation: Array) -> Pairs:
        return x, -jnp.exp(self.log_rate + activation)

    def distribution(self, params: Params, activation: Array) -> dist.Distribution:
        return _Counts(self.log_rate + activation)

    def linearised(self, x: Array) -> Array:
        return jnp.log(x + 0.5) - self.log_rate

    def basis(self, feature: Array) -> Pairs:
        return feature, jnp.expm1(feature)

    def evidence(self, params: Params, sums: Pairs) -> Array:
        prior = _shape(params)
        shape = prior + sums[0]
        rate = prior - sums[1]
        return shape * _excess(jnp.log(rate / shape)) + _peak(prior) - _peak(shape)

    def offset_evidence(self, sums: Pairs) -> Array:
        shape, rate = self.offset_prior[0] + sums[0], self.offset_prior[1] - sums[1]
        return shape * _excess(jnp.log(rate / shape)) - _peak(shape)

    def draw_feature(self, key: Key | None, params: Params, sums: Pairs) -> Array:
        return self.width.only(_draw(key, (_shape(params),) * 2, sums))

    def draw_offset(self, key: Key | None, params: Params, sums: Pairs) -> Array:
        return self.width.only(_draw(key, self.offset_prior, sums))

    def complement_odds(self, params: Params, feature: Array, offset: Array) -> Array:
        # Not as two excesses: in a large sum, jaxlib 0.10.2 takes expm1(-y) for expm1(y).
        feature_odds = 2 * _shape(params) * (jnp.sinh(feature) - feature)
        shape, rate = self.offset_prior
        return (feature_odds + shape * feature - rate * jnp.exp(offset) * jnp.expm1(feature)).sum()

    def feature_cost(self, params: Params, sums: Pairs) -> Array:
        prior = _shape(params)
        return _peak(prior + sums[0]) - _log_density(prior, _draw(None, (prior, prior), sums))

    def statistics(self, x: Array, observed: Array, activation: Array, size: int) -> Array:
        return jnp.where(observed, self.distribution({}, activation).log_prob(x), 0).sum(0)

    def log_likelihood(self, params: Params, statistics: Array) -> Array:
        return statistics.sum()

    def log_prior(self, params: Params, features: Array, offset: Array) -> Array:
        density = self.width.only(_log_density(_shape(params), features)).sum()
        if self.has_offset:
            density += self.width.only(_LogGamma(*self.offset_prior).log_prob(offset)).sum()
        return density + self.feature_scale.log_prior(params[_SCALE])

    def draw_params(
        self, key: Key, params: Params, statistics: Array, features: Array, used: Array
    ) -> Params:
        shape = _shape(params)
        count = used.sum() * self.width.of(features.shape[1])
        excess = jnp.where(used[:, None], _excess(features), 0).sum()

        def log_ratio(step: Array) -> Array:
            peaks = _remainder(shape) - _remainder(shape * jnp.exp(-2 * step)) - step
            return count * peaks - shape * jnp.expm1(-2 * step) * excess

        return {_SCALE: self.feature_scale.draw(key, params[_SCALE], log_ratio)}

    def estimate(self, statistics: Array, features: Array, used: Array) -> Params:
        feature_excess = self.width.mean(_excess(features))
        excess = (jnp.where(used, feature_excess, 0).sum() + 0.25) / (used.sum() + 1)
        return {_SCALE: jnp.sqrt(2 * excess).clip(FEATURE_FLOOR, 2)}

    def permitted(self, params: Params) -> Params:
        return {_SCALE: self.feature_scale.permitted(params[_SCALE])}


class _Counts(dist.Poisson):
    """A Poisson distribution given by its log rate, whose log density is accurate for large counts.

    NumPyro's log density is a difference of terms that are huge when counts are.
    """

    def __init__(self, log_rate: Array) -> None:
        self.log_rate = log_rate
        super().__init__(jnp.exp(log_rate), validate_args=False)

    def log_prob(self, value: Any) -> Array:
        count = jnp.maximum(value, 1)
        log_count = jnp.log(count)
        positive = _log_density(count, self.log_rate - log_count) - log_count
        return jnp.where(value > 0, positive, -self.rate)


def _means(X: Any) -> Any:
    """Each pixel's mean count in X, with one more row of ones to keep an empty column above 0."""
    counts, means = Moments.of(X)[:2]
    return (counts * means + 1) / (counts + 1)


def _shape(params: Params) -> Array:
    """The shape of the mean-1 Gamma prior on a feature's multipliers: 1 / feature_scale²."""
    return params[_SCALE] ** -2


def _draw(key: Key | None, prior: Any, sums: Pairs) -> Array:
    """Draw each pixel's log multiplier of the Poisson rate from its conditional, or take the mode.

    Args:
        key: None gives the mode.
        prior: the (shape, rate) of the multiplier's Gamma prior.
        sums: the total count in the cells that each pixel covers, and minus their total rate
            without it.
    """
    shape = prior[0] + sums[0]
    rate = prior[1] - sums[1]
    if key is None:
        return jnp.log(shape / rate)
    return _log_gamma(key, shape) - jnp.log(rate)


def _log_gamma(key: Key, shape: Array) -> Array:
    """Draw the logarithm of a Gamma(shape, 1) variable for each element of the array ``shape``.

    It is Marsaglia and Tsang's method, with all eight tries made at once, as JAX's own sampler
    loops over the pixels. It draws for shape + 1, where a try fails less than once in 20, and then
    scales that down.
    """
    u = uniform(key, (17, *shape.shape))
    normals = math.sqrt(2) * lax.erf_inv(2 * u[:8] - 1)
    third = shape + 2 / 3
    tries = 3 * jnp.log1p(normals * lax.rsqrt(9 * third))
    good = jnp.log(u[8:16]) < normals**2 / 2 - third * _excess(tries)
    first = jnp.where(good & (jnp.cumsum(good, 0) == 1), tries, 0).sum(0)
    return jnp.log(third) + first + jnp.log(u[16]) / shape


def _log_density(shape: Any, y: Array) -> Array:
    """The log density at y of the logarithm of a Gamma variable with this shape and mean 1."""
    return _peak(shape) - shape * _excess(y)


def _excess(y: Array) -> Array:
    """exp(y) - 1 - y: how far the exponential lies above its tangent at 0."""
    return jnp.expm1(y) - y


def _peak(shape: Array) -> Array:
    """The log density at its mode, 0, of the log of a Gamma variable with this shape and mean 1."""
    return jnp.log(shape / math.tau) / 2 - _remainder(shape)


def _remainder(x: Array) -> Array:
    """The error of Stirling's formula: log Γ(x) - ((x - ½) log x - x + ½ log 2π).

    With it, the large terms of a log density cancel in the algebra, and not in float32.
    """
    y = x + 3  # the series is good to float32 from here, and Γ(x + 3) = x (x + 1) (x + 2) Γ(x)
    series = (1 / 12 - (1 / 360 - 1 / 1260 / y**2) / y**2) / y
    return series + (x + 2.5) * jnp.log1p(3 / x) - 3 - jnp.log1p((3 + 2 / x) / x)
