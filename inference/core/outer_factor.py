"""A larger model's factor on Z, of which nothing is assumed but that it can be evaluated.

We guess which of its terms belong to a row, and which of its values to a feature. The guesses only
shape proposals, so a wrong one costs speed and not exactness.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.numerics.chains import choose, max_over_chains
from ibpzoo.inference.numerics.randomness import uniform
from ibpzoo.inference.numerics.splitmix import Key

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Terms(NamedTuple):
    """The factor's logarithm, not yet added up: float32 would lose a change in the total."""

    by_row: Float[Array, " rows"]
    """What seems to depend on each row's own z alone."""
    rest: tuple[Array, ...]
    """All the factor's other terms."""


class OuterFactor(NamedTuple):
    """A larger model's factor on Z, as functions that the inner model's sweep can call.

    It sees the features sorted by stick, and ``values``: the larger model's own variables.
    """

    terms: Callable[[Bool[Array, "features rows"], Any], Terms]
    """Takes Z and the values, and gives the terms of the factor's logarithm."""
    reordered: Callable[[Any, Array], Any]
    """The values, with any that belong to a feature following it to this order."""
    coupled: bool
    """Whether ``rest`` depends on Z. Like ``by_row``, it affects only how fast the chains mix."""


def log_ratio(old: Terms, new: Terms, tilt: Array | float = 0.0) -> Array:
    """The change in the outer factor's logarithm from ``old`` to ``new``, less each row's tilt.

    ``tilt`` is the part of each row's change that the proposal has already allowed for.
    """
    rows, *rest = jax.tree.leaves(
        jax.tree.map(lambda before, after: jnp.where(before == after, 0, after - before), old, new)
    )
    return sum((change.sum() for change in rest), (rows - tilt).sum())


def tilt_of(terms: Callable[[Array], Terms], z: Array, k: Array) -> Float[Array, " rows"]:
    """What each row's own term of the outer factor gains if the row has feature k.

    ``terms`` maps Z to the factor's log terms. The result does not depend on which rows have the
    feature in ``z``.
    """
    on, off = (terms(z.at[k].set(everyone)).by_row for everyone in (True, False))
    return jnp.nan_to_num((on - off).astype(jnp.float32), posinf=1e30, neginf=-1e30)


def vet(
    key: Key,
    terms: Callable[[Array], Terms],
    coupled: bool | Array,
    z: Array,
    current: Terms,
    k: Array,
    offered: Array,
    tilt: Array,
) -> tuple[Array, Terms, Array]:
    """Test a proposed column of Z against the outer factor.

    It is a Metropolis-Hastings test of rows that were drawn independently under a tilt. If the tilt
    is all that the factor does, every offer passes, and this is Gibbs sampling. Rows that it
    couples are tested one at a time, as together they would hardly ever pass.

    Args:
        terms: maps Z to the factor's log terms.
        coupled: whether the factor ties rows together.
        z: (features, rows), the current Z.
        current: the terms at that Z.
        k: the feature's index.
        offered: (rows,), which rows would have the feature.
        tilt: (rows,), what was added to each row's log odds in drawing ``offered``.

    Returns:
        The column and the terms that result, and the last test's log odds.
    """
    changed = offered != z[k]
    turns = jnp.where(coupled, jnp.cumsum(changed) - 1, 0)
    levels = jnp.log(uniform(key, (1,) if coupled is False else changed.shape))

    def test(turn: Array | int, carry: tuple[Array, Terms, Array]) -> tuple[Array, Terms, Array]:
        column, old, _ = carry
        rows = changed & (turns == turn)
        trial = column ^ rows
        new = terms(z.at[k].set(trial))
        odds = log_ratio(old, new, rows * jnp.where(trial, tilt, -tilt))
        return *choose(odds > levels[turn], (trial, new), (column, old)), odds.astype(jnp.float32)

    start = z[k], current, jnp.float32(0)
    if coupled is False:
        return test(0, start)
    tests = jnp.where(coupled, changed.sum(), changed.any())
    return lax.fori_loop(0, max_over_chains(tests), test, start)
