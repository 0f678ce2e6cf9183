"""Work whose cost follows how many items are selected, although every shape is static."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.numerics.chains import max_over_chains

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

T = TypeVar("T")

_RUN = 32
"""How many items' flags are packed into one 32-bit word, to be counted together."""


def in_batches(
    selected: Bool[Array, " items"], size: int, step: Callable[[Array, T], T], carry: T
) -> T:
    """Pass ``carry`` through ``step(indices, carry)``, for ``size`` selected items at a time.

    The indices that fill up the last batch are out of range, so a scatter drops them.
    """
    items = len(selected)
    ranks = _running_count(selected)
    places = jnp.where(selected, ranks - 1, items + size)
    numbers = jnp.full(items + size, items, jnp.int32)
    numbers = numbers.at[places].set(jnp.arange(items, dtype=jnp.int32), mode="drop")
    return lax.fori_loop(
        0,
        max_over_chains(-(-ranks[-1] // size)),
        lambda i, value: step(lax.dynamic_slice_in_dim(numbers, i * size, size), value),
        carry,
    )


def _running_count(selected: Bool[Array, " items"]) -> Int[Array, " items"]:
    """How many items are selected up to and including each one.

    It is ``cumsum``, from the bits of short runs, which is several times as fast on a CPU.
    """
    runs = jnp.pad(selected, (0, -len(selected) % _RUN)).reshape(-1, _RUN)
    place = jnp.arange(_RUN, dtype=jnp.uint32)
    bits = (runs.astype(jnp.uint32) << place).sum(1, dtype=jnp.uint32)
    within = lax.population_count(bits[:, None] << (_RUN - 1 - place)).astype(jnp.int32)
    totals = lax.population_count(bits).astype(jnp.int32)
    return ((jnp.cumsum(totals) - totals)[:, None] + within).ravel()[: len(selected)]
