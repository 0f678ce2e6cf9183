"""Exact steps for the occurrences of opaque features.

A step takes one occurrence of a row out, or none. It puts any one in at the same depth, or none,
and then redraws that depth. It offers only a few features that are next to each other in the plan,
so its cost does not grow with their number.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import choose, max_over_chains
from ibpzoo.inference.numerics.randomness import Seeds, fold_in, pick, pick_among_many, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occlusion.scores import Pixels, Scene, Templates, over_rows, put_in, taken_out
from ibpzoo.inference.occurrences.lists import Occurrences, holding, places_of
from ibpzoo.inference.occurrences.rates import expected
from ibpzoo.inference.occurrences.steps import NEVER
from ibpzoo.inference.runtime.devices import device

OFFERED = 3
"""A step offers at most this many features, so that its cost does not grow with their number."""


def redrawn(
    key: Key,
    problem: Problem,
    state: State,
    plan: Plan,
    row_seeds: Seeds | None = None,
    among: Array | bool = True,
) -> State:
    """Redraw the opaque occurrences of the features in ``plan``, by exact steps in every row.

    The number of steps follows the sticks, which a step does not change. ``row_seeds``, if given,
    stand in for the rows' numbers in their random keys. ``among`` is a mask of the rows to
    redraw, which must not depend on the state. Returns the new state.
    """
    templates = Templates.of(problem, state)
    rows = problem.data.padded
    keys = fold_in(key, jnp.arange(rows) + rows * device() if row_seeds is None else row_seeds)
    n_steps = jnp.ceil(0.75 + expected(problem, state).sum() / 3).astype(jnp.int32)

    def redraw_rows(rows: Array, lists: Occurrences) -> Occurrences:
        pixels = Pixels.of(problem, rows)
        tile_keys = jax.tree.map(lambda a: a[rows], keys)

        def step(i: Array, lists: Occurrences) -> Occurrences:
            new = _step(fold_in(tile_keys, i), templates, plan, pixels, lists)
            return choose(i < n_steps, new, lists)

        return lax.fori_loop(
            0, jnp.minimum(max_over_chains(n_steps), len(lists.r) + 1), step, lists
        )

    chosen = problem.data.row_mask & among & (plan.length > 0)
    return holding(
        places_of(problem), state, over_rows(problem, chosen, Occurrences.of(state), redraw_rows)
    )


def _step(
    keys: Key, templates: Templates, plan: Plan, pixels: Pixels, lists: Occurrences
) -> Occurrences:
    """One exact step in each row: redraw a random slot's occurrence, and then its depth.

    The slot is one of the row's occurrences, or an empty one. It gets one of a few features that
    are next to each other in ``plan``, at any place, or is left empty. ``keys``, ``pixels`` and
    ``lists`` are the rows' random keys, data and occurrences. Returns the new lists.
    """
    problem = templates.problem
    state = templates.state
    u = uniform(fold_in(keys, 0), (7, 1))
    occupied = lists.owners > 0
    n_occupied = occupied.sum(0)
    rank = (u[0] * (n_occupied + 1)).astype(jnp.int32)
    slot = jnp.where(
        rank < n_occupied, (jnp.cumsum(occupied, 0) > rank).argmax(0), occupied.argmin(0)
    )
    old, rest = taken_out(lists, slot)
    plan_position = jnp.argsort(plan.order)[old.owners - 1]
    live = jnp.where(rank < n_occupied, plan_position < plan.length, ~occupied.all(0))

    scene = Scene.of(problem, state, pixels, rest)
    depth = jnp.where(rank < n_occupied, old.depth, u[1])
    scorer = templates.scorer(scene, scene.depth > depth[:, None])
    offered = jnp.minimum(plan.length, OFFERED)
    first = jnp.where(
        rank < n_occupied, plan_position - jnp.floor(u[2] * offered), u[2] * plan.length
    ).astype("i4")

    def visit(i: Array, so_far: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        k = plan.order[(first + i) % plan.length]
        scores = scorer(k)
        top = scores.max(1)
        transform, weight = pick_among_many(u[3], jnp.exp(scores - top[:, None]))
        total = jnp.logaddexp(so_far[0], feature_odds := top + jnp.log(weight))
        taken = uniform(fold_in(keys, i + 1)) < jnp.exp(feature_odds - total)
        new = total, *choose(taken, (k + 1, transform.astype(jnp.int32)), so_far[1:])
        return choose(i < offered, new, so_far)

    none = jnp.zeros(len(n_occupied), jnp.int32)
    total, owner, transform = lax.fori_loop(
        0, max_over_chains(offered), visit, (none + jnp.float32(NEVER), none, none)
    )
    # The slot was one of m + 1, and an empty one could have been offered any run of features.
    others = (rest.owners > 0).sum(0)
    born = u[4] < jax.nn.sigmoid(
        total + jnp.log((others + 1) / (others + 2) * plan.length / offered)
    )
    new = templates.placed(owner * born, transform, depth)
    new = choose(scene.has(new), old._replace(depths=depth), new)

    starts, widths, gains = scene.gaps(scene.trial(places_of(problem), state, new))
    interval = (
        jnp.arange(len(n_occupied)),
        pick(u[5], widths * jnp.exp(gains - gains.max(1, keepdims=True))),
    )
    new = new._replace(depths=(starts[interval] + u[6] * widths[interval]).clip(max=1 - 2**-24))
    return put_in(lists, slot, choose(live, new, old))
