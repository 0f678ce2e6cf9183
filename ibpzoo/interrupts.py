"""What Ctrl-C leaves of a run."""

from __future__ import annotations

import contextlib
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
