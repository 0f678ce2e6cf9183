"""The opaque occurrences in some rows, given the features.

These functions replace those of ``occurrences.new_rows`` that assume that occurrences add up.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.numerics.randomness import Seeds, key_for
from ibpzoo.inference.occlusion.mending import mended
from ibpzoo.inference.occlusion.scores import Pixels, Scene, Templates, over_rows, taken_out
from ibpzoo.inference.occlusion.steps import redrawn
from ibpzoo.inference.occurrences.compositing import extents
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.inference.occurrences.new_rows import STREAM, plan_of_used, state_under
from ibpzoo.inference.occurrences.passes import chosen_by
from ibpzoo.inference.occurrences.rates import log_none
from ibpzoo.inference.runtime.programs import compiled

if TYPE_CHECKING:
    from jaxtyping import Float


@compiled(repeated=True)
def likeliest(
    problem: Problem, given: PosteriorDraw, seed: Seeds, row_seeds: Seeds, rounds: Array | int
) -> Occurrences:
    """Find each row's likeliest opaque occurrences under one posterior draw, by greedy passes.

    Args:
        given: the posterior draw.
        seed, row_seeds: the seed that all rows share, and one for each row.
        rounds: how many times the rows that may be wrong are explained afresh.
    """
    state = state_under(problem, given)
    return mended(problem, state, plan_of_used(given), seed, row_seeds, rounds, is_blank=True)


@compiled(repeated=True)
def swept(
    problem: Problem,
    given: PosteriorDraw,
    seed: Seeds,
    row_seeds: Seeds,
    found: Occurrences,
    step: Array | int,
) -> Occurrences:
    """Redraw the rows' opaque occurrences by one exact sweep, with the features fixed.

    Args:
        given: the posterior draw that has the features.
        seed, row_seeds: the seed that all rows share, and one for each row.
        found: the occurrences before the sweep.
        step: the sweep's number, which with the seeds fixes its random numbers.
    """
    key = key_for(seed, STREAM, -1 - step)
    return Occurrences.of(
        redrawn(key, problem, state_under(problem, given, found), plan_of_used(given), row_seeds)
    )


@compiled(repeated=True)
def log_probability(
    problem: Problem, given: PosteriorDraw, found: Occurrences
) -> Float[Array, " rows"]:
    """Approximate each row's log probability under ``given``, a posterior draw of opaque features.

    It starts from ``found``, the rows' likeliest occurrences. Each occurrence is summed over its
    places and over its depths, with the rest held.
    """
    places = places_of(problem)
    state = state_under(problem, given, found)
    templates = Templates.of(problem, state)
    noise = given.params["noise"]

    def score_rows(rows: Array, _: Array) -> Array:
        pixels = Pixels.of(problem, rows)
        lists = found.map(lambda a: a[:, rows])

        def add(i: Array, total: Array) -> Array:
            occurrence, rest = taken_out(lists, 0 * rows + i)
            scene = Scene.of(problem, state, pixels, rest)
            scores = templates.scorer(scene, scene.depth > occurrence.depth[:, None])(
                occurrence.owners - 1
            )
            _, widths, gains = scene.gaps(scene.trial(places, state, occurrence))
            over_places = jax.nn.logsumexp(scores - scores.max(1, keepdims=True), 1)
            over_depths = jax.nn.logsumexp(gains - gains.max(1, keepdims=True), 1, widths)
            return total + (occurrence.owners > 0) * (
                templates.log_odds(occurrence) + over_places + over_depths
            )

        counts = (pixels.seen + 0 * pixels.x).sum((1, 2))
        fit = -Scene.of(problem, state, pixels, lists).costs.sum(1) - counts * jnp.log(
            noise * np.sqrt(2 * np.pi)
        )
        return lax.fori_loop(0, extents(lists).max(), add, fit.astype(jnp.float32))

    by_row = over_rows(
        problem, problem.data.row_mask, jnp.zeros(problem.data.padded, jnp.float32), score_rows
    )
    return by_row + jnp.where(chosen_by(plan_of_used(given)), log_none(problem, state), 0).sum()
