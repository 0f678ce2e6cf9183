"""Chains on several cores. XLA cannot share out the many small steps of one program."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from ibpzoo.inference.numerics.chains import is_many


def groups_for(chains: int, rows: int) -> int:
    """Into how many equal groups to divide the chains of one device, each for a core of its own.

    With many rows, each would need too much memory, and XLA's own threads have enough to do.
    """
    if jax.default_backend() != "cpu" or is_many(rows):
        return 1
    return max(n for n in range(1, usable() + 1) if chains % n == 0)


def usable() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def divided(given: dict[str, Any], by_chain: tuple[str, ...], groups: int) -> list[dict[str, Any]]:
    """Split a call's arguments among equal ``groups`` of chains, as a dictionary for each group.

    ``given`` has the arguments by name. Those in ``by_chain`` have the chains on their first axis,
    and are split along it. Every group gets the others whole.
    """
    chain_arguments = {name: given[name] for name in by_chain}
    return [
        given | jax.tree.map(lambda a, i=i: np.split(np.asarray(a), groups)[i], chain_arguments)
        for i in range(groups)
    ]


def side_by_side(run: Callable[[Any], Any], arguments: list[Any]) -> Any:
    """Call ``run`` on each group of chains' ``arguments`` at once, each in a thread.

    Returns their results, joined along the first axis, which is the chains'.
    """
    with ThreadPoolExecutor(len(arguments) - 1, "ibpzoo-chains") as pool:
        others = [pool.submit(run, group) for group in arguments[1:]]
        results = [run(arguments[0]), *(other.result() for other in others)]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)
