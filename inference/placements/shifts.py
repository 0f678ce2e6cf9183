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

    Transformation r is the corner ``origin + divmod(r, grid[1])``, and pixels wrap round the item's
    edges. A frame smaller than the item has a grid that keeps it from reaching them. A 1-D signal
    is an image one pixel high.

    Attributes:
        item: the height and width of one row of the data.
        frame: a feature's height and width.
        channels: how many values each pixel has.
        grid: how many positions there are down and across.
        origin: the corner's first position.
        moves: whether each axis is one along which features may move, if they have room.
        wraps: whether features are as large as the item, and shift round its edges.
    """

    item: tuple[int, int]
    frame: tuple[int, int]
    channels: int
    grid: tuple[int, int]
    origin: tuple[int, int]
    moves: tuple[int, int]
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
        """The row and the column at which each transformation puts the frame's top left corner."""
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
        """The 2-D real Fourier transform of each channel of some flat items or features.

        ``shape`` is their height and width. They are padded with zeros to a size that all share,
        and the result is (..., channels, frequencies down, frequencies across).
        """
        images = flat.reshape(*flat.shape[:-1], *shape, self.channels)
        return jnp.fft.rfft2(jnp.moveaxis(images, -1, -3), s=self._period)

    def match(self, items: Array, feature: Array) -> Array:
        """The inner product of each item with a feature at every translation: (rows, transforms).

        ``items`` and ``feature`` are Fourier transforms, as ``spectrum`` gives them.
        """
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
        down, across = (
            np.arange(n) * (positions == 1) == 0
            for n, positions in zip(room, self.grid, strict=True)
        )
        scores = jnp.where(down[:, None] & across, scores, -jnp.inf).reshape(len(a), len(b), -1)
        return scores.max(-1), scores.argmax(-1).astype(jnp.int32)

    def slid(self, a: Array, b: Array) -> Array:
        """The inner products of two sets of flat features, at every shift of those in ``a``.

        The result is (a, b, shifts down, shifts across), over a canvas of shape ``room``.
        """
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
        """Choose how far to slide a feature's frame, as (down, across).

        The move best trades the evidence that the frame would hold against the rows that it would
        push out of the item. With a key it is never to stay, and ties are broken at random.
        ``gains`` are the likelihood's per-pixel gains, ``z`` says which rows have the feature, and
        ``r`` holds their transformations.
        """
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
        """The shape of a canvas on which two features can slide past each other as allowed."""
        if not self.can_reframe:
            return self.item
        return 2 * self.frame[0] - 1, 2 * self.frame[1] - 1

    @property
    def _period(self) -> tuple[int, int]:
        """The FFTs' height and width: the item's, padded to a quick size if nothing wraps round."""
        height, width = (scipy.fft.next_fast_len(n, real=True) for n in self.item)
        return self.item if self.wraps else (height, width)

    def _window(
        self, r: Array, shape: tuple[int, int], margin: tuple[int, int]
    ) -> tuple[Array, Array]:
        """The flat indices of a window at each row's frame, and which of them lie inside the item.

        The window has the height and width ``shape``, and starts ``margin`` before the corner that
        ``r`` gives. Both results are (rows, the window's values).
        """
        i, j, channel = (a.ravel() for a in np.indices((*shape, self.channels)))
        top, left = self.corner(r)
        down = top[:, None] + (i - margin[0])
        across = left[:, None] + (j - margin[1])
        inside = (down >= 0) & (down < self.item[0]) & (across >= 0) & (across < self.item[1])
        return (down * self.item[1] + across) * self.channels + channel, inside

    def _sum_windows(
        self, gain: Array, z: Array, r: Array, shape: tuple[int, int], margin: tuple[int, int]
    ) -> Array:
        """Sum a window of ``gain`` at each row's frame, over the rows that have the feature.

        Args:
            gain: (rows, pixels), or one row that stands for all. It counts as 0 outside the item.
            z: which rows have the feature.
            r: each row's transformation.
            shape: the window's height and width. The result is (*shape, channels).
            margin: how far before the frame's corner the window starts.
        """
        pixels, inside = self._window(r, shape, margin)
        values = gain.at[jnp.arange(len(z))[:, None] * (len(gain) > 1), pixels].get(mode="clip")
        return jnp.where(inside & z[:, None], values, 0).sum(0).reshape(*shape, self.channels)

    def _read(
        self, shape: tuple[int, int], period: tuple[int, int], top: AnyArray, left: AnyArray
    ) -> AnyArray:
        """The feature value that each value of an image reads, or ``feature_size`` for none.

        Args:
            shape: the image's height and width.
            period: the height and width at which pixels wrap round.
            top: the row of the frame's corner, for each placing.
            left: the column of that corner.
        """
        i, j, channel = (a.ravel() for a in np.indices((*shape, self.channels)))
        down = (-top[..., None] + i) % period[0]
        across = (-left[..., None] + j) % period[1]
        inside = (down < self.frame[0]) & (across < self.frame[1])
        source = (down * self.frame[1] + across) * self.channels + channel
        return inside * source + ~inside * self.feature_size

    def _canvas(self, values: Array, shape: tuple[int, int]) -> Array:
        """Flat features as (..., *shape, channels) images, padded with zeros below and right."""
        images = values.reshape(*values.shape[:-1], *self.frame, self.channels)
        room = [(0, shape[0] - self.frame[0]), (0, shape[1] - self.frame[1]), (0, 0)]
        return jnp.pad(images, [(0, 0)] * (values.ndim - 1) + room)

    def _gather(self, gain: Array, z: Array, r: Array) -> Array:
        """Sum the gains under a large frame at each row's corner, giving (*frame, channels).

        ``gain`` is (rows, pixels), ``z`` says which rows count, and ``r`` holds their
        transformations. It reads whole rows of pixels, which is the cheap direction.
        """
        (height, width) = self.item
        (top, left) = self.corner(r)
        shape = self.frame
        images = jnp.broadcast_to(gain, (len(z), gain.shape[1])).reshape(len(z), height, -1)
        pixel_rows = (top[:, None] + jnp.arange(shape[0])) % height
        strips = jax.vmap(lambda image, i: image[i])(images, pixel_rows)
        by_left = jnp.zeros((width, *strips.shape[1:]), gain.dtype)
        by_left = by_left.at[jnp.where(z, left, width)].add(strips, mode="drop")
        columns = (np.arange(width)[:, None] + np.arange(shape[1])) % width
        by_left = by_left.reshape(width, shape[0], width, self.channels)
        return jax.vmap(lambda strip, j: strip[:, j])(by_left, columns).sum(0)


def circular_correlation(images: Array, kernels: Array) -> Array:
    """Cross-correlate images with kernels by FFT, wrapping round, and sum over the channels.

    Both are (..., height, width, channels) and broadcast together. The result is (..., height,
    width), with a value for each shift of the kernel.
    """
    image_spectra, kernel_spectra = (
        jnp.fft.rfft2(jnp.moveaxis(x, -1, -3)) for x in (images, kernels)
    )
    return jnp.fft.irfft2((image_spectra * kernel_spectra.conj()).sum(-3), s=images.shape[-3:-1])
