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

    @classmethod
    def after(cls, draws: int, fit: Any) -> Interrupted:
        """The warning for a fit whose chains had each made this many draws."""
        warning = cls(
            f"Interrupted: the fit has the {draws:,} draws that each chain had made. sample_more "
            "carries it on."
        )
        warning.fit = fit
        return warning


@contextlib.contextmanager
def whole_fits() -> Iterator[None]:
    """Make a fit that Ctrl-C cuts short within the block raise KeyboardInterrupt.

    Usually such a fit is returned with an ``Interrupted`` warning. This is for callers that must
    not go on with a shortened fit.
    """
    try:
        with warnings.catch_warnings(action="error", category=Interrupted):
            yield
    except Interrupted as warning:
        raise KeyboardInterrupt from warning


@contextlib.contextmanager
def held() -> Iterator[list[int]]:
    """Hold back the first Ctrl-C within the block, so that work that saves a fit can finish.

    It yields a list, which is empty until a first Ctrl-C adds its signal number. A second Ctrl-C
    raises KeyboardInterrupt. Nothing is held outside the main thread, or if the program has its own
    handler for the signal.
    """
    pressed: list[int] = []
    has_default_handler = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not has_default_handler or threading.current_thread() is not threading.main_thread():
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
