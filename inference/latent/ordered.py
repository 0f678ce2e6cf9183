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
    """The layout and the prior of the cut points on each latent value's axis.

    Two of a column's cuts are fixed, as its origin and its unit.

    Attributes:
        first: the cuts' starting values, which are the normal scores of the training data.
        learned: which cuts are sampled. The others are fixed, or are padding.
        number: how many cuts each latent value has, or 0 if it has fewer than two.
        log_constant: the log of the constant that normalises the prior.
    """

    first: Float[Array, "pixels cuts"]
    learned: Bool[Array, "pixels cuts"]
    number: Int[Array, " pixels"]
    log_constant: Any

    def log_prior(self, cuts: Array) -> Array:
        """The log prior density of (..., pixels, cuts) of cut points, which must be in order."""
        return (
            jnp.where(self.learned, log_pdf(cuts / CUT_SCALE), 0).sum((-2, -1)) + self.log_constant
        )

    def proposal(self, key: Key, cuts: Array, noise: Array, n: Any) -> tuple[Array, Array]:
        """Propose a random-walk step for either the odd or the even learned cut points.

        A step's size is about the conditional's standard deviation, times a random factor. A cut
        stays where it is if its step would put it out of order.

        Args:
            cuts: (pixels, cuts), the current cut points.
            noise: (pixels, 1), the scale of each latent value's noise.
            n: the number of rows.

        Returns:
            The proposed cuts, and 1 if the odd ones were chosen or 0 if the even ones were.
        """
        parity_key, size_key, step_key = split(key, 3)
        place = jnp.arange(cuts.shape[1])
        odd = (uniform(parity_key) < 0.5).astype(jnp.int32)
        inside = place[1:] < self.number[:, None]
        widths = jnp.diff(self.first).clip(1e-4)
        segment_precision = inside * jnp.diff(ndtr(self.first)) * (widths**-2 + noise**-2 / 3)
        precision = 1 + n * (
            jnp.pad(segment_precision, [(0, 0), (0, 1)])
            + jnp.pad(segment_precision, [(0, 0), (1, 0)])
        )
        size = jnp.exp(math.log(8) * uniform(size_key, cuts.shape)) / jnp.sqrt(precision)
        new = cuts + size * normal(step_key, cuts.shape)
        above = (place == 0) | (new > jnp.roll(cuts, 1, 1))
        below = (place + 1 >= self.number[:, None]) | (new < jnp.roll(cuts, -1, 1))
        return jnp.where(self.learned & (place % 2 == odd) & above & below, new, cuts), odd


class Ordered(NamedTuple):
    """The cells of a table's ordered columns, each as a point or an interval among the cuts.

    Attributes:
        pixels: the index of each column among all the table's latent values.
        position: where each cell lies, counted in cuts, or NaN where it is missing.
        reach: the signed distance from the position to the interval's other end. It may be 0, or
            infinite either way.
        last: the cut at which each column's last segment begins.
    """

    pixels: Int[Array, " columns"]
    position: Float[Array, "columns rows"]
    reach: Float[Array, "columns rows"]
    last: Int[Array, "columns 1"]

    def row_axes(self, problem: Any) -> dict[str, int]:
        """The axis along which devices share each field that has one for the rows."""
        return {"position": -1, "reach": -1}

    def segments(self, tile: Tile) -> Int[Array, "columns rows"]:
        """The index of the first of the two neighbouring cuts that each cell depends on."""
        position = tile.of(self.position)
        reach = tile.of(self.reach)
        middle = jnp.where(jnp.isnan(position), 0, position + reach.clip(-1, 1) / 2)
        return middle.clip(0, self.last).astype(jnp.int32)

    def draw(self, u: Array, tile: Tile, given: Latent) -> Float[Array, "columns rows"]:
        """Draw the ordered columns' latent values from normals truncated to the cells' intervals.

        ``u`` is (columns, rows) of uniforms, and ``given`` is the latent values' distribution
        before the cells are seen.
        """
        start, width, _ = self._intervals(tile, given)
        missing = jnp.isnan(start)
        end = start + width
        low = jnp.where(missing, -jnp.inf, jnp.minimum(start, end))
        high = jnp.where(missing, jnp.inf, jnp.maximum(start, end))
        return given.mean[self.pixels] + given.noise[self.pixels] * truncated_normal(u, low, high)

    def log_prob(self, tile: Tile, given: Latent) -> Float[Array, "columns rows"]:
        """Each ordered cell's log probability, with its latent value summed out, or 0 if missing.

        An exact number has the log density of its position instead. ``given`` is the latent values'
        distribution before the cells are seen.
        """
        start, width, slope = self._intervals(tile, given)
        is_missing = jnp.isnan(start)
        start, width = jnp.where(is_missing, 0, start), jnp.where(is_missing, 1, width)
        low = jnp.where(width < 0, -start, start)
        point = width == 0
        mass = log_mass(low, jnp.where(point, 1, jnp.abs(width).clip(max=1e3)))
        density = log_pdf(start)
        if (df := given.degrees) is not None:
            heavy = jnp.asarray(given.heavy)[self.pixels]
            wanted = heavy & ~point & ~is_missing
            ends = jnp.where(wanted, low, 0), jnp.where(wanted, jnp.abs(width), 0)
            student_mass = when(
                max_over_chains(wanted.any()), lambda: student.log_mass(*ends, df), mass
            )
            mass = jnp.where(heavy, student_mass, mass)
            density = jnp.where(heavy, student.log_pdf(start, df), density)
        log_probs = jnp.where(point, density + jnp.log(slope), mass)
        return jnp.where(is_missing, 0, log_probs)

    def _intervals(self, tile: Tile, latent: Latent) -> tuple[Array, Array, Array]:
        """Each cell's interval of latent values, in units of the noise.

        It returns three (columns, rows) arrays: where the interval starts, measured from the mean
        and NaN for a missing cell; its signed width; and the width between the cell's two cuts.
        """
        segment = self.segments(tile)
        cuts = jnp.asarray(latent.cuts)
        noise = latent.noise[self.pixels]
        at = self.pixels[:, None] * cuts.shape[1] + segment
        low, high = (cuts.ravel().at[at + i].get(mode="promise_in_bounds") for i in (0, 1))
        # NaN and infinity are kept out of the products, where they would spoil a gradient.
        position, reach = tile.of(self.position), tile.of(self.reach)
        is_placed, is_bounded = jnp.isfinite(position), jnp.isfinite(reach)
        start = low + jnp.where(is_placed, position - segment, 0) * (high - low)
        start = jnp.where(is_placed, (start - latent.mean[self.pixels]) / noise, position)
        slope = (high - low) / noise
        return start, jnp.where(is_bounded, jnp.where(is_bounded, reach, 0) * slope, reach), slope
