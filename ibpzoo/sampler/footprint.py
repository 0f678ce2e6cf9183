"""The memory that a fit will take, estimated from shapes alone before anything is compiled."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import jax
from jax.sharding import Mesh

from ibpzoo.data.observations import is_large, stored_values
from ibpzoo.inference.data.rows import tile_height
from ibpzoo.inference.numerics.chains import MANY_ROWS, take_turns
from ibpzoo.inference.runtime.cores import groups_for
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.models.model import Model
from ibpzoo.sampler.draws import BUDGET, keeps_rows
from ibpzoo.sampler.run import LADDER
from ibpzoo.system import memory

COMPILING = 8e8
"""What the compiler takes, whatever the job."""

_REMEDIES = {
    "data": "Give fewer rows, or smaller items.",
    "chains": "Use fewer rows or chains, or a smaller max_features.",
    "features": "Use smaller items, a small feature_shape, fewer chains or a smaller max_features.",
    "transformations": "Use fewer rotations and scalings, smaller images, or fewer chains.",
    "draws": "Ask for fewer draws or chains.",
    "triplets": "Use fewer triplets or anchors, or a smaller max_features.",
}
"""For each part of the estimate, what to do if it is the largest."""

_ON_DEVICE = "data", "chains", "features", "transformations", "triplets"
_ON_HOST = "data", "draws", "triplets"
"""With an accelerator. Data is laid out on the host before it is sent."""

_BY_ROW = "data", "chains"
"""Devices share these. Each has the whole of the others."""


def affordable(
    model: Model,
    shape: tuple[int, ...],
    missing: bool,
    chains: int,
    draws: int,
    triplets: int = 0,
    stored: int | None = None,
    mesh: Mesh | None = None,
) -> int:
    """The largest truncation that warm-up has the memory for. If there is none, refuse the fit."""
    jax.devices()  # starting JAX takes some, so that comes first
    devices = jax.local_devices()[:1] if mesh is None else mesh.local_devices
    free, device = memory.room(), min(map(_device_room, devices))
    sizes = LADDER[-1:] if model.couples_rows else LADDER[::-1]  # only a search grows by steps
    for size in [model.max_features] if model.max_features else sizes:
        parts = estimate(model, shape, missing, chains, draws, size, triplets, stored)
        each = {name: parts[name] / (len(devices) if name in _BY_ROW else 1) for name in _ON_DEVICE}
        if math.isinf(device):  # the devices are the host's CPUs
            parts |= {name: len(devices) * own for name, own in each.items()}
        else:
            parts = {name: parts[name] for name in _ON_HOST}
        needed, limit, holder = COMPILING + sum(parts.values()), free, "this process"
        if sum(each.values()) - device > needed - limit:
            parts, needed, limit = each, sum(each.values()), device
            holder = f"{'each' if mesh else 'the'} {devices[0].platform.upper()}"
        if needed <= limit:
            break
    poses, positions = model.reach(shape[1:])
    job = (
        f"A fit of {shape[0]:,} rows of {' x '.join(f'{n:,}' for n in shape[1:])} with {size:,} "
        f"features{f', {poses * positions:,} transformations' * (poses * positions > 1)} and "
        f"{chains:,} chain{'s' * (chains > 1)}"
    )
    largest = max(parts, key=parts.__getitem__)
    memory.require(needed, job, f"Most is for the {largest}. {_REMEDIES[largest]}", limit, holder)
    return size


def check_size(model: Model, X: Any, chains: int, mesh: Mesh | None = None) -> None:
    """Refuse large data at once, and not after a pass over it, if no likelihood would fit it."""
    if is_large(X) and 2 <= X.ndim <= 4:
        if model.likelihood is None:  # that which needs the least
            model = dataclasses.replace(model, likelihood=LinearGaussian())
        affordable(model, X.shape, False, chains, 1, 0, stored_values(X), mesh)


def _device_room(device: Any) -> float:
    """The bytes that JAX may use on a device, or infinity if it has no memory of its own."""
    return (device.memory_stats() or {}).get("bytes_limit") or math.inf


def estimate(
    model: Model,
    shape: tuple[int, ...],
    missing: bool,
    chains: int,
    draws: int,
    size: int,
    triplets: int = 0,
    stored: int | None = None,
) -> dict[str, float]:
    """Bytes at the peak, by what they are for. ``python -m benchmarks.machine memory`` checks them.

    ``stored`` is how many values a sparse matrix holds.
    """
    rows, item = shape[0], shape[1:]
    pixels, feature = math.prod(item), math.prod(model.layout(item).feature)
    poses, positions = model.reach(item)
    given = model.likelihood is not None and not model.likelihood.generative
    quick = stored is not None or (given and not missing) or model.by_gram(missing)
    many = rows >= MANY_ROWS
    at_once = groups_for(chains, rows) if take_turns(rows, pixels, positions) else chains
    # For each row and feature: a chain's state and means, old and new, and then its temporaries.
    held, work = (4 if many else 10) + 8 * model.transformed, 30 if model.transformed else 8
    cells = rows * pixels * (20.0 if model.copies_data else 4.0 + missing)
    tile = min(rows, tile_height(pixels * poses)) * pixels * poses
    draw = chains * size * (8 * feature + 5 * rows * keeps_rows(rows, size) + 24)
    parts = {
        "data": cells if stored is None else 12.0 * (stored + rows),
        "chains": rows
        * (size * (chains * held + at_once * work) + at_once * 12 * pixels * (not quick)),
        "features": chains * size * (feature * 120 + size * 40),
        "transformations": at_once * tile * 80,
        "draws": 3 * min(draws * draw, max(BUDGET, 2 * draw)) + 200 * chains * draws,
        "triplets": triplets * (200 + 12 * chains * size) + model.own_bytes(rows, pixels),
    }
    if model.lists:  # whole images of gains and activations, and each feature ready to correlate
        slots = rows * (8 * pixels // feature + 16 if model.repeats else size)
        block = min(pixels, 16 * feature) if model.shares_offset else pixels
        parts["data"] = rows * pixels * (4.0 + missing)
        parts["chains"] = chains * slots * 40 + at_once * (rows * pixels * 48 + slots * 100)
        parts["transformations"] = at_once * poses * (size * max(24 * block, 2**22) + 2**24)
        parts["draws"] += 12 * min(chains * draws * pixels * (not model.repeats), BUDGET / 4)
    if stored is not None and getattr(model.likelihood, "binary", False):  # its ones, twice more
        parts["data"] += 36.0 * stored
    if model.amplitudes and not model.lists:
        parts["chains"] += rows * size * (chains * 24 + at_once * 32)
    if model.draws_latent and (missing or getattr(model.likelihood, "latent", False)):
        parts["data"] += rows * pixels * 64.0
        parts["chains"] += rows * pixels * (chains * 8 + at_once * 16)
    if model.heavy_tails:  # each cell's weight, old and new, and its residual
        parts["chains"] += rows * pixels * (chains * 8 + at_once * 24)
    if stored is None and model.by_gram(missing):  # each tile's sums, at most
        parts["data"] += 8 * pixels * rows / tile_height(pixels)
    if positions > 1:  # every feature is slid over every other, to match them
        parts["features"] += chains * size * (size + 4) * feature * 12 * min(poses, 8)
    if poses > 1 and not model.lists:
        parts["transformations"] += poses * (64 * pixels + 200 * poses) + 600 * pixels
    return parts
