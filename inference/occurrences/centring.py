"""Sliding a frame, so that it holds the most of what its occurrences share, and in its middle."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.data.rows import add
from ibpzoo.inference.interfaces.parts import Pairs
from ibpzoo.inference.interfaces.state import Problem, State
from ibpzoo.inference.occurrences.lists import Chunk, Occurrences, places_of, through
from ibpzoo.inference.occurrences.values import gains_under
from ibpzoo.inference.runtime.devices import sum_over_devices

TAPER = 0.004
"""Evidence at the frame's edge counts this much less. So holding all of a part comes first."""


def recentred(problem: Problem, state: State, k: Array, activation: Array) -> State:
    """One feature in a better frame, with its occurrences moved so that it stays where it was.

    Z and the totals are left to be brought up to date.
    """
    places, every = places_of(problem), Occurrences.of(state)
    frame = np.array(places.frame)
    margin = frame // 2 * np.array(places.moves)
    wide, image = frame + 2 * margin, state.features[k].reshape(*frame, -1)
    image = jnp.pad(image, [*zip(margin, margin, strict=True), (0, 0)])
    points = (np.indices(wide).reshape(2, -1).T - (wide - 1) / 2).astype(np.float32)
    matrices = jnp.asarray(places.matrices)
    offsets = jnp.floor(points @ matrices.mT + frame % 2 / 2 + 1e-3).astype(jnp.int32)
    steps = [np.arange(-own, own + 1) for own in margin]

    def gather(chunk: Chunk, sums: tuple[Pairs, Pairs]) -> tuple[Pairs, Pairs]:
        pose, centre = places.split(chunk.found.r)
        at = centre[:, None] + offsets[pose]
        cells = places.cells(places.pixel(at[..., 0], at[..., 1]))
        gains = gains_under(problem, state, chunk, cells, image.ravel(), activation)
        low, high = (jnp.asarray(places.limits)[pose, end] - centre for end in range(2))
        fits = (
            (low[:, axis, None] <= steps[axis]) & (steps[axis] <= high[:, axis, None])
            for axis in range(2)
        )
        kept = tuple((chunk.found.owners > 0).astype("f4") @ own.astype("f4") for own in fits)
        return add(
            sums,
            (
                tuple(gain.sum(0) for gain in gains),
                kept,
            ),
        )

    zero = tuple(jnp.zeros_like(own) for own in problem.likelihood.basis(image.ravel()))
    start = zero, tuple(jnp.zeros(len(own), jnp.float32) for own in steps)
    sums, kept = sum_over_devices(through(places, every, every.owners == k + 1)(gather, start))
    evidence = problem.likelihood.evidence(state.params, sums).reshape(image.shape).sum(-1).clip(0)
    down, across = (_windows(*own) for own in zip(frame, margin, strict=True))
    worth = down @ evidence @ across.T * (1 if places.clips else jnp.outer(kept[0], kept[1]))
    worth = worth.at[tuple(margin)].multiply(1 + 1e-5).at[tuple(margin)].add(1)
    corner = jnp.stack(jnp.divmod(worth.argmax(), worth.shape[1])).astype(jnp.int32)

    values = lax.dynamic_slice(image, (*corner, jnp.int32(0)), (*frame, image.shape[-1])).ravel()
    pose, centre = places.split(every.r)
    centre += jnp.round(matrices @ (corner - margin).astype("f4")).astype(jnp.int32)[pose]
    own, allowed = every.owners == k + 1, places.allows(pose, centre)
    return state._replace(
        features=state.features.at[k].set(values),
        r=jnp.where(own & allowed, places.joined(pose, centre), every.r),
        owners=every.owners * (allowed | ~own),
    )


def _windows(frame: int, margin: int) -> np.ndarray:
    """(moves, pixels): how much each pixel of an axis counts after each move."""
    gaps = np.arange(frame + 2 * margin) - np.arange(2 * margin + 1)[:, None] - (frame - 1) / 2
    return ((np.abs(gaps) < frame / 2) * (1 - TAPER * (2 * gaps / frame) ** 2)).astype(np.float32)
