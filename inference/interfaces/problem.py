"""A model with its data, as the kernels take them, and what they ask of each of its parts."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from jax import Array

from ibpzoo.inference.data.rows import Data, Inputs, Tile
from ibpzoo.inference.interfaces.amplitudes import Amplitudes
from ibpzoo.inference.interfaces.likelihood import LikelihoodTerms, is_quadratic
from ibpzoo.inference.interfaces.link import Link
from ibpzoo.inference.interfaces.placement import Placement
from ibpzoo.inference.interfaces.state import Shared, State
from ibpzoo.inference.interfaces.tails import Tails, tails_of
from ibpzoo.inference.numerics.hyper import Hyper

if TYPE_CHECKING:
    from jaxtyping import Float

    from ibpzoo.inference.interfaces.moves import Move

AnyPart = TypeVar("AnyPart", bound="Part")

EVERY_FEATURE = slice(None)
"""Asks a ``Prior`` about all the features at once, in place of one feature's index."""


class Prior(Protocol):
    """A prior over Z, as a pytree. Every scan takes its prior odds from here, and nowhere else."""

    @property
    def alpha(self) -> Hyper:
        """How α is set: fixed, or learned under a prior."""

    def log_odds(self, shared: Shared, k: Array | slice, rows: Tile | Data) -> Array:
        """The log odds that rows have a feature, before their data is seen.

        Args:
            shared: the sticks, and any variables of the prior's own.
            k: one feature's index, or ``EVERY_FEATURE``.
            rows: the rows in question, with their ``inputs``.

        Returns:
            (rows,) for one feature, or (features, rows). If all rows have the same odds, that axis
            may have length 1.
        """

    def log_chances(self, shared: Shared, rows: Tile | Data) -> tuple[Array, Array]:
        """The log probabilities of having and of lacking each feature, (features, #rows) each."""

    def log_prob(self, problem: Problem, state: State) -> Array:
        """The log density of Z, the transformations, α, the sticks and the prior's variables."""

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        """The moves that redraw α, the sticks and the prior's own variables."""


class RowModel(Protocol):
    """How a state holds what each row has: as 0 or 1, to a degree, or as a list of occurrences."""

    @property
    def amplitudes(self) -> Amplitudes | None:
        """The prior of the degree to which a row has a feature, or None if it is always 1."""

    def empty(self, problem: Problem, size: int) -> State:
        """A state with room for ``size`` features, of which no row has any."""

    def settled(self, problem: Problem, state: State, size: int) -> State:
        """A search's state with room for ``size`` features, fit to start exact sweeps from."""

    def activation(self, problem: Problem, state: State, tile: Tile) -> Array:
        """(rows, pixels): the offset plus the placed features of a tile's rows."""

    def loads(self, state: State) -> Float[Array, "features rows"]:
        """How much of each feature each row has: Z times the row's amplitude.

        A row that has the feature several times takes its mean amplitude.
        """

    def log_prob(self, problem: Problem, state: State) -> Array | float:
        """The log density of any of the rows' variables that the prior leaves out."""

    def worth(self, problem: Problem, state: State, costs: Array | float) -> Array:
        """For the search: each feature's log prior of Z at its best stick, less ``costs``.

        ``costs`` is the Occam factor of each feature's values. The result has shape (features,).
        """

    def standardised(self, problem: Problem, state: State) -> State:
        """The state as running means take it.

        Any learned scale of amplitudes is divided out, and Z leaves out what is off the screen.
        """

    def by_feature(self, problem: Problem, state: State) -> dict[str, Array]:
        """What a draw records of the rows besides Z, with the features first and the rows last."""


class Part:
    """An optional part of a model, as a pytree. It owns its variables, their density and moves.

    A subclass overrides what it needs: by default a part has nothing and changes nothing.
    """

    def initial(self, problem: Problem, size: int) -> tuple[Any, ...]:
        """The part's variables at the start of a chain with ``size`` features, as NamedTuples."""
        return ()

    def log_prob(self, problem: Problem, state: State) -> Array | float:
        """What the part adds to the model's log density."""
        return 0.0

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        """The moves that redraw the part's variables in each sweep."""
        return ()

    def completed(self, data: Data, state: State) -> Data:
        """The data as the other kernels should see it, given the part's variables in ``state``."""
        return data

    def refitted(self, problem: Problem, state: State) -> State:
        """For the search: the state with the part's variables at their best, given the others."""
        return state


class Factor(Part):
    """A part whose density depends on Z, such as the triplets of a supervised model."""


class LinkedPart(Part):
    """The part that holds the cells, when the other kernels see only latent values behind them."""

    link: Link


class Baseline(Part):
    """A part that adds to each row's activation some function of that row's known inputs."""

    def of_inputs(self, shared: Shared) -> Callable[[Inputs], Array]:
        """The function from rows' inputs to what the part adds to their activation.

        It is a pytree, uses the part's variables in ``shared``, and gives (rows, pixels).
        """
        raise TypeError(f"{type(self).__name__} must say what it adds to the activation.")

    def stretch_log_ratio(self, state: State, step: Float[Array, " pixels"]) -> Array | float:
        """The change in each pixel's log prior if the part adds exp(``step``) times as much to it.

        It includes the log Jacobian of that stretch.
        """
        raise TypeError(f"{type(self).__name__} cannot be used with latent values.")

    def stretched(self, state: State, factor: Float[Array, " pixels"]) -> State:
        """The state in which the part adds ``factor`` times as much to each pixel's activation."""
        raise TypeError(f"{type(self).__name__} cannot be used with latent values.")


class Problem(NamedTuple):
    """The data and the parts of a model, in the form that the kernels take.

    It is an argument of every compiled program, so other values compile nothing new.

    Attributes:
        data: the rows. With latent values it holds a first guess at those, and ``link`` the cells.
        likelihood: how an activation becomes data, and the prior of the features' values.
        placement: the transformations that a row may apply to a feature.
        prior: the prior over Z.
        rows: how a state holds what each row has.
        parts: any further parts, in the order of their moves.
    """

    data: Data
    likelihood: LikelihoodTerms
    placement: Placement
    prior: Prior
    rows: RowModel
    parts: tuple[Part, ...] = ()

    def parts_of(self, kind: type[AnyPart]) -> list[AnyPart]:
        """The problem's parts that are instances of ``kind``."""
        return [part for part in self.parts if isinstance(part, kind)]

    @property
    def link(self) -> Link | None:
        """How the cells follow from latent values, if the model has any."""
        return next((part.link for part in self.parts_of(LinkedPart)), None)

    @property
    def tails(self) -> Tails | None:
        """The likelihood's heavy tails, if it has any."""
        return tails_of(self.likelihood)

    @property
    def keeps_r(self) -> bool:
        """Whether ``State.r`` has a column for each row. If not, one stands for all rows."""
        return self.placement.by_row

    @property
    def row_axis_names(self) -> tuple[str, ...]:
        """The names that an axis over this problem's rows has in the state's annotations."""
        return ("rows", "#rows") if self.keeps_r else ("rows",)

    @property
    def part_moves(self) -> tuple[Move, ...]:
        """The moves of all the problem's parts, in order."""
        return tuple(move for part in self.parts for move in part.moves(self))

    def initial_parts(self, size: int) -> tuple[Any, ...]:
        """The variables of all the parts at the start of a chain with ``size`` features."""
        return tuple(values for part in self.parts for values in part.initial(self, size))

    def completed(self, state: State) -> Problem:
        """The problem given the parts' variables, such as latent values or each cell's weight.

        Kernels that know nothing of those parts then see plain data. Completing a problem again
        replaces what an earlier state gave it.
        """
        data = self.data
        for part in self.parts:
            data = part.completed(data, state)
        return self._replace(data=data).with_baselines(state)

    def with_baselines(self, shared: Shared) -> Problem:
        """The problem whose tiles allow for what each ``Baseline`` adds under these variables."""
        if not (parts := self.parts_of(Baseline)):
            return self
        baselines = tuple(part.of_inputs(shared) for part in parts)
        subtracts = is_quadratic(self.likelihood)
        data = dataclasses.replace(self.data, baselines=baselines, subtracts_baselines=subtracts)
        return self._replace(data=data)

    def refitted(self, state: State) -> State:
        """For the search: the state with each part's variables at their best, in turn."""
        for part in self.parts:
            state = part.refitted(self, state)
        return state
