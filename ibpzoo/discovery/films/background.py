"""A film's background and noise, and which of its pixels show something else."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import scipy

MOST_FRAMES = 100
"""The background is estimated from at most this many evenly spaced frames."""

CANDIDATES = 8
"""Besides the median, this many frames offer their values as a pixel's background."""

LEAST_NOISE = 0.01
"""The least noise, as a share of the film's standard deviation."""

CHANCE = 1e-4
"""How often noise alone makes two equal colours differ."""

SETTLED = 0.9
"""A value that a pixel has in this share of the frames is its background without question."""

MOST_STEPS = 16
"""How many pixels deep an object may be, and still be taken out of the background."""

IN_FRAME = np.pad(np.ones((1, 3, 3), bool), [(1, 1), (0, 0), (0, 0)])
"""Joins each pixel to its eight neighbours, and to none in another frame."""


@dataclasses.dataclass(frozen=True)
class Film:
    """Some frames, with their background.

    Attributes:
        x: (frames, height, width, channels), with NaN for what is missing.
        background: (height, width, channels).
        noise: the standard deviation of a value.
        is_noisy: whether that is above its floor, so that an object may pass for background.
    """

    x: np.ndarray
    background: np.ndarray
    noise: float
    is_noisy: bool

    @classmethod
    def of(cls, x: np.ndarray, background: np.ndarray | None = None) -> Film:
        """Estimate the noise of some frames, and their ``background`` unless that is given."""
        sample = x[:: -(-len(x) // MOST_FRAMES)]
        usual = np.ma.median(np.ma.masked_invalid(sample), 0) if background is None else background
        usual = np.ma.filled(usual, np.nanmean(sample)).astype(np.float32)
        squares = ((sample - usual) ** 2).sum(-1)
        squares = squares[~np.isnan(squares)]
        variance = 0.0
        for _ in range(2 * bool(len(squares))):  # the second time without the objects
            variance = np.median(squares) / scipy.special.chdtri(x.shape[3], 0.5)
            squares = squares[squares <= variance * scipy.special.chdtri(x.shape[3], CHANCE)]
        spread = np.nanstd(sample - np.nanmean(sample, (0, 1, 2)))
        least = float(max(LEAST_NOISE * spread, 1e-15))
        film = cls(x, usual, max(float(np.sqrt(variance)), least), bool(variance > least**2))
        return film if background is not None else film.replace(background=_mode(film, sample))

    def replace(self, **changes: Any) -> Film:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def differ(self, a: np.ndarray, b: np.ndarray, noises: float = 1) -> np.ndarray:
        """Whether two colours, (..., channels), differ by more than noise. A NaN differs from none.

        ``noises`` is 1 if one of them is exact, and 2 if both are noisy.
        """
        errors = a - b
        limit = noises * self.noise**2 * scipy.special.chdtri(self.x.shape[3], CHANCE)
        return np.einsum("...c,...c->...", errors, errors) > limit

    @functools.cached_property
    def foreground(self) -> np.ndarray:
        """(frames, height, width): the pixels that differ from the background."""
        return np.stack([self.differ(frame, self.background) for frame in self.x])

    @functools.cached_property
    def pixels(self) -> np.ndarray:
        """The flat indices of the foreground's pixels, in order."""
        return np.flatnonzero(self.foreground)

    @functools.cached_property
    def colours(self) -> np.ndarray:
        """(foreground pixels, channels): their values."""
        return self.x.reshape(-1, self.x.shape[3])[self.pixels]

    @functools.cached_property
    def patches(self) -> np.ndarray:
        """For each foreground pixel, the number of the connected patch that it belongs to."""
        return scipy.ndimage.label(self.foreground, IN_FRAME)[0].ravel()[self.pixels] - 1


def _mode(film: Film, sample: np.ndarray) -> np.ndarray:
    """The background: each pixel's commonest value in some frames, but for objects that linger.

    Where an object rests in most frames, the second commonest value is the background. It is known
    by matching the pixels round it, so the choice spreads inwards from those that are beyond doubt.
    """
    is_known = ~np.isnan(sample).any(-1)
    offered = [film.background, *sample[np.linspace(0, len(sample) - 1, CANDIDATES).astype(int)]]
    offered = [np.where(np.isnan(values), film.background, values) for values in offered]
    votes = np.array([(is_known & ~film.differ(sample, values, 2)).sum(0) for values in offered])

    def elected(votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = np.take_along_axis(np.array(offered), votes.argmax(0)[None, ..., None], 0)[0]
        for noises in 2, 1:
            agrees = (is_known & ~film.differ(sample, values, noises))[..., None]
            means = np.where(agrees, sample, 0).sum(0) / agrees.sum(0).clip(1)
            values = np.where(agrees.any(0), means, values).astype(np.float32)
        return values, votes.max(0) / is_known.sum(0).clip(1)

    first, share = elected(votes)
    second, other_share = elected(votes * film.differ(np.array(offered), first, 2))
    is_settled = (share >= SETTLED) | (other_share < 1 - SETTLED)
    for _ in range(MOST_STEPS):
        known = np.where(is_settled[..., None], first, np.inf)
        known = np.pad(known, [(1, 1), (1, 1), (0, 0)], constant_values=np.inf)
        around = np.stack([known[:-2, 1:-1], known[2:, 1:-1], known[1:-1, :-2], known[1:-1, 2:]])
        keeps, changes = (~film.differ(around, a).all(0) & ~is_settled for a in (first, second))
        if not (keeps | changes).any():
            break
        first = np.where((changes & ~keeps)[..., None], second, first)
        is_settled |= keeps | changes
    return first
