"""What ``fit`` decides from the data before its search: the columns, the ink and the outliers."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from jax.sharding import Mesh

from ibpzoo.data import polarity
from ibpzoo.data.observations import Axes, observe
from ibpzoo.data.screening import screen
from ibpzoo.data.tables import observe_table
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.models.columns import frames
from ibpzoo.models.columns.column import spans
from ibpzoo.models.common.discounted import Discounted
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.models.likelihoods.noisy_or import NoisyOr
from ibpzoo.models.model import Model
from ibpzoo.models.transforming import Transforming
from ibpzoo.sampler.sharding import pooled_moments

FEW_ROWS = 64
"""With up to this many rows, features that grow or turn by odd angles are anchored by default."""


class Prepared(NamedTuple):
    """Checked data, and the model for it.

    Attributes:
        asked: the model as the user gave it, but with a mixed table's columns.
        model: the same with a likelihood, and with the choices that the data has settled.
        values, axes: the data, as from ``observe``.
        notes: what to warn of.
    """

    asked: Model
    model: Model
    values: Any
    axes: Axes
    notes: list[str]


def prepared(model: Model, X: Any, mesh: Mesh | None, screens: bool = True) -> Prepared:
    """Take in a fit's data. Without ``screens``, no cell is discounted, whatever the model."""
    if model.takes_as_mixed(X, mesh):
        return _prepared_table(model, X, mesh, screens)
    asked, notes = model, []
    values, axes = observe(X, model.likelihood, model.reserved_names, borrow=not model.copies_data)
    item = axes.shape[1:]
    if model.likelihood is None:
        moments = pooled_moments(mesh, model.pooled(values), axes)
        model = dataclasses.replace(model, likelihood=model.likelihood_for(moments))
    if isinstance(model.likelihood, NoisyOr) and model.likelihood.ink is None:
        overall, margin = polarity.shares_of_ones(values, mesh)
        dark = polarity.is_dark_on_white(item, overall, margin)
        likelihood = dataclasses.replace(model.likelihood, ink=int(not dark))
        model = dataclasses.replace(model, likelihood=likelihood)
        notes += [polarity.note(overall, dark)] * (overall > 0.5)
    is_open = isinstance(model, Transforming) and model.anchored is None
    if is_open and gathered(mesh, axes.shape[0]).sum() <= FEW_ROWS:
        model = cast(Transforming, model).anchored_if_needed(item)
    resists = screens and model.resists_outliers
    discounted = screen(values, model.layout(item).by_column) if resists else None
    return Prepared(asked, dataclasses.replace(model, _discounted=discounted), values, axes, notes)


def _prepared_table(model: Model, X: Any, mesh: Mesh | None, screens: bool) -> Prepared:
    """A code would become a level, and a wild cell a knot, so they are found before the kinds."""
    frame = frames.as_frame(X)
    model = dataclasses.replace(model, likelihood=model.likelihood or Mixed())
    resists = screens and model.resists_outliers
    cells = _outliers_of_table(frame, cast(Mixed, model.likelihood)) if resists else Discounted.of()
    clean = frame.copy(deep=False)
    for place in np.unique(cells.pixels).tolist():
        outlying = np.isin(np.arange(len(frame)), cells.rows[cells.pixels == place])
        clean.isetitem(place, frame.iloc[:, place].mask(outlying))
    model, aside = model.for_table(clean, mesh)
    table = cast(Mixed, model.likelihood).table
    values, axes = observe_table(X, table, aside, clean)

    pixel_of = np.full(frame.shape[1], -1)
    pixel_of[frames.columns_in(frame, table)] = [span.start for _, span in spans(table)]
    cells = Discounted.of(cells.rows, pixel_of[cells.pixels], cells.values, cells.is_code)
    discounted = cells.only(cells.pixels >= 0) if resists else None
    notes = [f"From X, {note}. To keep it, give its kind in Mixed(columns=...)." for note in aside]
    return Prepared(model, dataclasses.replace(model, _discounted=discounted), values, axes, notes)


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
    found = screen(np.column_stack([*numbers.values()]), by_column=True)
    return Discounted.of(
        found.rows, np.array([*numbers])[found.pixels], found.values, found.is_code
    )
