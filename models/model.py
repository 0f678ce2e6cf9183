"""What the models share: their generative story, and their form for the kernels."""

from __future__ import annotations

import abc
import dataclasses
import math
import operator
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import scipy.sparse
from jax import Array
from jax.sharding import Mesh

from ..inference.columns import scan_columns
from ..inference.devices import gathered
from ..inference.embedded import UNSEEN, Embedded, offer_column
from ..inference.gram import scan_gram
from ..inference.identity import Identity
from ..inference.padding import Width, padded_shape
from ..inference.parts import Placement
from ..inference.search.climb import Strategy
from ..inference.singletons import birth_or_death
from ..inference.state import Problem
from ..inference.sticks import log_odds, plain_ratio
from ..inference.sweep import Kernels
from ..inference.tiling import has_gaps, tiled
from . import priors
from .likelihood import Layout, Likelihood, Units
from .linear_gaussian import LinearGaussian
from .moments import Moments
from .noisy_or import NoisyOr
from .priors import Setting
from .telling import Telling
from .value import Value

DEFAULT_SIZE = 16
"""The truncation outside ``fit``, when ``max_features`` is None."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model(Value, abc.ABC):
    """A truncated stick-breaking model. Calling it runs it as a NumPyro model."""

    likelihood: Likelihood | None = None
    _: dataclasses.KW_ONLY
    alpha: Setting = None
    max_features: int | None = None
    transformed: ClassVar[bool] = False
    """Whether features have positions, and so a site ``R`` and axes of their own."""

    def __post_init__(self) -> None:
        if self.likelihood is not None and not isinstance(self.likelihood, Likelihood):
            raise TypeError(
                "likelihood must be NoisyOr(), LinearGaussian(), another likelihood or None, not "
                f"{self.likelihood!r}."
            )
        self._set("alpha", priors.checked("alpha", self.alpha))
        priors.shape_of("alpha", self.alpha, ())
        if self.max_features is not None:
            self._set("max_features", whole_number("max_features", self.max_features, 1))

    def __call__(self, X: Any = None, *, shape: tuple[int, ...] | None = None) -> Array:
        """The generative story: of the data ``X``, or of new data with ``shape``, rows first."""
        with Telling(self, X=X, shape=shape):
            return self._story(X, shape)[0]

    def sites(self, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """Run the model as a call does, and return every site's value by its name.

        It is for larger models, as in ``Z = model.sites(X)["Z"]``. A scope changes no name here.
        """
        telling = Telling()
        with telling:
            self(*args, **kwargs)
        return {name: site["value"] for name, site in telling.after.items()}

    def _story(self, X: Any, shape: tuple[int, ...] | None) -> tuple[Array, Array]:
        """The sites X and Z."""
        if X is None and shape is None:
            raise ValueError("Give the model data, X, or else shape=(rows, ...) to simulate some.")
        X = X if X is None else with_gaps(X)
        rows, *rest = shape if X is None else X.shape  # type: ignore[misc]
        item = tuple(rest)
        model = self.resolved(X, item)
        assert model.likelihood is not None
        layout, placement = model.layout(item), model.placement(item)
        size, chances = model.max_features or DEFAULT_SIZE, placement.chances

        alpha = priors.sample("alpha", model.alpha)
        story = model.likelihood.story(layout)
        with numpyro.plate_stack("feature_axis", (size, *layout.feature)):
            features = jnp.asarray(numpyro.sample("features", story.feature), float)
        with numpyro.plate("columns", size):
            log_sticks = sample_sticks(alpha)
            kinds = jnp.zeros(1, int)
            if model.type_names:
                kinds = jnp.asarray(numpyro.sample("types", dist.Categorical(logits=chances.types)))
            with numpyro.plate("rows", rows):
                z = jnp.asarray(numpyro.sample("Z", dist.Bernoulli(logits=log_odds(log_sticks))))
                r = jnp.zeros(z.shape, int)
                if model.transformed:
                    choice = dist.CategoricalLogits(chances.table(kinds), validate_args=False)
                    r = jnp.asarray(numpyro.sample("R", choice))
        total = placement.paint(features.reshape(size, -1), z.T > 0, r.T).reshape(rows, *item)

        data = story.observe(total)
        if X is not None:
            seen = ~jnp.isnan(X)
            data, X = data.mask(seen), jnp.where(seen, X, 0)
            X = X.astype(int) if model.likelihood.binary else X
        with numpyro.plate("items", rows):
            return jnp.asarray(numpyro.sample("X", data.to_event(len(item)), obs=X)), z

    @property
    def type_names(self) -> tuple[str, ...]:
        """What the values of the site ``types`` stand for, or nothing if there is no such site."""
        return ()

    def feature_site(
        self, features: np.ndarray, item: tuple[int, ...], units: Units
    ) -> dict[str, np.ndarray]:
        """Draws of the kernels' flat features, as the site that they are."""
        assert self.likelihood is not None
        shaped = features.reshape(*features.shape[:-1], *self.layout(item).feature)
        return {"features": (shaped * units.scale).astype("i1" if self.likelihood.binary else "f4")}

    def features_of(self, sites: Mapping[str, np.ndarray]) -> np.ndarray:
        """What ``Fit.features`` shows of that site."""
        return sites["features"]

    def layout(self, item: tuple[int, ...]) -> Layout:
        """The shapes that the model gives to items of this shape."""
        return Layout(item, item, by_column=len(item) == 1)

    def reach(self, item: tuple[int, ...]) -> tuple[int, int]:
        """At most how many poses and positions it has, without building their tables."""
        return 1, 1

    def placement(self, item: tuple[int, ...]) -> Placement:
        """Its transformations."""
        return Identity(math.prod(item))

    def by_gram(self, gaps: bool) -> bool:
        """Whether all rows share one Gram matrix, so that matrix products can do a scan's work."""
        quadratic = self.likelihood is not None and self.likelihood.quadratic
        return quadratic and not gaps and not self.transformed

    @abc.abstractmethod
    def kernels(self, problem: Problem) -> Kernels:
        """The moves that make its exact sweep."""

    def embedded(self, problem: Problem) -> Embedded:
        """Those that make it inside a larger model, whose sites depend on Z."""
        moves = self.kernels(problem).moves
        unseen = tuple(move for move in moves if move in UNSEEN)
        refit = scan_gram if self.by_gram(problem.data.gaps) else scan_columns
        return Embedded(offer_column, plain_ratio, refit, unseen, births=birth_or_death in moves)

    def resolved(self, X: Any, item: tuple[int, ...]) -> Self:
        """A copy with the likelihood and the priors that None stands for.

        Here and in ``units``, X is the data or, for an unsupervised model, its ``Moments``.
        """
        likelihood = self.likelihood
        if likelihood is None:
            if X is None or isinstance(X, jax.core.Tracer):
                cause = "no data to look at" if X is None else "X traced, or computed in JAX"
                raise ValueError(
                    f"With {cause}, the model cannot choose its likelihood. "
                    "Give it NoisyOr() or LinearGaussian()."
                )
            X = Moments.of(X)
            likelihood = NoisyOr() if X.binary else LinearGaussian()
        return dataclasses.replace(
            self,
            likelihood=likelihood.resolved(X, self.layout(item)),
            alpha=self._alpha_prior(),
        )

    def _alpha_prior(self) -> Setting:
        return dist.Exponential(1.0) if self.alpha is None else self.alpha

    def units(self, X: Any) -> Units:
        """The units in which the kernels of a resolved model work on this data."""
        assert self.likelihood is not None
        item = X.means.shape if isinstance(X, Moments) else X.shape[1:]
        return self.likelihood.units(X, self.layout(item))

    def cell_cost(self, item: tuple[int, ...], by_gram: bool = False) -> int:
        """Roughly what a column's visit costs for each cell, with the Gram scan's cost as 1."""
        chances = self.placement(item).chances
        if chances.n_positions > 1:  # nearly all is FFTs: one for the row, and one for each pose
            return 10 * (1 + chances.n_poses)
        return 1 if by_gram else 5

    def parts(
        self, item: tuple[int, ...], units: Units, columns: int | None = None
    ) -> tuple[Any, Placement, int | None]:
        """A resolved model's terms and placement, padded to ``columns`` if they can be.

        The last value is ``columns`` if they were, and otherwise None.
        """
        assert self.likelihood is not None
        terms, pixels = self.likelihood.terms(units, self.layout(item)), math.prod(item)
        if columns is not None and not self.transformed:
            wider = self.likelihood.widened(terms, Width(pixels), columns - pixels)
            if wider is not None:
                return wider, Identity(columns), columns
        return terms, self.placement(item), None

    def problem(self, X: Any, units: Units, mesh: Mesh | None = None, pad: bool = False) -> Problem:
        """A resolved model and its data, as the kernels take them.

        With ``pad``, data of nearby shapes gives a problem of the same shape.
        """
        assert self.likelihood is not None
        item, rows, columns = X.shape[1:], 0, None
        by_gram = self.by_gram(bool(gathered(mesh, has_gaps(X)).any()))
        if pad and mesh is None:
            rows, columns = padded_shape(X.shape[0], math.prod(item), self.cell_cost(item, by_gram))
        terms, placement, columns = self.parts(
            item, units, None if scipy.sparse.issparse(X) else columns
        )
        # Each pose needs a copy of a tile. Matrix products mind the cache by themselves.
        load = 1 / 4 if by_gram else placement.chances.n_poses
        data = tiled(X, self.likelihood.data_units(units), load, mesh, by_gram, rows, columns)
        return Problem(data, terms, placement, priors.hyper(self.alpha))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Searched(Model):
    """A model whose warm-up searches for the main mode. A supervised one starts from a code."""

    @abc.abstractmethod
    def strategy(self, problem: Problem) -> Strategy:
        """The edits that make its search."""


def with_gaps(X: Any) -> Any:
    """Data as floats, with NaN for whatever marks a missing value. A JAX array stays as it is."""
    if isinstance(X, Array):
        return X
    if isinstance(X, pd.DataFrame):
        return X.astype("Float64").to_numpy(float, na_value=np.nan)
    return np.ma.asarray(X.toarray() if scipy.sparse.issparse(X) else X, float).filled(np.nan)


def sample_sticks(alpha: Any) -> Array:
    """The sites ``breaks`` and ``sticks``, inside a plate of columns. Returns the log sticks."""
    # -log v is the site, as v itself underflows in float32 when α is small.
    log_sticks = -jnp.cumsum(jnp.asarray(numpyro.sample("breaks", dist.Exponential(alpha))))
    numpyro.deterministic("sticks", jnp.exp(log_sticks))
    return log_sticks


def whole_number(name: str, value: Any, least: int) -> int:
    """An integer argument, or an error that explains."""
    try:
        if not isinstance(value, bool) and operator.index(value) >= least:
            return operator.index(value)
    except TypeError:
        pass
    raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}.")
