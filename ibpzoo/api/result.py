"""``Fit``: what ``fit`` and ``load`` return."""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.analysis import exporting, outliers
from ibpzoo.analysis.counts import CountFindings
from ibpzoo.analysis.faint_features import without_lone_features
from ibpzoo.analysis.posterior import posterior_of
from ibpzoo.api.anonymous import anonymous
from ibpzoo.api.count_methods import CountMethods
from ibpzoo.api.hash_methods import HashMethods
from ibpzoo.api.predictions import Predictions
from ibpzoo.api.running import carry_on
from ibpzoo.api.trait_methods import TraitMethods
from ibpzoo.data.observations import is_large
from ibpzoo.io.storage import Stored, write
from ibpzoo.models.absent import lacks_code
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.models.common.discounted import Discounted
from ibpzoo.models.likelihoods.custom import absent_function
from ibpzoo.models.spec import has_own_code
from ibpzoo.reporting.summary import Summary, summarise
from ibpzoo.system.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit(Predictions, TraitMethods, CountMethods, HashMethods):
    """The features found in some data, and the chains that found them.

    Get one from ``ibpzoo.fit`` or ``ibpzoo.load``.

    >>> rng = np.random.default_rng(0)
    >>> X = (rng.random((100, 3)) < 0.4) @ rng.normal(size=(3, 36)) + rng.normal(0, 0.3, (100, 36))
    >>> fit = ibp.fit(X, draws=200, seed=0)
    >>> fit.codes.shape, fit.encode(X[:5]).shape, fit.score(X[:5]).shape
    ((100, 3), (5, 3), (5,))
    >>> fit.save("parts.nc")
    >>> ibp.load("parts.nc").n_features
    3
    """

    @property
    def features(self) -> xr.DataArray:
        """The features' posterior means in the data's units, as (K, ...) with a feature's shape.

        The most used is first, or with amplitudes the one that explains most. Under ``Mixed`` they
        are in standard deviations of the latent values, with a column ``name=level`` for each level
        of a category. Under ``Opaque`` each is its appearance times its mask. Under ``Counts`` each
        sums to 1, and any known ones come first, in their own order, even if no row has them.
        """
        axes = self._run.axes
        shape = self.model.layout(axes.shape[1:]).feature
        dims = ("feature", *self._run.engine.feature_dims(axes))
        return self._label(self._found.features.reshape(-1, *shape), dims, "features")

    @property
    def masks(self) -> xr.DataArray:
        """Opaque: (K, height, width), the probability that a pixel is part of a feature."""
        if self._found.masks is None:
            raise AttributeError(
                "Only opaque features have masks. Fit with Opaque(), or use features."
            )
        return self._label(
            self._found.masks, ("feature", *self._run.axes.feature_dims(True)[:2]), "masks"
        )

    @property
    def offset(self) -> xr.DataArray:
        """The offset that features add to, with a row's shape. It is fixed if none is learned."""
        axes = self._run.axes
        return self._label(self._found.offset.reshape(axes.shape[1:]), axes.dims[1:], "offset")

    @property
    def slopes(self) -> xr.DataArray:
        """The mean effect on each cell of a row, of a unit of each covariate or of each level.

        They are in the units of ``features``. A level is compared with its covariate's first.
        """
        for part in self.model.parts:
            if "slopes" in part.site_names:
                axes = self._run.axes
                means = self._findings.part_draws(part)["slopes"].mean(0, float)
                dims = "covariate", *axes.dims[1:]
                slopes = self._label(means.reshape(-1, *axes.shape[1:]), dims, "slopes")
                return slopes.assign_coords(part.coords)
        raise AttributeError("Only a fit that was given covariates has slopes.")

    @property
    def codes(self) -> xr.DataArray:
        """(N, K): the probability that each row has each feature."""
        return self._label(self._found.codes, (self._run.axes.dims[0], "feature"), "codes")

    @property
    def amplitudes(self) -> xr.DataArray:
        """(N, K): the posterior mean of each feature's presence times its degree, in each row.

        For a model with no amplitudes it equals ``codes``. For rotated traits it is each row's
        standardised score, and ``traits`` has the standard errors. Under ``Counts`` it is the
        count that the feature is expected to give the row.
        """
        return self._label(
            self._found.amplitudes, (self._run.axes.dims[0], "feature"), "amplitudes"
        )

    @property
    def types(self) -> xr.DataArray:
        """(K,): the name of each feature's likeliest type, with a coordinate ``probability``."""
        if not (type_names := self.model.type_names):
            raise AttributeError("Only a fit of a TypedTransformedIBP has types.")
        probabilities = self._found.types
        names = np.array(type_names)[probabilities.argmax(1)]
        coords = {
            "feature": np.arange(len(names)),
            "probability": ("feature", probabilities.max(1)),
        }
        return xr.DataArray(names, coords, ("feature",), "types")

    @functools.cached_property
    def posterior(self) -> xr.Dataset:
        """The posterior draws of the model's sites, over (chain, draw).

        It also holds what can be compared across draws: ``n_active``, ``log_joint`` and
        ``aligned_features``, and for a table with correlated amplitudes ``loadings`` and
        ``correlations``. The sites ``features``, ``Z`` and ``R`` are in each draw's own order,
        so do not average them. A loaded fit has only the draws that ``save`` kept.
        """
        run = self._whole
        return posterior_of(run, self._findings.aligned(run), self._findings.trait_draws(run))

    @property
    def converged(self) -> bool:
        """Whether the chains found the same features and mix well. ``summary`` says why not."""
        return not self._findings.doubts

    @property
    def checks(self) -> pd.DataFrame:
        """A table of four checks of the fit, with whether each ``passed``, and the ``detail``.

        They ask whether the chains have mixed (``mixing``), found the same ``features`` and make
        like ``predictions``, and whether the ``model`` fits the data.
        """
        return self._verdict.checks

    @property
    def stability(self) -> xr.DataArray:
        """(K,): the share of the chains that found each feature. One with 1 is *stable*."""
        return self._label(self._found.stability, ("feature",), "stability")

    @property
    def discounted(self) -> pd.DataFrame:
        """The training cells that were taken as missing, as outliers or as missing-value codes.

        The table lists each cell's ``row``, ``column``, ``value`` and ``reason``.
        """
        return outliers.table_of(self._run.axes, self.model.discounted or Discounted.of())

    def summary(self) -> Summary:
        """A printable summary of the features that were found, and of whether to trust the fit."""
        return summarise(self._verdict)

    def plot_features(self) -> Figure:
        """Draw the features. The figure is returned, not shown."""
        from ibpzoo.reporting.plots import plot_features

        return plot_features(self._findings)

    def report(self, path: str | os.PathLike[str], rows: bool = False) -> None:
        """Write one HTML page, which needs no network: the verdict, the features and the checks.

        Args:
            path: where to write the page.
            rows: whether it also shows some rows beside their reconstructions, lists each row's
                features, and names any outliers. Otherwise it has no row's name or values.
        """
        from ibpzoo.reporting.page import write_report

        shown = self._shown() if rows and not lacks_code(self.model) else None
        write_report(path, self._verdict, shown, rows)

    def get_samples(self, group_by_chain: bool = False) -> dict[str, np.ndarray]:
        """The draws of the model's sites, as NumPyro's ``MCMC`` gives them, for ``Predictive``.

        Args:
            group_by_chain: whether each array starts with the axes (chain, draw). Otherwise the
                chains' draws are joined along one axis.
        """
        return exporting.for_numpyro(self._whole, self.posterior, group_by_chain)

    def to_arviz(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        draws: int | None = None,
        X: Any = None,
        covariates: Any = None,
    ) -> Any:
        """The draws and the data: an ``InferenceData`` for ArviZ 0.x, a ``DataTree`` for 1.x.

        Args:
            log_likelihood: whether to add each row's log likelihood, with its own z and r summed
                out, for ``arviz.loo``.
            posterior_predictive: whether to add the data as each draw would make it again.
            draws: keep this many from each chain, evenly spaced. By default all, or 100 if either
                of the above is asked for.
            X: the training data, if it was not saved with the fit.
            covariates: the training rows' covariates, if there are any and they were not saved.
        """
        draws = draws if draws is None else whole_number("draws", draws, 1)
        needed = log_likelihood or posterior_predictive or X is not None
        values = self._dense(X, "to_arviz(..., X=X)") if needed else self._shown()
        asked = log_likelihood, posterior_predictive, draws
        run = self._with_inputs({"covariates": covariates}) if needed else self._whole
        return exporting.for_arviz(run, self.posterior, values, *asked)

    def save(self, path: str | os.PathLike[str], data: bool = True) -> None:
        """Write one netCDF file, from which ``ibpzoo.load`` gives this fit back.

        It holds the results, the chains' state and traces, and enough draws for every prediction.
        It never holds the cells of a column that was set aside, or any code of yours.

        Args:
            path: where to write.
            data: whether it also holds the modelled rows and their names. Without them it still
                has the columns' names, levels, ranges and quantiles, and by position each row's
                codes and any class. It can predict new rows, but needs X for the training rows.
        """
        run, values = (self._run, self._values) if data else (anonymous(self._run), None)
        if not data and isinstance(self._findings, CountFindings):
            run = without_lone_features(run)
        arrays = [self.features, self.offset, self.codes]
        if self._found.masks is not None:
            arrays.append(self.masks)
        if run.running_means.loads is not None:
            arrays.append(self.amplitudes)
        results = xr.Dataset(
            {
                array.name: run.axes.label(
                    array.values, tuple(map(str, array.dims)), str(array.name)
                )
                for array in arrays
            }
        )
        results = results.assign_coords(feature=np.arange(self.n_features))
        if hasattr(self, "types"):
            results["types"] = self.types.drop_vars("probability")
        if hasattr(self, "slopes"):
            results["slopes"] = ("covariate", *run.axes.dims[1:]), self.slopes.values
            results = results.assign_coords(covariate=self.slopes["covariate"].values)
        checks = None
        if values is None or is_large(values) or has_own_code(self.model):
            checks = (self._verdict if data else self._verdict.without_rows()).saved
        write(path, Stored(run, values, self._digest, checks=checks), results)

    def sample_more(
        self, draws: int, *, X: Any = None, covariates: Any = None, progress: bool | None = None
    ) -> Fit:
        """Carry the chains on, and return a new fit with this one's draws and some more.

        Args:
            draws: how many more draws each chain makes.
            X: the training data, needed only if it was not saved with the fit.
            covariates: the training rows' covariates, needed only if they were not saved.
            progress: whether to show the time left. By default, on a terminal or in a notebook.
        """
        draws = whole_number("draws", draws, 1)
        if self._run.setup.share is not None:
            raise InputError(
                "This fit has only one process's rows. For more draws, repeat the fit in every "
                "process, with its checkpoint and a larger draws."
            )
        has_latent = self._run.likelihood.latent or self.model.minor_factors or self.model.is_dense
        if self._run.axes.anonymous and has_latent:
            raise InputError(
                "This fit was saved with data=False, which leaves out the latent values behind its "
                "cells, so it cannot carry on. Use one that was saved with its data."
            )
        if lacks_code(self.model):
            absent_function()
        values = self._training(X, "sample_more(draws, X=X)")
        run = self._with_inputs({"covariates": covariates})
        return self._of(carry_on(run, values, self._digest, draws, progress))

    def __repr__(self) -> str:
        name = type(self.model).__name__
        shape = self._run.axes.shape
        return f"<Fit of {name} to data of shape {shape}: n_features={self.n_features}>"

    def __str__(self) -> str:
        return str(self.summary())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Show the fit's summary in IPython."""
        printer.text(str(self))

    def _repr_html_(self) -> str:
        """The HTML card that a notebook shows for the fit."""
        from ibpzoo.reporting.page import notebook_card

        return notebook_card(self._verdict)

    def _label(self, values: np.ndarray, dims: tuple[str, ...], name: str) -> xr.DataArray:
        """A result's ``values`` as a float64 DataArray, with the training data's labels.

        Any dimension ``feature`` among ``dims`` is numbered from 0.
        """
        array = self._run.axes.result(values.astype(np.float64), dims, name)
        if "feature" not in dims:
            return array
        return array.assign_coords(self._feature_labels)


def with_source(fit: Fit, set_aside: str, reading: dict[str, Any]) -> Fit:
    """A copy of a fit that remembers how the command read its data file.

    Args:
        fit: the fit to copy.
        set_aside: a line of text for each part of the file that was left out, with the reason.
        reading: the reading options, which the command repeats for new rows.
    """
    lines = dict.fromkeys([*set_aside.splitlines(), *fit._run.axes.set_aside.splitlines()])
    axes = fit._run.axes._replace(set_aside="\n".join(lines), reading=reading)
    return Fit(fit._whole.replace(axes=axes), fit._values, fit._digest)
