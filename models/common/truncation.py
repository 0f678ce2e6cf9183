"""The number of features that a model has room for when its ``max_features`` is None."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

DEFAULT_SIZE = 16
"""The truncation wherever no search has asked for a larger one."""

_SIZE = contextvars.ContextVar("truncation", default=DEFAULT_SIZE)


def default_size() -> int:
    """The number of features that a model has room for here, if its ``max_features`` is None."""
    return _SIZE.get()


def call_with_size(size: int, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Return ``function(*args, **kwargs)``, with the default truncation set to ``size`` meanwhile.

    Any model that it calls whose ``max_features`` is None then has room for ``size`` features.
    """
    token = _SIZE.set(size)
    try:
        return function(*args, **kwargs)
    finally:
        _SIZE.reset(token)
