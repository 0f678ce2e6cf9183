"""What Ctrl-C leaves of a run."""

from __future__ import annotations

import contextlib
import signal
import threading
import warnings
from collections.abc import Iterator
from typing import Any


class Interrupted(UserWarning):
    """Ctrl-C cut a fit short. It carries that ``fit``, in case warnings are errors."""

    fit: Any = None


@contextlib.contextmanager
def whole_fits() -> Iterator[None]:
    """For callers that must not go on with a shortened fit: Ctrl-C stops them too."""
    try:
        with warnings.catch_warnings(action="error", category=Interrupted):
            yield
    except Interrupted as warning:
        raise KeyboardInterrupt from warning


@contextlib.contextmanager
def held() -> Iterator[list[int]]:
    """For work that saves a fit: a first Ctrl-C only joins the list, and a second one stops it."""
    pressed: list[int] = []
    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not usual or threading.current_thread() is not threading.main_thread():
        yield pressed
        return

    def note(number: int, frame: Any) -> None:
        if pressed:
            raise KeyboardInterrupt
        pressed.append(number)

    signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
