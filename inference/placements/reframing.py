"""Choosing where to slide a small frame, from what its rows show around it."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array

from ibpzoo.inference.numerics.randomness import uniform
from ibpzoo.inference.numerics.splitmix import Key


def enlarged(frame: tuple[int, int]) -> tuple[tuple[int, int], tuple[int, int]]:
    """The shape that holds the frame after any move, and the largest move: half of it."""
    height, width = frame
    return (height + height // 2 * 2, width + width // 2 * 2), (height // 2, width // 2)


def best_move(key: Key | None, evidence: Array, frame: tuple[int, int], kept: Array) -> Array:
    """The move, as (down, across), that holds the most evidence for the most rows.

    ``evidence`` is over the enlarged frame and the channels, and ``kept`` is how many rows each
    move leaves inside the item. With a key, the move is never to stay, and ties are broken at
    random, which tries each of the places where a small shape fits equally well.
    """
    wide, margin = enlarged(frame)
    gaps = (np.arange(w) - np.arange(2 * m + 1)[:, None] for w, m in zip(wide, margin, strict=True))
    down, across = ((gap >= 0) & (gap < own) for gap, own in zip(gaps, frame, strict=True))
    worth = kept * (down @ (evidence - evidence.min()).sum(-1) @ across.T)
    if key is not None:
        worth = worth.at[margin].set(0) * (1 + 0.01 * uniform(key, worth.shape))
    else:
        worth = worth.at[margin].multiply(1.0001).at[margin].add(1e-6)
    return jnp.stack(jnp.divmod(worth.argmax(), worth.shape[1])) - np.array(margin)
