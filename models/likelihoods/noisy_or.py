"""The noisy-OR likelihood: the model's side first, then the kernels'.

It is Equation 2 of Austerweil and Griffiths (2010), after Wood, Griffiths and Ghahramani (2006).
"""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax import Array, lax
from numpy.random import Generator

from ibpzoo.inference.data.padding import Width
from ibpzoo.inference.interfaces.likelihood import Pairs, Params
from ibpzoo.inference.numerics.chains import max_over_chains
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.numerics.randomness import logistic, split
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.hyperpriors import Setting
from ibpzoo.models.likelihoods.likelihood import (
    Fault,
    GenerativeModel,
    Layout,
    Likelihood,
    Units,
    normal_scores,
)
from ibpzoo.system.errors import InputError

_DEFAULTS = {"efficacy": (4.0, 1.0), "leak": (1.0, 19.0), "density": (1.0, 3.0)}
"""The parameters of each probability's default Beta prior."""
_FEW_COVERS = 8
"""While no pixel has more features on it than this, gains come from a table and not the formula."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NoisyOr(Likelihood):
    """For 0/1 data: a pixel covered by c features is 0 with probability (1 - ε)(1 - λ)^c.

    Each chance is a number (fixed), a NumPyro distribution (learned under that prior), or
    None (learned under the default prior).

    Args:
        efficacy: λ, the chance that a feature turns on a pixel it covers. Beta(4, 1).
        leak: ε, the chance that a pixel turns on with no cause. Beta(1, 19).
        density: p, the chance that a feature includes a pixel. Beta(1, 3).
        ink: the value that features are made of. With 0, the parts of 0 and 1 are exchanged above.
            None lets ``fit`` take 0 for dark drawings on white, and is otherwise 1.
    """

    efficacy: Setting = None
    leak: Setting = None
    density: Setting = None
    ink: int | None = dataclasses.field(default=None, kw_only=True)
    flag: ClassVar[str] = "noisy-or"
    binary: ClassVar[bool] = True
    by_pixel: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name in _DEFAULTS:
            self._set(name, hyperpriors.checked(name, getattr(self, name), below=1))
        if self.ink not in (None, 0, 1):
            raise InputError(f"ink must be 0, 1 or None, not {self.ink!r}.")
        self._set("ink", self.ink if self.ink is None else int(self.ink))

    def settled(self) -> NoisyOr:
        return self.replace(ink=1) if self.ink is None else self

    def as_typed(self, screened: bool, table: pd.DataFrame | None) -> NoisyOr:
        return self.without_priors().replace(ink=None if self.ink == 1 else self.ink)

    def resolved(self, X: Any, layout: Layout) -> NoisyOr:
        unset = [name for name in _DEFAULTS if getattr(self, name) is None]
        return self.replace(**{name: dist.Beta(*_DEFAULTS[name]) for name in unset})

    def generative_model(self, layout: Layout) -> GenerativeModel:
        efficacy, leak, density = (
            hyperpriors.sample(name, getattr(self, name)) for name in _DEFAULTS
        )
        sign = -1 if self.ink == 0 else 1
        return GenerativeModel(
            dist.Bernoulli(probs=density),
            lambda covers: dist.Bernoulli(logits=sign * _ink_log_odds(efficacy, leak, covers)),
        )

    def units(self, X: np.ndarray, layout: Layout) -> Units:
        return Units(np.zeros(1), np.ones(1))

    def data_units(self, units: Units) -> Units:
        """The centre and scale under which the kernels see ink as 1. With ``ink=0`` they flip X."""
        return Units(np.ones(1), -np.ones(1)) if self.ink == 0 else units

    def terms(self, units: Units, layout: Layout) -> NoisyOrTerms:
        for name in _DEFAULTS:
            hyperpriors.shape_of(name, getattr(self, name), ())
        efficacy, leak, density = (hyperpriors.hyper(getattr(self, name)) for name in _DEFAULTS)
        return NoisyOrTerms(efficacy, leak, density)

    def widened(self, terms: NoisyOrTerms, width: Width, more: int) -> NoisyOrTerms:
        return terms._replace(width=width)

    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        names = [name for name in _DEFAULTS if not isinstance(getattr(self, name), float)]
        return {name: params[name] for name in names}

    def nearest(self, features: np.ndarray) -> np.ndarray:
        return features > 0.5

    def cell_means(self, terms: Any, params: Params, activation: np.ndarray) -> np.ndarray:
        return -np.expm1(_log_blank(params, activation))

    def cell_log_densities(
        self, terms: Any, params: Params, x: np.ndarray, activation: np.ndarray
    ) -> np.ndarray:
        log_blank = _log_blank(params, activation)
        return np.where(x > 0, np.log(-np.expm1(log_blank)), log_blank)

    def residuals(
        self, terms: Any, params: Params, x: np.ndarray, activation: np.ndarray, rng: Generator
    ) -> np.ndarray:
        blank = np.exp(_log_blank(params, activation))
        return normal_scores(x * blank, np.where(x > 0, 1, blank), rng)

    def fault(self, X: np.ndarray) -> Fault:
        remedy = "Use LinearGaussian(), or threshold the data first."
        return Fault((X != 0) & (X != 1), "NoisyOr needs 0/1 data", remedy)


class NoisyOrTerms(NamedTuple):
    """The noisy-OR likelihood and its priors, as the ``LikelihoodTerms`` that the kernels use.

    The activation is how many features cover a pixel. The statistics count the pixels that are 0
    and that are 1, for each activation.

    Attributes:
        efficacy: λ, the chance that a feature turns on a pixel that it covers.
        leak: ε, the chance that a pixel turns on with no cause.
        density: p, the chance that a feature includes a pixel.
        width: how many columns are real, and not padding.
    """

    efficacy: Hyper
    leak: Hyper
    density: Hyper
    width: Width = Width()

    @property
    def has_offset(self) -> bool:
        return False

    def gains(self, params: Params, x: Array, activation: Array) -> Pairs:
        return _gains(params, x, activation, (0,))

    def last_and_next(self, params: Params, x: Array, activation: Array) -> Pairs:
        return _gains(params, x, activation, (1, 0))

    def value_odds(self, params: Params) -> Array:
        return jnp.log(params["density"]) + _rate(params["density"])

    def distribution(self, params: Params, activation: Array) -> dist.Distribution:
        return dist.Bernoulli(logits=_ink_log_odds(params["efficacy"], params["leak"], activation))

    def basis(self, feature: Array) -> Pairs:
        return (feature,)

    def evidence(self, params: Params, sums: Pairs) -> Array:
        return jax.nn.softplus(self._odds(params, sums)) - _rate(params["density"])

    def draw_feature(self, key: Key | None, params: Params, sums: Pairs) -> Array:
        on = self._odds(params, sums) > logistic(key, sums[0].shape)
        return self.width.only(on.astype(jnp.float32))

    def feature_cost(self, params: Params, sums: Pairs) -> Array:
        odds = self._odds(params, sums)
        density = params["density"]
        prior = jnp.where(odds > 0, jnp.log(density), -_rate(density))
        return -jax.nn.softplus(-jnp.abs(odds)) - prior

    def statistics(self, x: Array, observed: Array, activation: Array, size: int) -> Array:
        bins = 2 * size + 3  # the last is for what is not observed
        cells = jnp.where(observed, x * (size + 1) + activation, bins - 1)
        if len(x) % 2 or x.size < 16 * bins**2:
            counts = _histogram(cells, bins)
        else:  # counting pairs of cells takes half as many steps
            pairs = _histogram(cells[: len(x) // 2] * bins + cells[len(x) // 2 :], bins**2)
            counts = pairs.reshape(bins, bins).sum(0) + pairs.reshape(bins, bins).sum(1)
        return counts[:-1].reshape(2, -1).astype(jnp.float32)

    def log_likelihood(self, params: Params, statistics: Array) -> Array:
        rates = self._rates(params, statistics)
        return (statistics[1] * jnp.log(-jnp.expm1(-rates)) - statistics[0] * rates).sum()

    def log_prior(self, params: Params, features: Array, offset: Array) -> Array:
        on = features.sum()
        density = params["density"]
        off = len(features) * self.width.of(features.shape[1]) - on
        pixels = on * jnp.log(density) - off * _rate(density)
        return pixels + sum(getattr(self, name).log_prior(params[name]) for name in _DEFAULTS)

    def draw_params(
        self, key: Key, params: Params, statistics: Array, features: Array, used: Array
    ) -> Params:
        """Redraw those of the efficacy, leak and density that are learned, by slice sampling.

        Each is a chance 1 - exp(-rate) behind some counts of zeros and ones. Steps are taken along
        the logarithm of its rate.

        Args:
            params: the current values, by name.
            statistics: (2, activations) of how many pixels are 0 and are 1 at each activation.
            features: (features, pixels) of 0 and 1.
            used: which features some row has. The others are integrated out.
        """
        covers = jnp.arange(statistics.shape[1], dtype=jnp.float32)
        on = (features * used[:, None]).sum()
        pixels = jnp.stack([used.sum() * self.width.of(features.shape[1]) - on, on])
        params = dict(params)
        for name, param_key in zip(_DEFAULTS, split(key, 3), strict=True):
            rate = _rate(params[name])
            counts, rates, share = {
                "efficacy": (statistics, self._rates(params, statistics), covers * rate),
                "leak": (statistics, self._rates(params, statistics), rate),
                "density": (pixels, rate, rate),
            }[name]

            def log_ratio(step: Array, known: Any = (counts, rates, share)) -> Array:
                counts, rates, share = known
                rise = share * jnp.expm1(step)
                ones = jnp.log1p(-jnp.expm1(-rise) * jnp.exp(-rates) / -jnp.expm1(-rates))
                return (jnp.where(counts[1] > 0, counts[1] * ones, 0) - counts[0] * rise).sum()

            params[name] = getattr(self, name).draw(param_key, params[name], log_ratio, _scale_rate)
        return params

    def estimate(self, statistics: Array, features: Array, used: Array) -> Params:
        zeros, ones = statistics.clip(0)
        leak = (ones[0] + 1) / (zeros[0] + ones[0] + 2)
        missed = (zeros[1] + 1) / (zeros[1] + ones[1] + 5) / (1 - leak)
        on = (features * used[:, None]).sum()
        pixels = self.width.of(features.shape[1])
        density = (on + leak * pixels) / ((used.sum() + 1) * pixels)
        return {
            "efficacy": jnp.clip(1 - missed, 0.05, 1 - 1e-6),
            "leak": jnp.minimum(leak, 0.5),
            "density": jnp.clip(density, 1e-6, 0.49),
        }

    def permitted(self, params: Params) -> Params:
        return {name: getattr(self, name).permitted(params[name]) for name in _DEFAULTS}

    def _odds(self, params: Params, sums: Pairs) -> Array:
        """The log odds that each pixel of a feature is 1, given the data and all other variables.

        Args:
            params: the hyperparameters, of which ``density`` is the prior chance of a 1.
            sums: a tuple of one array with the feature's shape: how much the log-likelihood of the
                rows that have the feature rises if that pixel is 1.
        """
        return sums[0] + jnp.log(params["density"]) + _rate(params["density"])

    def _rates(self, params: Params, statistics: Array) -> Array:
        """The rate -log P(x = 0) of a pixel covered by 0, 1, 2, ... features.

        ``statistics`` only gives how many rates are needed, which is the length of its last axis.
        """
        return _rate(params["leak"]) + jnp.arange(statistics.shape[1]) * _rate(params["efficacy"])


def _gains(params: Params, x: Array, activation: Array, fewer: tuple[int, ...]) -> Pairs:
    """The noisy-OR log-likelihood that each cell gains if one more feature covers it.

    Args:
        params: the ``efficacy`` and the ``leak``.
        x: the 0/1 data.
        activation: how many features cover each cell.
        fewer: the numbers to subtract from the activation first. The result has an array of gains
            for each of them.
    """
    efficacy = params["efficacy"]
    leak = params["leak"]

    def for_a_one(covers: Array, less: int) -> Array:
        others = (covers - less).clip(0) if less else covers
        return jnp.log1p(efficacy / jnp.expm1(_rate(leak) + others * _rate(efficacy)))

    # Each branch reads this one array, and not x too, as its inputs are copied out for it.
    covers = jnp.where(x > 0, activation.clip(0), -1)

    def by_selection(less: int) -> Array:
        # A CPU does these comparisons three times as fast as the logarithm or a gather.
        gain = -_rate(efficacy)
        for least, value in enumerate(for_a_one(jnp.arange(_FEW_COVERS + 1, dtype="f4"), less)):
            gain = jnp.where(covers >= least, value, gain)
        return gain

    def by_formula(less: int) -> Array:
        return jnp.where(covers >= 0, for_a_one(covers, less), -_rate(efficacy))

    ways = (lambda way=way: tuple(map(way, fewer)) for way in (by_selection, by_formula))
    return lax.cond(max_over_chains(covers.max()) <= _FEW_COVERS, *ways)


def _histogram(values: Array, bins: int) -> Array:
    """How often each whole number from 0 to ``bins`` - 1 occurs. Larger values are dropped."""
    return jnp.zeros(bins, jnp.int32).at[values.astype(jnp.int32).ravel()].add(1, mode="drop")


def _ink_log_odds(efficacy: Array, leak: Array, covers: Array) -> Array:
    """The noisy-OR log odds that a pixel is on, when ``covers`` features cover it."""
    rate = _rate(leak) + covers * _rate(efficacy)
    return jnp.log(-jnp.expm1(-rate)) + rate


def _log_blank(params: Params, covers: np.ndarray) -> np.ndarray:
    """The noisy-OR log probability that a pixel under ``covers`` features is off, in NumPy."""
    leak, efficacy = np.clip([params["leak"], params["efficacy"]], 1e-12, 1 - 1e-7).astype(float)
    return np.log1p(-leak) + covers * np.log1p(-efficacy)


def _rate(chance: Array) -> Array:
    """The rate -log(1 - chance) of a probability. The rates of a noisy-OR's causes add up."""
    return -jnp.log1p(-chance)


def _scale_rate(chance: Array, step: Array) -> tuple[Array, Array]:
    """Move a probability by multiplying its rate, -log(1 - chance), by exp(step).

    Returns:
        The new probability, and the change in the log Jacobian. That change is -inf if the
        probability rounds to 0 or 1, so that the step is refused.
    """
    rise = _rate(chance) * jnp.expm1(step)
    new = -jnp.expm1(-_rate(chance) - rise)
    return new, jnp.where((new > 0) & (new < 1), step - rise, -jnp.inf)
