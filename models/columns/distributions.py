"""A mixed table's part of the NumPyro model, and the same for the kernels."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints
from scipy import special

from ibpzoo.inference.data.padding import rounded
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.interfaces.link import Latent
from ibpzoo.inference.latent.categorical import Categorical
from ibpzoo.inference.latent.ordered import CUT_SCALE, Cuts, Ordered
from ibpzoo.inference.latent.table import TableLink
from ibpzoo.inference.numerics.gaussian_tails import truncated_normal
from ibpzoo.models.columns.column import Column, spans
from ibpzoo.models.common.hyperpriors import Floored

Table = tuple[Column, ...]


def cuts_of(table: Table) -> Cuts:
    """Of each column's cuts, those nearest one standard deviation either side of 0 are fixed.

    A binary column's only cut is 0. The places that a column does not need hold 0 too.
    """
    width = max(2, *(len(own.scores) for own in table if own.kind != "categorical"), 2)
    first = np.zeros((spans(table)[-1][1].stop, rounded(width, 2)), np.float32)
    learned = np.zeros(first.shape, bool)
    count = np.zeros(len(first), np.int32)
    constant = 0.0
    for column, span in spans(table):
        if not column.has_unit:
            first[span, 1] = 1  # so that every segment has a width
            continue
        scores = np.array(column.scores)
        d = span.start
        size = len(column.scores)
        low = min(np.abs(scores + 1).argmin(), size - 2)
        high = max(np.abs(scores - 1).argmin(), low + 1)
        first[d, :size], learned[d, :size], count[d] = scores, True, size
        learned[d, [low, high]] = False
        between = np.diff([-1, low, high, size]) - 1
        masses = np.diff([0, *special.ndtr(scores[[low, high]] / CUT_SCALE), 1]) * CUT_SCALE
        constant += (special.gammaln(between + 1) - between * np.log(masses)).sum()
    arrays: Any = first, learned, count, np.float32(constant)
    return Cuts(*arrays)


def link_of(table: Table, X: Any, xp: Any = np) -> TableLink:
    """The link that holds these (rows, latent values) of cells, in NumPy or JAX."""
    every = spans(table)
    ordered = [(own, span.start) for own, span in every if own.kind != "categorical"]
    several = [np.r_[span] for own, span in every if own.kind == "categorical"]
    numbers = None
    levels = None
    jacobian = xp.zeros(len(X))
    if ordered:
        each = [own.positions(X[:, d], xp) for own, d in ordered]
        position, reach, slopes = (xp.stack(a) for a in zip(*each, strict=True))
        last = xp.array([[max(len(own.scores) - 2, 0)] for own, _ in ordered], "i4")
        pixels = xp.array([d for _, d in ordered], "i4")
        jacobian = slopes.sum(0)
        reach = xp.where(xp.isnan(position), 0, reach)
        numbers = Ordered(pixels, position.astype("f4"), reach.astype("f4"), last)
    if several:
        sizes = [len(own) for own in several]
        won = zip(several, np.cumsum(sizes) - sizes, strict=True)
        winner = [
            xp.where(xp.isnan(X[:, at[0]]), -1, first + X[:, at].argmax(1)) for at, first in won
        ]
        owner: Any = np.repeat(np.arange(len(sizes), dtype="i4"), sizes)
        levels = Categorical(
            xp.concatenate(several).astype("i4"), owner, xp.stack(winner).astype("i4")
        )
    return TableLink(
        numbers, levels, cuts_of(table), xp.asarray(owners(table)), jacobian.astype("f4")
    )


def owners(table: Table) -> np.ndarray:
    """The column that each latent value belongs to."""
    return np.repeat(np.arange(len(table), dtype="i4"), [len(own.names) for own in table])


def continuous(table: Table) -> np.ndarray:
    """Which latent values are those of real or positive columns."""
    return np.array([own.kind in ("real", "positive") for own in table])[owners(table)]


def cells_of(table: Table, latent: Any, cuts: Any, xp: Any = np) -> Any:
    """The cells that latent values give. Both have the columns last."""
    parts = []
    for column, span in spans(table):
        own = latent[..., span]
        if column.kind == "categorical":
            parts.append(1.0 * (own.argmax(-1)[..., None] == np.arange(own.shape[-1])))
        else:
            parts.append(column.values(own, cuts[span.start], xp))
    return xp.concatenate(parts, -1)


class CutPrior(Distribution):
    """Between the fixed cuts and beyond them, the learned ones are sorted normals."""

    support = constraints.independent(constraints.real, 2)
    pytree_data_fields = ("cuts",)

    def __init__(self, cuts: Cuts) -> None:
        self.cuts = cuts
        super().__init__(event_shape=cuts.first.shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        first, learned, count, _ = self.cuts
        real = jnp.arange(first.shape[1]) < count[:, None]
        low = jax.lax.cummax(jnp.where(learned, -jnp.inf, first), 1)
        high = jax.lax.cummin(jnp.where(learned | ~real, jnp.inf, first), 1, reverse=True)
        u = jax.random.uniform(key, self.shape(sample_shape), minval=1e-7)
        drawn = CUT_SCALE * truncated_normal(u, low / CUT_SCALE, high / CUT_SCALE)
        drawn = jnp.sort(jnp.where(learned, drawn, jnp.where(real, first, jnp.inf)))
        return jnp.where(real, drawn, first)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        real = jnp.arange(1, value.shape[-1]) < self.cuts.number[:, None]
        in_order = ((jnp.diff(value) > 0) | ~real).all((-2, -1))
        return jnp.where(in_order, self.cuts.log_prior(value), -jnp.inf)


class PartlyHeld(Floored):
    """The same prior, but that some of the values are fixed at 1."""

    pytree_data_fields: ClassVar = ("floor", "scale", "held")  # type: ignore[misc]

    def __init__(self, floor: Any, scale: Any, held: np.ndarray) -> None:
        self.held = held
        super().__init__(floor + np.zeros(len(held)), scale)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.where(self.held, 1.0, super().sample(key, sample_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return jnp.where(self.held, 0.0, super().log_prob(value))


class Cells(Distribution):
    """The cells, with their latent values summed out. A category's probability is that of its 1."""

    support = constraints.real
    pytree_data_fields = "loc", "noise", "cuts", "df"
    pytree_aux_fields = ("table",)

    def __init__(
        self, table: Table, loc: Array, noise: Array, cuts: Array, df: Array | None = None
    ) -> None:
        self.table = table
        self.loc = loc
        self.noise = noise
        self.cuts = cuts
        self.df = df
        super().__init__(batch_shape=loc.shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        noise = jax.random.normal(key, self.shape(sample_shape))
        if self.df is not None:
            heavy = jax.random.t(jax.random.fold_in(key, 1), self.df, noise.shape)
            noise = jnp.where(continuous(self.table), heavy, noise)
        return cells_of(self.table, self.loc + self.noise * noise, self.cuts, jnp)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        value, mean = jnp.broadcast_arrays(jnp.asarray(value, float), self.loc)
        x = value.reshape(math.prod(value.shape[:-1]), -1)
        link = jax.tree.map(jnp.asarray, link_of(self.table, x, jnp))
        heavy: Any = continuous(self.table)[:, None]
        given = Latent(mean.reshape(x.shape).T, self.noise[:, None], self.cuts, self.df, heavy)
        tile = Data.whole(x).tile(0)
        each = jnp.zeros(x.T.shape)
        if link.ordered:
            pairs = [
                (own, span.start) for own, span in spans(self.table) if own.kind != "categorical"
            ]
            slopes = jnp.stack([own.positions(x[:, d], jnp)[2] for own, d in pairs])
            each = each.at[link.ordered.pixels].set(link.ordered.log_prob(tile, given) + slopes)
        if levels := link.categorical:
            shares = levels.log_prob(tile, given.mean)[levels.owner] * x.T[levels.pixels]
            each = each.at[levels.pixels].set(shares)
        return each.T.reshape(value.shape)
