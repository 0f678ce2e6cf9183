"""What the warm-up asks of a search for the main mode. Each engine supplies one."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from jax import Array

from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import State

if TYPE_CHECKING:
    from jaxtyping import Float

SEARCH_STREAM = 1
"""Keeps the search's random numbers apart from those of the sweeps."""

Progress = TypeVar("Progress", bound=tuple[Any, ...])


class Directions(NamedTuple):
    """The data's principal directions, from which a search may start.

    Attributes:
        mean: each pixel's mean.
        whiten: strongest first. It gives centred rows scores of variance 1.
        sample: the scores of some evenly spaced rows, and then 0 for any padding.
        strong: how many directions stand above the noise.
    """

    mean: Float[Array, " pixels"]
    whiten: Float[Array, "pixels directions"]
    sample: Float[Array, "directions sampled"]
    strong: Array


class Steps(NamedTuple):
    """Some steps for a chain's search to take.

    Attributes:
        first: the number of the first, which with the chain's seed fixes its random numbers.
        count: how many.
        strict: whether hyperparameters that the model fixes are obeyed. If not, they follow the
            data, which anneals: while little is explained, the noise is high.
        directions: the data's principal directions, if the search asked for them.
    """

    first: Array | int
    count: Array | int  # type: ignore[assignment]
    strict: Array | bool
    directions: Directions | None


class Search(abc.ABC, Generic[Progress]):
    """A way to find a model's main mode. Its steps need not leave the posterior invariant.

    It is a frozen dataclass, as a program is compiled for each one. Beside each chain's best state
    it keeps that chain's ``Progress``, a NamedTuple of counters that are its own.
    """

    @abc.abstractmethod
    def fresh(self, size: int) -> Progress:
        """One chain's progress before any step, with room for ``size`` features."""

    @abc.abstractmethod
    def advance(
        self, problem: Problem, seed: Array, state: State, progress: Progress, steps: Steps
    ) -> tuple[State, Progress, Array]:
        """Take some steps of the search in one chain, whose raw key is ``seed``.

        Returns the chain's best state, its new progress, and whether it has nothing left to try.
        """

    def reopened(self, progress: Progress, size: int) -> Progress:
        """One chain's progress once everything is worth trying again, with ``size`` features."""
        return self.fresh(size)

    def resumed(self, progress: Progress) -> Progress:
        """On the host: every chain's progress from a checkpoint, made fit to carry on from.

        An older release may have written the checkpoint.
        """
        return progress

    def directions(self, problem: Problem, most: int) -> Directions | None:
        """On the host: up to ``most`` principal directions of the data, to start the search from.

        It is None for a search that does not use them.
        """
        return None

    def is_long(self, problem: Problem, size: int, steps: int) -> bool:
        """Whether the search is long enough to repay the time that optimising its program takes.

        ``size`` is the truncation, and ``steps`` is how many steps it has taken so far.
        """
        return True
