"""From a matrix on the host to tiles on the devices, with one copy at most."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ibpzoo.inference.data.padding import Width, rounded
from ibpzoo.inference.data.rows import Data, tile_height
from ibpzoo.inference.data.sparse import SparseRows
from ibpzoo.inference.runtime.devices import AXIS, enough_memory, gathered
from ibpzoo.system.errors import InputError

BLOCK_CELLS = 2**21


def blocks(X: Any) -> Iterator[tuple[slice, np.ndarray]]:
    """An array or a CSR matrix, a few dense rows at a time, so that temporaries stay small."""
    step = max(BLOCK_CELLS // max(math.prod(X.shape[1:]), 1), 1)
    for start in range(0, X.shape[0], step):
        rows = slice(start, min(start + step, X.shape[0]))
        yield rows, X[rows].toarray() if scipy.sparse.issparse(X) else X[rows]


def has_missing(X: Any) -> bool:
    """Whether an array or a CSR matrix holds NaN."""
    return bool(np.isnan((X.data if scipy.sparse.issparse(X) else X).min(initial=0)))


@enough_memory()
def tiled(
    X: Any,
    units: Any = (0, 1),
    load: float = 1,
    mesh: Mesh | None = None,
    summed: bool = False,
    rows: int = 0,
    columns: int | None = None,
) -> Data:
    """This process's rows as (X - centre) / scale. NaN marks a missing value.

    ``load`` is how many tiles' worth of temporaries should stay in cache. With a mesh, the rows
    fill this process's devices in turn. ``summed`` asks for ``Data.sums``. ``rows`` and
    ``columns`` are what to pad to.
    """
    local = 1 if mesh is None else mesh.local_mesh.size
    own = math.prod(X.shape[1:])
    pixels, width = (own, Width()) if columns is None else (columns, Width(own))
    counts, missing, sparse = gathered(
        mesh, [X.shape[0], has_missing(X), scipy.sparse.issparse(X)]
    ).T
    most = -(-max(int(counts.max()), rows) // local)
    tiles = -(-most // tile_height(math.ceil(pixels * load)))
    height = -(-most // tiles)
    if tiles > 1 and height > 256:  # a CPU takes five times as long to draw an odd number of bits
        height += height % 2
    padded = tiles * height
    if padded * local * len(counts) >= 2**31 - 1:
        raise InputError(f"{counts.sum():,} rows are too many to number. Give under two billion.")
    held = (counts[:, None] - padded * np.arange(local)).clip(0, padded)
    layout = int(counts.sum()), tiles, bool(missing.any()), tuple(held.ravel().tolist()), mesh
    where = mesh and NamedSharding(mesh.local_mesh, PartitionSpec(AXIS))

    if sparse.any():  # every process must run the same program
        X = scipy.sparse.csr_array(X)
        return Data(_sparse_rows(X, units, local, padded, mesh, where), None, *layout)

    x = aligned((local * padded, pixels), np.float32)
    observed = aligned(x.shape, bool) if missing.any() else None
    for at, block in blocks(X):
        x[at, :own] = (block.reshape(len(block), -1) - units[0]) / units[1]
        if observed is not None:
            observed[at, :own] = ~np.isnan(x[at, :own])
            x[at][~observed[at]] = 0
    sums = _sums(x, local * tiles) if summed and tiles > 1 else None
    x, observed, sums = jax.device_put((x, observed, sums), where, may_alias=True)
    return Data(x, observed, *layout, sums, width)


def _sums(x: np.ndarray, tiles: int) -> np.ndarray:
    sums = np.empty((tiles, 2, x.shape[1]), np.float32)
    for own, rows in zip(sums, np.split(x, tiles), strict=True):
        own[:] = rows.sum(0, float), (rows**2).sum(0, float)
    return sums


def _sparse_rows(X: Any, units: Any, local: int, padded: int, mesh: Any, where: Any) -> SparseRows:
    starts = np.pad(X.indptr, (0, local * padded - X.shape[0]), "edge")
    cuts = starts[::padded]
    widest, most = gathered(mesh, [int(np.diff(a).max(initial=1)) for a in (starts, cuts)]).max(0)
    widest = rounded(widest, 4)
    most = rounded(most, 5)
    values, columns = (aligned((local * int(most),), dtype) for dtype in (np.float32, np.int32))
    for i, (start, end) in enumerate(itertools.pairwise(cuts)):
        values[i * most :][: end - start] = X.data[start:end]
        columns[i * most :][: end - start] = X.indices[start:end]
    spans = np.stack([starts[:-1], starts[1:]], 1) - np.repeat(cuts[:-1], padded)[:, None]
    placed: tuple[Any, Any, Any] = jax.device_put(
        (values, columns, spans.astype(np.int32)), where, may_alias=True
    )
    centre, scale = (jnp.asarray(np.broadcast_to(a, X.shape[1]), jnp.float32) for a in units)
    return SparseRows(*placed, (centre, scale), int(widest))


def aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that a CPU device can use where they are."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
