"""Letting a model inside a user's function code new rows as it coded the training rows.

``Mixed`` reads its columns' levels and quantiles from the data, and covariates are standardised by
it. A user's function builds its model afresh in each call, and so would take them from new rows.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

_SETTLED: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar(
    "settled", default=None
)


def as_trained(model: Any) -> Any:
    """A model with any fields that an enclosing ``call_as_trained`` has settled."""
    settled = _SETTLED.get()
    return model.replace(**settled) if settled else model


def call_as_trained(
    settled: dict[str, Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Return ``function(*args, **kwargs)``, in which any model takes the fields ``settled``."""
    token = _SETTLED.set(settled)
    try:
        return function(*args, **kwargs)
    finally:
        _SETTLED.reset(token)
