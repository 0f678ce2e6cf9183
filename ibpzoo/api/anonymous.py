"""A run without its rows' values and names, for what is passed on to others."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from ibpzoo.hashing.encoder import holds_rows
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.correlation import MinorFactors
from ibpzoo.inference.interfaces.link import LatentValues
from ibpzoo.sampler.run import Sampled
from ibpzoo.system.errors import InputError

OLD_ANCHORS = (
    "This hash code was made by an earlier release, whose encoders hold training rows as their "
    "anchors. For one that can be passed on, fit again."
)
"""The message for a hash code that cannot be shared without sharing training rows."""


def anonymous(run: Sampled) -> Sampled:
    """A copy of a run without its training rows' names and values, for a file that is shared.

    All else that repeats their cells goes too: a mixed table and its latent values, the outliers'
    values, the covariates, factor scores that are not reported, and the rows that a hash code
    keeps for updates.
    """
    axes = run.axes
    model = run.setup.model
    supervision = run.setup.supervision
    row = axes.dims[0]
    axes = axes._replace(
        coords={dim: labels for dim, labels in axes.coords.items() if dim != row},
        indexes={dim: index for dim, index in axes.indexes.items() if dim != row},
        table=None if axes.table is None else axes.table.iloc[:0].reset_index(drop=True),
        anonymous=True,
    )
    if (cells := model.discounted) is not None:
        blank = dataclasses.replace(cells, values=np.where(cells.is_code, cells.values, np.nan))
        model = model.replace(discounted=blank)
    if supervision and supervision.code:
        earlier = supervision.earlier.encoders if supervision.earlier else ()
        if any(map(holds_rows, (*earlier, supervision.code.encoder))):
            raise InputError(f"The rows cannot be left out. {OLD_ANCHORS}")
        supervision = supervision._replace(kept=None)
    if model.minor_factors or model.is_dense:
        run = _without_factor_scores(run)
    states = run.states.without(LatentValues)
    run = run.replace(inputs={}, inputs_digest=run.setup.digest_of_inputs())
    return run.replace(axes=axes, model=model, supervision=supervision, states=states)


def _without_factor_scores(run: Sampled) -> Sampled:
    """A table's run without the rows' scores on all its factors, but for the results' own.

    A table may have as many factors as columns, and the scores then give its rows back.
    """
    kept = {name: a for name, a in run.draws.kept().items() if name not in ("W", "minor_scores")}
    means = run.running_means
    reported = np.zeros(np.shape(means.draws), bool)
    if run.setup.traits is None or run.setup.traits.scores is None:
        slots = run.engine.findings(run).found.slots
        reported = (slots[..., None] == np.arange(reported.shape[1])).any(1)
    loads: Any = np.asarray(means.loads) * reported[..., None]
    return run.replace(
        states=run.states.without(RowAmplitudes).without(MinorFactors),
        running_means=means._replace(loads=loads),
        draws=run.draws._replace(chunks=(kept,)),
    )
