"""The memory that a fit takes at its peak, from shapes alone.

``python -m benchmarks.machine memory`` checks these estimates. Each engine adds its own arrays.
"""

from __future__ import annotations

import math

from ibpzoo.inference.data.rows import tile_height
from ibpzoo.inference.numerics.chains import MANY_ROWS, take_turns
from ibpzoo.inference.runtime.cores import groups_for
from ibpzoo.models.model import Model
from ibpzoo.sampler.draws import BUDGET
from ibpzoo.sampler.engine import Load

MOST_ASSIGNMENTS = 2**16
"""Draws keep Z and R only if they have at most this many entries."""


def keeps_rows(rows: int, size: int) -> bool:
    """Whether Z and R are small enough to be kept with each draw, at the truncation ``size``."""
    return rows * size <= MOST_ASSIGNMENTS


def chains_at_once(model: Model, load: Load) -> int:
    """How many chains have their temporary arrays in memory at once, in a fit of size ``load``."""
    rows, *item = load.shape
    has_ffts = model.reach(tuple(item))[1] > 1
    if take_turns(rows, math.prod(item), has_ffts):
        return groups_for(load.chains, rows)
    return load.chains


def usual_memory(
    model: Model, load: Load, uses_gram: bool, has_activation: bool = True, moves: bool = False
) -> dict[str, float]:
    """Estimate the bytes that a fit needs under any engine, by what they are for.

    Args:
        model: the model to be fitted.
        load: the size of the fit: its data, chains, draws and truncation.
        uses_gram: whether the scan works from Gram matrices.
        has_activation: whether any other scan of dense data holds every row's activation.
        moves: whether each row has a transformation for each feature.

    Returns:
        The bytes under "data", "chains", "features", "transformations", "draws" and "triplets".
    """
    shape, missing, chains, draws, size, triplets, stored = load
    rows = shape[0]
    pixels = math.prod(shape[1:])
    feature_size = math.prod(model.layout(shape[1:]).feature)
    poses, positions = model.reach(shape[1:])
    at_once = chains_at_once(model, load)

    # For each row and feature: a chain's state and means, old and new, and then its temporaries.
    state_bytes = (4 if rows >= MANY_ROWS else 10) + 8 * moves
    temporary_bytes = 30 if moves else 8
    activation_bytes = 12 * pixels if has_activation and stored is None and not uses_gram else 0
    tile_cells = min(rows, tile_height(pixels * poses)) * pixels * poses
    draw_bytes = chains * size * (8 * feature_size + 5 * rows * keeps_rows(rows, size) + 24)
    uses = {
        "data": rows * pixels * (4.0 + missing) if stored is None else 12.0 * (stored + rows),
        "chains": rows
        * (size * (chains * state_bytes + at_once * temporary_bytes) + at_once * activation_bytes),
        "features": chains * size * (feature_size * 120 + size * 40),
        "transformations": at_once * tile_cells * 80,
        "draws": 3 * min(draws * draw_bytes, max(BUDGET, 2 * draw_bytes)) + 200 * chains * draws,
        "triplets": triplets * (200 + 12 * chains * size),
    }
    if stored is not None and model.likelihood and model.likelihood.binary:  # its ones, twice more
        uses["data"] += 36.0 * stored
    if stored is None and uses_gram:  # each tile's sums, at most
        uses["data"] += 8 * pixels * rows / tile_height(pixels)
    uses["chains"] += weights_memory(model, load)
    if positions > 1:  # every feature is slid over every other, to match them
        uses["features"] += chains * size * (size + 4) * feature_size * 12 * min(poses, 8)
    return uses


def weights_memory(model: Model, load: Load) -> float:
    """The bytes that heavy tails add to a fit of size ``load``, or 0 if the model has none.

    They hold each cell's weight, old and new, and its residual.
    """
    by_cell = load.chains * 8 + chains_at_once(model, load) * 24
    return math.prod(load.shape) * by_cell if model.heavy_tails else 0
