"""One exact sweep, and the compiled loop that runs many of them in every chain."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.core.align import Flips, Match, RunningMeans, track, track_in_place
from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.interfaces.states import plan_for
from ibpzoo.inference.kernels.heavy_tails import marginal_fit
from ibpzoo.inference.latent.moves import latent_in
from ibpzoo.inference.numerics.axes import map_axis
from ibpzoo.inference.numerics.chains import each_step, take_turns
from ibpzoo.inference.numerics.randomness import fold_in, key_for, split
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.placements.identity import Identity
from ibpzoo.inference.runtime.programs import compiled

SWEEP_STREAM = 0
"""Keeps the sweeps' random numbers apart from those of the search."""


def log_likelihood(problem: Problem, state: State) -> Array:
    """The data's log-likelihood in the user's units, with latent values and weights summed out.

    The state's statistics must be up to date, as they are after a scan.
    """
    problem = problem.completed(state)
    if (link := problem.link) is None:
        if problem.tails:
            return marginal_fit(problem, state, state.params)
        return problem.likelihood.log_likelihood(state.params, state.statistics)

    def of_tile(tile: Tile) -> Array:
        by_row = link.log_prob(tile, latent_in(problem, state, tile, problem.tails))
        return jnp.where(tile.row_mask, by_row, 0).sum()

    return problem.data.sum(of_tile)


def log_joint(problem: Problem, state: State, fit: Array | None = None) -> Array:
    """The model's log density at a state whose statistics are up to date, as NumPyro gives it.

    ``fit`` is the ``log_likelihood``, if that is known already.
    """
    density = (
        problem.prior.log_prob(problem, state)
        + problem.likelihood.log_prior(state.params, state.features, state.offset)
        + (log_likelihood(problem, state) if fit is None else fit)
    )
    for part in problem.parts:
        density += part.log_prob(problem, state)
    return density + problem.rows.log_prob(problem, state)


class Keep(NamedTuple):
    """Which of the rows' variables a draw records: Z, and the rest, such as R and amplitudes."""

    z: bool
    others: bool


class Draw(NamedTuple):
    """The variables of one draw that are worth keeping.

    Attributes:
        shared: the state, with None for its statistics and for each array over the rows.
        by_row: any rows' variables by name, with the features first and the rows last.
    """

    shared: State
    by_row: dict[str, Array]

    @classmethod
    def of(cls, problem: Problem, state: State, keep: Keep) -> Draw:
        """The draw to record of a state, with those of the rows' variables that ``keep`` names.

        The arrays over rows still have the data's padding.
        """
        by_row = {"z": state.z} if keep.z else {}
        if keep.others:
            by_row |= problem.rows.by_feature(problem, state)
        shared = map_axis(state, ("rows", "#rows"), lambda array, axis: None)
        return cls(shared._replace(statistics=None), by_row)  # type: ignore[arg-type]

    def of_rows(self, count: int) -> Draw:
        """The draw with only its first ``count`` rows, and so with none that are padding."""
        return self._replace(
            by_row={name: array[..., :count] for name, array in self.by_row.items()}
        )

    def row_axes(self, problem: Problem) -> dict[str, int]:
        """The axis along which devices share each field that has one for the rows."""
        return {"by_row": -1}


class Record(NamedTuple):
    """All that is kept of one sweep.

    Attributes:
        draw: the variables.
        log_joint, log_likelihood: the model's log density there, and the data's part of that.
        n_active: how many features some row has.
        match: how its features are laid onto the chain's running means.
        acceptance: the acceptance rate of each of the sweep's moves.
    """

    draw: Draw
    log_joint: Array
    log_likelihood: Array
    n_active: Array
    match: Match
    acceptance: Array


_Carry = tuple[State, RunningMeans, Record]


def sweep_once(key: Key, sweep: Sweep, problem: Problem, state: State) -> tuple[State, Array]:
    """Make each move and then the scan, which brings the statistics up to date.

    Returns the new state, and the (moves,) acceptance rates.
    """
    if sweep.passes > 1:

        def one_pass(state: State, i: Array) -> tuple[State, Array]:
            return sweep_once(fold_in(key, i), sweep._replace(passes=1), problem, state)

        state, rates_by_pass = lax.scan(one_pass, state, jnp.arange(sweep.passes))
        return state, rates_by_pass.mean(0)
    (plan_key, scan_key, *keys) = split(key, 2 + len(sweep.moves))
    rates = []
    for move, move_key in zip(sweep.moves, keys, strict=True):
        state, info = move.step(move_key, problem.completed(state), state)
        rates.append(info.acceptance_rate)
    plan = plan_for(plan_key, problem, state)
    state = sweep.scan(scan_key, problem.completed(state), state, plan)[0]
    return state, jnp.array(rates, jnp.float32)


@compiled("sweep", "room", "keep", repeated=True, by_chain=("seeds", "states", "running_means"))
def run_sweeps(
    sweep: Sweep,
    room: int,
    keep: Keep,
    problem: Problem,
    seeds: Array | np.ndarray,
    states: State,
    running_means: RunningMeans,
    first: Array | int,
    count: Array | int,
) -> tuple[State, RunningMeans, Record]:
    """Run ``count`` sweeps of every chain, and give the new states, running means and records.

    Args:
        sweep: the model's moves and scan.
        room: how many entries each chain's records have. The first ``count`` are filled.
        keep: what the records hold of the rows.
        problem: the model and the data.
        seeds: (chains, 2), each chain's raw key.
        states, running_means: where each chain stands, with the chains on the first axis.
        first: the number of the first sweep, which with the seed fixes its random numbers.
        count: how many sweeps to make.
    """
    flips = Flips.of(problem.placement, problem.likelihood.has_offset, problem.rows.amplitudes)
    in_place = Identity(problem.placement.feature_size)
    matching = problem if sweep.slides else problem._replace(placement=in_place)

    def step(i: Array, seed: Array, carry: _Carry) -> _Carry:
        state, running, records = carry
        state, rates = sweep_once(key_for(seed, SWEEP_STREAM, first + i), sweep, problem, state)
        if sweep.matched:
            standardised = problem.rows.standardised(problem, state)
            running, match = track(matching, flips, standardised, running, first + i)
        else:
            running, match = track_in_place(state, running)
        draw = Draw.of(problem, state, keep)
        fit = log_likelihood(problem, state)
        density = log_joint(problem, state, fit)
        record = Record(draw, density, fit, (state.counts > 0).sum(), match, rates)
        records = jax.tree.map(
            lambda kept, new: kept.at[i].set(jnp.asarray(new, kept.dtype)), records, record
        )
        return state, running, records

    one_state = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), states)
    index = np.zeros(states.size, np.int32)
    fields: Any = (
        jax.eval_shape(lambda state: Draw.of(problem, state, keep), one_state),
        np.float32(0),
        np.float32(0),
        np.int32(0),
        Match(*cast(Any, (index, index, index > 0))),
        np.zeros(len(sweep.moves), np.float32),
    )
    blank = jax.tree.map(
        lambda a: jnp.zeros((len(seeds), room, *a.shape), a.dtype), Record(*fields)
    )
    return each_step(in_turn(sweep, problem), step, count, seeds, (states, running_means, blank))


def in_turn(sweep: Sweep, problem: Problem) -> bool:
    """Whether the chains sweep one after another, and are not vectorized.

    ``sweep`` is the model's sampler. The answer depends on how heavy that is, on the data's size
    and on the device.
    """
    has_ffts = problem.placement.r_prior.n_positions > 1
    is_heavy = has_ffts or sweep.passes > 1 or not sweep.vectorizes
    return take_turns(problem.data.padded, problem.data.pixels, is_heavy)
