"""Sliding a frame, so that it holds the most of what its occurrences share, and in its middle."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.data.rows import add
from ibpzoo.inference.interfaces.likelihood import Pairs
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.occurrences.lists import Chunk, Occurrences, places_of, through
from ibpzoo.inference.occurrences.values import gains_under
from ibpzoo.inference.placements.places import Places
from ibpzoo.inference.runtime.devices import sum_over_devices

TAPER = 0.004
"""Evidence at the frame's edge counts this much less. So holding all of a part comes first."""


def recentred(problem: Problem, state: State, k: Array, activation: Array) -> State:
    """One feature in a better frame, with its occurrences moved so that it stays where it was.

    Z and the totals are left to be brought up to date.
    """
    places = places_of(problem)
    every = Occurrences.of(state)
    frame = np.array(places.frame)
    margin = frame // 2 * np.array(places.moves)
    image = with_margin(places, state.features[k], margin)
    offsets = offsets_of(places, margin)

    def gather(chunk: Chunk, sums: Pairs) -> Pairs:
        pose, centre = places.split(chunk.found.r)
        at = centre[:, None] + offsets[pose]
        cells = places.cells(places.pixel(at[..., 0], at[..., 1]))
        gains = gains_under(problem, state, chunk, cells, image.ravel(), activation)
        return add(sums, tuple(gain.sum(0) for gain in gains))

    zero = tuple(jnp.zeros_like(own) for own in problem.likelihood.basis(image.ravel()))
    sums = sum_over_devices(through(places, every, every.owners == k + 1)(gather, zero))
    evidence = problem.likelihood.evidence(state.params, sums).reshape(image.shape).sum(-1).clip(0)
    down, across = (_windows(*own) for own in zip(frame, margin, strict=True))
    kept, push = room_to_slide(places, every, k, margin)
    worth = down @ evidence @ across.T * kept
    worth = worth.at[tuple(margin)].multiply(1 + 1e-5).at[tuple(margin)].add(1)
    worth = worth.at[tuple(margin + push)].multiply(1 + TAPER * push.any())
    return slid(places, state, k, image, worth)


def room_to_slide(
    places: Places, every: Occurrences, k: Array, margin: np.ndarray
) -> tuple[Array, Array]:
    """The share of a feature's occurrences that each step keeps inside, and a step to try.

    If the centres reach just one edge of the item, more may lie beyond it. That step lets them in.
    """
    steps = np.moveaxis(np.indices(2 * margin + 1), 0, -1) - margin

    def count(chunk: Chunk, kept: Array) -> Array:
        pose, centre = places.split(chunk.found.r)
        fits = places.allows(pose, centre + _moved(places, steps)[..., pose, :])
        return kept + (fits & (chunk.found.owners > 0)).sum(-1, dtype=jnp.float32)

    kept = through(places, every, every.owners == k + 1)(count, jnp.zeros(steps.shape[:2], "f4"))
    kept = sum_over_devices(kept)
    unit = np.diag(margin.clip(max=1))
    before, after = (kept[tuple((margin + side * unit).T)] < kept.max() for side in (-1, 1))
    return kept / kept.max().clip(1), (before.astype(jnp.int32) - after) * places.clips


def slid(places: Places, state: State, k: Array, image: Array, worth: Array) -> State:
    """Feature k as the window of a wider image that is worth most, with its occurrences moved."""
    corner = jnp.stack(jnp.divmod(worth.argmax(), worth.shape[1])).astype(jnp.int32)
    values = lax.dynamic_slice(image, (*corner, jnp.int32(0)), (*places.frame, image.shape[-1]))
    every = Occurrences.of(state)
    pose, centre = places.split(every.r)
    centre += _moved(places, corner - np.array(worth.shape) // 2)[pose]
    own = every.owners == k + 1
    allowed = places.allows(pose, centre)
    moved = every._replace(r=jnp.where(own & allowed, places.joined(pose, centre), every.r))
    state = state._replace(features=state.features.at[k].set(values.ravel()))
    return state.having(moved.only(allowed | ~own))


def with_margin(places: Places, values: Array, margin: np.ndarray) -> Array:
    """A flat feature as an image in a wider frame."""
    return jnp.pad(values.reshape(*places.frame, -1), [*zip(margin, margin, strict=True), (0, 0)])


def offsets_of(places: Places, margin: Any) -> Array:
    """(poses, pixels, 2): where each pixel of a wider frame lies, from the centre's pixel."""
    frame = np.array(places.frame)
    grid = np.indices(frame + 2 * np.array(margin)).reshape(2, -1).T - margin
    points = (grid - (frame - 1) / 2).astype(np.float32)
    matrices = jnp.asarray(places.matrices)
    rough = jnp.floor(points @ matrices.mT + frame % 2 / 2 + 1e-3).astype(jnp.int32)
    inner = np.append(np.flatnonzero(((grid >= 0) & (grid < frame)).all(1)), len(grid))
    steps = (np.indices(places.box).reshape(2, -1).T - places.middle).astype(np.int32)
    read = jnp.arange(len(rough))[:, None], jnp.asarray(inner)[jnp.asarray(places.reads)]
    return rough.at[read].set(steps, mode="drop")


def _moved(places: Places, steps: Any) -> Array:
    """(*steps, poses, 2): how far a centre goes, when the frame slides over the feature."""
    moves = jnp.einsum("pab,...b->...pa", places.matrices, steps.astype("f4"))
    return jnp.round(moves).astype(jnp.int32)


def _windows(frame: int, margin: int) -> np.ndarray:
    """(moves, pixels): how much each pixel of an axis counts after each move."""
    gaps = np.arange(frame + 2 * margin) - np.arange(2 * margin + 1)[:, None] - (frame - 1) / 2
    return ((np.abs(gaps) < frame / 2) * (1 - TAPER * (2 * gaps / frame) ** 2)).astype(np.float32)
