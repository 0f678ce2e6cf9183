"""What models and their parts have in common: they are immutable values."""

from __future__ import annotations

import dataclasses
import re
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import jax
import numpy as np
from numpyro.distributions import Distribution


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A frozen dataclass that compares by content, although it may hold arrays and priors."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and _content(self) == _content(other)

    def __hash__(self) -> int:
        return hash(_content(self))

    def __repr__(self) -> str:
        arguments = [
            f"{field.name}={_brief(getattr(self, field.name))}"
            for field in dataclasses.fields(self)
            if field.repr and not _is_default(getattr(self, field.name), field.default)
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, whose arguments are checked again.

        Unlike ``dataclasses.replace``, it keeps and can set fields that are not arguments. Those
        hold what a fit has worked out from its data.
        """
        copy = object.__new__(type(self))
        for field in dataclasses.fields(self):
            if field.init:
                changes.setdefault(field.name, getattr(self, field.name))
            else:
                copy._set(field.name, changes.pop(field.name, getattr(self, field.name)))
        type(self).__init__(copy, **changes)
        return copy

    def without_priors(self) -> Self:
        """A copy in which each argument that holds a NumPyro distribution has its default again."""
        arguments = (field for field in dataclasses.fields(self) if field.init)
        priors = (f for f in arguments if isinstance(getattr(self, f.name), Distribution))
        return self.replace(**{field.name: field.default for field in priors})

    def _set(self, name: str, value: Any) -> None:
        """Set a field of this frozen dataclass to its checked form. Only for construction."""
        object.__setattr__(self, name, value)


class Named(Mapping[str, Any]):
    """An immutable dictionary with names for keys, to hold an argument of a model or part."""

    def __init__(self, pairs: Iterable[tuple[str, Any]]) -> None:
        self._items = dict(pairs)

    @classmethod
    def checked(cls, argument: str, given: Any, example: str) -> Named:
        """An immutable copy of a user's dictionary, checked to be non-empty with names for keys.

        Args:
            argument: the argument's name, for the TypeError that is raised otherwise.
            given: what the user passed.
            example: a valid dictionary as text, for that error.
        """
        names = list(given) if isinstance(given, Mapping) else []
        if not names or not all(isinstance(name, str) and name for name in names):
            raise TypeError(
                f"{argument} must be a dictionary with names for keys, such as {example}, "
                f"not {given!r}."
            )
        return cls((str(name), value) for name, value in given.items())

    def __getitem__(self, name: str) -> Any:
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


def as_code(model: Value) -> str:
    """Return a model's repr as code to paste, with ``ibp.`` before each class.

    Text in quotes is left as it is.
    """
    pattern = r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|\b(?=[A-Z]\w*\()"""
    text = re.sub(pattern, lambda match: match[1] or "ibp.", repr(model))
    return text.replace("(likelihood=", "(", 1)


def _content(value: Any) -> Any:
    """A hashable form of a model, part, array or prior, by which two are compared for equality."""
    if isinstance(value, Value):
        return type(value), *(
            _content(getattr(value, field.name)) for field in dataclasses.fields(value)
        )
    if isinstance(value, Named):
        return tuple((name, _content(item)) for name, item in value.items())
    if isinstance(value, list):
        return tuple(value)
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    if isinstance(value, Distribution):
        leaves = (np.asarray(leaf, np.float64) for leaf in jax.tree.leaves(value))
        return type(value), *((leaf.shape, leaf.tobytes()) for leaf in leaves)
    return value


def _is_default(value: Any, default: Any) -> bool:
    """Whether a field holds its default: that very object, or an equal plain value of its type."""
    plain = isinstance(value, int | float | str | Value) and type(value) is type(default)
    return value is default or (plain and value == default)


def _brief(value: Any) -> str:
    """A short text for a field's value in a model's repr, with "…" for a function.

    A prior is shown with its parameters to three figures, and "…" for any that is an array.
    """
    if isinstance(value, types.FunctionType):  # a user's own, whose address would tell nothing
        return "…"
    if not isinstance(value, Distribution):
        return repr(value)
    arguments = [getattr(value, name, None) for name in value.arg_constraints]
    shown = [
        f"{float(argument):.3g}" if argument is not None and np.ndim(argument) == 0 else "…"
        for argument in arguments
    ]
    return f"{type(value).__name__}({', '.join(shown)})"
