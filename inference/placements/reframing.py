"""Choosing where to slide a small frame, from what its rows show around it."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array

from ibpzoo.inference.numerics.randomness import uniform
from ibpzoo.inference.numerics.splitmix import Key


def enlarged(frame: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, int]]:
    """The shape that holds a feature's frame after any move, and the largest move along each axis.

    ``frame`` is the height and the width, and the largest move is half of each.
    """
    height, width = frame
    return (height + height // 2 * 2, width + width // 2 * 2), (height // 2, width // 2)


def best_move(key: Key | None, evidence: Array, frame: tuple[int, int], kept: Array) -> Array:
    """Choose the slide of a frame, as (down, across), that holds most evidence for the most rows.

    Args:
        key: with one, the move is never to stay, and ties are broken at random. That tries each of
            the places where a small shape fits equally well. With None, a tie stays.
        evidence: (height, width, channels) over the enlarged frame.
        frame: the feature's height and width.
        kept: (moves down, moves across), how many rows each move leaves inside the item.
    """
    wide, margin = enlarged(frame)
    offsets = (
        np.arange(length) - np.arange(2 * reach + 1)[:, None]
        for length, reach in zip(wide, margin, strict=True)
    )
    down, across = (
        (offset >= 0) & (offset < size) for offset, size in zip(offsets, frame, strict=True)
    )
    worth = kept * (down @ (evidence - evidence.min()).sum(-1) @ across.T)
    if key is not None:
        worth = worth.at[margin].set(0) * (1 + 0.01 * uniform(key, worth.shape))
    else:
        worth = worth.at[margin].multiply(1.0001).at[margin].add(1e-6)
    return jnp.stack(jnp.divmod(worth.argmax(), worth.shape[1])) - np.array(margin)
