"""``ProgramFit``: what ``fit`` and ``load`` return for a NumPyro function."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.analysis import exporting
from ibpzoo.analysis.verdict import Check, warning_of
from ibpzoo.api.program_predictions import ProgramPredictions
from ibpzoo.api.program_running import carry_on
from ibpzoo.inference.general.density import Site
from ibpzoo.io import program_files
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.programs.fitted import Fitted
from ibpzoo.programs.program import Program
from ibpzoo.programs.replicates import replicate_checks
from ibpzoo.programs.rows import Rows
from ibpzoo.programs.verdict import Verdict
from ibpzoo.reporting.program_summary import summarise
from ibpzoo.reporting.summary import Summary
from ibpzoo.system.errors import NotConverged
from ibpzoo.system.files import PathLike
from ibpzoo.system.interrupts import Interrupted, held

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEAD = "chain", "draw"


class ProgramFit(ProgramPredictions):
    """The features that a NumPyro function of your own found, and the chains that found them.

    Get one from ``ibpzoo.fit`` or ``ibpzoo.load``. Its names mean what they do in ``Fit``.
    """

    @classmethod
    def _of(cls, fitted: Fitted, program: Program, interrupted: bool) -> ProgramFit:
        """Make a fit from chains that have just stopped, and warn if Ctrl-C stopped them."""
        with held() as pressed:
            fit = cls(fitted, program.call.function, program)
        if interrupted or pressed:
            warnings.warn(Interrupted.after(fitted.chains.made, fit), stacklevel=3)
        return fit

    def _warn(self, interrupted: bool) -> None:
        """Issue a new fit's warnings: a truncation that binds, and chains that did not converge."""
        if note := self._findings.truncation_note:
            warnings.warn(note, stacklevel=3)
        if not interrupted and (text := warning_of(self._findings.doubts)):
            warnings.warn(text, NotConverged, stacklevel=3)

    @property
    def n_features(self) -> int:
        """K: how many features are in more than half of the draws. It may be 0."""
        return self._findings.count

    @property
    def codes(self) -> xr.DataArray:
        """(N, K): the probability that each row has each feature."""
        codes = self._findings.alignment.codes
        return self._labelled("codes", Site(codes.shape, 0, (1,)), codes)

    @property
    def features(self) -> xr.DataArray:
        """(K, ...): the posterior mean of the largest site that belongs to the features alone."""
        if (name := self._outline.main) is None:
            raise AttributeError("No site of this model lies in the plate 'feature'. Use codes.")
        means = self._labelled(name, self._outline.sites[name], self._findings.pooled(name, "mean"))
        return means.transpose("feature", ...)

    @property
    def stability(self) -> xr.DataArray:
        """(K,): the share of the chains that found each feature. One with 1 is *stable*."""
        return self._labelled(
            "stability", Site((self.n_features,), None, (0,)), self._findings.stability
        )

    @functools.cached_property
    def posterior(self) -> xr.Dataset:
        """The draws of every site, over (chain, draw), with ``n_active`` and ``log_joint``.

        A site's feature axes have just the reported features, in the order of ``codes``. Where the
        model leaves a feature's sign open, that is aligned too.
        """
        chains = self._fitted.chains
        arrays = {
            name: self._labelled(name, site, self._findings.draws_of(name), _LEAD)
            for name, site in self._outline.sites.items()
        }
        stats = {name: (_LEAD, chains.kept.stats[name]) for name in ("n_active", "log_joint")}
        posterior = xr.Dataset(arrays | stats)
        return posterior.assign_coords(draw=chains.stride * posterior["draw"].values)

    @property
    def converged(self) -> bool:
        """Whether the chains found the same features and mix well. ``summary`` says why not."""
        return not self._findings.doubts

    @property
    def checks(self) -> pd.DataFrame:
        """A table of the four checks, with whether each ``passed``, and the ``detail``."""
        return self._verdict.checks

    def summary(self) -> Summary:
        """A printable summary of the features that were found, and of whether to trust the fit."""
        return summarise(self._verdict)

    def plot_features(self) -> Figure:
        """Draw ``features``. The figure is returned, not shown."""
        from ibpzoo.reporting.program_page import plot_features

        return plot_features(self.features)

    def report(self, path: PathLike, rows: bool = False) -> None:
        """Write one HTML page, which needs no network: the verdict, the features and the traces.

        With ``rows`` it also lists each row's features. Otherwise it names no row.
        """
        from ibpzoo.reporting.program_page import write_report

        features = self.features if self._outline.main else None
        write_report(path, self._verdict, features, self.codes if rows else None)

    def get_samples(self, group_by_chain: bool = False) -> dict[str, np.ndarray]:
        """The draws as NumPyro's ``MCMC`` gives them, for ``Predictive``. They are not aligned.

        With ``group_by_chain``, each array starts with the axes (chain, draw).
        """
        return {
            name: exporting.as_numpyro(draws, group_by_chain)
            for name, draws in self._fitted.chains.kept.sites.items()
        }

    def to_arviz(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        draws: int | None = None,
        X: Any = None,
        model_kwargs: Any = None,
    ) -> Any:
        """The aligned draws: an ``InferenceData`` for ArviZ 0.x, a ``DataTree`` for 1.x.

        Args:
            log_likelihood: whether to add each row's log likelihood, with its z summed out, for
                ``arviz.loo``. It is of all the row's observed sites together.
            posterior_predictive: whether to add the observed sites as each draw would make them.
            draws: keep this many from each chain, evenly spaced. By default all, or 100 if either
                of the above is asked for.
            X, model_kwargs: the training data, if it was not saved with the fit.
        """
        chains, posterior = self._fitted.chains, self.posterior
        by_row = log_likelihood or posterior_predictive
        usual = exporting.USUAL_DRAWS if by_row else posterior.sizes["draw"]
        wanted = usual if draws is None else whole_number("draws", draws, 1)
        picks = sorted(chains.picks(chains.count * wanted))
        places = [pick.draw for pick in picks if pick.chain == 0]
        posterior = posterior.isel(draw=places).drop_dims(
            [dim for dim, size in posterior.sizes.items() if not size]
        )
        stats = {"lp": posterior["log_joint"], "n_active": posterior["n_active"]}
        stats["diverging"] = posterior["log_joint"].copy(
            data=chains.kept.stats["diverging"][:, places]
        )
        groups = {"posterior": posterior, "sample_stats": xr.Dataset(stats)}

        def over_draws(name: str, site: Site, values: Any) -> xr.DataArray:
            values = np.reshape(values, (chains.count, len(places), *site.shape))
            return self._labelled(name, site, values, _LEAD).assign_coords(draw=posterior["draw"])

        if by_row:
            rows = Rows(self._outline, chains, self._training(X, model_kwargs))
        if log_likelihood:
            name = next(iter(self._outline.observed), "rows")
            logs = rows.log_probabilities(map(rows.stored, picks))
            groups["log_likelihood"] = over_draws(name, Site(logs.shape[1:], 0), logs).to_dataset()
        if posterior_predictive:
            outputs = [found for _, found in rows.outputs(map(rows.stored, picks))]
            first = outputs[0]
            groups["posterior_predictive"], groups["observed_data"] = xr.Dataset(), xr.Dataset()
            for name in first.replicates:
                site, made = rows.sites[name], [found.replicates[name] for found in outputs]
                data = np.where(first.hidden[name], np.nan, first.observed[name])
                groups["posterior_predictive"][name] = over_draws(name, site, made)
                groups["observed_data"][name] = self._labelled(name, site, data)
        return exporting.as_arviz(groups)

    def save(self, path: PathLike, data: bool = True) -> None:
        """Write one netCDF file, which ``ibpzoo.load(path, model=function)`` opens.

        It holds no code. Without the function, it opens with its results but cannot predict.

        Args:
            path: where to write.
            data: whether it also holds X, the arrays and tables among ``model_kwargs``, the rows'
                names, and the deterministic sites of the rows.
        """
        fitted = self._fitted._replace(checks=self._verdict.replicated)
        arrays = [
            self.codes,
            self.stability,
            *([self.features.rename("features")] if self._outline.main else []),
        ]
        results = xr.Dataset({array.name: array.variable for array in arrays})
        program_files.write(path, fitted if data else _without_rows(fitted), results)

    def sample_more(
        self, draws: int, *, X: Any = None, model_kwargs: Any = None, progress: bool | None = None
    ) -> ProgramFit:
        """Carry the chains on, and return a new fit with this one's draws and ``draws`` more.

        ``X`` and ``model_kwargs`` are needed only if they were not saved with the fit.
        """
        draws = whole_number("draws", draws, 1)
        program = self._training(X, model_kwargs)
        chains, interrupted = carry_on(program, self._fitted.chains, draws, progress)
        return self._of(self._fitted._replace(chains=chains, checks=None), program, interrupted)

    def __repr__(self) -> str:
        outline = self._outline
        return (
            f"<ProgramFit of {outline.name} to {outline.rows} rows: n_features={self.n_features}>"
        )

    def __str__(self) -> str:
        return str(self.summary())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Show the fit's summary in IPython."""
        printer.text(str(self))

    @functools.cached_property
    def _verdict(self) -> Verdict:
        """The four checks. Two of them run the program, unless a file has their results."""
        fitted = self._fitted
        replicated = fitted.checks and {
            name: Check(*check) for name, check in fitted.checks.items()
        }
        if not replicated and self._can_run_training:
            rows = Rows(fitted.outline, fitted.chains, self._training())
            replicated = replicate_checks(rows)
        return Verdict(self._findings, replicated or None)

    def _labelled(
        self, name: str, site: Site, values: np.ndarray, lead: tuple[str, ...] = ()
    ) -> xr.DataArray:
        """A site's values, with the training data's labels."""
        return self._fitted.labels.array(name, site, values, lead, self._outline.other_sizes)


def _without_rows(fitted: Fitted) -> Fitted:
    """A fit without its rows' values or names, and without any site that may be a copy of those."""
    outline, chains = fitted.outline, fitted.chains
    sampled = {*outline.latent, outline.presence}
    copies = {
        name
        for name, site in outline.sites.items()
        if name not in sampled and outline.rows in site.shape
    }
    sites = {name: draws for name, draws in chains.kept.sites.items() if name not in copies}
    return fitted._replace(
        outline=outline._replace(
            sites={n: site for n, site in outline.sites.items() if n not in copies}
        ),
        chains=dataclasses.replace(chains, draws=chains.kept._replace(sites=sites)),
        labels=fitted.labels._replace(row=None),
        X=None,
        kwargs={
            n: value
            for n, value in fitted.kwargs.items()
            if n not in outline.by_row and not getattr(value, "shape", ())
        },
    )
