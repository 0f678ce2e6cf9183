"""The birth or death of a whole bit under triplets, which lets a chain change its code's length.

A Gibbs step changes one row's bit, and no row can leave its class's code alone. So this is a
Metropolis–Hastings move between an unused column of Z and a used one. Given the floor below the
sticks, each log stick is uniform above it. The bit keeps its weight. Each model says what the rest
of a column is worth, in ``probit_births.py`` and ``gaussian_births.py``.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.sticks import draw_floor
from ibpzoo.inference.numerics.chains import choose
from ibpzoo.inference.numerics.randomness import fold_in, pick, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import all_rows, device
from ibpzoo.inference.supervised.preferences import Preferences

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


class Jump(NamedTuple):
    """One attempt at a birth or a death.

    Attributes:
        k: the column of Z.
        is_birth: whether it is unused now, and not used.
        floor: the log of the next stick below the smallest.
    """

    k: Array
    is_birth: Array
    floor: Array


class Pair(NamedTuple):
    """A state with a bit in use, and the same state without. One of them is the present one.

    Attributes:
        log_odds: how much more the first weighs than the second, without the triplets. A weight is
            the density of a state, over that of proposing its column.
    """

    with_bit: State
    without: State
    log_odds: Array


class Splits(NamedTuple):
    """A distribution over columns of Z. Each group of rows takes a side, and its rows follow it.

    Attributes:
        groups: each row's group, over all devices.
        share: the chance that a group takes the side 1.
        chances: that each row has the bit, if its group's side is 0 and if it is 1.
    """

    groups: Array
    share: Array
    chances: Float[Array, "2 rows"]

    @classmethod
    def of_classes(cls, key: Key, problem: Problem) -> Splits:
        """Splits that keep each class together, but for about one row. The share is drawn."""
        groups = problem.parts_of(Preferences)[0].groups
        slip = 1 / (problem.data.n + 2)
        chances = jnp.where(groups >= 0, jnp.stack([slip, 1 - slip])[:, None], 0.5)
        share = (groups.max() + 2.0) ** -uniform(key) / 2
        real = all_rows(problem.data.row_mask)
        return cls(groups.clip(0), share.astype(jnp.float32), (real * chances).astype(jnp.float32))

    def draw(self, key: Key) -> Bool[Array, " rows"]:
        """Draw a column."""
        by_group, by_row = uniform(key, self.chances.shape)
        return by_row < jnp.where(by_group[self.groups] < self.share, *self.chances[::-1])

    def log_prob(self, z: Bool[Array, " rows"]) -> Array:
        """The log probability of drawing the column z."""
        by_row = jnp.log(jnp.where(z, self.chances, 1 - self.chances))
        off, on = jnp.zeros_like(by_row).at[:, self.groups].add(by_row)
        return jnp.logaddexp(jnp.log1p(-self.share) + off, jnp.log(self.share) + on).sum()


def birth_or_death(
    key: Key,
    problem: Problem,
    state: State,
    splits_for: Callable[[Key, Jump], Splits],
    pair_for: Callable[[Key, Jump, State, State], Pair],
) -> tuple[State, Array]:
    """Propose to bring an unused bit into use, or to drop a used one.

    Args:
        splits_for: gives the distribution of a new column, without looking at column k.
        pair_for: takes the state with the column's rows and without them. It proposes the stick and
            the parameters of whichever is new.

    Returns:
        The new state, and whether the proposal was accepted.
    """
    floor_key, splits_key, column_key, pair_key = split(key, 4)
    u = uniform(fold_in(key, 4), (3,))
    is_birth = u[0] < 0.5
    used = state.counts > 0
    candidates = used != is_birth
    k = pick(u[1], candidates + jnp.float32(1e-30))
    jump = Jump(k, is_birth, draw_floor(floor_key, state))
    splits = splits_for(splits_key, jump)
    column = jnp.where(is_birth, splits.draw(column_key), all_rows(state.z[k]))
    rows = state.z.shape[1]
    own_rows = lax.dynamic_slice_in_dim(column, device() * rows, rows)
    both = (state._replace(z=state.z.at[k].set(z)) for z in (own_rows, False))
    with_bit, without, log_odds = pair_for(pair_key, jump, *both)

    preferences = problem.parts_of(Preferences)[0]
    log_odds += preferences.log_prob(problem, with_bit) - preferences.log_prob(problem, without)
    others = (used.sum() - used[k]).astype(jnp.float32)
    log_odds += jnp.log(state.size - others) - jnp.log(others + 1) - splits.log_prob(column)
    log_ratio = jnp.where(is_birth, log_odds, -log_odds)
    accepted = candidates[k] & column.any() & (jnp.log(u[2]) < log_ratio)
    return choose(accepted, choose(is_birth, with_bit, without), state), accepted


def with_stick(state: State, k: Array, log_stick: Array) -> State:
    """The state with another stick for bit k."""
    return state._replace(log_sticks=state.log_sticks.at[k].set(log_stick.astype(jnp.float32)))
