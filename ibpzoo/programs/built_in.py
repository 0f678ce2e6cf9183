"""What is done for an ibpzoo model that a user's program calls."""

from __future__ import annotations

from typing import Any

import jax

from ibpzoo.models.columns.tables import with_cells
from ibpzoo.models.parts.part import inputs_among
from ibpzoo.programs.structure import Structure
from ibpzoo.programs.terms import is_concrete


def own_call(structure: Structure) -> tuple[Any, Any, dict[str, Any]] | None:
    """The ibpzoo model in a program, with its data and its other inputs.

    It is None if there is none, or if it has no data, or if anything that it was given depends on
    one of the user's sites. Otherwise the model can be fitted by itself.
    """
    recorder = structure.built_in
    if recorder is None or recorder.arguments["X"] is None:
        return None
    ours = {site["name"] for site in recorder.after.values()}
    if any(structure.parents[name] - ours for name in ours):
        return None
    inputs = inputs_among(recorder.arguments)
    if not all(map(is_concrete, jax.tree.leaves((recorder.arguments["X"], inputs)))):
        return None
    return recorder.model, recorder.arguments["X"], inputs


def settled_by_data(structure: Structure) -> dict[str, Any]:
    """The fields that a program's ibpzoo model takes from its data, and needs for new rows."""
    recorder = structure.built_in
    if recorder is None:
        return {}
    model, X = recorder.model, recorder.arguments["X"]
    inputs = inputs_among(recorder.arguments)
    settled = {}
    if X is not None and is_concrete(X):
        likelihood = with_cells(model, X)[0].likelihood
        if likelihood is not None and likelihood.latent:
            settled["likelihood"] = likelihood
    rows = structure.sites[structure.presence].shape[0]
    if parts := model.with_parts(inputs, rows).parts:
        settled["parts"] = parts
    return settled
