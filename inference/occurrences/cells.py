"""The data under an occurrence or in a block, and what the likelihood makes of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.interfaces.likelihood import Pairs, Params
from ibpzoo.inference.interfaces.problem import Problem

if TYPE_CHECKING:
    from jaxtyping import Float, Int


class Cells(NamedTuple):
    """Some values of the data."""

    x: Float[Array, "groups cells"]
    weights: Float[Array, "groups cells"]
    """0 where a value is missing or over the edge. Otherwise 1, but for tails or tempering."""

    @classmethod
    def at(cls, problem: Problem, rows: Array, cells: Int[Array, "groups cells"]) -> Cells:
        """Those of one row for each group."""
        data = problem.data
        weights = ((cells < data.pixels) & data.row_mask[rows, None]).astype(jnp.float32)
        for own in data.observed, data.weights:
            weights = weights if own is None else weights * under(own, rows, cells)
        x = under(data.x, rows, cells)
        return cls(x, weights / _temperature(problem))

    @classmethod
    def whole(cls, problem: Problem) -> Cells:
        """Every row's."""
        data = problem.data
        weights = jnp.broadcast_to(data.row_mask[:, None], data.x.shape).astype(jnp.float32)
        for own in data.observed, data.weights:
            weights = weights if own is None else weights * own
        return cls(data.x, weights / _temperature(problem))

    def gains(self, problem: Problem, params: Params, activation: Array) -> Pairs:
        """The likelihood's, with a value for every cell."""
        gains = problem.likelihood.gains(params, self.x, activation)
        return tuple(jnp.where(self.weights > 0, gain * self.weights, 0) for gain in gains)

    def change(
        self, problem: Problem, params: Params, activation: Array, step: Array, share: Any = 1.0
    ) -> Float[Array, " groups"]:
        """What the log-likelihood gains by a step in the activation. A cell counts ``share``."""
        likelihood = problem.likelihood
        if is_quadratic(problem):  # the pairs hold for any step, and under weights too
            pairs = likelihood.gains(params, self.x, activation), likelihood.basis(step)
            each = sum(gain * value for gain, value in zip(*pairs, strict=True))
        else:
            old, new = (
                likelihood.distribution(params, own).log_prob(self.x)
                for own in (activation, activation + step)
            )
            each = jnp.where((self.weights > 0) & (step != 0), new - old, 0)
        return inner(cast(Array, each), self.weights * share)


def is_quadratic(problem: Problem) -> bool:
    """Whether its likelihood is a ``QuadraticLikelihood``."""
    return hasattr(problem.likelihood, "precisions")


def inner(a: Array, b: Array) -> Float[Array, " groups"]:
    """Σ a·b in each group."""
    return (a * b).sum(1, dtype=jnp.float32)


def under(images: Array, rows: Array, cells: Array) -> Array:
    """Some cells of one of these images for each group. One over the edge gives any value."""
    return images.at[rows[:, None], cells].get(mode="clip")


def _temperature(problem: Problem) -> Any:
    return 1.0 if problem.data.temperature is None else problem.data.temperature
