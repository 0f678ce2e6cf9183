"""Columns with a latent value for each level, the largest of which wins. Their noise is 1.

This is the multinomial probit of Albert and Chib (1993).
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.numerics.gaussian_tails import log_cdf, log_pdf, normal_below

if TYPE_CHECKING:
    from jaxtyping import Float, Int

NEWTON_STEPS = 3
"""How many Newton steps find the mode about which a category's probability is integrated."""

_NODES, _WEIGHTS = (np.float32(a) for a in np.polynomial.hermite_e.hermegauss(7))


class Categorical(NamedTuple):
    """The cells of a table's categorical columns, under a multinomial probit.

    Attributes:
        pixels: the index of each level among all the table's latent values.
        owner: the categorical column that each level belongs to, in order.
        winner: the level that was seen, by its place among all the levels, or -1 if it is missing.
    """

    pixels: Int[Array, " levels"]
    owner: Int[Array, " levels"]
    winner: Int[Array, "columns rows"]

    def row_axes(self, problem: Any) -> dict[str, int]:
        """The axis along which devices share each field that has one for the rows."""
        return {"winner": -1}

    def draw(self, u: Array, tile: Tile, mean: Array, values: Array) -> Float[Array, "levels rows"]:
        """Redraw the levels' latent values: the winner's above the losers', then theirs below it.

        The winner is the level that was seen. A missing cell's values are drawn without bounds.

        Args:
            u: (levels + columns, rows) of uniforms.
            mean: (pixels, rows), the means of all the table's latent values.
            values: (pixels, rows), the current latent values.
        """
        (won, lost) = self._outcomes(tile)
        mean = mean[self.pixels]
        count = len(self.pixels)
        loser_values = jnp.where(won, -jnp.inf, values[self.pixels])
        winner_mean = self._sum(won * mean)
        floor = jax.ops.segment_max(
            loser_values, self.owner, len(self.winner), indices_are_sorted=True
        )
        best = self._spread(winner_mean - normal_below(u[count:], winner_mean - floor))
        drawn = mean + normal_below(u[:count], jnp.where(lost, best - mean, jnp.inf))
        return jnp.where(won, best, drawn)

    def log_prob(self, tile: Tile, mean: Array) -> Float[Array, "columns rows"]:
        """The log probability of each categorical cell, or 0 if it is missing.

        It is log ∫ φ(t) Π Φ(t + the winner's lead) dt, by Gauss–Hermite quadrature about its mode.
        ``mean`` is (pixels, rows), the means of all the table's latent values.
        """
        (won, lost) = self._outcomes(tile)
        mean = mean[self.pixels]
        lead = self._spread(self._sum(won * mean)) - mean

        def newton(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            x = self._spread(carry[0]) + lead
            slope = lost * jnp.exp(log_pdf(x) - log_cdf(x))
            curvature = 1 + self._sum((slope * (slope + x)).clip(0, 1))
            return carry[0] + (self._sum(slope) - carry[0]) / curvature, curvature

        zeros = jnp.zeros((len(self.winner), mean.shape[1]), mean.dtype)
        mode, curvature = lax.fori_loop(0, NEWTON_STEPS, newton, (zeros, zeros))

        def add(total: Array, point: tuple[Any, Any]) -> tuple[Array, None]:
            t = mode + point[0] * lax.rsqrt(curvature)
            term = point[1] + log_pdf(t) + self._sum(lost * log_cdf(self._spread(t) + lead))
            return jnp.logaddexp(total, term), None

        total = lax.scan(add, zeros - jnp.inf, (_NODES, np.log(_WEIGHTS) + _NODES**2 / 2))[0]
        return jnp.where(tile.of(self.winner) < 0, 0, total - jnp.log(curvature) / 2)

    def _outcomes(self, tile: Tile) -> tuple[Array, Array]:
        """Two (levels, rows) masks: the level that each cell holds, and its column's other levels.

        Both are false where the cell is missing.
        """
        winner = tile.of(self.winner)[self.owner]
        won = winner == jnp.arange(len(self.owner))[:, None]
        return won, ~won & (winner >= 0)

    def _sum(self, values: Array) -> Array:
        """Sum (levels, rows) of values over each column's levels, giving (columns, rows)."""
        return self._members @ values

    def _spread(self, values: Array) -> Array:
        """Copy (columns, rows) of values to each column's levels, giving (levels, rows).

        It is a matrix product because, after a gather, XLA would not vectorize the rest.
        """
        return self._members.T @ values

    @property
    def _members(self) -> Array:
        """A (columns, levels) matrix that is 1 where the level belongs to the column, or else 0."""
        return (jnp.arange(len(self.winner))[:, None] == self.owner).astype(jnp.float32)
