"""From a user's table of covariates to a design matrix of numbers, or to a clear error."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax.sharding import Mesh

from ibpzoo.inference.runtime.devices import gathered_json
from ibpzoo.models.columns import frames
from ibpzoo.models.columns.extremes import Tally, codes
from ibpzoo.models.columns.orders import natural_order
from ibpzoo.system.errors import InputError

MOST_TERMS = 100
"""The most columns that the design matrix may have.

A data column's slopes are drawn together, at a cost that grows with the square of their number.
"""

FEW_LEVELS = 6
"""Text with more different numbers than this, and fewer words, is numbers gone wrong."""

Levels = Mapping[str, list[str] | None]
"""For each covariate by name: its levels, of which the first is the reference, or None if it is a
number."""


def as_table(given: Any, rows: int, levels: Levels | None = None) -> pd.DataFrame:
    """Covariates as a DataFrame with text for names, checked to have ``rows`` complete rows.

    Args:
        given: a DataFrame, a Series, a dictionary of columns, or an array with one or two axes.
        rows: how many rows the data has.
        levels: an existing fit's covariates and their levels, or None for a new fit. The fit's
            covariates are picked out by name, or from a plain array by position.
    """
    if isinstance(given, jax.core.Tracer):
        raise InputError("covariates cannot be traced by JAX. Give them as a table or NumPy array.")
    if isinstance(given, str) or (isinstance(given, list) and len(given) != rows):
        raise InputError(
            f"covariates must hold a value for each of the {rows:,} rows, and not columns' names. "
            "Give columns, as in fit(model, table.drop(columns=names), covariates=table[names])."
        )
    given = given.to_pandas() if isinstance(given, xr.DataArray) and given.ndim < 3 else given
    is_named = isinstance(given, pd.DataFrame | Mapping) or getattr(given, "name", None) is not None
    if not is_named and np.ndim(given) not in (1, 2):
        raise InputError(
            f"covariates have shape {np.shape(given)}. Give a table, with a column for each."
        )
    table = pd.DataFrame(np.asarray(given) if isinstance(given, jax.Array) else given)
    table = table.infer_objects().rename(columns=str)
    if len(table) != rows or not table.shape[1]:
        raise InputError(
            f"covariates have shape {table.shape}, but the data has {rows:,} rows. Give a row for "
            "each of those, and a column for each covariate."
        )
    if table.columns.has_duplicates:
        name = table.columns[table.columns.duplicated()][0]
        raise InputError(f"Two covariates are named {name!r}. Rename one.")
    if levels is not None:
        if not is_named and table.shape[1] == len(levels):
            table = table.set_axis([*levels], axis=1)
        if absent := [name for name in levels if name not in table]:
            raise InputError(f"covariates lack {absent[0]!r}. Give the fit's own: {[*levels]}.")
        table = table[[*levels]]
    for name, cells in table.items():
        is_unknown = frames.is_missing(cells) | cells.isin([np.inf, -np.inf]).to_numpy()
        if is_unknown.any():
            raise InputError(
                f"The covariate {name!r} has no value in row {table.index[is_unknown.argmax()]}, "
                f"and lacks {is_unknown.sum():,} in all. Covariates must be known: fill them in, "
                "leave those rows out, or keep that column in the data, which may have gaps."
            )
    return table


def levels_in(table: pd.DataFrame, mesh: Mesh | None) -> dict[str, list[str] | None]:
    """Each covariate's levels by its name, or None for a number, pooled over all processes.

    Text, truth values and categories have levels. It raises an InputError if the processes differ
    in their covariates, or if the design would have more than ``MOST_TERMS`` columns.

    Args:
        table: this process's rows of the covariates.
        mesh: the devices over whose processes the levels are pooled, or None for this one alone.
    """
    local_levels = {str(name): _own_levels(str(name), cells) for name, cells in table.items()}
    tables = gathered_json(mesh, local_levels)
    forms = {
        tuple((name, not categories) for name, categories in other.items()) for other in tables
    }
    if len(forms) > 1:
        raise InputError("The processes differ in their covariates. Give each the same columns.")
    levels = {
        name: categories and [*dict.fromkeys(level for other in tables for level in other[name])]
        for name, categories in local_levels.items()
    }
    if (count := len(term_names(levels))) > MOST_TERMS:
        widest = max(levels, key=lambda name: len(levels[name] or ()))
        cause = f"{widest!r} has {len(levels[widest] or ()):,} levels. " * bool(levels[widest])
        raise InputError(
            f"These covariates need {count:,} slopes a column, and the most is {MOST_TERMS}. "
            f"{cause}Leave some out, or merge rare levels."
        )
    return levels


def term_names(levels: Levels) -> list[str]:
    """The names of the design matrix's columns, for covariates with these levels.

    A numeric covariate has its own name. Any other has ``name=level`` for each level but the first,
    which is the reference.
    """
    return [
        term
        for name, categories in levels.items()
        for term in (
            [name] if categories is None else [f"{name}={level}" for level in categories[1:]]
        )
    ]


def design_of(table: pd.DataFrame, levels: Levels) -> np.ndarray:
    """The design matrix of a table of covariates, (rows, terms).

    A numeric covariate is kept as it is. Any other has a 0/1 column for each of its ``levels`` but
    the first, which is the reference.
    """
    columns = []
    for name, categories in levels.items():
        cells = table[name]
        if categories is None:
            if (numbers := frames.numbers_in(cells)) is None:
                raise InputError(f"The covariate {name!r} must hold numbers, as it did in the fit.")
            columns.append(numbers[:, None])
            continue
        codes, values = pd.factorize(cells)
        places = np.array([_place_of(name, value, categories) for value in values])
        columns.append(places[codes, None] == np.arange(1, len(categories)))
    return np.hstack(columns).astype(float)


def _own_levels(name: str, cells: pd.Series) -> list[str] | None:
    """The levels in this process's ``cells`` of the covariate ``name``, or None for numbers.

    They are in the order of a categorical's categories, or else in the words' natural or
    alphabetical order. Dates, durations, complex numbers, missing-value codes and a stray word
    among numbers raise an InputError.
    """
    kind = pd.api.types.infer_dtype(cells)
    if kind.startswith(("date", "time", "period", "complex")):
        raise InputError(
            f"The covariate {name!r} holds values of the kind {kind}. Give numbers, such as "
            "days since the start, or categories."
        )
    if (numbers := frames.numbers_in(cells)) is not None:
        if len(missing_codes := codes(Tally.of(numbers))):
            raise InputError(
                f"The covariate {name!r} holds {missing_codes[0]:g}, which looks like a code for a "
                "missing value. Covariates must be known: fill it in, or leave those rows out. If "
                "it is a real value, give that covariate in other units."
            )
        return None
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return [*map(str, cells.cat.remove_unused_categories().cat.categories)]
    words = sorted({*map(str, cells.unique())})
    strays = [word for word in words if isinstance(frames.level_of(word), str)]
    if strays and len(words) - len(strays) > max(FEW_LEVELS, len(strays)):
        raise InputError(
            f"The covariate {name!r} holds numbers, but also {strays[0]!r}. Write a number there, "
            "or leave those rows out. If they are all labels, make the column a category."
        )
    return (len(words) <= MOST_TERMS and natural_order(words)) or words


def _place_of(name: str, value: Any, levels: list[str]) -> int:
    """The index of ``value`` among the levels of the covariate ``name``.

    A number matches however it is spelled. A value that is no level raises an InputError.
    """
    if str(value) in levels:
        return levels.index(str(value))
    meanings = [frames.level_of({"False": 0, "True": 1}.get(level, level)) for level in levels]
    if meanings.count(frames.level_of(value)) == 1:
        return meanings.index(frames.level_of(value))
    raise InputError(
        f"The covariate {name!r} holds {value!r}, which no training row had, so its effect is "
        f"unknown. Use one of its levels: {levels}."
    )
