"""What a sweep is made of: moves that each leave the posterior invariant, and then a scan."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from jax import Array

from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.numerics.splitmix import Key

if TYPE_CHECKING:
    from jaxtyping import Int


class Info(NamedTuple):
    """What a move reports besides the new state."""

    acceptance_rate: Array | float = 1.0
    """The share of its proposals that were accepted. A Gibbs or slice step always has 1."""


class Move(NamedTuple):
    """One step of a sweep. It leaves the posterior invariant.

    Attributes:
        name: its label in saved fits and in ArviZ's ``sample_stats``.
        step: takes a key, the problem as ``Problem.completed`` gives it, and the state.
        keeps_z: whether it changes neither Z nor a stick, and so is valid inside an outer model.
    """

    name: str
    step: Callable[[Key, Problem, State], tuple[State, Info]]
    keeps_z: bool = False


class Plan(NamedTuple):
    """What one scan of the features does. A scan may visit more features than it lists.

    Attributes:
        order: the features' indices, in the order in which to visit them.
        length: how many entries of ``order`` to visit.
        assign: whether to redraw which rows have each feature. Every chain has the same value.
        refit: whether to redraw the features' values and the offset. Every chain has the same.
        greedy: whether to take each conditional's mode in place of a draw, as the search does.
        hold: whether to keep Z, and redraw only the types and the transformations. Only the scans
            that serve inside an outer model heed it.
    """

    order: Int[Array, " features"]
    length: Array
    assign: Array | bool = True
    refit: Array | bool = True
    greedy: bool = False
    hold: bool = False


Scan = Callable[[Key, Problem, State, Plan], tuple[State, Array]]
"""A Gibbs pass over the features, which redraws Z, the types, the transformations and the values.

It brings the state's statistics up to date. It also returns each feature's Occam factor, which is
what the feature's values cost in the search's score, or NaN for a feature that it did not visit.
"""


class Sweep(NamedTuple):
    """A model's exact sampler.

    Attributes:
        moves: made first, in order.
        scan: made last, so that the statistics are up to date between sweeps.
        matched: whether features can change places, so that each draw must be matched to earlier
            ones.
        passes: how many times the moves and the scan are made for one draw.
        slides: whether a feature can slide or turn in its frame, so that matching must try every
            way.
        vectorizes: whether a CPU can gain by running the chains of small data as one batch.
    """

    moves: tuple[Move, ...]
    scan: Scan
    matched: bool = True
    passes: int = 1
    slides: bool = True
    vectorizes: bool = True
