"""The results of a ``Fit`` of ``Counts``, in the terms of signatures, programs and topics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ibpzoo.analysis.counts import CountFindings, Exposures
from ibpzoo.api.base import FitBase
from ibpzoo.data.new_data import RowData
from ibpzoo.inference.data.tiling import blocks
from ibpzoo.system.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class CountMethods(FitBase):
    """Spectra and exposures, each with its 90% interval."""

    @property
    def spectra(self) -> xr.Dataset:
        """Counts: over (feature, column), each share's ``mean``, and its ``low`` and ``high``."""
        if not isinstance(self._findings, CountFindings):
            raise AttributeError("Only a fit of IBP(Counts()) has spectra. Use features.")
        axes = self._run.axes
        curves = self._found.features, *self._findings.intervals
        arrays = {
            name: axes.result(values, ("feature", axes.dims[1]), name)
            for name, values in zip(("mean", "low", "high"), curves, strict=True)
        }
        return xr.Dataset(arrays).assign_coords(self._feature_labels)

    def exposures(self, X: Any = None) -> xr.Dataset:
        """Counts: how much of each feature the rows of X have, by default the training rows.

        Over (row, feature) it holds the ``probability`` that the row has the feature, the ``mean``
        count that the feature gives it, and that count's 90% interval from ``low`` to ``high``.
        """
        findings = self._count_findings("exposures")
        rows = None if X is None else self._matched(X, {})
        values = self._training(None, "exposures(X)") if rows is None else rows.values
        axes = self._run.axes if rows is None else rows.axes
        by_block = (findings.exposures(RowData(block, {})) for _, block in blocks(values))
        arrays = {
            name: axes.result(np.concatenate(parts), (axes.dims[0], "feature"), name)
            for name, *parts in zip(Exposures._fields, *by_block, strict=True)
        }
        return xr.Dataset(arrays).assign_coords(self._feature_labels)

    def plot_exposures(self) -> Figure:
        """Counts: return a figure with each training row as a stacked bar of its features."""
        from ibpzoo.reporting.count_plots import plot_exposures

        return plot_exposures(self._count_findings("plot_exposures"))

    def _count_findings(self, method: str) -> CountFindings:
        """The findings, or an error that names ``method`` if the fit is not of ``Counts``."""
        if not isinstance(self._findings, CountFindings):
            raise InputError(f"{method} is for a fit of IBP(Counts()). Use amplitudes, or encode.")
        return self._findings
