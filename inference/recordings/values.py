"""A feature's values given its events, drawn jointly, as whitening couples them all."""

from __future__ import annotations

from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from ibpzoo.inference.data.rows import add
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.randomness import normal
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences.cells import Cells, under
from ibpzoo.inference.occurrences.lists import Chunk, Occurrences, through
from ibpzoo.inference.occurrences.values import Fold, added
from ibpzoo.inference.recordings.places import WhitenedPlaces
from ibpzoo.inference.recordings.sizes import sizes_of
from ibpzoo.inference.runtime.devices import sum_over_devices


def redrawn_values(
    key: Key, problem: Problem, state: State, k: Array, activation: Array
) -> tuple[Array, Array]:
    """Draw feature k's values from their Gaussian conditional, a channel at a time.

    ``activation`` is the state's, (rows, cells). Returns the new values, and the new activation.
    """
    places = cast(WhitenedPlaces, problem.placement)
    lists = Occurrences.of(state)
    fold = through(places, lists, lists.owners == k + 1)
    pull, gram = _sums(problem, state, fold, activation)
    old = state.features[k]
    prior_precision = (state.params["feature_scale"] * sizes_of(state)[k]) ** -2

    def step_of(channel: tuple[Array, ...]) -> Array:
        """The change in one channel's values, found in the basis that whitening keeps apart."""
        left, gains, right, pull, gram, values, noise = channel
        precision = left.T @ gram @ left + jnp.diag(prior_precision / gains**2)
        gradient = pull @ left - prior_precision * (right @ values) / gains
        root = jnp.linalg.cholesky(precision)
        halfway = solve_triangular(root, gradient, lower=True) + noise
        return solve_triangular(root, halfway, lower=True, trans=1) / gains @ right

    by_channel = old.reshape(-1, places.channels).T
    basis = places.left, places.gains, places.right
    step = lax.map(step_of, (*basis, pull, gram, by_channel, normal(key, by_channel.shape)))
    return old + step.T.ravel(), added(problem, fold, step.T.ravel(), activation)


def _sums(problem: Problem, state: State, fold: Fold, activation: Array) -> tuple[Array, Array]:
    """The likelihood of a change g in one whitened feature: pull·g - g·gram·g/2 in each channel.

    Two of its events that lie d samples apart couple the samples of g that are d apart. So the
    Gram matrix follows from each event's weights and the amplitudes that lie round it.

    Args:
        fold: folds over the feature's events.
        activation: (rows, cells), with those events in it.

    Returns:
        (channels, box) and (channels, box, box), summed over all devices.
    """
    places = cast(WhitenedPlaces, problem.placement)
    box = places.box[1]

    def amplitudes_of(chunk: Chunk) -> Array:
        amplitudes = chunk.found.amplitudes
        return (chunk.found.owners > 0) * (jnp.float32(1) if amplitudes is None else amplitudes)

    def mark(chunk: Chunk, train: Array) -> Array:
        return train.at[chunk.row, chunk.found.r + box - 1].add(amplitudes_of(chunk))

    train = fold(mark, jnp.zeros((len(activation), places.pixels + 2 * box), jnp.float32))

    def gather(chunk: Chunk, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        cells = places.covered(places.split(chunk.found.r)[1])
        x, weights = Cells.at(problem, chunk.row, cells)
        weights *= amplitudes_of(chunk)[:, None] / state.params["noise"] ** 2
        errors = jnp.where(weights != 0, x - under(activation, chunk.row, cells), 0)
        around = under(
            train, chunk.row, chunk.found.r[:, None] + np.arange(2 * box - 1, dtype="i4")
        )
        return add(sums, ((weights * errors).sum(0), weights.T @ around))

    cells = box * places.channels
    zero = jnp.zeros(cells, jnp.float32), jnp.zeros((cells, 2 * box - 1), jnp.float32)
    pull, by_lag = sum_over_devices(fold(gather, zero))
    samples = jnp.arange(box, dtype=jnp.int32)
    by_lag = by_lag.reshape(box, places.channels, -1).swapaxes(0, 1)
    gram = by_lag[:, samples[:, None], samples[:, None] - samples + box - 1]
    return pull.reshape(box, -1).T, gram
