"""Translations: the fast path, by FFT, that never builds the table."""

from __future__ import annotations

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .chains import longest
from .parts import AnyArray, Likelihood, Pairs, Params
from .randomness import uniform


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Shifts:
    """A ``Placement`` that puts a feature's top left corner at each point of a grid.

    Transformation r is the corner ``origin + divmod(r, grid[1])``, and pixels wrap round the
    item's edges. A frame smaller than the item has a grid that keeps it from reaching them.
    A 1-D signal is an image one pixel high.
    """

    item: tuple[int, int]
    frame: tuple[int, int]
    channels: int
    grid: tuple[int, int]
    origin: tuple[int, int]

    @property
    def n_transforms(self) -> int:
        return math.prod(self.grid)

    @property
    def feature_size(self) -> int:
        return math.prod(self.frame) * self.channels

    @property
    def can_reframe(self) -> bool:
        return self.frame != self.item

    def corner(self, r: Array) -> tuple[Array, Array]:
        """The row and column of the frame's top left corner."""
        r = r.astype(jnp.int32)
        return self.origin[0] + r // self.grid[1], self.origin[1] + r % self.grid[1]

    def sources(self, r: Array) -> Array:
        return self._read(self.item, self.item, *self.corner(r))

    def place(self, values: Array, r: Array) -> Array:
        (height, width), channels = self.item, self.channels
        tiled = jnp.tile(self._canvas(values, self.item), (2, 2, 1)).reshape(2 * height, -1)

        def cut(top: Array, left: Array) -> Array:
            start = (height - top, (width - left) * channels)
            return lax.dynamic_slice(
                tiled, start, (height, width * channels), allow_negative_indices=False
            )

        return jax.vmap(cut)(*self.corner(r)).reshape(len(r), -1)

    def paint(self, features: Array, z: Array, r: Array) -> Array:
        used = z.any(1)
        order = jnp.argsort(~used)

        def add(i: Array, activation: Array) -> Array:
            k = order[i]
            return activation + jnp.where(z[k][:, None], self.place(features[k], r[k]), 0)

        blank = jnp.zeros((z.shape[1], math.prod(self.item) * self.channels), features.dtype)
        return lax.fori_loop(0, longest(used.sum()), add, blank)

    def correlate(self, gain: Array, values: Array) -> Array:
        images = gain.reshape(-1, *self.item, self.channels)
        scores = _correlate(images, self._canvas(values, self.item))
        (top, left), (rows, columns) = self.origin, self.grid
        return scores[:, top : top + rows, left : left + columns].reshape(len(gain), -1)

    def gather(self, gain: Array, z: Array, r: Array) -> Array:
        return self._gather(gain, z, r, self.frame).ravel()

    def overlap(self, a: Array, b: Array) -> tuple[Array, Array]:
        room = self._room
        scores = _correlate(self._canvas(b, room)[None], self._canvas(a, room)[:, None])
        down, across = (np.arange(n) * (g == 1) == 0 for n, g in zip(room, self.grid, strict=True))
        scores = jnp.where(down[:, None] & across, scores, -jnp.inf).reshape(len(a), len(b), -1)
        return scores.max(-1), scores.argmax(-1).astype(jnp.int32)

    def shifted(self, values: AnyArray, by: AnyArray) -> AnyArray:
        xp, room = values.__array_namespace__(), self._room
        sources = self._read(self.frame, room, by // room[1], by % room[1])
        padded = xp.concatenate([values, xp.zeros_like(values[..., :1])], axis=-1)
        return xp.take_along_axis(padded, sources, axis=-1)

    def centring(self, values: np.ndarray) -> np.ndarray:
        mass = (values.reshape(-1, *self.frame, self.channels) ** 2).sum(-1)
        steps = []
        for axis, size in enumerate(self.frame):
            # Cut the circle where the feature is then most compact.
            squares = ((np.arange(size)[:, None] + np.arange(size)) % size - (size - 1) / 2) ** 2
            free = not self.can_reframe and self.grid[axis] > 1
            steps.append((mass.sum(2 - axis) @ squares).argmin(1) * free)
        return steps[0] * self._room[1] + steps[1]

    def around(self, pixel: Array) -> tuple[Array, Array]:
        point = jnp.divmod(pixel // self.channels, self.item[1])
        steps, distances = [], []
        for axis in range(2):
            size, frame, grid = self.item[axis], self.frame[axis], self.grid[axis]
            step = point[axis] - frame // 2 - self.origin[axis]
            step = step % size if grid == size else jnp.clip(step, 0, grid - 1)
            gap = (self.origin[axis] + step + jnp.arange(frame) - point[axis]) % size
            steps.append(step)
            distances.append(jnp.minimum(gap, size - gap))
        distance = jnp.maximum(distances[0][:, None], distances[1]).astype(jnp.float32)
        return steps[0] * self.grid[1] + steps[1], jnp.repeat(distance.ravel(), self.channels)

    def reframe(
        self,
        key: Array | None,
        likelihood: Likelihood,
        params: Params,
        gains: Pairs,
        z: Array,
        r: Array,
    ) -> Array:
        """The move, as (down, across), that best trades evidence against rows pushed out."""
        sums = tuple(self._gather(gain, z, r, self.item) for gain in gains)
        evidence = likelihood.evidence(params, sums)
        evidence = evidence - evidence.min()
        held = _correlate(evidence, self._canvas(jnp.ones(self.feature_size), self.item))
        moves, kept = [], []
        for axis, corner in enumerate(self.corner(r)):
            size = self.item[axis]
            move = (np.arange(size) + size // 2) % size - size // 2
            step = corner[:, None] - self.origin[axis] + move
            fits = (step >= 0) & (step < self.grid[axis]) & (2 * np.abs(move) <= self.frame[axis])
            moves.append(jnp.asarray(move, jnp.int32))
            kept.append(z.astype(jnp.float32) @ fits.astype(jnp.float32))
        worth = held * kept[0][:, None] * kept[1]
        if key is not None:  # try each of the places where a small shape fits equally well
            worth = worth.at[0, 0].set(0) * (1 + 0.01 * uniform(key, self.item))
        down, across = jnp.divmod(worth.argmax(), self.item[1])
        return jnp.stack([moves[0][down], moves[1][across]])

    def reframed(self, r: Array, move: Array) -> Array:
        down, across = (
            jnp.clip(corner - self.origin[axis] + move[axis], 0, self.grid[axis] - 1)
            for axis, corner in enumerate(self.corner(r))
        )
        return (down * self.grid[1] + across).astype(r.dtype)

    @property
    def _room(self) -> tuple[int, int]:
        """A canvas on which two features can slide past each other as the model allows."""
        if not self.can_reframe:
            return self.item
        return 2 * self.frame[0] - 1, 2 * self.frame[1] - 1

    def _read(
        self, shape: tuple[int, int], period: tuple[int, int], top: AnyArray, left: AnyArray
    ) -> AnyArray:
        """The feature pixel that each pixel of ``shape`` reads, with the frame at each corner."""
        i, j, channel = (a.ravel() for a in np.indices((*shape, self.channels)))
        down, across = (-top[..., None] + i) % period[0], (-left[..., None] + j) % period[1]
        inside = (down < self.frame[0]) & (across < self.frame[1])
        source = (down * self.frame[1] + across) * self.channels + channel
        return inside * source + ~inside * self.feature_size

    def _canvas(self, values: Array, shape: tuple[int, int]) -> Array:
        """Flat features as images of a larger shape, in its top left corner."""
        images = values.reshape(*values.shape[:-1], *self.frame, self.channels)
        room = [(0, shape[0] - self.frame[0]), (0, shape[1] - self.frame[1]), (0, 0)]
        return jnp.pad(images, [(0, 0)] * (values.ndim - 1) + room)

    def _gather(self, gain: Array, z: Array, r: Array, shape: tuple[int, int]) -> Array:
        """Sum a window at each row's corner: by whole lines, which is the cheap direction."""
        (height, width), (top, left) = self.item, self.corner(r)
        images = jnp.broadcast_to(gain, (len(z), gain.shape[1])).reshape(len(z), height, -1)
        lines = (top[:, None] + jnp.arange(shape[0])) % height
        strips = jax.vmap(lambda image, i: image[i])(images, lines)
        by_left = jnp.zeros((width, *strips.shape[1:]), gain.dtype)
        by_left = by_left.at[jnp.where(z, left, width)].add(strips, mode="drop")
        columns = (np.arange(width)[:, None] + np.arange(shape[1])) % width
        by_left = by_left.reshape(width, shape[0], width, self.channels)
        return jax.vmap(lambda strip, j: strip[:, j])(by_left, columns).sum(0)


def _correlate(images: Array, kernels: Array) -> Array:
    """Circular cross-correlation over (height, width), summed over the channels."""
    a, b = (jnp.fft.rfft2(jnp.moveaxis(x, -1, -3)) for x in (images, kernels))
    return jnp.fft.irfft2((a * b.conj()).sum(-3), s=images.shape[-3:-1])
