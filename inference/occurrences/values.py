"""The features' values and the offset, given the occurrences.

Where occurrences of one feature overlap, its pixels are coupled. Each is proposed from its own
conditional, all at once, and a Metropolis test makes that exact. The test has one more draw in
place of the ratio of two normalising constants (Murray, Ghahramani and MacKay, 2006), so it holds
only differences. With no overlap it always accepts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import add
from ibpzoo.inference.interfaces.likelihood import OffsetLikelihood, Pairs
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences.cells import Cells, under
from ibpzoo.inference.occurrences.lists import Chunk, Occurrences, offset_of, places_of, through
from ibpzoo.inference.occurrences.tempering import temperature_of
from ibpzoo.inference.runtime.devices import sum_over_devices

MOST_COVERS = 32
"""Statistics that count a pixel's covers have room for this many more than there are features."""

Fold = Callable[..., Any]


def refitted(
    key: Key | None, problem: Problem, state: State, k: Array, activation: Array
) -> tuple[Array, Array, Pairs]:
    """One feature's new values, the activation with them, and the sums that they were drawn from.

    With no key, each value goes to the mode of its conditional.
    """
    likelihood = problem.likelihood
    places = places_of(problem)
    old = state.features[k]
    fold = through(places, Occurrences.of(state), Occurrences.of(state).owners == k + 1)
    sums = _sums(problem, state, fold, old, activation)
    if key is None:
        new = likelihood.draw_feature(None, state.params, sums)
        return new, _added(problem, fold, new - old, activation), sums

    new_key, spare_key, share_key, mask_key = split(key, 4)
    # Where much overlaps, only a proposal of a few pixels has a chance.
    u = uniform(share_key, (2,))
    free = uniform(mask_key, old.shape) < (2.0 * old.size) ** -(2 * u[0] - 1).clip(0) * 2
    new = jnp.where(free, likelihood.draw_feature(new_key, state.params, sums), old)
    step = _added(problem, fold, new - old, jnp.zeros_like(activation))
    after = _sums(problem, state, fold, new, activation + step)
    spare = jnp.where(free, likelihood.draw_feature(spare_key, state.params, after), old)
    ratio = _change(problem, state, fold, activation, step)
    for now, then, *values in zip(
        sums, after, *map(likelihood.basis, (old, new, spare)), strict=True
    ):
        ratio += now @ (values[0] - values[1]) + (then - now) @ (values[0] - values[2])
    accepted = jnp.log(u[1]) < ratio
    return jnp.where(accepted, new, old), activation + accepted * step, sums


def with_offset(key: Key | None, problem: Problem, state: State, activation: Array) -> State:
    """The state with a new offset if it has one, and with its statistics up to date."""
    likelihood = problem.likelihood
    cells = Cells.whole(problem)
    offset = state.offset
    total = activation - offset_of(places_of(problem), state)
    if likelihood.has_offset:
        # From the old offset the sums would be small, but a conjugate draw needs them from none.
        gains = cells.gains(problem, state.params, total)
        sums = sum_over_devices(tuple(gain.reshape(-1, offset.size).sum(0) for gain in gains))
        offset = cast(OffsetLikelihood, likelihood).draw_offset(key, state.params, sums)
    state = state._replace(offset=offset)
    return with_statistics(problem, state, total + offset_of(places_of(problem), state))


def with_statistics(problem: Problem, state: State, activation: Array) -> State:
    """The state with the likelihood's statistics, pooled over the pixels that share an offset."""
    x, weights, made = (
        a.reshape(-1, state.offset.size) for a in (*Cells.whole(problem), activation)
    )
    statistics = problem.likelihood.statistics(x, weights > 0, made, state.size + MOST_COVERS)
    return state._replace(statistics=sum_over_devices(statistics) / temperature_of(state))


def gains_under(
    problem: Problem, state: State, chunk: Chunk, at: Array, own: Array, activation: Array
) -> Pairs:
    """Each occurrence's gains in some cells, where it has the values ``own`` and is taken out.

    They are gains for the feature's values, so they take in its amplitude.
    """
    found = chunk.found
    cells = Cells.at(problem, chunk.row, at)
    cells = cells._replace(weights=cells.weights * (found.owners > 0)[:, None])
    if found.amplitudes is None:
        return cells.gains(problem, state.params, under(activation, chunk.row, at) - own)
    w = found.amplitudes[:, None]
    gains = cells.gains(problem, state.params, under(activation, chunk.row, at) - w * own)
    return gains[0] * w, gains[1] * w**2


def _sums(problem: Problem, state: State, fold: Fold, values: Array, activation: Array) -> Pairs:
    places = places_of(problem)
    posed = places.posed(values)

    def gather(chunk: Chunk, sums: Pairs) -> Pairs:
        pose, centre = places.split(chunk.found.r)
        gains = gains_under(problem, state, chunk, places.covered(centre), posed[pose], activation)
        return add(sums, tuple(places.unposed(pose, gain) for gain in gains))

    zero = tuple(jnp.zeros_like(own) for own in problem.likelihood.basis(values))
    return sum_over_devices(fold(gather, zero))


def _added(
    problem: Problem, fold: Fold, values: Array, images: Array, graded: bool = True
) -> Array:
    places = places_of(problem)
    posed = places.posed(values[None])

    def scatter(chunk: Chunk, images: Array) -> Array:
        found = chunk.found._replace(owners=chunk.found.owners.clip(max=1))
        found = found if graded else found._replace(amplitudes=None)
        cells = images.at[chunk.row[:, None], places.covered(places.split(found.r)[1])]
        return cells.add(found.drawn(places, posed), mode="drop")

    return fold(scatter, images)


def _change(problem: Problem, state: State, fold: Fold, activation: Array, step: Array) -> Array:
    """What the log-likelihood gains by a step under these occurrences. Each cell counts once."""
    places = places_of(problem)
    ones = jnp.ones(places.feature_size, jnp.float32)
    covers = _added(problem, fold, ones, jnp.zeros_like(step), graded=False)

    def gather(chunk: Chunk, total: Array) -> Array:
        pose, centre = places.split(chunk.found.r)
        at = places.covered(centre)
        here, own, count = (under(a, chunk.row, at) for a in (activation, step, covers))
        share = places.posed(ones)[pose] / count.clip(1)
        each = Cells.at(problem, chunk.row, at).change(problem, state.params, here, own, share)
        return total + jnp.where(chunk.found.owners > 0, each, 0).sum()

    return sum_over_devices(fold(gather, jnp.float32(0)))
