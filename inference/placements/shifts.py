"""Translations: the fast path, by FFT, that never builds the table."""

from __future__ import annotations

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import Array, lax

from ibpzoo.inference.interfaces.likelihood import LikelihoodTerms, Pairs, Params
from ibpzoo.inference.interfaces.placement import AnyArray
from ibpzoo.inference.interfaces.transform_prior import TransformPrior
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.placements.reframing import best_move, enlarged
from ibpzoo.inference.placements.rendering import SPARSE, rendered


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
    moves: tuple[int, int]
    """Whether each axis is one along which features may move, if they have room."""
    wraps: bool
    by_row = True

    @property
    def r_prior(self) -> TransformPrior:
        return TransformPrior.equal(self.n_transforms)

    @property
    def n_transforms(self) -> int:
        return math.prod(self.grid)

    @property
    def feature_size(self) -> int:
        return math.prod(self.frame) * self.channels

    @property
    def can_reframe(self) -> bool:
        return self.frame != self.item

    @property
    def is_sparse(self) -> bool:
        return math.prod(self.frame) * SPARSE <= math.prod(self.item)

    def corner(self, r: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The row and column of the frame's top left corner."""
        r = r.astype(np.int32)
        return self.origin[0] + r // self.grid[1], self.origin[1] + r % self.grid[1]

    def sources(self, r: Array) -> Array:
        return self._read(self.item, self.item, *self.corner(r))

    def place(self, values: Array, r: Array) -> Array:
        (height, width) = self.item
        channels = self.channels
        tiled = jnp.tile(self._canvas(values, self.item), (2, 2, 1)).reshape(2 * height, -1)

        def cut(top: Array, left: Array) -> Array:
            start = (height - top, (width - left) * channels)
            return lax.dynamic_slice(
                tiled, start, (height, width * channels), allow_negative_indices=False
            )

        return jax.vmap(cut)(*self.corner(r)).reshape(len(r), -1)

    def spots(self, values: Array, r: Array) -> tuple[Array, Array]:
        return self._window(r, self.frame, (0, 0))[0], values[None]

    def render(self, features: Array, z: Array, r: Array) -> Array:
        return rendered(self, math.prod(self.item) * self.channels, features, z, r)

    def correlate(self, gain: Array, values: Array) -> Array:
        return self.match(self.spectrum(gain, self.item), self.spectrum(values, self.frame))

    def spectrum(self, flat: Array, shape: tuple[int, int]) -> Array:
        """The Fourier transform of each channel of some items or features."""
        images = flat.reshape(*flat.shape[:-1], *shape, self.channels)
        return jnp.fft.rfft2(jnp.moveaxis(images, -1, -3), s=self._period)

    def match(self, items: Array, feature: Array) -> Array:
        """``correlate``, from the two spectra."""
        scores = jnp.fft.irfft2((items * feature.conj()).sum(-3), s=self._period)
        (top, left) = self.origin
        (rows, columns) = self.grid
        return scores[:, top : top + rows, left : left + columns].reshape(len(scores), -1)

    def gather(self, gain: Array, z: Array, r: Array) -> Array:
        if self.is_sparse:
            return self._sum_windows(gain, z, r, self.frame, (0, 0)).ravel()
        return self._gather(gain, z, r).ravel()

    def overlap(self, a: Array, b: Array) -> tuple[Array, Array]:
        room = self.room
        scores = self.slid(a, b)
        down, across = (np.arange(n) * (g == 1) == 0 for n, g in zip(room, self.grid, strict=True))
        scores = jnp.where(down[:, None] & across, scores, -jnp.inf).reshape(len(a), len(b), -1)
        return scores.max(-1), scores.argmax(-1).astype(jnp.int32)

    def slid(self, a: Array, b: Array) -> Array:
        """(a, b, *room): the inner product of each b with each a, at every shift of that a."""
        a = self._canvas(a, self.room)
        b = self._canvas(b, self.room)
        return circular_correlation(b[None], a[:, None])

    def shifted(self, values: AnyArray, by: AnyArray) -> AnyArray:
        xp = values.__array_namespace__()
        room = self.room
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
        return steps[0] * self.room[1] + steps[1]

    def centres(self, r: np.ndarray) -> np.ndarray:
        """Where each transformation puts the centre of the feature's frame: down, and across."""
        return (np.stack(self.corner(r), -1) + np.array(self.frame) / 2) % self.item - 0.5

    def around(self, pixel: Array, pose: Array) -> tuple[Array, Array]:
        point = jnp.divmod(pixel // self.channels, self.item[1])
        steps = []
        distances = []
        for axis in range(2):
            size = self.item[axis]
            frame = self.frame[axis]
            grid = self.grid[axis]
            step = point[axis] - frame // 2 - self.origin[axis]
            step = step % size if grid == size else jnp.clip(step, 0, grid - 1)
            gap = (self.origin[axis] + step + jnp.arange(frame) - point[axis]) % size
            steps.append(step)
            distances.append(jnp.minimum(gap, size - gap))
        distance = jnp.maximum(distances[0][:, None], distances[1]).astype(jnp.float32)
        return steps[0] * self.grid[1] + steps[1], jnp.repeat(distance.ravel(), self.channels)

    def reframe(
        self,
        key: Key | None,
        likelihood: LikelihoodTerms,
        params: Params,
        gains: Pairs,
        z: Array,
        r: Array,
    ) -> Array:
        """The move, as (down, across), that best trades evidence against rows pushed out."""
        wide, margin = enlarged(self.frame)
        sums = tuple(self._sum_windows(gain, z, r, wide, margin) for gain in gains)
        kept = []
        for axis, corner in enumerate(self.corner(r)):
            step = corner[:, None] - self.origin[axis] + np.arange(-margin[axis], margin[axis] + 1)
            kept.append((z[:, None] & (step >= 0) & (step < self.grid[axis])).sum(0))
        return best_move(
            key, likelihood.evidence(params, sums), self.frame, jnp.outer(kept[0], kept[1])
        )

    def reframed(self, r: Array, move: Array) -> Array:
        down, across = (
            jnp.clip(corner - self.origin[axis] + move[axis], 0, self.grid[axis] - 1)
            for axis, corner in enumerate(self.corner(r))
        )
        return (down * self.grid[1] + across).astype(r.dtype)

    @property
    def room(self) -> tuple[int, int]:
        """A canvas on which two features can slide past each other as the model allows."""
        if not self.can_reframe:
            return self.item
        return 2 * self.frame[0] - 1, 2 * self.frame[1] - 1

    @property
    def _period(self) -> tuple[int, int]:
        """The size of the FFTs. If nothing wraps round, items are padded to one that is quick."""
        height, width = (scipy.fft.next_fast_len(n, real=True) for n in self.item)
        return self.item if self.wraps else (height, width)

    def _window(
        self, r: Array, shape: tuple[int, int], margin: tuple[int, int]
    ) -> tuple[Array, Array]:
        """The pixels of a window that starts a margin before each corner, and which are real."""
        i, j, channel = (a.ravel() for a in np.indices((*shape, self.channels)))
        top, left = self.corner(r)
        down = top[:, None] + (i - margin[0])
        across = left[:, None] + (j - margin[1])
        inside = (down >= 0) & (down < self.item[0]) & (across >= 0) & (across < self.item[1])
        return (down * self.item[1] + across) * self.channels + channel, inside

    def _sum_windows(
        self, gain: Array, z: Array, r: Array, shape: tuple[int, int], margin: tuple[int, int]
    ) -> Array:
        pixels, inside = self._window(r, shape, margin)
        values = gain.at[jnp.arange(len(z))[:, None] * (len(gain) > 1), pixels].get(mode="clip")
        return jnp.where(inside & z[:, None], values, 0).sum(0).reshape(*shape, self.channels)

    def _read(
        self, shape: tuple[int, int], period: tuple[int, int], top: AnyArray, left: AnyArray
    ) -> AnyArray:
        """The feature pixel that each pixel of ``shape`` reads, with the frame at each corner."""
        i, j, channel = (a.ravel() for a in np.indices((*shape, self.channels)))
        down = (-top[..., None] + i) % period[0]
        across = (-left[..., None] + j) % period[1]
        inside = (down < self.frame[0]) & (across < self.frame[1])
        source = (down * self.frame[1] + across) * self.channels + channel
        return inside * source + ~inside * self.feature_size

    def _canvas(self, values: Array, shape: tuple[int, int]) -> Array:
        """Flat features as images of a larger shape, in its top left corner."""
        images = values.reshape(*values.shape[:-1], *self.frame, self.channels)
        room = [(0, shape[0] - self.frame[0]), (0, shape[1] - self.frame[1]), (0, 0)]
        return jnp.pad(images, [(0, 0)] * (values.ndim - 1) + room)

    def _gather(self, gain: Array, z: Array, r: Array) -> Array:
        """Sum a large frame at each row's corner: by whole lines, which is the cheap direction."""
        (height, width) = self.item
        (top, left) = self.corner(r)
        shape = self.frame
        images = jnp.broadcast_to(gain, (len(z), gain.shape[1])).reshape(len(z), height, -1)
        lines = (top[:, None] + jnp.arange(shape[0])) % height
        strips = jax.vmap(lambda image, i: image[i])(images, lines)
        by_left = jnp.zeros((width, *strips.shape[1:]), gain.dtype)
        by_left = by_left.at[jnp.where(z, left, width)].add(strips, mode="drop")
        columns = (np.arange(width)[:, None] + np.arange(shape[1])) % width
        by_left = by_left.reshape(width, shape[0], width, self.channels)
        return jax.vmap(lambda strip, j: strip[:, j])(by_left, columns).sum(0)


def circular_correlation(images: Array, kernels: Array) -> Array:
    """Circular cross-correlation over (height, width), summed over the channels."""
    a, b = (jnp.fft.rfft2(jnp.moveaxis(x, -1, -3)) for x in (images, kernels))
    return jnp.fft.irfft2((a * b.conj()).sum(-3), s=images.shape[-3:-1])
