"""From what the data is to the pilots that suit it."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from ibpzoo.choosing import densities, series
from ibpzoo.choosing.choice import Choice
from ibpzoo.choosing.images import for_moving
from ibpzoo.choosing.tables import Sample, for_mixed, for_numbers, kinds_in
from ibpzoo.data.observations import is_sparse, observe
from ibpzoo.models.columns import frames
from ibpzoo.models.parts.covariates import Covariates
from ibpzoo.models.transformed_ibp import TransformedIBP

LEAST_PIXELS = 16
"""A row with fewer values has no room for parts to move in."""

_RECORDING = Choice(TransformedIBP(repeats=True), "the data is a recording, in which events recur")


def choose(X: Any, covariates: Any = None, rows_are_items: bool = False) -> Choice:
    """Choose an unsupervised model for the user's data, or raise the error that a fit would.

    Args:
        X, covariates: as the user gave them to ``fit``.
        rows_are_items: whether X's rows must be independent items, and never a recording's samples.
    """
    may_move = covariates is None and not is_sparse(X)
    if may_move and not rows_are_items and series.is_one_recording(X):
        return _RECORDING
    if frames.has_text(X):
        return _for_text(X, _design(covariates, len(X)))
    values = observe(X, None, borrow=True)[0]
    if may_move and (choice := _for_items(X, values)):
        return choice
    return for_numbers(Sample.of(values, _design(covariates, values.shape[0])))


def _for_items(X: Any, values: np.ndarray) -> Choice | None:
    """Choose for rows whose parts move, or return None. ``values`` is the checked X."""
    if series.has_named_columns(X) or values[0].size < LEAST_PIXELS:
        return None
    if series.has_time_axis(X) or series.are_few_recordings(values):
        return _RECORDING
    # In a table of counts or answers, neighbouring columns may be alike without being a signal.
    if values.ndim == 2 and kinds_in(values) == (False, True) and values.shape[1] < 256:
        return None
    choice = for_moving(values)
    is_long = values.ndim == 2 and values.shape[1] >= series.LEAST_SAMPLES
    return _RECORDING if choice and choice.model.repeats and is_long else choice


def _for_text(table: pd.DataFrame, design: np.ndarray | None) -> Choice:
    """Choose for a table with text, by the columns whose values have an order."""
    columns = [_in_order(table.iloc[:, place]) for place in range(table.shape[1])]
    values = np.column_stack([np.zeros(len(table)), *columns])
    sample = Sample.of(np.where(np.isfinite(values), values, np.nan), design)
    kinds = "the table has columns of text"
    if sample.is_tiny or (sample := sample.screened()).is_tiny:
        return for_mixed(None, kinds)
    return for_mixed(densities.as_ranks(sample.x, sample.design)[1], kinds)


def _in_order(column: pd.Series) -> np.ndarray:
    """A column as numbers if it has an order or only two values, and otherwise as NaN."""
    if (numbers := frames.numbers_in(column)) is not None:
        return numbers
    if not getattr(column.dtype, "ordered", False):
        column = column.astype(str).where(column.notna()).astype("category")
    codes = column.cat.codes.to_numpy(float)
    return np.where((codes >= 0) & (column.cat.ordered or codes.max() < 2), codes, np.nan)


def _design(covariates: Any, rows: int) -> np.ndarray | None:
    """The user's covariates as (rows, terms) of numbers, or None if there are none."""
    return None if covariates is None else Covariates.of(covariates, rows).encoded(covariates, rows)
