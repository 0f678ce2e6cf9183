"""A hyperparameter, fixed or learned under any prior."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.numerics.slice import slice_step
from ibpzoo.inference.numerics.splitmix import Key

WIDTH = 6.0
"""The slice's width, in log units. Too wide costs only the logarithm of the excess."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Hyperprior:
    """A distribution whose arguments come in the same order in every process.

    NumPyro's own order follows the hashes of their names. Each process would then compile a
    different program, and none would find it in the cache.
    """

    arguments: tuple[Any, ...]
    places: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    """For each of the distribution's leaves, which of the arguments it is."""
    tree: Any = dataclasses.field(metadata={"static": True})
    """The distribution's pytree structure."""

    @property
    def distribution(self) -> Any:
        """The NumPyro distribution, rebuilt from its arguments."""
        return self.tree.unflatten([self.arguments[place] for place in self.places])


class Hyper(NamedTuple):
    """How a positive hyperparameter is set. Exactly one of ``fixed`` and ``prior`` is given.

    Kernels work in standardised units. A value times ``unit`` is in the user's units, as
    ``fixed`` and ``prior`` are, and ``unit`` has the value's shape.
    """

    fixed: Any
    prior: Hyperprior | None
    unit: Any

    def log_prior(self, value: Array) -> Array:
        """The log prior density of each element of ``value``, or 0 if the hyperparameter is fixed.

        ``value`` is in the kernels' units, and the density is in the user's.
        """
        if self.prior is None:
            return jnp.zeros_like(value)
        value = value * self.unit
        prior = self.prior.distribution
        return jnp.where(prior.support(value), prior.log_prob(value), -jnp.inf)

    def permitted(self, value: Array) -> Array:
        """The fixed value, or a value near the given one that is inside the prior's support."""
        if self.prior is None:
            return jnp.asarray(self.fixed / self.unit, jnp.float32)
        support = self.prior.distribution.support
        low = jnp.maximum(getattr(support, "lower_bound", 0.0), 0) / self.unit
        high = getattr(support, "upper_bound", jnp.inf) / self.unit
        margin = 1e-5 * jnp.where(jnp.isinf(high), low, high)
        return jnp.clip(value, low + 1e-5 * low, high - margin).astype(jnp.float32)

    def draw(
        self,
        key: Key,
        value: Array,
        log_ratio: Callable[[Array], Array],
        move: Callable[[Array, Array], tuple[Array, Array]] | None = None,
    ) -> Array:
        """Redraw a learned hyperparameter by a slice step. A fixed one is returned as it is.

        ``log_ratio(step)`` is how a step from ``value`` changes the rest of the log density.

        ``move(value, step)`` gives the new value and the change in the log Jacobian. By
        default a step multiplies the value by its exponential.
        """
        if self.prior is None:
            return value
        move = move or scale
        here = self.log_prior(value)

        def change(step: Array) -> Array:
            moved, jacobian = move(value, step)
            return self.log_prior(moved) - here + jacobian + log_ratio(step)

        half = jnp.full(value.shape, WIDTH / 2, jnp.float32)
        step = slice_step(key, change, -half, half, slide=True)
        return jnp.where(step == 0, value, move(value, step)[0])


def scale(value: Array, step: Array) -> tuple[Array, Array]:
    """Multiply ``value`` by exp(``step``). Returns that, and the change in the log Jacobian."""
    return value * jnp.exp(step), step
