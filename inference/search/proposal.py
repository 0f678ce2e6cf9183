"""What a proposal is, and the tools that proposals share."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ibpzoo.inference.data.rows import Tile
from ibpzoo.inference.interfaces.likelihood import LikelihoodTerms, Linked, Pairs
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Directions
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.gains import activation_of, gains_of
from ibpzoo.inference.numerics.randomness import uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import sum_over_devices

SAMPLE_CELLS = 2**17
"""A proposal is designed on a sample of about this many cells. It is judged on all of them."""


class Pass(NamedTuple):
    """What one greedy scan of the features changes, after a proposal.

    Attributes:
        assign: whether it chooses again which rows have each feature.
        refit: whether it refits the features' values and the offset.
    """

    assign: bool
    refit: bool


REFIT = Pass(False, True)
"""A pass that refits the features' values, and keeps which rows have them."""

ASSIGN = Pass(True, False)
"""A pass that chooses again which rows have each feature, and keeps the features' values."""

BOTH = Pass(True, True)
"""A pass that both reassigns the rows and refits the features' values."""


class Target(NamedTuple):
    """What a proposal may work on."""

    column: Array
    """The feature in use that this proposal has tried least."""
    vacant: Array
    """An empty feature, if there is one."""
    tries: Array
    """How often the proposal has failed there since anything changed."""
    directions: Directions | None
    """The data's principal directions, if the search asked for them."""


class Proposal(NamedTuple):
    """A change to the features that single Gibbs steps would not make."""

    propose: Callable[[Key, Problem, State, Target], State]
    """Makes the change: it returns the edited state, which is not yet scanned or scored."""
    passes: tuple[Pass, ...]
    """The scans that let the other features adjust before the result is scored."""
    patience: int
    """How many failures end its use, on a feature if it has one, until something changes."""
    on_column: bool = False
    """Whether it changes the feature ``Target.column``."""
    adds: bool = False
    """Whether it fills ``Target.vacant``. With neither flag, it changes every feature."""
    by_row: bool = False
    """Whether, before the last pass, each row goes back to what it had if that was better."""
    always_kept: bool = False
    """Whether its result stands even if it scores no better."""


def log_rate(count: Array, n: Array | int) -> Array:
    """The log stick that the search gives a feature in ``count`` of ``n`` rows."""
    return jnp.log((count + 0.5) / (n + 1.0)).clip(max=-1e-7)


def sample_rows(key: Key, problem: Problem, among: Array, most: int = 1024) -> Array:
    """The numbers of at most ``most`` rows, evenly spaced among those in the mask ``among``.

    The sample starts at random, and is smaller if rows are large. If the mask has too few rows, the
    remaining numbers are past the last row.
    """
    data = problem.data
    affordable = max(64, SAMPLE_CELLS // data.pixels // problem.placement.r_prior.n_poses)
    size = min(data.span, most, affordable)
    ranks = (jnp.arange(size) + uniform(key)) * jnp.maximum(sum_over_devices(among.sum()) / size, 1)
    return data.ranked(among, ranks.astype(jnp.int32))


def sampled(problem: Problem, rows: int) -> Array:
    """How many rows of a sample of size ``rows`` can be real: that size, or N if N is less."""
    return jnp.minimum(rows, problem.data.n).astype(jnp.float32)


def linear_values(likelihood: LikelihoodTerms, tile: Tile) -> Array:
    """A tile's values in a form that suits linear regression, with 0 in missing values."""
    if isinstance(likelihood, Linked):
        baseline = 0 if tile.baseline is None else tile.baseline
        return jnp.where(tile.observed, likelihood.linearised(tile.x) - baseline, 0)
    return tile.x


def regressed(problem: Problem, state: State) -> State:
    """The state with its features and offset fitted to Z by ridge regression on linearised data.

    The state is unchanged unless the likelihood is ``Linked``.

    Scans refit one feature at a time, and from nothing they would take many passes to get as near.
    """
    likelihood = problem.likelihood
    if not isinstance(likelihood, Linked):
        return state

    def moments(tile: Tile) -> tuple[Array, Array]:
        z = tile.of(state.z)
        r = tile.of(state.r)
        design = jnp.concatenate([z, tile.row_mask[None] & likelihood.has_offset]).astype(
            jnp.float32
        )
        x = linear_values(likelihood, tile)
        return design @ design.T, design @ jnp.where(
            tile.observed, x, activation_of(problem, state, z, r)
        )

    gram, products = problem.data.sum(moments)
    ridge = jnp.eye(len(gram), dtype=gram.dtype) * (1 + 1e-5 * problem.data.n)
    solved = jnp.linalg.solve(gram + ridge, products)
    return state._replace(features=solved[:-1], offset=solved[-1])


def gains_at(problem: Problem, state: State, rows: Array, without: Array) -> tuple[Tile, Pairs]:
    """Gather some rows, and the likelihood's gains in them with feature ``without`` taken out.

    Returns:
        The tile of the rows that have the numbers ``rows``, and the gains, (rows, pixels) each.
    """
    tile = problem.data.take(rows)
    z = problem.data.at(state.z, rows) & (jnp.arange(state.size) != without)[:, None]
    activation = activation_of(problem, state, z, problem.data.at(state.r, rows))
    return tile, gains_of(problem, state.params, tile, activation)
