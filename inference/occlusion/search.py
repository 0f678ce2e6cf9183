"""The search for whole opaque objects.

What is not yet found counts as outliers on the background, while an occurrence must match wherever
it shows. So a feature is never drawn towards another object that is partly like it. Each step cuts
some new features out of the images, looks for them everywhere, and keeps those that are needed.

The first stage takes only objects that stand alone. The second also mends the rows, and takes
anything. While much is left unexplained, both are then done again with twice the noise.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import SEARCH_STREAM, Search, Steps
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import choose, when
from ibpzoo.inference.numerics.randomness import fold_in, key_for, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occlusion import greedy, needless
from ibpzoo.inference.occlusion.consensus import agreed, mode_of, usual_noise
from ibpzoo.inference.occlusion.exemplars import born
from ibpzoo.inference.occlusion.scores import Pixels, Scene
from ibpzoo.inference.occurrences.compositing import BACK, nearest, planes
from ibpzoo.inference.occurrences.estimates import estimated, lenient
from ibpzoo.inference.occurrences.lists import Occurrences, activation_of, holding, places_of
from ibpzoo.inference.occurrences.scans import plan_of
from ibpzoo.inference.occurrences.values import with_statistics
from ibpzoo.inference.runtime.devices import device, sum_over_devices

PATIENCE = 2
"""A stage ends after this many steps that made no progress."""

FINISHED = 2**20
"""The value of ``idle_steps`` that marks a chain whose search is over."""

LEAST_NOISE = 0.01
"""The floor of the noise's standard deviation, as the search estimates it from the background."""

VISIBLE = 0.8
"""In the first stage, this share of an occurrence must show."""

PROGRESS = 0.05
"""A step makes progress if it explains this share of the unexplained pixels, or adds a feature."""

TOLERANCE = 0.01
"""The search may end with unexplained pixels that number this share of the foreground."""

NEARLY = 1.5
"""The noise is doubled until this many times it covers the errors, on the objects and overall."""

REVISE = 0
"""The first pass of a step, which moves and replaces the occurrences of badly explained rows."""

AFRESH = 1
"""The first of the passes that explain doubtful rows afresh. They go on until ``ADD``."""

ADD = 4
"""The pass that cuts new features out of the images, and looks for them in the rows."""

AGAIN = 5
"""The pass that places the new features again, once their values have been refitted."""

PRUNE = 6
"""The pass that tries rows without a feature, and deletes the features that are not needed."""

REFILL = 7
"""The last pass of a step, which explains again the rows that lost a deleted feature."""


class _Step(NamedTuple):
    """What one step of the search for opaque objects carries from one of its passes to the next."""

    state: State
    new: Array
    """(features,): a mask of the features that the step has added."""
    rows: Array
    """(rows,): a mask of the rows that the last pass left in need of another pass."""
    odd: Array
    """How many pixels were unexplained as the step began."""


class ObjectProgress(NamedTuple):
    """How far one chain's search for opaque objects has come.

    Attributes:
        idle_steps: ``PATIENCE`` times the number of the stage, plus the steps since the last
            progress in that stage. It is ``FINISHED`` once the search is over.
    """

    idle_steps: Array


@dataclasses.dataclass(frozen=True)
class ObjectSearch(Search[ObjectProgress]):
    """A ``Search`` that cuts whole objects out of the images."""

    def fresh(self, size: int) -> ObjectProgress:
        return ObjectProgress(jnp.int32(0))

    def advance(
        self, problem: Problem, seed: Array, state: State, progress: ObjectProgress, steps: Steps
    ) -> tuple[State, ObjectProgress, Array]:
        def step(carry: tuple[Array, State, Array]) -> tuple[Array, State, Array]:
            number, state, idle_steps = carry
            key = key_for(seed, SEARCH_STREAM, number)
            strict = jnp.asarray(steps.strict)
            return number + 1, *_step(key, lenient(problem), strict, state, idle_steps)

        _, state, idle_steps = lax.while_loop(
            lambda carry: (carry[0] < steps.first + steps.count) & (carry[2] < FINISHED),
            step,
            (jnp.int32(steps.first), state, progress.idle_steps),
        )
        return state, ObjectProgress(idle_steps), idle_steps >= FINISHED


def _step(
    key: Key, problem: Problem, strict: Array, state: State, idle_steps: Array
) -> tuple[State, Array]:
    """One step of the search for opaque objects: mend the rows, add features, and prune them.

    Args:
        strict: whether a noise level that the model fixes is obeyed.
        idle_steps: the chain's count of steps without progress, which fixes the stage.

    Returns:
        The new state, and the new ``idle_steps``, which is ``FINISHED`` if the search is over.
    """
    places = places_of(problem)
    likelihood = problem.likelihood
    stage = idle_steps // PATIENCE
    alone = stage % 2 == 0
    n_used_before = (state.counts > 0).sum()
    state, noise = _with_background(problem, state, jnp.where(n_used_before == 0, 3, ~alone))
    noise = jnp.where(strict, likelihood.permitted(state.params | {"noise": noise})["noise"], noise)
    noise = (noise * 2.0 ** (stage // 2)).astype(jnp.float32)
    state = state._replace(params=state.params | {"noise": noise})

    def one_pass(i: Array, step: _Step) -> _Step:
        wanted = jnp.select(
            [i < ADD, i == ADD, i == PRUNE],
            [
                ~alone | (i == REVISE),
                True,
                step.new.any() | (~alone & (idle_steps % PATIENCE == 0)),
            ],
            sum_over_devices(step.rows.sum()) > 0,
        )
        return when(wanted, lambda: _pass(fold_in(key, i), problem, alone, i, step), step)

    start = _Step(state, state.counts < 0, jnp.zeros(problem.data.padded, bool), jnp.int32(0))
    state, _, _, unexplained_before = lax.fori_loop(0, REFILL + 1, one_pass, start)
    scene = _scene(problem, state)
    used = state.counts > 0
    covered = scene.depth < BACK
    unexplained = greedy.unexplained(places, state, scene)
    n_unexplained, covered, cost = sum_over_devices(
        (unexplained.sum(), covered.sum(), (scene.costs * covered).sum())
    )
    state = with_statistics(problem, state, activation_of(places, state))
    params = likelihood.estimate(state.statistics, state.features, used)
    progress = (used.sum() > n_used_before) | (n_unexplained < (1 - PROGRESS) * unexplained_before)
    idle_steps = jnp.where(progress, stage * PATIENCE, idle_steps + 1)
    enough = (NEARLY * noise > params["noise"]) | (n_unexplained <= TOLERANCE * covered)
    enough = (enough & (2 * cost <= NEARLY**2 * places.channels * covered)) | used.all()
    idle_steps = jnp.where(
        (idle_steps == (stage + 1) * PATIENCE) & ~alone & enough, FINISHED, idle_steps
    )
    return state._replace(params=params, features=state.features * used[:, None]), idle_steps


def _scene(problem: Problem, state: State) -> Scene:
    """All the rows as the state explains them. A background pixel costs at most an outlier."""
    cap = greedy.outlier_cost(places_of(problem), state)
    return Scene.of(problem, state, Pixels.of(problem), Occurrences.of(state), cap)


def _with_background(problem: Problem, state: State, rounds: Array) -> tuple[State, Array]:
    """Estimate the background and the noise robustly, from the pixels that no occurrence covers.

    ``rounds`` is how many times the background is refitted. With 0, only the noise is estimated.

    Returns:
        The state with the new background as its offset, and the noise's standard deviation.
    """
    places = places_of(problem)
    (x, seen) = Pixels.of(problem)
    uncovered = Pixels(
        x, seen * (nearest(places, state.features, Occurrences.of(state))[1] < 0)[:, None]
    )

    def refit(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        background = carry[0]
        if problem.likelihood.has_offset:
            background = when(i > 0, lambda: mode_of(uncovered, carry[1]), background)
        return background, usual_noise(uncovered, background).clip(LEAST_NOISE)

    background, noise = lax.fori_loop(
        0, rounds + 1, refit, (planes(places, state.offset), jnp.float32(1))
    )
    return state._replace(offset=background.T.ravel()), noise


def _pass(key: Key, problem: Problem, alone: Array, i: Array, step: _Step) -> _Step:
    """Make pass number ``i``, from ``REVISE`` to ``REFILL``, of a step of the object search.

    ``alone`` says that the stage takes only objects that stand alone. ``step`` is what the earlier
    passes left, and the result is what this one leaves.
    """
    places = places_of(problem)
    data = problem.data
    (birth_key, order_key, rows_key) = split(key, 3)
    state = step.state
    keys = fold_in(rows_key, jnp.arange(data.padded) + data.padded * device())
    scene = _scene(problem, state)
    lists = Occurrences.of(state)
    unexplained = greedy.unexplained(places, state, scene)
    count = sum_over_devices(unexplained.sum(dtype=jnp.int32))
    step = step._replace(odd=jnp.where(i == REVISE, count, step.odd))
    # Scraps that mending is about to explain must not become features.
    due = (i == ADD) & (count > 0) & (alone | (count > (1 - 4 * PROGRESS) * step.odd))
    state, new = when(
        due, lambda: born(birth_key, problem, state, scene, unexplained, alone), (state, step.new)
    )
    state, used = estimated(problem, state), state.counts > 0

    taking_part = jnp.where(alone | (i == ADD) | (i == AGAIN), new, used)
    rank = jnp.where(taking_part, (1 + state.counts) * (1 + uniform(order_key, used.shape)), 0)
    plan = Plan(jnp.argsort(-rank).astype(jnp.int32), taking_part.sum(dtype=jnp.int32))
    target = needless.targets(keys, state, taking_part)
    mending = i < ADD
    afresh = (i >= AFRESH) & (i < ADD)
    open_rows = unexplained.any(1)
    job = greedy.Job(
        rows=data.row_mask
        & (plan.length > 0)
        & jnp.select(
            [afresh, i <= ADD, i == PRUNE],
            [open_rows | greedy.partly_hidden(places, state, scene), open_rows, target > 0],
            step.rows,
        ),
        dropped=jnp.select(
            [afresh, i == AGAIN, i == PRUNE],
            [greedy.around_one(keys, places, lists), new[lists.owners - 1], lists.owners == target],
            False,
        ),
        plan=plan,
        limit=jnp.where(i == PRUNE, jnp.argsort(plan.order)[target - 1], plan.length).astype("i4"),
        revise=i == REVISE,
        shake=0.5 * afresh,
        visible=VISIBLE * alone,
    )
    improved, gains = greedy.improved(keys, problem, state, job, greedy.outlier_cost(places, state))
    gone = (i == PRUNE) & needless.replaceable(problem, state, target * job.rows, gains)
    if places.clips:
        gone |= when(i == PRUNE, lambda: needless.tiny_features(problem, state), gone)
    lost = gone[lists.owners - 1] & (lists.owners > 0)
    improved = choose((i != PRUNE) & (~afresh | (gains > 0)), improved, lists.only(~lost))
    state = holding(places, state, improved)

    refits = jnp.where(mending, used & (i == ADD - 1), new & (i <= AGAIN))
    state, changed = _agreed(problem, state, plan_of(refits & (state.counts > 0)))
    rows = jnp.where(i == ADD, changed & (open_rows | (state.z & new[:, None]).any(0)), lost.any(0))
    return _Step(state, new & (state.counts > 0), rows, step.odd)


def _agreed(problem: Problem, state: State, plan: Plan) -> tuple[State, Array]:
    """Refit each opaque feature in ``plan`` to what its occurrences have in common.

    Returns:
        The new state, and whether any feature that still has occurrences has changed.
    """

    def refit(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, changed = agreed(problem, carry[0], plan.order[i])
        return state, carry[1] | (
            changed
            & (sum_over_devices(jnp.sum(Occurrences.of(state).owners == plan.order[i] + 1)) > 0)
        )

    state, changed = lax.fori_loop(0, plan.length, refit, (state, jnp.bool_(False)))
    return holding(places_of(problem), state, Occurrences.of(state)), changed
