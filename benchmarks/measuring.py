"""Peak memory, which only a new process can show, and the time that JAX spends compiling."""

from __future__ import annotations

import collections
import multiprocessing
import re
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result of a call that is made in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak() -> int:
    """The most bytes that this process has held."""
    if sys.platform == "linux":  # there, getrusage starts from the parent's peak
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def compile_clock() -> Callable[[], dict[str, float]]:
    """A function that gives the seconds so far in each stage: trace, to_mlir and backend."""
    spans = collections.defaultdict(list)

    def listen(event: str, start: float, end: float, **_: Any) -> None:
        if stage := re.search(r"compile/.*(trace|to_mlir|backend)", event):
            spans[stage[1]].append((start, end))

    def seconds(own: list[tuple[float, float]]) -> float:
        """Traces nest, so this is the length of their union."""
        total = reached = 0.0
        for start, end in sorted(own):
            total, reached = total + max(end - max(start, reached), 0), max(reached, end)
        return total

    jax.monitoring.register_event_time_span_listener(listen)
    return lambda: {stage: seconds(own) for stage, own in spans.items()}
