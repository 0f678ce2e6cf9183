"""Checks of the plain arguments that users give to models and to ``fit``."""

from __future__ import annotations

import operator
from typing import Any

from ibpzoo.system.errors import InputError


def whole_number(name: str, value: Any, least: int) -> int:
    """Return ``value`` as an integer, or raise an InputError unless it is one of ``least`` or more.

    ``name`` is the argument's name, for the message. True and False are refused.
    """
    try:
        if not isinstance(value, bool) and operator.index(value) >= least:
            return operator.index(value)
    except TypeError:
        pass
    raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def one_of(name: str, value: Any, *choices: str) -> None:
    """Raise an InputError, about the argument ``name``, unless ``value`` is one of ``choices``."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
