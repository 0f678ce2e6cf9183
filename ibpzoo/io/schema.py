"""The saved format: the name that each field of a run has in a file.

Every string here is part of that format, which ``docs/file-format.md`` describes. Fields can be
renamed freely, but no string may change.
"""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.analysis.posterior import labelled
from ibpzoo.data.observations import Axes
from ibpzoo.data.ranges import Ranges, ranges_for
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.align import RunningMeans
from ibpzoo.io.indexes import as_index, from_bytes, to_bytes
from ibpzoo.models.columns.column import Column
from ibpzoo.models.columns.frames import columns_in
from ibpzoo.models.common.discounted import Discounted
from ibpzoo.models.common.value import Named
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.models.likelihoods.opaque import Opaque
from ibpzoo.models.spec import from_saved_spec, to_spec
from ibpzoo.models.supervision.labels import Code, Earlier, Kept, Supervision
from ibpzoo.sampler.draws import Arrays, Draws
from ibpzoo.sampler.run import Run, Sampled, Searching, Setup, Share, Sweeping
from ibpzoo.system.errors import InputError

VERSION = 6


class _Names:
    """For each field of a class, its name in a file."""

    def __init__(self, **names: str) -> None:
        self._names = names

    def pack(self, value: Any) -> dict[str, Any]:
        return {name: getattr(value, field) for field, name in self._names.items()}

    def unpack(self, stored: dict[str, Any]) -> dict[str, Any]:
        return {field: stored[name] for field, name in self._names.items() if name in stored}


# In the attribute "run".
_SETUP = _Names(seed="seed", warmup="warmup", ceiling="ceiling")
_AXES = _Names(shape="shape", dims="dims", kind="kind", one="one")
_SOURCE = _Names(
    set_aside="set_aside", reading="reading", looks_mixed="looks_mixed", anonymous="anonymous"
)

# Groups.
_UNITS = _Names(centre="centre", scale="scale")
_RANGES = _Names(
    least="least",
    greatest="greatest",
    floor="floor",
    ceiling="ceiling",
    low_limit="low_limit",
    high_limit="high_limit",
    regular="regular",
)
_DISCOUNTED = _Names(rows="rows", pixels="pixels", values="values", is_code="is_code")
_STATE = _Names(
    alpha="alpha",
    log_sticks="log_sticks",
    features="features",
    offset="offset",
    z="z",
    r="r",
    statistics="statistics",
    types="types",
    weights="weights",
    amplitudes="amplitudes",
    latent="latent",
    cuts="cuts",
    owners="owners",
    totals="totals",
    rate="rate",
    spreads="spreads",
    temperature="temperature",
    depths="depths",
)
_SEARCH = _Names(costs="costs", failures="failures")
_MEANS = _Names(
    draws="draws",
    since="since",
    features="features",
    codes="codes",
    offset="offset",
    types="types",
    loads="loads",
)
_SUPERVISION = _Names(triplets="triplets", sets="sets", base="base", classes="classes")
_COLUMN = _Names(
    name="name",
    kind="kind",
    levels="levels",
    knots="knots",
    scores="scores",
    shift="shift",
    whole="whole",
)
_EARLIER = _Names(weights="weights", bits="bits", widths="widths", shares="shares", groups="groups")
_KEPT = _Names(rows="rows", x="x")
_CODE = _Names(columns="columns", weights="weights", training="training")


def phase_of(run: Run) -> str:
    """The file's name for the phase that a run is in."""
    if isinstance(run, Searching):
        return "strict" if run.strict else "loose"
    return "sample" if isinstance(run, Sampled) else "settle"


def pack(run: Run) -> tuple[dict[str, str], dict[str, xr.Dataset]]:
    """A run as attributes and groups, without its padding, which depends on the device."""
    run, rows = run.widened(0), run.axes.shape[0]
    supervision, share, states = run.setup.supervision, run.setup.share, run.states
    states = _first(rows, states, "z", "r", "amplitudes", "latent", "owners", "depths")
    details = _SETUP.pack(run.setup) | {
        "phase": phase_of(run),
        "steps": run.steps,
        "sweeps": run.sweeps if isinstance(run, Sweeping) else 0,
        "searched_out": isinstance(run, Sweeping) and run.searched_out,
        "stride": run.draws.stride if isinstance(run, Sampled) else 1,
        **_AXES.pack(run.axes),
        "held_out": supervision and supervision.held_out,
        "class_names": supervision and supervision.names,
        "share": share and (share.part, share.parts, share.rows),
    }
    details |= {name: own for name, own in _SOURCE.pack(run.axes).items() if own}
    plain = {"units": _UNITS.pack(run.units), "state": _STATE.pack(states), "params": states.params}
    if run.setup.undecided:
        details["undecided"] = run.setup.undecided
    if run.setup.ranges is not None:
        plain["ranges"] = _RANGES.pack(run.setup.ranges)
    if run.model._discounted is not None:
        plain["discounted"] = _DISCOUNTED.pack(run.model._discounted)
    if run.axes.indexes:
        plain["indexes"] = {dim: to_bytes(index) for dim, index in run.axes.indexes.items()}
    if isinstance(run, Searching):
        plain["search"] = _SEARCH.pack(run)
    if isinstance(run, Sweeping):
        plain["tally"] = _MEANS.pack(_first(rows, run.running_means, "codes", "loads"))
    if isinstance(run.likelihood, Mixed) and (frame := run.axes.table) is not None:
        details["columns"] = [_COLUMN.pack(column) for column in run.likelihood.table]
        frame = frame.iloc[:, sorted(columns_in(frame, run.likelihood.table))]  # none set aside
        parts = [frame.columns, *(frame.iloc[:, j] for j in range(frame.shape[1]))]
        plain["table"] = {
            f"part_{j}": to_bytes(as_index(a) if j else a) for j, a in enumerate(parts)
        }
    if share and share.overlaps is not None:
        plain["share"] = {"overlaps": share.overlaps}
    if supervision:
        plain["supervision"] = _SUPERVISION.pack(supervision)
        if supervision.code:
            plain |= {"code": _CODE.pack(supervision.code), "encoder": supervision.code.encoder}
        if supervision.by_distance:
            details["by_distance"] = supervision.by_distance
        if supervision.kept:
            plain["kept"] = _KEPT.pack(supervision.kept)
        if earlier := supervision.earlier:
            plain["earlier"], details["updates"] = _EARLIER.pack(earlier), len(earlier.encoders)
            plain |= {f"encoder_{i}": own for i, own in enumerate(earlier.encoders)}
            plain["stored"] = {f"codes_{i}": own for i, own in enumerate(earlier.stored)}
    if basis := getattr(run.model, "basis", None):
        plain["basis"] = dict(basis)
    groups = {name: _group(arrays) for name, arrays in plain.items()}
    if isinstance(run, Sampled):
        lead = "chain", "draw"
        groups["draws"] = labelled(run.model, run.axes, run.draws.kept(), lead)
        for name, arrays in ("trace", run.draws.trace), ("acceptance", run.draws.acceptance):
            groups[name] = xr.Dataset({own: (lead, a) for own, a in arrays.items()})
    return {
        "model": json.dumps(to_spec(run.model, allow_code=True)),
        "run": json.dumps(details),
    }, groups


def unpack(tree: xr.DataTree, version: int, finished: bool, code: Any = None) -> Run:
    """The inverse of ``pack``, for any version. A ``finished`` run may lack no group.

    ``code`` is a model that has any likelihood or prior of the user's own.
    """

    def arrays(group: str) -> dict[str, Any]:
        return {str(name): a.values for name, a in tree[group].data_vars.items()}

    def has(group: str) -> bool:
        return group in tree.children

    details = json.loads(tree.attrs["run"])
    model = from_saved_spec(json.loads(tree.attrs["model"]), code)
    model = model.settled()  # before version 6, a choice that was not set was not written
    if has("discounted"):
        discounted = Discounted(**_DISCOUNTED.unpack(arrays("discounted")))
        model = dataclasses.replace(model, _discounted=discounted)
    coords = {
        str(dim): a.values.astype(str) if a.dtype == object else a.values
        for dim, a in tree["data"].coords.items()
    }
    state, means = arrays("state"), arrays("tally") if finished or has("tally") else {}
    if version == 1:  # there were no types, and the form that the data came in was not kept
        state["types"] = np.zeros(state["log_sticks"].shape, np.int32)
        means["types"] = means["draws"][..., None]
        details |= {"kind": "DataArray" if coords else "array", "one": 1}
    details |= {"shape": tuple(details["shape"]), "dims": tuple(details["dims"])}
    indexes = {d: from_bytes(a) for d, a in arrays("indexes").items()} if has("indexes") else {}
    if hasattr(model, "basis"):
        model = dataclasses.replace(model, _basis=Named(arrays("basis").items()))
    axes, units = (
        Axes(coords=coords, indexes=indexes, **_AXES.unpack(details), **_SOURCE.unpack(details)),
        Units(**_UNITS.unpack(arrays("units"))),
    )
    if isinstance(model.likelihood, Opaque):
        model = dataclasses.replace(
            model, likelihood=model.likelihood.with_units(units, axes.shape[1:])
        )
    if isinstance(model.likelihood, Mixed):
        table = [Column(**_COLUMN.unpack(own)) for own in details["columns"]]
        table = [
            c._replace(levels=(*c.levels,), knots=(*c.knots,), scores=(*c.scores,)) for c in table
        ]
        model = dataclasses.replace(model, likelihood=model.likelihood.with_table(tuple(table)))
        stored = arrays("table")
        names, *columns = (from_bytes(stored[f"part_{j}"]) for j in range(len(stored)))
        frame = pd.concat([pd.Series(own, dtype=own.dtype) for own in columns], axis=1)
        frame = frame if axes.anonymous else frame.set_axis(axes.index(axes.dims[0]))
        axes = axes._replace(table=frame.set_axis(names, axis=1))
    setup = Setup(model, axes, units, **_SETUP.unpack(details))
    setup = setup._replace(undecided=tuple(details.get("undecided", ())))
    if has("ranges"):
        setup = setup._replace(ranges=Ranges(**_RANGES.unpack(arrays("ranges"))))
    elif "X" in tree["data"]:  # before version 6 they were not stored
        setup = setup._replace(ranges=ranges_for(model, tree["data"].dataset["X"].values))
    if model.couples_rows:
        fixed = None
        if finished or has("code"):
            fixed = Code(arrays("encoder"), **_CODE.unpack(arrays("code")))
        given = _SUPERVISION.unpack(arrays("supervision"))
        given["by_distance"] = details.get("by_distance", 0)
        if has("kept"):
            given["kept"] = Kept(**_KEPT.unpack(arrays("kept")))
        if each := range(details.get("updates", 0)):
            given["earlier"] = Earlier(
                encoders=tuple(arrays(f"encoder_{i}") for i in each),
                stored=tuple(arrays("stored")[f"codes_{i}"] for i in each),
                **_EARLIER.unpack(arrays("earlier")),
            )
        names, held_out = tuple(details.get("class_names", ())), details["held_out"]
        setup = setup._replace(
            supervision=Supervision(**given, names=names, held_out=held_out, code=fixed)
        )
    if details.get("share"):
        overlaps = arrays("share")["overlaps"] if finished or has("draws") else None
        setup = setup._replace(share=Share(*details["share"])._replace(overlaps=overlaps))

    states = State(**_STATE.unpack(state), params=arrays("params"))
    expected = len(states.alpha), model.max_features, axes.shape[0]
    shapes = [expected, (*expected[:2], 1)] if states.owners is None else [states.owners.shape]
    if states.z.shape != expected or states.r.shape not in shapes:
        raise InputError("The state is not that of this model and data.")
    common = setup, states, details["steps"], 0
    if details["phase"] in ("loose", "strict"):
        search = _SEARCH.unpack(arrays("search"))
        return Searching(*common, **search, strict=details["phase"] == "strict")
    run = Sweeping(
        *common, details["sweeps"], details["searched_out"], RunningMeans(**_MEANS.unpack(means))
    )
    if not (finished or has("draws")):
        return run
    acceptance = arrays("acceptance") if has("acceptance") else {}
    return run.with_draws(Draws(arrays("trace"), (arrays("draws"),), acceptance, details["stride"]))


def _first(rows: int, value: Any, *names: str) -> Any:
    """The value, with only the first rows of these fields."""
    own = {name: getattr(value, name) for name in names}
    return value._replace(**{k: np.asarray(a)[..., :rows] for k, a in own.items() if a is not None})


def _group(arrays: Arrays) -> xr.Dataset:
    """Arrays whose dimensions need no names."""
    return xr.Dataset(
        {
            name: ([f"{name}_{axis}" for axis in range(a.ndim)], np.asarray(a))
            for name, a in arrays.items()
            if a is not None
        }
    )
