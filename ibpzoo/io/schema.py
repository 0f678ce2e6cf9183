"""The saved format: the name that each field of a run has in a file.

Every string here is part of that format, which ``docs/file-format.md`` describes. The fields of a
chain's state, of its search's counters, of a table's traits and of a model's optional parts are
saved under their own names, so those are part of it too. ``migrations`` updates older files.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ibpzoo.analysis.posterior import labelled
from ibpzoo.data.observations import Axes
from ibpzoo.data.ranges import Ranges
from ibpzoo.engines import engine_for
from ibpzoo.inference.core.align import RunningMeans
from ibpzoo.inference.data.padding import widened
from ibpzoo.inference.interfaces.state import arrays_of
from ibpzoo.inference.numerics.axes import map_axis
from ibpzoo.io import migrations
from ibpzoo.io.indexes import as_index, from_bytes, to_bytes
from ibpzoo.io.migrations import Groups
from ibpzoo.models.columns.column import Column
from ibpzoo.models.columns.frames import columns_in
from ibpzoo.models.common.autoregression import Autoregression
from ibpzoo.models.common.discounted import Discounted
from ibpzoo.models.common.value import Named
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.model import Model
from ibpzoo.models.parts.part import part_types
from ibpzoo.models.spec import from_saved_spec, to_spec
from ibpzoo.models.supervision.labels import Code, Earlier, Kept, Supervision
from ibpzoo.sampler.draws import Arrays, Draws
from ibpzoo.sampler.run import (
    Chosen,
    Run,
    Sampled,
    Searching,
    SettledTraits,
    Setup,
    Share,
    Sweeping,
)

VERSION = 9
"""The version of the file format that this release writes, and the newest that it reads."""

_UNSAVED = ("cell_weights",)
"""Variables that each sweep draws before it uses them."""


class _Names:
    """A map from the fields of a class to their names in a saved file, given as field="name"."""

    def __init__(self, **names: str) -> None:
        self._names = names

    def pack(self, value: Any) -> dict[str, Any]:
        """The mapped fields of an object, keyed by their names in a saved file."""
        return {name: getattr(value, field) for field, name in self._names.items()}

    def unpack(self, stored: dict[str, Any]) -> dict[str, Any]:
        """The mapped values that ``stored`` has, keyed by field name, to pass to a constructor."""
        return {field: stored[name] for field, name in self._names.items() if name in stored}


# In the attribute "run".
_SETUP = _Names(seed="seed", warmup="warmup", ceiling="ceiling")
_CHOSEN = _Names(model="model", flags="flags", reason="reason")
_AXES = _Names(shape="shape", dims="dims", kind="kind", one="one")
_SOURCE = _Names(
    set_aside="set_aside",
    reading="reading",
    anonymous="anonymous",
    samples="samples",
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
_AUTOREGRESSION = _Names(coefficients="coefficients", errors="errors")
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
    role="role",
)
_EARLIER = _Names(weights="weights", bits="bits", widths="widths", shares="shares", groups="groups")
_KEPT = _Names(rows="rows", x="x")
_CODE = _Names(columns="columns", weights="weights", training="training")


def phase_of(run: Run) -> str:
    """The name that a saved file gives to the phase that a run is in.

    It is "loose" or "strict" in the search, "settle" in the burn-in, and then "sample".
    """
    if isinstance(run, Searching):
        return "strict" if run.strict else "loose"
    return "sample" if isinstance(run, Sampled) else "settle"


def pack(run: Run) -> tuple[dict[str, str], dict[str, xr.Dataset]]:
    """Convert a run to what a netCDF file holds, without its padding, which depends on the device.

    Returns:
        The attributes "model" and "run", as JSON text, and the groups of arrays by name.
    """
    run = run.widened(0)
    supervision = run.setup.supervision
    share = run.setup.share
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
    details |= {name: value for name, value in _SOURCE.pack(run.axes).items() if value}
    if run.setup.undecided:
        details["undecided"] = run.setup.undecided
    if run.setup.chosen:
        details["chosen"] = _CHOSEN.pack(run.setup.chosen)
    if run.setup.inputs_digest:
        details["inputs_sha256"] = run.setup.inputs_digest

    plain = {"units": _UNITS.pack(run.units), **_pack_chains(run)}
    if run.setup.ranges is not None:
        plain["ranges"] = _RANGES.pack(run.setup.ranges)
    if run.setup.traits:
        plain["traits"] = run.setup.traits._asdict()
    if run.axes.indexes:
        plain["indexes"] = {dim: to_bytes(index) for dim, index in run.axes.indexes.items()}
    if run.setup.inputs:
        plain["inputs"] = dict(run.setup.inputs)
    if share and share.overlaps is not None:
        plain["share"] = {"overlaps": share.overlaps}
    _pack_model(run, details, plain)
    if supervision:
        _pack_supervision(supervision, details, plain)

    groups = {name: _group(arrays) for name, arrays in plain.items()}
    if isinstance(run, Sampled):
        lead = "chain", "draw"
        groups["draws"] = labelled(run.engine, run.axes, run.draws.kept(), lead)
        for name, arrays in ("trace", run.draws.trace), ("acceptance", run.draws.acceptance):
            groups[name] = xr.Dataset({key: (lead, values) for key, values in arrays.items()})
    spec = to_spec(run.model, allow_code=True)
    return {"model": json.dumps(spec), "run": json.dumps(details)}, groups


def unpack(tree: xr.DataTree, version: int, finished: bool, code: Any = None) -> Run:
    """Rebuild a run from a saved file, in the current format version or an earlier one.

    Args:
        tree, version: the file's groups, and its format version.
        finished: whether it is a saved fit, which may lack no group, and not a checkpoint.
        code: a model that has any likelihood or prior of the user's own.
    """
    groups: Groups = {
        str(name): {str(key): array.values for key, array in group.data_vars.items()}
        for name, group in tree.children.items()
    }
    coords = {
        str(dim): labels.values.astype(str) if labels.dtype == object else labels.values
        for dim, labels in tree["data"].coords.items()
    }
    details = json.loads(tree.attrs["run"])
    migrations.migrate(version, details, groups, is_labelled=bool(coords))
    details |= {"shape": tuple(details["shape"]), "dims": tuple(details["dims"])}

    indexes = {dim: from_bytes(stored) for dim, stored in groups.get("indexes", {}).items()}
    axes = Axes(coords=coords, indexes=indexes, **_AXES.unpack(details), **_SOURCE.unpack(details))
    if "table" in groups:
        axes = axes._replace(table=_unpack_table(groups["table"], axes))
    units = Units(**_UNITS.unpack(groups["units"]))
    model = from_saved_spec(json.loads(tree.attrs["model"]), code)
    model = _unpack_model(migrations.with_choices(version, model), details, groups, units)

    engine = engine_for(model)
    setup = Setup(model, type(engine), axes, units, **_SETUP.unpack(details))
    setup = setup._replace(
        undecided=tuple(details.get("undecided", ())),
        chosen=Chosen(**_CHOSEN.unpack(details["chosen"])) if "chosen" in details else None,
        traits=SettledTraits(**groups["traits"]) if "traits" in groups else None,
        inputs=groups.get("inputs", {}),
        inputs_digest=details.get("inputs_sha256", ""),
        ranges=Ranges(**_RANGES.unpack(groups["ranges"]))
        if "ranges" in groups
        else migrations.ranges_from_data(model, groups),
    )
    if details.get("held_out") is not None or "supervision" in groups:
        setup = setup._replace(supervision=_unpack_supervision(details, groups, finished))
    has_draws = finished or "draws" in groups
    if details.get("share"):
        overlaps = groups["share"]["overlaps"] if has_draws else None
        setup = setup._replace(share=Share(*details["share"])._replace(overlaps=overlaps))

    states = engine.restored(groups["state"], groups["params"], axes.shape[0])
    common = setup, states, details["steps"], 0
    if details["phase"] in ("loose", "strict"):
        kind: Any = engine.progress_type
        progress = kind(*(groups["search"][name] for name in kind._fields))
        return Searching(*common, progress, strict=details["phase"] == "strict")
    running_means = RunningMeans(**_MEANS.unpack(groups["tally"]))
    run = Sweeping(*common, details["sweeps"], details["searched_out"], running_means)
    if not has_draws:
        return run
    acceptance = groups.get("acceptance", {})
    return run.with_draws(Draws(groups["trace"], (groups["draws"],), acceptance, details["stride"]))


def _pack_chains(run: Run) -> Groups:
    """The groups of arrays that save a run's chains, without the rows that are padding.

    They are the states and their parameters, and either the search's counters or the running means.
    """

    def unpadded(value: Any) -> Any:
        def first_rows(array: Any, axis: int) -> np.ndarray:
            return widened(array, min(run.axes.shape[0] - array.shape[axis], 0), axis=axis)

        return map_axis(value, ("rows", "#rows"), first_rows)

    arrays = arrays_of(unpadded(run.states))
    groups: Groups = {
        "state": {name: values for name, values in arrays.items() if name not in _UNSAVED},
        "params": run.states.params,
    }
    if isinstance(run, Searching):
        groups["search"] = run.progress._asdict()
    if isinstance(run, Sweeping):
        groups["tally"] = _MEANS.pack(unpadded(run.running_means))
    return groups


def _pack_model(run: Run, details: dict[str, Any], groups: Groups) -> None:
    """Add to a file's content what a fit has worked out for its model, beyond the model's spec.

    That is any discounted cells, a mixed table's columns, a recording's noise, a film's overhang, a
    basis and the optional parts. Plain values go in ``details`` and arrays in ``groups``, in place.
    """
    model = run.model
    columns = run.likelihood.table
    if model.discounted is not None:
        groups["discounted"] = _DISCOUNTED.pack(model.discounted)
    if columns and (frame := run.axes.table) is not None:
        details["columns"] = [_COLUMN.pack(column) for column in columns]
        frame = frame.iloc[:, sorted(columns_in(frame, columns))]  # none that was set aside
        indexes = [frame.columns, *(as_index(frame.iloc[:, j]) for j in range(frame.shape[1]))]
        groups["table"] = {f"part_{j}": to_bytes(index) for j, index in enumerate(indexes)}
    if autoregression := getattr(model, "autoregression", None):
        groups["autoregression"] = _AUTOREGRESSION.pack(autoregression)
        details["stretch"] = autoregression.stretch
    if any(overhang := getattr(model, "overhang", ())):
        details["overhang"] = overhang
    if basis := getattr(model, "basis", None):
        groups["basis"] = dict(basis)
    for part in model.parts:
        fields = vars(part).items()
        groups[part.name] = {name: value for name, value in fields if isinstance(value, np.ndarray)}
        plain = {name: value for name, value in fields if name not in groups[part.name]}
        details.setdefault("parts", {})[part.name] = plain


def _unpack_model(model: Model, details: dict[str, Any], groups: Groups, units: Units) -> Model:
    """A copy of a loaded model, with what its fit had worked out restored from the file.

    Args:
        model: the model as its saved spec states it.
        details: the file's plain values, which describe any columns and optional parts.
        groups: the file's arrays, with any discounted cells, basis and parts.
        units: the centre and scale by which the data was standardised.
    """
    changes: dict[str, Any] = {}
    if "discounted" in groups:
        changes["discounted"] = Discounted(**_DISCOUNTED.unpack(groups["discounted"]))
    if "autoregression" in groups:
        arrays = _AUTOREGRESSION.unpack(groups["autoregression"])
        changes["autoregression"] = Autoregression(**arrays, stretch=details["stretch"])
    if "overhang" in details:
        changes["overhang"] = tuple(details["overhang"])
    if "basis" in groups:
        changes["_basis"] = Named(groups["basis"].items())
    stored = (Column(**_COLUMN.unpack(column)) for column in details.get("columns", ()))
    columns = tuple(
        column._replace(levels=(*column.levels,), knots=(*column.knots,), scores=(*column.scores,))
        for column in stored
    )
    changes["likelihood"] = model.resolved_likelihood.restored(units, details["shape"][1:], columns)
    changes["parts"] = tuple(
        part_types()[name](**plain, **groups[name])
        for name, plain in details.get("parts", {}).items()
    )
    return model.replace(**changes)


def _unpack_table(stored: Arrays, axes: Axes) -> pd.DataFrame:
    """Rebuild the DataFrame of a mixed table from its saved group.

    Args:
        stored: serialised indexes. "part_0" has the columns' names, and each later part a column.
        axes: the data's axes, which name the rows unless the fit is anonymous.
    """
    names, *columns = (from_bytes(stored[f"part_{j}"]) for j in range(len(stored)))
    frame = pd.concat([pd.Series(column, dtype=column.dtype) for column in columns], axis=1)
    frame = frame if axes.anonymous else frame.set_axis(axes.index(axes.dims[0]))
    return frame.set_axis(names, axis=1)


def _pack_supervision(supervision: Supervision, details: dict[str, Any], groups: Groups) -> None:
    """Add a supervised run's triplets, its code and any earlier fits' codes to a file's content.

    Plain values go in ``details`` and arrays in ``groups``, in place.
    """
    groups["supervision"] = _SUPERVISION.pack(supervision)
    if supervision.code:
        groups |= {"code": _CODE.pack(supervision.code), "encoder": supervision.code.encoder}
    if supervision.by_distance:
        details["by_distance"] = supervision.by_distance
    if supervision.kept:
        groups["kept"] = _KEPT.pack(supervision.kept)
    if earlier := supervision.earlier:
        details["updates"] = len(earlier.encoders)
        groups["earlier"] = _EARLIER.pack(earlier)
        groups |= {f"encoder_{i}": encoder for i, encoder in enumerate(earlier.encoders)}
        groups["stored"] = {f"codes_{i}": codes for i, codes in enumerate(earlier.stored)}


def _unpack_supervision(details: dict[str, Any], groups: Groups, finished: bool) -> Supervision:
    """Rebuild a supervised run's triplets, its code and any earlier fits' codes from a file.

    Args:
        details: the file's plain values.
        groups: the file's arrays, by group and then by name.
        finished: whether it is a saved fit, which must have a code, and not a checkpoint.
    """
    fields = _SUPERVISION.unpack(groups["supervision"])
    if finished or "code" in groups:
        fields["code"] = Code(groups["encoder"], **_CODE.unpack(groups["code"]))
    if "kept" in groups:
        fields["kept"] = Kept(**_KEPT.unpack(groups["kept"]))
    if updates := range(details.get("updates", 0)):
        fields["earlier"] = Earlier(
            encoders=tuple(groups[f"encoder_{i}"] for i in updates),
            stored=tuple(groups["stored"][f"codes_{i}"] for i in updates),
            **_EARLIER.unpack(groups["earlier"]),
        )
    return Supervision(
        **fields,
        names=tuple(details.get("class_names", ())),
        held_out=details["held_out"],
        by_distance=details.get("by_distance", 0),
    )


def _group(arrays: Arrays) -> xr.Dataset:
    """Wrap arrays as a netCDF group, with placeholder names for their dimensions.

    Any that is None is left out.
    """
    return xr.Dataset(
        {
            name: ([f"{name}_{axis}" for axis in range(array.ndim)], np.asarray(array))
            for name, array in arrays.items()
            if array is not None
        }
    )
