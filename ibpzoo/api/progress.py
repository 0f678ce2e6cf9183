"""Following a run as it goes: the meter, the checkpoint and Ctrl-C."""

from __future__ import annotations

from collections.abc import Iterator

from ibpzoo.io.checkpoints import Checkpoint
from ibpzoo.sampler.meter import Meter
from ibpzoo.sampler.run import Run, Sampled
from ibpzoo.system.interrupts import held


def follow(
    meter: Meter, course: Iterator[Run], checkpoint: Checkpoint | None = None
) -> tuple[Sampled, bool]:
    """A run's last value, and whether Ctrl-C ended it.

    The course starts with the run as it stands. Ctrl-C is passed on if there are no draws to keep,
    or if there are other processes.
    """
    run = next(course)
    interrupted = False
    meter.start(run)
    try:
        for run in course:
            meter.advance(run)
            if checkpoint is not None:
                checkpoint.offer(run)
    except KeyboardInterrupt:
        if run.setup.share:  # the other processes are elsewhere, so nothing can be pooled
            raise
        interrupted = True
    if checkpoint is not None:
        with held() as pressed:
            checkpoint.save(run)
        interrupted |= bool(pressed)
    if not isinstance(run, Sampled):
        raise KeyboardInterrupt
    return run, interrupted
