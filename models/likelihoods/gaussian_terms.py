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
"""Without it, a feature can copy a two-valued column and drive that column's noise to 0."""
FEATURE_FLOOR = 0.2
"""Without it, any number of features too faint to matter would come for free."""

OFFSET_SCALE = 3.0
"""The standard deviation of the offset's default prior, in standard deviations of the data."""

LEAST_SCALE = 1e-4
"""The floor under any prior. On a constant column there may be no proper posterior without one."""

SEARCH_DEGREES = 4.0
"""The search holds the degrees of freedom here, as Lange and others (1989) advise."""

SCALES = ("noise", "feature_scale")
_LOG_ROOT_TAU = math.log(math.tau) / 2


class GaussianTerms(NamedTuple):
    """An ``QuadraticLikelihood``, in units where the offset's prior mean is 0.

    Its statistics are each pixel's count and residual sum of squares.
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
    heavy: Any = None
    """These two are for ``StudentTerms``, as in ``Tails``."""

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
        prior = params["feature_scale"] ** -2
        return (sums[0] ** 2 / (prior - 2 * sums[1]) - jnp.log1p(-2 * sums[1] / prior)) / 2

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
        own: Any = sum(getattr(self, name).log_prior(params[name]) for name in SCALES)
        if self.held is not None:
            own -= jnp.where(self.held, self.noise.log_prior(params["noise"]), 0)
        return density + (self.width.only(own) if own.ndim else own).sum()

    def draw_params(
        self, key: Key, params: Params, statistics: Array, features: Array, used: Array
    ) -> Params:
        squares = (features**2 * used[:, None]).sum(0)
        behind = statistics, self.width.only(jnp.stack([0 * squares + used.sum(), squares]))
        new = {
            name: _draw_scale(own_key, getattr(self, name), params[name], sums)
            for name, own_key, sums in zip(SCALES, split(key), behind, strict=True)
            if name != "noise" or self.degrees_of_freedom is None  # or its own move draws it
        }
        if self.sparse:
            here = self.log_values(params, features)

            def log_ratio(step: Array) -> Array:
                moved = {"feature_scale": params["feature_scale"] * jnp.exp(step)}
                change = used @ (self.log_values(moved, features) - here)
                return change if step.ndim else change.sum()

            new["feature_scale"] = self.feature_scale.draw(
                split(key)[1], params["feature_scale"], log_ratio
            )
        new = self.holding(params | new)
        # Nothing holds the scales of padding, and under a vague prior they would overflow.
        return {name: self.width.only(a, params[name]) if a.ndim else a for name, a in new.items()}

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
        return self.holding({name: getattr(self, name).permitted(a) for name, a in params.items()})

    def too_low(self, scale: Array, step: Array) -> Array:
        return _too_low(scale, step)

    def holding(self, params: Params) -> Params:
        return (
            params
            if self.held is None
            else params | {"noise": jnp.where(self.held, 1, params["noise"])}
        )

    def _log_normal(self, counts: Any, squares: Array, scale: Array) -> Array:
        log_scale = jnp.log(scale) + jnp.log(self.noise.unit)
        return -self.width.only(counts * (log_scale + _LOG_ROOT_TAU) + squares / scale**2 / 2).sum()


class StudentTerms(GaussianTerms):
    """The same with heavy tails. Its gains are those of a cell of weight 1.

    Its statistics do not fix the log-likelihood, which ``kernels.heavy_tails`` works out.
    """

    __slots__ = ()

    @classmethod
    def of(cls, terms: GaussianTerms, heavy: Any = True) -> StudentTerms:
        """Gaussian terms, with heavy tails in these pixels."""
        return cls(*terms._replace(degrees_of_freedom=hyper(degrees_prior()), heavy=heavy))

    def distribution(self, params: Params, activation: Array) -> dist.Distribution:
        return dist.StudentT(params[DEGREES], activation, params["noise"])

    def linearised(self, x: Array) -> Array:
        return x.clip(-WILD, WILD)

    def statistics(self, x: Array, observed: Array, activation: Array, size: int) -> Array:
        counts = jnp.broadcast_to(observed.sum(0, dtype=jnp.float32), x.shape[1])
        return jnp.stack([counts, student.squared(jnp.where(observed, x - activation, 0)).sum(0)])

    def log_prior(self, params: Params, features: Array, offset: Array) -> Array:
        own = cast(Hyper, self.degrees_of_freedom).log_prior(params[DEGREES])
        return super().log_prior(params, features, offset) + own

    def estimate(self, statistics: Array, features: Array, used: Array) -> Params:
        """Wild values do not enter the kernels' unit, so the noise cannot be much above that."""
        params = super().estimate(statistics, features, used)
        return params | {"noise": params["noise"].clip(max=1), DEGREES: jnp.float32(SEARCH_DEGREES)}


def degrees_prior() -> Floored:
    """That of the degrees of freedom. With 2 or fewer the noise would have no variance."""
    return Floored(2.0, 20.0)


def _too_low(scale: Array, step: Array) -> Array:
    return (step < 0) & (scale * jnp.exp(step) < LEAST_SCALE)


def _draw(key: Key | None, prior: Array, sums: Pairs) -> Array:
    precision = prior - 2 * sums[1]
    return sums[0] / precision + normal(key, sums[0].shape) * lax.rsqrt(precision)


def _draw_scale(key: Key, hyper: Hyper, scale: Array, sums: Array) -> Array:
    """Redraw a standard deviation, given each pixel's count and sum of squares."""
    counts, squares = sums if scale.ndim else sums.sum(1)

    def log_ratio(step: Array) -> Array:
        change = -counts * step - squares / scale**2 * jnp.expm1(-2 * step) / 2
        return jnp.where(_too_low(scale, step), -jnp.inf, change)

    return hyper.draw(key, scale, log_ratio)
