"""Single-cell counts from 10x Genomics and AnnData, with a row for each cell."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import scipy.sparse

from ibpzoo.data.observations import listed
from ibpzoo.io import hdf
from ibpzoo.io.reading.request import Reading, Request, SetAside, Unreadable
from ibpzoo.io.reading.sparse import bytes_for, frame_of, read_matrix_market
from ibpzoo.io.reading.text import text_of
from ibpzoo.system import memory

GENES = "Gene Expression"
"""The kind of feature that is kept by default, where there are several."""

_MATRIX = re.compile(r"(.*)matrix\.mtx(\.gz)?")


def matrix_in(folder: Path) -> Path | None:
    """The path of 10x Genomics' matrix.mtx(.gz) in a folder, or None unless it has exactly one."""
    matrices = [file for file in folder.iterdir() if _MATRIX.fullmatch(file.name)]
    return matrices[0] if len(matrices) == 1 else None


def read_matrix(ask: Request) -> Reading:
    """Read a Matrix Market file, or the 10x Genomics folder that holds one.

    If a list of barcodes lies beside it, it is single-cell counts, and is transposed to have a
    named row for each barcode and a column for each feature.
    """
    ask = dataclasses.replace(
        ask, path=(matrix_in(ask.path) or ask.path) if ask.path.is_dir() else ask.path
    )
    matrix = read_matrix_market(ask)
    barcodes = _lines(ask, "barcodes.tsv")
    if barcodes is None:
        ask.refuse("a single array", "variable")
        is_sparse = scipy.sparse.issparse(matrix)
        return Reading(frame_of(matrix), ["sparse"]) if is_sparse else Reading(matrix, [])
    peaks = _lines(ask, "peaks.bed")
    features = _lines(ask, "features.tsv", "genes.tsv")
    features = features or (peaks and [["{}:{}-{}".format(*line)] for line in peaks])
    features = features or [[str(number)] for number in range(matrix.shape[0])]
    if (len(features), len(barcodes)) != matrix.shape:
        raise Unreadable(
            f"{ask.path} is {matrix.shape[0]:,} x {matrix.shape[1]:,}, but beside it are "
            f"{len(features):,} genes and {len(barcodes):,} barcodes. Put the three files of one "
            "sample in a folder of their own."
        )
    lines = ([line[0], line[:2][-1], [*line, GENES, GENES][2]] for line in features)
    return _counts(ask, matrix.T, [line[0] for line in barcodes], *zip(*lines, strict=True))


def read_hdf5(ask: Request) -> Reading:
    """Read single-cell counts, a row for each cell, from 10x's HDF5 or an .h5ad file's X."""
    with ask.opening("HDF5"), ask.path.open("rb") as stream, h5py.File(stream) as file:
        group: Any = file.get("matrix") or (len(file) == 1 and next(iter(file.values())))
        is_10x = isinstance(group, h5py.Group) and "barcodes" in group
        if not (is_10x or {"X", "obs", "var"} <= set(file)):
            raise Unreadable(
                f"{ask.path} is an HDF5 file, but neither 10x Genomics' nor AnnData's. Save its "
                "array as .npy, or a table as Parquet."
            )
        stored = group if is_10x else file["X"]
        shape = (
            stored["shape"][:][::-1]
            if is_10x
            else stored.attrs.get("shape", getattr(stored, "shape", ()))
        )
        parts = [array for array in hdf.datasets(file) if array.name.startswith(stored.name)]
        needed = 8 * sum(part.nbytes for part in parts) + bytes_for(shape := tuple(map(int, shape)))
        job = f"Reading {shape[0]:,} cells by {shape[1]:,} features from {ask.path}"
        memory.require(needed, job, "Give fewer cells or features.")
        by_cell = is_10x or stored.attrs.get("encoding-type") == "csr_matrix"
        if isinstance(stored, h5py.Group):
            form = scipy.sparse.csr_array if by_cell else scipy.sparse.csc_array
            matrix = form(tuple(stored[name][:] for name in ("data", "indices", "indptr")), shape)
            matrix.check_format()
        else:
            matrix = stored[:]
        if not is_10x:
            cells, genes = (
                _texts(file[axis][file[axis].attrs["_index"]]) for axis in ("obs", "var")
            )
            kinds = file["var"].get("feature_types")
            return _counts(ask, matrix, cells, genes, genes, _texts(kinds) if kinds else None)
        if "features" in group:
            features = (_texts(group["features"][name]) for name in ("id", "name", "feature_type"))
            return _counts(ask, matrix, _texts(group["barcodes"]), *features)
        names = (_texts(group[name]) for name in ("barcodes", "genes", "gene_names"))
        return _counts(ask, matrix, *names)


def _counts(
    ask: Request, matrix: Any, cells: Any, ids: Any, symbols: Any, kinds: Any = None
) -> Reading:
    """Keep the single-cell counts of one kind of feature, as a sparse DataFrame with names.

    The kind is ``ask.variable``, or by default the genes or the only kind.

    Args:
        ask: the path and the options of the read.
        matrix: the counts, (cells, features).
        cells: each row's barcode.
        ids: each feature's id, which names its column if two features share a symbol.
        symbols: each feature's usual name.
        kinds: each feature's kind, or None if all are genes.
    """
    kinds = np.array([GENES] * len(ids) if kinds is None else kinds)
    distinct_kinds = list(dict.fromkeys(kinds.tolist()))
    notes = ["sparse", "a row for each barcode"]
    kind = ask.variable or (
        GENES
        if GENES in distinct_kinds
        else distinct_kinds[0]
        if len(distinct_kinds) == 1
        else None
    )
    if kind not in distinct_kinds:
        raise Unreadable(
            f"{ask.path} has features of the kinds {listed(distinct_kinds)}. Choose one with "
            f"{ask.flag('variable')}."
        )
    if others := [other for other in distinct_kinds if other != kind]:
        choice = f"choose with {ask.flag('variable')}"
        notes += [SetAside(f"set aside, as they are not {kind}: {listed(others)} ({choice})")]
    names = np.where(pd.Index(symbols).duplicated(keep=False), ids, symbols)[kinds == kind]
    matrix = scipy.sparse.csc_array(matrix)[:, kinds == kind]
    return Reading(frame_of(matrix, list(cells), names.tolist()), notes)


def _texts(stored: Any) -> list[str]:
    """Read the strings of an HDF5 dataset, or of AnnData's categorical or nullable column."""
    if not isinstance(stored, h5py.Group):
        return stored.asstr("utf-8")[:].tolist()
    if "codes" in stored:
        return np.array(_texts(stored["categories"]))[stored["codes"][:]].tolist()
    return _texts(stored["values"])


def _lines(ask: Request, *names: str) -> list[list[str]] | None:
    """Read the tab-separated fields of each line of a list that lies beside a 10x matrix.

    ``names`` are the files to try in turn, such as "barcodes.tsv". Each takes the matrix's prefix,
    and may be gzipped. The result is None if there is no such file.
    """
    match = _MATRIX.fullmatch(ask.path.name)
    files = [f"{match[1]}{name}{end}" for name in names for end in ("", ".gz") if match]
    for path in filter(Path.is_file, map(ask.path.with_name, files)):
        beside = dataclasses.replace(ask, path=path)
        with beside.opening("a list of names"), text_of(beside) as (lines, _):
            return [line.rstrip("\r\n").split("\t") for line in lines if line.strip()]
    return None
