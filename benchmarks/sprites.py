"""Planted opaque sprites on a textured background. No code is the library's."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal


class Frames(NamedTuple):
    """Images, and the truth behind them."""

    X: np.ndarray
    clean: np.ndarray
    masks: np.ndarray
    owner: np.ndarray
    """(frames, height, width): the sprite that shows, counted from 1, or 0."""


def planted(
    rng: np.random.Generator,
    frames: int = 300,
    side: int = 32,
    size: int = 9,
    noise: float = 0.05,
    channels: int = 3,
    share: float = 0.75,
    repeats: bool = False,
    turns: bool = False,
) -> Frames:
    """A disc, a cross, a triangle and a ring, each in this share of the frames.

    Their centres are anywhere in the frame, and their order of depth is random.
    """
    y, x = np.indices((size, size)) / (size - 1) * 2 - 1
    far = np.hypot(y, x)
    masks = np.array(
        [far < 1.1, (abs(y) < 0.4) | (abs(x) < 0.4), y >= x, (far < 1.15) & (far > 0.5)]
    )
    looks = rng.uniform(0.2, 0.8, (4, 1, 1, channels)) + rng.uniform(
        -0.2, 0.2, (4, size, size, channels)
    )
    texture = ndimage.gaussian_filter(rng.normal(size=(side, side, channels)), (1, 1, 0))
    wide, inner = side + size, slice(size // 2, size // 2 + side)
    clean, owner = np.zeros((frames, wide, wide, channels)), np.zeros((frames, wide, wide), int)
    clean[:, inner, inner] = 0.5 + 0.15 * texture / texture.std()
    for image, own in zip(clean, owner, strict=True):
        for k in rng.choice(4, 4, replace=repeats)[rng.random(4) < share]:
            window = tuple(slice(at, at + size) for at in rng.integers(side, size=2))
            mask, look = (
                np.rot90(a[k], turn) for turn in [turns * rng.integers(4)] for a in (masks, looks)
            )
            image[window][mask], own[window][mask] = look[mask], k + 1
    clean = clean[:, inner, inner, 0] if channels == 1 else clean[:, inner, inner]
    return Frames(clean + rng.normal(0, noise, clean.shape), clean, masks, owner[:, inner, inner])


def best_ious(true: np.ndarray, found: np.ndarray, turns: bool = False) -> np.ndarray:
    """For each true mask, the greatest intersection over union with a found one, at any shift."""

    def iou(a: np.ndarray, b: np.ndarray) -> float:
        shared = signal.correlate2d(a * 1, b * 1).max()
        return shared / (a.sum() + b.sum() - shared)

    found = [np.rot90(own, turn) for own in found for turn in range(1 + 3 * turns)]
    return np.array([max((iou(a, b) for b in found), default=0) for a in true])
