"""The prior over lists of occurrences."""

from __future__ import annotations

import math

from jax import Array

from ibpzoo.inference.interfaces.moves import Move
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.sticks import StickPrior, log_density
from ibpzoo.inference.occurrences.amplitudes import LEAST_SPREAD, USUAL_SPREAD, log_peak
from ibpzoo.inference.occurrences.lists import Occurrences, by_feature, places_of, totals_of
from ibpzoo.inference.occurrences.rates import RATES, TYPES, Rate, log_lists
from ibpzoo.inference.occurrences.spreads import SPREADS, spreads_of


class OccurrencePrior(StickPrior):
    """The ``Prior`` of features that occur at places: at most once in a row, or with repeats."""

    __slots__ = ()

    def log_prob(self, problem: Problem, state: State) -> Array:
        """The log density of α, the sticks, the rate, the occurrences and their amplitudes."""
        places = places_of(problem)
        density = log_density(problem, state.alpha, state.log_sticks)
        density += log_lists(problem, state).sum()
        if places.repeats:
            density += math.log(places.area) - places.area * state.of(Rate).rate
        if problem.rows.amplitudes:
            spreads = spreads_of(state)
            squares = by_feature(state, (Occurrences.of(state).sizes - 1) ** 2)
            peaks = totals_of(state).sum(1) * log_peak(places.signed, spreads)
            density += (peaks - squares / spreads**2 / 2).sum()
            density += ((LEAST_SPREAD - spreads) / USUAL_SPREAD - math.log(USUAL_SPREAD)).sum()
        return density

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        """The moves that redraw the sticks, α and any rate, and then any types and spreads."""
        places = places_of(problem)
        moves = [RATES] if places.repeats else [*super().moves(problem)]
        if places.r_prior.n_types > 1:
            moves.append(TYPES)
        if problem.rows.amplitudes:
            moves.append(SPREADS)
        return tuple(moves)
