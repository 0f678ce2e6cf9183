"""The NumPyro factor that keeps a row's occurrences apart."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array, lax

from ibpzoo.inference.placements.places import Places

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
