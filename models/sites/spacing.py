"""The NumPyro factor that keeps a row's occurrences apart."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax

from ibpzoo.inference.placements.places import Places
from ibpzoo.models.sites.occurrences import OCCURS

SPACED = "spaced"
"""The name of the factor that is 1 if a model's spacing is kept, and otherwise 0."""


def require_spacing(places: Places, loads: Array) -> None:
    """Condition the model on no two occurrences in a row being closer than the spacing.

    ``loads`` is (rows, features, transforms), and is 0 wherever a feature does not occur.
    """
    counts = (loads != 0).reshape(len(loads), -1, *places.grid).sum(1, dtype=jnp.float32)
    reach = np.minimum(places.spacing, places.grid) - 1
    disc = places.too_close(np.moveaxis(np.indices(2 * reach + 1), 0, -1) - reach)
    near = lax.conv(counts[:, None], disc.astype(np.float32)[None, None], (1, 1), "SAME")[:, 0]
    numpyro.factor(SPACED, jnp.where(((counts > 0) & (near > 1.5)).any(), -jnp.inf, 0.0))


def thinned(places: Places, sites: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The site that marks a prior draw's occurrences, without those that crowd others.

    A draw pays no heed to a factor. So a row's occurrences are taken in a random order, and each
    stays only if it keeps the spacing from those that have stayed. That is Matérn's third process,
    which is close to the model's prior where occurrences are sparse.
    """
    name = OCCURS if places.repeats else "Z"
    marks = sites[name].copy()
    rng = np.random.default_rng(int(marks.sum()))
    for row, row_marks in enumerate(marks):
        indices = rng.permutation(np.argwhere(row_marks))
        transforms = indices[:, 1] if places.repeats else sites["R"][row, indices[:, 0]]
        _, centres = places.split(transforms)
        stays = np.zeros(len(indices), bool)
        for i, centre in enumerate(centres):
            stays[i] = not places.too_close(centres[stays] - centre).any()
        row_marks[*indices[~stays].T] = 0
    return {name: marks}
