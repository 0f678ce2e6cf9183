"""Maps from free numbers to a mixed table's scales and cut points, for samplers with gradients.

Some of those values are fixed. Each such takes a free number that it ignores, and the log Jacobian
gives that number a standard normal density, so that the posterior stays proper.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logit

from ibpzoo.inference.latent.ordered import Cuts


class HeldScales(NamedTuple):
    """Each scale is 1 if it is ``held``, and otherwise its ``floor`` plus an exponential."""

    floor: Any
    held: Any

    def __call__(self, free: Array) -> Array:
        return jnp.where(self.held, 1.0, self.floor + jnp.exp(free))

    def inv(self, scales: Array) -> Array:
        """The free numbers that give these scales."""
        return jnp.where(self.held, 0.0, jnp.log(scales - self.floor))

    def log_abs_det_jacobian(self, free: Array, scales: Array) -> Array:
        """Each free number's term of the log density."""
        return jnp.where(self.held, -(free**2) / 2, free)


class OrderedCuts(NamedTuple):
    """Each learned cut lies above the one before it, and below the next that is fixed."""

    cuts: Cuts

    def __call__(self, free: Array) -> Array:
        return self._placed(free)[0]

    def inv(self, cuts: Array) -> Array:
        """The free numbers that give these cuts."""
        low, high = (
            jnp.pad(cuts[:, :-1], [(0, 0), (1, 0)], constant_values=-jnp.inf),
            self._ceilings,
        )
        has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
        options = logit((cuts - low) / (high - low)), jnp.log(cuts - low), jnp.log(high - cuts)
        return jnp.where(
            self.cuts.learned, jnp.select([has_low & has_high, has_low, has_high], options, cuts), 0
        )

    def log_abs_det_jacobian(self, free: Array, cuts: Array) -> Array:
        """Each free number's term of the log density."""
        return self._placed(free)[1]

    @property
    def _ceilings(self) -> Array:
        """For each cut, the next fixed one, or infinity."""
        first, learned, number, _ = self.cuts
        is_fixed = ~jnp.asarray(learned) & (jnp.arange(first.shape[1]) < number[:, None])
        return lax.cummin(jnp.where(is_fixed, first, jnp.inf), 1, reverse=True)

    def _placed(self, free: Array) -> tuple[Array, Array]:
        """The cuts, placed from the lowest up, and their terms of the log Jacobian."""

        def place(low: Array, column: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
            u, first, learned, high = column
            has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
            low, high = jnp.where(has_low, low, 0), jnp.where(has_high, high, 0)
            cases = [~learned, has_low & has_high, has_low, has_high]
            width = jnp.where(learned & has_low & has_high, high - low, 1)
            inside = low + width * jax.nn.sigmoid(u)
            slope = jnp.log(width) + jax.nn.log_sigmoid(u) + jax.nn.log_sigmoid(-u)
            cut = jnp.select(cases, [first, inside, low + jnp.exp(u), high - jnp.exp(u)], u)
            return cut.astype(u.dtype), (cut, jnp.select(cases, [-(u**2) / 2, slope, u, u], 0))

        columns = free, self.cuts.first, self.cuts.learned, self._ceilings
        start = jnp.full(len(free), -jnp.inf, free.dtype)
        cuts, terms = lax.scan(place, start, tuple(jnp.transpose(a) for a in columns))[1]
        return cuts.T, terms.T
