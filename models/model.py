"""What all the models share: their arguments, and how their defaults are settled by the data."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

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
from ibpzoo.models.common.trained import as_trained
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
        correlated: whether signed amplitudes may correlate, or None for the default.
        minor_factors: how many weak factors every row has besides its features.
        repeats: whether a feature may occur more than once in a row. A model that offers any of
            these last four makes the field an argument.
    """

    likelihood: Likelihood | None = None
    _: dataclasses.KW_ONLY
    alpha: Setting = None
    max_features: int | None = None
    discounted: Discounted | None = dataclasses.field(default=None, init=False, repr=False)
    parts: tuple[ModelPart, ...] = dataclasses.field(default=(), init=False, repr=False)
    amplitudes: str | Literal[False] | None = dataclasses.field(
        default=None, init=False, repr=False
    )
    correlated: bool | None = dataclasses.field(default=None, init=False, repr=False)
    minor_factors: int | None = dataclasses.field(default=None, init=False, repr=False)
    repeats: bool | None = dataclasses.field(default=False, init=False, repr=False)

    family: ClassVar[str]
    """What the table in ``combinations`` knows this class by."""
    takes_tables: ClassVar[bool] = False
    """Whether it can take a table with columns of mixed kinds."""

    def __post_init__(self) -> None:
        self._check_arguments()
        check_combination(self)

    def _check_arguments(self) -> None:
        """Raise an error for any invalid constructor argument, and store each in its standard form.

        Whether the arguments go together is checked afterwards.
        """
        if self.likelihood is not None and not isinstance(self.likelihood, Likelihood):
            raise TypeError(
                "likelihood must be NoisyOr(), LinearGaussian(), another likelihood or None, not "
                f"{self.likelihood!r}."
            )
        self._set("alpha", hyperpriors.checked("alpha", self.alpha))
        hyperpriors.shape_of("alpha", self.alpha, ())
        if self.max_features is not None:
            self._set("max_features", whole_number("max_features", self.max_features, 1))
        if self.amplitudes not in (None, False, "positive", "signed"):
            raise InputError(
                f"amplitudes must be 'positive', 'signed', False or None, not {self.amplitudes!r}."
            )

    # The NumPyro model.

    @abc.abstractmethod
    def program(self, data: ModelData) -> tuple[Array, Array]:
        """Sample every NumPyro site of a ``resolved`` model, and return the values of X and Z."""

    def __call__(self, X: Any = None, *, shape: tuple[int, ...] | None = None) -> Array:
        """Run as a NumPyro model, and return the value of the site ``X``.

        Args:
            X: the data to condition on, or None to draw new data.
            shape: the shape of the new data, rows first. It is needed only if X is None.
        """
        with SiteRecorder(self, X=X, shape=shape):
            return self._run(X, shape)[0]

    def sites(self, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """Call the model with these arguments, and return every NumPyro site's value by its name.

        It is for larger models, as in ``Z = model.sites(X)["Z"]``. A scope changes no name here.
        """
        recorder = SiteRecorder()
        with recorder:
            self(*args, **kwargs)
        return {name: site["value"] for name, site in recorder.after.items()}

    def _run(self, X: Any, shape: tuple[int, ...] | None, **given: Any) -> tuple[Array, Array]:
        """Fill in the model's defaults from a call's arguments, and run its NumPyro program.

        Args:
            X: the data to condition on, or None to draw new data.
            shape: the shape of the new data, rows first. It is needed only if X is None.
            given: the user's inputs for each optional part, by its name, such as ``covariates``.

        Returns:
            The values of X and of Z.
        """
        if X is None and shape is None:
            raise InputError("Give the model data, X, or else shape=(rows, ...) to simulate some.")
        model = as_trained(self)
        if X is not None:
            model, X = with_cells(model, X)
        rows, *item = shape or () if X is None else X.shape
        model = model.with_parts(given, rows).resolved(X, tuple(item))
        X = None if X is None else model.screened(X)
        latent_item = model.resolved_likelihood.latent_item(tuple(item))
        return model.program(ModelData(X, rows, latent_item, model.inputs_from(given, rows)))

    @property
    def truncation(self) -> int:
        """How many features the model's NumPyro program has room for."""
        return self.max_features or default_size()

    # Optional parts, and their inputs.

    def with_parts(self, given: Mapping[str, Any], rows: int, mesh: Mesh | None = None) -> Self:
        """The model with an optional part added for each kind of row input that it has none for.

        Args:
            given: the user's inputs by the part's name, such as "covariates". None adds no part.
            rows: how many training rows this process has.
            mesh: the devices over whose processes the inputs' statistics are pooled, if any.
        """
        known = {part.name for part in self.parts}
        names = [name for name, value in given.items() if value is not None and name not in known]
        parts = tuple(part_types()[name].of(given[name], rows, mesh) for name in names)
        return self.replace(parts=self.parts + parts) if parts else self

    def inputs_from(self, given: Mapping[str, Any], rows: int) -> dict[str, np.ndarray]:
        """The encoded (rows, values) inputs of each of the model's optional parts, by its name.

        ``given`` holds the user's raw inputs for ``rows`` rows under the same names, such as
        "covariates". An input for which the model has no part raises an InputError.
        """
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
        """Whether the model accepts columns of text.

        It is None if the likelihood is still to be chosen, and a column of text would decide it.
        """
        if self.likelihood is None:
            return None if self.takes_tables else False
        return self.likelihood.latent

    def likelihood_for(self, moments: Moments) -> Likelihood:
        """The default likelihood for numeric data with these moments.

        It is ``NoisyOr`` for 0/1 data with no amplitudes, and otherwise ``LinearGaussian``.
        """
        return NoisyOr() if moments.binary and not self.amplitudes else LinearGaussian()

    def resolved(self, X: Any, item: tuple[int, ...]) -> Self:
        """A copy of the model with defaults in place of any likelihood or prior left as None.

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
        """The model's setting of the IBP's α, or the default prior Exponential(1) if it is None."""
        return dist.Exponential(1.0) if self.alpha is None else self.alpha

    def settled(self) -> Self:
        """A copy of the model in which each choice that was left to ``fit`` has its plain value.

        That is what the choice means wherever ``fit`` is not there to make it: Gaussian noise, ink
        of 1 and no anchoring. It is also what an absent choice means in a file before version 6.
        """
        if self.likelihood is None or (likelihood := self.likelihood.settled()) is self.likelihood:
            return self
        return self.replace(likelihood=likelihood)

    def as_asked(self, resolved: Self) -> Self:
        """The model with the user's own likelihood and α, and its other fields from ``resolved``.

        ``resolved`` is this model after its defaults were filled in. It has tables in place of the
        user's transformation functions.

        A checkpoint records this. Priors resolved from the data would not do, as their last digits
        depend on the machine.
        """
        return resolved.replace(likelihood=self.likelihood, alpha=self.alpha)

    def with_survey_of(self, other: Model) -> Self:
        """The model with what a first search of the data settled for a saved run's, ``other``."""
        return self

    def as_typed(self, table: pd.DataFrame | None) -> Self:
        """A fitted model as a user would write it, without its priors and what the data settled.

        ``table`` is the training data as it was given, if its columns are of mixed kinds.
        """
        likelihood = self.resolved_likelihood.as_typed(self.discounted is not None, table)
        return self.without_priors().replace(likelihood=likelihood, parts=())

    def larger_frame(self, item: tuple[int, ...]) -> tuple[int, ...] | None:
        """A ``feature_shape`` half as large again, but no larger than a row of shape ``item``.

        It is None if the model has no ``feature_shape``, or if that cannot grow.
        """
        return None

    def for_rows(self, rows: int, item: tuple[int, ...]) -> Self:
        """The model with the defaults chosen that depend on the number of training rows.

        Only transformed models have one: whether features are anchored. ``item`` is a row's shape.
        """
        return self

    def open_choices(self, item: tuple[int, ...], asked: Self) -> tuple[str, ...]:
        """The names of the modelling choices that ``fit`` will make once its search has ended.

        They are from ``common.choices``: outlying cells, heavy tails and clipped edges.

        Args:
            item: the shape of one row.
            asked: the model as the user gave it, before any defaults were filled in.
        """
        if self.discounted is None or self.heavy_tails:
            return ()
        return (CELLS, TAILS) if self.resolved_likelihood.heavy_tails is None else (CELLS,)

    def with_edges_of(self, other: Self) -> Self:
        """The model, changed to let features hang over the edge if the model ``other`` does.

        ``other`` is a run's own model, whose edges may have been clipped before a checkpoint. A
        model whose features do not move is returned as it is.
        """
        return self

    @property
    def resists_outliers(self) -> bool:
        """Whether fitting this model looks for outlying cells, to take them as missing.

        The model of a fit that looked for them does so again.
        """
        if not isinstance(self.likelihood, Gaussian):
            return False
        return self.likelihood.heavy_tails is not False or self.discounted is not None

    def screened(self, X: Any) -> Any:
        """The training data as it is fitted, with NaN in the cells that are left out."""
        if self.discounted is None:  # a row that looks wild may only have unusual inputs
            return X if self.parts else self.resolved_likelihood.screened(X)
        return self.discounted.masked(X)

    # Shapes and units.

    def layout(self, item: tuple[int, ...]) -> Layout:
        """The shapes of the model's offset and of one feature, for rows of shape ``item``."""
        return Layout(item, item, by_column=len(item) == 1)

    def reach(self, item: tuple[int, ...]) -> tuple[int, int]:
        """Upper bounds on a feature's numbers of (poses, positions), in rows of shape ``item``.

        They are worked out without building the tables of transformations.
        """
        return 1, 1

    def placement(self, item: tuple[int, ...]) -> Placement:
        """The model's transformations as the kernels use them, for rows of shape ``item``."""
        return Identity(math.prod(item))

    def pooled(self, X: Any) -> Any:
        """The data arranged so that the values in each column share one offset, for its moments.

        That is X itself, unless all pixels share an offset. Each pixel then becomes a row.
        """
        return X

    def units(self, X: Any) -> Units:
        """The centre and scale by which the kernels standardise a resolved model's activations.

        ``X`` is the training data, or its ``Moments``.
        """
        item = X.means.shape if isinstance(X, Moments) else X.shape[1:]
        return self.resolved_likelihood.units(X, self.layout(item))

    def data_units(self, units: Units, item: tuple[int, ...]) -> Units:
        """The centre and scale by which the kernels standardise flat rows of the data.

        Args:
            units: the centre and scale of the activation.
            item: the shape of one row before it is flattened.
        """
        return self.resolved_likelihood.data_units(units)

    @property
    def reserved_names(self) -> tuple[str, ...]:
        """The names particular to this model's results, which the data's dimensions cannot take."""
        arguments = dataclasses.fields(self.likelihood) if self.likelihood else ()
        names = [field.name for field in arguments]
        if self.amplitudes:
            names.append("W")
        if self.is_correlated:
            names += ["precision_root", "root", "loadings", "correlations", "other_feature"]
            names += ["minor", "minor_loadings", "minor_scores", "minor_scale", "bends", "square"]
        for part in self.parts:
            names += [*part.site_names, *part.coords]
        return tuple(names)

    # What the table of combinations asks.

    @property
    def heavy_tails(self) -> bool:
        """Whether the model's noise is Student's t."""
        return bool(self.likelihood is not None and self.likelihood.heavy_tails)

    @property
    def is_correlated(self) -> bool:
        """Whether a row's amplitudes are jointly normal, with a learned covariance."""
        return False

    @property
    def is_dense(self) -> bool:
        """Whether α is so large that every row has every feature, each with its own amplitude."""
        return False

    @property
    def opaque(self) -> bool:
        """Whether the model's features hide what is behind them."""
        return self.likelihood is not None and self.likelihood.opaque

    @property
    def lists(self) -> bool:
        """Whether each row holds a list of occurrences, and not one place for each feature."""
        return False

    @property
    def shares_offset(self) -> bool:
        """Whether all the pixels have one offset, so that a row may have any size."""
        return bool(self.repeats) and not self.opaque

    @property
    def type_names(self) -> tuple[str, ...]:
        """The name of each type of feature, by its index in the site ``types``, or () if none."""
        return ()
