"""Looking for each row's best explanation by opaque features."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.gains import best_transform
from ibpzoo.inference.numerics.chains import choose
from ibpzoo.inference.numerics.randomness import fold_in, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occlusion.masks import LOOK_SCALE
from ibpzoo.inference.occlusion.scores import Pixels, Scene, Templates, over_rows, put_in, taken_out
from ibpzoo.inference.occurrences.compositing import BACK, extents
from ibpzoo.inference.occurrences.lists import Occurrences, packed, places_of
from ibpzoo.inference.occurrences.steps import NEVER
from ibpzoo.inference.placements.places import Places


class Job(NamedTuple):
    """One pass over some rows."""

    rows: Array
    dropped: Array
    """(slots, rows): the occurrences to take out first."""
    plan: Plan
    limit: Array
    """For each row, how many of the plan's features it may use."""
    revise: Any = False
    """Whether to move and replace the occurrences that are left, and not only add to them."""
    shake: Any = 0.0
    """How far chance may lower a feature's score, so that other choices are tried."""
    visible: Any = 0.0
    """The share of a new occurrence that must show."""


def outlier_cost(places: Places, state: State) -> Array:
    """What a pixel would cost if it were drawn from the prior, as one in about ten."""
    return places.channels * (jnp.log1p(LOOK_SCALE / state.params["noise"]) + 0.5) + 2


def improved(
    keys: Key, problem: Problem, state: State, job: Job, cap: Any
) -> tuple[Occurrences, Array]:
    """The rows after a pass, and what each has gained. ``cap`` is as for a ``Scene``."""
    known = Templates.of(problem, state)
    old = Occurrences.of(state)
    every = packed(old.only(~(job.dropped & job.rows)), len(old.r))[0]
    size = len(old.r)

    def some(rows: Array, carry: tuple[Occurrences, Array]) -> tuple[Occurrences, Array]:
        own = fold_in(jax.tree.map(lambda a: a[rows], keys), carry[1] + 1)
        return _step(own, known, job, rows, *carry, cap), carry[1] + 1

    def active(carry: tuple[Occurrences, Array]) -> Array:
        return job.rows & (carry[1] <= extents(carry[0])) & (carry[1] < size)

    every = lax.while_loop(
        lambda carry: active(carry).any(),
        lambda carry: over_rows(problem, active(carry), carry, some),
        (every, jnp.where(job.revise, 0, extents(every))),
    )[0]
    every = _spaced(packed(every, size)[0])

    def gained(rows: Array, _: Array) -> Array:
        def value(every: Occurrences) -> tuple[Array, Array]:
            scene = Scene.of(problem, state, Pixels.of(problem, rows), every, cap)
            return scene.costs, known.log_odds(every).sum(0)

        costs, odds = lax.map(
            value, old.map(lambda a, b: jnp.stack([a[:, rows], b[:, rows]]), every)
        )
        return (costs[0] - costs[1]).sum(1) + odds[1] - odds[0]

    return choose(job.rows, every, old), over_rows(
        problem, job.rows, jnp.zeros(len(job.rows), "f4"), gained
    )


def unexplained(places: Places, state: State, scene: Scene) -> Array:
    """(rows, pixels): outliers that lie next to two others, as noise seldom does."""
    odd = (scene.costs > outlier_cost(places, state) - 1).reshape(-1, *places.item)
    around = lax.reduce_window(
        odd.astype(jnp.int8), np.int8(0), lax.add, (1, 3, 3), (1, 1, 1), "SAME"
    )
    return (odd & (around > 2)).reshape(len(odd), -1)


def partly_hidden(places: Places, state: State, scene: Scene) -> Array:
    """(rows,): whether any of an occurrence does not show, so that it may be a wrong one."""
    every = scene.every
    areas = areas_of(places, state)
    whole = jnp.where(every.owners > 0, areas[every.owners - 1, every.r // places.pixels], 0)
    return whole.sum(0) > (scene.depth < BACK).sum(1)


def around_one(keys: Key, places: Places, every: Occurrences) -> Array:
    """(slots, rows): one occurrence of each row, and those whose boxes overlap its own."""
    draws = uniform(fold_in(keys, 0), (len(every.r), 1)) * (every.owners > 0)
    centres = places.split(every.r)[1]
    gaps = centres - centres[draws.argmax(0), jnp.arange(draws.shape[1])]
    return (jnp.abs(gaps) < np.array(places.box)).all(-1)


def areas_of(places: Places, state: State) -> Array:
    """(features, poses): the pixels of each mask."""
    masks = state.features.reshape(state.size, places.area, -1)[..., -1]
    return masks.at[:, jnp.asarray(places.reads)].get(mode="fill", fill_value=0).sum(-1)


def _step(
    keys: Key, known: Templates, job: Job, rows: Array, every: Occurrences, slot: Array, cap: Any
) -> Occurrences:
    """The best occurrence for one slot of each row, at its best depth, or none."""
    problem = known.problem
    state = known.state
    each = jnp.arange(len(rows))
    places = places_of(problem)
    (old, rest) = taken_out(every, slot)
    scene = Scene.of(problem, state, Pixels.of(problem, rows), rest, cap)
    # One correlation serves all depths: what is badly explained is taken to lie behind.
    shows = (scene.depth == BACK) | (scene.costs > outlier_cost(places, state))
    scorer = known.scorer(scene, shows)
    shake = job.shake * uniform(fold_in(keys, 0)) ** 2

    def visit(i: Array, best: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        scores = scorer(k := job.plan.order[i])
        top = scores.max(1) * (1 - shake * uniform(fold_in(keys, k + 2)))
        own = top, k + 1 + 0 * best[1], best_transform(scores).astype(jnp.int32)
        return choose((top > best[0]) & (i < job.limit[rows]), own, best)

    none = jnp.zeros(len(rows), jnp.int32)
    _, owner, where = lax.fori_loop(
        0, job.limit[rows].max(), visit, (none + jnp.float32(0), none, none)
    )

    def judged(one: Occurrences) -> tuple[Array, Array, Array]:
        gains, mask = scene.gains(places, state, one)
        starts, widths, sums = scene.gaps(gains)
        ties = (sums == sums.max(1, keepdims=True)) * uniform(
            fold_in(keys, 1), (sums.shape[1], 1)
        ).T
        gap = each, ties.argmax(1)
        value = jnp.where(
            (one.owners > 0) & ~scene.has(one), sums[gap] + known.log_odds(one), NEVER
        )
        return value, starts[gap] + widths[gap] / 2, (mask & shows).sum(1)

    both = old.map(lambda a, b: jnp.stack([a, b]), new := known.placed(owner, where, old.depth))
    values, depths, shown = lax.map(judged, both)
    enough = shown[1] >= job.visible * areas_of(places, state)[owner - 1, new.r // places.pixels]
    chosen = (enough & (values[1] > values[0] + 0.01)).astype(jnp.int32), each
    best = both._replace(depths=depths).map(lambda a: a[chosen]).only(values[chosen] > 0)
    return put_in(every, slot, best)


def _spaced(every: Occurrences) -> Occurrences:
    """The same order of depth, in even steps."""
    there = every.owners > 0
    ranks = jnp.argsort(jnp.argsort(jnp.where(there, every.depth, BACK), 0), 0)
    return every._replace(depths=(there * (ranks + 1) / (there.sum(0) + 1)).astype(jnp.float32))
