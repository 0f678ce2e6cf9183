"""The host's side of a fit on many devices: joining other processes, and agreeing with them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import hashlib
import ipaddress
import os
import re
import socket
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ibpzoo.data.observations import Axes
from ibpzoo.inference.runtime import internals
from ibpzoo.inference.runtime.devices import AXIS, gathered
from ibpzoo.inference.runtime.forks import refuse_if_forked
from ibpzoo.models.common.arguments import whole_number
from ibpzoo.models.likelihoods.moments import Moments
from ibpzoo.models.model import Model
from ibpzoo.models.spec import to_spec
from ibpzoo.system.errors import InputError
from ibpzoo.system.files import PathLike
from ibpzoo.system.version import __version__

Shard = bool | tuple[str, int, int]
"""Whether to spread the rows over devices, or the (address, count, id) of processes to join."""

BIND_VARIABLE = "JAX_COORDINATOR_BIND_ADDRESS"
"""The environment variable for where the first process listens, if not at the others' address."""

HEARTBEAT_SECONDS = 30
"""A process that is silent for this long is taken to have stopped."""


def mesh_for(shard: Shard) -> Mesh | None:
    """The mesh of devices that share the rows, or None if one device is to hold them all.

    ``shard`` is False for one device, True for all of JAX's, or (address, count, id) to join other
    processes first.
    """
    refuse_if_forked()
    if isinstance(shard, tuple | list) and len(shard) == 3:
        count = whole_number("The number of processes", shard[1], 1)
        _join(str(shard[0]), count, whole_number("A process's id", shard[2], 0))
    elif not isinstance(shard, bool):
        raise InputError(f"shard must be True, False or (address, count, id), not {shard!r}.")
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    if not shard or len(devices) == 1:
        return None
    if len(set(np.bincount([device.process_index for device in devices]))) > 1:
        raise InputError("The processes have different numbers of devices. Give each as many.")
    return Mesh(np.array(devices), (AXIS,))


def part_of(mesh: Mesh | None) -> tuple[int, int] | None:
    """This process's id and the number of processes in the mesh, or None if it is alone."""
    several = mesh is not None and mesh.is_multi_process
    return (jax.process_index(), jax.process_count()) if several else None


def own_path(path: PathLike, mesh: Mesh | None) -> PathLike:
    """This process's version of a file's path, which is unchanged if the process is alone.

    Among several processes, fit.nc is fit.0.nc for the first, as they may share a disk.
    """
    part = part_of(mesh)
    return path if part is None else Path(path).with_suffix(f".{part[0]}{Path(path).suffix}")


def agree(mesh: Mesh | None, model: Model, axes: Axes, *asked: Any) -> None:
    """Refuse to go on unless every process would run the same program.

    The processes compare their models, columns, versions and devices. They also compare ``asked``:
    the call's chains, draws, warm-up and seed, and whether it has a checkpoint.
    """
    if not part_of(mesh):
        return
    try:
        spec: Any = to_spec(model)
    except ValueError:  # it holds a function
        spec = re.sub(r" at 0x\w+", "", str(model))
    names = [labels.tolist() for dim, labels in axes.coords.items() if dim != axes.dims[0]]
    settings = {
        "model": spec,
        "columns": (axes.shape[1:], names),
        "chains, draws, warmup, seed or checkpoint": asked,
        "versions or devices": (__version__, jax.__version__, jax.local_devices()[0].device_kind),
    }
    digests = [hashlib.sha256(str(value).encode()).digest()[:8] for value in settings.values()]
    all_digests = gathered(mesh, np.frombuffer(b"".join(digests), np.uint64))
    if odd := [
        name for name, by_process in zip(settings, all_digests.T, strict=True) if np.ptp(by_process)
    ]:
        raise InputError(
            f"The processes differ in their {' and '.join(odd)}. Make the same call in each, with "
            "its own rows."
        )


def pooled_moments(mesh: Mesh | None, values: Any, axes: Axes, robust: bool = False) -> Moments:
    """Each pixel's moments, pooled over every process's rows.

    Args:
        mesh: the devices that share the rows, or None if one has them all.
        values: this process's rows.
        axes: their description, which says whether they came as 0 and 255.
        robust: whether to clip each pixel's wild values first.
    """
    local = Moments.winsorised(values) if robust else Moments.of(values)
    by_process = zip(*(gathered(mesh, field) for field in local), strict=True)
    moments = functools.reduce(Moments.pooled, (Moments(*fields) for fields in by_process))
    if gathered(mesh, axes.one).max() > 1 and not moments.binary:
        raise InputError(
            "One process's rows hold only 0 and 255, and another's hold more. Give the model a "
            "likelihood."
        )
    return moments


@functools.cache
def _join(address: str, count: int, index: int) -> None:
    """Join the other processes of a fit through ``jax.distributed``. A repeated call does nothing.

    Args:
        address: the first process's HOST:PORT.
        count: how many processes there are.
        index: this process's id, from 0.
    """
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16 and index < count):
        raise InputError(
            f"Cannot be process {index} of {count} at {address!r}. Give the first process's "
            "address as HOST:PORT, and ids that count from 0."
        )
    listen_at = os.environ.get(BIND_VARIABLE) or address  # JAX's own default is every interface
    if index == 0:
        _check_listening(address, listen_at)
    jax.config.update("jax_enable_preemption_service", False)  # or it would ignore SIGTERM
    try:
        jax.distributed.initialize(
            *(address, count, index),
            cluster_detection_method="deactivate",
            coordinator_bind_address=listen_at,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except RuntimeError as error:
        raise InputError(
            f"Cannot join the other processes at {address}: {str(error).splitlines()[0]} Join them "
            "before anything else uses JAX, or call jax.distributed.initialize and give shard=True."
            f" If the first process does not listen there, set {BIND_VARIABLE} for it."
        ) from error
    if _is_loopback(host := host.strip("[]")):
        internals.talk_at(host)
    _share_gpus(count, index)


def _check_listening(address: str, listen_at: str) -> None:
    """Refuse an address that the first process cannot listen at, and warn of one that is local.

    Args:
        address: the HOST:PORT that the other processes connect to.
        listen_at: the HOST:PORT that the first process binds, which is usually the same.
    """
    host, _, port = listen_at.rpartition(":")
    host = host.strip("[]")
    remedy = f"Set {BIND_VARIABLE} to a HOST:PORT of this machine that the others can reach."
    try:
        family, _, _, _, resolved = socket.getaddrinfo(host, int(port), type=socket.SOCK_STREAM)[0]
        socket.create_server(resolved, family=family).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"The first process cannot listen at {listen_at}: {error}. {remedy}"
        ) from error
    if listen_at == address and not _is_loopback(host) and _is_loopback(str(resolved[0])):
        warnings.warn(
            f"Here {host} means {resolved[0]}, which no other machine can reach. {remedy}",
            stacklevel=5,
        )


def own_gpus(machines: list[str], index: int, gpus: int) -> range:
    """The numbers of the GPUs that one process takes, as its equal share of its machine's.

    Args:
        machines: the name of each process's machine, by id.
        index: the process's id.
        gpus: how many GPUs its machine has.
    """
    sharing, before = (names.count(machines[index]) for names in (machines, machines[:index]))
    if gpus < sharing:
        raise InputError(
            f"{sharing} processes are on a machine with {gpus} GPU{'s' * (gpus > 1)}, and each "
            "needs its own. Start fewer, or set JAX_PLATFORMS=cpu in them all."
        )
    return range(before * (gpus // sharing), (before + 1) * (gpus // sharing))


def _share_gpus(count: int, index: int) -> None:
    """Limit JAX to this process's share of its machine's GPUs.

    Left to itself, every process on a machine would take all of them. ``count`` is the number of
    processes on all the machines together, and ``index`` is this one's id among them, from 0.
    """
    store = internals.coordinator()
    machine = socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")
    store.key_value_set(f"ibpzoo/machine/{index}", repr(machine))
    machines = [store.blocking_key_value_get(f"ibpzoo/machine/{i}", 60_000) for i in range(count)]
    if jax.config.values["jax_cuda_visible_devices"] == "all" and (gpus := _gpus()):
        visible = ",".join(map(str, own_gpus(machines, index, gpus)))
        jax.config.update("jax_cuda_visible_devices", visible)


def _gpus() -> int:
    """How many GPUs JAX would use, according to the CUDA driver.

    Asking JAX would start it, and so take them.
    """
    count = ctypes.c_int(0)
    if internals.has_cuda() and jax.config.values["jax_platforms"] != "cpu":
        with contextlib.suppress(OSError):
            driver = ctypes.CDLL("libcuda.so.1")
            driver.cuInit(0)
            driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def _is_loopback(host: str) -> bool:
    """Whether a host is ``localhost`` or a loopback address, which no other machine can reach."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
