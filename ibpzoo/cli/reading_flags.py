"""From the command's flags, and what a fit remembers, to a request to read a file."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from typing import Any

from ibpzoo.data.observations import Axes, labels_of
from ibpzoo.io.reading.request import REMEMBERED, Layout, Request
from ibpzoo.models.model import Model


def request_for(model: Model, options: Namespace) -> Request:
    """How to read the data for a new fit. Text is set aside only if the model cannot take it."""
    flags: dict[str, Any] = {"categories": model.takes_text} | _given(options)
    return Request(options.data, command=True, **flags)


def request_like(axes: Axes, options: Namespace) -> Request:
    """How to read new rows for a fit: as its own file was read, unless a flag says otherwise.

    ``axes`` are those of the fit's training data, which record how its file was read.
    """
    columns: Any = axes.coords.get(axes.dims[1], ()) if len(axes.dims) == 2 else ()
    flags = _given(options)
    earlier = _with_tuples(axes.reading)
    inherited = {
        name: earlier[name] for name in REMEMBERED if name in earlier.keys() - flags.keys()
    }
    usual: dict[str, Any] = {"layout": Layout(**_with_tuples(earlier.get("layout", {})))}
    if axes.table is not None:
        columns = labels_of(axes.table.columns)
    if axes.table is None or "layout" not in earlier:
        usual["categories"] = axes.table is not None
    return Request(
        options.data,
        command=True,
        known=tuple(map(str, columns)),
        inherited=tuple(inherited),
        **(usual | inherited | flags),
    )


def _given(options: Namespace) -> dict[str, Any]:
    """The flags about reading a file that the user wrote, as keywords for a ``Request``."""
    names = {field.name for field in dataclasses.fields(Request)} - {"command"}
    flags = {name: value for name, value in vars(options).items() if value is not None}
    return _with_tuples({name: flags[name] for name in names & flags.keys()})


def _with_tuples(options: Any) -> dict[str, Any]:
    """A copy of a mapping of options, with each list among its values made a tuple."""
    return {
        name: tuple(value) if isinstance(value, list) else value for name, value in options.items()
    }
