"""What a file of an earlier format version lacks, and how it is made up for."""

from __future__ import annotations

from typing import Any

import numpy as np

from ibpzoo.data.ranges import Ranges, ranges_for
from ibpzoo.models.model import Model
from ibpzoo.models.spec import from_spec, to_spec
from ibpzoo.models.supervised import Supervised

Groups = dict[str, dict[str, Any]]
"""A file's arrays, by the name of their group and then by their own."""

_HASHING_DEFAULTS = ("neighbourhood", 0.0), ("neighbourhood", None), ("square_roots", True)
"""How a supervised model's defaults read in a spec, before format version 7 and since."""

_INDEPENDENT_AMPLITUDES = ("correlated", None), ("correlated", False), ("minor_factors", None)
"""What a spec has gained since format version 8, in a call that an earlier file may come from."""


def migrate(version: int, details: dict[str, Any], groups: Groups, is_labelled: bool) -> None:
    """Bring the content of a saved file up to the current format version, in place.

    Args:
        version: the format version that the file was written in.
        details: the run's plain values, from the file's JSON attribute "run".
        groups: the file's arrays, by group and then by name.
        is_labelled: whether its data has any coordinates.
    """
    if version == 1:  # there were no types, and the form that the data came in was not kept
        state = groups["state"]
        state["types"] = np.zeros(state["log_sticks"].shape, np.int32)
        if "tally" in groups:
            groups["tally"]["types"] = groups["tally"]["draws"][..., None]
        details |= {"kind": "DataArray" if is_labelled else "array", "one": 1}
    if version < 7 and "search" in groups:  # every search kept its counters in these two arrays
        search = groups["search"]
        most_failures = search["failures"].max((1, 2))
        search |= {
            "most_features": search["costs"].max(1).astype(np.int32),
            "idle_edits": most_failures,
            "idle_steps": most_failures,
        }


def with_choices(version: int, model: Model) -> Model:
    """A loaded model, with the default for each choice that its file leaves unset.

    The defaults are Gaussian noise, ink of 1 and no anchoring. Before format version 6, an unset
    choice was not written. Before version 7, a hash code followed only its labels by default.
    Before version 8, signed amplitudes were independent.
    """
    if version < 8 and model.is_correlated:
        model = model.replace(correlated=False)
    if version < 7 and isinstance(model, Supervised):
        model = model.replace(neighbourhood=model.neighbourhood or 0.0)
    return model.settled()


def ranges_from_data(model: Model, groups: Groups) -> Ranges | None:
    """Work out the training data's ranges from the data in a saved file's ``groups``.

    Files before format version 6 do not store the ranges. It is None if the data is absent too.
    """
    values = groups["data"].get("X")
    return None if values is None else ranges_for(model, values)


def is_same_call(version: int, saved: dict[str, Any], asked: dict[str, Any]) -> bool:
    """Whether a checkpoint's model is the model that a call to ``fit`` asks for.

    Before format version 6 no choice was left to the data, so the same call gave another spec. For
    those files, the two are compared with every unset choice at its default. A hash code from
    before version 7, or signed amplitudes from before version 8, carry on under the defaults that
    they began with.

    Args:
        version: the checkpoint's format version.
        saved: the spec of the checkpoint's model.
        asked: the spec of the call's model.
    """
    if version < 9 and "spacing" in asked:  # there was none, and no repeats unless asked for
        asked = {name: value for name, value in asked.items() if (name, value) != ("spacing", None)}
        asked["repeats"] = bool(asked["repeats"])
    if version < 8:
        asked = dict(item for item in asked.items() if item not in _INDEPENDENT_AMPLITUDES)
    if version < 7:
        saved, asked = (
            dict(item for item in spec.items() if item not in _HASHING_DEFAULTS)
            for spec in (saved, asked)
        )
    if version >= 6:
        return saved == asked
    return bool(to_spec(from_spec(saved).settled()) == to_spec(from_spec(asked).settled()))
