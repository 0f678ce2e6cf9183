"""What the kernels ask of a likelihood.

Items and features are flat here. A row's *activation* is the offset plus its placed features, and a
likelihood sees the features only through it.
"""

from __future__ import annotations

from typing import Any, Protocol, runtime_checkable

from jax import Array

from ibpzoo.inference.numerics.splitmix import Key

Params = dict[str, Array]
"""A likelihood's hyperparameters, fixed and learned alike."""

Pairs = tuple[Array, ...]
"""One array for each (g, φ) pair of a likelihood: its gains g, or their sums over rows."""


class SweptLikelihood(Protocol):
    """A likelihood and the prior on its features, as a pytree: what a sweep and predictions need.

    Adding y to the activation of pixel d changes the log-likelihood by Σ g_d φ(y), summed
    over a short list of pairs with φ(0) = 0. ``sums`` are the gains of every pixel that
    reads a feature pixel, added up: all that the data says about that feature pixel.
    """

    @property
    def has_offset(self) -> bool:
        """Whether the activation includes a learned value for each pixel."""

    def gains(self, params: Params, x: Array, activation: Array) -> Pairs:
        """Each g. One that is the same in every row may leave out the row axis."""

    def distribution(self, params: Params, activation: Array) -> Any:
        """The distribution of the data, with NumPyro's ``log_prob``, ``mean`` and ``sample``."""

    def basis(self, feature: Array) -> Pairs:
        """Each φ(y)."""

    def evidence(self, params: Params, sums: Pairs) -> Array:
        """log ∫ p(y) exp Σ g φ(y) dy, for each pixel."""

    def draw_feature(self, key: Key | None, params: Params, sums: Pairs) -> Array:
        """Draw each pixel given its sums, or take its mode if there is no key."""

    def statistics(self, x: Array, observed: Array, activation: Array, size: int) -> Array:
        """Sums over rows that fix the log-likelihood. ``size`` is the truncation."""

    def log_likelihood(self, params: Params, statistics: Array) -> Array:
        """The log-likelihood of the rows behind ``statistics``, in the user's units."""

    def log_prior(self, params: Params, features: Array, offset: Array) -> Array:
        """The log density of learned hyperparameters, features and offset, in those units."""

    def draw_params(
        self, key: Key, params: Params, statistics: Array, features: Array, used: Array
    ) -> Params:
        """Redraw the learned hyperparameters, with the unused features integrated out."""


class LikelihoodTerms(SweptLikelihood, Protocol):
    """The same, with what the warm-up's search also needs."""

    def feature_cost(self, params: Params, sums: Pairs) -> Array:
        """log p(y | sums) - log p(y) at the mode, for each pixel: the Occam factor."""

    def estimate(self, statistics: Array, features: Array, used: Array) -> Params:
        """Point estimates of every hyperparameter, fixed or not, for the search."""

    def permitted(self, params: Params) -> Params:
        """The nearest values that the model allows."""


class OffsetLikelihood(LikelihoodTerms, Protocol):
    """What is also needed if ``has_offset`` can be true."""

    def draw_offset(self, key: Key | None, params: Params, sums: Pairs) -> Array:
        """As ``draw_feature`` does."""

    def complement_odds(self, params: Params, feature: Array, offset: Array) -> Array:
        """The change in the log prior from negating a feature, and adding it to the offset."""


class QuadraticLikelihood(OffsetLikelihood, Protocol):
    """Gaussian noise around the activation, with zero-mean Gaussian features and offset."""

    @property
    def held(self) -> Any:
        """Which pixels' noise is fixed at 1 while the others' is learned, or None."""

    def precisions(self, params: Params) -> tuple[Array, Array, Array]:
        """Inverse variances of the noise, the features and the offset."""

    def log_values(self, params: Params, features: Array) -> Array:
        """The log prior of each value of some features, in the kernels' units."""

    def holding(self, params: Params) -> Params:
        """The same, with the noise that is ``held`` back at 1."""

    def too_low(self, scale: Array, step: Array) -> Array:
        """Whether a step along a scale's logarithm would take it below what any prior allows."""


class BinaryLikelihood(LikelihoodTerms, Protocol):
    """Features of 0 and 1, so that the activation counts those that cover a pixel."""

    def last_and_next(self, params: Params, x: Array, activation: Array) -> Pairs:
        """The gains at one less than the activation, and at the activation."""

    def value_odds(self, params: Params) -> Array:
        """The prior log odds that a feature includes a pixel."""


@runtime_checkable
class Linked(Protocol):
    """A likelihood whose data is far from linear in the activation may say so, for the search."""

    def linearised(self, x: Array) -> Array:
        """Roughly the activation that would give each value."""


def is_quadratic(likelihood: SweptLikelihood) -> bool:
    """Whether a likelihood's terms are a ``QuadraticLikelihood``, and so depend on the residual."""
    return hasattr(likelihood, "precisions")
