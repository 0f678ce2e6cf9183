"""Following a run as it goes: the meter, the checkpoint and Ctrl-C."""

from __future__ import annotations

from collections.abc import Iterator

from .checkpoints import Checkpoint
from .interrupts import held
from .meter import Meter
from .run import Run


def follow(
    meter: Meter, course: Iterator[Run], checkpoint: Checkpoint | None = None
) -> tuple[Run, bool]:
    """A run's last value, and whether Ctrl-C ended it.

    The course starts with the run as it stands. Ctrl-C is passed on if there are no draws to keep,
    or if there are other processes.
    """
    run, interrupted = next(course), False
    meter.start(run)
    try:
        for run in course:
            meter.advance(run)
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
