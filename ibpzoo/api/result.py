"""``Fit``: what ``fit`` and ``load`` return."""

from __future__ import annotations

import functools
import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from ibpzoo.analysis import exporting, locating, occurring, outliers, segmenting
from ibpzoo.analysis.findings import Findings, predictions_for
from ibpzoo.analysis.imputing import completed
from ibpzoo.analysis.new_outliers import outliers_in, within_reach
from ibpzoo.analysis.posterior import posterior_of
from ibpzoo.analysis.relabelling import Relabelled, aligned_draws
from ibpzoo.analysis.verdict import Verdict
from ibpzoo.api.anonymous import OLD_ANCHORS, anonymous
from ibpzoo.api.progress import follow
from ibpzoo.data.new_data import Rows, as_trained, check_order, like, matched, unfilled
from ibpzoo.data.observations import fingerprint, is_large, listed, observe
from ibpzoo.data.ranges import check_scale
from ibpzoo.data.tables import as_given, table_like
from ibpzoo.hashing.bits import BitFindings
from ibpzoo.hashing.encoder import holds_rows
from ibpzoo.hashing.hash_code import HashCode
from ibpzoo.inference.runtime.forks import refuse_if_forked
from ibpzoo.io.storage import Stored, read, write, write_encoder
from ibpzoo.models.absent import lacks_code
from ibpzoo.models.columns.frames import as_frame
from ibpzoo.models.common.discounted import Discounted
from ibpzoo.models.likelihoods.custom import absent_function
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.models.model import Model, whole_number
from ibpzoo.models.spec import has_own_code
from ibpzoo.models.supervised import Supervised
from ibpzoo.reporting.summary import Summary, summarise
from ibpzoo.sampler.meter import meter_for
from ibpzoo.sampler.run import Sampled
from ibpzoo.sampler.sampling import sample
from ibpzoo.system import memory
from ibpzoo.system.errors import InputError, NotConverged
from ibpzoo.system.interrupts import Interrupted, held

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Fit:
    """The features found in some data, and the chains that found them.

    Get one from ``ibpzoo.fit`` or ``ibpzoo.load``.

    >>> rng = np.random.default_rng(0)
    >>> X = (rng.random((100, 3)) < 0.4) @ rng.normal(size=(3, 36)) + rng.normal(0, 0.3, (100, 36))
    >>> fit = ibp.fit(ibp.IBP(), X, draws=200, seed=0)
    >>> fit.codes.shape, fit.encode(X[:5]).shape, fit.score(X[:5]).shape
    ((100, 3), (5, 3), (5,))
    >>> fit.save("parts.nc")
    >>> ibp.load("parts.nc").n_features
    3
    """

    def __init__(self, run: Sampled, values: Any, digest: str, checks: Any = None) -> None:
        # All but the posterior comes from the draws that a file keeps, so loading changes nothing.
        self._whole = run.widened(0).replace(draws=run.draws.joined())
        self._run = self._whole.replace(draws=self._whole.draws.compact())
        self._values, self._digest, self._findings = values, digest, findings_of(self._run)
        self._verdict = Verdict(self._findings, None if lacks_code(run.model) else values, checks)

    @property
    def model(self) -> Model:
        """The model, with its likelihood, priors and truncation resolved from the data."""
        return self._run.model

    @property
    def n_features(self) -> int:
        """K: how many features are in more than half of the draws. It may be 0."""
        return len(self._found.features)

    @property
    def features(self) -> xr.DataArray:
        """(K, *feature shape): aligned posterior means, most used first, in the data's units.

        With amplitudes, the one that explains most is first. Under ``Mixed`` they are in standard
        deviations of the latent values, with a column ``name=level`` for each level of a category.
        Under ``Opaque`` each is its look times its mask.
        """
        axes = self._run.axes
        shape = self.model.layout(axes.shape[1:]).feature
        dims = ("feature", *axes.feature_dims(self.model.transformed))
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
        """What the features add to, with an item's shape. It is fixed if the model learns none."""
        axes = self._run.axes
        return self._label(self._found.offset.reshape(axes.shape[1:]), axes.dims[1:], "offset")

    @property
    def codes(self) -> xr.DataArray:
        """(N, K): the probability that each row has each feature."""
        return self._label(self._found.codes, (self._run.axes.dims[0], "feature"), "codes")

    @property
    def amplitudes(self) -> xr.DataArray:
        """(N, K): the mean of presence times degree. With no amplitudes it equals ``codes``."""
        return self._label(
            self._found.amplitudes, (self._run.axes.dims[0], "feature"), "amplitudes"
        )

    @property
    def types(self) -> xr.DataArray:
        """(K,): the name of each feature's likeliest type, with a coordinate ``probability``."""
        if not self.model.type_names:
            raise AttributeError("Only a fit of a TypedTransformedIBP has types.")
        chances = self._found.types
        names = np.array(self.model.type_names)[chances.argmax(1)]
        coords = {"feature": np.arange(len(names)), "probability": ("feature", chances.max(1))}
        return xr.DataArray(names, coords, ("feature",), "types")

    @functools.cached_property
    def posterior(self) -> xr.Dataset:
        """Over (chain, draw): the model's sites, and what can be compared across draws.

        Those are ``n_active``, ``log_joint`` and ``aligned_features``. The sites ``features``,
        ``Z`` and ``R`` are in each draw's own order, so do not average them. A loaded fit
        has only the draws that ``save`` kept.
        """
        return posterior_of(self._whole, aligned_draws(self._whole, self._found))

    @property
    def converged(self) -> bool:
        """Whether the chains found the same features and mix well. ``summary`` says why not."""
        return not self._findings.doubts

    @property
    def checks(self) -> pd.DataFrame:
        """Whether each of four checks ``passed``, and the ``detail``.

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

        It has a line for each, with its ``row``, ``column``, ``value`` and ``reason``.
        """
        return outliers.table_of(self._run.axes, self.model._discounted or Discounted.of())

    def summary(self) -> Summary:
        """What was found, and whether to trust it."""
        return summarise(self._verdict)

    def score(self, X: Any) -> xr.DataArray:
        """(n,): the log of each row's mean predictive probability over draws, in nats.

        It is a density in the data's units, with missing values summed out. It allows no new
        features, and discounts no cell, so a row with an outlier scores low.
        """
        rows = self._matched(X)
        x = within_reach(self._run, self._given(rows))
        scores = predictions_for(self._run).score(self._run, x)
        return rows.axes.result(scores, rows.axes.dims[:1], "score")

    def encode(self, X: Any, amplitudes: bool = False) -> xr.DataArray:
        """(n, K): the probability that each row has each feature, or else its ``amplitudes``."""
        rows, name = self._screened(self._matched(X)), "amplitudes" if amplitudes else "codes"
        if amplitudes and self.model.amplitudes:
            prediction = predictions_for(self._run)
            codes = prediction.encode(self._run, self._found, self._given(rows), amplitudes=True)
        else:
            codes = self._findings.encode(self._given(rows))
        labelled = rows.axes.result(codes, (rows.axes.dims[0], "feature"), name)
        return labelled.assign_coords(feature=np.arange(self.n_features))

    @property
    def bit_weights(self) -> xr.DataArray:
        """Supervised: the weight of each bit of ``hash``, with any base bits first."""
        weights = self._hashing("bit_weights", AttributeError).weights
        return xr.DataArray(weights.copy(), {"bit": np.arange(len(weights))}, "bit", "bit_weights")

    @property
    def triplets(self) -> np.ndarray:
        """Supervised: (triplets, 3), those that were given, or were drawn from the labels."""
        return self._hashing("triplets", AttributeError).supervision.triplets.copy()

    def hash(self, X: Any, base_codes: Any = None) -> np.ndarray:
        """Supervised: (n, bits) of booleans. Any base bits come first, as they were given.

        The encoder was fixed when the fit ended, so a row always gets the same bits.
        """
        check_order(X, base_codes=base_codes)
        return self._hashing("hash").hash(self._matched(X).flat, base_codes)

    def nearest(
        self,
        X: Any,
        k: int,
        *,
        base_codes: Any = None,
        database: Any = None,
        weighted: bool = True,
        average: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Supervised: the distances and positions, each (n, k), of the codes nearest each row's.

        Args:
            X: the rows to search for.
            k: how many codes to return for each, nearest first. Ties are broken at random, but
                always in the same way.
            base_codes: the rows' base bits, if the fit extends a code.
            database: codes from ``hash``. By default, those of the training rows, and then of
                each update's. It may be a list of arrays, whose older codes have fewer bits.
                Positions then count through them in order.
            weighted: whether a bit that differs costs its ``bit_weights``, or 1.
            average: whether to average the distances over draws of the rows' bits and the weights.
        """
        check_order(X, base_codes=base_codes)
        x = self._matched(X).flat
        return self._hashing("nearest").nearest(x, k, base_codes, database, weighted, average)

    def update(
        self,
        X: Any,
        labels: Any,
        *,
        base_codes: Any = None,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """Supervised: a new fit that also knows these rows, which may be of new classes.

        Its ``hash`` starts with this fit's bits, unchanged. It keeps the few old rows that it
        needs. ``base_codes`` are the new rows' base bits, if the first fit had any.
        """
        from ibpzoo.api.updating import update

        check_order(X, labels=labels, base_codes=base_codes)
        given = self._hashing("update"), self._values, self._matched(X), labels, base_codes
        return update(*given, seed=seed, progress=progress)

    def save_encoder(self, path: str | os.PathLike[str]) -> None:
        """Supervised: write the arrays from which a few lines of NumPy give ``hash``'s own bits.

        They hold each column's mean and range, and blends of several rows, but no training row.
        """
        code = self._hashing("save_encoder")
        if any(map(holds_rows, code.encoders)):
            warnings.warn(OLD_ANCHORS, stacklevel=2)
        write_encoder(path, code.exported)

    def predictive(self, codes: Any) -> xr.Dataset:
        """The ``mean`` and ``sd`` of a new row that has each of these codes, noise included.

        It is for a ``SupervisedGaussianIBP``. ``codes`` are from ``hash``, or are its new bits.
        """
        moments = self._hashing("predictive").predictive(codes)
        axes = self._run.axes
        coords = {dim: labels for dim, labels in axes.coords.items() if dim != axes.dims[0]}
        shaped = [(axes.dims, a.reshape(-1, *axes.shape[1:])) for a in moments]
        return xr.Dataset(dict(zip(("mean", "sd"), shaped, strict=True)), coords)

    def impute(self, X: Any = None, draws: int | None = None) -> Any:
        """X, by default the training data, with its missing values filled by their posterior means.

        Each lies within its column's observed range. Known cells stay as they are, even outliers,
        and a column that had no value in training stays missing.

        With ``draws``, that many completed copies along a new first axis, noise included. The
        result is of the kind that was given. Under ``Mixed``, every value is one that its column
        can have: a category's mode, and an ordinal column's median.
        """
        draws = draws if draws is None else whole_number("draws", draws, 1)
        rows = self._training_rows() if X is None else self._matched(X)
        job = f"{draws or 1:,} completed copies of data of shape {rows.values.shape}"
        memory.require(3 * (draws or 1) * rows.values.nbytes, job, "Ask for fewer, or fewer rows.")
        missing = np.isnan(rows.flat)
        for note in self._unfillable(X, missing):
            warnings.warn(note, stacklevel=2)
        x = self._given(self._rows(None) if X is None else self._screened(rows))
        filled = np.repeat(rows.flat[None], draws or 1, 0)
        filled[:, missing] = completed(self._run, x, missing, draws, is_training=X is None)
        filled = rows.axes.one * filled.reshape(-1, *rows.values.shape)
        if isinstance(likelihood := self.model.likelihood, Mixed):
            given = as_given(self._run.axes) if X is None else X
            return table_like(
                self._run.axes, given, likelihood.table, filled if draws else filled[0]
            )
        if X is None:
            return as_trained(self._run.axes, filled if draws else filled[0])
        own_size = rows.axes.shape[1:] != self._run.axes.shape[1:]
        return like(rows.axes if own_size else self._run.axes, X, filled if draws else filled[0])

    def locate(self, X: Any = None) -> xr.Dataset:
        """Where each of ``features`` lies in each row of X, by default the training data.

        Over (row, feature) it holds the ``probability`` that the feature is there. For the row's
        likeliest explanation it holds the pixel ``y`` and ``x`` of the feature's centre, and its
        ``degrees``, ``factor`` and ``flipped``. These are NaN where the feature is absent.
        """
        return locating.locate(self._run, self._found, self._rows(X))

    def occurrences(self, X: Any = None) -> pd.DataFrame:
        """A line for each occurrence in the likeliest explanation of each row of X.

        X is by default the training data. The columns are the ``row``, the ``feature``, the place
        and pose as in ``locate``, any ``amplitude`` or ``depth``, and the ``probability`` that the
        feature occurs within a tenth of its frame of that place, or within one pixel. A recording
        with a coordinate ``time``, such as ``read`` gives, also has each one's ``time``.
        """
        return occurring.occurrences(self._run, self._found, self._rows(X), X)

    def segment(self, X: Any = None) -> xr.DataArray:
        """(n, height, width): 0 for the background, and i for a row's i-th of ``occurrences``.

        X is by default the training data. A pixel goes to the nearest opaque feature that covers
        it, or else to the feature that adds most to it.
        """
        return segmenting.segment(self._findings, self._rows(X))

    def plot_parts(self, X: Any = None, rows: int | Sequence[int] | None = None) -> Figure:
        """Draw images of X, by default the training data, each beside its parts where they lie.

        ``rows`` are the images' positions, by default the first four. With repeats, amplitudes or
        clipped edges, the occurrences are marked on each image or signal. Opaque features are shown
        as segments.
        """
        from ibpzoo.reporting.marks import plot_occurrences
        from ibpzoo.reporting.plots import plot_parts

        shown = self._rows(X).take(rows)
        if self.model.lists:
            return plot_occurrences(self._findings, shown)
        parts = locating.take_apart(self._run, self._found, shown)
        return plot_parts(self._run, shown, parts)

    def plot_features(self) -> Figure:
        """Draw the features. The figure is returned, not shown."""
        from ibpzoo.reporting.plots import plot_features

        return plot_features(self._findings)

    def report(self, path: str | os.PathLike[str], rows: bool = False) -> None:
        """Write one HTML page, which needs no network: the verdict, the features and the checks.

        It has no row's name or values, unless ``rows`` is true. It then also shows some rows beside
        their reconstructions, lists each row's features, and names any outliers.
        """
        from ibpzoo.reporting.page import write_report

        shown = self._shown() if rows and not lacks_code(self.model) else None
        write_report(path, self._verdict, shown, rows)

    def get_samples(self, group_by_chain: bool = False) -> dict[str, np.ndarray]:
        """The draws of the model's sites, as NumPyro's ``MCMC`` gives them, for ``Predictive``."""
        return exporting.for_numpyro(self._whole, self.posterior, group_by_chain)

    def to_arviz(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        draws: int | None = None,
        X: Any = None,
    ) -> Any:
        """The draws and the data: an ``InferenceData`` for ArviZ 0.x, a ``DataTree`` for 1.x.

        Args:
            log_likelihood: add each row's, with its own z and r summed out, for ``arviz.loo``.
            posterior_predictive: add the data as each draw would make it again.
            draws: keep this many from each chain, evenly spaced. By default all, or 100 if
                either of the above is asked for.
            X: the training data, if it was not saved with the fit.
        """
        draws = draws if draws is None else whole_number("draws", draws, 1)
        needed = log_likelihood or posterior_predictive or X is not None
        values = self._dense(X, "to_arviz(..., X=X)") if needed else self._shown()
        asked = log_likelihood, posterior_predictive, draws
        return exporting.for_arviz(self._whole, self.posterior, values, *asked)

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
        arrays = [self.features, self.offset, self.codes]
        arrays += [self.masks] if self.model.opaque else []
        arrays += [self.amplitudes] if self.model.amplitudes else []
        results = xr.Dataset(
            {a.name: run.axes.label(a.values, tuple(map(str, a.dims)), str(a.name)) for a in arrays}
        )
        results = results.assign_coords(feature=np.arange(self.n_features))
        if self.model.type_names:
            results["types"] = self.types.drop_vars("probability")
        checks = None
        if values is None or is_large(values) or has_own_code(self.model):
            checks = (self._verdict if data else self._verdict.without_rows()).saved
        write(path, Stored(run, values, self._digest, checks=checks), results)

    def sample_more(self, draws: int, *, X: Any = None, progress: bool | None = None) -> Fit:
        """A new fit that has this one's draws, and ``draws`` more from each chain.

        ``X`` is the training data. It is needed only if that was not saved with the fit.
        """
        draws = whole_number("draws", draws, 1)
        if self._run.setup.share is not None:
            raise InputError(
                "This fit has only one process's rows. For more draws, repeat the fit in every "
                "process, with its checkpoint and a larger draws."
            )
        if self._run.axes.anonymous and self._run.likelihood.latent:
            raise InputError(
                "This fit was saved with data=False, which leaves out the latent values behind its "
                "cells, so it cannot carry on. Use one that was saved with its data."
            )
        if lacks_code(self.model):
            absent_function()
        values = self._training(X, "sample_more(draws, X=X)")
        refuse_if_forked()
        problem = self._run.problem(values)
        run = self._whole.padded(problem)
        with meter_for(run.done, run.done + draws, progress) as meter:
            course = itertools.chain([run], sample(run, problem, draws))
            run, interrupted = follow(meter, course)
        return concluded(run, values, self._digest, interrupted)

    def __repr__(self) -> str:
        name, shape = type(self.model).__name__, self._run.axes.shape
        return f"<Fit of {name} to data of shape {shape}: n_features={self.n_features}>"

    def __str__(self) -> str:
        return str(self.summary())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from ibpzoo.reporting.page import notebook_card

        return notebook_card(self._verdict)

    @property
    def _found(self) -> Relabelled:
        return self._findings.found

    def _hashing(self, use: str, error: type[Exception] = InputError) -> HashCode:
        if not isinstance(self._findings, HashCode):
            raise error(
                f"{use} needs a supervised fit, and this one is of {type(self.model).__name__}. "
                "Fit a SupervisedProbitIBP with labels, or use encode for this model's codes."
            )
        return self._findings

    def _training(self, X: Any, usage: str) -> Any:
        """The training data: the fit's own, or else X, which must be the same."""
        borrow = not self.model.copies_data
        if X is not None and isinstance(self.model.likelihood, Mixed):
            X = self._matched(X).values
            # Its own copy lacks the cells that were discounted before their columns were settled.
            if (
                self._values is not None
                and self.model._discounted
                and X.shape == self._values.shape
            ):
                X = np.where(np.isnan(self._values), self.model.screened(X), X)
        given = None if X is None else observe(X, self.model.likelihood, borrow=borrow)[0]
        if given is not None and fingerprint(given) != self._digest:
            raise InputError(
                f"X, of shape {given.shape}, is not the data that this fit was made from, of "
                f"shape {self._run.axes.shape}. Give that data, or start a new fit."
            )
        values = self._unchanged() if given is None else given
        if values is None:
            cause = "saved with it" if self._values is None else "copied, and has changed since"
            why = "not" if self._run.axes.anonymous else "too large to be"
            raise InputError(f"This fit's data was {why} {cause}. Give it again: {usage}.")
        return values

    def _unchanged(self) -> Any:
        """The fit's data, unless it is the user's own array and has been written to."""
        stale = is_large(self._values) and fingerprint(self._values) != self._digest
        return None if stale else self._values

    def _shown(self) -> np.ndarray | None:
        return None if scipy.sparse.issparse(self._values) else self._unchanged()

    def _dense(self, X: Any, usage: str) -> np.ndarray:
        values = self._training(X, usage)
        return (
            observe(values, self.model.likelihood)[0] if scipy.sparse.issparse(values) else values
        )

    def _unfillable(self, X: Any, missing: np.ndarray) -> Iterator[str]:
        """A warning for each kind of missing cell that ``impute`` leaves as it is."""
        axes, ranges = self._run.axes, self._run.setup.ranges
        if not self.model.shares_offset and (others := unfilled(axes, self._run.likelihood, X)):
            yield f"Not filled, as the fit was made without them: the columns {listed(others)}."
        if ranges is not None and (empty := np.flatnonzero(ranges.empty & missing.any(0))).size:
            names = axes.coords.get(axes.dims[1], np.arange(axes.shape[1]))[empty].tolist()
            columns = listed([*map(repr, names)])
            yield f"Not filled, as the training data had no value in them: the columns {columns}."

    def _matched(self, X: Any) -> Rows:
        """New rows, checked against the training data and laid out as it was."""
        run = self._run
        rows = matched(run.axes, run.likelihood, X, self.model.shares_offset)
        if run.setup.ranges is not None and not run.likelihood.binary:
            check_scale(run.setup.ranges, rows.values)
        return rows

    def _screened(self, rows: Rows) -> Rows:
        """New rows with NaN for their outliers, which a warning names."""
        outlying = outliers_in(self._run, self._given(rows)).reshape(rows.flat.shape)
        if outlying.any():
            row, pixel = np.nonzero(outlying)
            cells = Discounted.of(row, pixel, rows.flat[outlying])
            warnings.warn(
                "Discounted as outliers, so that they sway nothing else in their rows: "
                f"{outliers.in_words(rows.axes, cells)}.",
                stacklevel=3,
            )
        values = np.where(outlying.reshape(rows.values.shape), np.nan, rows.values)
        within = within_reach(self._run, self._given(rows._replace(values=values)))
        return rows._replace(values=within.reshape(values.shape))

    def _given(self, rows: Rows) -> np.ndarray:
        """Rows as the predictions take them: flat, unless they may have a size of their own."""
        return rows.values if self.model.shares_offset else rows.flat

    def _training_rows(self) -> Rows:
        return Rows(self._dense(None, "as X"), self._run.axes)

    def _rows(self, X: Any) -> Rows:
        """X, or else the training data, with NaN for any outliers."""
        if X is not None:
            return self._screened(self._matched(X))
        rows = self._training_rows()
        return rows._replace(values=self.model.screened(rows.values))

    def _label(self, values: np.ndarray, dims: tuple[str, ...], name: str) -> xr.DataArray:
        array = self._run.axes.result(values.astype(np.float64), dims, name)
        if "feature" not in dims:
            return array
        return array.assign_coords(feature=np.arange(self.n_features))


def with_source(fit: Fit, set_aside: str, reading: dict[str, Any]) -> Fit:
    """A fit that remembers what the command left out of its file, and how it read the rest."""
    lines = dict.fromkeys([*set_aside.splitlines(), *fit._run.axes.set_aside.splitlines()])
    axes = fit._run.axes._replace(set_aside="\n".join(lines), reading=reading)
    return Fit(fit._whole.replace(axes=axes), fit._values, fit._digest)


def warnings_of(fit: Fit, interrupted: bool) -> list[tuple[type[Warning], str]]:
    """What a new fit must say unasked. One that was interrupted does not wait for any check."""
    verdict = fit._verdict
    notes = [(UserWarning, verdict.discounts), (UserWarning, fit._findings.truncation_note())]
    if not interrupted:
        notes += [
            (UserWarning, verdict.misfit_warning),
            (NotConverged, verdict.convergence_warning),
        ]
    return [(category, note) for category, note in notes if note]


def rows_with(fit: Fit, codes: np.ndarray) -> np.ndarray:
    """The flat rows that have these codes or amplitudes. A column that was set aside is NaN."""
    run, found = fit._run, fit._found
    if run.model.transformed:
        raise InputError(
            "Codes do not say where features lie, so rows cannot be made from them. Use locate."
        )
    cells = locating.rebuilt(run, found, codes @ found.features)
    if not isinstance(run.likelihood, Mixed):
        return cells
    blank = pd.DataFrame(np.nan, range(len(cells)), as_frame(run.axes.table).columns)
    return table_like(run.axes, blank, run.likelihood.table, cells).to_numpy()


def findings_of(run: Sampled) -> Findings:
    """What a run found: features, or the bits of a hash code."""
    model, supervision = run.model, run.setup.supervision
    if not (isinstance(model, Supervised) and supervision):
        return Findings(run)
    if supervision.code is None:
        return BitFindings(run, model, supervision)
    return HashCode(run, model, supervision, supervision.code)


def concluded(
    run: Sampled,
    values: np.ndarray | None,
    digest: str,
    interrupted: bool = False,
    checks: Any = None,
) -> Fit:
    """The fit of a run that has stopped."""
    with held() as pressed:
        compact = run.replace(draws=run.draws.compact())
        run = findings_of(compact).concluded(values).replace(draws=run.draws)
    interrupted |= bool(pressed)
    fit = Fit(run, values, digest, checks)
    if interrupted:
        warning = Interrupted(
            f"Interrupted: the fit has the {run.made:,} draws that each chain had made. "
            "sample_more carries it on."
        )
        warning.fit = fit
        warnings.warn(warning, stacklevel=3)
    return fit


def load(path: str | os.PathLike[str], model: Model | None = None) -> Fit:
    """Open a saved fit, or the draws so far in a checkpoint. No code from the file is run.

    A file cannot hold a ``CustomLikelihood``'s function or a prior of your own. Such a fit opens
    with its results, and it predicts and carries on if ``model`` is the model that was fitted.
    """
    run, values, digest, _, checks, _ = read(path, model)
    if not isinstance(run, Sampled):
        raise InputError(
            f"{path} is the checkpoint of a fit that is still in its warm-up, and has no draws. "
            "Repeat the call that wrote it, and it will carry on."
        )
    return concluded(run, values, digest, checks=checks)
