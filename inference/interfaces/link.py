"""What the kernels ask of data whose cells are functions of latent Gaussian values.

Given those values the data is a complete linear-Gaussian table (Albert and Chib, 1993), and every
other kernel sees only that. Arrays here have the rows last.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.likelihood import Params
from ibpzoo.inference.interfaces.tails import DEGREES, Tails

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Latent(NamedTuple):
    """The distribution of a tile's latent values, before its cells are seen.

    Attributes:
        mean: each latent value's activation.
        noise: the scale of the noise around it.
        cuts: the ordered columns' cut points, or None if there are none.
    """

    mean: Float[Array, "pixels rows"]
    noise: Float[Array, "pixels #rows"]
    cuts: Float[Array, "pixels cuts"] | None
    degrees: Array | None = None
    """The noise's degrees of freedom, if it has heavy tails. Only ``Link.log_prob`` heeds them."""
    heavy: Bool[Array, "pixels 1"] | None = None
    """Which pixels have heavy tails."""

    @classmethod
    def of(
        cls, mean: Array, params: Params, cuts: Any, weights: Any = None, tails: Tails | None = None
    ) -> Latent:
        """The distribution of latent values around ``mean``, with the noise in ``params``.

        Args:
            mean: (pixels, rows), the activation.
            params: the likelihood's hyperparameters.
            cuts: the ordered columns' cut points, or None.
            weights: (rows, pixels), a factor on each cell's precision, or None for 1.
            tails: heavy tails whose weights are summed out. ``weights`` is then ignored.
        """
        noise = jnp.broadcast_to(params["noise"], len(mean))[:, None]
        if tails:
            heavy = jnp.broadcast_to(tails.pixels, len(mean))[:, None]
            return cls(mean, noise, cuts, params[DEGREES], heavy)
        return cls(mean, noise if weights is None else noise / jnp.sqrt(weights.T + 1e-30), cuts)


class LatentValues(NamedTuple):
    """The Gaussian number behind each cell, or behind each level of a category."""

    latent: Float[Array, "pixels rows"]


class CutPoints(NamedTuple):
    """Where each ordered column's latent axis is cut into its values."""

    cuts: Float[Array, "pixels cuts"]


class Link(Protocol):
    """How the cells follow from the latent values, with the cells themselves, as a pytree."""

    @property
    def first_cuts(self) -> Float[Array, "pixels cuts"] | None:
        """The ordered columns' cut points at the start of a chain, or None if there are none."""

    @property
    def column(self) -> Int[Array, " pixels"]:
        """The table's column that each latent value belongs to."""

    @property
    def uniforms(self) -> int:
        """How many uniforms a draw of one row's latent values needs."""

    def row_axes(self, problem: Any) -> dict[str, int]:
        """The axis along which devices share each field that has one for the rows."""

    def observed(self, tile: Tile) -> Bool[Array, "pixels rows"]:
        """Which of a tile's latent values the cells say anything about."""

    def draw(
        self, u: Float[Array, "uniforms rows"], tile: Tile, given: Latent, values: Array
    ) -> Float[Array, "pixels rows"]:
        """Redraw a tile's latent values by a Gibbs step, given its cells.

        Args:
            u: the uniforms that the draw uses.
            given: the latent values' distribution before the cells are seen.
            values: (pixels, rows), the current latent values.
        """

    def log_prob(self, tile: Tile, given: Latent) -> Float[Array, " rows"]:
        """The log probability of each row's cells, with the latent values summed out.

        It is in the user's units. ``given`` is the latent values' distribution before the cells are
        seen.
        """

    def log_prior(self, cuts: Any) -> Array | float:
        """The log prior density of the ordered columns' cut points, if there are any."""


def with_rows(link: Any, change: Callable[[Any], Any]) -> Any:
    """On the host: a link, or a part of one, with ``change`` applied to each array over rows."""
    parts = {
        name: with_rows(field, change)
        for name, field in link._asdict().items()
        if hasattr(field, "row_axes")
    }
    return link._replace(
        **parts, **{name: change(getattr(link, name)) for name in link.row_axes(None)}
    )


def cuts_in(parts: dict[str, Any]) -> Array | None:
    """The cut points among a state's or a draw's ``parts``, or None if its link has none."""
    points = parts.get(CutPoints.__name__)
    return None if points is None else points.cuts
