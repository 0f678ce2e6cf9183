"""A user's own likelihood: the model's side first, then the kernels'.

Features take a few values, so every integral over a pixel is a short sum. That is why the user
need give nothing but the distribution of the data.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

from ibpzoo.inference.data.padding import Width, rounded
from ibpzoo.inference.interfaces.likelihood import Pairs, Params
from ibpzoo.inference.numerics.randomness import pick, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.likelihoods.likelihood import Fault, GenerativeModel, Layout, Likelihood, Units
from ibpzoo.system.errors import InputError

MOST_VALUES = 16
"""The most non-zero values that a feature's pixel may take.

Each costs a product or an FFT for every column of every sweep.
"""


def absent_function(*_: Any) -> NoReturn:
    """Raise an InputError that says how to load a fit with the user's own likelihood or prior.

    This function stands in for the user's code in a fit that was loaded without it.
    """
    raise InputError(
        "That needs your own likelihood or prior, whose code a file cannot hold. Give it back in "
        "Python, with ibpzoo.load(path, model=model)."
    )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CustomLikelihood(Likelihood):
    """Your own distribution for a cell, given the sum of the features that cover it.

    >>> robust = ibp.CustomLikelihood(lambda total: dist.StudentT(3, total, 0.3))

    Args:
        observe: from an array of sums to a NumPyro distribution for each, in JAX. It must treat
            every cell alike, and allow every value in the data whatever the sum.
        values: what a feature's pixel may be, besides 0. They are equally likely.
        density: the chance that a feature's pixel is not 0.
    """

    observe: Callable[[Array], Distribution]
    values: Sequence[float] = (1.0,)
    density: float = 0.25
    linear: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._set("density", hyperpriors.checked("density", self.density, 1, learned=False))
        try:
            values = np.asarray(self.values, np.float32)
        except (TypeError, ValueError):
            values = np.empty(0, np.float32)
        distinct = values.ndim == 1 and len({0, *values.tolist()}) == len(values) + 1
        if not (distinct and 0 < len(values) <= MOST_VALUES and np.isfinite(values).all()):
            raise InputError(
                f"values must be 1 to {MOST_VALUES} different numbers other than 0, such as "
                f"[-1, 1], not {self.values!r}."
            )
        self._set("values", tuple(values.tolist()))
        if self.observe is not absent_function:
            with jax.core.eval_context():  # it may be made inside a model that is being traced
                self._try_observe()

    def _try_observe(self) -> None:
        """Call the user's ``observe`` on a small array, and raise a TypeError if it is unusable.

        It must return a NumPyro distribution of one number for each cell, with a finite mean.
        """
        cells = self.observe(jnp.zeros((2, 3))) if callable(self.observe) else None
        if not isinstance(cells, Distribution) or cells.batch_shape != (2, 3) or cells.event_shape:
            raise TypeError(
                "observe must take an array of sums and return a NumPyro distribution of one "
                "number for each, as `lambda total: dist.StudentT(3, total, 0.3)` does."
            )
        with contextlib.suppress(NotImplementedError):
            if np.isfinite(cells.mean).all():
                return
        raise TypeError(
            f"Predictions need a finite mean, and this {type(cells).__name__} states none. Choose "
            "another distribution. For heavy tails, use StudentT with df above 1."
        )

    def resolved(self, X: Any, layout: Layout) -> CustomLikelihood:
        return self

    def generative_model(self, layout: Layout) -> GenerativeModel:
        return GenerativeModel(_Levels(*self._levels()), self.observe)

    def units(self, X: np.ndarray, layout: Layout) -> Units:
        return Units(np.zeros(1), np.ones(1))

    def terms(self, units: Units, layout: Layout) -> CustomTerms:
        return CustomTerms(jax.tree_util.Partial(self.observe), *self._levels())

    def widened(self, terms: CustomTerms, width: Width, more: int) -> CustomTerms:
        return terms._replace(width=width)

    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        return {}

    def fault(self, X: np.ndarray) -> Fault:
        x = np.resize(X.astype(np.float32), rounded(max(X.size, 2**12), 1))
        possible = np.asarray(_possible(jax.tree_util.Partial(self.observe), x))
        remedy = "Give it noise of its own, so that no cell needs a feature."
        return Fault(
            ~possible[: X.size].reshape(X.shape), "observe(0) must allow every value", remedy
        )

    def nearest(self, features: np.ndarray) -> np.ndarray:
        levels = self._levels()[0]
        return levels[np.abs(features[..., None] - levels).argmin(-1)]

    @property
    def constrained(self) -> bool:
        return False

    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        """The values that a feature's pixel may take, 0 first, and the log prior of each."""
        chances = [1 - self.density] + [self.density / len(self.values)] * len(self.values)
        return np.array([0, *self.values], np.float32), np.log(chances).astype(np.float32)


@compiled()
def _possible(observe: Any, x: Any) -> Array:
    """Whether each value of x has a finite log density under ``observe`` when no feature covers it.

    ``observe`` is the user's function from sums of features to the distribution of the data.
    """
    return jnp.isfinite(observe(0 * x).log_prob(x))


class _Levels(Distribution):
    """A distribution over the few numbers in ``levels``, with log probabilities ``log_chances``."""

    pytree_data_fields = ("levels", "log_chances")
    support: ClassVar = constraints.real  # type: ignore[misc]

    def __init__(self, levels: Any, log_chances: Any) -> None:
        self.levels = levels
        self.log_chances = log_chances
        super().__init__()

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        which = jax.random.categorical(key, self.log_chances, shape=sample_shape)
        return jnp.asarray(self.levels)[which]

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        same = jnp.asarray(value, jnp.float32)[..., None] == self.levels
        return jnp.where(same, self.log_chances, -jnp.inf).max(-1)


class CustomTerms(NamedTuple):
    """A user's own likelihood, as the ``LikelihoodTerms`` that the kernels use.

    It has one (gain, basis) pair for each non-zero level, whose basis marks the pixels of a feature
    that are at that level. Its statistics are each pixel's log-likelihood.

    Attributes:
        observe: the user's function from activations to the distribution of the data.
        levels: the values that a feature's pixel may take, 0 first.
        log_chances: each level's log prior probability.
        width: how many columns are real, and not padding.
    """

    observe: Any
    levels: Any
    log_chances: Any
    width: Width = Width()

    @property
    def has_offset(self) -> bool:
        return False

    def gains(self, params: Params, x: Array, activation: Array) -> Pairs:
        current = self._log_each(x, activation)
        gains = (self._log_each(x, activation + level) - current for level in self.levels[1:])
        # Padding holds 0, which the distribution may not allow, and one NaN would spoil a sum.
        return tuple(jnp.nan_to_num(gain).clip(-1e4, 1e4) for gain in gains)

    def distribution(self, params: Params, activation: Array) -> Distribution:
        return self.observe(activation)

    def basis(self, feature: Array) -> Pairs:
        return tuple((feature == level).astype(jnp.float32) for level in self.levels[1:])

    def evidence(self, params: Params, sums: Pairs) -> Array:
        return jax.nn.logsumexp(self._joint(sums), -1)

    def draw_feature(self, key: Key | None, params: Params, sums: Pairs) -> Array:
        joint = self._joint(sums)
        if key is None:
            which = joint.argmax(-1)
        else:
            which = pick(uniform(key, sums[0].shape), jax.nn.softmax(joint))
        return self.width.only(jnp.asarray(self.levels)[which])

    def feature_cost(self, params: Params, sums: Pairs) -> Array:
        posterior = jax.nn.log_softmax(self._joint(sums))
        return posterior.max(-1) - jnp.asarray(self.log_chances)[posterior.argmax(-1)]

    def statistics(self, x: Array, observed: Array, activation: Array, size: int) -> Array:
        return jnp.where(observed, self._log_each(x, activation), 0).sum(0)

    def log_likelihood(self, params: Params, statistics: Array) -> Array:
        return statistics.sum()

    def log_prior(self, params: Params, features: Array, offset: Array) -> Array:
        return self.width.only(_Levels(self.levels, self.log_chances).log_prob(features)).sum()

    def draw_params(
        self, key: Key, params: Params, statistics: Array, features: Array, used: Array
    ) -> Params:
        return {}

    def estimate(self, statistics: Array, features: Array, used: Array) -> Params:
        return {}

    def permitted(self, params: Params) -> Params:
        return {}

    def _log_each(self, x: Array, activation: Array) -> Array:
        """The log density of each cell of x given its activation, under the user's distribution."""
        return self.observe(activation).log_prob(x).astype(jnp.float32)

    def _joint(self, sums: Pairs) -> Array:
        """The unnormalised log posterior of each level of each feature pixel, with the levels last.

        ``sums`` holds, for each non-zero level, the log-likelihood that it gains over the level 0.
        """
        return jnp.stack([jnp.zeros_like(sums[0]), *sums], -1) + self.log_chances
