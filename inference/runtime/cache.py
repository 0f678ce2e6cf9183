"""Compiled programs on disk, so that a later process need neither trace nor compile them.

Whatever is wrong with a file or with the folder, the answer is that there is no such program.
"""

from __future__ import annotations

import contextlib
import copyreg
import functools
import hashlib
import importlib
import logging
import os
import pickle
import platform
import stat
import sys
import tempfile
import types
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import numpyro
from jax.experimental import serialize_executable
from jax.experimental.layout import Layout

from ibpzoo.inference.numerics.hyper import Hyperprior
from ibpzoo.inference.runtime.internals import start_lapack

MOST_BYTES = 2**30
"""The cache's size limit. Past it, the programs that have gone unused for longest are deleted."""

SUFFIX = ".ibpzoo"
"""The ending of a stored program's file name."""

FOLDER_VARIABLE = "IBPZOO_CACHE_DIR"
"""The environment variable that names the cache's folder."""

_CPU_FIELDS = {
    *("vendor_id", "cpu family", "model", "model name", "flags"),
    *("CPU implementer", "CPU part", "Features"),  # on Arm
}
"""The fields of /proc/cpuinfo that tell one kind of CPU from another."""

_PACKAGE = __name__.partition(".")[0]
_VERSIONED = {_PACKAGE, "builtins", "jax", "jaxlib", "numpy", "numpyro"}
_TRACED = [
    Path(__file__).parents[2] / name for name in ("analysis", "engines", "inference", "models")
]
# Read now, as the files may be upgraded while this process runs what they were.
_SOURCE = hashlib.sha256(
    b"".join(file.read_bytes() for folder in _TRACED for file in sorted(folder.rglob("*.py")))
).hexdigest()

# JAX 0.12 would store a copy of this singleton, and a loaded program's results would then be of
# another type than the same program's had been.
if type(Layout.AUTO).__name__ == "AutoLayoutSingleton":
    copyreg.pickle(type(Layout.AUTO), lambda _: "AutoLayout")


class UsersCode(Exception):
    """A value holds a function or a class whose name does not say what it does."""


def description(value: Any) -> str:
    """Describe a value for a cache key, in text that is the same in every process.

    Values that are traced alike get the same text. It raises ``UsersCode`` for a value that holds
    code whose name does not say what it does.
    """
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return f"{value.dtype}{value.shape}{np.asarray(value).tobytes().hex()}"
    if isinstance(value, jax.sharding.Mesh):
        return str(value.device_ids)
    if isinstance(value, Hyperprior):
        return description(value.distribution)
    if isinstance(value, type | types.FunctionType):
        if str(value.__module__).partition(".")[0] not in _VERSIONED or "<" in value.__qualname__:
            raise UsersCode
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, tuple | list):
        parts = value
    elif isinstance(value, functools.partial) or not _has_fields(value):
        raise UsersCode
    else:
        parts = sorted((value if isinstance(value, dict) else vars(value)).items())
    return f"{description(type(value))}({', '.join(map(description, parts))})"


def name_for(program: str, devices: Sequence[Any]) -> str:
    """A program's name in the cache: a hash of all that its machine code depends on.

    ``program`` is its description. The hash adds our source, the libraries' versions, the
    ``devices``, the CPU and XLA's flags.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = [module.__version__ for module in (jax, jaxlib, np, numpyro)]
    machine = (
        [(device.id, device.device_kind, device.client.platform_version) for device in devices],
        cores,
        _cpu(),
    )
    whole = program, _SOURCE, sys.version, versions, machine, os.environ.get("XLA_FLAGS")
    return hashlib.sha256(repr(whole).encode()).hexdigest()


def load(name: str, devices: Sequence[Any]) -> Any:
    """Load the compiled program that is cached under ``name`` onto these devices.

    The result is None if it is missing or damaged, or if another user could have written it.
    """
    with contextlib.suppress(Exception):
        if (folder := _folder()) is None:
            return None
        with (folder / f"{name}{SUFFIX}").open("rb") as file:
            if not _private(status := os.fstat(file.fileno())) or status.st_size > MOST_BYTES:
                return None
            checksum = file.read(32)
            contents = file.read()
        if checksum != _checksum(name, contents):
            return None
        with contextlib.suppress(OSError):
            os.utime(file.name)
        start_lapack()
        code, argument_tree, result_tree = pickle.loads(zlib.decompress(contents))
        client = devices[0].client
        return serialize_executable.deserialize_and_load(
            code, argument_tree, result_tree, client, devices
        )
    return None


def store(name: str, program: Any) -> None:
    """Write a compiled program to the cache under ``name``, or do nothing if that fails.

    No other process sees part of one.
    """
    with contextlib.suppress(Exception):
        if (folder := _folder()) is None:
            return
        handle, draft = tempfile.mkstemp(SUFFIX, "draft-", folder)
        try:
            with open(handle, "wb") as file:
                contents = zlib.compress(pickle.dumps(serialize_executable.serialize(program)), 1)
                file.write(_checksum(name, contents) + contents)
            os.replace(draft, folder / f"{name}{SUFFIX}")
        finally:
            Path(draft).unlink(missing_ok=True)
        _make_room(folder)


def _has_fields(value: Any) -> bool:
    """Whether a value is a dictionary, or an object whose attributes ``vars`` can list."""
    return isinstance(value, dict) or hasattr(value, "__dict__")


def _checksum(name: str, contents: bytes) -> bytes:
    """The SHA-256 digest of a cached program's name and contents, which heads its file."""
    return hashlib.sha256(name.encode() + contents).digest()


@functools.cache
def _cpu() -> list[str]:
    """This CPU's make and model, and its instructions. XLA tunes for more than NumPy knows of."""
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    try:
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    except OSError:  # it is not Linux
        lines = [f"model name: {platform.processor()}"]
    named = [line for line in lines if line.partition(":")[0].strip() in _CPU_FIELDS]
    return [platform.machine(), *named, *(name for name, present in features.items() if present)]


def _folder() -> Path | None:
    """The cache's folder, made if need be, or None if caching is off or others can write there.

    It is the folder that was named for ibpzoo or for JAX, or else the user's own cache folder.
    """
    config: Any = jax.config
    if not config.jax_enable_compilation_cache:
        return None
    named = os.environ.get(FOLDER_VARIABLE) or str(config.jax_compilation_cache_dir or "")
    if not named or "://" in named:
        import platformdirs

        named = platformdirs.user_cache_dir("ibpzoo", False)
    folder = Path(named)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder if _private(folder.stat()) else _pass_over(folder)


def _private(status: os.stat_result) -> bool:
    """Whether no other user but root can have written the file or folder with this status.

    That matters because loading a program runs code from the file.
    """
    if not hasattr(os, "geteuid"):  # on Windows, the folder is inside the user's profile
        return True
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid in (os.geteuid(), 0) and not shared


@functools.cache
def _pass_over(folder: Path) -> None:
    """Warn, once for each folder, that no programs are cached there as others can write to it."""
    logging.getLogger(_PACKAGE).warning(
        "ibpzoo keeps no compiled programs in %s, as other users can write there. To start faster, "
        "take that right away (chmod go-w), or set IBPZOO_CACHE_DIR to another folder.",
        folder,
    )


def _make_room(folder: Path) -> None:
    """Delete the least recently used programs in the folder, until the rest fit ``MOST_BYTES``."""
    files = []
    for path in folder.glob(f"*{SUFFIX}"):
        with contextlib.suppress(OSError):  # another process is making room too
            files.append((path.stat(), path))
    size = 0
    for status, path in sorted(files, key=lambda pair: -pair[0].st_mtime):
        if (size := size + status.st_size) > MOST_BYTES:
            path.unlink(missing_ok=True)
