"""The search of a model with amplitudes: exact sweeps, with an edit of the features now and then.

An edit drops the features that explain no more than chance would, adds the strong directions of the
residual, and rotates them all. Sweeps alone would take thousands of steps to do any of those.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.core.sweep import sweep_once
from ibpzoo.inference.data.rows import Data, Tile
from ibpzoo.inference.graded.rotation import cumulants, rotated
from ibpzoo.inference.graded.rows import amplitude_prior_of, loads_of
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import SEARCH_STREAM, Search, Steps
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import choose, max_over_chains, when
from ibpzoo.inference.numerics.randomness import fold_in, key_for, normal
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.runtime.devices import sum_over_devices

EDIT_STEPS = 8
"""The search edits the features once in this many sweeps."""

GROWING = 3
"""After this many edits with no more features than before, edits only drop features."""

BIRTHS = 8
"""The most features that one edit adds."""

POWER_STEPS = 30
"""How many power iterations find the residual's strongest directions."""

MARGIN = 1.3
"""A direction is new if it is this much further out than noise would be. At the very edge, features
would be added by chance until they had taken all the noise."""


class FactorProgress(NamedTuple):
    """How far a chain's search for factors has come.

    Attributes:
        most_features: the most strong features that the chain has had.
        idle_edits: how many edits ago it first had them.
    """

    most_features: Array
    idle_edits: Array


@dataclasses.dataclass(frozen=True)
class FactorSearch(Search[FactorProgress]):
    """A ``Search`` whose steps are the exact ``sweep``, with an edit after every few.

    Attributes:
        sweep: the model's sampler.
        pruning: the search stops after more than this many edits with no more features than before.
        least_variance: however many rows there are, a direction of the residual becomes a feature
            only if its variance passes the noise's by this share.
    """

    sweep: Sweep
    pruning: int = 7
    least_variance: float = 0.0

    def fresh(self, size: int) -> FactorProgress:
        return FactorProgress(jnp.int32(0), jnp.int32(0))

    def reopened(self, progress: FactorProgress, size: int) -> FactorProgress:
        return progress._replace(idle_edits=jnp.int32(0))

    def advance(
        self, problem: Problem, seed: Array, state: State, progress: FactorProgress, steps: Steps
    ) -> tuple[State, FactorProgress, Array]:
        def step(i: Array, carry: tuple[State, FactorProgress]) -> tuple[State, FactorProgress]:
            state, progress = carry
            key = key_for(seed, SEARCH_STREAM, i)
            state = state._replace(params=problem.likelihood.permitted(state.params))
            state = sweep_once(key, self.sweep, problem, state)[0]
            edit = functools.partial(_edited, fold_in(key, 99), self, problem, state, progress)
            return when(i % EDIT_STEPS == 1, edit, (state, progress))

        end = steps.first + steps.count
        state, progress = lax.fori_loop(steps.first, end, step, (state, progress))
        return state, progress, progress.idle_edits > self.pruning


def _edited(
    key: Key, search: FactorSearch, problem: Problem, state: State, progress: FactorProgress
) -> tuple[State, FactorProgress]:
    """Drop the weak features and, while the search is still growing, add more and rotate them all.

    It returns the new state and the search's new progress.
    """
    noise = jnp.broadcast_to(state.params["noise"], problem.data.pixels)
    spread = jnp.sqrt(_variances(problem, loads_of(state)))
    loadings = state.features * spread[:, None] / noise
    kept = is_strong(_ties(problem, loadings), problem.data.n, problem.data.pixels)
    state = state._replace(z=state.z & kept[:, None])
    is_growing = progress.idle_edits < GROWING
    loadings *= kept[:, None]
    grow = functools.partial(_grown, key, problem, state, loadings, noise, search.least_variance)
    state = choose(is_growing, when(max_over_chains(is_growing), grow, state), state)
    count = kept.sum(dtype=jnp.int32)
    has_grown = is_growing & (count > progress.most_features)
    progress = FactorProgress(
        jnp.maximum(progress.most_features, count), jnp.where(has_grown, 0, progress.idle_edits + 1)
    )
    return problem.rows.settled(problem, state, state.size), progress


def _variances(problem: Problem, values: Array) -> Array:
    """The variances over the data's rows of (any, rows) of values, which are 0 in padding."""
    sums, squares = sum_over_devices((values.sum(1), (values**2).sum(1)))
    return (squares / problem.data.n - (sums / problem.data.n) ** 2).clip(0)


def is_strong(ties: Any, n: Any, pixels: int) -> Any:
    """Whether each feature ties different columns together, by more than the best would by chance.

    N Σ r², over the correlations r that a feature implies, is about twice its gain in
    log-likelihood. A direction fitted to noise gains up to the number of pixels. One column's noise
    is no feature.

    Args:
        ties: (features, columns), the share of each column's variance that the feature explains, of
            what the other features leave.
        n: the number of rows.
        pixels: how many values a row has.
    """
    return n * (ties.sum(-1) ** 2 - (ties**2).sum(-1)) / 2 > 2 * pixels + 10


def _ties(problem: Problem, loadings: Array) -> Array:
    """The share of each column's variance that each feature explains, of what the others leave.

    ``loadings`` is (features, pixels), in units of the noise, and the result has that shape. With
    latent values, the shares of one column's levels are added up at that column's index.
    """
    squares = loadings**2 / (1 + loadings**2)
    if problem.link is None:
        return squares
    squares *= _variances(problem, problem.data.x.T).clip(max=1)  # a cell may say little
    return jnp.zeros_like(squares).at[:, problem.link.column].add(squares).clip(max=1)


def _grown(
    key: Key, problem: Problem, state: State, loadings: Array, noise: Array, least_variance: float
) -> State:
    """The state with new features from the residual in its unused places, and all of them rotated.

    Z, the amplitudes and the offset are set afresh from the rotated scores. ``loadings`` is
    (features, pixels) in units of ``noise``, which is each pixel's noise scale, and is 0 for an
    unused feature.
    """
    data = _with_normal_noise(problem, state)
    prior = amplitude_prior_of(problem)
    used = loadings.any(1)
    new = jnp.pad(_births(key, data, state, noise, least_variance), [(0, state.size), (0, 0)])
    loadings = jnp.where(used[:, None], loadings, new[jnp.cumsum(~used) - 1])
    centre = data.sum(lambda tile: tile.x.sum(0)) / data.n * problem.likelihood.has_offset
    weights = (
        jnp.linalg.solve(loadings @ loadings.T + jnp.eye(state.size, dtype="f4"), loadings) / noise
    )

    def visit(tile: Tile, scores: Array) -> Array:
        return tile.into(scores, weights @ (tile.x - centre).T * tile.row_mask)

    scores = data.fold(visit, jnp.zeros(state.z.shape, jnp.float32))
    loadings, scores = rotated(loadings, scores, data.n)
    skew, kurtosis = cumulants(scores, data.n)
    sign = jnp.where(skew < 0, -1, 1)[:, None]
    loadings, scores, live = loadings * sign, scores * sign, loadings.any(1)

    # Rows that lack a feature crowd at one score, which must become 0.
    def nearer_the_mode(_: int, at: Array) -> Array:
        near = jnp.exp(-8 * (scores - at[:, None]) ** 2) * data.row_mask
        total, weighted = sum_over_devices((near.sum(1), (near * scores).sum(1)))
        return weighted / (total + 1e-6)

    lopsided = problem.likelihood.has_offset & (prior.positive | (jnp.abs(skew) > 0.3))
    zero = lax.fori_loop(0, 6, nearer_the_mode, jnp.full(state.size, -0.5, jnp.float32)) * lopsided
    share = (3 / (3 + kurtosis.clip(0))).clip(0.02, 0.8)[:, None]
    amplitudes = (scores - zero[:, None]) * jnp.sqrt(share)
    return state._replace(
        features=loadings * noise / jnp.sqrt(share),
        offset=centre + zero @ loadings * noise,
        z=live[:, None]
        & data.row_mask
        & ((amplitudes if prior.positive else jnp.abs(amplitudes)) > 0.25),
    ).having(RowAmplitudes(jnp.abs(amplitudes) if prior.positive else amplitudes))


def _with_normal_noise(problem: Problem, state: State) -> Data:
    """The completed data, with any heavy-tailed residuals shrunk so that the noise is normal.

    Each residual is multiplied by the square root of its cell's weight.
    """
    data = problem.completed(state).data
    if data.weights is None:
        return data
    mean = state.offset + loads_of(state).T @ state.features + data.baseline_of(data.inputs)
    mean *= data.row_mask[:, None]
    return dataclasses.replace(data, x=mean + (data.x - mean) * jnp.sqrt(data.weights))


def _births(key: Key, data: Data, state: State, noise: Array, least_variance: float) -> Array:
    """The residual's strongest directions as loadings, or 0 for any that noise could have made.

    The result is (directions, pixels), strongest first, in units of each pixel's ``noise``. Under a
    model that lacks nothing, the residual of a draw is pure noise, whose variance in any direction
    ends at the Marchenko–Pastur edge.
    """
    loads = loads_of(state)

    def power_step(_: int, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        basis = jnp.linalg.qr(pair[1] - pair[0] / 2)[0]  # the shift sets the strong further apart

        def image(tile: Tile) -> Array:
            residual = (tile.x - state.offset - tile.of(loads).T @ state.features) / noise
            residual *= tile.row_mask[:, None]
            return residual.T @ (residual @ basis)

        return basis, data.sum(image) / data.n

    start = normal(key, (data.pixels, min(BIRTHS, data.pixels)))
    basis, image = lax.fori_loop(0, POWER_STEPS, power_step, (start, start))
    variances, turn = (array[..., ::-1] for array in jnp.linalg.eigh(basis.T @ image))
    edge = (1 + MARGIN * jnp.sqrt(data.pixels / jnp.float32(data.n))) ** 2
    # What is far weaker than the strongest may be its echo through a map that is not yet learned.
    born = (variances > edge.clip(1 + least_variance)) & (variances - 1 > (variances[0] - 1) / 5)
    return (basis @ turn * jnp.sqrt(jnp.where(born, variances - 1, 0))).T
