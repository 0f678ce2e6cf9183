"""What a sweep is made of. Each model lists its own moves, in its method ``sweep``."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from ibpzoo.inference.interfaces.state import Plan, Problem, State
from ibpzoo.inference.numerics.randomness import Key


class Info(NamedTuple):
    """What a move reports besides the new state."""

    acceptance_rate: Array | float = 1.0
    """The share of its proposals that were accepted. A Gibbs or slice step always has 1."""


class Move(NamedTuple):
    """One step of a sweep. It leaves the posterior invariant."""

    name: str
    """Its label in saved fits and in ArviZ's ``sample_stats``."""
    step: Callable[[Key, Problem, State], tuple[State, Info]]
    keeps_z: bool = False
    """Whether it changes neither Z nor a stick, so that it is also valid inside an outer model."""


Scan = Callable[[Key, Problem, State, Plan], tuple[State, Array]]
"""A Gibbs pass over the features, which redraws Z, the types, the transformations and the values.

Its info is each feature's Occam factor, which the search uses.
"""


class Sweep(NamedTuple):
    """A model's sampler: its moves in order, and then its scan."""

    moves: tuple[Move, ...]
    scan: Scan
    matched: bool = True
    """Whether features can change places, so that each draw must be matched to earlier ones."""
    passes: int = 1
    """How many times all that is done for one draw, where recording a draw costs as much."""
    slides: bool = True
    """Whether a feature can slide or turn in its frame, so that matching must try every way."""
