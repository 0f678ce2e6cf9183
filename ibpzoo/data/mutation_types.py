"""The names that cancer genomics gives to types of mutation, and the classes that they fall in."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from ibpzoo.data.observations import Axes
from ibpzoo.system.errors import InputError

_TYPES = (
    r"(?:[A-Z]:)?[ACGT]+\[([CT]>[ACGT])\][ACGT]+",  # A[C>T]G, with any strand before it
    r"([CT]>[ACGT])[:_ ][ACGT]{3}",  # C>T:ACG
    r"([ACGT]{2})>[ACGT]{2}",  # CC>TT
    r"(\d:(?:del|ins):[CTRM]):\d",  # 1:Del:C:0
    r"((?:DEL|INS)[:_](?:[CT]|repeats|MH))[:_]\d\+?[:_]\d\+?",  # DEL:C:1:0
)
"""A pattern for each way of naming the types. Its group is the class, which colours a plot."""

MOST = 0.8
"""Labels are types of mutation if over this share are. A table may have a line for the rest."""


def classes_of(labels: Iterable[Any]) -> list[str] | None:
    """The class of each type of mutation, such as C>T, or None unless most labels name types.

    A label that names none has the class "other".
    """
    names = [str(label).strip() for label in labels]
    for pattern in _TYPES:
        matches = [re.fullmatch(pattern, name, re.IGNORECASE) for name in names]
        if sum(map(bool, matches)) > MOST * len(names):
            return [match[1] if match else "other" for match in matches]
    return None


def refuse_as_rows(axes: Axes) -> None:
    """Refuse data whose rows are types of mutation, as its samples are then the columns."""
    rows: Any = axes.coords.get(axes.dims[0], [])
    if classes_of(rows):
        raise InputError(
            f"The rows of X are types of mutation, such as {str(rows[0])!r}. Give X.T, which has a "
            "row for each sample."
        )
