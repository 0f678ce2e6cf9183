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
    """Slide feature k's frame to hold the most of what its occurrences share, in its middle.

    The occurrences move to match, so the feature stays where it was in each row. ``activation`` is
    the state's, (rows, cells). In the state that is returned, Z and the totals are left to be
    brought up to date.
    """
    places = places_of(problem)
    lists = Occurrences.of(state)
    frame = np.array(places.frame)
    margin = frame // 2 * np.array(places.moves)
    image = with_margin(places, state.features[k], margin)
    offsets = offsets_of(places, margin)

    def gather(chunk: Chunk, sums: Pairs) -> Pairs:
        pose, centre = places.split(chunk.found.r)
        points = centre[:, None] + offsets[pose]
        cells = places.cells(places.pixel(points[..., 0], points[..., 1]))
        gains = gains_under(problem, state, chunk, cells, image.ravel(), activation)
        return add(sums, tuple(gain.sum(0) for gain in gains))

    zero = tuple(jnp.zeros_like(basis) for basis in problem.likelihood.basis(image.ravel()))
    sums = sum_over_devices(through(places, lists, lists.owners == k + 1)(gather, zero))
    evidence = problem.likelihood.evidence(state.params, sums).reshape(image.shape).sum(-1).clip(0)
    down, across = (_windows(*sizes) for sizes in zip(frame, margin, strict=True))
    kept, push = room_to_slide(places, lists, k, margin)
    worth = down @ evidence @ across.T * kept
    worth = worth.at[tuple(margin)].multiply(1 + 1e-5).at[tuple(margin)].add(1)
    worth = worth.at[tuple(margin + push)].multiply(1 + TAPER * push.any())
    return slid(places, state, k, image, worth)


def room_to_slide(
    places: Places, every: Occurrences, k: Array, margin: np.ndarray
) -> tuple[Array, Array]:
    """How far feature k's frame can slide before its occurrences' centres leave their limits.

    ``every`` is all the rows' occurrences, and ``margin`` is the longest slide, (down, across).

    Returns:
        The share of the occurrences that each slide keeps inside, of shape 2·margin + 1, and a
        slide of at most one pixel on each axis that is worth trying. If the centres reach just one
        edge of the item, more may lie beyond it, and that slide lets them in.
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
    """The state with feature k replaced by the best frame-sized window of a wider image.

    The feature's occurrences move to match, and any that would leave their limits are dropped.

    Args:
        image: (height, width, channels), the feature with a margin on each side.
        worth: the score of each window, indexed by its top left corner.
    """
    corner = jnp.stack(jnp.divmod(worth.argmax(), worth.shape[1])).astype(jnp.int32)
    values = lax.dynamic_slice(image, (*corner, jnp.int32(0)), (*places.frame, image.shape[-1]))
    lists = Occurrences.of(state)
    pose, centre = places.split(lists.r)
    centre += _moved(places, corner - np.array(worth.shape) // 2)[pose]
    of_feature = lists.owners == k + 1
    allowed = places.allows(pose, centre)
    moved = lists._replace(r=jnp.where(of_feature & allowed, places.joined(pose, centre), lists.r))
    state = state._replace(features=state.features.at[k].set(values.ravel()))
    return state.having(moved.only(allowed | ~of_feature))


def with_margin(places: Places, values: Array, margin: np.ndarray) -> Array:
    """A feature's flat ``values`` as a (height, width, channels) image, padded with zeros.

    ``margin`` is the padding on each side, (down, across).
    """
    return jnp.pad(values.reshape(*places.frame, -1), [*zip(margin, margin, strict=True), (0, 0)])


def offsets_of(places: Places, margin: Any) -> Array:
    """(poses, pixels, 2): where each pixel of a widened frame lies, from an occurrence's centre.

    The frame is widened on each side by ``margin``, (down, across).
    """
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
    """(*steps, poses, 2): how far an occurrence's centre moves when the feature's frame slides.

    ``steps`` is (*steps, 2): the slides of the frame over the feature, down and across.
    """
    moves = jnp.einsum("pab,...b->...pa", places.matrices, steps.astype("f4"))
    return jnp.round(moves).astype(jnp.int32)


def _windows(frame: int, margin: int) -> np.ndarray:
    """(slides, pixels): the weight of each pixel along one axis, after each slide of the frame.

    The frame is ``frame`` pixels long, and slides up to ``margin`` either way. Weights are 0
    outside it, and taper slightly from 1 towards its edges.
    """
    distances = np.arange(frame + 2 * margin) - np.arange(2 * margin + 1)[:, None] - (frame - 1) / 2
    return ((np.abs(distances) < frame / 2) * (1 - TAPER * (2 * distances / frame) ** 2)).astype(
        np.float32
    )
