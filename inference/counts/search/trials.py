"""The search of ``Counts``: propose a change, improve it for some rounds, and keep it if it wins.

Each feature is offered a deletion, a purification and a split, and again whenever it has changed.
Births come from the rows that are worst explained. The search ends when none of those is left.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.counts.search import proposals
from ibpzoo.inference.counts.search.estimate import Estimate
from ibpzoo.inference.counts.search.rounds import improved, refitted_dispersion
from ibpzoo.inference.counts.variables import terms_of
from ibpzoo.inference.data.rows import count
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import SEARCH_STREAM, Search, Steps
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import choose, max_over_chains
from ibpzoo.inference.numerics.randomness import fold_in, key_for, pick, split, uniform
from ibpzoo.inference.numerics.splitmix import Key

if TYPE_CHECKING:
    from jaxtyping import Bool

DELETE, PURIFY, SPLIT, BIRTH, POLISH, BEGIN = range(6)
"""The kinds of step. A polish changes no feature: it refits the dispersion, and scores afresh."""

FAILED_BIRTHS = 20
"""Births stop once this many rows in turn have given no new feature."""

MOST_LONE = 3
"""The most features that the search makes for one row each.

A few keep outliers from bending the others. In bursty text, nearly every row would earn one.
"""

LEAST_ROUNDS, MOST_ROUNDS = 4, 30
"""The limits on the rounds of improvement in one step."""

HORIZON = 6
"""A trial is given up when this many more rounds, at its present pace, would not win."""

LEAST_GAIN = 1.5
GAIN_PER_CELL = 1e-5
"""A round that gains less than the larger of these, in nats, has converged. The second is times the
number of cells. A trial must win by twice as much."""

CHANGED_VALUES, CHANGED_ROWS = 0.1, 0.15
"""A feature has changed if its values have moved this far in all, or this share of its rows."""


class CountProgress(NamedTuple):
    """The counters of one chain's search.

    Attributes:
        untried: which of its deletion, purification and split each feature has yet to be offered.
        failed_births: how many births have failed since the features last changed much.
        score: that of the chain's state, or minus infinity if the next step must polish it.
        occupied: how many features are in use or from the catalogue.
    """

    untried: Bool[Array, "kinds features"]
    failed_births: Array
    score: Array
    occupied: Array


@dataclasses.dataclass(frozen=True)
class CountSearch(Search[CountProgress]):
    """The ``Search`` for additive counts. Each method is described there."""

    def fresh(self, size: int) -> CountProgress:
        untried = jnp.ones((BIRTH, size), bool)
        return CountProgress(untried, jnp.int32(0), jnp.float32(-jnp.inf), jnp.int32(0))

    def reopened(self, progress: CountProgress, size: int) -> CountProgress:
        """Progress in which births and splits are worth trying again, as there is more room."""
        fresh = self.fresh(size)
        before = progress.untried[:SPLIT]
        return fresh._replace(untried=fresh.untried.at[:SPLIT, : before.shape[1]].set(before))

    def advance(
        self, problem: Problem, seed: Array, state: State, progress: CountProgress, steps: Steps
    ) -> tuple[State, CountProgress, Array]:
        def is_going(carry: tuple[Any, ...]) -> Array:
            taken, estimate, progress = carry
            return (taken < steps.count) & max_over_chains(~_is_done(estimate, progress))

        def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            taken, estimate, progress = carry
            key = key_for(seed, SEARCH_STREAM, steps.first + taken)
            after = _step(key, problem, estimate, progress, steps.strict)
            return taken + 1, *choose(_is_done(estimate, progress), (estimate, progress), after)

        start = jnp.int32(0), Estimate.of(problem, state), progress
        _, estimate, progress = lax.while_loop(is_going, step, start)
        return estimate.into(state), progress, _is_done(estimate, progress)


def _appeal(estimate: Estimate, progress: CountProgress) -> Array:
    """The weight of each proposal: those of each kind for each feature, and then a birth."""
    is_new = estimate.is_offered & ~estimate.is_known
    is_used = count(estimate.loads > 0) > 0
    has_room = ~estimate.is_offered.all()
    has_others = estimate.is_offered.sum() > 1
    possible = jnp.stack([is_used & has_others, is_new & has_others, is_used & has_room])
    births = has_room & is_used.any() & (progress.failed_births < FAILED_BIRTHS)
    by_feature = (possible & progress.untried).astype(jnp.float32).ravel()
    return jnp.append(by_feature, births * (is_used.sum() / jnp.float32(2)).clip(1))


def _is_done(estimate: Estimate, progress: CountProgress) -> Array:
    """Whether a chain has nothing left to try."""
    return jnp.isfinite(progress.score) & ~_appeal(estimate, progress).any()


def _step(
    key: Key, problem: Problem, estimate: Estimate, progress: CountProgress, strict: Array | bool
) -> tuple[Estimate, CountProgress]:
    """Make one proposal and put it to the test, or polish the estimate if it has just changed.

    ``strict`` says whether a dispersion that the model fixes is obeyed.
    """
    data = problem.data
    choice_key, proposal_key, trial_key = split(key, 3)
    choice = pick(uniform(choice_key), _appeal(estimate, progress))
    kind, feature = jnp.divmod(choice, len(estimate.features))
    is_unscored = jnp.isinf(progress.score)
    has_begun = count(estimate.loads > 0).any()
    kind = jnp.where(is_unscored, jnp.where(has_begun, POLISH, BEGIN), kind)
    slot = estimate.is_offered.argmin()

    def polished() -> Estimate:
        free = refitted_dispersion(data, estimate)
        allowed = terms_of(problem).dispersion.permitted(free)
        return estimate._replace(dispersion=jnp.where(strict, allowed, free))

    branches = (
        lambda: proposals.deletion(estimate, feature),
        lambda: proposals.purification(data, estimate, feature),
        lambda: proposals.split(proposal_key, data, estimate, feature, slot),
        lambda: proposals.birth(data, estimate, slot, progress.failed_births),
        polished,
        lambda: proposals.beginning(data, estimate, slot),
    )
    tolerance = jnp.maximum(LEAST_GAIN, GAIN_PER_CELL * jnp.float32(data.n) * data.pixels)
    target = progress.score + 2 * tolerance
    trial, score = _trial(trial_key, problem, lax.switch(kind, branches), target, tolerance)
    rows, trial_rows = estimate.loads > 0, trial.loads > 0
    lone, trial_lone = (((count(z) == 1) & ~estimate.is_known).sum() for z in (rows, trial_rows))
    is_patch = ((kind == BIRTH) | (kind == SPLIT)) & (trial_lone > lone.clip(MOST_LONE))
    wins = (score > target) & ~is_patch

    has_changed = jnp.abs(trial.features - estimate.features).sum(1) > CHANGED_VALUES
    has_changed |= count(rows != trial_rows) > CHANGED_ROWS * count(rows | trial_rows)
    untried = progress.untried.at[kind, feature].set(False, mode="drop")
    is_news = wins & ~is_unscored
    has_recounted = trial.is_offered.sum() != estimate.is_offered.sum()
    is_much = is_news & (has_recounted | (score > target + 20 * tolerance))
    failed_births = progress.failed_births + (kind == BIRTH)
    has_settled = jnp.abs(jnp.log(trial.dispersion / estimate.dispersion)) < 0.5
    is_scored = ((kind == POLISH) & has_settled) | ~has_begun & ~(count(trial_rows).any())
    estimate = choose(wins, trial, estimate)
    return estimate, CountProgress(
        untried=untried | (is_news & has_changed),
        failed_births=jnp.where(is_much, 0, failed_births),
        score=jnp.where(wins, jnp.where(is_scored, score, -jnp.inf), progress.score),
        occupied=estimate.is_offered.sum(dtype=jnp.int32),
    )


def _trial(
    key: Key, problem: Problem, estimate: Estimate, target: Array, tolerance: Array
) -> tuple[Estimate, Array]:
    """Improve an estimate until it converges, or has no hope of a score above ``target``.

    Returns the best estimate that it passed through, and that one's score.
    """

    class Carry(NamedTuple):
        rounds: Array
        latest: Estimate
        last_score: Array
        pace: Array
        best: Estimate
        best_score: Array

    def is_going(carry: Carry) -> Array:
        has_hope = carry.last_score + HORIZON * carry.pace > target
        is_worth_more = (carry.pace > tolerance) & has_hope & (carry.rounds < MOST_ROUNDS)
        return max_over_chains((carry.rounds < LEAST_ROUNDS) | is_worth_more)

    def one_round(carry: Carry) -> Carry:
        latest, score = improved(fold_in(key, carry.rounds), problem, carry.latest)
        gain = score - carry.last_score
        pace = jnp.where(carry.rounds < 2, gain, (carry.pace + gain) / 2)
        # The score is that of the rows' new loads, under the features from before their step.
        scored = latest._replace(features=carry.latest.features, velocity=estimate.velocity)
        best = choose(score > carry.best_score, (scored, score), (carry.best, carry.best_score))
        return Carry(carry.rounds + 1, latest, score, pace, *best)

    lowest = jnp.float32(-jnp.inf)
    start = Carry(jnp.int32(0), estimate, lowest, lowest, estimate, lowest)
    end = lax.while_loop(is_going, one_round, start)
    return end.best, end.best_score
