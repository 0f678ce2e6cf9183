"""What ``fit`` settles by a first search of a recording or a film, before any chain starts."""

from __future__ import annotations

from typing import Any

import numpy as np
from jax.sharding import Mesh

from ibpzoo.data.observations import Axes
from ibpzoo.engines import engine_for
from ibpzoo.models.model import Model


def surveyed(
    model: Model, values: Any, axes: Axes, mesh: Mesh | None, saved: Model | None
) -> tuple[Model, Axes]:
    """The model with its frame, noise and the like chosen, and the axes with any dropouts noted.

    Args:
        model: the model with its likelihood and its discounted cells.
        values, axes: the checked training data, and its names.
        mesh: the devices that share the rows, or None if one has them all.
        saved: the model of a checkpoint's run, whose choices then stand, or None.
    """
    if not model.lists:
        return model, axes
    screened = model.screened(values)
    chosen = (
        model.with_survey_of(saved) if saved else engine_for(model).surveyed(screened, axes, mesh)
    )
    if getattr(chosen, "autoregression", None) is None:
        return chosen, axes
    dropped = np.isnan(chosen.screened(values)).sum() - np.isnan(screened).sum()
    if not dropped:
        return chosen, axes
    note = (
        f"{dropped:,} samples are taken as missing, as the sensor held one value and so dropped out"
    )
    return chosen, axes._replace(set_aside="\n".join([*axes.set_aside.splitlines(), note]))
