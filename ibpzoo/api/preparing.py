"""What ``fit`` decides from the data before its search: the columns, the ink and the outliers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from jax.sharding import Mesh

from ibpzoo.data import polarity, recordings
from ibpzoo.data.explained_cells import pixel_reader, unexplained
from ibpzoo.data.observations import Axes, observe
from ibpzoo.data.screening import screen
from ibpzoo.data.tables import observe_table
from ibpzoo.engines import engine_for
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.models.columns import frames
from ibpzoo.models.columns.column import spans
from ibpzoo.models.columns.tables import for_table, takes_as_mixed
from ibpzoo.models.common.discounted import Discounted
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.models.likelihoods.noisy_or import NoisyOr
from ibpzoo.models.model import Model
from ibpzoo.sampler.sharding import pooled_moments


class Prepared(NamedTuple):
    """Checked data, and the model for it.

    Attributes:
        asked: the model as the user gave it, but with a mixed table's columns.
        model: the model with a likelihood, and with the choices that the data has settled.
        values: the checked data as floats, rows first, with NaN for what is missing.
        axes: the data's shape and names.
        notes: the texts of the warnings to give.
    """

    asked: Model
    model: Model
    values: Any
    axes: Axes
    notes: list[str]


def prepared(
    model: Model,
    X: Any,
    mesh: Mesh | None,
    screens: bool = True,
    inputs: Mapping[str, Any] | None = None,
) -> Prepared:
    """Check a fit's data, and settle from it the likelihood, any noisy-OR ink and the outliers.

    Args:
        model, X: as the user gave them to ``fit``.
        mesh: the devices that share the rows, or None if one has them all.
        screens: whether to look for outliers. If not, no cell is discounted, whatever the model.
        inputs: what the user gave for each kind of optional part, by its name, or None.
    """
    inputs = inputs or {}
    if takes_as_mixed(model, X, mesh):
        return _prepared_table(model, X, mesh, screens, inputs)
    asked = model
    borrow = engine_for(model).borrows_data
    kind = recordings.kind_of(X) if recordings.is_samples(model, X) else ""
    X = recordings.as_row(X) if kind else X
    values, axes = observe(X, model.likelihood, model.reserved_names, borrow=borrow)
    axes = axes._replace(samples=kind)
    item = axes.shape[1:]
    if model.likelihood is None:
        moments = pooled_moments(mesh, model.pooled(values), axes)
        model = model.replace(likelihood=model.likelihood_for(moments))

    notes = []
    if isinstance(model.likelihood, NoisyOr) and model.likelihood.ink is None:
        overall, margin = polarity.shares_of_ones(values, mesh)
        is_dark = polarity.is_dark_on_white(item, overall, margin)
        model = model.replace(likelihood=model.likelihood.replace(ink=int(not is_dark)))
        if overall > 0.5:
            notes.append(polarity.note(overall, is_dark))
    model = model.for_rows(int(gathered(mesh, axes.shape[0]).sum()), item)
    resists = screens and model.resists_outliers
    model = model.with_parts(inputs, axes.shape[0], mesh)
    discounted = None
    if resists:
        suspects = screen(values, model.layout(item).by_column)
        discounted = unexplained(
            suspects, pixel_reader(values), model.inputs_from(inputs, axes.shape[0])
        )
    return Prepared(asked, model.replace(discounted=discounted), values, axes, notes)


def _prepared_table(
    model: Model, X: Any, mesh: Mesh | None, screens: bool, inputs: Mapping[str, Any]
) -> Prepared:
    """Check a mixed table, settle each column's kind, and find the cells to discount.

    Gross errors are found before the kinds, or a missing-value code would become a level, and a
    wild cell a knot. They are looked for only if ``screens`` is true. ``inputs`` are as for
    ``prepared``.
    """
    frame = frames.as_frame(X)
    model = model.replace(likelihood=model.likelihood or Mixed())
    resists = screens and model.resists_outliers
    cells = _outliers_of_table(frame, cast(Mixed, model.likelihood)) if resists else Discounted.of()
    model = model.with_parts(inputs, len(frame), mesh)
    cells = unexplained(
        cells,
        lambda place: cast(np.ndarray, frames.numbers_in(frame.iloc[:, place])),
        model.inputs_from(inputs, len(frame)),
    )
    clean = frame.copy(deep=False)
    for place in np.unique(cells.pixels).tolist():
        outlying = np.isin(np.arange(len(frame)), cells.rows[cells.pixels == place])
        clean.isetitem(place, frame.iloc[:, place].mask(outlying))
    model, aside = for_table(model, clean, mesh)
    table = cast(Mixed, model.likelihood).table
    values, axes = observe_table(X, table, aside, clean)

    pixel_of = np.full(frame.shape[1], -1)
    pixel_of[frames.columns_in(frame, table)] = [span.start for _, span in spans(table)]
    cells = Discounted.of(cells.rows, pixel_of[cells.pixels], cells.values, cells.is_code)
    discounted = cells.only(cells.pixels >= 0) if resists else None
    notes = [f"From X, {note}. To keep it, give its kind in Mixed(columns=...)." for note in aside]
    asked = model.replace(parts=())
    return Prepared(asked, model.replace(discounted=discounted), values, axes, notes)


def _outliers_of_table(frame: pd.DataFrame, likelihood: Mixed) -> Discounted:
    """The gross errors in a table's numbers. Each one's pixel is its column's place in the frame.

    Numbers that the user has declared to be labels, or has listed as levels, are not judged.
    """
    kinds = {str(name): kind for name, kind in (likelihood.columns or {}).items()}
    numbers: dict[int, np.ndarray] = {}
    for place, label in enumerate(frame.columns):
        kind = kinds.get(str(frames.name_of(label)), "real")
        is_judged = isinstance(kind, str) and kind != "categorical"
        if is_judged and (cells := frames.numbers_in(frame.iloc[:, place])) is not None:
            numbers[place] = cells
    if not numbers or not len(frame):
        return Discounted.of()
    outliers = screen(np.column_stack([*numbers.values()]), by_column=True)
    return Discounted.of(
        outliers.rows, np.array([*numbers])[outliers.pixels], outliers.values, outliers.is_code
    )
