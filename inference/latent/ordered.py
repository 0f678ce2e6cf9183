"""Columns whose cells rise with one latent value: binary, ordinal, count, positive and real.

Each column has cut points on its latent axis. A cell's *position* counts them, so position 2.5 is
halfway from cut 2 to cut 3. A cell is one position, or an interval between two neighbouring cuts or
beyond the last. The cuts are learned, and so is the map from latent values to numbers.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.link import Latent
from ibpzoo.inference.numerics import student
from ibpzoo.inference.numerics.chains import max_over_chains, when
from ibpzoo.inference.numerics.gaussian_tails import log_mass, log_pdf, truncated_normal
from ibpzoo.inference.numerics.randomness import normal, split, uniform
from ibpzoo.inference.numerics.splitmix import Key

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

CUT_SCALE = 3.0
"""The prior of the learned cuts is that of sorted normals with this standard deviation."""


class Cuts(NamedTuple):
    """Which of each latent column's cuts there are. Two are fixed, as its origin and unit."""

    first: Float[Array, "pixels cuts"]
    """The normal scores of the training data."""
    learned: Bool[Array, "pixels cuts"]
    number: Int[Array, " pixels"]
    log_constant: Any
    """What normalises the prior."""

    def log_prior(self, cuts: Array) -> Array:
        """Of cuts that are in order."""
        return (
            jnp.where(self.learned, log_pdf(cuts / CUT_SCALE), 0).sum((-2, -1)) + self.log_constant
        )

    def proposal(self, key: Key, cuts: Array, noise: Array, n: Any) -> tuple[Array, Array]:
        """A step for every other cut, where it keeps them in order, and 1 if those are odd.

        Its size is about the conditional's, times a random factor.
        """
        parity_key, size_key, step_key = split(key, 3)
        place = jnp.arange(cuts.shape[1])
        odd = (uniform(parity_key) < 0.5).astype(jnp.int32)
        inside = place[1:] < self.number[:, None]
        widths = jnp.diff(self.first).clip(1e-4)
        each = inside * jnp.diff(ndtr(self.first)) * (widths**-2 + noise**-2 / 3)
        precision = 1 + n * (jnp.pad(each, [(0, 0), (0, 1)]) + jnp.pad(each, [(0, 0), (1, 0)]))
        size = jnp.exp(math.log(8) * uniform(size_key, cuts.shape)) / jnp.sqrt(precision)
        new = cuts + size * normal(step_key, cuts.shape)
        above = (place == 0) | (new > jnp.roll(cuts, 1, 1))
        below = (place + 1 >= self.number[:, None]) | (new < jnp.roll(cuts, -1, 1))
        return jnp.where(self.learned & (place % 2 == odd) & above & below, new, cuts), odd


class Ordered(NamedTuple):
    """The cells of those columns."""

    pixels: Int[Array, " columns"]
    position: Float[Array, "columns rows"]
    """NaN where the cell is missing."""
    reach: Float[Array, "columns rows"]
    """From there to the interval's other end. It may be 0, or infinite either way."""
    last: Int[Array, "columns 1"]
    """The cut at which the last segment begins."""

    def row_axes(self, problem: Any) -> dict[str, int]:
        """The axis along which devices share each field that has one for the rows."""
        return {"position": -1, "reach": -1}

    def segments(self, tile: Tile) -> Int[Array, "columns rows"]:
        """The first of the two cuts that each cell depends on."""
        position = tile.of(self.position)
        reach = tile.of(self.reach)
        middle = jnp.where(jnp.isnan(position), 0, position + reach.clip(-1, 1) / 2)
        return middle.clip(0, self.last).astype(jnp.int32)

    def draw(self, u: Array, tile: Tile, given: Latent) -> Float[Array, "columns rows"]:
        """The latent values, from their conditional."""
        start, width, _ = self._intervals(tile, given)
        missing = jnp.isnan(start)
        end = start + width
        low = jnp.where(missing, -jnp.inf, jnp.minimum(start, end))
        high = jnp.where(missing, jnp.inf, jnp.maximum(start, end))
        return given.mean[self.pixels] + given.noise[self.pixels] * truncated_normal(u, low, high)

    def log_prob(self, tile: Tile, given: Latent) -> Float[Array, "columns rows"]:
        """Each interval's log probability, or the log density of a position."""
        start, width, slope = self._intervals(tile, given)
        low = jnp.where(width < 0, -start, start)
        point = width == 0
        mass = log_mass(low, jnp.abs(width).clip(max=1e3))
        density = log_pdf(start)
        if (df := given.degrees) is not None:
            heavy = jnp.asarray(given.heavy)[self.pixels]
            wanted = heavy & ~point & ~jnp.isnan(start)
            ends = jnp.where(wanted, low, 0), jnp.where(wanted, jnp.abs(width), 0)
            own = when(max_over_chains(wanted.any()), lambda: student.log_mass(*ends, df), mass)
            mass = jnp.where(heavy, own, mass)
            density = jnp.where(heavy, student.log_pdf(start, df), density)
        each = jnp.where(point, density + jnp.log(slope), mass)
        return jnp.where(jnp.isnan(start), 0, each)

    def _intervals(self, tile: Tile, given: Latent) -> tuple[Array, Array, Array]:
        """In units of the noise: where each starts, its width, and the width of its segment."""
        segment = self.segments(tile)
        cuts = jnp.asarray(given.cuts)
        noise = given.noise[self.pixels]
        at = self.pixels[:, None] * cuts.shape[1] + segment
        low, high = (cuts.ravel().at[at + i].get(mode="promise_in_bounds") for i in (0, 1))
        start = low + (tile.of(self.position) - segment) * (high - low)
        slope = (high - low) / noise
        return (start - given.mean[self.pixels]) / noise, tile.of(self.reach) * slope, slope
