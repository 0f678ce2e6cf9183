"""The link of a table with columns of several kinds, as in Valera and others (2020)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.link import Latent
from ibpzoo.inference.latent.categorical import Categorical
from ibpzoo.inference.latent.ordered import Cuts, Ordered
from ibpzoo.inference.numerics.vectorizing import column_sums

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class TableLink(NamedTuple):
    """The ``Link`` of a mixed table, which holds its ordered and its categorical cells.

    A table that lacks either kind of column compiles nothing for it.

    Attributes:
        ordered: the cells of all the columns that are not categorical, or None if there are none.
        categorical: the cells of the categorical columns, or None if there are none.
        cuts: the layout and the prior of the cut points.
        column: the table's column that each latent value belongs to.
        log_jacobian: what turns the log density of a row's positions among the cuts into the log
            density of its numbers.
    """

    ordered: Ordered | None
    categorical: Categorical | None
    cuts: Cuts
    column: Int[Array, " pixels"]
    log_jacobian: Float[Array, " rows"]

    @property
    def first_cuts(self) -> Array:
        return self.cuts.first

    @property
    def uniforms(self) -> int:
        return len(self.column) + (len(self.categorical.winner) if self.categorical else 0)

    def row_axes(self, problem: Any) -> dict[str, int]:
        return {"log_jacobian": -1}

    def observed(self, tile: Tile) -> Array:
        seen = jnp.zeros(tile.x.shape[::-1], bool)
        if self.ordered:
            seen = seen.at[self.ordered.pixels].set(~jnp.isnan(tile.of(self.ordered.position)))
        if levels := self.categorical:
            seen = seen.at[levels.pixels].set(tile.of(levels.winner)[levels.owner] >= 0)
        return seen

    def draw(self, u: Array, tile: Tile, given: Latent, values: Array) -> Array:
        def placed(pixels: Array, drawn: Array) -> Array:
            # XLA would fuse a gather or a scatter with the draws, and then not vectorize them.
            return (jnp.arange(len(values))[:, None] == pixels).astype(drawn.dtype) @ drawn

        new = jnp.zeros_like(values)
        count = len(self.ordered.pixels) if self.ordered else 0
        if self.ordered:
            new += placed(self.ordered.pixels, self.ordered.draw(u[:count], tile, given))
        if levels := self.categorical:
            new += placed(levels.pixels, levels.draw(u[count:], tile, given.mean, values))
        return new

    def log_prob(self, tile: Tile, given: Latent) -> Array:
        total = tile.of(self.log_jacobian)
        if self.ordered:
            total += column_sums(self.ordered.log_prob(tile, given))
        if self.categorical:
            total += self.categorical.log_prob(tile, given.mean).sum(0)
        return total

    def log_prior(self, cuts: Any) -> Array:
        return self.cuts.log_prior(cuts)
