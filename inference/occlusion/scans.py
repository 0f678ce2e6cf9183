"""The sweep of a model of opaque features, and their prior."""

from __future__ import annotations

import math
from typing import cast

import jax.numpy as jnp
from jax import Array, lax

from ibpzoo.inference.interfaces.likelihood import OffsetLikelihood
from ibpzoo.inference.interfaces.moves import Info, Move, Plan
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.chains import choose, max_over_chains
from ibpzoo.inference.numerics.gaussian_tails import log_pdf
from ibpzoo.inference.numerics.randomness import fold_in, normal, split, uniform
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occlusion.masks import LOOK_SCALE, refitted
from ibpzoo.inference.occlusion.steps import redrawn
from ibpzoo.inference.occurrences.cells import Cells
from ibpzoo.inference.occurrences.compositing import nearest, shown
from ibpzoo.inference.occurrences.lists import Occurrences, places_of
from ibpzoo.inference.occurrences.prior import OccurrencePrior
from ibpzoo.inference.occurrences.rates import expected
from ibpzoo.inference.occurrences.scans import plan_of
from ibpzoo.inference.occurrences.values import with_statistics
from ibpzoo.inference.runtime.devices import own_key, sum_over_devices

CELLS_A_SWEEP = 2**18
"""A sweep redraws the occurrences in about this many cells' worth of rows.

That takes FFTs of whole rows, and in clear images it changes next to nothing.
"""


class OpaquePrior(OccurrencePrior):
    """The prior of opaque features: their occurrences, their masks and their appearances.

    A depth is uniform between 0 and 1, so its density is 1.
    """

    __slots__ = ()

    def log_prob(self, problem: Problem, state: State) -> Array:
        values = state.features.reshape(-1, places_of(problem).channels + 1)
        unit = problem.likelihood.noise.unit  # type: ignore[attr-defined]
        by_value = log_pdf(values[:, :-1] / LOOK_SCALE) - jnp.log(LOOK_SCALE * unit)
        log_features = values[:, -1] @ by_value.sum(1) - len(values) * math.log(2)
        return super().log_prob(problem, state) + log_features


def scan_opaque(key: Key, problem: Problem, state: State, _: Plan) -> tuple[State, Array]:
    """Redraw the occurrences, the masks and appearances of the features in use, and the background.

    The plan that is passed is ignored.

    Returns:
        The new state, and zeros in place of the features' Occam factors, which only a search needs.
    """
    plan_key, rows_key, values_key, offset_key, due_key = split(key, 5)
    visited = problem.data.n * expected(problem, state) > uniform(plan_key)
    state = redrawn(rows_key, problem, state, plan_of(visited), among=_due(due_key, problem))
    places = places_of(problem)
    used = plan_of(state.counts > 0)

    def refit(i: Array, features: Array) -> Array:
        k = used.order[i]
        new = refitted(fold_in(values_key, k), problem, state._replace(features=features), k)
        return choose(i < used.length, new, features)

    features = lax.fori_loop(0, max_over_chains(used.length), refit, state.features)
    state = state._replace(features=features)
    source = nearest(places, state.features, Occurrences.of(state))[1]
    if problem.likelihood.has_offset:
        x, seen = Cells.whole(problem)
        weights = seen * jnp.repeat(source < 0, places.channels, 1)
        precisions = jnp.full(len(x), state.params["noise"] ** -2)  # a product beats a sum here
        sums = sum_over_devices((precisions @ (x * weights), -precisions @ weights / 2))
        offset = cast(OffsetLikelihood, problem.likelihood).draw_offset(
            offset_key, state.params, sums
        )
        state = state._replace(offset=offset)
    activation = shown(places, state.features, state.offset, source).swapaxes(1, 2)
    return with_statistics(problem, state, activation), jnp.zeros(state.size, jnp.float32)


def _due(key: Key, problem: Problem) -> Array:
    """(rows,): a random choice of rows that hold about ``CELLS_A_SWEEP``, or all if they do."""
    data = problem.data
    share = CELLS_A_SWEEP / (jnp.float32(data.n) * data.pixels)
    return uniform(own_key(key), (data.padded,)) < share


def draw_noise(key: Key, problem: Problem, state: State) -> tuple[State, Info]:
    """Redraw the noise, and then the unused features from their prior."""
    places = places_of(problem)
    used = state.counts > 0
    (noise_key, mask_key, appearance_key) = split(key, 3)
    params = problem.likelihood.draw_params(
        noise_key, state.params, state.statistics, state.features, used
    )
    masks = uniform(mask_key, (state.size, places.area, 1)) < 0.5
    appearances = (
        LOOK_SCALE * normal(appearance_key, (state.size, places.area, places.channels)) * masks
    )
    unused = jnp.concatenate([appearances, masks], -1).reshape(state.size, -1)
    features = jnp.where(used[:, None], state.features, unused)
    return state._replace(params=params, features=features), Info()


NOISE = Move("hyperparameters", draw_noise, keeps_z=True)
