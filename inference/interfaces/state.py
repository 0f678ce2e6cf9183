"""The values that kernels pass around."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Data, Tile, count
from ibpzoo.inference.interfaces.amplitudes import Amplitudes
from ibpzoo.inference.interfaces.link import Latent, Link
from ibpzoo.inference.interfaces.parts import Likelihood, Params, Placement
from ibpzoo.inference.interfaces.tails import WILD, Tails, tails_of
from ibpzoo.inference.numerics.chains import each_chain
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.runtime.programs import compiled

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


class Prior(Protocol):
    """A prior over Z, as a pytree: ``sticks.StickPrior`` or ``probit.ProbitPrior``."""

    @property
    def alpha(self) -> Hyper:
        """How α is set."""

    def log_prob(self, problem: Problem, state: State) -> Array:
        """The log density of Z, the transformations, and the variables of this prior."""


@runtime_checkable
class ListPrior(Prior, Protocol):
    """That of a model whose rows hold lists of occurrences. It knows how a state holds them."""

    def empty(self, problem: Problem, size: int) -> State:
        """As ``empty_state``."""

    def settled(self, problem: Problem, state: State, size: int) -> State:
        """As ``settled``."""

    def activation(self, problem: Problem, state: State, tile: Tile) -> Array:
        """As ``activation_in``."""

    def usage(self, problem: Problem, state: State) -> Array:
        """For the search: the log prior of each feature's occurrences, at the best rates."""

    def as_sites(self, problem: Problem, state: State) -> State:
        """The state with its lists laid out by feature, as the model's sites are."""


class Factor(Protocol):
    """A further term of the density that depends on Z, as a pytree. Supervision is one."""

    def log_prob(self, state: State) -> Array:
        """Its logarithm, with the prior of any variables of its own."""


class Problem(NamedTuple):
    """The data and the four parts of a model, in the form that the kernels take.

    It is an argument of every compiled program, so other values compile nothing new.
    """

    data: Data
    likelihood: Likelihood
    placement: Placement
    prior: Prior
    factors: tuple[Factor, ...] = ()
    amplitudes: Amplitudes | None = None
    link: Link | None = None
    """If there is one it holds the cells, and ``data`` holds a first guess at the latent values."""
    temperature: Array | None = None
    """One chain's, so only a ``completed`` problem has any."""

    def completed(self, state: State) -> Problem:
        """The problem that a chain's latent values and cell weights make, if it has any."""
        data = self.data
        if state.latent is not None:
            data = dataclasses.replace(data, x=state.latent.T, sums=None)
        if state.cell_weights is not None:
            data = dataclasses.replace(data, weights=state.cell_weights)
        return self._replace(data=data, temperature=state.temperature)

    @property
    def tails(self) -> Tails | None:
        """The likelihood's heavy tails, if it has any."""
        return tails_of(self.likelihood)

    @property
    def lists(self) -> ListPrior | None:
        """The prior, if rows hold lists of occurrences."""
        return self.prior if isinstance(self.prior, ListPrior) else None

    @property
    def keeps_r(self) -> bool:
        """Whether each row has transformations of its own. If not, one r stands for all rows."""
        return self.placement.by_row


class State(NamedTuple):
    """One chain's variables.

    Features are in no order: the sticks' density is symmetric, so they are sorted only for a
    reported draw, or inside a larger model. A state built from sorted sites must be shuffled before
    each sweep, or the order of the scan would depend on the sticks and bias it.

    Rows and pixels include the data's padding, where ``z`` is false and features are 0.
    """

    alpha: Array
    log_sticks: Float[Array, " features"]
    features: Float[Array, "features values"]
    offset: Float[Array, " pixels"]
    z: Bool[Array, "features rows"]
    r: Int[Array, "features #rows"]
    params: Params
    statistics: Array
    """The likelihood's statistics, as of the last scan of the features."""
    types: Int[Array, " features"]
    """All 0 unless the model has types."""
    weights: Float[Array, " bits"] | None = None
    """A supervised model's weight for each base bit, and then for each feature."""
    amplitudes: Float[Array, "features rows"] | None = None
    """Where a row lacks the feature, its amplitude follows the prior."""
    latent: Float[Array, "pixels rows"] | None = None
    cuts: Float[Array, "pixels cuts"] | None = None
    cell_weights: Float[Array, "rows pixels"] | None = None
    """Those of heavy tails. Each sweep draws them before it uses them, so no file holds them."""
    owners: Int[Array, "slots rows"] | None = None
    """With lists of occurrences, the feature in each slot, counted from 1, or 0 for none. Then
    ``r`` and the amplitudes are by slot too, and ``z`` says which features occur at all."""
    totals: Float[Array, "features poses"] | None = None
    """How many occurrences there are, in the rows of all devices."""
    rate: Array | None = None
    """With repeats, the odds of an occurrence at one place under a stick of 1."""
    spreads: Float[Array, " features"] | None = None
    """Those of the occurrences' amplitudes."""
    temperature: Array | None = None
    """With lists, what the log-likelihood is divided by. The search sets it, and no sweep does."""
    depths: Float[Array, "slots rows"] | None = None
    """Those of the occurrences of opaque features."""

    @property
    def size(self) -> int:
        """The truncation: how many features there are."""
        return self.log_sticks.shape[-1]

    @property
    def counts(self) -> Float[Array, " features"]:
        """How many rows have each feature (the papers' m)."""
        return count(self.z)

    def row_axes(self, problem: Problem) -> dict[str, int]:
        """The axis of each field that has one for the rows, along which devices share it."""
        last = "z", "amplitudes", "latent", "owners", "depths", *["r"] * problem.keeps_r
        return dict.fromkeys(last, -1) | {"cell_weights": -2}

    @property
    def loads(self) -> Float[Array, "features rows"]:
        """Z times any amplitudes, or times their mean over a row's occurrences."""
        if self.owners is not None and self.amplitudes is not None:
            blank = jnp.zeros((self.size + 1, self.z.shape[1]), jnp.float32)
            sums = blank.at[self.owners, jnp.arange(self.z.shape[1])]
            return (sums.add(self.amplitudes) / sums.add(1).clip(1))[1:]
        return self.z.astype(jnp.float32) * (1 if self.amplitudes is None else self.amplitudes)

    def latent_in(self, tile: Tile, tails: Tails | None = None) -> Latent:
        """What the features say of a tile's latent values, given any weights that it has.

        With ``tails``, those are summed out.
        """
        mean = self.offset[:, None] + self.features.T @ tile.of(self.loads)
        return Latent.of(mean, self.params, self.cuts, tile.weights, tails)

    def reordered(self, order: Array) -> State:
        """The features in another order, each with all that is its own."""
        names: tuple[str, ...] = "log_sticks", "features", "z", "r", "types"
        names += ("amplitudes",) * (self.amplitudes is not None)
        state = self._replace(**{name: getattr(self, name)[order] for name in names})
        if self.weights is None:
            return state
        own = self.weights[-self.size :][order]
        return state._replace(weights=self.weights.at[-self.size :].set(own))


class Plan(NamedTuple):
    """What one scan of the features does. A kernel may visit more than it lists."""

    order: Int[Array, " features"]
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
    if problem.lists:
        return problem.lists.empty(problem, size)
    data, likelihood = problem.data, problem.likelihood
    features = jnp.zeros((size, problem.placement.feature_size), jnp.float32)
    offset, link = jnp.zeros(data.pixels, jnp.float32), problem.link
    if link and likelihood.has_offset:
        limit = WILD if problem.tails else None
        offset = data.sum(lambda tile: tile.x.clip(limit and -limit, limit).sum(0)) / data.n
    z = jnp.zeros((size, data.padded), bool)
    statistics = _statistics(problem, z, features, lambda t: jnp.broadcast_to(offset, t.x.shape))
    index = jnp.int8 if problem.placement.n_transforms <= 127 else jnp.int32
    return State(
        alpha=problem.prior.alpha.permitted(jnp.float32(1)),
        log_sticks=jnp.full(size, -jnp.log(data.n + 1.0), jnp.float32),
        features=features,
        offset=offset,
        z=z,
        r=jnp.zeros((size, data.padded if problem.keeps_r else 1), index),
        params=likelihood.estimate(statistics, features, jnp.zeros(size, bool)),
        statistics=statistics,
        types=jnp.zeros(size, jnp.int32),
        amplitudes=jnp.ones((size, data.padded), jnp.float32) if problem.amplitudes else None,
        latent=data.x.T if link else None,
        cuts=link.first_cuts if link else None,
        cell_weights=jnp.ones(data.x.shape, jnp.float32) if problem.tails else None,
    )


@compiled("size")
def resized(problem: Problem, states: State, size: int) -> State:
    """Every chain's state, as ``settled`` leaves it."""
    return each_chain(lambda state: settled(problem, state, size), states)


def settled(problem: Problem, state: State, size: int) -> State:
    """A state with ``size`` features, and with values that an exact sweep can start from."""
    if problem.lists:
        return problem.lists.settled(problem, state, size)
    n, likelihood = jnp.float32(problem.data.n), problem.likelihood
    room = [(0, size - state.size), (0, 0)]
    features, z, r = (jnp.pad(a, room) for a in (state.features, state.z, state.r))
    types, r_prior = jnp.pad(state.types, room[0]), problem.placement.r_prior
    # The search leaves any r, even an impossible one, where a row lacks the feature.
    kind, half = types[:, None], jnp.float32(0.5)
    possible = r_prior.log_prob(kind, r) > -jnp.inf
    z, r = z & possible, jnp.where(possible, r, r_prior.draw(kind, half, half).astype(r.dtype))
    state = state._replace(features=features, z=z, r=r, types=types)
    if state.amplitudes is not None:
        state = state._replace(amplitudes=jnp.pad(state.amplitudes, room))
    used = state.counts > 0
    alpha = problem.prior.alpha.permitted((used.sum() + 1) / (jnp.log(n) + 1))
    below = -jnp.log(n + 1) - jnp.cumsum(~used) / alpha
    return state._replace(
        alpha=alpha,
        log_sticks=jnp.where(used, jnp.log(state.counts / (n + 1)).clip(max=-1e-7), below),
        params=likelihood.permitted(state.params),
        statistics=statistics_of(problem.completed(state), state),
    )


def statistics_of(problem: Problem, state: State) -> Array:
    """The likelihood's statistics, from the rest of the state."""
    return _statistics(problem, state.z, state.features, lambda t: activation_in(problem, state, t))


def activation_in(problem: Problem, state: State, tile: Tile) -> Array:
    """That of a tile's rows."""
    if problem.lists:
        return problem.lists.activation(problem, state, tile)
    loads = tile.of(state.z)
    loads = loads if state.amplitudes is None else loads * tile.of(state.amplitudes)
    return state.offset + problem.placement.render(state.features, loads, tile.of(state.r))


def _statistics(
    problem: Problem, z: Array, features: Array, activation: Callable[[Tile], Array]
) -> Array:
    data, statistics = problem.data, problem.likelihood.statistics
    if data.ones is not None:
        return data.ones.statistics(z, features, jnp.float32(data.n) * data.width.of(data.pixels))
    return data.sum(lambda tile: statistics(tile.x, tile.observed, activation(tile), len(z)))
