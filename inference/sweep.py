"""One exact sweep, and the compiled loop that runs many of them in every chain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from . import sticks
from .align import Match, Tally, track, track_in_place
from .chains import each_step
from .complement import can_complement
from .devices import own_key
from .parts import Params
from .preferences import log_factor
from .programs import compiled
from .randomness import Key, key_for, pick, split, uniform
from .state import Plan, Problem, State

Move = Callable[[Key, Problem, State], State]
"""A step that leaves the posterior invariant."""

Scan = Callable[[Key, Problem, State, Plan], tuple[State, Array]]
"""A kernel that redraws Z, the types, the transformations and the features."""

SWEEP_STREAM = 0


def log_joint(problem: Problem, state: State) -> Array:
    """The model's log density, in the user's units. The statistics must be up to date."""
    likelihood = problem.likelihood
    return (
        sticks.log_prior(problem, state)
        + likelihood.log_prior(state.params, state.features, state.offset)
        + likelihood.log_likelihood(state.params, state.statistics)
    )


class Kernels(NamedTuple):
    """What a model's sweep is made of: the scan, and the moves that follow it."""

    scan: Scan
    moves: tuple[Move, ...]
    density: Callable[[Problem, State], Array] = log_joint
    """The log density that they leave invariant, but for any factor on Z."""


class Record(NamedTuple):
    """What is kept of one draw."""

    log_joint: Array
    log_likelihood: Array
    n_active: Array
    alpha: Array
    params: Params
    log_sticks: Array
    features: Array
    offset: Array
    z: Array | None
    r: Array | None
    types: Array
    weights: Array | None
    match: Match


_Carry = tuple[State, Tally, Record]


def draw_params(key: Key, problem: Problem, state: State) -> State:
    """Redraw the likelihood's hyperparameters and then the unused features, from their prior.

    This relies on the scan's statistics, so no move before it may change the activation.
    """
    likelihood, used = problem.likelihood, state.counts > 0
    params_key, prior_key = split(key)
    params = likelihood.draw_params(
        params_key, state.params, state.statistics, state.features, used
    )
    no_data = tuple(jnp.zeros_like(values) for values in likelihood.basis(state.features))
    unused = likelihood.draw_feature(prior_key, params, no_data)
    return state._replace(params=params, features=jnp.where(used[:, None], state.features, unused))


def draw_unused(key: Key, problem: Problem, state: State) -> State:
    """Redraw the type and transformations of each unused column, which a scan may pass over."""
    chances, used = problem.placement.chances, state.counts > 0
    type_key, row_key = split(key)
    types = pick(uniform(type_key, (state.size,)), jnp.exp(chances.types))
    r = chances.draw(types[:, None], *uniform(own_key(row_key), (2, *state.r.shape)))
    return state._replace(
        types=jnp.where(used, state.types, types),
        r=jnp.where(used[:, None], state.r, r.astype(state.r.dtype)),
    )


def sweep(key: Key, kernels: Kernels, problem: Problem, state: State) -> State:
    """Make every move once, and end with a scan, so that the statistics are up to date."""
    plan_key, scan_key, *keys = split(key, 2 + len(kernels.moves))
    for move, move_key in zip(kernels.moves, keys, strict=True):
        state = move(move_key, problem, state)
    return kernels.scan(scan_key, problem, state, plan_for(plan_key, problem, state))[0]


def plan_for(key: Key, problem: Problem, state: State) -> Plan:
    """Visit each column with probability min(1, Nπ), which is valid as a scan changes no stick.

    Cost then follows the features in use, and not the truncation.
    """
    visited = state.log_sticks > jnp.log(uniform(key) / problem.data.n)
    return Plan(order=jnp.argsort(~visited), length=visited.sum())


def log_posterior(kernels: Kernels, problem: Problem, state: State) -> Array:
    """The model's log density, with any triplets. The statistics must be up to date."""
    density = kernels.density(problem, state)
    if problem.preferences is None or state.weights is None:
        return density
    return density + log_factor(problem.preferences, state.weights, state.z)


@compiled("kernels", "room", "keep_rows", repeated=True)
def run(
    kernels: Kernels,
    room: int,
    keep_rows: bool,
    problem: Problem,
    seeds: Array,
    states: State,
    tallies: Tally,
    first: Array,
    count: Array,
) -> tuple[State, Tally, Record]:
    """Run sweeps ``first`` to ``first + count`` of every chain.

    Each chain's records have ``room`` entries, of which the first ``count`` are filled. They hold
    Z and the transformations, padding included, only if ``keep_rows`` is set.
    """
    flips = can_complement(problem.placement, problem.likelihood.has_offset)

    def record(state: State, match: Match, log_joint: Any, fit: Any, active: Any) -> Record:
        return Record(
            log_joint=log_joint,
            log_likelihood=fit,
            n_active=active,
            alpha=state.alpha,
            params=state.params,
            log_sticks=state.log_sticks,
            features=state.features,
            offset=state.offset,
            z=state.z if keep_rows else None,
            r=state.r if keep_rows else None,
            types=state.types,
            weights=state.weights,
            match=match,
        )

    def step(i: Array, seed: Array, carry: _Carry) -> _Carry:
        state, tally, records = carry
        state = sweep(key_for(seed, SWEEP_STREAM, first + i), kernels, problem, state)
        if problem.preferences is None:
            tally, match = track(problem, flips, state, tally, first + i)
        else:
            tally, match = track_in_place(state, tally)
        fit = problem.likelihood.log_likelihood(state.params, state.statistics)
        density, active = log_posterior(kernels, problem, state), (state.counts > 0).sum()
        new = record(state, match, density, fit, active)
        return state, tally, jax.tree.map(lambda a, b: a.at[i].set(b.astype(a.dtype)), records, new)

    index: Any = np.zeros(states.size, np.int32)
    one = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), states)
    shapes = record(one, Match(index, index, index > 0), np.float32(0), np.float32(0), np.int32(0))
    blank = jax.tree.map(lambda a: jnp.zeros((len(seeds), room, *a.shape), a.dtype), shapes)
    return each_step(problem.data, step, count, seeds, (states, tallies, blank))
