"""What the models share: their generative model, and their form for the kernels."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import math
import operator
from collections.abc import Mapping
from typing import Any, ClassVar, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import scipy.sparse
from jax import Array
from jax.sharding import Mesh
from numpyro import handlers

from ibpzoo.inference.data.padding import Width, padded_shape
from ibpzoo.inference.data.tiling import has_missing, tiled
from ibpzoo.inference.interfaces.amplitudes import Amplitudes, TwoScales
from ibpzoo.inference.interfaces.link import with_rows
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.parts import Placement
from ibpzoo.inference.interfaces.state import Problem
from ibpzoo.inference.kernels.amplitudes import offer_with_amplitudes, scan_amplitudes
from ibpzoo.inference.kernels.embedded import Embedded, offer_feature
from ibpzoo.inference.kernels.gibbs import scan_features
from ibpzoo.inference.kernels.gram import scan_gram
from ibpzoo.inference.kernels.singletons import BIRTH_OR_DEATH
from ibpzoo.inference.kernels.sticks import StickPrior, log_odds, plain_ratio
from ibpzoo.inference.placements.identity import Identity
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.inference.search.local_search import Strategy
from ibpzoo.models.columns import frames
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.discounted import Discounted
from ibpzoo.models.common.hyperpriors import Setting
from ibpzoo.models.common.site_recorder import SiteRecorder
from ibpzoo.models.common.truncation import default_size
from ibpzoo.models.common.value import Value
from ibpzoo.models.likelihoods.gaussian import Gaussian
from ibpzoo.models.likelihoods.gaussian_terms import GaussianTerms
from ibpzoo.models.likelihoods.likelihood import Layout, Likelihood, Units
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.models.likelihoods.moments import Moments
from ibpzoo.models.likelihoods.noisy_or import NoisyOr
from ibpzoo.models.transforms.anchored_poses import AnchoredPoses
from ibpzoo.system.errors import InputError

_CHOOSE = "the model cannot choose its likelihood. Give it NoisyOr() or LinearGaussian()."


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model(Value, abc.ABC):
    """A truncated stick-breaking model. Calling it runs it as a NumPyro model.

    A model has four parts: a prior over Z, a set of transformations, a likelihood, and any factors
    on Z. ``problem`` and ``with_factors`` put them in the form that the kernels take, and ``sweep``
    lists the moves that sample them. The defaults here are those of the plain IBP.
    """

    likelihood: Likelihood | None = None
    _: dataclasses.KW_ONLY
    alpha: Setting = None
    max_features: int | None = None
    _discounted: Discounted | None = dataclasses.field(default=None, repr=False)
    """The training cells that a fit took as missing, or None if it did not screen its data."""
    amplitudes: str | None = dataclasses.field(default=None, init=False, repr=False)
    """A model that can have them makes this an argument."""
    repeats: bool = dataclasses.field(default=False, init=False, repr=False)
    """And so is this."""
    _temperature: float = dataclasses.field(default=1.0, init=False, repr=False)
    """What the log-likelihood is divided by. Only a fit of a model with lists sets it."""
    transformed: ClassVar[bool] = False
    """Whether features have positions, and so a site ``R`` and axes of their own."""
    couples_rows: ClassVar[bool] = False
    """Whether a factor ties rows together, so that they cannot be sharded or left out singly."""
    copies_data: ClassVar[bool] = False
    """Whether it needs a dense copy of the data, however large that is."""
    mixes: ClassVar[bool] = False
    """Whether it can take a mixed table."""
    burn_in_share: ClassVar[float] = 1 / 8
    """How much of the warm-up is exact sweeps."""
    draw_share: ClassVar[float] = 1
    """How much of the memory budget its kept draws may take."""

    def __post_init__(self) -> None:
        if self.likelihood is not None and not isinstance(self.likelihood, Likelihood):
            raise TypeError(
                "likelihood must be NoisyOr(), LinearGaussian(), another likelihood or None, not "
                f"{self.likelihood!r}."
            )
        self._set("alpha", hyperpriors.checked("alpha", self.alpha))
        hyperpriors.shape_of("alpha", self.alpha, ())
        if self.max_features is not None:
            self._set("max_features", whole_number("max_features", self.max_features, 1))
        self._check_parts()

    def _check_parts(self) -> None:
        if isinstance(self.likelihood, Mixed) and not self.mixes:
            raise InputError(
                f"Mixed() is for the columns of a table, so it cannot go with "
                f"{type(self).__name__}. Use IBP."
            )
        if self.opaque and not self.transformed:
            raise InputError(
                f"Opaque() is for objects that move, so it cannot go with {type(self).__name__}. "
                "Use TransformedIBP."
            )
        if self.amplitudes not in (None, "positive", "signed"):
            raise InputError(
                f"amplitudes must be 'positive', 'signed' or None, not {self.amplitudes!r}."
            )
        if self.amplitudes and not isinstance(self.likelihood, Gaussian | None):
            raise InputError(
                "amplitudes need LinearGaussian() or Mixed(), and not "
                f"{type(self.likelihood).__name__}. Mixed() takes 0/1 data and counts too."
            )

    def __call__(self, X: Any = None, *, shape: tuple[int, ...] | None = None) -> Array:
        """The generative model: of the data ``X``, or of new data with ``shape``, rows first."""
        with SiteRecorder(self, X=X, shape=shape):
            return self._generate(X, shape)[0]

    def sites(self, *args: Any, **kwargs: Any) -> dict[str, Array]:
        """Run the model as a call does, and return every site's value by its name.

        It is for larger models, as in ``Z = model.sites(X)["Z"]``. A scope changes no name here.
        """
        recorder = SiteRecorder()
        with recorder:
            self(*args, **kwargs)
        return {name: site["value"] for name, site in recorder.after.items()}

    def _generate(self, X: Any, shape: tuple[int, ...] | None) -> tuple[Array, Array]:
        """The sites X and Z."""
        if X is None and shape is None:
            raise InputError("Give the model data, X, or else shape=(rows, ...) to simulate some.")
        model, X = (self, X) if X is None else self.with_cells(X)
        rows, *rest = shape if X is None else X.shape  # type: ignore[misc]
        model = model.resolved(X, tuple(rest))
        item = model.resolved_likelihood.latent_item(tuple(rest))
        layout, size = model.layout(item), model.max_features or default_size()

        alpha = hyperpriors.sample("alpha", model.alpha)
        generative_model = model.resolved_likelihood.generative_model(layout)
        features = model.sample_features(generative_model.feature, size, layout.feature)
        z, total = model.sample_rows(alpha, features, rows, item)

        data = generative_model.observe(total)
        if X is not None:
            observed = ~jnp.isnan(model.screened(X))
            data, X = data.mask(observed), jnp.where(observed, X, 0)
            X = X.astype(int) if model.resolved_likelihood.binary else X
        with numpyro.plate("items", rows), model.tempered():
            return jnp.asarray(numpyro.sample("X", data.to_event(len(item)), obs=X)), z

    def sample_features(self, prior: Any, size: int, shape: tuple[int, ...]) -> Array:
        """Their sites. Gives them flat."""
        with numpyro.plate_stack("feature_axis", (size, *shape)):
            prior = _two_scales(prior) if self.amplitudes and not self.lists else prior
            return jnp.asarray(numpyro.sample("features", prior), float).reshape(size, -1)

    def sample_rows(
        self, alpha: Any, features: Array, rows: int, item: tuple[int, ...]
    ) -> tuple[Array, Any]:
        """The sites that say which rows have each feature, and how. Gives Z and their sum."""
        placement = self.placement(item)
        with numpyro.plate("columns", len(features)):
            log_sticks, kinds = sample_sticks(alpha), self.sample_types(placement)
            with numpyro.plate("rows", rows):
                z = jnp.asarray(numpyro.sample("Z", dist.Bernoulli(logits=log_odds(log_sticks))))
                r, r_prior = jnp.zeros(z.shape, int), placement.r_prior
                if r_prior.identity is not None:
                    r = jnp.asarray(numpyro.sample("R", AnchoredPoses(r_prior, kinds, z)))
                elif self.transformed:
                    choice = dist.CategoricalLogits(r_prior.table(kinds), validate_args=False)
                    r = jnp.asarray(numpyro.sample("R", choice))
                loads = z > 0
                if self.amplitudes:
                    degree = dist.HalfNormal() if self.amplitudes == "positive" else dist.Normal()
                    loads = z * numpyro.sample("W", degree)
        return z, placement.render(features, loads.T, r.T).reshape(rows, *item)

    def tempered(self) -> Any:
        """The context in which the data is observed."""
        if self._temperature == 1:
            return contextlib.nullcontext()
        return handlers.scale(scale=1 / self._temperature)

    def sample_types(self, placement: Placement) -> Array:
        """Inside the plate of columns: the site ``types``, if there is one."""
        if not self.type_names:
            return jnp.zeros(1, int)
        return jnp.asarray(
            numpyro.sample("types", dist.Categorical(logits=placement.r_prior.types))
        )

    def row_sites(self, item: tuple[int, ...], records: Any, order: Any, xp: Any) -> dict[str, Any]:
        """Draws of those of ``sample_rows``' sites that are over the rows, if they were kept."""
        if records.z is None:
            return {}
        sites = {"W": records.amplitudes[order].swapaxes(2, 3)} if self.amplitudes else {}
        sites["Z"] = records.z[order].view(np.int8).swapaxes(2, 3)
        if self.transformed:
            sites["R"] = records.r[order].swapaxes(2, 3).astype(np.int32)
        return sites

    def takes_as_mixed(self, X: Any, mesh: Mesh | None = None) -> bool:
        """Whether its likelihood is ``Mixed``, or is left open and X is a DataFrame with text."""
        if self.likelihood is None and self.mixes:
            return bool(gathered(mesh, frames.has_text(X)).any())
        return isinstance(self.likelihood, Mixed)

    def for_table(self, X: Any, mesh: Mesh | None = None) -> tuple[Self, list[str]]:
        """The model with its columns settled by X if it is a mixed table, and notes on that."""
        if not self.takes_as_mixed(X, mesh) or isinstance(X, jax.core.Tracer):
            return self, []
        likelihood, notes = cast(Mixed, self.likelihood or Mixed()).for_table(
            frames.as_frame(X), mesh
        )
        return dataclasses.replace(self, likelihood=likelihood), notes

    def with_cells(self, X: Any) -> tuple[Self, Any]:
        """For a call of the model: its data as floats, with a column for each level of a category.

        A model that knows its columns keeps them, and takes an array of that width as it is.
        """
        model = self if getattr(self.likelihood, "table", ()) else self.for_table(X)[0]
        if not (isinstance(model.likelihood, Mixed) and model.likelihood.table):
            return model, as_floats(X)
        ready = (
            not isinstance(X, pd.DataFrame)
            and self is model
            and np.dtype(getattr(X, "dtype", "O")).kind == "f"
        )
        if ready and X.shape[1:] == model.likelihood.latent_item(()):
            return model, X
        return model, frames.encoded(frames.as_frame(X), model.likelihood.table).to_numpy()

    @property
    def resolved_likelihood(self) -> Likelihood:
        """The likelihood. A model that was given None has one only once it is ``resolved``."""
        if self.likelihood is None:
            raise InputError(f"With no data to look at, {_CHOOSE}")
        return self.likelihood

    @property
    def reserved_names(self) -> tuple[str, ...]:
        """Names that its results use and others' do not, so that the data's dimensions cannot."""
        arguments = dataclasses.fields(self.likelihood) if self.likelihood else ()
        own = *["types"] * bool(self.type_names), *["W"] * bool(self.amplitudes)
        return (*(field.name for field in arguments), *own)

    @property
    def unjudged(self) -> tuple[str, ...]:
        """Traces that the verdict leaves out."""
        return ()

    @property
    def amplitude_prior(self) -> Amplitudes | None:
        """Its amplitudes, for the kernels."""
        return Amplitudes(self.amplitudes == "positive") if self.amplitudes else None

    @property
    def heavy_tails(self) -> bool:
        """Whether its noise has them."""
        return bool(self.likelihood is not None and self.likelihood.heavy_tails)

    @property
    def resists_outliers(self) -> bool:
        """Whether a fit looks for outliers. The model of a fit that did so does it again."""
        if not isinstance(self.likelihood, Gaussian):
            return False
        return self.likelihood.heavy_tails is not False or self._discounted is not None

    def screened(self, X: Any) -> Any:
        """The training data as it is fitted, with NaN in the cells that are left out."""
        if self._discounted is None:
            return self.resolved_likelihood.screened(X)
        return self._discounted.masked(X)

    def settled(self) -> Self:
        """A copy in which each choice that was left to ``fit`` has its plain value.

        That is what the choice means wherever ``fit`` is not there to make it: Gaussian noise, ink
        of 1 and no anchoring. It is also what an absent choice means in a file before version 6.
        """
        if self.likelihood is None or (likelihood := self.likelihood.settled()) is self.likelihood:
            return self
        return dataclasses.replace(self, likelihood=likelihood)

    @property
    def opaque(self) -> bool:
        """Whether its features hide what is behind them."""
        return self.likelihood is not None and self.likelihood.opaque

    @property
    def shares_offset(self) -> bool:
        """Whether all the pixels have one offset, so that an item may have any size."""
        return self.repeats and not self.opaque

    @property
    def draws_latent(self) -> bool:
        """Whether it draws latent values behind the cells, or at least behind any missing ones."""
        latent = self.likelihood and self.likelihood.latent
        return bool((self.amplitudes and not self.lists) or latent)

    @property
    def lists(self) -> bool:
        """Whether its kernels hold a list of occurrences for each row."""
        return False

    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        """The learned hyperparameters among the kernels' ``params``, in the user's units."""
        return self.resolved_likelihood.learned(params, units)

    def factor_sites(self, records: Any, order: Any, xp: Any) -> dict[str, Any]:
        """Draws of the sites of its factors, with the features in this order."""
        return {}

    @property
    def type_names(self) -> tuple[str, ...]:
        """What the values of the site ``types`` stand for, or nothing if there is no such site."""
        return ()

    def feature_site(
        self, features: np.ndarray, item: tuple[int, ...], units: Units
    ) -> dict[str, np.ndarray]:
        """Draws of the kernels' flat features, as the site that they are."""
        shaped = features.reshape(*features.shape[:-1], *self.layout(item).feature)
        return {
            "features": (shaped * units.scale).astype(
                "i1" if self.resolved_likelihood.binary else "f4"
            )
        }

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

    def by_gram(self, missing: bool) -> bool:
        """Whether all rows share one Gram matrix, so that matrix products can do a scan's work."""
        quadratic = (
            self.likelihood is not None and self.likelihood.quadratic and not self.heavy_tails
        )
        return quadratic and (self.draws_latent or not missing) and not self.transformed

    @abc.abstractmethod
    def sweep(self, problem: Problem) -> Sweep:
        """Its sampler: the moves in order, and the scan that follows them."""

    def strategy(self, problem: Problem) -> Strategy:
        """The proposals of its warm-up's search. By default there are none."""
        return Strategy(self.sweep(problem).scan, (), 0)

    def embedded(self, problem: Problem) -> Embedded:
        """Its sampler inside an outer model, whose sites depend on Z."""
        moves = self.sweep(problem).moves
        unseen = tuple(move for move in moves if move.keeps_z)
        if self.amplitudes:
            return Embedded(offer_with_amplitudes, plain_ratio, scan_amplitudes, unseen)
        refit = scan_gram if self.by_gram(problem.data.missing) else scan_features
        return Embedded(offer_feature, plain_ratio, refit, unseen, births=BIRTH_OR_DEATH in moves)

    def with_factors(self, problem: Problem, supervision: Any) -> Problem:
        """The problem with the model's factors on Z. By default there are none."""
        return problem

    def as_asked(self, resolved: Self) -> Self:
        """The model as the user gave it, but with any functions turned into tables.

        A checkpoint records this. Priors resolved from the data would not do, as their last digits
        depend on the machine.
        """
        return dataclasses.replace(resolved, likelihood=self.likelihood, alpha=self.alpha)

    def own_bytes(self, rows: int, pixels: int) -> float:
        """The memory that its prior and factors need, beyond that of the triplets themselves."""
        return 0

    def resolved(self, X: Any, item: tuple[int, ...]) -> Self:
        """A copy with the likelihood and the priors that None stands for.

        Here and in ``units``, X is the data or, for an unsupervised model, its ``Moments``.
        """
        likelihood = self.likelihood
        if likelihood is None:
            if X is None or isinstance(X, jax.core.Tracer):
                cause = "no data to look at" if X is None else "X traced, or computed in JAX"
                raise InputError(f"With {cause}, {_CHOOSE}")
            X = Moments.of(self.pooled(X))
            likelihood = self.likelihood_for(X)
        return dataclasses.replace(
            self,
            likelihood=likelihood.resolved(self.pooled(X), self.layout(item)),
            alpha=self._alpha_prior(),
        ).settled()

    def likelihood_for(self, moments: Moments) -> Likelihood:
        """The likelihood that None stands for, on numbers with these moments."""
        return NoisyOr() if moments.binary and not self.amplitudes else LinearGaussian()

    def _alpha_prior(self) -> Setting:
        return dist.Exponential(1.0) if self.alpha is None else self.alpha

    def units(self, X: Any) -> Units:
        """The units in which the kernels of a resolved model work on this data."""
        item = X.means.shape if isinstance(X, Moments) else X.shape[1:]
        return self.resolved_likelihood.units(X, self.layout(item))

    def pooled(self, X: Any) -> Any:
        """The data with a row for each set of values that share an offset, to take moments of."""
        return X

    def data_units(self, units: Units, item: tuple[int, ...]) -> Units:
        """Those in which the kernels see flat items of this shape."""
        return self.resolved_likelihood.data_units(units)

    def cell_cost(self, item: tuple[int, ...], by_gram: bool = False) -> int:
        """Roughly what a column's visit costs for each cell, with the Gram scan's cost as 1."""
        r_prior = self.placement(item).r_prior
        if r_prior.n_positions > 1:  # nearly all is FFTs: one for the row, and one for each pose
            return 10 * (1 + r_prior.n_poses)
        return 20 if self.heavy_tails else 10 if self.draws_latent else 1 if by_gram else 5

    def parts(
        self, item: tuple[int, ...], units: Units, columns: int | None = None
    ) -> tuple[Any, Placement, int | None]:
        """A resolved model's terms and placement, padded to ``columns`` if they can be.

        The last value is ``columns`` if they were, and otherwise None.
        """
        terms, pixels = self.resolved_likelihood.terms(units, self.layout(item)), math.prod(item)
        if self.amplitudes and not self.lists:
            terms = cast(GaussianTerms, terms)._replace(sparse=TwoScales())
        elif columns is not None and not self.transformed:
            wider = self.resolved_likelihood.widened(terms, Width(pixels), columns - pixels)
            if wider is not None:
                return wider, Identity(columns), columns
        return terms, self.placement(item), None

    def problem(self, X: Any, units: Units, mesh: Mesh | None = None, pad: bool = False) -> Problem:
        """A resolved model and its data, as the kernels take them.

        With ``pad``, data of nearby shapes gives a problem of the same shape.
        """
        return self._tiled_problem(self.screened(X), units, mesh, pad)

    def _tiled_problem(
        self, X: Any, units: Units, mesh: Mesh | None, pad: bool, by_products: bool = False
    ) -> Problem:
        item, rows, columns = X.shape[1:], 0, None
        missing = bool(gathered(mesh, has_missing(X)).any())
        by_gram, likelihood = self.by_gram(missing), self.resolved_likelihood
        if pad and mesh is None:
            rows, columns = padded_shape(X.shape[0], math.prod(item), self.cell_cost(item, by_gram))
        terms, placement, columns = self.parts(
            item, units, None if scipy.sparse.issparse(X) else columns
        )
        # Each pose needs a copy of a tile. Matrix products mind the cache by themselves.
        load = 1 / 4 if by_gram or by_products else placement.r_prior.n_poses
        prior, link = StickPrior(hyperpriors.hyper(self.alpha)), None
        if isinstance(likelihood, Gaussian) and (
            likelihood.latent or (self.amplitudes and missing)
        ):
            link, guess = likelihood.link(as_floats(X).reshape(X.shape[0], -1), units)
            data = tiled(guess, (0, 1), 1, mesh, False, rows)
            link = with_rows(link, data.pad)
        else:
            data = tiled(X, likelihood.data_units(units), load, mesh, by_gram, rows, columns)
        return Problem(data, terms, placement, prior, (), self.amplitude_prior, link)


def _two_scales(wide: Any) -> dist.Distribution:
    """``TwoScales``, for NumPyro."""
    share, narrow = TwoScales()
    scales = jnp.asarray(wide.scale)[..., None] * jnp.array([1, narrow])
    choice = dist.Categorical(jnp.broadcast_to(jnp.array([share, 1 - share]), scales.shape))
    return dist.MixtureSameFamily(choice, dist.Normal(0.0, scales))


def as_floats(X: Any) -> Any:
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
    raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")
