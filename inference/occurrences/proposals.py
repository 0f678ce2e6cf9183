"""The search's proposals for a model whose rows hold lists of occurrences."""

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
from ibpzoo.inference.runtime.devices import device, from_owner, own_key, sum_over_devices
from ibpzoo.inference.search.local_search import LocalSearch
from ibpzoo.inference.search.proposal import ASSIGN, BOTH, REFIT, Proposal, Target

TRUST = 8
"""A new feature is fitted to one place as if it had been seen there this many times."""

SAMPLE = 256
"""A split is designed on at most this many of a feature's occurrences on each device."""

POWER_STEPS = 4
"""Steps of power iteration with which a split finds the main direction of the residuals."""


def birth(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose a new feature in the column ``target.vacant``, fitted to a badly explained place."""
    return _born(key, problem, state, target.vacant)


def delete(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose the state without feature ``target.column``: its values and its occurrences go."""
    lists = Occurrences.of(state)
    k = target.column
    state = state._replace(features=state.features.at[k].set(0))
    return holding(places_of(problem), state, lists.only(lists.owners != k + 1))


def rebirth(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose deleting feature ``target.column`` and fitting it afresh, perhaps in another pose.

    The new values come from a place that is badly explained once the feature has gone.
    """
    return _born(key, problem, delete(key, problem, state, target), target.column)


def combine(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose dropping the occurrences whose centres lie under those of ``target.column``.

    A refit can then merge them into that feature. Of two of its own occurrences that overlap, the
    first stays.
    """
    places = places_of(problem)
    lists = Occurrences.of(state)
    is_target = lists.owners == target.column + 1
    (height, width) = places.frame
    after_centre = (
        np.arange(places.feature_size) // places.channels > height // 2 * width + width // 2
    )
    centre_cells = jnp.arange(is_target.shape[1]), lists.r % places.pixels * places.channels

    def is_under(frame: np.ndarray) -> Array:
        frames = jnp.broadcast_to(frame.astype(np.float32), state.features.shape)
        return (
            rendered(places, frames, lists.only(is_target)._replace(amplitudes=None))[centre_cells]
            > 0
        )

    return holding(
        places,
        state,
        lists.only(~jnp.where(is_target, is_under(after_centre), is_under(after_centre | True))),
    )


def split_in_two(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose splitting feature ``target.column``, by moving some of its occurrences to a copy.

    The copy goes in the column ``target.vacant``. It takes the sampled occurrences whose residuals
    lie on the long-tailed side of their first principal direction.
    """
    places = places_of(problem)
    lists = Occurrences.of(state)
    k = target.column
    sample, rows, slot_indices = spaced_sample(
        lists, lists.owners == k + 1, min(SAMPLE, lists.r.size)
    )
    (pose, centre) = places.split(sample.r)
    occupied = sample.owners > 0
    cells = places.covered(centre)
    x, weights = Cells.at(problem, rows, cells)
    activation = under(activation_of(places, state), rows, cells)
    errors = jnp.where(
        weights > 0, x - problem.likelihood.distribution(state.params, activation).mean, 0
    )
    errors *= (
        weights * (occupied * (1 if sample.amplitudes is None else sample.amplitudes))[:, None]
    )

    def scores(direction: Array) -> Array:
        return (errors * places.posed(direction)[pose]).sum(1)

    def power_step(_: int, direction: Array) -> Array:
        new = sum_over_devices(places.unposed(pose, errors * scores(direction)[:, None]))
        return (new * lax.rsqrt(new @ new + 1e-20)).astype(jnp.float32)

    side = scores(lax.fori_loop(0, POWER_STEPS, power_step, normal(key, (places.feature_size,))))
    moved = occupied & (side * sum_over_devices((side**3).sum()) > 0)
    reassigned = lists.owners.ravel().at[jnp.where(moved, slot_indices, lists.r.size)]
    owners = reassigned.set((target.vacant + 1).astype(jnp.int32), mode="drop").reshape(
        lists.r.shape
    )
    state = state._replace(
        features=state.features.at[target.vacant].set(state.features[k]),
        types=state.types.at[target.vacant].set(state.types[k]),
    )
    return holding(places, state, lists._replace(owners=owners))


def _born(key: Key, problem: Problem, state: State, k: Array) -> State:
    """The state with feature k's values fitted to one badly explained place in the data.

    The feature's type and pose are drawn from their priors. It is given no occurrences.
    """
    places = places_of(problem)
    likelihood = problem.likelihood
    r_prior = problem.placement.r_prior
    place_key, pose_key = split(key)
    gains = Cells.whole(problem).gains(problem, state.params, activation_of(places, state))
    row, centre, on_this_device = _worst(
        place_key, problem, likelihood.evidence(state.params, gains)
    )
    u = uniform(pose_key, (2,))
    feature_type = pick(u[0], jnp.exp(r_prior.types))
    pose = pick(u[1], jnp.exp(jnp.asarray(r_prior.poses)[feature_type]))
    cells = places.covered(centre.clip(*jnp.asarray(places.limits)[pose])[None])
    gains_in_box = (under(gain, row[None], cells) * (cells < gain.shape[1]) for gain in gains)
    sums = tuple(
        TRUST * from_owner(on_this_device, places.unposed(pose[None], gain_in_box))
        for gain_in_box in gains_in_box
    )
    values = likelihood.draw_feature(None, state.params, sums)
    return state._replace(
        features=state.features.at[k].set(values), types=state.types.at[k].set(feature_type)
    )


def _worst(key: Key, problem: Problem, evidence: Array) -> tuple[Array, Array, Array]:
    """Draw a badly explained place in the data, at which to start a new feature.

    ``evidence`` is (rows, cells): how much each cell would gain from a feature value of its own. It
    is pooled over small patches, and a patch is drawn by the square of its excess over the mean.

    Returns:
        This device's row, the centre (down, across) in that row, and whether this device's place is
        the one drawn among all devices.
    """
    places = places_of(problem)
    data = problem.data
    patch = tuple(max(side // 3, 1) for side in places.frame)
    images = evidence.reshape(len(evidence), *places.item, -1).sum(-1).clip(0)
    images = jnp.pad(
        images, [(0, 0), *((0, -a % b) for a, b in zip(places.item, patch, strict=True))]
    )
    pooled = images.reshape(len(images), -1, patch[0], images.shape[2] // patch[1], patch[1]).sum(
        (2, 4)
    )
    mean_evidence = sum_over_devices(pooled.mean((1, 2)) @ data.row_mask.astype("f4")) / data.n
    weights = ((pooled - mean_evidence).clip(0) ** 2 + 1e-20) * data.row_mask[:, None, None]
    priorities = weights / -jnp.log(uniform(own_key(key), pooled.shape))
    best = sum_over_devices(priorities.max() * (jnp.arange(len(data.held)) == device()))
    row, *cell = jnp.unravel_index(priorities.argmax(), priorities.shape)
    centre = (jnp.stack(cell) * np.array(patch) + np.array(patch) // 2).astype(jnp.int32)
    return row, centre, best.argmax() == device()


def rescan(key: Key, problem: Problem, state: State, target: Target) -> State:
    """Propose the state as it is, so that only the scans that follow change it."""
    return state


BIRTH = Proposal(birth, (BOTH, BOTH, BOTH), 4, adds=True)
SPLIT = Proposal(split_in_two, (REFIT, BOTH, BOTH), 1, on_column=True, adds=True)
REBIRTH = Proposal(rebirth, (BOTH, BOTH, BOTH), 1, on_column=True)
DELETE = Proposal(delete, (BOTH, BOTH), 1, on_column=True)
"""Deletes a feature and lets the others take its place, as they can that of a shifted copy."""

ABSORB = Proposal(delete, (REFIT, REFIT, BOTH), 1, on_column=True)
"""Deletes a feature and lets the others take in its values, as when it is their other half."""

COMBINE = Proposal(combine, (REFIT, BOTH, BOTH), 1, on_column=True)
"""Turns a feature that only corrects another, or itself, into the whole of their sum."""

RESCAN = Proposal(rescan, (ASSIGN, ASSIGN, REFIT, REFIT), 8, always_kept=True)
"""Explains every row again.

Sweeps are slow to mend overlaps, so this goes on after the other proposals have run out.
"""


_CYCLE = BIRTH, BIRTH, RESCAN, BIRTH, COMBINE, DELETE, SPLIT, COMBINE, ABSORB, DELETE, REBIRTH
SEARCH = LocalSearch(scan_for_mode, _CYCLE, neighbours=2**16, scans_are_global=True)
"""The local search over lists of occurrences. Every feature in use takes part in every scan."""
