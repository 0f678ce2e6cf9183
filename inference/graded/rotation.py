"""The rotation of factors that makes their loadings sparse and their scores far from Gaussian.

It turns one pair after another, as varimax does (Kaiser, 1958), to make the sum of the loadings'
sizes least. To that it adds the scores' negentropy, from their cumulants (Hyvärinen and Oja, 2000).
"""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.runtime.devices import sum_over_devices

ROUNDS = 4
"""How many times the rotation goes through all the pairs of factors."""

USUAL_SKEW = 0.7
"""Real traits are this skewed in any direction, so only the skew beyond it counts."""

USUAL_KURTOSIS = 1.0
"""Real traits have this much excess kurtosis in any direction, so only what is beyond it counts."""

SPARSITY = 10.0
"""The nats that a loading costs, for each standard deviation of its column."""

_ANGLES = np.radians(np.r_[0, np.arange(-44, 46, 2), -1, 1]).astype(np.float32)
"""The angles tried for each pair of factors. 0 is first, so that a tie turns nothing."""


def cumulants(scores: Array, n: Any) -> tuple[Array, Array]:
    """The third and the fourth cumulant of each factor's scores.

    ``scores`` is (factors, rows), centred, and 0 in padding. ``n`` is the number of real rows.
    """
    second, third, fourth = (sum_over_devices((scores**p).sum(-1)) / n for p in (2, 3, 4))
    return third, fourth - 3 * second**2


def rotated(loadings: Array, scores: Array, n: Any) -> tuple[Array, Array]:
    """Rotate factors so that their loadings are sparse and their scores are far from Gaussian.

    Args:
        loadings: (factors, pixels), in units of the noise. A factor with no loading is left alone.
        scores: (factors, rows), centred, and 0 in padding.
        n: the number of real rows.

    Returns:
        The loadings and the scores, both under the same rotation.
    """
    size = len(loadings)
    live = loadings.any(1)
    order = jnp.argsort(~live)
    count = live.sum()
    spread = jnp.sqrt(1 + (loadings**2).sum(0))
    cos = np.cos(_ANGLES)
    sin = np.sin(_ANGLES)
    turns = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1)

    def turn(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        first = i % count
        pair = order[jnp.stack([first, (first + 1 + i // count % (count // 2)) % count]) % size]
        pair_loadings = carry[0][pair]
        (x, y) = carry[1][pair]

        def moment(p: int) -> Array:
            cross_moments = jnp.stack([(x ** (p - q) * y**q).sum() for q in range(p + 1)])
            terms = [
                math.comb(p, q) * turns[..., 0] ** (p - q) * turns[..., 1] ** q
                for q in range(p + 1)
            ]
            return np.stack(terms, -1) @ sum_over_devices(cross_moments) / n

        skew = (jnp.abs(moment(3)) - USUAL_SKEW).clip(0)
        kurtosis = (jnp.abs(moment(4) - 3 * moment(2) ** 2) - USUAL_KURTOSIS).clip(0)
        # The logarithm keeps a few outlying rows from deciding alone.
        negentropy = jnp.log1p(skew**2 / 3 + kurtosis**2 / 12) / 4
        sizes = jnp.sqrt((turns @ pair_loadings / spread) ** 2 + 0.01)  # smooth at 0
        worth = n * negentropy.sum(1) - SPARSITY * sizes.sum((1, 2))
        best = jnp.asarray(turns)[worth.argmax()]
        return carry[0].at[pair].set(best @ pair_loadings), carry[1].at[pair].set(
            best @ jnp.stack([x, y])
        )

    return lax.fori_loop(0, ROUNDS * count * (count // 2), turn, (loadings, scores))
