"""What a model asks of a likelihood. The kernels' side is ``LikelihoodTerms``."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
import pandas as pd
from numpy.random import Generator
from numpyro.distributions import Distribution
from scipy import special

from ibpzoo.inference.data.padding import Width
from ibpzoo.inference.interfaces.likelihood import LikelihoodTerms, Params
from ibpzoo.models.columns.column import Column
from ibpzoo.models.common.hyperpriors import Floored
from ibpzoo.models.common.remedies import Change, Symptoms
from ibpzoo.models.common.value import Value
from ibpzoo.models.likelihoods.gaussian_terms import LEAST_SCALE


class Layout(NamedTuple):
    """The shapes of a model's offset and features for some data, and how its pixels are treated."""

    item: tuple[int, ...]
    """The offset's shape. With repeats, all the pixels share one, so only any channels are left."""
    feature: tuple[int, ...]
    """The shape of one feature."""
    by_column: bool
    """Whether the data is a table, whose columns may each have their own units."""
    by_cell: bool = False
    """Whether the kernels take cells out of their places, so that gains may not depend on those."""


class Units(NamedTuple):
    """How values are standardised: the kernels see (activation - centre) / scale.

    Both arrays are flat and in float64.
    """

    centre: np.ndarray
    scale: np.ndarray


class GenerativeModel(NamedTuple):
    """A likelihood's part of the generative model, given its hyperparameters."""

    feature: Distribution
    """The prior of a feature's pixels."""
    observe: Any
    """A function from the sum of the placed features to the distribution of the data."""
    noise: Any = None
    """The scale of the noise, if the likelihood is Gaussian."""


class Fault(NamedTuple):
    """The cells that a likelihood cannot explain, and what to say if there are any.

    Attributes:
        cells: a mask with the data's shape, true where a value is not allowed.
        rule: what the likelihood requires, such as "NoisyOr needs 0/1 data".
        remedy: what the user can do about it.
    """

    cells: np.ndarray
    rule: str
    remedy: str


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Likelihood(Value, abc.ABC):
    """The base of the likelihoods, which say how a row's placed features become its data."""

    flag: ClassVar[str] = ""
    """Its name for ``--likelihood``. One that has it is ``ibpzoo.NAME``, and can be saved."""
    legend: ClassVar[str] = ""
    """What a reader must know of a feature's values, if they are not simply added to the data."""
    generative: ClassVar[bool] = True
    """Whether it gives X a probability. It does not if the model conditions on X."""
    linear: ClassVar[bool] = True
    """Whether its log density is linear in x, but for a term that the features do not enter."""
    binary: ClassVar[bool] = False
    """Whether data and features are 0 or 1."""
    quadratic: ClassVar[bool] = False
    """Whether its terms are a ``QuadraticLikelihood``."""
    opaque: ClassVar[bool] = False
    """Whether features hide what is behind them, and so have masks and depths."""
    latent: ClassVar[bool] = False
    """Whether even complete data has latent values behind it."""
    furthest: ClassVar[float | None] = None
    """How many of its column's ranges a new value may lie outside that range, before it is brought
    in for float32's sake. None means that new values are never taken to be outliers."""
    by_pixel: ClassVar[bool] = True
    """Whether its statistics have the pixels on their last axis."""
    heavy_tails: bool | None = dataclasses.field(default=False, init=False, repr=False)
    """Whether its noise is Student's t. A likelihood that offers that makes this an argument."""

    def settled(self) -> Self:
        """A copy of the likelihood in which each choice left to ``fit`` has its plain value.

        That is Gaussian noise for ``heavy_tails=None``, and 1 for ``ink=None``.
        """
        return self

    def as_typed(self, screened: bool, table: pd.DataFrame | None) -> Self:
        """A fitted likelihood as a user would write it, without what a fit works out for itself.

        Args:
            screened: whether the fit looked for outliers.
            table: the training data as it was given, if its columns are of mixed kinds.
        """
        return self.without_priors()

    def remedy(self, symptoms: Symptoms) -> Change | None:
        """A change of likelihood that a poor fit's symptoms point to, or None if there is none."""
        return None

    def noise_floor(self, units: Units) -> Any:
        """The least value that the learned ``noise`` can have, in the user's units.

        It is None if the likelihood learns no noise. ``units`` are those in which the kernels work.
        """
        prior = getattr(self, "noise", None)
        if prior is None or isinstance(prior, float):
            return None
        return prior.floor if isinstance(prior, Floored) else LEAST_SCALE * units.scale

    @abc.abstractmethod
    def resolved(self, X: Any, layout: Layout) -> Self:
        """A copy of the likelihood with default priors in place of None, scaled to any data X."""

    def restored(self, units: Units, item: tuple[int, ...], columns: tuple[Column, ...]) -> Self:
        """A likelihood loaded from a file, with what it had worked out from the data put back.

        Args:
            units: the centre and scale in which the saved fit's kernels worked.
            item: the shape of one row.
            columns: the saved columns of a mixed table, or nothing for other data.
        """
        return self

    @abc.abstractmethod
    def generative_model(self, layout: Layout) -> GenerativeModel:
        """Sample the likelihood's hyperparameters as NumPyro sites, and return what follows.

        The result holds the prior of a feature's pixels, and the function from the sum of the
        placed features to the distribution of the data.
        """

    @abc.abstractmethod
    def units(self, X: np.ndarray, layout: Layout) -> Units:
        """The centre and scale by which the kernels standardise activations, for the data X."""

    @abc.abstractmethod
    def terms(self, units: Units, layout: Layout) -> LikelihoodTerms:
        """The likelihood and its priors as the pytree that the kernels use, in these units."""

    def widened(self, terms: Any, width: Width, more: int) -> LikelihoodTerms | None:
        """The kernels' form of the likelihood for data with padded columns, or None if it has none.

        Args:
            terms: the kernels' form for the data without padding.
            width: how many of the columns are real.
            more: how many columns of padding are added.
        """
        return None

    @abc.abstractmethod
    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        """The learned hyperparameters among the kernels' ``params``, in the user's units."""

    def latent_item(self, item: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of one row's activation, for a resolved likelihood and rows of this shape."""
        return item

    def data_units(self, units: Units) -> Units:
        """The centre and scale by which the kernels standardise the data.

        By default they are ``units``, which are those of the activation.
        """
        return units

    def screened(self, X: Any) -> Any:
        """The data with NaN for any value that this likelihood must leave out.

        It is for data in which no fit has looked for outliers. By default X is returned as it is.
        """
        return X

    def fault(self, X: np.ndarray) -> Fault | None:
        """The cells of X that the likelihood does not allow, or None if it allows any number.

        The result may mark missing values too. The caller ignores those.
        """
        return None

    def owners(self, pixels: int) -> np.ndarray:
        """The index of the data's column that each of the activation's ``pixels`` belongs to.

        A categorical column has a pixel for each level. Any other column has one.
        """
        return np.arange(pixels)

    def measured(self, pixels: int) -> np.ndarray:
        """A mask over ``pixels`` pixels of those that hold measurements, and so can have outliers.

        Levels and counts in a table are not measurements, and nor is 0/1 data.
        """
        return np.full(pixels, not self.binary)

    def cell_means(self, terms: Any, params: Params, activation: np.ndarray) -> np.ndarray:
        """The mean of each cell given its activation, in NumPy and in the kernels' units.

        It and ``cell_log_densities`` are optional. With them, the verdict compiles no prediction.
        """
        raise NotImplementedError

    def cell_log_densities(
        self, terms: Any, params: Params, x: np.ndarray, activation: np.ndarray
    ) -> np.ndarray:
        """The log density of each cell of x, less any term that its activation does not enter."""
        raise NotImplementedError

    def residuals(
        self,
        terms: Any,
        params: Params,
        x: np.ndarray,
        activation: np.ndarray,
        rng: Generator,
    ) -> np.ndarray:
        """Each cell's residual as a normal score, which is standard normal if the model is right.

        By default it is from the value's rank among some replicates, so it cannot be far out.

        Args:
            terms: the kernels' form of this likelihood.
            params: one draw of the hyperparameters, in the kernels' units.
            x: the data, in the kernels' units.
            activation: the offset plus the placed features for each cell, in those units.
            rng: breaks the ties of discrete data.
        """
        predictive = terms.distribution(params, activation)
        keys = jax.random.split(jax.random.key(0), 63)
        below, through = np.zeros((2, *x.shape))
        for drawn in (np.asarray(predictive.sample(key)) for key in keys):
            below = below + (drawn < x)
            through = through + (drawn <= x)
        return normal_scores(below / (len(keys) + 1), (through + 1) / (len(keys) + 1), rng)

    def nearest(self, features: np.ndarray) -> np.ndarray:
        """Posterior mean features, rounded to the nearest values that the likelihood allows."""
        return features

    def contrasts(self, values: np.ndarray) -> np.ndarray:
        """Values with the pixels last, less any component that no data could identify.

        Only a categorical column has such a component: the mean over its levels.
        """
        return values

    @property
    def constrained(self) -> bool:
        """Whether the likelihood fixes any hyperparameter at a number, and does not learn it."""
        return any(isinstance(getattr(self, f.name), float) for f in dataclasses.fields(self))

    @property
    def has_offset(self) -> bool:
        """Whether the likelihood learns a baseline for each pixel, as the site ``offset``."""
        return False

    @property
    def table(self) -> tuple[Column, ...]:
        """The columns of the mixed table that the likelihood has seen. Empty for any other data."""
        return ()


def normal_scores(below: np.ndarray, through: np.ndarray, rng: Generator) -> np.ndarray:
    """Randomised quantile residuals: standard normal quantiles of uniform draws between bounds.

    Args:
        below: for each value x, the probability P(X < x).
        through: for each value x, the probability P(X ≤ x).
        rng: draws the point between them.
    """
    shares = below + rng.random(np.shape(below)) * (through - below)
    return special.ndtri(shares.clip(1e-15, 1 - 1e-15))
