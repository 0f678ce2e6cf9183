"""The model for a call to ``fit`` that names none."""

from __future__ import annotations

from typing import Any

from jax.sharding import Mesh

from ibpzoo.choosing.choice import Choice, Unchosen
from ibpzoo.choosing.choosing import choose
from ibpzoo.choosing.wording import in_words
from ibpzoo.inference.runtime.devices import gathered_json
from ibpzoo.io.checkpoints import Checkpoint
from ibpzoo.models.model import Model
from ibpzoo.models.spec import from_spec, to_spec
from ibpzoo.sampler.run import Chosen


def chosen_for(
    wanted: Unchosen,
    X: Any,
    is_supervised: bool,
    covariates: Any,
    mesh: Mesh | None,
    checkpoint: Checkpoint | None,
) -> tuple[Model, Chosen | None]:
    """The model to fit, and how it was chosen. A checkpoint's run keeps the model that it has.

    Args:
        wanted: what the caller asks of whichever model is chosen.
        X: the user's data.
        is_supervised: whether the call has labels or triplets.
        covariates: the rows' covariates as they were given, or None.
        mesh: the devices. Every process takes the choice of the first.
        checkpoint: the call's checkpoint, if it has one.
    """
    if checkpoint and checkpoint.asked:
        model, chosen = checkpoint.asked
        return model.replace(max_features=wanted.max_features or model.max_features), chosen
    if is_supervised:
        model, reason = wanted.least(True), "the rows are supervised, so it learns a hash code"
    else:
        model, reason = choose(X, covariates, wanted.rows_are_items)
    spec, reason = gathered_json(mesh, [to_spec(model), reason])[0]
    model = from_spec(spec).replace(max_features=wanted.max_features)
    return model, in_words(Choice(model, reason))
