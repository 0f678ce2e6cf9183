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
"""The host works on about this many cells at a time, so that temporaries stay small."""


def blocks(X: Any) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield an array or a CSR matrix a few rows at a time, so that temporaries stay small.

    Each item is a slice of the rows, and those rows as a dense array.
    """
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
    """Standardise this process's rows, pad them to whole tiles and put them on the devices.

    Args:
        X: an array or a CSR matrix, with the rows first. NaN marks a missing value.
        units: the centre and the scale. The kernels see (X - centre) / scale.
        load: how many tiles' worth of temporaries should stay in cache.
        mesh: the devices that share the rows, or None for one. The rows fill this process's devices
            in turn.
        summed: whether to keep each tile's column sums and sums of squares, as ``Data.sums``.
        rows: the least number of rows to pad to.
        columns: the number of columns to pad dense data to, or None to add none.
    """
    local_devices = 1 if mesh is None else mesh.local_mesh.size
    real_pixels = math.prod(X.shape[1:])
    pixels, width = (real_pixels, Width()) if columns is None else (columns, Width(real_pixels))
    counts, missing, sparse = gathered(
        mesh, [X.shape[0], has_missing(X), scipy.sparse.issparse(X)]
    ).T
    most = -(-max(int(counts.max()), rows) // local_devices)
    tiles = -(-most // tile_height(math.ceil(pixels * load)))
    height = -(-most // tiles)
    if tiles > 1 and height > 256:  # a CPU takes five times as long to draw an odd number of bits
        height += height % 2
    padded = tiles * height
    if padded * local_devices * len(counts) >= 2**31 - 1:
        raise InputError(f"{counts.sum():,} rows are too many to number. Give under two billion.")
    held = (counts[:, None] - padded * np.arange(local_devices)).clip(0, padded)
    layout = int(counts.sum()), tiles, bool(missing.any()), tuple(held.ravel().tolist()), mesh
    where = mesh and NamedSharding(mesh.local_mesh, PartitionSpec(AXIS))

    if sparse.any():  # every process must run the same program
        X = scipy.sparse.csr_array(X)
        return Data(_sparse_rows(X, units, local_devices, padded, mesh, where), None, *layout)

    x = aligned((local_devices * padded, pixels), np.float32)
    observed = aligned(x.shape, bool) if missing.any() else None
    for at, block in blocks(X):
        x[at, :real_pixels] = (block.reshape(len(block), -1) - units[0]) / units[1]
        if observed is not None:
            observed[at, :real_pixels] = ~np.isnan(x[at, :real_pixels])
            x[at][~observed[at]] = 0
    sums = _sums(x, local_devices * tiles) if summed and tiles > 1 else None
    x, observed, sums = jax.device_put((x, observed, sums), where, may_alias=True)
    return Data(x, observed, *layout, sums, width)


def _sums(x: np.ndarray, tiles: int) -> np.ndarray:
    """(tiles, 2, pixels): each tile's column sums and sums of squares, added up in float64."""
    sums = np.empty((tiles, 2, x.shape[1]), np.float32)
    for tile_sums, rows in zip(sums, np.split(x, tiles), strict=True):
        tile_sums[:] = rows.sum(0, float), (rows**2).sum(0, float)
    return sums


def _sparse_rows(
    X: Any, units: Any, local_devices: int, padded: int, mesh: Any, sharding: Any
) -> SparseRows:
    """Divide a CSR matrix's rows among this process's devices, as ``SparseRows``.

    Args:
        X: this process's rows.
        units: the columns' centre and scale.
        local_devices: how many devices this process has.
        padded: how many rows each device takes, padding included.
        mesh, sharding: the fit's devices and how arrays are split among them, or None for one.
    """
    starts = np.pad(X.indptr, (0, local_devices * padded - X.shape[0]), "edge")
    cuts = starts[::padded]
    widest, most = gathered(mesh, [int(np.diff(a).max(initial=1)) for a in (starts, cuts)]).max(0)
    widest = rounded(widest, 4)
    most = rounded(most, 5)
    values, columns = (
        aligned((local_devices * int(most),), dtype) for dtype in (np.float32, np.int32)
    )
    for i, (start, end) in enumerate(itertools.pairwise(cuts)):
        values[i * most :][: end - start] = X.data[start:end]
        columns[i * most :][: end - start] = X.indices[start:end]
    spans = np.stack([starts[:-1], starts[1:]], 1) - np.repeat(cuts[:-1], padded)[:, None]
    placed: tuple[Any, Any, Any] = jax.device_put(
        (values, columns, spans.astype(np.int32)), sharding, may_alias=True
    )
    centre, scale = (jnp.asarray(np.broadcast_to(a, X.shape[1]), jnp.float32) for a in units)
    return SparseRows(*placed, (centre, scale), int(widest))


def aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """An array of zeros aligned to 64 bytes, which a CPU device can use without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
