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
    """The array that was asked for, or else X, or else the only one."""
    only = next(iter(variables)) if len(variables) == 1 else None
    name = ask.variable or only or ("X" if "X" in variables else None)
    data = _loaded(variables, name, "variable", ask)
    notes = [f"array {name}", *["sparse"] * isinstance(data, pd.DataFrame)]
    labels = None
    if isinstance(data, pd.DataFrame) or (data.ndim == 2 and data.dtype.kind in "biuf"):
        axes: list[Any] = [None, None]
        for axis, length in enumerate(data.shape):
            fitting = [
                own
                for own, v in variables.items()
                if v.naming and max(v.shape, default=0) == math.prod(v.shape) == length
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
                own if names is None else names for own, names in zip(data.axes, axes, strict=True)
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
    """The one array."""
    with ask.opening("a NumPy array"):
        variable = _numpy_variable(lambda: ask.path.open("rb"))
        return Reading(_loaded({"": variable}, "", "variable", ask), [])


@contextlib.contextmanager
def npz_variables(ask: Request) -> Iterator[dict[str, Variable]]:
    """The arrays in an archive. One called ``feature_names`` names a table's columns."""
    with ask.opening("an .npz archive"), zipfile.ZipFile(ask.path) as archive:
        found = {
            name.removesuffix(".npy"): _numpy_variable(functools.partial(archive.open, name))
            for name in archive.namelist()
            if name.endswith(".npy")
        }
        if {"format", "shape", "data"} <= set(found) and {"indptr", "row", "coords"} & set(found):
            found = {"X": _sparse_variable(ask, found)}
        yield {
            name: v._replace(naming=name == "feature_names" and not v.fault)
            for name, v in found.items()
        }


def _numpy_variable(opened: Callable[[], IO[bytes]]) -> Variable:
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
    """What ``scipy.sparse.save_npz`` wrote."""
    shape = tuple(_loaded(parts, "shape", "variable", ask).tolist())
    size = sparse.bytes_for(shape) + 4 * sum(v.size for v in parts.values())
    return Variable(shape, size, lambda: sparse.loaded(scipy.sparse.load_npz(ask.path)))


def _loaded(variables: dict[str, Variable], name: str | None, option: str, ask: Request) -> Any:
    if not variables:
        raise Unreadable(f"{ask.path} holds no arrays. Give a file that does.")
    if name is None or name not in variables:
        fault = "several arrays" if name is None else f"no array {name!r}"
        shapes = listed([f"{own} is {_shown(v.shape)}" for own, v in variables.items()], 40)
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
    return " x ".join(f"{size:,}" for size in shape) or "one value"
