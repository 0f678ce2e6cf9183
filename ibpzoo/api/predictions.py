"""The methods of ``Fit`` that say something about rows, new or not."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.analysis import scoring, segmenting
from ibpzoo.analysis.imputing import completed
from ibpzoo.analysis.new_outliers import within_reach
from ibpzoo.api.base import FitBase
from ibpzoo.data.formats import format_of
from ibpzoo.data.observations import listed
from ibpzoo.io.annotated import from_anndata
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.system import memory

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Predictions(FitBase):
    """Scoring, encoding, imputing and locating.

    A fit that was made with ``covariates`` needs those of the rows in X too.
    """

    def score(self, X: Any, *, covariates: Any = None) -> xr.DataArray:
        """(n,): the log of each row's mean predictive probability over draws, in nats.

        It is a density in the data's units, with missing values summed out. It allows no new
        features, and discounts no cell, so a row with an outlier scores low. The coordinate
        ``error`` is each score's Monte Carlo error, in nats.

        Args:
            X: the rows to score, shaped like the training rows, with NaN for what is missing.
            covariates: those rows' covariates, if the fit was made with any.
        """
        rows = self._matched(X, {"covariates": covariates})
        rows = rows._replace(values=within_reach(self._run, rows.values))
        scores, errors = scoring.score(self._run, rows.unnamed, self._shown())
        row = rows.axes.dims[0]
        return rows.axes.result(scores, (row,), "score").assign_coords(error=(row, errors))

    def encode(self, X: Any, amplitudes: bool = False, *, covariates: Any = None) -> xr.DataArray:
        """(n, K): the probability that each row of X has each feature, or else its amplitude.

        Args:
            X: the rows to encode, shaped like the training rows, with NaN for what is missing.
            amplitudes: whether to give the mean of presence times degree, and not the probability.
            covariates: those rows' covariates, if the fit was made with any.
        """
        rows = self._screened(self._matched(X, {"covariates": covariates}))
        codes = self._findings.encode(rows.unnamed, amplitudes)
        name = "amplitudes" if amplitudes else "codes"
        labelled = rows.axes.result(codes, (rows.axes.dims[0], "feature"), name)
        return labelled.assign_coords(self._feature_labels)

    def impute(self, X: Any = None, draws: int | None = None, *, covariates: Any = None) -> Any:
        """A copy of X with its missing values filled by their posterior means, or by draws.

        Each mean lies within its column's observed range. Known cells stay as they are, even
        outliers, and a column that had no value in training stays missing. The result is of the
        kind that was given. Under ``Mixed``, every value is one that its column can have: a
        category's mode, and an ordinal column's median.

        Args:
            X: the rows to complete, with NaN for what is missing. By default, the training data.
            draws: how many completed copies to draw, noise included, along a new first axis. By
                default there is one copy, with the means.
            covariates: the covariates of X's rows, if the fit was made with any.
        """
        draws = draws if draws is None else whole_number("draws", draws, 1)
        user_inputs = {"covariates": covariates}
        X = from_anndata(X)
        rows = self._training_rows(user_inputs) if X is None else self._matched(X, user_inputs)
        job = f"{draws or 1:,} completed copies of data of shape {rows.values.shape}"
        memory.require(3 * (draws or 1) * rows.values.nbytes, job, "Ask for fewer, or fewer rows.")
        missing = np.isnan(rows.flat)
        for note in self._unfillable(X, missing):
            warnings.warn(note, stacklevel=2)

        known = self._rows(None, user_inputs) if X is None else self._screened(rows)
        filled = np.repeat(rows.flat[None], draws or 1, 0)
        filled[:, missing] = completed(
            self._run, known.unnamed, missing, draws, is_training=X is None
        )
        filled = rows.axes.one * filled.reshape(-1, *rows.values.shape)
        data_format = format_of(self._run.likelihood)
        return data_format.filled(self._run.axes, X, rows, filled if draws else filled[0])

    def locate(self, X: Any = None) -> xr.Dataset:
        """Where each of ``features`` lies in each row of X, by default the training data.

        Over (row, feature) it holds the ``probability`` that the feature is there. For the row's
        likeliest explanation it holds the pixel ``y`` and ``x`` of the feature's centre, and its
        ``degrees``, ``factor`` and ``flipped``. These are NaN where the feature is absent.
        """
        rows = self._rows(X, {})
        return self._findings.locator.locate(rows)

    def occurrences(self, X: Any = None) -> pd.DataFrame:
        """A table of the occurrences of features in the likeliest explanation of each row of X.

        X is by default the training data. The columns are the ``row``, the ``feature``, the pixel
        ``y`` and ``x`` of its frame's centre, its ``degrees``, ``factor`` and ``flipped``, any
        ``amplitude`` or ``depth``, and a ``probability``.

        In a signal there is also the sample of the event's ``peak``, and its ``time`` if the data
        has that coordinate. The probability is that some event peaks within a tenth of a frame of
        there. In an image there is the box ``top``, ``left``, ``height`` and ``width``, and the
        probability is that this feature occurs that near.
        """
        rows = self._rows(X, {})
        return self._findings.locator.occurrences(rows)

    def segment(self, X: Any = None) -> xr.DataArray:
        """(n, height, width): the occurrence of a feature that each pixel of X belongs to.

        X is by default the training data. The background is 0, and a row's i-th entry in
        ``occurrences`` is i. A pixel goes to the nearest opaque feature that covers it, or else to
        the feature that adds most to it.
        """
        return segmenting.segment(self._findings, self._rows(X, {}))

    def plot_parts(
        self, X: Any = None, rows: int | Sequence[int] | None = None, *, covariates: Any = None
    ) -> Figure:
        """Draw some images, each beside its parts where they lie, and return the figure.

        With repeats, amplitudes or clipped edges, the occurrences are marked on each image or
        signal. Opaque features are shown as segments.

        Args:
            X: the images or signals. By default, the training data.
            rows: the positions in X of those to draw. By default, the first four.
            covariates: the covariates of X's rows, if the fit was made with any.
        """
        from ibpzoo.reporting.marks import plot_rows

        return plot_rows(self._findings, self._rows(X, {"covariates": covariates}).take(rows))

    def _unfillable(self, X: Any, missing: np.ndarray) -> Iterator[str]:
        """Yield a warning's text for each kind of missing cell that ``impute`` cannot fill.

        Args:
            X: the rows as the user gave them, or None for the training data.
            missing: (rows, pixels), which of their cells are missing.
        """
        axes = self._run.axes
        ranges = self._run.setup.ranges
        if others := format_of(self._run.likelihood).unfilled(axes, self.model, X):
            yield f"Not filled, as the fit was made without them: the columns {listed(others)}."
        if ranges is not None and (empty := np.flatnonzero(ranges.empty & missing.any(0))).size:
            names = axes.coords.get(axes.dims[1], np.arange(axes.shape[1]))[empty].tolist()
            columns = listed([*map(repr, names)])
            yield f"Not filled, as the training data had no value in them: the columns {columns}."
