"""One chain's variables: the few that every model has, and those that each of its parts owns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from jax import Array

from ibpzoo.inference.data.rows import count
from ibpzoo.inference.interfaces.likelihood import Params
from ibpzoo.inference.numerics.axes import map_axis

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

Variables = TypeVar("Variables", bound=tuple[Any, ...])
"""A NamedTuple of arrays that one part of a model owns, and declares in its own file."""

PartVariables = dict[str, Any]
"""Each part's ``Variables``, under the name of their class."""


def by_class(*variables: tuple[Any, ...]) -> PartVariables:
    """A dictionary of some parts' NamedTuples by their class names, as ``State.parts`` is."""
    return {type(values).__name__: values for values in variables}


class Shared(Protocol):
    """The variables that all rows share. A ``State`` has them, and so does a posterior draw."""

    @property
    def log_sticks(self) -> Float[Array, " features"]:
        """The logarithm of each feature's stick, π."""

    @property
    def features(self) -> Float[Array, "features values"]:
        """Each feature's values, flat."""

    def of(self, kind: type[Variables]) -> Variables:
        """The variables of class ``kind``, which one of the model's parts owns."""


class State(NamedTuple):
    """One chain's variables, in the kernels' standardised units.

    Features are in no order: the sticks' density is symmetric, so they are sorted only for a
    reported draw, or inside a larger model. A state built from sorted sites must be shuffled before
    each sweep, or the order of the scan would depend on the sticks and bias it.

    Rows and pixels include the data's padding, where ``z`` is false and features are 0.

    Attributes:
        alpha: α, the expected number of features in a row.
        log_sticks: the logarithm of each feature's stick, π.
        features: each feature's values, flat.
        offset: what the features are added to.
        z: which rows have each feature.
        r: the transformation with which each row has each feature. Where the placement gives rows
            none of their own, it has one column of zeros that stands for all rows.
        params: the likelihood's hyperparameters, fixed and learned alike.
        statistics: the likelihood's sums over rows, as of the last scan of the features.
        types: each feature's type. They are all 0 unless the model has types.
        parts: the variables that the model's other parts own. Read them with ``of``.
    """

    alpha: Array
    log_sticks: Float[Array, " features"]
    features: Float[Array, "features values"]
    offset: Float[Array, " pixels"]
    z: Bool[Array, "features rows"]
    r: Int[Array, "features #rows"]
    params: Params
    statistics: Array
    types: Int[Array, " features"]
    parts: PartVariables

    @property
    def size(self) -> int:
        """The truncation: how many features there is room for."""
        return self.log_sticks.shape[-1]

    @property
    def counts(self) -> Float[Array, " features"]:
        """How many rows have each feature (the papers' m)."""
        return count(self.z)

    def of(self, kind: type[Variables]) -> Variables:
        """The state's variables of class ``kind``, which one of the model's parts owns."""
        return self.parts[kind.__name__]

    def get(self, kind: type[Variables]) -> Variables | None:
        """The state's variables of class ``kind``, or None if no part of the model owns any."""
        return self.parts.get(kind.__name__)

    def having(self, *variables: tuple[Any, ...]) -> State:
        """A copy of the state with these parts' variables, in place of any of the same classes."""
        return self._replace(parts=self.parts | by_class(*variables))

    def without(self, kind: type) -> State:
        """A copy of the state that lacks the part's variables of class ``kind``."""
        return self._replace(
            parts={name: values for name, values in self.parts.items() if name != kind.__name__}
        )

    def reordered(self, order: Int[Array, " features"]) -> State:
        """A copy whose k-th feature is this state's ``order[k]``, with all that belongs to it.

        Variables whose annotations cannot say that have a method ``reordered`` of their own.
        """
        state = map_axis(self, ("features",), lambda array, axis: array.take(order, axis))
        special = (values for values in self.parts.values() if hasattr(values, "reordered"))
        return state.having(*(values.reordered(order) for values in special))


def arrays_of(state: State) -> dict[str, Any]:
    """Every array of a state and of its parts by its field's name, but for the hyperparameters."""
    arrays = state._asdict()
    del arrays["params"], arrays["parts"]
    for variables in state.parts.values():
        arrays |= variables._asdict()
    return {name: array for name, array in arrays.items() if array is not None}
