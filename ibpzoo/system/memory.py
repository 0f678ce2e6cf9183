"""How much memory this process may still take, and the refusal of a job that needs more."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from ibpzoo.system.errors import InputError

OVERRIDE = "IBPZOO_MEMORY"
"""The environment variable that states the memory, in GB, in place of what is found."""


class TooLarge(InputError, MemoryError):
    """A job that was refused before it could run out of memory."""


def room() -> float:
    """How many more bytes of memory this process may take.

    That is the least that the machine, the container and the process's own limits leave, unless
    ``IBPZOO_MEMORY`` states it. What other programs hold is not counted, so the same job always
    gets the same answer.
    """
    if stated := os.environ.get(OVERRIDE):
        with contextlib.suppress(ValueError):
            if float(stated) > 0:
                return float(stated) * 1e9
        raise InputError(f"{OVERRIDE} is {stated!r}. Set it to a number of GB, such as 16.")
    process = psutil.Process()
    used = process.memory_info()
    left = [limit - used.rss for limit in (psutil.virtual_memory().total, *_container_limits())]
    for name, field in ("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data"):
        if hasattr(psutil, name) and (limit := process.rlimit(getattr(psutil, name))[0]) > 0:
            left.append(limit - getattr(used, field))
    return max(min(left), 0)


def require(
    needed: float, job: str, remedy: str, free: float | None = None, holder: str = "this process"
) -> None:
    """Raise ``TooLarge`` if a job needs more memory than is left.

    Args:
        needed: the bytes that the job would take. Less than 1 MiB is always allowed.
        job: the job as the subject of the message, such as "Reading data.csv".
        remedy: a sentence that tells the user what to do.
        free: the bytes that are left, or None to ask the system.
        holder: whose memory it is, for the message, such as "the GPU".
    """
    if needed < 2**20:  # not worth asking the system
        return
    free = room() if free is None else free
    if needed > free:
        raise TooLarge(
            f"{job} would need about {amount(needed)} of memory, and {holder} can have "
            f"{amount(free)} more. {remedy}"
        )


def release() -> None:
    """Return freed heap memory, such as the compiler's, to the operating system on Linux.

    The C library would otherwise keep it, and add to it.
    """
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def amount(size: float) -> str:
    """Format a number of bytes for a message, as "250 MB" or "1.5 GB"."""
    if size < 1e9:
        return f"{size / 1e6:.0f} MB"
    return f"{size / 1e9:,.{int(size < 1e11)}f} GB"


def _container_limits() -> Iterator[int]:
    """Yield the memory limits, in bytes, of this process's Linux control group and its parents."""
    listing = Path("/proc/self/cgroup")
    root = Path("/sys/fs/cgroup")
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers in ("", "memory"):
            file = "memory.limit_in_bytes" if controllers else "memory.max"
            group = Path(name.lstrip("/"))
            for folder in group, *group.parents:
                with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                    yield int((root / controllers / folder / file).read_text())
