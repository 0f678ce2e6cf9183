"""The memory that a fit will take, estimated from shapes alone before anything is compiled."""

from __future__ import annotations

import math
from typing import Any

import jax
from jax.sharding import Mesh

from ibpzoo.data.observations import is_large, stored_values
from ibpzoo.models.likelihoods.linear_gaussian import LinearGaussian
from ibpzoo.sampler.engine import Engine, Load
from ibpzoo.system import memory

COMPILING = 8e8
"""The bytes that the compiler takes, whatever the job."""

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
"""The parts of the estimate that are held on the devices."""

_ON_HOST = "data", "draws", "triplets"
"""The parts that the host holds beside an accelerator. Data is laid out there before it is sent."""

_BY_ROW = "data", "chains"
"""The parts that are divided among the devices. Each device has the whole of the other parts."""


def affordable(engine: Engine, load: Load, mesh: Mesh | None = None) -> int:
    """The largest truncation that a fit has the memory for. If there is none, refuse the fit.

    Args:
        engine: the model's sampler, which estimates the memory.
        load: the size of the fit. Its own ``size`` is not used: that is the model's truncation, or
            each of the engine's in turn.
        mesh: the devices that share the rows, or None if one has them all.
    """
    jax.devices()  # starting JAX takes some, so that comes first
    devices = jax.local_devices()[:1] if mesh is None else mesh.local_devices
    host_room = memory.room()
    device_room = min(map(_device_room, devices))
    fixed = engine.model.max_features
    for size in [fixed] if fixed else engine.truncations[::-1]:
        uses = engine.memory(load._replace(size=size))
        on_device = {
            name: uses[name] / (len(devices) if name in _BY_ROW else 1) for name in _ON_DEVICE
        }
        if math.isinf(device_room):  # the devices are the host's CPUs
            uses |= {name: len(devices) * amount for name, amount in on_device.items()}
        else:
            uses = {name: uses[name] for name in _ON_HOST}
        needed = COMPILING + sum(uses.values())
        limit = host_room
        holder = "this process"
        if sum(on_device.values()) - device_room > needed - limit:
            uses = on_device
            needed = sum(on_device.values())
            limit = device_room
            holder = f"{'each' if mesh else 'the'} {devices[0].platform.upper()}"
        if needed <= limit:
            break

    rows, *item = load.shape
    transforms = math.prod(engine.model.reach(tuple(item)))
    job = (
        f"A fit of {rows:,} rows of {' x '.join(f'{length:,}' for length in item)} with {size:,} "
        f"features{f', {transforms:,} transformations' * (transforms > 1)} and "
        f"{load.chains:,} chain{'s' * (load.chains > 1)}"
    )
    largest = max(uses, key=uses.__getitem__)
    memory.require(needed, job, f"Most is for the {largest}. {_REMEDIES[largest]}", limit, holder)
    return size


def check_size(engine: Engine, X: Any, chains: int, mesh: Mesh | None = None) -> None:
    """Refuse large data X if a fit would run out of memory even with the cheapest likelihood.

    It takes only X's size, so the refusal comes at once, and not after a pass over the data. A
    model that names its likelihood is judged with that one.
    """
    if is_large(X) and 2 <= X.ndim <= 4:
        model = engine.model
        if model.lists and getattr(model, "feature_shape", None) is None:
            return  # its frame may yet be found from the data
        frugal = model if model.likelihood else model.replace(likelihood=LinearGaussian())
        load = Load(X.shape, False, chains, draws=1, stored=stored_values(X))
        affordable(type(engine)(frugal), load, mesh)


def _device_room(device: Any) -> float:
    """The bytes that JAX may use on a device, or infinity if it has no memory of its own."""
    return (device.memory_stats() or {}).get("bytes_limit") or math.inf
