"""The columns of a user's table that are covariates, and not data."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ibpzoo.data.observations import listed
from ibpzoo.io.reading.formats import load
from ibpzoo.io.reading.request import Layout, Reading, Request, Unreadable
from ibpzoo.models.model import Model
from ibpzoo.models.parts.covariates import Covariates


def covariate_names(model: Model) -> list[str]:
    """The names of the covariates that a fit's model has, if it has any."""
    return [name for part in model.parts if isinstance(part, Covariates) for name in part.levels]


def load_with_covariates(ask: Request, names: Sequence[str]) -> tuple[Reading, pd.DataFrame | None]:
    """Read a data file, and take the columns that are covariates out of its data.

    Args:
        ask: which file to read, and how.
        names: the covariates as the command takes them: each a column's name, or its number from 1.

    Returns:
        The reading without those columns, and a table of them, or None if none is named.
    """
    if not names:
        return load(ask), None
    whole = _with_every_column(ask, names)
    if whole.source is None:
        raise Unreadable(
            f"Covariates must be columns of a table, such as a CSV file, and {ask.path} was not "
            "read as one. Put them beside the data, with a row for each item."
        )
    header = whole.source.table.names
    places = [*dict.fromkeys(ask.find("covariates", name, header) for name in names)]
    if unread := [j for j in places if j not in whole.source.columns]:
        column = whole.source.table.column(ask, unread[0])
        raise Unreadable(
            f"Column {column} of {ask.path} is dropped or holds labels, so it is no covariate."
        )
    labels = [header[j] or str(j + 1) for j in places]
    covariates = pd.DataFrame(whole.data).iloc[:, np.searchsorted(whole.source.columns, places)]
    decimal = "," if "decimal commas" in whole.notes else ask.decimal
    reading = load(dataclasses.replace(ask, drop=(*ask.drop, *places), decimal=decimal))
    notes = [*reading.notes, f"as covariates: {listed([*map(repr, labels)])}"]
    return reading._replace(notes=notes), covariates.set_axis(labels, axis=1)


def _with_every_column(ask: Request, names: Sequence[str]) -> Reading:
    """The table with the named columns in it, and with nothing thresholded or reshaped."""
    whole = dataclasses.replace(
        ask,
        threshold=None,
        shape=None,
        invert=False,
        categories=True,
        keep=(*ask.keep, *names),
        known=(*ask.known, *names) if ask.known else (),
        layout=Layout(),
    )
    try:
        return load(whole)
    except Unreadable as error:  # the user gave these names to another flag
        if ask.keep or not str(error).startswith(f"{ask.path} has no column "):
            raise
        raise Unreadable(str(error).replace(ask.flag("keep"), ask.flag("covariates"))) from error
