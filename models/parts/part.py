"""What a model and the host ask of an optional part that takes known inputs for each row."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from jax import Array
from jax.sharding import Mesh

from ibpzoo.inference.interfaces.problem import Baseline
from ibpzoo.inference.interfaces.state import Shared
from ibpzoo.models.common.finding import classes_in
from ibpzoo.models.common.value import Value
from ibpzoo.models.likelihoods.likelihood import Layout, Likelihood, Units

if TYPE_CHECKING:
    from ibpzoo.models.model import Model

Sites = dict[str, Any]
"""Values of a NumPyro model's sites, by name."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ModelPart(Value, abc.ABC):
    """A part that adds some function of each row's known inputs to that row's activation.

    A subclass in this folder is found by its ``name``. It is saved by its fields, which must be
    arrays or plain values. The kernels' side of it is a ``Baseline``.
    """

    name: ClassVar[str]
    """The keyword by which users give its inputs, to ``fit``, to predictions and to the model."""
    site_names: ClassVar[tuple[str, ...]]
    """The NumPyro sites that it samples."""
    variables: ClassVar[type]
    """The NamedTuple in which a chain's state holds those."""

    @classmethod
    @abc.abstractmethod
    def of(cls, given: Any, rows: int, mesh: Mesh | None = None) -> Self:
        """The part for a user's inputs for ``rows`` training rows, pooled over any processes."""

    @abc.abstractmethod
    def refusal(self, model: Model) -> str | None:
        """Why it cannot go with this model, with the remedy, or None if it can."""

    @abc.abstractmethod
    def encoded(self, given: Any, rows: int) -> np.ndarray:
        """(rows, values): a user's inputs, checked, as the program and the kernels take them."""

    @abc.abstractmethod
    def resolved(self, likelihood: Likelihood, X: Any, layout: Layout) -> Self:
        """A copy whose priors are scaled to the data X, or to its moments. X may be None."""

    @abc.abstractmethod
    def sample(self, inputs: Any, item: tuple[int, ...]) -> Array:
        """Sample its NumPyro sites, and give what they add to each row, (rows, *item)."""

    @abc.abstractmethod
    def terms(self, units: Units, inputs: np.ndarray | None, mesh: Mesh | None = None) -> Baseline:
        """The part as the kernels take it. With no ``inputs`` it serves only predictions."""

    @abc.abstractmethod
    def to_sites(self, shared: Shared, item: tuple[int, ...], units: Units) -> Sites:
        """Its sites in the user's units, from the kernels' variables over (chain, draw)."""

    @abc.abstractmethod
    def from_sites(self, sites: Sites, units: Units) -> tuple[Any, ...]:
        """Its ``variables`` in the kernels' units, from one draw of its sites."""

    @abc.abstractmethod
    def site_dims(self, item_dims: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        """The names of each site's dimensions, given those of one row of the data."""

    @property
    @abc.abstractmethod
    def coords(self) -> dict[str, np.ndarray]:
        """The labels along the dimensions that are its own."""

    def traces(self, shared: Shared) -> Sites:
        """Any numbers over (chain, draw) whose mixing the verdict should judge."""
        return {}

    @abc.abstractmethod
    def findings(self, draws: Sites, columns: Sequence[str]) -> list[str]:
        """Lines for the summary and the report, from its sites over (draws, ...) as reported."""


@functools.cache
def part_types() -> dict[str, type[ModelPart]]:
    """Each kind of part in this folder, by its ``name``. Files can hold only these."""
    kinds = classes_in(__file__, __package__, ModelPart)  # type: ignore[type-abstract]
    return {kind.name: kind for kind in kinds if kind is not ModelPart}
