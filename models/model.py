"""What all the models share: their arguments, and how their defaults are settled by the data."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from jax.sharding import Mesh

from ibpzoo.inference.interfaces.placement import Placement
from ibpzoo.inference.placements.identity import Identity
from ibpzoo.models.columns.tables import with_cells
from ibpzoo.models.combinations import check_combination
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.models.common.choices import CELLS, TAILS
from ibpzoo.models.common.discounted import Discounted
from ibpzoo.models.common.hyperpriors import Setting
from ibpzoo.models.common.site_recorder import SiteRecorder
from ibpzoo.models.common.truncation import default_size
from ibpzoo.models.common.value import Value
from ibpzoo.models.likelihoods.gaussian import Gaussian
from ibpzoo.models.likelihoods.likelihood import Layout, Likelihood, Units
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.models.likelihoods.moments import Moments
from ibpzoo.models.likelihoods.noisy_or import NoisyOr
from ibpzoo.models.parts.part import ModelPart, part_types
from ibpzoo.models.sites.data import ModelData
from ibpzoo.system.errors import InputError

_CHOOSE = "the model cannot choose its likelihood. Give it NoisyOr() or LinearGaussian()."


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model(Value, abc.ABC):
    """A truncated stick-breaking model. Calling it runs its ``program`` as a NumPyro model.

    It only says what the model is. ``combinations`` names the engine that samples it.

    Attributes:
        discounted: the training cells that a fit took as missing, or None if it did not look.
        parts: its optional parts, which a fit adds for the inputs that it was given for each row.
        amplitudes: "positive" or "signed" if a row has a feature to a degree, or else None.
        repeats: whether a feature may occur more than once in a row. A model that offers this or
            amplitudes makes the field an argument.
    """

    likelihood: Likelihood | None = None
    _: dataclasses.KW_ONLY
    alpha: Setting = None
    max_features: int | None = None
    discounted: Discounted | None = dataclasses.field(default=None, init=False, repr=False)
    parts: tuple[ModelPart, ...] = dataclasses.field(default=(), init=False, repr=False)
    amplitudes: str | None = dataclasses.field(default=None, init=False, repr=False)
    repeats: bool = dataclasses.field(default=False, init=False, repr=False)

    family: ClassVar[str]
    """What the table in ``combinations`` knows this class by."""
    takes_tables: ClassVar[bool] = False
    """Whether it can take a table with columns of mixed kinds."""

    def __post_init__(self) -> None:
        self._check_arguments()
        check_combination(self)

    def _check_arguments(self) -> None:
        """Refuse any argument that is wrong by itself, and store each in its standard form."""
        if self.likelihood is not None and not isinstance(self.likelihood, Likelihood):
            raise TypeError(
                "likelihood must be NoisyOr(), LinearGaussian(), another likelihood or None, not "
                f"{self.likelihood!r}."
            )
        self._set("alpha", hyperpriors.checked("alpha", self.alpha))
        hyperpriors.shape_of("alpha", self.alpha, ())
        if self.max_features is not None:
            self._set("max_features", whole_number("max_features", self.max_features, 1))
        if self.amplitudes not in (None, "positive", "signed"):
            raise InputError(
                f"amplitudes must be 'positive', 'signed' or None, not {self.amplitudes!r}."
            )

    # The NumPyro model.

    @abc.abstractmethod
    def program(self, data: ModelData) -> tuple[Array, Array]:
        """Sample every site of a ``resolved`` model, and give the values of X and of Z."""

    def __call__(self, X: Any = None, *, shape: tuple[int, ...] | None = None) -> Array:
        """Run as a NumPyro model: of the data ``X``, or of new data with ``shape``, rows first."""
        with SiteRecorder(self, X=X, shape=shape):
            return self._run(X, shape)[0]

    def sites(self, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """Run the model as a call does, and return every site's value by its name.

        It is for larger models, as in ``Z = model.sites(X)["Z"]``. A scope changes no name here.
        """
        recorder = SiteRecorder()
        with recorder:
            self(*args, **kwargs)
        return {name: site["value"] for name, site in recorder.after.items()}

    def _run(self, X: Any, shape: tuple[int, ...] | None, **given: Any) -> tuple[Array, Array]:
        """Settle the model by a call's arguments, and run its program."""
        if X is None and shape is None:
            raise InputError("Give the model data, X, or else shape=(rows, ...) to simulate some.")
        model = self
        if X is not None:
            model, X = with_cells(model, X)
        rows, *item = shape or () if X is None else X.shape
        model = model.with_parts(given, rows).resolved(X, tuple(item))
        X = None if X is None else model.screened(X)
        latent_item = model.resolved_likelihood.latent_item(tuple(item))
        return model.program(ModelData(X, rows, latent_item, model.inputs_from(given, rows)))

    @property
    def truncation(self) -> int:
        """How many features its program has room for."""
        return self.max_features or default_size()

    # Optional parts, and their inputs.

    def with_parts(self, given: Mapping[str, Any], rows: int, mesh: Mesh | None = None) -> Self:
        """The model with a part for each kind of input that a user gave, if it has none yet."""
        known = {part.name for part in self.parts}
        names = [name for name, value in given.items() if value is not None and name not in known]
        parts = tuple(part_types()[name].of(given[name], rows, mesh) for name in names)
        return self.replace(parts=self.parts + parts) if parts else self

    def inputs_from(self, given: Mapping[str, Any], rows: int) -> dict[str, np.ndarray]:
        """Each part's inputs for so many rows, by its name, from what a user gave for them."""
        known = {part.name for part in self.parts}
        for name, value in given.items():
            if value is not None and name not in known:
                raise InputError(f"This fit was made without {name}. Leave them out, or fit again.")
        return {part.name: part.encoded(given.get(part.name), rows) for part in self.parts}

    # What the data settles.

    @property
    def resolved_likelihood(self) -> Likelihood:
        """The likelihood. A model that was given None has one only once it is ``resolved``."""
        if self.likelihood is None:
            raise InputError(f"With no data to look at, {_CHOOSE}")
        return self.likelihood

    @property
    def takes_text(self) -> bool | None:
        """Whether it can take columns of text, or None if one would decide its likelihood."""
        if self.likelihood is None:
            return None if self.takes_tables else False
        return self.likelihood.latent

    def likelihood_for(self, moments: Moments) -> Likelihood:
        """The likelihood that None stands for, on numbers with these moments."""
        return NoisyOr() if moments.binary and not self.amplitudes else LinearGaussian()

    def resolved(self, X: Any, item: tuple[int, ...]) -> Self:
        """A copy with the likelihood and the priors that None stands for.

        Args:
            X: the data, or for an unsupervised model its ``Moments``. With None, default priors are
                those for data with mean 0 and standard deviation 1.
            item: the shape of one row.
        """
        likelihood = self.likelihood
        if likelihood is None:
            if X is None or isinstance(X, jax.core.Tracer):
                cause = "no data to look at" if X is None else "X traced, or computed in JAX"
                raise InputError(f"With {cause}, {_CHOOSE}")
            X = Moments.of(self.pooled(X))
            likelihood = self.likelihood_for(X)
        likelihood = likelihood.resolved(self.pooled(X), self.layout(item))
        layout = self.layout(likelihood.latent_item(item))
        parts = tuple(part.resolved(likelihood, X, layout) for part in self.parts)
        return self.replace(likelihood=likelihood, alpha=self._alpha_prior(), parts=parts).settled()

    def _alpha_prior(self) -> Setting:
        return dist.Exponential(1.0) if self.alpha is None else self.alpha

    def settled(self) -> Self:
        """A copy in which each choice that was left to ``fit`` has its plain value.

        That is what the choice means wherever ``fit`` is not there to make it: Gaussian noise, ink
        of 1 and no anchoring. It is also what an absent choice means in a file before version 6.
        """
        if self.likelihood is None or (likelihood := self.likelihood.settled()) is self.likelihood:
            return self
        return self.replace(likelihood=likelihood)

    def as_asked(self, resolved: Self) -> Self:
        """The model as the user gave it, but with the tables that ``resolved`` has for functions.

        A checkpoint records this. Priors resolved from the data would not do, as their last digits
        depend on the machine.
        """
        return resolved.replace(likelihood=self.likelihood, alpha=self.alpha)

    def as_typed(self, table: pd.DataFrame | None) -> Self:
        """A fitted model as a user would write it, without its priors and what the data settled.

        ``table`` is the training data as it was given, if its columns are of mixed kinds.
        """
        likelihood = self.resolved_likelihood.as_typed(self.discounted is not None, table)
        return self.without_priors().replace(likelihood=likelihood, parts=())

    def can_gain_amplitudes(self, likelihood: Likelihood) -> bool:
        """Whether amplitudes are worth advising, for a fit that is to have this likelihood."""
        return False

    def larger_frame(self, item: tuple[int, ...]) -> tuple[int, ...] | None:
        """A ``feature_shape`` half as large again, or None if it has none that could grow."""
        return None

    def for_rows(self, rows: int, item: tuple[int, ...]) -> Self:
        """The model with any choice made that depends only on how many rows a fit has."""
        return self

    def open_choices(self, item: tuple[int, ...], asked: Self) -> tuple[str, ...]:
        """The ``choices`` that wait for the end of the search, given the model as ``asked``."""
        if self.discounted is None or self.heavy_tails:
            return ()
        return (CELLS, TAILS) if self.resolved_likelihood.heavy_tails is None else (CELLS,)

    def with_edges_of(self, other: Self) -> Self:
        """The model with its edges clipped if a run's own model has come to have them clipped."""
        return self

    @property
    def resists_outliers(self) -> bool:
        """Whether a fit looks for outliers. The model of a fit that did so does it again."""
        if not isinstance(self.likelihood, Gaussian):
            return False
        return self.likelihood.heavy_tails is not False or self.discounted is not None

    def screened(self, X: Any) -> Any:
        """The training data as it is fitted, with NaN in the cells that are left out."""
        if self.discounted is None:
            return self.resolved_likelihood.screened(X)
        return self.discounted.masked(X)

    # Shapes and units.

    def layout(self, item: tuple[int, ...]) -> Layout:
        """The shapes of its offset and its features, for rows of this shape."""
        return Layout(item, item, by_column=len(item) == 1)

    def reach(self, item: tuple[int, ...]) -> tuple[int, int]:
        """At most how many poses and positions it has, without building their tables."""
        return 1, 1

    def placement(self, item: tuple[int, ...]) -> Placement:
        """Its transformations, for rows of this shape."""
        return Identity(math.prod(item))

    def pooled(self, X: Any) -> Any:
        """The data with a row for each set of values that share an offset, to take moments of."""
        return X

    def units(self, X: Any) -> Units:
        """The units in which the kernels of a resolved model work on this data, or its moments."""
        item = X.means.shape if isinstance(X, Moments) else X.shape[1:]
        return self.resolved_likelihood.units(X, self.layout(item))

    def data_units(self, units: Units, item: tuple[int, ...]) -> Units:
        """The units in which the kernels see flat rows of this shape, given the activation's."""
        return self.resolved_likelihood.data_units(units)

    @property
    def reserved_names(self) -> tuple[str, ...]:
        """Names that its results use and others' do not, so that the data's dimensions cannot."""
        arguments = dataclasses.fields(self.likelihood) if self.likelihood else ()
        names = [field.name for field in arguments]
        if self.amplitudes:
            names.append("W")
        for part in self.parts:
            names += [*part.site_names, *part.coords]
        return tuple(names)

    # What the table of combinations asks.

    @property
    def heavy_tails(self) -> bool:
        """Whether its noise is Student's t."""
        return bool(self.likelihood is not None and self.likelihood.heavy_tails)

    @property
    def opaque(self) -> bool:
        """Whether its features hide what is behind them."""
        return self.likelihood is not None and self.likelihood.opaque

    @property
    def lists(self) -> bool:
        """Whether each row holds a list of occurrences, and not one place for each feature."""
        return False

    @property
    def shares_offset(self) -> bool:
        """Whether all the pixels have one offset, so that a row may have any size."""
        return self.repeats and not self.opaque

    @property
    def type_names(self) -> tuple[str, ...]:
        """What the values of the site ``types`` stand for, or nothing if there is no such site."""
        return ()
