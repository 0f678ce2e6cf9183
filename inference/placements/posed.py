"""Any set of poses, each given by a table, and each with its own translations.

A row's scores take one FFT for each pose, so no table of every transformation is built.
"""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.interfaces.likelihood import LikelihoodTerms, Pairs, Params
from ibpzoo.inference.interfaces.placement import AnyArray
from ibpzoo.inference.interfaces.transform_prior import TransformPrior
from ibpzoo.inference.numerics.chains import max_over_chains
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.placements.reframing import best_move, enlarged
from ibpzoo.inference.placements.rendering import rendered
from ibpzoo.inference.placements.shifts import Shifts, circular_correlation

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Posed:
    """The ``Placement`` of any set of poses, each with its own translations.

    A position is a shift from the item's centre, modulo the item's size. Pixels are counted without
    their channels here, and pairs of numbers are (down, across).

    Attributes:
        points: the pixels that each pose covers when it is not shifted.
        reads: the feature pixel that each of those reads. Padding is one past the last.
        limits: each pose's least shift, and its greatest.
        middles: where each pose has the centre of the feature when it is not shifted.
        matrices: each pose as a linear map about the centre. It need only be roughly right.
        inverses: the inverse of each of those matrices.
        views: tables from frame to frame, for the turns and flips by which two poses differ. The
            first changes nothing.
        redundant: whether re-posing a feature from one pose to another would only renumber the
            poses.
        r_prior: the prior over types, poses and positions.
        plain: the translations of a feature that is not posed, on every axis along which any pose
            moves.
        can_repose: whether any pair of poses is not redundant.
        has_origin: whether shifting a feature in its frame would change what it looks like in some
            pose.
    """

    points: Int[Any, "poses reach 2"]
    reads: Int[Any, "poses reach"]
    limits: Int[Any, "poses 2 2"]
    middles: Float[Any, "poses 2"]
    matrices: Float[Any, "poses 2 2"]
    inverses: Float[Any, "poses 2 2"]
    views: Int[Any, "views values"]
    redundant: Bool[Any, "poses poses"]
    r_prior: TransformPrior
    plain: Shifts = dataclasses.field(metadata=_STATIC)
    can_repose: bool = dataclasses.field(metadata=_STATIC)
    has_origin: bool = dataclasses.field(metadata=_STATIC)

    by_row = is_sparse = True

    @property
    def grid(self) -> tuple[int, int]:
        """How many shifts there are along each axis."""
        (height, width) = self.plain.item
        (down, across) = self.plain.moves
        return height if down else 1, width if across else 1

    @property
    def n_transforms(self) -> int:
        return len(self.reads) * math.prod(self.grid)

    @property
    def feature_size(self) -> int:
        return self.plain.feature_size

    @property
    def can_reframe(self) -> bool:
        return self.plain.can_reframe and self.grid != (1, 1)

    def sources(self, r: Array) -> Array:
        numbers = jnp.arange(1, self.feature_size + 1)
        return (self.place(numbers, r.ravel()).reshape(*r.shape, -1) - 1) % (self.feature_size + 1)

    def place(self, values: Array, r: Array) -> Array:
        pixels, posed = self.spots(values, r)
        blank = jnp.zeros((len(r), self._cells), values.dtype)
        return blank.at[jnp.arange(len(r))[:, None], pixels].set(posed, mode="drop")

    def spots(self, values: Array, r: Array) -> tuple[Array, Array]:
        (pose, pixels) = self._covered(r)
        channels = self.plain.channels
        posed = jnp.asarray(values).reshape(-1, channels).at[self.reads].get(mode="clip")[pose]
        cells = pixels[..., None] * channels + np.arange(channels)
        return cells.reshape(len(r), -1), posed.reshape(len(r), -1)

    def render(self, features: Array, z: Array, r: Array) -> Array:
        return rendered(self, self._cells, features, z, r)

    def correlate(self, gain: Array, values: Array) -> Array:
        posed = self.place(values, jnp.arange(len(self.reads)) * math.prod(self.grid))
        if self.grid == (1, 1):
            return gain @ posed.T
        shape = (*self.plain.item, self.plain.channels)
        scores = circular_correlation(gain.reshape(-1, 1, *shape), posed.reshape(-1, *shape))
        return scores[..., : self.grid[0], : self.grid[1]].reshape(len(gain), -1)

    def gather(self, gain: Array, z: Array, r: Array) -> Array:
        pose, pixels = self._covered(r)
        channels = self.plain.channels
        under = self._under(gain, pixels).reshape(len(r), -1)
        by_pose = ((pose == jnp.arange(len(self.reads))[:, None]) & z).astype(gain.dtype) @ under
        sums = jnp.zeros((math.prod(self.plain.frame), channels), gain.dtype)
        return sums.at[self.reads.ravel()].add(by_pose.reshape(-1, channels), mode="drop").ravel()

    def overlap(self, a: Array, b: Array) -> tuple[Array, Array]:
        order = jnp.argsort(~a.any(1))
        room = math.prod(self.plain.room)

        def match_feature(i: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            views = self._viewed(a[order[i]][None], jnp.arange(len(self.views)))
            if self.grid == (1, 1):
                inner = views @ b.T
                shift = jnp.zeros((len(views), len(b)), jnp.int32)
            else:
                inner, shift = self.plain.overlap(views, b)
            # A symmetric shape is left as it is, although rounding may favour a turned copy.
            view = inner.at[0].add(1e-4 * jnp.abs(inner[0])).argmax(0)
            by = (view * room + shift[view, jnp.arange(len(b))]).astype(jnp.int32)
            return best[0].at[order[i]].set(inner.max(0)), best[1].at[order[i]].set(by)

        blank = jnp.zeros((len(a), len(b)), jnp.float32), jnp.zeros((len(a), len(b)), jnp.int32)
        return lax.fori_loop(0, max_over_chains(a.any(1).sum()), match_feature, blank)

    def shifted(self, values: AnyArray, by: AnyArray) -> AnyArray:
        room = math.prod(self.plain.room)
        return self.plain.shifted(self._viewed(values, by // room), by % room)

    def centring(self, values: np.ndarray) -> np.ndarray:
        # A shift must not carry the shape into, or out of, what some pose clips.
        pixels = np.arange(self.feature_size) // self.plain.channels
        clipped = ~np.all([np.isin(pixels, reads) for reads in self.reads], axis=0)
        by = self.plain.centring(values)
        at_risk = (values**2 + self.plain.shifted(values, by) ** 2) @ clipped
        return by * (at_risk <= 0.02 * (values**2).sum(1)) * (not self.has_origin)

    def around(self, pixel: Array, pose: Array) -> tuple[Array, Array]:
        if self.grid == (1, 1):
            return pose, jnp.zeros(self.feature_size, jnp.float32)
        point = jnp.stack(jnp.divmod(pixel // self.plain.channels, self.plain.item[1]))
        r = self._joined(pose, jnp.floor(point - self.middles[pose]).astype(jnp.int32))
        size = np.array(self.plain.item)
        gap = (point - self.middles[pose] - self.split(r)[1] + size / 2) % size - size / 2
        distance = jnp.abs(_offsets(self.plain.frame) - self.inverses[pose] @ gap).max(-1)
        return r, jnp.repeat(distance, self.plain.channels)

    def reframe(
        self,
        key: Key | None,
        likelihood: LikelihoodTerms,
        params: Params,
        gains: Pairs,
        z: Array,
        r: Array,
    ) -> Array:
        """Choose how far to slide a feature's frame, as (down, across) in the feature's own pixels.

        The move best trades the evidence that the frame would hold against the rows that it would
        push beyond their limits. With a key it is never to stay, and ties are broken at random.
        ``gains`` are the likelihood's per-pixel gains, ``z`` says which rows have the feature, and
        ``r`` holds their transformations.
        """
        (wide, margin) = enlarged(self.plain.frame)
        item = np.array(self.plain.item)
        pose, shift = self.split(r)
        matrices = self.matrices[pose].swapaxes(1, 2)
        at = jnp.floor(_offsets(wide) @ matrices + (self.middles[pose] + shift)[:, None] + 0.5)
        inside = ((at >= 0) & (at < item)).all(-1) & z[:, None]
        pixels = (at[..., 0] * item[1] + at[..., 1]).astype(jnp.int32)
        sums = tuple((self._under(gain, pixels) * inside[..., None]).sum(0) for gain in gains)
        evidence = likelihood.evidence(params, sums).reshape(*wide, -1)
        moves = 2 * margin[0] + 1, 2 * margin[1] + 1
        moved = shift[:, None] + jnp.round(_offsets(moves) @ matrices)
        limits = self.limits[pose]
        fits = ((moved >= limits[:, :1]) & (moved <= limits[:, 1:])).all(-1) & z[:, None]
        return best_move(key, evidence, self.plain.frame, fits.sum(0).reshape(moves))

    def reframed(self, r: Array, move: Array) -> Array:
        pose, shift = self.split(r)
        step = jnp.round(self.matrices[pose] @ move).astype(jnp.int32)
        return self._joined(pose, shift + step).astype(r.dtype)

    def reposed(self, r: Array, old: Array, new: Array) -> tuple[Array, Array]:
        """Each row's transformation if the feature is redrawn so that pose ``old`` becomes ``new``.

        Each other pose becomes the nearest that shares a type with ``new``. It returns the rows'
        new ``r``, and for each row whether that nearest pose is a close match.
        """
        wanted = self.matrices @ self.inverses[old] @ self.matrices[new]
        misses = ((self.inverses @ wanted[:, None] - np.eye(2)) ** 2).sum((2, 3))
        allowed = jnp.asarray(self.r_prior.poses) > -jnp.inf
        misses = jnp.where((allowed & allowed[:, new, None]).any(0), misses, jnp.inf)
        pose, shift = self.split(r)
        nearest = misses.argmin(1).at[old].set(new)[pose]
        return self._joined(nearest, shift).astype(r.dtype), misses.min(1)[pose] < 0.01

    def split(self, r: Any) -> tuple[Any, Any]:
        """Split transformations ``r`` into their poses and their (down, across) shifts.

        Each shift is given within its pose's limits, so it may be negative. It works in JAX or in
        NumPy.
        """
        xp = r.__array_namespace__()
        pose, position = divmod(r.astype(np.int32), math.prod(self.grid))
        least = xp.asarray(self.limits)[pose, 0]
        shift = xp.stack(divmod(position, self.grid[1]), axis=-1)
        return pose, (shift - least) % np.array(self.plain.item) + least

    def centres(self, r: np.ndarray) -> np.ndarray:
        """Where each transformation puts the feature's centre in the item, as (down, across)."""
        pose, shift = self.split(r)
        return (self.middles[pose] + shift + 0.5) % self.plain.item - 0.5

    @property
    def _cells(self) -> int:
        """How many values an item has: its pixels times its channels."""
        return math.prod(self.plain.item) * self.plain.channels

    def _joined(self, pose: Array, shift: Array) -> Array:
        """The index of the transformation with this pose, and the nearest shift that it allows."""
        if self.plain.wraps:
            shift = shift % np.array(self.plain.item)
        limits = self.limits[pose]
        shift = jnp.clip(shift, limits[..., 0, :], limits[..., 1, :]) % np.array(self.grid)
        return (pose * self.grid[0] + shift[..., 0]) * self.grid[1] + shift[..., 1]

    def _covered(self, r: Array) -> tuple[Array, Array]:
        """Each transformation's pose, and the (rows, reach) flat pixels of the item that it covers.

        Padding is one past the last pixel.
        """
        (height, width) = self.plain.item
        (pose, shift) = self.split(r)
        points = jnp.asarray(self.points)
        shift = shift % np.array(self.plain.item)
        down, across = (points[..., axis][pose] + shift[:, axis, None] for axis in range(2))
        pixels = (down - height * (down >= height)) * width + across - width * (across >= width)
        real = jnp.asarray(self.reads)[pose] < math.prod(self.plain.frame)
        return pose, jnp.where(real, pixels, height * width)

    def _under(self, gain: Array, pixels: Array) -> Array:
        """Read each row's gains at some of its pixels, giving (rows, those pixels, channels).

        ``gain`` has an item's values for each row, or for one that stands for all. ``pixels`` holds
        each row's flat pixel indices.
        """
        gain = gain.reshape(len(gain), -1, self.plain.channels)
        rows = jnp.arange(len(pixels))[:, None] * (len(gain) > 1)
        return gain.at[rows, pixels].get(mode="clip")

    def _viewed(self, values: AnyArray, view: AnyArray) -> AnyArray:
        """Flat features, each turned or flipped in its frame by the table that ``view`` indexes."""
        xp = values.__array_namespace__()
        padded = xp.concatenate([values, xp.zeros_like(values[..., :1])], axis=-1)
        return xp.take_along_axis(padded, xp.asarray(self.views)[view], axis=-1)


def _offsets(shape: tuple[int, ...]) -> Float[np.ndarray, "pixels 2"]:
    """How far each pixel of an image of this shape is from its centre, as (down, across)."""
    return (np.indices(shape).reshape(2, -1).T - (np.array(shape) - 1) / 2).astype(np.float32)
