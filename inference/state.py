"""The values that kernels pass around."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from .chains import each_chain
from .hyper import Hyper
from .identity import Identity
from .parts import Likelihood, Params, Placement
from .preferences import Preferences
from .programs import compiled
from .rows import Data, Tile, count

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Problem(NamedTuple):
    """A model and its data. It is an argument, so that other values compile nothing new."""

    data: Data
    likelihood: Likelihood
    placement: Placement
    alpha: Hyper
    preferences: Preferences | None = None
    """A supervised model's factor on Z."""

    @property
    def keeps_r(self) -> bool:
        """Whether each row has transformations of its own. If not, one r stands for all rows."""
        return not isinstance(self.placement, Identity)


class State(NamedTuple):
    """One chain's variables.

    Columns are in no order: the sticks' density is symmetric, so they are sorted only for a
    reported draw, or inside a larger model. A state built from sorted sites must be shuffled before
    each sweep, or the order of the scan would depend on the sticks and bias it.

    Rows and pixels include the data's padding, where ``z`` is false and features are 0.
    """

    alpha: Array
    log_sticks: Float[Array, " columns"]
    features: Float[Array, "columns feature"]
    offset: Float[Array, " pixels"]
    z: Bool[Array, "columns rows"]
    r: Int[Array, "columns #rows"]
    params: Params
    statistics: Array
    """The likelihood's statistics, as of the last scan of the columns."""
    types: Int[Array, " columns"]
    """All 0 unless the model has types."""
    weights: Float[Array, " bits"] | None = None
    """A supervised model's weight for each base bit, and then for each column."""

    @property
    def size(self) -> int:
        """The truncation: how many columns there are."""
        return self.log_sticks.shape[-1]

    @property
    def counts(self) -> Float[Array, " columns"]:
        """How many rows have each feature (the papers' m)."""
        return count(self.z)

    def reordered(self, order: Array) -> State:
        """The columns in another order, each with all that is its own."""
        names = "log_sticks", "features", "z", "r", "types"
        state = self._replace(**{name: getattr(self, name)[order] for name in names})
        if self.weights is None:
            return state
        own = self.weights[-self.size :][order]
        return state._replace(weights=self.weights.at[-self.size :].set(own))


class Plan(NamedTuple):
    """What one scan of the columns does. A kernel may visit more columns than it lists."""

    order: Int[Array, " columns"]
    length: Array
    """How many entries of ``order`` to visit."""
    assign: Array | bool = True
    """Whether to redraw who has each feature. The same in every chain."""
    refit: Array | bool = True
    """Whether to redraw the features and the offset. The same in every chain."""
    greedy: bool = False
    """Take each conditional's mode, as the search does, in place of a draw."""
    hold: bool = False
    """Keep Z, and so redraw only the types and the transformations. Not every scan heeds it."""


def empty_state(problem: Problem, size: int) -> State:
    """A state in which no row has any feature."""
    data, likelihood = problem.data, problem.likelihood
    features = jnp.zeros((size, problem.placement.feature_size), jnp.float32)
    statistics = data.sum(
        lambda tile: likelihood.statistics(tile.x, tile.seen, jnp.zeros_like(tile.x), size)
    )
    index = jnp.int8 if problem.placement.n_transforms <= 127 else jnp.int32
    return State(
        alpha=problem.alpha.permitted(jnp.float32(1)),
        log_sticks=jnp.full(size, -jnp.log(data.n + 1.0), jnp.float32),
        features=features,
        offset=jnp.zeros(data.pixels, jnp.float32),
        z=jnp.zeros((size, data.padded), bool),
        r=jnp.zeros((size, data.padded if problem.keeps_r else 1), index),
        params=likelihood.estimate(statistics, features, jnp.zeros(size, bool)),
        statistics=statistics,
        types=jnp.zeros(size, jnp.int32),
    )


@compiled("size")
def resized(problem: Problem, states: State, size: int) -> State:
    """Every chain's state with ``size`` columns, and values that an exact sweep can start from."""
    n, likelihood = jnp.float32(problem.data.n), problem.likelihood

    def one_chain(state: State) -> State:
        room = [(0, size - state.size), (0, 0)]
        features, z, r = (jnp.pad(a, room) for a in (state.features, state.z, state.r))
        types, chances = jnp.pad(state.types, room[0]), problem.placement.chances
        # The search leaves any r, even an impossible one, where a row lacks the feature.
        kind, half = types[:, None], jnp.float32(0.5)
        possible = chances.log_prob(kind, r) > -jnp.inf
        z, r = z & possible, jnp.where(possible, r, chances.draw(kind, half, half).astype(r.dtype))
        state = state._replace(features=features, z=z, r=r, types=types)
        used = state.counts > 0
        alpha = problem.alpha.permitted((used.sum() + 1) / (jnp.log(n) + 1))
        below = -jnp.log(n + 1) - jnp.cumsum(~used) / alpha

        def statistics(tile: Tile) -> Array:
            painted = problem.placement.paint(features, tile.of(z), tile.of(r))
            return likelihood.statistics(tile.x, tile.seen, state.offset + painted, size)

        return state._replace(
            alpha=alpha,
            log_sticks=jnp.where(used, jnp.log(state.counts / (n + 1)).clip(max=-1e-7), below),
            params=likelihood.permitted(state.params),
            statistics=problem.data.sum(statistics),
        )

    return each_chain(one_chain, states)
