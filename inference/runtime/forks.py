"""JAX's threads do not survive a fork, so a forked process would wait for them without end."""

from __future__ import annotations

import os

from ibpzoo.inference.runtime.internals import has_started

_forked: list[bool] = []

if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(after_in_child=lambda: _forked.append(has_started()))


def refuse_if_forked() -> None:
    """Stop with an error in a process that was forked after JAX had started."""
    if any(_forked):
        raise RuntimeError(
            "This process was forked from one that had already used JAX, and would hang. Start it "
            'by "spawn", as in multiprocessing.get_context("spawn").Pool().'
        )
