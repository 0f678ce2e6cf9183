"""Following a run as it goes: the progress bar, the checkpoint and Ctrl-C."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from .checkpoints import Checkpoint
from .interrupts import held
from .run import Run
from .warmup import progress_of

_PHASES = {"loose": "searching", "strict": "searching", "settle": "settling", "sample": "sampling"}


def progress_bar(total: int, progress: bool | None) -> Any:
    """A bar on standard error. With None, only on a terminal or in a notebook."""
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    layout = "{desc:<9} {percentage:3.0f}%|{bar:24}| {elapsed}{postfix}"
    return tqdm(total=total, desc="compiling", disable=not progress, bar_format=layout)


def follow(
    bar: Any, course: Iterator[Run], since: int = 0, checkpoint: Checkpoint | None = None
) -> tuple[Run, bool]:
    """A run's last value as it goes on from step ``since``, and whether Ctrl-C ended it.

    The course starts with the run as it stands. Ctrl-C is passed on if there are no draws to keep,
    or if there are other processes.
    """
    run, interrupted = next(course), False
    try:
        for run in course:
            if not bar.disable:
                used = np.asarray(run.states.z).any(-1).sum(-1)
                bar.set_description_str(_PHASES[run.phase], refresh=False)
                bar.set_postfix_str(f"features in each chain: {' '.join(map(str, used))}", False)
                bar.update(progress_of(run) - since - bar.n)
            if checkpoint is not None:
                checkpoint.offer(run)
    except KeyboardInterrupt:
        if run.share is not None:  # the other processes are elsewhere, so nothing can be pooled
            raise
        interrupted = True
    if checkpoint is not None:
        with held() as pressed:
            checkpoint.save(run)
        interrupted |= bool(pressed)
    if interrupted and not run.made:
        raise KeyboardInterrupt
    return run, interrupted
