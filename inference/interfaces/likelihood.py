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
        """The coefficients g of the change in log-likelihood, Σ g φ(y), at each cell of ``x``.

        y is what would be added to the cell's ``activation``. There is one (rows, pixels) array for
        each pair. A g that is the same in every row may leave out the row axis.
        """

    def distribution(self, params: Params, activation: Array) -> Any:
        """The distribution of the data, with NumPyro's ``log_prob``, ``mean`` and ``sample``."""

    def basis(self, feature: Array) -> Pairs:
        """The functions φ at a feature's values y, one array for each (g, φ) pair.

        Adding y to a pixel's activation changes the log-likelihood by Σ g φ(y).
        """

    def evidence(self, params: Params, sums: Pairs) -> Array:
        """The log evidence for each feature pixel, with its value y integrated out.

        It is log ∫ p(y) exp Σ g φ(y) dy, where ``sums`` holds each gain g added up over the cells
        that read the feature pixel.
        """

    def draw_feature(self, key: Key | None, params: Params, sums: Pairs) -> Array:
        """Draw each value of a feature from its conditional, or take its mode if there is no key.

        ``sums`` holds each gain g, added up over the cells that read each feature pixel.
        """

    def statistics(self, x: Array, observed: Array, activation: Array, size: int) -> Array:
        """The sums over some rows from which their log-likelihood can be worked out.

        Args:
            x: (rows, pixels), the data.
            observed: False in missing values and in padding.
            activation: (rows, pixels), the offset plus the placed features.
            size: the truncation.
        """

    def log_likelihood(self, params: Params, statistics: Array) -> Array:
        """The log-likelihood of the rows behind ``statistics``, in the user's units."""

    def log_prior(self, params: Params, features: Array, offset: Array) -> Array:
        """The log prior of learned hyperparameters, features and offset, in the user's units."""

    def draw_params(
        self, key: Key, params: Params, statistics: Array, features: Array, used: Array
    ) -> Params:
        """Redraw the learned hyperparameters, with the unused features integrated out.

        ``statistics`` are the likelihood's sums over all rows, and ``used`` marks the features that
        some row has.
        """


class LikelihoodTerms(SweptLikelihood, Protocol):
    """A ``SweptLikelihood`` that also has what the warm-up's search needs."""

    def feature_cost(self, params: Params, sums: Pairs) -> Array:
        """The Occam factor of each feature value y: log p(y | sums) - log p(y) at its mode.

        ``sums`` holds each gain g, added up over the cells that read each feature pixel.
        """

    def estimate(self, statistics: Array, features: Array, used: Array) -> Params:
        """Point estimates of every hyperparameter, fixed or not, for the search.

        ``statistics`` are the likelihood's sums over all rows, and ``used`` marks the features that
        some row has.
        """

    def permitted(self, params: Params) -> Params:
        """The hyperparameters nearest to ``params`` that the model allows."""


class OffsetLikelihood(LikelihoodTerms, Protocol):
    """A likelihood that can learn an offset, as it must if ``has_offset`` can be true."""

    def draw_offset(self, key: Key | None, params: Params, sums: Pairs) -> Array:
        """Draw each pixel's offset from its conditional, or take its mode if there is no key.

        ``sums`` holds each gain g at the activation without the offset, added up over the rows.
        """

    def offset_evidence(self, sums: Pairs) -> Array:
        """The log evidence at each pixel, up to a constant, with its offset integrated out.

        ``sums`` is as for ``draw_offset``.
        """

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
        """The hyperparameters, with the noise of the pixels that are ``held`` set back to 1."""

    def too_low(self, scale: Array, step: Array) -> Array:
        """Whether multiplying ``scale`` by exp(``step``) lowers it past the least scale allowed."""


class BinaryLikelihood(LikelihoodTerms, Protocol):
    """Features of 0 and 1, so that the activation counts those that cover a pixel."""

    def last_and_next(self, params: Params, x: Array, activation: Array) -> Pairs:
        """What a feature that covers a cell adds to its log-likelihood, in two cases.

        The first array is for a feature that ``activation`` already counts: the gain at one less
        than the activation. The second is for one more feature: the gain at the activation.
        """

    def value_odds(self, params: Params) -> Array:
        """The prior log odds that a feature includes a pixel."""


@runtime_checkable
class Linked(Protocol):
    """A likelihood whose data is far from linear in the activation may say so, for the search."""

    def linearised(self, x: Array) -> Array:
        """Roughly the activation that would give each value of the data ``x``."""


def is_quadratic(likelihood: SweptLikelihood) -> bool:
    """Whether a likelihood's terms are a ``QuadraticLikelihood``, and so depend on the residual."""
    return hasattr(likelihood, "precisions")
