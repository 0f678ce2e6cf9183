"""The data under an occurrence or in a block, and what the likelihood makes of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.interfaces.parts import Pairs, Params
from ibpzoo.inference.interfaces.state import Problem
from ibpzoo.inference.occurrences.lists import places_of

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class Cells(NamedTuple):
    """Some values of the data."""

    x: Float[Array, "groups pixels channels"]
    weights: Float[Array, "groups pixels channels"]
    """0 where a value is missing or over the edge. Otherwise that of heavy tails, or 1 over the temperature."""

    @classmethod
    def at(cls, problem: Problem, rows: Array, pixels: Int[Array, "groups pixels"]) -> Cells:
        """Those of one row for each group."""
        data, places = problem.data, places_of(problem)
        real = (pixels < places.pixels) & data.row_mask[rows, None]
        x = under(data.x.reshape(data.padded, places.pixels, -1), rows, pixels)
        weights = jnp.broadcast_to(real[..., None], x.shape).astype(jnp.float32)
        for own in data.observed, data.weights:
            if own is not None:
                weights *= under(own.reshape(data.padded, places.pixels, -1), rows, pixels)
        return cls(x, weights / _temperature(problem))

    @classmethod
    def whole(cls, problem: Problem) -> Cells:
        """Every row's."""
        data, places = problem.data, places_of(problem)
        weights = jnp.broadcast_to(data.row_mask[:, None], data.x.shape).astype(jnp.float32)
        for own in data.observed, data.weights:
            weights = weights if own is None else weights * own
        weights /= _temperature(problem)
        return cls(*(a.reshape(data.padded, places.pixels, -1) for a in (data.x, weights)))

    def gains(self, problem: Problem, params: Params, activation: Array) -> Pairs:
        """The likelihood's, with a value for every cell."""
        gains = problem.likelihood.gains(params, self.x, activation)
        return tuple(jnp.where(self.weights > 0, gain * self.weights, 0) for gain in gains)

    def change(
        self, problem: Problem, params: Params, activation: Array, step: Array, share: Any = 1.0
    ) -> Float[Array, " groups"]:
        """What the log-likelihood gains by any step in the activation. Each cell counts ``share``."""
        likelihood = problem.likelihood
        if hasattr(likelihood, "precisions"):  # the pairs hold for any step, and under weights too
            pairs = likelihood.gains(params, self.x, activation), likelihood.basis(step)
            each = sum(gain * value for gain, value in zip(*pairs, strict=True))
        else:
            old, new = (
                likelihood.distribution(params, own).log_prob(self.x)
                for own in (activation, activation + step)
            )
            each = jnp.where((self.weights > 0) & (step != 0), new - old, 0)
        # As a product, since jaxlib 0.10.2 gets some sums of such differences wrong.
        return jnp.einsum("gpc,gpc->g", each, self.weights * share).astype(jnp.float32)


def under(images: Array, rows: Array, pixels: Array) -> Array:
    """Some pixels of one of these images for each group. One over the edge gives any value."""
    return images.at[rows[:, None], pixels].get(mode="clip")


def _temperature(problem: Problem) -> Any:
    return 1.0 if problem.temperature is None else problem.temperature
