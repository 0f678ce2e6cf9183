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
from ibpzoo.inference.occurrences.lists import Chunk, Occurrences, places_of, through
from ibpzoo.inference.occurrences.tempering import temperature_of
from ibpzoo.inference.runtime.devices import sum_over_devices

MOST_COVERS = 32
"""Statistics that count a pixel's covers have room for this many more than there are features."""

Fold = Callable[..., Any]
"""A function, made by ``through``, that folds over some occurrences a chunk at a time."""


def refitted(
    key: Key | None, problem: Problem, state: State, k: Array, activation: Array
) -> tuple[Array, Array, Pairs]:
    """Redraw feature k's values given its occurrences, by a Metropolis step.

    With no key, each value goes to the mode of its conditional. ``activation`` is the state's,
    (rows, cells).

    Returns:
        The feature's new values, the activation with them, and the likelihood's gains summed onto
        the feature's pixels, from which the values were proposed.
    """
    likelihood = problem.likelihood
    places = places_of(problem)
    old = state.features[k]
    fold = through(places, Occurrences.of(state), Occurrences.of(state).owners == k + 1)
    sums = _sums(problem, state, fold, old, activation)
    if key is None:
        new = likelihood.draw_feature(None, state.params, sums)
        return new, added(problem, fold, new - old, activation), sums

    new_key, spare_key, share_key, mask_key = split(key, 4)
    # Where much overlaps, only a proposal of a few pixels has a chance.
    u = uniform(share_key, (2,))
    free = uniform(mask_key, old.shape) < (2.0 * old.size) ** -(2 * u[0] - 1).clip(0) * 2
    new = jnp.where(free, likelihood.draw_feature(new_key, state.params, sums), old)
    step = added(problem, fold, new - old, jnp.zeros_like(activation))
    after = _sums(problem, state, fold, new, activation + step)
    spare = jnp.where(free, likelihood.draw_feature(spare_key, state.params, after), old)
    ratio = _change(problem, state, fold, activation, step)
    for sum_before, sum_after, *values in zip(
        sums, after, *map(likelihood.basis, (old, new, spare)), strict=True
    ):
        ratio += sum_before @ (values[0] - values[1]) + (sum_after - sum_before) @ (
            values[0] - values[2]
        )
    accepted = jnp.log(u[1]) < ratio
    return jnp.where(accepted, new, old), activation + accepted * step, sums


def with_offset(key: Key | None, problem: Problem, state: State, activation: Array) -> State:
    """The state with its offset redrawn, if the model has one, and its statistics up to date.

    With no key, the offset goes to its conditional mode. ``activation`` is the state's, (rows,
    cells), and includes the old offset.
    """
    likelihood = problem.likelihood
    cells = Cells.whole(problem)
    offset = state.offset
    total = activation - places_of(problem).levels(state.offset)
    if likelihood.has_offset:
        # From the old offset the sums would be small, but a conjugate draw needs them from none.
        gains = cells.gains(problem, state.params, total)
        sums = sum_over_devices(tuple(gain.reshape(-1, offset.size).sum(0) for gain in gains))
        offset = cast(OffsetLikelihood, likelihood).draw_offset(key, state.params, sums)
    state = state._replace(offset=offset)
    return with_statistics(problem, state, total + places_of(problem).levels(state.offset))


def with_statistics(problem: Problem, state: State, activation: Array) -> State:
    """The state with the likelihood's sufficient statistics worked out at this ``activation``.

    The statistics are tempered, and pooled over the pixels that share an offset.
    """
    x, weights, means = (
        a.reshape(-1, state.offset.size) for a in (*Cells.whole(problem), activation)
    )
    statistics = problem.likelihood.statistics(x, weights > 0, means, state.size + MOST_COVERS)
    return state._replace(statistics=sum_over_devices(statistics) / temperature_of(state))


def gains_under(
    problem: Problem, state: State, chunk: Chunk, at: Array, own: Array, activation: Array
) -> Pairs:
    """The likelihood's gains in some cells for each occurrence, with that occurrence taken out.

    They are gains for the feature's values, so they include the occurrence's amplitude.

    Args:
        chunk: the occurrences, and their rows.
        at: (occurrences, cells), the indices of the cells in each occurrence's row.
        own: the feature's values in those cells, before any amplitude.
        activation: (rows, cells of a row), with all the occurrences in it.
    """
    occurrences = chunk.found
    cells = Cells.at(problem, chunk.row, at)
    cells = cells._replace(weights=cells.weights * (occurrences.owners > 0)[:, None])
    if occurrences.amplitudes is None:
        return cells.gains(problem, state.params, under(activation, chunk.row, at) - own)
    amplitudes = occurrences.amplitudes[:, None]
    gains = cells.gains(problem, state.params, under(activation, chunk.row, at) - amplitudes * own)
    return gains[0] * amplitudes, gains[1] * amplitudes**2


def _sums(problem: Problem, state: State, fold: Fold, values: Array, activation: Array) -> Pairs:
    """The likelihood's gains summed onto one feature's pixels, over its occurrences on all devices.

    Each occurrence's gains are those with it alone taken out of ``activation``.

    Args:
        fold: folds over the feature's occurrences.
        values: the feature's flat values, as they are in ``activation``.
        activation: (rows, cells).
    """
    places = places_of(problem)
    posed = places.posed(values)

    def gather(chunk: Chunk, sums: Pairs) -> Pairs:
        pose, centre = places.split(chunk.found.r)
        gains = gains_under(problem, state, chunk, places.covered(centre), posed[pose], activation)
        return add(sums, tuple(places.unposed(pose, gain) for gain in gains))

    zero = tuple(jnp.zeros_like(basis) for basis in problem.likelihood.basis(values))
    return sum_over_devices(fold(gather, zero))


def added(problem: Problem, fold: Fold, values: Array, images: Array, graded: bool = True) -> Array:
    """Add a feature's flat ``values`` to ``images`` at each of its occurrences, and return those.

    Args:
        fold: folds over the feature's occurrences.
        images: (rows, cells).
        graded: whether each occurrence is scaled by its amplitude.
    """
    places = places_of(problem)
    posed = places.posed(values[None])

    def scatter(chunk: Chunk, images: Array) -> Array:
        occurrences = chunk.found._replace(owners=chunk.found.owners.clip(max=1))
        occurrences = occurrences if graded else occurrences._replace(amplitudes=None)
        cells = images.at[chunk.row[:, None], places.covered(places.split(occurrences.r)[1])]
        return cells.add(occurrences.drawn(places, posed), mode="drop")

    return fold(scatter, images)


def _change(problem: Problem, state: State, fold: Fold, activation: Array, step: Array) -> Array:
    """The change in the log-likelihood of all devices' rows from adding ``step`` to ``activation``.

    Both are (rows, cells). Only the cells under the occurrences that ``fold`` visits are counted,
    and each counts once however many of them cover it.
    """
    places = places_of(problem)
    ones = jnp.ones(places.feature_size, jnp.float32)
    covers = added(problem, fold, ones, jnp.zeros_like(step), graded=False)

    def gather(chunk: Chunk, total: Array) -> Array:
        pose, centre = places.split(chunk.found.r)
        cells = places.covered(centre)
        local_activation, local_step, count = (
            under(a, chunk.row, cells) for a in (activation, step, covers)
        )
        share = places.posed(ones)[pose] / count.clip(1)
        by_occurrence = Cells.at(problem, chunk.row, cells).change(
            problem, state.params, local_activation, local_step, share
        )
        return total + jnp.where(chunk.found.owners > 0, by_occurrence, 0).sum()

    return sum_over_devices(fold(gather, jnp.float32(0)))
