"""A fit as one netCDF file. ``schema`` says what goes where."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import h5py
import numpy as np
import xarray as xr

from ibpzoo.data.observations import is_large
from ibpzoo.io import hdf, schema
from ibpzoo.io.schema import VERSION
from ibpzoo.models.absent import WrongModel
from ibpzoo.sampler.run import Run
from ibpzoo.system import memory
from ibpzoo.system.errors import InputError
from ibpzoo.system.files import PathLike, existing, replacing
from ibpzoo.system.version import __version__

Content = TypeVar("Content")

FIT = "ibpzoo-fit"
"""The ``format`` attribute that marks a file as a saved fit."""

CHECKPOINT = "ibpzoo-checkpoint"
"""The ``format`` attribute that marks a file as a checkpoint."""

MOST_SQUEEZED = 2**23
"""The bytes in the largest array of floats, other than the data, that is compressed.

Larger arrays of drawn numbers take long to compress, and shrink little.
"""

SEAL = b"ibpzoo-sha256:"
"""A file ends with this, and the hash of all before it. HDF5 ignores what follows its own end."""


class Stored(NamedTuple):
    """The content of a saved fit or a checkpoint: a run, its data and how it was made."""

    run: Run
    values: np.ndarray | None
    """The data, unless it is too large or was left out."""
    digest: str
    """The SHA-256 fingerprint of the data, which is kept even if the data is not."""
    call: dict[str, Any] | None = None
    """For a checkpoint: the arguments that a call must repeat to carry on."""
    checks: dict[str, Any] | None = None
    """For a fit without its data or its code: the results of the checks that need them."""
    version: int = VERSION
    """The format's version in the file that this was read from."""


def write(path: PathLike, stored: Stored, results: xr.Dataset | None = None) -> None:
    """Save a run, in any phase, as one netCDF file that ends with a hash of its content.

    Args:
        path: the file, which is replaced only once the new one is whole.
        stored: the run and its data. The file is a checkpoint if this has a ``call``, and otherwise
            a saved fit. Large data is left out.
        results: any arrays to save in the group "results".
    """
    run, values, digest, call, checks, _ = stored
    axes = run.axes
    (attributes, arrays) = schema.pack(run)
    header = {**attributes, "data_sha256": digest}
    if call is not None:
        header["call"] = json.dumps(call)
    if checks:
        header["checks"] = json.dumps(checks)
    data = xr.Dataset(coords=axes.coords)
    if values is not None and not is_large(values):
        data["X"] = axes.dims, values
    groups = {"data": data, **arrays}
    if results is not None:
        groups["results"] = results
    write_groups(path, header, groups, is_checkpoint=call is not None)


def write_groups(
    path: PathLike, header: dict[str, Any], groups: dict[str, xr.Dataset], is_checkpoint: bool
) -> None:
    """Write a netCDF file with these root attributes and groups, our marks and a seal."""
    marks = {
        "format": CHECKPOINT if is_checkpoint else FIT,
        "format_version": VERSION,
        "ibpzoo_version": __version__,
    }
    groups = {"/": xr.Dataset(attrs=marks | header), **groups}

    def encoding(group: str, array: xr.Variable) -> dict[str, Any]:
        # A checkpoint is written often, so it is not worth compressing.
        is_dense = array.dtype.kind == "f" and group != "data" and array.nbytes > MOST_SQUEEZED
        worth_compressing = not is_checkpoint and array.size > 1000 and not is_dense
        compression = {"zlib": True, "complevel": 1, "shuffle": True} if worth_compressing else {}
        return {"fletcher32": True} | compression

    encodings = {
        f"/{group}": {
            name: encoding(group, variable)
            for name, variable in dataset.variables.items()
            if variable.ndim and variable.size and variable.dtype.kind not in "OU"
        }
        for group, dataset in groups.items()
        if group != "/"
    }
    # HDF5 does not survive a full disk, so it writes to memory.
    image = io.BytesIO()
    xr.DataTree.from_dict(groups).to_netcdf(image, engine="h5netcdf", encoding=encodings)
    with replacing(path) as file:
        file.write(image.getbuffer())
        file.write(SEAL + hashlib.sha256(image.getbuffer()).digest())


def is_ours(path: Path) -> bool:
    """Whether a file is a fit or a checkpoint that ibpzoo saved, by its ``format`` attribute."""
    if not h5py.is_hdf5(path):
        return False
    with contextlib.suppress(OSError), h5py.File(path) as raw:
        return str(raw.attrs.get("format")) in (FIT, CHECKPOINT)
    return False


def write_encoder(path: PathLike, encoder: dict[str, Any]) -> None:
    """Save a hash encoder's arrays as an .npz file."""
    with replacing(path) as file:
        np.savez_compressed(file, **encoder)


def read(path: PathLike, code: Any = None) -> Stored:
    """Load a saved fit or a checkpoint, written by this release or an earlier one.

    A file that is damaged, is not ibpzoo's or has a newer format raises ``InputError``. A file
    cannot hold code, so ``code`` is a model that supplies any likelihood or prior of the user's
    own.
    """
    return read_with(path, lambda tree, version: restore(tree, version, code))


def read_with(path: PathLike, rebuild: Callable[[xr.DataTree, int], Content]) -> Content:
    """Load a file of ours, and return what ``rebuild`` makes of its groups and version."""
    file = existing(path)
    foreign = (
        f"{path} is not a fit saved by ibpzoo, or it is damaged or cut short. Give a file that "
        "Fit.save or `ibpzoo fit` wrote."
    )
    try:
        _check_seal(file)
        with file.open("rb") as stream, h5py.File(stream) as raw:
            is_ibpzoo_file = raw.attrs["format"] in (FIT, CHECKPOINT)
            version = int(np.asarray(raw.attrs["format_version"]).item()) if is_ibpzoo_file else 0
            size = (
                sum(array.nbytes for array in hdf.datasets(raw)) if 1 <= version <= VERSION else 0
            )
        if size:
            memory.require(2 * size, f"Opening {path}", "Open it on a machine with more.")
            options: Any = {"engine": "h5netcdf", "phony_dims": "access"}
            # Dates before 1677 do not fit in nanoseconds.
            options["decode_times"] = xr.coders.CFDatetimeCoder(False, time_unit="us")
            with file.open("rb") as stream, xr.open_datatree(stream, **options) as tree:
                return rebuild(tree.load(), version)
    except (PermissionError, memory.TooLarge, WrongModel):
        raise
    except Exception as error:  # a damaged file can make the libraries raise anything
        raise InputError(foreign) from error
    if version > VERSION:
        raise InputError(
            f"{path} has format version {version}, and this ibpzoo reads up to {VERSION}. "
            "Upgrade ibpzoo to open it."
        )
    raise InputError(foreign)


def _check_seal(path: Path) -> None:
    """Raise OSError if a saved file does not match the SHA-256 hash at its end, its seal.

    A file that another program has rewritten has no seal, and passes.
    """
    with path.open("rb") as file:
        left = file.seek(-len(SEAL) - 32, os.SEEK_END)
        digest = hashlib.sha256()
        if not (end := file.read()).startswith(SEAL):
            return
        file.seek(0)
        while block := file.read(min(left, 2**22)):
            digest.update(block)
            left -= len(block)
    if SEAL + digest.digest() != end:
        raise OSError("Its content does not match its hash.")


def is_of_function(tree: xr.DataTree) -> bool:
    """Whether a loaded file is from the fit of a NumPyro function, and not of a built-in model."""
    return "program" in tree.attrs


def restore(tree: xr.DataTree, version: int, code: Any) -> Stored:
    """Rebuild the run, its data and its metadata from the loaded groups of a saved file.

    Args:
        tree: the file's groups and attributes.
        version: its format version.
        code: a model that supplies any likelihood or prior of the user's own, or None.
    """
    if is_of_function(tree):
        raise WrongModel("it is from a fit of a NumPyro function. Give that function as the model.")
    call = json.loads(tree.attrs["call"]) if tree.attrs["format"] == CHECKPOINT else None
    values = tree["data"].dataset["X"].values if "X" in tree["data"] else None
    run = schema.unpack(tree, version, not call, code)
    checks = tree.attrs.get("checks")
    digest = tree.attrs["data_sha256"]
    return Stored(run, values, digest, call, checks and json.loads(checks), version)
