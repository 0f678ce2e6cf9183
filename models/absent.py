"""What stands in a loaded model for the user's own code, which a file cannot hold."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, ClassVar, NoReturn

from numpyro.distributions import Distribution, constraints

from ibpzoo.models.likelihoods.custom import CustomLikelihood, absent_function
from ibpzoo.system.errors import InputError

TYPE = "Absent"
"""The ``type`` of such a part in a saved model."""


class AbsentPrior(Distribution):
    """A prior of which only the name is known. It can be shown, and not sampled."""

    pytree_aux_fields = ("name",)
    support: ClassVar = constraints.unit_interval  # type: ignore[misc]  # any setting allows it

    def __init__(self, name: str) -> None:
        self.name = name
        super().__init__()

    def log_prob(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse, and say how to give the prior back."""
        absent_function()

    sample = log_prob

    def __repr__(self) -> str:
        return f"{self.name}(...)"


def note_of(part: Any) -> dict[str, Any] | None:
    """What a file keeps of a part that is the user's own code, or None if it is no such part."""
    if isinstance(part, CustomLikelihood):
        settings = {"values": list(part.values), "density": part.density}
        return {"type": TYPE, "name": "CustomLikelihood", **settings}
    if isinstance(part, Distribution):
        name = part.name if isinstance(part, AbsentPrior) else type(part).__name__
        return {"type": TYPE, "name": name}
    return None


def part_for(model: Any, note: dict[str, Any], path: tuple[str, ...]) -> Any:
    """The part of ``model`` that a note describes, or with no model, a stand-in for it.

    ``path`` is the part's place, such as ("likelihood", "noise").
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
    """A model that is not the one of a saved fit."""


def lacks_code(part: Any) -> bool:
    """Whether a model, or one of its parts, has a stand-in."""
    if dataclasses.is_dataclass(part):
        return any(
            lacks_code(getattr(part, field.name, None)) for field in dataclasses.fields(part)
        )
    return part is absent_function or isinstance(part, AbsentPrior)
