"""Files of named arrays: choosing the data, its names and its labels. NumPy's are read here."""

from __future__ import annotations

import contextlib
import functools
import math
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from ibpzoo.data.observations import listed
from ibpzoo.io.reading import sparse
from ibpzoo.io.reading.request import Reading, Request, Unreadable
from ibpzoo.system import memory


class Variable(NamedTuple):
    """An array that has not been loaded yet."""

    shape: tuple[int, ...]
    size: int
    """The bytes that loading it takes."""
    load: Callable[[], Any]
    naming: bool = False
    """Whether it may hold the names along an axis of a table."""
    fault: str = ""
    """Why it cannot be loaded, and the remedy."""


def choose(variables: dict[str, Variable], ask: Request) -> Reading:
    """Load the data from a file of named arrays: the one asked for, or else X, or the only one.

    Other arrays among ``variables`` name a table's rows or columns if they fit, and give the labels
    if ``ask.labels`` names one.
    """
    only = next(iter(variables)) if len(variables) == 1 else None
    name = ask.variable or only or ("X" if "X" in variables else None)
    data = _loaded(variables, name, "variable", ask)
    notes = [f"array {name}", *["sparse"] * isinstance(data, pd.DataFrame)]
    labels = None
    if isinstance(data, pd.DataFrame) or (data.ndim == 2 and data.dtype.kind in "biuf"):
        axes: list[Any] = [None, None]
        for axis, length in enumerate(data.shape):
            fitting = [
                candidate
                for candidate, variable in variables.items()
                if variable.naming
                and max(variable.shape, default=0) == math.prod(variable.shape) == length
            ]
            if fitting == ["feature_names"]:
                fitting *= axis == 1 - ask.transpose
            elif data.shape[0] == data.shape[1]:
                fitting = []
            if len(fitting) == 1 and fitting[0] != ask.labels:
                names = _loaded(variables, fitting[0], "variable", ask).ravel().astype(str)
                if fitting == ["feature_names"] or (all(names) and len(set(names)) == length):
                    axes[axis] = names
                    notes += [f"{('rows', 'columns')[axis ^ ask.transpose]} named by {fitting[0]}"]
        if any(names is not None for names in axes):
            data = pd.DataFrame(data, copy=False)
            data.index, data.columns = (
                old if names is None else names for old, names in zip(data.axes, axes, strict=True)
            )
    if isinstance(ask.labels, str) and (ask.labels in variables or not ask.labels.isdecimal()):
        if ask.labels == name:
            raise Unreadable(
                f"{name} in {ask.path} is the data. Name another array with {ask.flag('labels')}."
            )
        labels = np.atleast_1d(np.asarray(_loaded(variables, ask.labels, "labels", ask)).squeeze())
        notes += [f"labels from array {ask.labels}"]
    return Reading(data, notes, labels)


def read_npy(ask: Request) -> Reading:
    """Read the array in a NumPy .npy file, after checking that it fits in memory."""
    with ask.opening("a NumPy array"):
        variable = _numpy_variable(lambda: ask.path.open("rb"))
        return Reading(_loaded({"": variable}, "", "variable", ask), [])


@contextlib.contextmanager
def npz_variables(ask: Request) -> Iterator[dict[str, Variable]]:
    """Open an .npz archive, and yield its arrays by name, not yet loaded.

    One called ``feature_names`` names a table's columns. A saved SciPy sparse matrix is given as
    one array, X.
    """
    with ask.opening("an .npz archive"), zipfile.ZipFile(ask.path) as archive:
        arrays = {
            name.removesuffix(".npy"): _numpy_variable(functools.partial(archive.open, name))
            for name in archive.namelist()
            if name.endswith(".npy")
        }
        if {"format", "shape", "data"} <= set(arrays) and {"indptr", "row", "coords"} & set(arrays):
            arrays = {"X": _sparse_variable(ask, arrays)}
        yield {
            name: variable._replace(naming=name == "feature_names" and not variable.fault)
            for name, variable in arrays.items()
        }


def _numpy_variable(opened: Callable[[], IO[bytes]]) -> Variable:
    """Describe a .npy array from its header, without loading it. Pickles are marked unusable.

    ``opened`` is a function that opens the array's bytes afresh each time it is called.
    """
    with opened() as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = header(file)

    def load() -> np.ndarray:
        with opened() as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    fault = "holds Python objects, as pickles, which are never loaded. Save an array of numbers."
    return Variable(shape, math.prod(shape) * dtype.itemsize, load, fault=fault * dtype.hasobject)


def _sparse_variable(ask: Request, parts: dict[str, Variable]) -> Variable:
    """Describe the sparse matrix that ``scipy.sparse.save_npz`` wrote, without loading it.

    ``parts`` are the archive's arrays, such as its shape, indices and values.
    """
    shape = tuple(_loaded(parts, "shape", "variable", ask).tolist())
    size = sparse.bytes_for(shape) + 4 * sum(part.size for part in parts.values())
    return Variable(shape, size, lambda: sparse.loaded(scipy.sparse.load_npz(ask.path)))


def _loaded(variables: dict[str, Variable], name: str | None, option: str, ask: Request) -> Any:
    """Load one of a file's arrays, refusing it if it is absent, unusable or too large.

    Args:
        variables: the file's arrays by name.
        name: the one to load. None means that none was chosen, and the error lists the choices.
        option: the option that chooses it, "variable" or "labels", for the error to name.
        ask: the request, whose path the errors name.
    """
    if not variables:
        raise Unreadable(f"{ask.path} holds no arrays. Give a file that does.")
    if name is None or name not in variables:
        fault = "several arrays" if name is None else f"no array {name!r}"
        shapes = listed(
            [f"{label} is {_shown(array.shape)}" for label, array in variables.items()], 40
        )
        raise Unreadable(
            f"{ask.path} has {fault}. Choose one with {ask.flag(option)}: "
            f"{listed(list(variables), 40)}. ({shapes}.) If its items are not in rows, add "
            f"{ask.flag('transpose', True)}."
        )
    variable = variables[name]
    where = f"{name} in {ask.path}" if name else str(ask.path)
    if variable.fault:
        raise Unreadable(f"{where} {variable.fault}")
    job = f"Reading {where}, an array of {_shown(variable.shape)},"
    memory.require(2 * variable.size, job, "Give fewer rows, or smaller items.")
    return variable.load()


def _shown(shape: tuple[int, ...]) -> str:
    """Format an array's shape for a message, as "1,000 x 20", or "one value" if it has no axes."""
    return " x ".join(f"{size:,}" for size in shape) or "one value"
