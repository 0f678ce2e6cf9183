"""A supervised run's start, which takes the place of the search.

Every chain starts from the same code. Countless codes serve equally well, so chains that each
chose their own could be neither compared nor averaged.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from ibpzoo.data.observations import Axes
from ibpzoo.inference.data.tiling import has_missing
from ibpzoo.inference.interfaces.state import Problem
from ibpzoo.inference.kernels.align import empty_means
from ibpzoo.inference.supervised.codebook import choose_code, quantised
from ibpzoo.inference.supervised.probit import ProbitPrior, suits
from ibpzoo.models.supervised import Supervised
from ibpzoo.models.supervision.labels import supervision_of, with_neighbourhoods
from ibpzoo.sampler.footprint import affordable
from ibpzoo.sampler.run import LADDER, Setup, Sweeping
from ibpzoo.system.errors import InputError


def prepare(
    model: Supervised,
    values: np.ndarray,
    axes: Axes,
    given: dict[str, Any],
    seed: int,
    chains: int,
    draws: int,
    mesh: Mesh | None,
) -> Setup:
    """As ``warmup.prepare``. It also checks the labels, and draws triplets from them."""
    values = model.screened(values)
    count = len(values) * model.triplets_per_row if given["triplets"] is None else 0
    affordable(
        model,
        axes.shape,
        has_missing(values),
        chains,
        draws,
        round(count / (1 - model.neighbourhood)),
        mesh=mesh,
    )
    supervision = supervision_of(len(values), **given, per_row=model.triplets_per_row, seed=seed)
    model = model.prepared(values, supervision)
    if model.neighbourhood:
        supervision = with_neighbourhoods(
            supervision, model.points(values), model.neighbourhood, seed
        )
    return Setup(model, axes, model.units(values), seed, supervision=supervision)


def start(setup: Any, problem: Problem, directions: None, chains: int) -> Sweeping:
    """A run that is ready for its burn-in. The model's ``max_features`` is its budget of bits."""
    model, given, rng = setup.model, setup.supervision, np.random.default_rng([setup.seed, 1])
    x, budget = problem.data.unpadded, model.max_features or LADDER[-1]
    near = model.near_bits(budget) if given.by_distance else 0
    z, held_out = choose_code(
        x, given.given, given.groups, given.base, budget - near, rng, near > 0
    )
    if near:
        z = np.c_[z, quantised(given.points, near, rng)]
    count, steps = z.shape[1], setup.warmup - setup.burn_in
    size = model.max_features or max(count, 2)
    z = z ^ (z[given.known].mean(0) > 0.5)  # the sticks favour the rarer side
    alone = problem._replace(data=problem.data.unsharded)
    state = model.started(alone, np.pad(z.T, [(0, size - count), (0, 0)]), given.known, steps)
    model = model.strengthened(given, count)
    state = state._replace(weights=model.first_weights(given.base.shape[1] + size))
    states = jax.tree.map(lambda a: np.repeat(np.asarray(a)[None], chains, 0), state)
    setup = setup._replace(model=model, supervision=given._replace(held_out=held_out, points=None))
    running_means = empty_means(problem, states)
    return Sweeping(setup, states, steps, problem.data.spare, 0, True, running_means)


def start_for_kernel(setup: Any, problem: Problem, given: dict[str, Any]) -> Sweeping:
    """The same for one chain of ``Kernel``, from the arguments that the model was called with."""
    if given["triplets"] is None:
        raise InputError(
            "A supervised model needs triplets, as in mcmc.run(key, X, triplets=triplets). "
            "A fit to labels has some as fit.triplets."
        )
    if isinstance(problem.prior, ProbitPrior) and not suits(problem.data):
        raise InputError(
            "This SupervisedProbitIBP is a fit's, and its features suit only the rows of "
            "that fit. For other rows, make a new one."
        )
    supervision = supervision_of(problem.data.n, None, given["triplets"], given["base_codes"], 0, 0)
    model = dataclasses.replace(setup.model.weighted(), strength=setup.model.strength or 1.0)
    return start(setup._replace(model=model, supervision=supervision), problem, None, 1)
