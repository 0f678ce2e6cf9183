"""A mixed table's distributions for the NumPyro model, and its link for the kernels."""

from __future__ import annotations

import copy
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
from ibpzoo.models.columns.bends import bent_by
from ibpzoo.models.columns.column import Column, spans
from ibpzoo.models.columns.unconstraining import HeldScales, OrderedCuts
from ibpzoo.models.common.hyperpriors import Floored

Table = tuple[Column, ...]


def cuts_of(table: Table) -> Cuts:
    """The starting cut points of a table's columns, which of them are learned, and their prior.

    Of each column's cuts, those nearest one standard deviation either side of 0 are fixed. A binary
    column's only cut is 0. The places that a column does not need are padding.
    """
    width = max(2, *(len(column.scores) for column in table if column.kind != "categorical"), 2)
    first = np.zeros((spans(table)[-1][1].stop, rounded(width, 2)), np.float32)
    learned = np.zeros(first.shape, bool)
    count = np.zeros(len(first), np.int32)
    constant = 0.0
    for column, span in spans(table):
        if not column.has_unit:
            first[span, 1] = 1  # so that every segment has a width
            continue
        scores = np.array(column.scores)
        pixel = span.start
        size = len(column.scores)
        low = min(np.abs(scores + 1).argmin(), size - 2)
        high = max(np.abs(scores - 1).argmin(), low + 1)
        first[pixel, :size], learned[pixel, :size], count[pixel] = scores, True, size
        learned[pixel, [low, high]] = False
        between = np.diff([-1, low, high, size]) - 1
        masses = np.diff([0, *special.ndtr(scores[[low, high]] / CUT_SCALE), 1]) * CUT_SCALE
        constant += (special.gammaln(between + 1) - between * np.log(masses)).sum()
    arrays: Any = first, learned, count, np.float32(constant)
    return Cuts(*arrays)


def link_of(table: Table, X: Any, xp: Any = np) -> TableLink:
    """The ``TableLink`` that holds a mixed table's cells in the form that the kernels take.

    Args:
        table: the columns.
        X: (rows, latent values) of cells, with categories one-hot and NaN for a missing value.
        xp: the array module, NumPy or ``jax.numpy``.
    """
    column_spans = spans(table)
    ordered = [
        (column, span.start) for column, span in column_spans if column.kind != "categorical"
    ]
    level_indices = [np.r_[span] for column, span in column_spans if column.kind == "categorical"]
    numbers = None
    levels = None
    jacobian = xp.zeros(len(X))
    if ordered:
        located = [column.positions(X[:, pixel], xp) for column, pixel in ordered]
        position, reach, slopes = (xp.stack(a) for a in zip(*located, strict=True))
        last = xp.array([[max(len(column.scores) - 2, 0)] for column, _ in ordered], "i4")
        pixels = xp.array([pixel for _, pixel in ordered], "i4")
        jacobian = slopes.sum(0)
        reach = xp.where(xp.isnan(position), 0, reach)
        numbers = Ordered(pixels, position.astype("f4"), reach.astype("f4"), last)
    if level_indices:
        sizes = [len(indices) for indices in level_indices]
        with_starts = zip(level_indices, np.cumsum(sizes) - sizes, strict=True)
        winner = [
            xp.where(xp.isnan(X[:, at[0]]), -1, first + X[:, at].argmax(1))
            for at, first in with_starts
        ]
        owner: Any = np.repeat(np.arange(len(sizes), dtype="i4"), sizes)
        levels = Categorical(
            xp.concatenate(level_indices).astype("i4"), owner, xp.stack(winner).astype("i4")
        )
    return TableLink(
        numbers, levels, cuts_of(table), xp.asarray(owners(table)), jacobian.astype("f4")
    )


def owners(table: Table) -> np.ndarray:
    """For each of a table's latent values, the index of the column that it belongs to."""
    return np.repeat(np.arange(len(table), dtype="i4"), [len(column.names) for column in table])


def continuous(table: Table) -> np.ndarray:
    """For each of a table's latent values, whether its column is real or positive."""
    return np.array([column.kind in ("real", "positive") for column in table])[owners(table)]


def cells_of(table: Table, latent: Any, cuts: Any, xp: Any = np) -> Any:
    """The cells of a mixed table that these latent values give, with categories one-hot.

    Args:
        table: the columns.
        latent: (..., latent values). The result has the same shape.
        cuts: (latent values, cuts) of cut points.
        xp: the array module, NumPy or ``jax.numpy``.
    """
    parts = []
    for column, span in spans(table):
        column_latent = latent[..., span]
        if column.kind == "categorical":
            parts.append(
                1.0 * (column_latent.argmax(-1)[..., None] == np.arange(column_latent.shape[-1]))
            )
        else:
            parts.append(column.values(column_latent, cuts[span.start], xp))
    return xp.concatenate(parts, -1)


class CutPrior(Distribution):
    """The prior of a table's cut points, of shape (latent values, cuts).

    Between the fixed cuts and beyond them, the learned ones are sorted normals.
    """

    support = constraints.independent(constraints.real, 2)
    pytree_data_fields = ("cuts",)

    def __init__(self, cuts: Cuts) -> None:
        self.cuts = cuts
        super().__init__(event_shape=cuts.first.shape)

    @property
    def from_free(self) -> OrderedCuts:
        """The map to its values from free numbers, which its support alone cannot give."""
        return OrderedCuts(self.cuts)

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
    """A prior of several scales: each is ``floor`` plus an exponential, or is fixed at 1.

    Args:
        floor: the least value of a scale that is learned.
        scale: the mean of the exponential.
        held: for each scale, whether it is fixed. A fixed one adds nothing to the log density.
    """

    pytree_data_fields: ClassVar = ("floor", "scale", "held")  # type: ignore[misc]

    def __init__(self, floor: Any, scale: Any, held: np.ndarray) -> None:
        self.held = held
        super().__init__(floor + np.zeros(len(held)), scale)

    @property
    def from_free(self) -> HeldScales:
        """The map to its values from free numbers, which its support alone cannot give."""
        return HeldScales(self.floor, self.held)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.where(self.held, 1.0, super().sample(key, sample_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return jnp.where(self.held, 0.0, super().log_prob(value))


class Cells(Distribution):
    """The distribution of a mixed table's cells, with their latent values summed out.

    A categorical column is one-hot, and its log probability is all given to the level that holds 1.

    Args:
        table: the columns.
        loc: (..., latent values) of means.
        noise: the scale of each latent value's noise.
        cuts: (latent values, cuts) of cut points.
        df: the degrees of freedom of Student's t noise in real and positive columns, or None for
            Gaussian noise.
        bends: (squares, latent values) of quadratic terms, or None if no column bends.
    """

    support = constraints.real
    pytree_data_fields = "loc", "noise", "cuts", "df", "bends", "observed"
    pytree_aux_fields = ("table",)

    def __init__(
        self,
        table: Table,
        loc: Array,
        noise: Array,
        cuts: Array,
        df: Array | None = None,
        bends: Array | None = None,
    ) -> None:
        self.table = table
        self.loc = loc
        self.noise = noise
        self.cuts = cuts
        self.df = df
        self.bends = bends
        self.observed: Any = True
        super().__init__(batch_shape=loc.shape)

    def mask(self, mask: Any) -> Any:
        masked = copy.copy(self)
        masked.observed = mask  # a missing cell bends nothing, whatever value stands in for it
        return Distribution.mask(masked, mask)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        noise = jax.random.normal(key, self.shape(sample_shape))
        if self.df is not None:
            heavy = jax.random.t(jax.random.fold_in(key, 1), self.df, noise.shape)
            noise = jnp.where(continuous(self.table), heavy, noise)
        latent = self.loc + self.noise * noise
        if self.bends is not None:
            latent += bent_by(
                self.table, self.bends, cells_of(self.table, latent, self.cuts, jnp), jnp
            )
        return cells_of(self.table, latent, self.cuts, jnp)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        value, mean = jnp.broadcast_arrays(jnp.asarray(value, float), self.loc)
        if self.bends is not None:
            mean += bent_by(self.table, self.bends, jnp.where(self.observed, value, jnp.nan), jnp)
        x = value.reshape(math.prod(value.shape[:-1]), -1)
        link = jax.tree.map(jnp.asarray, link_of(self.table, x, jnp))
        heavy: Any = continuous(self.table)[:, None]
        latent = Latent(mean.reshape(x.shape).T, self.noise[:, None], self.cuts, self.df, heavy)
        tile = Data.whole(x).tile(0)
        log_probs = jnp.zeros(x.T.shape)
        if link.ordered:
            pairs = [
                (column, span.start)
                for column, span in spans(self.table)
                if column.kind != "categorical"
            ]
            slopes = jnp.stack([column.positions(x[:, pixel], jnp)[2] for column, pixel in pairs])
            log_probs = log_probs.at[link.ordered.pixels].set(
                link.ordered.log_prob(tile, latent) + slopes
            )
        if levels := link.categorical:
            level_log_probs = levels.log_prob(tile, latent.mean)[levels.owner] * x.T[levels.pixels]
            log_probs = log_probs.at[levels.pixels].set(level_log_probs)
        return log_probs.T.reshape(value.shape)
