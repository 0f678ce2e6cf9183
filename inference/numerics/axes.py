"""The axes of the arrays in a chain's state, which their annotations declare once.

A field such as ``z: Bool[Array, "features rows"]`` says where its rows and its features lie.
Sharding, padding, saving and reordering all read that, so none of them lists fields by hand.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

Fields = TypeVar("Fields", bound=tuple[Any, ...])


@functools.cache
def axes_named(kind: type, *names: str) -> dict[str, int]:
    """Map each field of the NamedTuple class ``kind`` to the place of its axis among ``names``.

    The axes' names come from the fields' annotations, and a field with no such axis is left out.

    Places count from the end, so they also hold with chains and draws in front.
    """
    places: dict[str, int] = {}
    for field, annotation in kind.__annotations__.items():
        text = getattr(annotation, "__forward_arg__", str(annotation))
        if shape := re.search(r"""Array, ["']([^"']*)["']""", text):
            axes = shape[1].split()
            for place, axis in enumerate(axes, -len(axes)):
                if axis in names:
                    places[field] = place
    return places


def map_axis(value: Fields, names: tuple[str, ...], change: Callable[[Any, int], Any]) -> Fields:
    """A NamedTuple with ``change(array, axis)`` in place of each array that has such an axis.

    Args:
        value: a NamedTuple. The variables in any field ``parts`` are changed too.
        names: the names of the axis, as the annotations spell them.
        change: takes an array and the axis's place, counted from the end.
    """
    fields = value._asdict()  # type: ignore[attr-defined]
    for field, axis in axes_named(type(value), *names).items():
        if fields[field] is not None:
            fields[field] = change(fields[field], axis)
    if "parts" in fields:
        parts = fields["parts"].items()
        fields["parts"] = {name: map_axis(variables, names, change) for name, variables in parts}
    return type(value)(**fields)
