"""What a file of an earlier format version lacks, and how it is made up for."""

from __future__ import annotations

from typing import Any

import numpy as np

from ibpzoo.data.ranges import Ranges, ranges_for
from ibpzoo.models.model import Model
from ibpzoo.models.spec import from_spec, to_spec

Groups = dict[str, dict[str, Any]]
"""A file's arrays, by the name of their group and then by their own."""


def migrate(version: int, details: dict[str, Any], groups: Groups, is_labelled: bool) -> None:
    """Bring a file's ``details`` and ``groups`` up to the current version, in place.

    ``is_labelled`` says whether its data has any coordinates.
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


def with_choices(model: Model) -> Model:
    """A saved model with every choice made. Before version 6, an unset one was not written."""
    return model.settled()


def ranges_from_data(model: Model, groups: Groups) -> Ranges | None:
    """The training data's ranges, not stored before version 6, if the data itself was."""
    values = groups["data"].get("X")
    return None if values is None else ranges_for(model, values)


def is_same_call(version: int, saved: dict[str, Any], asked: dict[str, Any]) -> bool:
    """Whether a checkpoint's spec of its model is that of the model that a call now asks for.

    Before version 6 nothing was left to the data, so the same call then asked for less.
    """
    if version >= 6:
        return saved == asked
    return bool(to_spec(from_spec(saved).settled()) == to_spec(from_spec(asked).settled()))
