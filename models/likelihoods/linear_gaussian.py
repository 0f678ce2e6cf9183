"""The linear-Gaussian likelihood: the model's side first, then the kernels'."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from ibpzoo.inference.data.padding import Width, widened
from ibpzoo.inference.interfaces.amplitudes import TwoScales
from ibpzoo.inference.interfaces.parts import Pairs, Params
from ibpzoo.inference.latent.missing import MissingValues
from ibpzoo.inference.numerics.gaussian_tails import log_pdf
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.numerics.randomness import Key, normal, split
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.hyperpriors import Floored, Setting
from ibpzoo.models.likelihoods.gaussian import Gaussian
from ibpzoo.models.likelihoods.likelihood import GenerativeModel, Layout, Units
from ibpzoo.models.likelihoods.moments import Moments

# The default priors, in standard deviations of the data.
NOISE_FLOOR = 0.01
"""Without it, a feature can copy a two-valued column and drive that column's noise to 0."""
FEATURE_FLOOR = 0.2
"""Without it, any number of features too faint to matter would come for free."""
OFFSET_SCALE = 3.0

LEAST_SCALE = 1e-4
"""The floor under any prior. On a constant column there may be no proper posterior without one."""

_SCALES = ("noise", "feature_scale")
_LOG_ROOT_TAU = math.log(math.tau) / 2


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LinearGaussian(Gaussian):
    """For real data: a row is an offset, plus its features, plus Gaussian noise.

    Each scale is a number (fixed), a NumPyro distribution (learned under that prior), or None
    (learned under a weak prior scaled to the data). A learned scale has a value for each column
    of a table, and one value for images and transformed models.

    Args:
        noise: σx, the noise's standard deviation, in the data's units.
        feature_scale: σv, the prior standard deviation of a feature's values, in those units.
        offset: whether to learn a value for each column or pixel that every row starts from.
            A NumPyro ``Normal`` gives its prior.
    """

    noise: Setting = None
    feature_scale: Setting = None
    offset: bool | dist.Normal = True
    flag: ClassVar[str] = "linear-gaussian"

    def __post_init__(self) -> None:
        for name in _SCALES:
            self._set(name, hyperpriors.checked(name, getattr(self, name)))
        if isinstance(self.offset, np.bool_):
            self._set("offset", bool(self.offset))
        if not isinstance(self.offset, bool | dist.Normal):
            raise TypeError(f"offset must be True, False or a NumPyro Normal, not {self.offset!r}.")

    def resolved(self, X: Any, layout: Layout) -> LinearGaussian:
        if not (self.noise is None or self.feature_scale is None or self.offset is True):
            return self
        centre, spread = self._moments(X, layout)
        defaults: dict[str, Any] = {}
        if self.noise is None:
            defaults["noise"] = Floored(NOISE_FLOOR * spread, spread / 2)
        if self.feature_scale is None:
            defaults["feature_scale"] = Floored(FEATURE_FLOOR * spread, spread)
        if self.offset is True:
            defaults["offset"] = dist.Normal(centre, OFFSET_SCALE * spread + 0 * centre)
        return dataclasses.replace(self, **defaults)

    def generative_model(self, layout: Layout) -> GenerativeModel:
        shape = layout.item if layout.by_column else ()
        noise, scale = (hyperpriors.sample(name, getattr(self, name), shape) for name in _SCALES)
        offset: Any = 0.0
        if isinstance(self.offset, dist.Normal):
            offset = hyperpriors.sample("offset", self.offset, layout.item)
        return GenerativeModel(
            dist.Normal(0.0, scale), lambda total: dist.Normal(offset + total, noise)
        )

    def units(self, X: np.ndarray, layout: Layout) -> Units:
        centre = np.zeros(layout.item)
        if isinstance(self.offset, dist.Normal):
            hyperpriors.shape_of("offset", self.offset, layout.item)
            centre = centre + np.asarray(self.offset.loc, np.float64)
        return Units(centre.ravel(), np.ravel(self._moments(X, layout)[1]))

    def terms(self, units: Units, layout: Layout) -> GaussianTerms:
        shape = layout.item if layout.by_column else ()
        unit = units.scale.reshape(shape)
        for name in _SCALES:
            hyperpriors.shape_of(name, getattr(self, name), shape)
        offset_scale = None
        if isinstance(self.offset, dist.Normal):
            scale = np.broadcast_to(np.asarray(self.offset.scale, np.float64), layout.item)
            offset_scale = (scale.ravel() / units.scale).astype(np.float32)
        noise, feature_scale = (hyperpriors.hyper(getattr(self, name), unit) for name in _SCALES)
        return GaussianTerms(noise, feature_scale, offset_scale)

    def widened(self, terms: GaussianTerms, width: Width, more: int) -> GaussianTerms | None:
        noise, scale = (
            hyperpriors.widened_hyper(getattr(self, name), terms.noise.unit, more)
            for name in _SCALES
        )
        if noise is None or scale is None:
            return None
        offset_scale = widened(terms.offset_scale, more, "edge") if terms.has_offset else None
        return GaussianTerms(noise, scale, offset_scale, width)

    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        names = [name for name in _SCALES if not isinstance(getattr(self, name), float)]
        return {name: params[name] * units.scale.astype(np.float32) for name in names}

    @property
    def has_offset(self) -> bool:
        return self.offset is not False

    def link(self, x: np.ndarray, units: Units) -> tuple[MissingValues, np.ndarray]:
        cells: Any = ((x - units.centre) / units.scale).astype(np.float32)
        log_unit: Any = np.broadcast_to(np.log(units.scale), x.shape[1]).astype(np.float32)
        return MissingValues(cells.T, log_unit[:, None]), np.nan_to_num(cells)

    def cells(self, latent: np.ndarray, cuts: Any, units: Units, where: Any = True) -> np.ndarray:
        return latent * units.scale + units.centre

    def _moments(self, X: Any, layout: Layout) -> tuple[Any, Any]:
        """Each pixel's mean (0 with no offset), and the spread about it."""
        if X is None:
            return np.zeros(layout.item), np.ones(layout.item if layout.by_column else ())
        moments = Moments.of(X)
        (counts, means, squares, _), xp = moments, moments.xp
        overall = 0 if layout.by_column else (counts * means).sum() / xp.maximum(counts.sum(), 1)
        centre = xp.where(counts > 0, means, overall) * self.has_offset
        squares = squares + counts * (means - centre) ** 2
        if layout.by_column:
            spread, size = xp.sqrt(squares / xp.maximum(counts, 1)), xp.abs(centre)
        else:
            spread, size = xp.sqrt(squares.sum() / xp.maximum(counts.sum(), 1)), abs(centre).max()
        # What is constant but for rounding has no spread, and takes its own size as its unit.
        varies = spread > 64 * xp.finfo(means.dtype).eps * size
        return centre, xp.where(varies, spread, xp.where(size > 0, size, 1))


class GaussianTerms(NamedTuple):
    """An ``interfaces.parts.QuadraticLikelihood``, in units where the offset's prior mean is 0.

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
        own: Any = sum(getattr(self, name).log_prior(params[name]) for name in _SCALES)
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
            for name, own_key, sums in zip(_SCALES, split(key), behind, strict=True)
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
        new = self._holding(new)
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
        return self._holding(
            {name: getattr(self, name).permitted(params[name]) for name in _SCALES}
        )

    def _holding(self, params: Params) -> Params:
        return (
            params
            if self.held is None
            else params | {"noise": jnp.where(self.held, 1, params["noise"])}
        )

    def _log_normal(self, counts: Any, squares: Array, scale: Array) -> Array:
        log_scale = jnp.log(scale) + jnp.log(self.noise.unit)
        return -self.width.only(counts * (log_scale + _LOG_ROOT_TAU) + squares / scale**2 / 2).sum()


def _draw(key: Key | None, prior: Array, sums: Pairs) -> Array:
    precision = prior - 2 * sums[1]
    return sums[0] / precision + normal(key, sums[0].shape) * lax.rsqrt(precision)


def _draw_scale(key: Key, hyper: Hyper, scale: Array, sums: Array) -> Array:
    """Redraw a standard deviation, given each pixel's count and sum of squares."""
    counts, squares = sums if scale.ndim else sums.sum(1)

    def log_ratio(step: Array) -> Array:
        change = -counts * step - squares / scale**2 * jnp.expm1(-2 * step) / 2
        return jnp.where((step < 0) & (scale * jnp.exp(step) < LEAST_SCALE), -jnp.inf, change)

    return hyper.draw(key, scale, log_ratio)
