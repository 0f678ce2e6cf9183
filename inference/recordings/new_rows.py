"""The events in some whitened signals, given the features. Each row has its own random numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jax import Array

from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.numerics.randomness import Seeds, key_for
from ibpzoo.inference.occurrences.lists import Occurrences
from ibpzoo.inference.occurrences.new_rows import STREAM, log_events, plan_of_used, state_under
from ibpzoo.inference.occurrences.passes import redrawn
from ibpzoo.inference.predict.new_rows import row_keys
from ibpzoo.inference.recordings.noise import Innovations
from ibpzoo.inference.runtime.programs import compiled

if TYPE_CHECKING:
    from jaxtyping import Float


@compiled(repeated=True)
def swept(
    problem: Problem,
    given: PosteriorDraw,
    seed: Seeds,
    row_seeds: Seeds,
    found: Occurrences,
    step: Array | int,
) -> Occurrences:
    """Redraw the noise's levels and the rows' events by one exact sweep, with the features fixed.

    Args:
        given: the posterior draw that has the features.
        seed, row_seeds: the seed that all rows share, and one for each row.
        found: the events before the sweep.
        step: the sweep's number, which with the seeds fixes its random numbers.
    """
    state = problem.parts_of(Innovations)[0].reweighted(
        row_keys(seed, row_seeds, -1 - step), problem, state_under(problem, given, found)
    )
    key = key_for(seed, STREAM, -1 - step)
    return Occurrences.of(
        redrawn(key, problem.completed(state), state, plan_of_used(given), row_seeds)
    )


@compiled(repeated=True)
def log_probability(
    problem: Problem, given: PosteriorDraw, found: Occurrences
) -> Float[Array, " rows"]:
    """Approximate each row's log probability under a posterior draw, from its likeliest events."""
    state = problem.refitted(state_under(problem, given, found))
    fit = problem.parts_of(Innovations)[0].log_likelihoods(problem, state)
    return fit + log_events(problem, given, state)
