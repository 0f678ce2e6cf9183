"""Following a run as it goes: the meter, the checkpoint and Ctrl-C."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

from ibpzoo.sampler.meter import Followed, Meter
from ibpzoo.system.interrupts import held


class Saver(Protocol):
    """A checkpoint: it saves a run that it is offered if a save is due, and always if told to."""

    def offer(self, run: Any) -> None: ...

    def save(self, run: Any) -> None: ...


def follow(
    meter: Meter, course: Iterator[Followed], checkpoint: Saver | None = None
) -> tuple[Any, bool]:
    """Drive a run to its end, while showing its progress and saving checkpoints.

    Ctrl-C ends the run early. It is raised again if there are no draws to keep, or if there are
    other processes.

    Args:
        meter: the progress display.
        course: yields the run as it stands, and then again after each piece of work.
        checkpoint: where to save the run as it goes, or None.

    Returns:
        The run as it ended, and whether Ctrl-C ended it.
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
        if run.standing.is_shared:  # the other processes are elsewhere, so nothing can be pooled
            raise
        interrupted = True
    if checkpoint is not None:
        with held() as pressed:
            checkpoint.save(run)
        interrupted |= bool(pressed)
    if not run.standing.has_draws:
        raise KeyboardInterrupt
    return run, interrupted
