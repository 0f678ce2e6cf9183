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
    """The shapes that a model gives to some data."""

    item: tuple[int, ...]
    """That of the offset. With repeats, all the pixels share one, so only any channels are left."""
    feature: tuple[int, ...]
    by_column: bool
    """Whether the data is a table, whose columns may each have their own units."""
    by_cell: bool = False
    """Whether the kernels take cells out of their places, so that gains may not depend on those."""


class Units(NamedTuple):
    """The kernels see (activation - centre) / scale. Both are flat and in float64."""

    centre: np.ndarray
    scale: np.ndarray


class GenerativeModel(NamedTuple):
    """A likelihood's part of the generative model, given its hyperparameters."""

    feature: Distribution
    """The prior of a feature's pixels."""
    observe: Any
    """From the sum of the placed features to the distribution of the data."""


class Fault(NamedTuple):
    """The cells that a likelihood cannot explain, and what to say if there are any."""

    cells: np.ndarray
    rule: str
    remedy: str


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Likelihood(Value, abc.ABC):
    """How placed features become data."""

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
        """A copy in which each choice that was left to ``fit`` has its plain value."""
        return self

    def as_typed(self, screened: bool, table: pd.DataFrame | None) -> Self:
        """A fitted likelihood as a user would write it, without what a fit works out for itself.

        Args:
            screened: whether the fit looked for outliers.
            table: the training data as it was given, if its columns are of mixed kinds.
        """
        return self.without_priors()

    def remedy(self, symptoms: Symptoms) -> Change | None:
        """Another likelihood to try in place of this one, if the symptoms point to one."""
        return None

    def noise_floor(self, units: Units) -> Any:
        """The least value that its learned ``noise`` can have, or None if it learns none."""
        prior = getattr(self, "noise", None)
        if prior is None or isinstance(prior, float):
            return None
        return prior.floor if isinstance(prior, Floored) else LEAST_SCALE * units.scale

    @abc.abstractmethod
    def resolved(self, X: Any, layout: Layout) -> Self:
        """A copy with each None replaced by its default prior, scaled to X if that is given."""

    def restored(self, units: Units, item: tuple[int, ...], columns: tuple[Column, ...]) -> Self:
        """A likelihood from a file's spec, with what its fit's units and any columns say of it."""
        return self

    @abc.abstractmethod
    def generative_model(self, layout: Layout) -> GenerativeModel:
        """Sample the hyperparameters as NumPyro sites."""

    @abc.abstractmethod
    def units(self, X: np.ndarray, layout: Layout) -> Units:
        """The units in which the kernels work."""

    @abc.abstractmethod
    def terms(self, units: Units, layout: Layout) -> LikelihoodTerms:
        """The same likelihood, in the form that the kernels use."""

    def widened(self, terms: Any, width: Width, more: int) -> LikelihoodTerms | None:
        """Its terms, for data with ``more`` columns of padding, or None if there can be none."""
        return None

    @abc.abstractmethod
    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        """The learned hyperparameters among the kernels' ``params``, in the user's units."""

    def latent_item(self, item: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the activation, for a resolved likelihood and items of this shape."""
        return item

    def data_units(self, units: Units) -> Units:
        """The units in which the kernels see the data. By default, those of the activation."""
        return units

    def screened(self, X: Any) -> Any:
        """Data that no fit has screened, with NaN for any value that must be left out of it."""
        return X

    def fault(self, X: np.ndarray) -> Fault | None:
        """Which values it does not allow. Missing values are forgiven afterwards."""
        return None

    def owners(self, pixels: int) -> np.ndarray:
        """The table's column that each pixel belongs to."""
        return np.arange(pixels)

    def measured(self, pixels: int) -> np.ndarray:
        """Which pixels hold measurements, and not levels or counts, and so can have outliers."""
        return np.full(pixels, not self.binary)

    def cell_means(self, terms: Any, params: Params, activation: np.ndarray) -> np.ndarray:
        """The mean of each cell given its activation, in NumPy and in the kernels' units.

        It and ``cell_log_densities`` are optional. With them, the verdict compiles no prediction.
        """
        raise NotImplementedError

    def cell_log_densities(
        self, terms: Any, params: Params, x: np.ndarray, activation: np.ndarray
    ) -> np.ndarray:
        """The log density of each cell, less any term that its activation does not enter."""
        raise NotImplementedError

    def residuals(
        self,
        terms: Any,
        params: Params,
        x: np.ndarray,
        activation: np.ndarray,
        rng: Generator,
    ) -> np.ndarray:
        """The normal score of each value under its distribution, all in the kernels' units.

        By default it is from the value's rank among some replicates, so it cannot be far out.
        """
        made = terms.distribution(params, activation)
        keys = jax.random.split(jax.random.key(0), 63)
        below, through = np.zeros((2, *x.shape))
        for drawn in (np.asarray(made.sample(key)) for key in keys):
            below = below + (drawn < x)
            through = through + (drawn <= x)
        return normal_scores(below / (len(keys) + 1), (through + 1) / (len(keys) + 1), rng)

    def nearest(self, features: np.ndarray) -> np.ndarray:
        """The features that it allows that are most like these means."""
        return features

    def contrasts(self, values: np.ndarray) -> np.ndarray:
        """Values over the pixels, less any part that no data could show."""
        return values

    @property
    def constrained(self) -> bool:
        """Whether it fixes any hyperparameter."""
        return any(isinstance(getattr(self, f.name), float) for f in dataclasses.fields(self))

    @property
    def has_offset(self) -> bool:
        """Whether it has a site ``offset``."""
        return False

    @property
    def table(self) -> tuple[Column, ...]:
        """The columns of the mixed table that it has seen, or nothing if it takes none."""
        return ()


def normal_scores(below: np.ndarray, through: np.ndarray, rng: Generator) -> np.ndarray:
    """Those of random points between these cumulative probabilities."""
    shares = below + rng.random(np.shape(below)) * (through - below)
    return special.ndtri(shares.clip(1e-15, 1 - 1e-15))
