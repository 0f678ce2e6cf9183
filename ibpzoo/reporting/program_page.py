"""The report of a user's program, and the picture of its features."""

from __future__ import annotations

import math

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from ibpzoo.programs.verdict import Verdict
from ibpzoo.reporting.page import MEANINGS, write_page
from ibpzoo.reporting.pictures import curves
from ibpzoo.reporting.program_summary import feature_table
from ibpzoo.system.files import PathLike

MOST_BARS = 10
"""A feature's card has its largest values, up to this many."""

MOST_ROWS = 1000
"""The most rows whose features are listed."""

MOST_TICKS = 60
"""The most values that are named under the picture of the features."""


def write_report(
    path: PathLike, verdict: Verdict, features: xr.DataArray | None, codes: xr.DataArray | None
) -> None:
    """Write the report as one HTML file. It lists the rows only if it is given their ``codes``."""
    findings = verdict.findings
    traces = []
    for name, trace in findings.traces.items():
        size = trace.shape[-1]
        meaning = (
            MEANINGS.get(name)
            if size == 1
            else f"the first of {size:,} values, with R-hat and ESS for all"
        )
        line = findings.table.loc[name].copy()
        line["mean"] = trace[..., 0].mean()
        traces.append((name, meaning, curves(trace[..., 0].astype(float)), line))
    listing = []
    if codes is not None:
        names, likely = codes["row"].values[:MOST_ROWS], codes.values[:MOST_ROWS] > 0.5
        listing = [
            (str(name), np.flatnonzero(has).tolist())
            for name, has in zip(names, likely, strict=True)
        ]
    write_page(
        path,
        "program.html",
        headline=verdict.headline,
        sentence=verdict.sentence,
        checks=verdict.checks,
        doubts=findings.doubts,
        notes=findings.notes,
        noun="feature",
        code=None,
        chains=findings.chains,
        table=feature_table(findings),
        site=None if features is None else features.name,
        bars=[] if features is None else _bars(features),
        listing=listing,
        traces=traces,
    )


def plot_features(features: xr.DataArray) -> Figure:
    """Draw each feature's values as a line of a heat map, with red above 0 and blue below."""
    names, values = _flat(features)
    figure = Figure((min(3 + 0.25 * len(names), 14), 2 + 0.3 * len(values)), layout="constrained")
    axes = figure.subplots()
    axes.set_title(str(features.name) if len(values) else "No feature was found", parse_math=False)
    if len(values):
        limit = np.abs(values).max()
        image = axes.imshow(values, "RdBu_r", aspect="auto", vmin=-limit, vmax=limit)
        figure.colorbar(image)
        axes.set(ylabel="feature", yticks=range(len(values)))
        if len(names) <= MOST_TICKS:
            axes.set_xticks(range(len(names)), names, rotation=90, parse_math=False)
    return figure


def _flat(features: xr.DataArray) -> tuple[list[str], np.ndarray]:
    """The name of each of a feature's values, and the values as (features, values)."""
    labels = [features[dim].values for dim in features.dims[1:]]
    names = [
        ", ".join(str(axis[i]) for axis, i in zip(labels, place, strict=True))
        for place in np.ndindex(features.shape[1:])
    ]
    return names, features.values.reshape(len(features), math.prod(features.shape[1:]))


def _bars(features: xr.DataArray) -> list[list[tuple[str, float, float]]]:
    """For each feature, the name, the relative size and the value of each of its largest values."""
    names, values = _flat(features)
    limit = np.abs(values).max(initial=1e-30)
    tops = np.argsort(-np.abs(values), 1, kind="stable")[:, :MOST_BARS]
    return [
        [(names[i], line[i] / limit, line[i]) for i in top]
        for line, top in zip(values, tops, strict=True)
    ]
