"""The fit of a user's NumPyro function as one netCDF file, and its checkpoint. It holds no code."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.data.observations import is_large
from ibpzoo.inference.general.curvature import Curvature
from ibpzoo.inference.general.sweep import Chain, Record
from ibpzoo.io import storage
from ibpzoo.io.indexes import as_index, from_bytes, to_bytes
from ibpzoo.io.schedule import AFRESH, Schedule, tried
from ibpzoo.programs.chains import Chains, Searching
from ibpzoo.programs.fitted import Fitted
from ibpzoo.programs.labels import Labels
from ibpzoo.programs.outline import Outline
from ibpzoo.system.errors import InputError
from ibpzoo.system.files import PathLike, discard_leftovers, writable

_COUNTERS = "seed", "warmup", "finished", "sweeps", "stride"
"""The fields of ``Chains`` that are plain values."""

_DATA = ""
"""The name under which X is kept among the keyword arguments, none of which can have it."""


def write(path: PathLike, fitted: Fitted, results: xr.Dataset | None) -> None:
    """Save a fit with its ``results``, or with None a checkpoint.

    An argument is left out unless it is a plain value, a table, or an array of numbers or text.
    """
    chains, states = fitted.chains, fitted.chains.states
    arguments = {_DATA: fitted.X, **fitted.kwargs}
    tables = {name: value for name, value in arguments.items() if isinstance(value, pd.DataFrame)}
    groups = {
        "state": {name: getattr(states, name) for name in ("z", "breaks", "step_size", "tied")},
        "values": states.values,
        **{f"curvature_{name}": means for name, means in states.curvature._asdict().items()},
        **({"draws": chains.draws.sites, "trace": chains.draws.stats} if chains.draws else {}),
        "data": {name: value for name, value in arguments.items() if _is_storable(value)},
        "indexes": {
            dim: to_bytes(index)
            for dim, index in fitted.labels._asdict().items()
            if index is not None
        },
    }
    for i, table in enumerate(tables.values()):
        parts = table.columns, table.index, *(as_index(cells) for _, cells in table.items())
        groups[f"table_{i}"] = {str(j): to_bytes(part) for j, part in enumerate(parts)}
    header = {
        "program": fitted.outline._asdict(),
        "run": {name: getattr(chains, name) for name in _COUNTERS},
        "settings": {name: value for name, value in fitted.kwargs.items() if _is_plain(value)},
        "tables": list(tables),
        "checks": fitted.checks,
    }
    attributes = {name: json.dumps(value) for name, value in header.items()}
    datasets = {name: _dataset(arrays) for name, arrays in groups.items()}
    if results is not None:
        datasets["results"] = results
    storage.write_groups(
        path, attributes | {"data_sha256": fitted.digest}, datasets, results is None
    )


def restore(tree: xr.DataTree) -> Fitted:
    """Rebuild a fit from the loaded groups of a file that ``write`` made."""
    names = "program", "run", "settings", "tables", "checks"
    outline, counters, settings, tables, checks = (json.loads(tree.attrs[name]) for name in names)
    groups = {name: _arrays(node) for name, node in tree.children.items() if name != "results"}
    curvature = Curvature(*(groups[f"curvature_{name}"] for name in Curvature._fields))
    states = Chain(values=groups["values"], curvature=curvature, **groups["state"])
    draws = Record(groups["draws"], groups["trace"]) if "draws" in groups else None
    arguments = settings | groups["data"]
    for i, name in enumerate(tables):
        columns, index, *cells = map(from_bytes, groups[f"table_{i}"].values())
        table = pd.DataFrame(dict(enumerate(cells)))
        arguments[name] = table.set_axis(index).set_axis(columns, axis=1)
    return Fitted(
        Outline.from_plain(outline),
        Chains(states=states, draws=draws, **counters),
        Labels(**{dim: from_bytes(content) for dim, content in groups["indexes"].items()}),
        arguments.pop(_DATA, None),
        arguments,
        tree.attrs["data_sha256"],
        checks,
    )


class ProgramCheckpoint:
    """A file that the fit of a function keeps up to date from the end of its search.

    Args:
        path: the file. Any run that is saved there is loaded.
    """

    def __init__(self, path: PathLike) -> None:
        self._name = path
        self._path = writable(path)
        self._schedule = Schedule()
        self._saved: Fitted | None = None
        self._rest: dict[str, Any] = {}
        if self._path.exists() and self._path.stat().st_size:
            self._saved = storage.read_with(path, lambda tree, _: _as_checkpoint(tree))
            if self._saved is None:
                raise InputError(
                    f"{path} is not the checkpoint of a NumPyro function. Name another file."
                )
        discard_leftovers(self._path)

    def resume(
        self, rest: dict[str, Any], draws: int | None, **settings: int | None
    ) -> Chains | None:
        """The saved chains, or None if there are none. Those of another call are refused.

        Args:
            rest: this call's fields of ``Fitted``, but for the chains.
            draws: how many draws the call wants, if it says.
            settings: its ``seed``, ``chains`` and ``warmup``. None agrees with anything.
        """
        self._rest = rest
        if self._saved is None:
            return None
        chains = self._saved.chains
        saved = {"seed": chains.seed, "chains": chains.count, "warmup": chains.warmup}
        causes = ["other data"] * (self._saved.digest != rest["digest"])
        causes += ["another model"] * (not self._saved.outline.is_like(rest["outline"]))
        causes += [
            f"{name}={saved[name]}" for name in saved if settings[name] not in (None, saved[name])
        ]
        causes += [f"{chains.made:,} draws already"] * (draws is not None and chains.made > draws)
        if causes:
            raise InputError(
                f"The checkpoint {self._name} is from a fit with {causes[0]}. To carry on, make "
                f"the same call as then. {AFRESH}"
            )
        return chains

    def offer(self, run: Chains | Searching) -> None:
        """Save the run, if the next save is due."""
        if self._schedule.is_due():
            self.save(run)

    def save(self, run: Chains | Searching) -> None:
        """Save the run, unless it is still searching. If writing fails it only warns."""
        if isinstance(run, Chains):
            with self._schedule.saving():
                tried(lambda: write(self._path, Fitted(chains=run, **self._rest), None))


def _as_checkpoint(tree: xr.DataTree) -> Fitted | None:
    """The run in a loaded file, or None if that is not the checkpoint of a function's fit."""
    return (
        restore(tree)
        if storage.is_of_function(tree) and tree.attrs["format"] == storage.CHECKPOINT
        else None
    )


def _is_storable(value: Any) -> bool:
    """Whether a value is an array of numbers or text that is not too large to be saved."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufU" and not is_large(value)


def _is_plain(value: Any) -> bool:
    """Whether JSON gives a value back as it was."""
    return type(value) in (bool, int, float, str, type(None))


def _dataset(arrays: dict[str, Any]) -> xr.Dataset:
    """Named arrays as a group. They are numbered, as netCDF does not allow every name."""
    variables = {
        f"array_{i}": ([f"axis_{i}_{axis}" for axis in range(np.ndim(array))], array)
        for i, array in enumerate(arrays.values())
    }
    return xr.Dataset(variables, attrs={"names": json.dumps(list(arrays))})


def _arrays(group: xr.DataTree) -> dict[str, Any]:
    """The named arrays that ``_dataset`` put in a group."""
    names = json.loads(group.attrs["names"])
    arrays = (group.dataset[f"array_{i}"].values for i in range(len(names)))
    return {
        name: a.astype(str) if a.dtype == object else a
        for name, a in zip(names, arrays, strict=True)
    }
