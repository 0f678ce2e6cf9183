"""The kernels' side of the likelihoods whose noise is Gaussian, or Student's t."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax

from ibpzoo.inference.data.padding import Width
from ibpzoo.inference.interfaces.amplitudes import TwoScales
from ibpzoo.inference.interfaces.likelihood import Pairs, Params
from ibpzoo.inference.interfaces.tails import DEGREES, WILD
from ibpzoo.inference.numerics import student
from ibpzoo.inference.numerics.gaussian_tails import log_pdf
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.numerics.randomness import normal, split
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.models.common.hyperpriors import Floored, hyper

# The default priors, in standard deviations of the data.
NOISE_FLOOR = 0.01
"""The least noise that the default prior allows.

Without it, a feature can copy a two-valued column and drive that column's noise to 0.
"""
FEATURE_FLOOR = 0.2
"""The least scale of the features' values that the default prior allows.

Without it, any number of features too faint to matter would come for free.
"""

OFFSET_SCALE = 3.0
"""The standard deviation of the offset's default prior, in standard deviations of the data."""

LEAST_SCALE = 1e-4
"""The floor under any prior. On a constant column there may be no proper posterior without one."""

SEARCH_DEGREES = 4.0
"""The search holds the degrees of freedom here, as Lange and others (1989) advise."""

SCALES = ("noise", "feature_scale")
"""The names of the two standard deviations among the hyperparameters."""
_LOG_ROOT_TAU = math.log(math.tau) / 2


class GaussianTerms(NamedTuple):
    """Gaussian noise as the kernels use it, in units where the offset's prior mean is 0.

    It is a ``QuadraticLikelihood``. Its statistics are each pixel's count and residual sum of
    squares.

    Attributes:
        noise: the noise's standard deviation, as a fixed value or a prior.
        feature_scale: the standard deviation of the features' values, as a fixed value or a prior.
        offset_scale: the prior standard deviation of each pixel's offset, or None with no offset.
        width: how many columns are real, and not padding.
        held: which pixels' noise is fixed at 1 while the others' is learned, or None.
    """

    noise: Hyper
    feature_scale: Hyper
    offset_scale: Any
    width: Width = Width()
    held: Any = None
    sparse: TwoScales | None = None
    """The prior of the features' values, if it is not one normal. That is for amplitudes, whose
    kernels need neither ``evidence`` nor ``feature_cost``."""
    degrees_of_freedom: Hyper | None = None
    """The prior of the noise's degrees of freedom. Only ``StudentTerms`` has one."""
    heavy: Any = None
    """Which pixels have heavy tails, for ``StudentTerms``. The others are Gaussian."""

    @property
    def has_offset(self) -> bool:
        return self.offset_scale is not None

    def precisions(self, params: Params) -> tuple[Array, Array, Array]:
        offset = self.offset_scale if self.has_offset else jnp.float32(1)
        return params["noise"] ** -2, params["feature_scale"] ** -2, offset**-2

    def log_values(self, params: Params, features: Array) -> Array:
        scale = params["feature_scale"]
        if self.sparse:
            return self.sparse.log_prob(features, scale)
        return log_pdf(features / scale) - jnp.log(scale)

    def gains(self, params: Params, x: Array, activation: Array) -> Pairs:
        precision = params["noise"] ** -2
        return (x - activation) * precision, -precision / 2

    def distribution(self, params: Params, activation: Array) -> dist.Distribution:
        return dist.Normal(activation, params["noise"])

    def basis(self, feature: Array) -> Pairs:
        return feature, feature**2

    def evidence(self, params: Params, sums: Pairs) -> Array:
        return _evidence(params["feature_scale"] ** -2, sums)

    def offset_evidence(self, sums: Pairs) -> Array:
        return _evidence(self.offset_scale**-2, sums)

    def draw_feature(self, key: Key | None, params: Params, sums: Pairs) -> Array:
        if self.sparse and key:
            return self.sparse.draw(key, params["feature_scale"], sums)
        return self.width.only(_draw(key, params["feature_scale"] ** -2, sums))

    def draw_offset(self, key: Key | None, params: Params, sums: Pairs) -> Array:
        return self.width.only(_draw(key, self.offset_scale**-2, sums))

    def complement_odds(self, params: Params, feature: Array, offset: Array) -> Array:
        return -(self.offset_scale**-2 * feature * (offset + feature / 2)).sum()

    def feature_cost(self, params: Params, sums: Pairs) -> Array:
        prior = params["feature_scale"] ** -2
        return (_draw(None, prior, sums) ** 2 * prior + jnp.log1p(-2 * sums[1] / prior)) / 2

    def statistics(self, x: Array, observed: Array, activation: Array, size: int) -> Array:
        counts = jnp.broadcast_to(observed.sum(0, dtype=jnp.float32), x.shape[1])
        return jnp.stack([counts, (jnp.where(observed, x - activation, 0) ** 2).sum(0)])

    def log_likelihood(self, params: Params, statistics: Array) -> Array:
        return self._log_normal(statistics[0], statistics[1], params["noise"])

    def log_prior(self, params: Params, features: Array, offset: Array) -> Array:
        squares = (features**2).sum(0)
        density = self._log_normal(len(features), squares, params["feature_scale"])
        if self.sparse:
            density = (self.log_values(params, features) - jnp.log(self.noise.unit)).sum()
        if self.has_offset:
            density += self._log_normal(1, offset**2, self.offset_scale)
        log_hyperprior: Any = sum(getattr(self, name).log_prior(params[name]) for name in SCALES)
        if self.held is not None:
            log_hyperprior -= jnp.where(self.held, self.noise.log_prior(params["noise"]), 0)
        return (
            density
            + (self.width.only(log_hyperprior) if log_hyperprior.ndim else log_hyperprior).sum()
        )

    def draw_params(
        self, key: Key, params: Params, statistics: Array, features: Array, used: Array
    ) -> Params:
        squares = (features**2 * used[:, None]).sum(0)
        scale_sums = statistics, self.width.only(jnp.stack([0 * squares + used.sum(), squares]))
        new = {
            name: _draw_scale(scale_key, getattr(self, name), params[name], sums)
            for name, scale_key, sums in zip(SCALES, split(key), scale_sums, strict=True)
            if name != "noise" or self.degrees_of_freedom is None  # or its own move draws it
        }
        if self.sparse:
            current_log_values = self.log_values(params, features)

            def log_ratio(step: Array) -> Array:
                moved = {"feature_scale": params["feature_scale"] * jnp.exp(step)}
                change = used @ (self.log_values(moved, features) - current_log_values)
                return change if step.ndim else change.sum()

            new["feature_scale"] = self.feature_scale.draw(
                split(key)[1], params["feature_scale"], log_ratio
            )
        new = self.holding(params | new)
        # Nothing holds the scales of padding, and under a vague prior they would overflow.
        return {
            name: self.width.only(value, params[name]) if value.ndim else value
            for name, value in new.items()
        }

    def estimate(self, statistics: Array, features: Array, used: Array) -> Params:
        counts, squares = statistics if self.noise.unit.ndim else statistics.sum(1)
        # The features' scale is pooled: a column that none has touched yet must stay open.
        pooled = (self.width.mean(features**2) @ used + 0.25) / (used.sum() + 1)
        scale = jnp.sqrt(pooled).clip(FEATURE_FLOOR)
        return {
            "noise": jnp.sqrt((squares + 0.1) / (counts + 0.1)).clip(NOISE_FLOOR),
            "feature_scale": jnp.full(self.noise.unit.shape, scale),
        }

    def permitted(self, params: Params) -> Params:
        return self.holding(
            {name: getattr(self, name).permitted(value) for name, value in params.items()}
        )

    def too_low(self, scale: Array, step: Array) -> Array:
        return _too_low(scale, step)

    def holding(self, params: Params) -> Params:
        return (
            params
            if self.held is None
            else params | {"noise": jnp.where(self.held, 1, params["noise"])}
        )

    def _log_normal(self, counts: Any, squares: Array, scale: Array) -> Array:
        """The total log density of zero-mean normal values in the user's units, ignoring padding.

        Args:
            counts: how many values each pixel has.
            squares: each pixel's sum of their squares, in the kernels' units.
            scale: their standard deviation, in the kernels' units.
        """
        log_scale = jnp.log(scale) + jnp.log(self.noise.unit)
        return -self.width.only(counts * (log_scale + _LOG_ROOT_TAU) + squares / scale**2 / 2).sum()


class StudentTerms(GaussianTerms):
    """Student-t noise for the kernels: Gaussian terms, with a weight on each cell's precision.

    Its gains are those of a cell of weight 1.

    Its statistics do not fix the log-likelihood, which ``kernels.heavy_tails`` works out.
    """

    __slots__ = ()

    @classmethod
    def of(cls, terms: GaussianTerms, heavy: Any = True) -> StudentTerms:
        """Student-t terms from Gaussian ones, with the default prior on the degrees of freedom.

        ``heavy`` is a mask of the pixels that have heavy tails, or True for all.
        """
        return cls(*terms._replace(degrees_of_freedom=hyper(degrees_prior()), heavy=heavy))

    def distribution(self, params: Params, activation: Array) -> dist.Distribution:
        return dist.StudentT(params[DEGREES], activation, params["noise"])

    def linearised(self, x: Array) -> Array:
        return x.clip(-WILD, WILD)

    def statistics(self, x: Array, observed: Array, activation: Array, size: int) -> Array:
        counts = jnp.broadcast_to(observed.sum(0, dtype=jnp.float32), x.shape[1])
        return jnp.stack([counts, student.squared(jnp.where(observed, x - activation, 0)).sum(0)])

    def log_prior(self, params: Params, features: Array, offset: Array) -> Array:
        degrees_log_prior = cast(Hyper, self.degrees_of_freedom).log_prior(params[DEGREES])
        return super().log_prior(params, features, offset) + degrees_log_prior

    def estimate(self, statistics: Array, features: Array, used: Array) -> Params:
        """Point estimates of the noise and the features' scale for the search, under heavy tails.

        The degrees of freedom are held at ``SEARCH_DEGREES``. The noise is capped at 1: outliers do
        not enter the kernels' unit, so the noise cannot be much above that.

        Args:
            statistics: (2, pixels) of each pixel's count and residual sum of squares.
            features: (features, pixels) of the features' values.
            used: which features some row has.
        """
        params = super().estimate(statistics, features, used)
        return params | {"noise": params["noise"].clip(max=1), DEGREES: jnp.float32(SEARCH_DEGREES)}


def degrees_prior() -> Floored:
    """The prior of Student-t noise's degrees of freedom: 2 plus an exponential with mean 20.

    With 2 or fewer the noise would have no variance.
    """
    return Floored(2.0, 20.0)


def _too_low(scale: Array, step: Array) -> Array:
    """Whether multiplying a scale by exp(step) would lower it, to below ``LEAST_SCALE``."""
    return (step < 0) & (scale * jnp.exp(step) < LEAST_SCALE)


def _evidence(prior: Array, sums: Pairs) -> Array:
    """log ∫ p(y) exp(sums[0] y + sums[1] y²) dy, where y is normal with the precision ``prior``."""
    return (sums[0] ** 2 / (prior - 2 * sums[1]) - jnp.log1p(-2 * sums[1] / prior)) / 2


def _draw(key: Key | None, prior_precision: Array, sums: Pairs) -> Array:
    """Draw each pixel of a feature or offset from its normal conditional, or take the mode.

    Args:
        key: None gives the mode.
        prior_precision: the inverse variance of the zero-mean normal prior.
        sums: the coefficients of y and of y² in the log-likelihood of each pixel's value y.
    """
    precision = prior_precision - 2 * sums[1]
    return sums[0] / precision + normal(key, sums[0].shape) * lax.rsqrt(precision)


def _draw_scale(key: Key, hyper: Hyper, scale: Array, sums: Array) -> Array:
    """Redraw the standard deviation of zero-mean normal values by slice sampling, if learned.

    Args:
        hyper: its prior, or its fixed value.
        scale: its current value: one for each pixel, or one for all.
        sums: (2, pixels) of each pixel's count of values and their sum of squares.
    """
    counts, squares = sums if scale.ndim else sums.sum(1)

    def log_ratio(step: Array) -> Array:
        change = -counts * step - squares / scale**2 * jnp.expm1(-2 * step) / 2
        return jnp.where(_too_low(scale, step), -jnp.inf, change)

    return hyper.draw(key, scale, log_ratio)
