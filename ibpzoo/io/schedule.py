"""When a checkpoint is saved, and what happens if it cannot be."""

from __future__ import annotations

import contextlib
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

LEAST_SECONDS = 1.0
"""The shortest wait between saves. The usual wait is a tenth of the time so far."""

MOST_SECONDS = 60.0
"""The longest wait between saves, unless saving is so slow that ``WORK_PER_SAVE`` asks for more."""

WORK_PER_SAVE = 10
"""The work between two saves takes at least this many times as long as a save."""

AFRESH = "To start afresh, delete it or name another file."
"""The last remedy in any refusal of a checkpoint."""


class Schedule:
    """The time at which a run's next save is due. The first is due at once."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._due = 0.0

    def is_due(self) -> bool:
        """Whether it is time to save."""
        return time.monotonic() >= self._due

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Time the save within the block, and then set when the next is due."""
        began = time.monotonic()
        yield
        now = time.monotonic()
        wait = min(max((now - self._began) / 10, LEAST_SECONDS), MOST_SECONDS)
        self._due = now + max(wait, WORK_PER_SAVE * (now - began))


def tried(step: Callable[[], Any]) -> bool:
    """Run one step of saving a checkpoint, and return whether it worked. An OSError only warns."""
    try:
        step()
    except OSError as error:
        warnings.warn(f"Sampling goes on, but the checkpoint lags. {error}", stacklevel=3)
        return False
    return True
