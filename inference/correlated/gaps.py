"""Redrawing a table's missing values together with the amplitudes.

Each holds the other in place if the missing columns have little noise, so drawing them in turn can
take thousands of sweeps to move.
"""

from __future__ import annotations

from typing import cast

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.correlated.scan import draw_together
from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.correlation import PrecisionRoot
from ibpzoo.inference.interfaces.link import LatentValues, Link
from ibpzoo.inference.interfaces.moves import Info, Move
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.latent.moves import latent_in
from ibpzoo.inference.numerics.chains import when
from ibpzoo.inference.numerics.randomness import normal, split
from ibpzoo.inference.numerics.splitmix import Key

LEAST_MISSING = 0.02
"""The move is made only if at least this share of the cells is missing."""


def draw_across_gaps(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw each row's amplitudes with its missing values summed out, and then those values."""
    link = cast(Link, problem.link)
    data = problem.data
    amplitudes_key, values_key = split(key)

    def redrawn() -> State:
        precision = state.of(PrecisionRoot).precision
        new = draw_together(amplitudes_key, problem, state, precision, seen=link.observed)
        completed = problem.completed(new)

        def visit(tile: Tile, values: Array) -> Array:
            given = latent_in(completed, new, tile)
            drawn = given.mean + given.noise * normal(tile.key(values_key), given.mean.shape)
            is_missing = ~link.observed(tile) & tile.row_mask
            return tile.into(values, jnp.where(is_missing, drawn, tile.of(values)))

        return new.having(LatentValues(completed.data.fold(visit, new.of(LatentValues).latent)))

    missing = data.sum(lambda tile: (~link.observed(tile) & tile.row_mask).sum(dtype=jnp.float32))
    return when(missing / data.pixels >= LEAST_MISSING * data.n, redrawn, state), Info()


ACROSS_GAPS = Move("across_gaps", draw_across_gaps, keeps_z=True)
