"""On the host: what is added to data that is ``tiled``, such as lists of the cells to visit."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ibpzoo.inference.data.known import KnownCells
from ibpzoo.inference.data.ones import NO_CELL, Ones, Segments
from ibpzoo.inference.data.padding import rounded
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.data.tiling import aligned, blocks
from ibpzoo.inference.runtime.devices import AXIS, enough_memory, gathered


def share_of(X: Any, test: Callable[[np.ndarray], np.ndarray], mesh: Mesh | None) -> float:
    """The share of the values of ``X``, over all processes, that pass ``test``.

    The test must fail for 0, as a sparse matrix's zeros are not looked at. ``mesh`` is the fit's
    devices, or None for one.
    """
    parts = [X.data] if scipy.sparse.issparse(X) else (block for _, block in blocks(X))
    passed_and_total = sum(np.count_nonzero(test(part)) for part in parts), math.prod(X.shape)
    return float(np.divide(*gathered(mesh, passed_and_total).sum(0)))


@enough_memory()
def with_ones(data: Data, X: Any) -> Data:
    """Tiled 0/1 data with ``Data.ones`` added: its cells that are not 0, by row and by column.

    ``X`` is the array or sparse matrix from which ``data`` was tiled.
    """
    if not scipy.sparse.issparse(X):
        flat = (block.reshape(len(block), -1).astype(np.float32) for _, block in blocks(X))
        X = scipy.sparse.vstack([scipy.sparse.csr_array(block) for block in flat], "csr")
    mesh = data.mesh
    local_devices = 1 if mesh is None else mesh.local_mesh.size
    height = data.padded // local_devices
    parts = [
        scipy.sparse.csr_array(X[i * height : (i + 1) * height], copy=True)
        for i in range(local_devices)
    ]
    for part in parts:
        part.eliminate_zeros()
    ones = Ones(_segments(parts, mesh), _segments([part.tocsc() for part in parts], mesh))
    return dataclasses.replace(data, ones=_placed(ones, mesh))


@enough_memory()
def with_known(data: Data) -> Data:
    """Dense tiled data with ``Data.known`` added: a list of its cells that are not missing."""
    local_devices = 1 if data.mesh is None else data.mesh.local_mesh.size
    x, observed = (
        np.asarray(a).reshape(local_devices, -1, data.pixels) for a in (data.x, data.observed)
    )
    most = rounded(gathered(data.mesh, observed.sum((1, 2))).max(), 4)
    places = np.full((2, local_devices, most), NO_CELL, np.int32)
    values = np.zeros((local_devices, most), "f4")
    for i, cells in enumerate(map(np.nonzero, observed)):
        places[:, i, : len(cells[0])], values[i, : len(cells[0])] = cells, x[i][cells]
    arrays: Any = *places.reshape(2, -1), values.ravel()
    return dataclasses.replace(data, known=_placed(KnownCells(*arrays), data.mesh))


@enough_memory()
def with_inputs(data: Data, inputs: Mapping[str, np.ndarray]) -> Data:
    """Tiled data with the known inputs of this process's rows, (rows, values) under each name."""
    if not inputs:
        return data
    padded = {
        name: np.pad(values.astype(np.float32), [(0, data.padded - len(values)), (0, 0)])
        for name, values in inputs.items()
    }
    return dataclasses.replace(data, inputs=data.inputs | _placed(padded, data.mesh))


def _placed(arrays: Any, mesh: Mesh | None) -> Any:
    """Put arrays on this process's devices, split along their first axis if there is a mesh."""
    where = mesh and NamedSharding(mesh.local_mesh, PartitionSpec(AXIS))
    return jax.device_put(arrays, where, may_alias=True)


def _segments(parts: list[Any], mesh: Mesh | None) -> Segments:
    """Cut the cells of compressed rows, or columns, into padded segments of one length.

    ``parts`` has a CSR or CSC matrix for each of this process's devices. The length is a power of 2
    from 2 to 64, and within those limits at most half the mean number of cells in a row or column
    that has any.
    """
    lengths = [np.diff(part.indptr) for part in parts]
    cells, owners = gathered(mesh, [[n.sum(), np.count_nonzero(n)] for n in lengths]).sum((0, 1))
    length = 2 ** int(np.log2(np.clip(cells / max(owners, 1) / 2, 2, 64)))
    counts = [-(-n // length) for n in lengths]
    most = rounded(gathered(mesh, [n.sum() for n in counts]).max(), 4)
    owner, listed = (aligned((len(parts), most, n), np.int32) for n in (1, length))
    listed[:] = NO_CELL
    for i, (part, n, count) in enumerate(zip(parts, lengths, counts, strict=True)):
        owner[i, : count.sum(), 0] = np.repeat(np.arange(len(n)), count)
        owner[i, count.sum() :] = NO_CELL
        at = np.repeat((np.cumsum(count) - count) * length - part.indptr[:-1], n)
        listed[i].reshape(-1)[at + np.arange(part.nnz)] = 2 * part.indices + np.isnan(part.data)
    arrays: Any = owner.ravel(), listed.reshape(-1, length)
    return Segments(*arrays)
