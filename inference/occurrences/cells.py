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
    """Groups of cells of the data, with their weights in the log-likelihood.

    A group is the cells of one block, under one occurrence, or of a whole row.
    """

    x: Float[Array, "groups cells"]
    weights: Float[Array, "groups cells"]
    """0 where a value is missing or over the edge. Otherwise 1, but for tails or tempering."""

    @classmethod
    def at(cls, problem: Problem, rows: Array, cells: Int[Array, "groups cells"]) -> Cells:
        """Gather a group of cells from each of some rows of the data, with their weights.

        Args:
            rows: (groups,), the row that each group comes from.
            cells: each group's indices in its flat row. One past the end of the row gets weight 0.
        """
        data = problem.data
        weights = ((cells < data.pixels) & data.row_mask[rows, None]).astype(jnp.float32)
        for factor in data.observed, data.weights:
            weights = weights if factor is None else weights * under(factor, rows, cells)
        x = under(data.x, rows, cells)
        return cls(x, weights / _temperature(problem))

    @classmethod
    def whole(cls, problem: Problem) -> Cells:
        """All the cells of the data with their weights, as one group for each row."""
        data = problem.data
        weights = jnp.broadcast_to(data.row_mask[:, None], data.x.shape).astype(jnp.float32)
        for factor in data.observed, data.weights:
            weights = weights if factor is None else weights * factor
        return cls(data.x, weights / _temperature(problem))

    def gains(self, problem: Problem, params: Params, activation: Array) -> Pairs:
        """The likelihood's gains g at an activation, times the weights: (groups, cells) each.

        Adding y to a cell's activation changes the log-likelihood by Σ g·φ(y).
        """
        gains = problem.likelihood.gains(params, self.x, activation)
        return tuple(jnp.where(self.weights > 0, gain * self.weights, 0) for gain in gains)

    def change(
        self, problem: Problem, params: Params, activation: Array, step: Array, share: Any = 1.0
    ) -> Float[Array, " groups"]:
        """The change in each group's log-likelihood when ``step`` is added to ``activation``.

        Both are (groups, cells). ``share`` multiplies each cell's weight, so that a cell that is in
        several groups can count once in all.
        """
        likelihood = problem.likelihood
        if is_quadratic(problem):  # the pairs hold for any step, and under weights too
            pairs = likelihood.gains(params, self.x, activation), likelihood.basis(step)
            by_cell = sum(gain * value for gain, value in zip(*pairs, strict=True))
        else:
            old, new = (
                likelihood.distribution(params, level).log_prob(self.x)
                for level in (activation, activation + step)
            )
            by_cell = jnp.where((self.weights > 0) & (step != 0), new - old, 0)
        return inner(cast(Array, by_cell), self.weights * share)


def is_quadratic(problem: Problem) -> bool:
    """Whether the problem's likelihood is a ``QuadraticLikelihood``, that is, Gaussian noise."""
    return hasattr(problem.likelihood, "precisions")


def inner(a: Array, b: Array) -> Float[Array, " groups"]:
    """The inner product of two (groups, cells) arrays in each group, summed in float32."""
    return (a * b).sum(1, dtype=jnp.float32)


def under(images: Array, rows: Array, cells: Array) -> Array:
    """(groups, cells): the values of flat ``images`` at some cells of one row for each group.

    Args:
        images: (rows, cells of a row).
        rows: (groups,), the row that each group reads.
        cells: (groups, cells), the indices to read. One over the edge gives an arbitrary value.
    """
    return images.at[rows[:, None], cells].get(mode="clip")


def _temperature(problem: Problem) -> Any:
    """What the problem's log-likelihood is divided by, which is 1 if it is not tempered."""
    return 1.0 if problem.data.temperature is None else problem.data.temperature
