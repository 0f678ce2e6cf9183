"""Checks of the plain arguments that users give to models and to ``fit``."""

from __future__ import annotations

import operator
from typing import Any

from ibpzoo.system.errors import InputError


def whole_number(name: str, value: Any, least: int) -> int:
    """The argument ``name`` as an integer of at least ``least``, or an error that explains."""
    try:
        if not isinstance(value, bool) and operator.index(value) >= least:
            return operator.index(value)
    except TypeError:
        pass
    raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def one_of(name: str, value: Any, *choices: str) -> None:
    """Refuse the argument ``name`` unless its value is one of these words."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
