"""The link of Gaussian data with missing values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.link import Latent
from ibpzoo.inference.numerics import student
from ibpzoo.inference.numerics.gaussian_tails import log_pdf

if TYPE_CHECKING:
    from jaxtyping import Float


class MissingValues(NamedTuple):
    """The ``Link`` of Gaussian data: a cell is its latent value, or is NaN if it is missing.

    Attributes:
        cells: the standardised data.
        log_unit: the log of the scale by which each pixel was standardised. It puts densities in
            the user's units.
    """

    cells: Float[Array, "pixels rows"]
    log_unit: Float[Array, "pixels 1"]

    @property
    def first_cuts(self) -> None:
        return None

    @property
    def column(self) -> Array:
        return jnp.arange(len(self.cells))

    @property
    def uniforms(self) -> int:
        return len(self.cells)

    def row_axes(self, problem: Any) -> dict[str, int]:
        return {"cells": -1}

    def observed(self, tile: Tile) -> Array:
        return ~jnp.isnan(tile.of(self.cells))

    def draw(self, u: Array, tile: Tile, given: Latent, values: Array) -> Array:
        cells = tile.of(self.cells)
        return jnp.where(jnp.isnan(cells), given.mean + given.noise * ndtri(u), cells)

    def log_prob(self, tile: Tile, given: Latent) -> Array:
        cells = tile.of(self.cells)
        standardised = (cells - given.mean) / given.noise
        log_densities = (
            log_pdf(standardised)
            if given.degrees is None
            else student.log_pdf(standardised, given.degrees)
        )
        return jnp.where(
            jnp.isnan(cells), 0, log_densities - jnp.log(given.noise) - self.log_unit
        ).sum(0)

    def log_prior(self, cuts: Any) -> float:
        return 0.0
