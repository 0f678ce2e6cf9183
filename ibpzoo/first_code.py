"""A supervised run's start, which takes the place of the search.

Every chain starts from the same code. Countless codes serve equally well, so chains that each
chose their own could be neither compared nor averaged.
"""

from __future__ import annotations

import dataclasses

import jax
import numpy as np

from .inference.align import empty_tallies
from .inference.search.codebook import choose_code
from .inference.state import Problem
from .models.likelihood import Units
from .models.supervised import Supervised
from .models.supervision import Supervision
from .observations import Axes
from .run import Run, settling_of

BUDGET = 64
"""The most new bits, if ``max_features`` is None."""


def start_supervised(
    model: Supervised,
    problem: Problem,
    supervision: Supervision,
    *,
    axes: Axes,
    units: Units,
    seed: int,
    chains: int,
    warmup: int,
) -> Run:
    """A run that is ready to settle."""
    triplets, _, base, classes, _ = supervision
    budget, rng = model.max_features or BUDGET, np.random.default_rng([seed, 1])
    z, held_out = choose_code(problem.data.unpadded, triplets, classes, base, budget, rng)
    count = z.shape[1]
    size = model.max_features or max(count, 2)
    z = z ^ (z[supervision.known].mean(0) > 0.5)  # the sticks favour the rarer side
    steps = warmup - settling_of(warmup, supervised=True)
    state = model.started(
        problem, np.pad(z.T, [(0, size - count), (0, 0)]), supervision.known, steps
    )
    model = dataclasses.replace(model.strengthened(supervision, count), max_features=size)
    state = state._replace(weights=model.first_weights(base.shape[1] + size))
    states = jax.tree.map(lambda a: np.repeat(np.asarray(a)[None], chains, 0), state)
    return Run(
        *(model, axes, units, seed, warmup, None, "settle", states),
        steps=steps,
        searched_out=True,
        tallies=empty_tallies(problem, states),
        supervision=supervision,
        held_out=held_out,
        spare=problem.data.spare,
    )
