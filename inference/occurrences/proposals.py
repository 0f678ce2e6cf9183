"""The search's proposals for a model with lists."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import normal, pick, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences.cells import Cells, under
from ibpzoo.inference.occurrences.lists import (
    Occurrences,
    activation_of,
    holding,
    places_of,
    rendered,
    spaced_sample,
)
from ibpzoo.inference.occurrences.scans import scan_for_mode
from ibpzoo.inference.occurrences.tempering import Temperature
from ibpzoo.inference.runtime.devices import device, from_owner, own_key, sum_over_devices
from ibpzoo.inference.search.local_search import LocalSearch
from ibpzoo.inference.search.proposal import ASSIGN, BOTH, REFIT, Proposal, Target

TRUST = 8
"""A new feature is fitted to one place as if it had been seen there this many times."""

SAMPLE, POWER_STEPS = 256, 4


def birth(key: Key, problem: Problem, state: State, target: Target) -> State:
    """A new feature, from a place that is badly explained."""
    return _born(key, problem, state, target.vacant)


def delete(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Without a feature."""
    every = Occurrences.of(state)
    k = target.column
    state = state._replace(features=state.features.at[k].set(0))
    return holding(places_of(problem), state, every.only(every.owners != k + 1))


def rebirth(key: Key, problem: Problem, state: State, target: Target) -> State:
    """A feature begun again, perhaps in another pose."""
    return _born(key, problem, delete(key, problem, state, target), target.column)


def combine(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Without the occurrences that have their centres under a feature's.

    Of two of its own that overlap, the first stays.
    """
    places = places_of(problem)
    every = Occurrences.of(state)
    own = every.owners == target.column + 1
    (height, width) = places.frame
    later = np.arange(places.feature_size) // places.channels > height // 2 * width + width // 2
    at = jnp.arange(own.shape[1]), every.r % places.pixels * places.channels

    def below(frame: np.ndarray) -> Array:
        frames = jnp.broadcast_to(frame.astype(np.float32), state.features.shape)
        return rendered(places, frames, every.only(own)._replace(amplitudes=None))[at] > 0

    return holding(places, state, every.only(~jnp.where(own, below(later), below(later | True))))


def split_in_two(key: Key, problem: Problem, state: State, target: Target) -> State:
    """A copy of a feature, for those of its occurrences that differ most from it in one way."""
    places = places_of(problem)
    every = Occurrences.of(state)
    k = target.column
    found, rows, at = spaced_sample(every, every.owners == k + 1, min(SAMPLE, every.r.size))
    (pose, centre) = places.split(found.r)
    real = found.owners > 0
    cells = places.covered(centre)
    x, weights = Cells.at(problem, rows, cells)
    made = under(activation_of(places, state), rows, cells)
    errors = jnp.where(weights > 0, x - problem.likelihood.distribution(state.params, made).mean, 0)
    errors *= weights * (real * (1 if found.amplitudes is None else found.amplitudes))[:, None]

    def scores(direction: Array) -> Array:
        return (errors * places.posed(direction)[pose]).sum(1)

    def power(_: int, direction: Array) -> Array:
        new = sum_over_devices(places.unposed(pose, errors * scores(direction)[:, None]))
        return (new * lax.rsqrt(new @ new + 1e-20)).astype(jnp.float32)

    side = scores(lax.fori_loop(0, POWER_STEPS, power, normal(key, (places.feature_size,))))
    moved = real & (side * sum_over_devices((side**3).sum()) > 0)
    given = every.owners.ravel().at[jnp.where(moved, at, every.r.size)]
    owners = given.set((target.vacant + 1).astype(jnp.int32), mode="drop").reshape(every.r.shape)
    state = state._replace(
        features=state.features.at[target.vacant].set(state.features[k]),
        types=state.types.at[target.vacant].set(state.types[k]),
    )
    return holding(places, state, every._replace(owners=owners))


def _born(key: Key, problem: Problem, state: State, k: Array) -> State:
    places = places_of(problem)
    likelihood = problem.likelihood
    r_prior = problem.placement.r_prior
    place_key, pose_key = split(key)
    gains = Cells.whole(problem).gains(problem, state.params, activation_of(places, state))
    row, centre, mine = _worst(place_key, problem, likelihood.evidence(state.params, gains))
    u = uniform(pose_key, (2,))
    kind = pick(u[0], jnp.exp(r_prior.types))
    pose = pick(u[1], jnp.exp(jnp.asarray(r_prior.poses)[kind]))
    cells = places.covered(centre.clip(*jnp.asarray(places.limits)[pose])[None])
    there = (under(gain, row[None], cells) * (cells < gain.shape[1]) for gain in gains)
    sums = tuple(TRUST * from_owner(mine, places.unposed(pose[None], own)) for own in there)
    values = likelihood.draw_feature(None, state.params, sums)
    return state._replace(
        features=state.features.at[k].set(values), types=state.types.at[k].set(kind)
    )


def _worst(key: Key, problem: Problem, evidence: Array) -> tuple[Array, Array, Array]:
    """A row and a centre near which there is much evidence, and whether this device has them."""
    places = places_of(problem)
    data = problem.data
    size = tuple(max(own // 3, 1) for own in places.frame)
    images = evidence.reshape(len(evidence), *places.item, -1).sum(-1).clip(0)
    images = jnp.pad(
        images, [(0, 0), *((0, -a % b) for a, b in zip(places.item, size, strict=True))]
    )
    pooled = images.reshape(len(images), -1, size[0], images.shape[2] // size[1], size[1]).sum(
        (2, 4)
    )
    usual = sum_over_devices(pooled.mean((1, 2)) @ data.row_mask.astype("f4")) / data.n
    weights = ((pooled - usual).clip(0) ** 2 + 1e-20) * data.row_mask[:, None, None]
    lots = weights / -jnp.log(uniform(own_key(key), pooled.shape))
    best = sum_over_devices(lots.max() * (jnp.arange(len(data.held)) == device()))
    row, *cell = jnp.unravel_index(lots.argmax(), lots.shape)
    centre = (jnp.stack(cell) * np.array(size) + np.array(size) // 2).astype(jnp.int32)
    return row, centre, best.argmax() == device()


def rescan(key: Key, problem: Problem, state: State, target: Target) -> State:
    """The same state, at the temperature that suits its residuals (Miller and Dunson, 2019).

    Real noise is seldom white, and the model would take every slow wave in it for an occurrence. If
    neighbours have the correlation ρ, then (1 + ρ)/(1 - ρ) of them are worth one. Parts that are
    not yet found are correlated too, so the temperature is no more than the number of features.
    """
    noise = getattr(problem.likelihood, "noise", None)
    if noise is None or noise.prior is None or problem.tails:
        return state
    places = places_of(problem)
    (x, weights) = Cells.whole(problem)
    errors = ((x - activation_of(places, state)) * weights).reshape(len(x), *places.item, -1)
    errors = errors if places.item[1] > 1 else errors.swapaxes(1, 2)
    pairs = errors[:, :, 1:].ravel() @ errors[:, :, :-1].ravel(), errors.ravel() @ errors.ravel()
    shared, squares = sum_over_devices(pairs)
    chance = 4 / jnp.sqrt(jnp.float32(problem.data.n) * x[0].size)
    tie = (shared / (squares + 1e-20) - chance).clip(max=0.99)
    worth = jnp.round((1 + tie) / (1 - tie))
    return state.having(Temperature(worth.clip(max=(state.counts > 0).sum()).clip(1)))


BIRTH = Proposal(birth, (BOTH, BOTH, BOTH), 4, adds=True)
SPLIT = Proposal(split_in_two, (REFIT, BOTH, BOTH), 1, on_column=True, adds=True)
REBIRTH = Proposal(rebirth, (BOTH, BOTH, BOTH), 1, on_column=True)
DELETE = Proposal(delete, (BOTH, BOTH), 1, on_column=True)
"""The other features take its place, as they can that of a shifted copy."""
ABSORB = Proposal(delete, (REFIT, REFIT, BOTH), 1, on_column=True)
"""The other features take in its values, as they can those of their other half."""
COMBINE = Proposal(combine, (REFIT, BOTH, BOTH), 1, on_column=True)
"""A feature that only corrects another, or itself, becomes the whole of their sum."""
RESCAN = Proposal(rescan, (ASSIGN, ASSIGN, REFIT, REFIT), 8, always_kept=True)
"""Sweeps are slow to mend overlaps, so this goes on after the other proposals have run out."""


_CYCLE = BIRTH, BIRTH, RESCAN, BIRTH, COMBINE, DELETE, SPLIT, COMBINE, ABSORB, DELETE, REBIRTH
SEARCH = LocalSearch(scan_for_mode, _CYCLE, neighbours=2**16, scans_are_global=True)
"""Every feature in use takes part in every scan."""
