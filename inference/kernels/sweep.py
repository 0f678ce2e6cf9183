"""One exact sweep, and the compiled loop that runs many of them in every chain."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.moves import Info, Move, Sweep
from ibpzoo.inference.interfaces.parts import Params
from ibpzoo.inference.interfaces.state import Plan, Problem, State
from ibpzoo.inference.kernels.align import Flips, Match, RunningMeans, track, track_in_place
from ibpzoo.inference.kernels.heavy_tails import marginal_fit
from ibpzoo.inference.numerics.chains import each_step, take_turns
from ibpzoo.inference.numerics.randomness import Key, fold_in, key_for, pick, split, uniform
from ibpzoo.inference.placements.identity import Identity
from ibpzoo.inference.runtime.devices import own_key, sum_over_devices
from ibpzoo.inference.runtime.programs import compiled

SWEEP_STREAM = 0


def log_likelihood(problem: Problem, state: State) -> Array:
    """In the user's units, with any latent values summed out. The statistics must be up to date."""
    if (link := problem.link) is None:
        if problem.tails:
            return marginal_fit(problem, state, state.params)
        return problem.likelihood.log_likelihood(state.params, state.statistics)

    def each(tile: Tile) -> Array:
        rows = link.log_prob(tile, state.latent_in(tile, problem.tails))
        return jnp.where(tile.row_mask, rows, 0).sum()

    return problem.data.sum(each)


def log_joint(problem: Problem, state: State, fit: Array | None = None) -> Array:
    """The model's log density. ``fit`` is the ``log_likelihood``, if that is known already."""
    density = (
        problem.prior.log_prob(problem, state)
        + problem.likelihood.log_prior(state.params, state.features, state.offset)
        + (log_likelihood(problem, state) if fit is None else fit)
    )
    if problem.link:
        density += problem.link.log_prior(state.cuts)
    if problem.amplitudes and state.amplitudes is not None and not problem.lists:
        each = jnp.where(problem.data.row_mask, problem.amplitudes.log_prob(state.amplitudes), 0)
        density += sum_over_devices(each.sum())
    return sum((factor.log_prob(state) for factor in problem.factors), density)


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
    amplitudes: Array | None
    cuts: Array | None
    totals: Array | None
    rate: Array | None
    spreads: Array | None
    depths: Array | None
    match: Match
    acceptance: Array
    """The acceptance rate of each of the sweep's moves."""

    def row_axes(self, problem: Problem) -> dict[str, int]:
        """As ``State.row_axes``."""
        return dict.fromkeys(["z", "amplitudes", "depths", *["r"] * problem.keeps_r], -1)


class Keep(NamedTuple):
    """What a record holds of the rows."""

    z: bool
    r: bool
    """And any amplitudes or depths."""


_Carry = tuple[State, RunningMeans, Record]


def draw_params(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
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
    features = jnp.where(used[:, None], state.features, unused)
    return state._replace(params=params, features=features), Info()


def draw_unused(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the type and transformations of each unused feature, which a scan may pass over."""
    r_prior, used = problem.placement.r_prior, state.counts > 0
    type_key, row_key = split(key)
    types = pick(uniform(type_key, (state.size,)), jnp.exp(r_prior.types))
    r = r_prior.draw(types[:, None], *uniform(own_key(row_key), (2, *state.r.shape)))
    r = jnp.where(used[:, None], state.r, r.astype(state.r.dtype))
    return state._replace(types=jnp.where(used, state.types, types), r=r), Info()


HYPERPARAMETERS = Move("hyperparameters", draw_params, keeps_z=True)
UNUSED_POSES = Move("unused_poses", draw_unused, keeps_z=True)


def sweep_once(key: Key, sweep: Sweep, problem: Problem, state: State) -> tuple[State, Array]:
    """Make each move and then the scan, which brings the statistics up to date.

    Returns the new state, and the (moves,) acceptance rates.
    """
    if sweep.passes > 1:

        def one_pass(state: State, i: Array) -> tuple[State, Array]:
            return sweep_once(fold_in(key, i), sweep._replace(passes=1), problem, state)

        state, each = lax.scan(one_pass, state, jnp.arange(sweep.passes))
        return state, each.mean(0)
    (plan_key, scan_key, *keys), rates = split(key, 2 + len(sweep.moves)), []
    for move, move_key in zip(sweep.moves, keys, strict=True):
        state, info = move.step(move_key, problem.completed(state), state)
        rates.append(info.acceptance_rate)
    plan = plan_for(plan_key, problem, state)
    state = sweep.scan(scan_key, problem.completed(state), state, plan)[0]
    return state, jnp.array(rates, jnp.float32)


def plan_for(key: Key, problem: Problem, state: State) -> Plan:
    """Visit each feature with probability min(1, Nπ), which is valid as a scan changes no stick.

    Cost then follows the features in use, and not the truncation.
    """
    visited = state.log_sticks > jnp.log(uniform(key) / problem.data.n)
    return Plan(order=jnp.argsort(~visited), length=visited.sum())


@compiled("sweep", "room", "keep", repeated=True, by_chain=("seeds", "states", "running_means"))
def run_sweeps(
    sweep: Sweep,
    room: int,
    keep: Keep,
    problem: Problem,
    seeds: Array,
    states: State,
    running_means: RunningMeans,
    first: Array,
    count: Array,
) -> tuple[State, RunningMeans, Record]:
    """Run sweeps ``first`` to ``first + count`` of every chain.

    Each chain's records have ``room`` entries, of which the first ``count`` are filled. What they
    ``keep`` of the rows includes the padding.
    """
    flips = Flips.of(problem.placement, problem.likelihood.has_offset, problem.amplitudes)
    still: Any = Identity(problem.placement.feature_size)
    matching = problem if sweep.slides else problem._replace(placement=still)

    def record(
        state: State, match: Match, density: Any, fit: Any, active: Any, rates: Any
    ) -> Record:
        return Record(
            log_joint=density,
            log_likelihood=fit,
            n_active=active,
            alpha=state.alpha,
            params=state.params,
            log_sticks=state.log_sticks,
            features=state.features,
            offset=state.offset,
            z=state.z if keep.z else None,
            r=state.r if keep.r else None,
            types=state.types,
            weights=state.weights,
            amplitudes=state.amplitudes if keep.r else None,
            cuts=state.cuts,
            totals=state.totals,
            rate=state.rate,
            spreads=state.spreads,
            depths=state.depths if keep.r else None,
            match=match,
            acceptance=rates,
        )

    def shown(state: State) -> State:
        return problem.lists.as_sites(problem, state) if problem.lists and keep.r else state

    def step(i: Array, seed: Array, carry: _Carry) -> _Carry:
        state, running, records = carry
        state, rates = sweep_once(key_for(seed, SWEEP_STREAM, first + i), sweep, problem, state)
        if sweep.matched:
            running, match = track(matching, flips, state, running, first + i)
        else:
            running, match = track_in_place(state, running)
        fit, active = log_likelihood(problem, state), (state.counts > 0).sum()
        new = record(shown(state), match, log_joint(problem, state, fit), fit, active, rates)
        return (
            state,
            running,
            jax.tree.map(lambda a, b: a.at[i].set(jnp.asarray(b, a.dtype)), records, new),
        )

    index: Any = np.zeros(states.size, np.int32)
    one = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), states)
    numbers = np.float32(0), np.float32(0), np.int32(0), np.zeros(len(sweep.moves), np.float32)
    one = jax.eval_shape(shown, one) if problem.lists else one
    shapes = record(one, Match(index, index, index > 0), *numbers)
    blank = jax.tree.map(lambda a: jnp.zeros((len(seeds), room, *a.shape), a.dtype), shapes)
    return each_step(in_turn(sweep, problem), step, count, seeds, (states, running_means, blank))


def in_turn(sweep: Sweep, problem: Problem) -> bool:
    """Whether the chains sweep one after another, and are not vectorized."""
    data, positions = problem.data, problem.placement.r_prior.n_positions
    positions = problem.placement.n_transforms + 1 if problem.lists else positions
    return take_turns(data.padded, data.pixels, positions, sweep.passes)
