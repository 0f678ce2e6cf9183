"""Placeholders in a loaded model for the user's own code, which a file cannot hold."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, ClassVar, NoReturn

from numpyro.distributions import Distribution, constraints

from ibpzoo.models.likelihoods.custom import CustomLikelihood, absent_function
from ibpzoo.system.errors import InputError

TYPE = "Absent"
"""The ``type`` that marks, in a saved model, a likelihood or prior whose code was not saved."""


class AbsentPrior(Distribution):
    """A placeholder for a prior that a file could not hold. It can be printed, but not sampled."""

    pytree_aux_fields = ("name",)
    support: ClassVar = constraints.unit_interval  # type: ignore[misc]  # any setting allows it

    def __init__(self, name: str) -> None:
        self.name = name
        super().__init__()

    def log_prob(self, *_: Any, **__: Any) -> NoReturn:
        """Raise an InputError that says how to load the fit with the user's own prior."""
        absent_function()

    sample = log_prob

    def __repr__(self) -> str:
        return f"{self.name}(...)"


def note_of(part: Any) -> dict[str, Any] | None:
    """The dictionary that a file stores in place of a user's own likelihood or prior.

    It has the class's name, and a ``CustomLikelihood``'s values and density. The result is None if
    ``part`` is neither a ``CustomLikelihood`` nor a NumPyro distribution.
    """
    if isinstance(part, CustomLikelihood):
        settings = {"values": list(part.values), "density": part.density}
        return {"type": TYPE, "name": "CustomLikelihood", **settings}
    if isinstance(part, Distribution):
        name = part.name if isinstance(part, AbsentPrior) else type(part).__name__
        return {"type": TYPE, "name": name}
    return None


def part_for(model: Any, note: dict[str, Any], path: tuple[str, ...]) -> Any:
    """The user's own likelihood or prior that a saved note stands for, or a placeholder for it.

    Args:
        model: the model that the user gave to ``load``, from which the part is taken. With None,
            the result is a placeholder that raises an error when it is used.
        note: what the file stored in place of the part, as ``note_of`` made it.
        path: the attributes that lead from the model to the part, such as ("likelihood", "noise").

    Raises:
        WrongModel: if the model's part does not match the note.
    """
    if model is None and note["name"] == "CustomLikelihood":
        return CustomLikelihood(absent_function, note["values"], note["density"])
    if model is None:
        return AbsentPrior(str(note["name"]))
    part = functools.reduce(lambda owner, name: getattr(owner, name, None), path, model)
    if note_of(part) != note:
        wanted = ", ".join(f"{key} {value}" for key, value in note.items() if key != "type")
        raise WrongModel(
            f"The fit's {'.'.join(path)} had the {wanted}, but the model that was given has "
            f"{part!r} there. Give the whole model that was fitted."
        )
    return part


class WrongModel(InputError):
    """Raised when the model given to ``load`` is not the one that the saved fit used."""


def lacks_code(part: Any) -> bool:
    """Whether a model or part holds, at any depth, a placeholder for code that was not saved."""
    if dataclasses.is_dataclass(part):
        return any(
            lacks_code(getattr(part, field.name, None)) for field in dataclasses.fields(part)
        )
    return part is absent_function or isinstance(part, AbsentPrior)
