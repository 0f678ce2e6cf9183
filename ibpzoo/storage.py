"""A fit as one netCDF file. ``docs/file-format.md`` describes it."""

from __future__ import annotations

import dataclasses
import io
import json
from typing import Any, NamedTuple

import h5py
import numpy as np
import xarray as xr

from . import hdf, memory
from .draws import Arrays, Draws
from .encoding import Code
from .files import PathLike, existing, replacing
from .inference.align import Tally
from .inference.state import State
from .models.likelihood import Units
from .models.supervised import Supervised
from .models.supervised_probit import SupervisedProbitIBP
from .models.supervision import Supervision
from .models.value import Named
from .observations import Axes, is_large
from .posterior import labelled
from .run import Run, Share
from .spec import from_spec, to_spec
from .version import __version__

FIT, CHECKPOINT = "ibpzoo-fit", "ibpzoo-checkpoint"
VERSION = 4

_COUNTERS = ("seed", "warmup", "ceiling", "phase", "steps", "sweeps", "searched_out")
_SEARCH = "costs", "failures"


class Stored(NamedTuple):
    """What a file holds."""

    run: Run
    values: np.ndarray | None
    """The data, unless it is too large."""
    digest: str
    call: dict[str, Any] | None = None
    """For a checkpoint: the arguments that a call must repeat to carry on."""


def write(path: PathLike, stored: Stored, results: xr.Dataset | None = None) -> None:
    """Save a run at any point, with its data and any results."""
    run, values, digest, call = stored
    axes = run.axes
    details = {name: getattr(run, name) for name in _COUNTERS}
    details |= {
        "stride": run.draws.stride if run.draws else 1,
        "shape": axes.shape,
        "dims": axes.dims,
        "kind": axes.kind,
        "one": axes.one,
        "held_out": run.held_out,
        "class_names": run.supervision and run.supervision.names,
        "share": run.share and run.share[:3],
    }
    header = {
        "format": FIT if call is None else CHECKPOINT,
        "format_version": VERSION,
        "ibpzoo_version": __version__,
        "model": json.dumps(to_spec(run.model)),
        "run": json.dumps(details),
        "data_sha256": digest,
    }
    if call is not None:
        header["call"] = json.dumps(call)
    data = xr.Dataset(coords=axes.coords)
    if values is not None and not is_large(values):
        data["X"] = axes.dims, values
    groups = {"/": xr.Dataset(attrs=header), "data": data, **_groups(run.widened(0))}
    if results is not None:
        groups["results"] = results

    def encoding(group: str, name: Any, array: xr.DataArray) -> dict[str, Any]:
        # A checkpoint is written often, so it is not worth squeezing.
        worth = call is None and (group == "data" or name == "anchors" or array.dtype.kind in "biu")
        return {"fletcher32": True} | ({"zlib": True, "complevel": 1} if worth else {})

    encodings = {
        f"/{group}": {
            name: encoding(group, name, a) for name, a in own.data_vars.items() if a.size > 1000
        }
        for group, own in groups.items()
        if group != "/"
    }
    # HDF5 does not survive a full disk, so it writes to memory.
    image = io.BytesIO()
    xr.DataTree.from_dict(groups).to_netcdf(image, engine="h5netcdf", encoding=encodings)
    with replacing(path) as file:
        file.write(image.getbuffer())


def _groups(run: Run) -> dict[str, xr.Dataset]:
    state, rows = run.states._asdict(), run.axes.shape[0]
    params = state.pop("params")
    state = {name: a for name, a in state.items() if a is not None}
    # How rows are padded to tiles depends on the device, so the padding is not stored.
    state |= {name: np.asarray(state[name])[..., :rows] for name in "zr"}
    plain = {"units": run.units._asdict(), "state": state, "params": params}
    if run.search is not None:
        plain["search"] = dict(zip(_SEARCH, run.search, strict=True))
    if run.tallies is not None:
        plain["tally"] = run.tallies._asdict() | {
            "codes": np.asarray(run.tallies.codes)[..., :rows]
        }
    if run.share is not None and run.share.overlaps is not None:
        plain["share"] = {"overlaps": run.share.overlaps}
    if run.supervision is not None:
        plain["supervision"] = run.supervision._asdict()
        del plain["supervision"]["names"]
    if run.code is not None:
        plain["code"] = run.code._asdict()
        plain["encoder"] = plain["code"].pop("encoder")
    if isinstance(run.model, SupervisedProbitIBP):
        plain["basis"] = dict(run.model.basis)
    groups = {name: _plain(arrays) for name, arrays in plain.items()}
    if run.draws is not None:
        lead = "chain", "draw"
        groups["draws"] = labelled(run.model, run.axes, run.draws.kept(), lead)
        groups["trace"] = xr.Dataset({name: (lead, a) for name, a in run.draws.trace.items()})
    return groups


def write_encoder(path: PathLike, encoder: dict[str, Any]) -> None:
    """Save a hash encoder's arrays as an .npz file."""
    with replacing(path) as file:
        np.savez_compressed(file, **encoder)


def read(path: PathLike) -> Stored:
    """What ``write`` saved, in this release or an earlier one."""
    file = existing(path)
    foreign = (
        f"{path} is not a fit saved by ibpzoo, or it is damaged or cut short. Give a file that "
        "Fit.save or `ibpzoo fit` wrote."
    )
    try:
        with file.open("rb") as stream, h5py.File(stream) as raw:
            ours = raw.attrs["format"] in (FIT, CHECKPOINT)
            version = int(np.asarray(raw.attrs["format_version"]).item()) if ours else 0
            size = sum(a.nbytes for a in hdf.datasets(raw)) if 1 <= version <= VERSION else 0
        if size:
            memory.require(2 * size, f"Opening {path}", "Open it on a machine with more.")
            options: Any = {"engine": "h5netcdf", "phony_dims": "access"}
            with file.open("rb") as stream, xr.open_datatree(stream, **options) as tree:
                return _restore(tree.load(), version)
    except (PermissionError, memory.TooLarge):
        raise
    except Exception as error:  # a damaged file can make the libraries raise anything
        raise ValueError(foreign) from error
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this ibpzoo reads up to {VERSION}. "
            "Upgrade ibpzoo to open it."
        )
    raise ValueError(foreign)


def _restore(tree: xr.DataTree, version: int) -> Stored:
    def arrays(group: str) -> Arrays:
        return {str(name): a.values for name, a in tree[group].data_vars.items()}

    details = json.loads(tree.attrs["run"])
    coords = {
        str(dim): a.values.astype(str) if a.dtype == object else a.values
        for dim, a in tree["data"].coords.items()
    }
    state: dict[str, Any] = {**arrays("state"), "params": arrays("params")}
    call = json.loads(tree.attrs["call"]) if tree.attrs["format"] == CHECKPOINT else None
    # Only a checkpoint may lack the groups that a run has yet to fill.
    unfilled = {"tally", "draws", "code"} - set(tree.children) if call else set()
    tally: dict[str, Any] = {} if "tally" in unfilled else arrays("tally")
    if version == 1:  # there were no types, and the form that the data came in was not kept
        state["types"] = np.zeros(state["log_sticks"].shape, np.int32)
        tally["types"] = tally["draws"][..., None]
        details |= {"kind": "DataArray" if coords else "array", "one": 1}
    model = from_spec(json.loads(tree.attrs["model"]))
    if isinstance(model, SupervisedProbitIBP):
        model = dataclasses.replace(model, _basis=Named(arrays("basis").items()))
    supervised: dict[str, Any] = {}
    if isinstance(model, Supervised):
        given: Any = {**arrays("supervision"), "names": tuple(details.get("class_names", ()))}
        supervised = {
            "supervision": Supervision(**given),
            "code": None if "code" in unfilled else Code(arrays("encoder"), **arrays("code")),
            "held_out": details["held_out"],
        }
    draws = search = None
    if "draws" not in unfilled:
        draws = Draws(arrays("trace"), (arrays("draws"),), details["stride"])
    if "search" in tree.children:
        search = tuple(arrays("search")[name] for name in _SEARCH)
    share = Share(*details["share"]) if details.get("share") else None
    if share is not None and draws is not None:
        share = share._replace(overlaps=arrays("share")["overlaps"])
    run = Run(
        model=model,
        axes=Axes(
            tuple(details["shape"]), tuple(details["dims"]), coords, details["kind"], details["one"]
        ),
        units=Units(**arrays("units")),
        states=State(**state),
        search=search,
        tallies=Tally(**tally) if tally else None,
        draws=draws,
        share=share,
        **{name: details[name] for name in _COUNTERS},
        **supervised,
    )
    expected = run.chains, run.model.max_features, run.axes.shape[0]
    if run.states.z.shape != expected or run.states.r.shape not in (expected, (*expected[:2], 1)):
        raise ValueError("The state is not that of this model and data.")
    return Stored(run, arrays("data").get("X"), tree.attrs["data_sha256"], call)


def _plain(arrays: dict[str, Any]) -> xr.Dataset:
    """Arrays whose dimensions need no names."""
    return xr.Dataset(
        {
            name: ([f"{name}_{axis}" for axis in range(a.ndim)], np.asarray(a))
            for name, a in arrays.items()
        }
    )
