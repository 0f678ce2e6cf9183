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
from ibpzoo.inference.occlusion.scores import (
    Pixels,
    Scene,
    Templates,
    Trial,
    over_rows,
    put_in,
    taken_out,
)
from ibpzoo.inference.occurrences.compositing import BACK, extents
from ibpzoo.inference.occurrences.lists import Occurrences, packed, places_of
from ibpzoo.inference.occurrences.steps import NEVER
from ibpzoo.inference.placements.places import Places


class Job(NamedTuple):
    """What one greedy pass over opaque occurrences is to do."""

    rows: Array
    """(rows,): a mask of the rows to work on."""
    dropped: Array
    """(slots, rows): the occurrences to take out first."""
    plan: Plan
    """The features that may be placed."""
    limit: Array
    """For each row, how many of the plan's features it may use."""
    revise: Any = False
    """Whether to move and replace the occurrences that are left, and not only add to them."""
    shake: Any = 0.0
    """The largest share by which chance may lower a feature's score, to try other choices."""
    visible: Any = 0.0
    """The share of a new occurrence that must show."""


def outlier_cost(places: Places, state: State) -> Array:
    """The cost, in nats, of calling a pixel an outlier that no feature explains.

    Such a pixel is taken to be drawn from the prior of an appearance, as one pixel in about ten.
    """
    return places.channels * (jnp.log1p(LOOK_SCALE / state.params["noise"]) + 0.5) + 2


def improved(
    keys: Key, problem: Problem, state: State, job: Job, cap: Any
) -> tuple[Occurrences, Array]:
    """Improve some rows' opaque occurrences by a greedy pass, one slot at a time.

    Args:
        keys: a random key for each row.
        job: which rows to work on, what to take out first, and what may be placed.
        cap: the most that a pixel can cost where the background shows.

    Returns:
        All the rows' occurrences after the pass, and each row's gain in log posterior, which may be
        negative.
    """
    templates = Templates.of(problem, state)
    old = Occurrences.of(state)
    lists = packed(old.only(~(job.dropped & job.rows)), len(old.r))[0]
    size = len(old.r)

    def step_rows(rows: Array, carry: tuple[Occurrences, Array]) -> tuple[Occurrences, Array]:
        tile_keys = fold_in(jax.tree.map(lambda a: a[rows], keys), carry[1] + 1)
        return _step(tile_keys, templates, job, rows, *carry, cap), carry[1] + 1

    def active(carry: tuple[Occurrences, Array]) -> Array:
        return job.rows & (carry[1] <= extents(carry[0])) & (carry[1] < size)

    lists = lax.while_loop(
        lambda carry: active(carry).any(),
        lambda carry: over_rows(problem, active(carry), carry, step_rows),
        (lists, jnp.where(job.revise, 0, extents(lists))),
    )[0]
    lists = _spaced(packed(lists, size)[0])

    def gained(rows: Array, _: Array) -> Array:
        def costs_and_odds(lists: Occurrences) -> tuple[Array, Array]:
            scene = Scene.of(problem, state, Pixels.of(problem, rows), lists, cap)
            return scene.costs, templates.log_odds(lists).sum(0)

        costs, odds = lax.map(
            costs_and_odds, old.map(lambda a, b: jnp.stack([a[:, rows], b[:, rows]]), lists)
        )
        return (costs[0] - costs[1]).sum(1) + odds[1] - odds[0]

    return choose(job.rows, lists, old), over_rows(
        problem, job.rows, jnp.zeros(len(job.rows), "f4"), gained
    )


def unexplained(places: Places, state: State, scene: Scene) -> Array:
    """(rows, pixels): a mask of the scene's outliers that lie next to at least two others.

    Noise seldom does that, so they are likely to belong to an object that is not yet explained.
    """
    outliers = (scene.costs > outlier_cost(places, state) - 1).reshape(-1, *places.item)
    nearby = lax.reduce_window(
        outliers.astype(jnp.int8), np.int8(0), lax.add, (1, 3, 3), (1, 1, 1), "SAME"
    )
    return (outliers & (nearby > 2)).reshape(len(outliers), -1)


def partly_hidden(places: Places, state: State, scene: Scene) -> Array:
    """(rows,): whether part of any occurrence in a row is hidden, so that it may be a wrong one."""
    lists = scene.every
    areas = areas_of(places, state)
    whole = jnp.where(lists.owners > 0, areas[lists.owners - 1, lists.r // places.per_pose], 0)
    return whole.sum(0) > (scene.depth < BACK).sum(1)


def around_one(keys: Key, places: Places, every: Occurrences) -> Array:
    """(slots, rows): a mask of one random occurrence in each row, and those that overlap its box.

    ``keys`` has a random key for each row, and ``every`` is the rows' occurrences.
    """
    draws = uniform(fold_in(keys, 0), (len(every.r), 1)) * (every.owners > 0)
    centres = places.split(every.r)[1]
    distances = centres - centres[draws.argmax(0), jnp.arange(draws.shape[1])]
    return (jnp.abs(distances) < np.array(places.box)).all(-1)


def areas_of(places: Places, state: State) -> Array:
    """(features, poses): how many pixels each opaque feature's mask covers in each pose."""
    masks = state.features.reshape(state.size, places.area, -1)[..., -1]
    return masks.at[:, jnp.asarray(places.reads)].get(mode="fill", fill_value=0).sum(-1)


def _step(
    keys: Key,
    templates: Templates,
    job: Job,
    rows: Array,
    lists: Occurrences,
    slot: Array,
    cap: Any,
) -> Occurrences:
    """Give one slot of each row its best occurrence at its best depth, or leave it empty.

    Args:
        keys, rows, lists: the random keys, the numbers and the occurrences of a tile's rows.
        templates, job: the features prepared for scoring, and which of them may be placed.
        slot: the slot to fill in each row.
        cap: the most that a pixel can cost where the background shows.

    Returns:
        The rows' new lists.
    """
    problem = templates.problem
    state = templates.state
    row_indices = jnp.arange(len(rows))
    places = places_of(problem)
    (old, rest) = taken_out(lists, slot)
    scene = Scene.of(problem, state, Pixels.of(problem, rows), rest, cap)

    def shows(pixels: Scene | Trial) -> Array:
        """One correlation serves all depths: what is badly explained is taken to lie behind."""
        return (pixels.depth == BACK) | (pixels.costs > outlier_cost(places, state))

    scorer = templates.scorer(scene, shows(scene))
    shake = job.shake * uniform(fold_in(keys, 0)) ** 2

    def visit(i: Array, best: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        scores = scorer(k := job.plan.order[i])
        top = scores.max(1) * (1 - shake * uniform(fold_in(keys, k + 2)))
        candidate = top, k + 1 + 0 * best[1], best_transform(scores).astype(jnp.int32)
        return choose((top > best[0]) & (i < job.limit[rows]), candidate, best)

    none = jnp.zeros(len(rows), jnp.int32)
    _, owner, transform = lax.fori_loop(
        0, job.limit[rows].max(), visit, (none + jnp.float32(0), none, none)
    )

    def judged(occurrence: Occurrences) -> tuple[Array, Array, Array]:
        trial = scene.trial(places, state, occurrence)
        starts, widths, sums = scene.gaps(trial)
        ties = (sums == sums.max(1, keepdims=True)) * uniform(
            fold_in(keys, 1), (sums.shape[1], 1)
        ).T
        interval = row_indices, ties.argmax(1)
        value = jnp.where(
            (occurrence.owners > 0) & ~scene.has(occurrence),
            sums[interval] + templates.log_odds(occurrence),
            NEVER,
        )
        return value, starts[interval] + widths[interval] / 2, (trial.mask & shows(trial)).sum(1)

    old_and_new = old.map(
        lambda a, b: jnp.stack([a, b]), new := templates.placed(owner, transform, old.depth)
    )
    values, depths, shown = lax.map(judged, old_and_new)
    enough = shown[1] >= job.visible * areas_of(places, state)[owner - 1, new.r // places.per_pose]
    chosen = (enough & (values[1] > values[0] + 0.01)).astype(jnp.int32), row_indices
    best = old_and_new._replace(depths=depths).map(lambda a: a[chosen]).only(values[chosen] > 0)
    return put_in(lists, slot, best)


def _spaced(lists: Occurrences) -> Occurrences:
    """The occurrences with each row's depths spaced evenly between 0 and 1, in the same order."""
    occupied = lists.owners > 0
    ranks = jnp.argsort(jnp.argsort(jnp.where(occupied, lists.depth, BACK), 0), 0)
    return lists._replace(
        depths=(occupied * (ranks + 1) / (occupied.sum(0) + 1)).astype(jnp.float32)
    )
