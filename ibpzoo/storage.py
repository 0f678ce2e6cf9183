"""A fit as one netCDF file. ``docs/file-format.md`` describes it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .draws import Arrays, Draws
from .encoding import Code
from .inference.align import Tally
from .inference.state import State
from .models.likelihood import Units
from .models.supervised import Supervised
from .models.supervised_probit import SupervisedProbitIBP
from .models.supervision import Supervision
from .models.value import Named
from .observations import Axes
from .posterior import labelled
from .run import Run
from .spec import from_spec, to_spec
from .version import __version__

FORMAT = "ibpzoo-fit"
VERSION = 3

MOST_CELLS = 2**25
"""Larger data is not saved with its fit. A fingerprint stands for it."""

_COUNTERS = ("seed", "warmup", "ceiling", "phase", "steps", "sweeps", "searched_out")


def write(
    path: str | os.PathLike[str],
    run: Run,
    values: np.ndarray | None,
    digest: str,
    results: xr.Dataset,
) -> None:
    """Save a run, its data and its results."""
    assert run.draws is not None
    assert run.tallies is not None
    axes = run.axes
    details = {name: getattr(run, name) for name in _COUNTERS}
    details |= {
        "stride": run.draws.stride,
        "shape": axes.shape,
        "dims": axes.dims,
        "kind": axes.kind,
        "one": axes.one,
        "held_out": run.held_out,
        "class_names": run.supervision and run.supervision.names,
    }
    header = {
        "format": FORMAT,
        "format_version": VERSION,
        "ibpzoo_version": __version__,
        "model": json.dumps(to_spec(run.model)),
        "run": json.dumps(details),
        "data_sha256": digest,
    }
    data = xr.Dataset(coords=axes.coords)
    if values is not None and values.size <= MOST_CELLS:
        data["X"] = axes.dims, values
    state, rows = run.states._asdict(), axes.shape[0]
    params = state.pop("params")
    state = {name: a for name, a in state.items() if a is not None}
    # How rows are padded to tiles depends on the device, so the padding is not stored.
    state |= {"z": run.states.z[..., :rows], "r": run.states.r[..., :rows]}
    groups = {
        "/": xr.Dataset(attrs=header),
        "results": results,
        "data": data,
        "draws": labelled(run.model, axes, run.draws.kept(), ("chain", "draw")),
        "trace": xr.Dataset({k: (("chain", "draw"), a) for k, a in run.draws.trace.items()}),
        "units": _plain(run.units._asdict()),
        "state": _plain(state),
        "params": _plain(params),
        "tally": _plain(run.tallies._replace(codes=run.tallies.codes[..., :rows])._asdict()),
    }
    if run.supervision is not None and run.code is not None:
        code, given = run.code._asdict(), run.supervision._asdict()
        del given["names"]
        groups["encoder"] = _plain(code.pop("encoder"))
        groups |= {"code": _plain(code), "supervision": _plain(given)}
    if isinstance(run.model, SupervisedProbitIBP):
        groups["basis"] = _plain(dict(run.model.basis))
    encoding = {
        f"/{name}": {
            key: {"zlib": True, "complevel": 1}
            for key, a in groups[name].data_vars.items()
            if a.size > 1000 and (name == "data" or key == "anchors" or a.dtype.kind in "bi")
        }
        for name in groups.keys() - {"/", "tally", "trace"}
    }
    with replacing(path) as scratch:
        xr.DataTree.from_dict(groups).to_netcdf(scratch, engine="h5netcdf", encoding=encoding)


def write_encoder(path: str | os.PathLike[str], encoder: dict[str, Any]) -> None:
    """Save a hash encoder's arrays as an .npz file."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **encoder)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file beside the target, renamed if all goes well. A failure leaves an earlier one whole."""
    target = writable(path)
    scratch = target.with_name(f".{secrets.token_hex(8)}.ibpzoo.tmp")
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def writable(path: str | os.PathLike[str]) -> Path:
    """The file that a path names, if it can be written."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Make it first.")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: its folder is read-only. Choose another.")
    return target


def read(path: str | os.PathLike[str]) -> tuple[Run, np.ndarray | None, str]:
    """A saved run, its data if that was saved, and the data's fingerprint."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"There is no file {path}. Check the name and the folder.")
    foreign = f"{path} is not a fit saved by ibpzoo, or it is damaged or cut short."
    try:
        with xr.open_datatree(file, engine="h5netcdf", phony_dims="access") as tree:
            version = int(tree.attrs["format_version"]) if tree.attrs["format"] == FORMAT else 0
            if 1 <= version <= VERSION:
                return _restore(tree.load(), version)
    except PermissionError:
        raise
    except (OSError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{foreign} Give a file that Fit.save or `ibpzoo fit` wrote.") from error
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this ibpzoo reads up to {VERSION}. "
            "Upgrade ibpzoo to open it."
        )
    raise ValueError(foreign)


def _restore(tree: xr.DataTree, version: int) -> tuple[Run, np.ndarray | None, str]:
    def arrays(group: str) -> Arrays:
        return {str(name): a.values for name, a in tree[group].data_vars.items()}

    details = json.loads(tree.attrs["run"])
    coords = {
        str(dim): a.values.astype(str) if a.dtype == object else a.values
        for dim, a in tree["data"].coords.items()
    }
    state: dict[str, Any] = {**arrays("state"), "params": arrays("params")}
    tally: dict[str, Any] = arrays("tally")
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
            "code": Code(arrays("encoder"), **arrays("code")),
            "held_out": details["held_out"],
        }
    run = Run(
        model=model,
        axes=Axes(
            tuple(details["shape"]), tuple(details["dims"]), coords, details["kind"], details["one"]
        ),
        units=Units(**arrays("units")),
        states=State(**state),
        tallies=Tally(**tally),
        draws=Draws(arrays("trace"), (arrays("draws"),), details["stride"]),
        **{name: details[name] for name in _COUNTERS},
        **supervised,
    )
    return run, arrays("data").get("X"), tree.attrs["data_sha256"]


def _plain(arrays: dict[str, Any]) -> xr.Dataset:
    """Arrays whose dimensions need no names."""
    return xr.Dataset(
        {
            name: ([f"{name}_{axis}" for axis in range(a.ndim)], np.asarray(a))
            for name, a in arrays.items()
        }
    )
