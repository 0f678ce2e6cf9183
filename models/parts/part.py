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
    """The NamedTuple in which a chain's state holds the values of its sites."""

    @classmethod
    @abc.abstractmethod
    def of(cls, given: Any, rows: int, mesh: Mesh | None = None) -> Self:
        """Build the part from a user's inputs for the training rows, such as their covariates.

        Args:
            given: the inputs as the user gave them.
            rows: how many training rows this process has.
            mesh: the devices over whose processes the inputs' statistics are pooled, if any.
        """

    @abc.abstractmethod
    def refusal(self, model: Model) -> str | None:
        """An error message, with a remedy, if this part cannot go with the model, or else None."""

    @abc.abstractmethod
    def encoded(self, given: Any, rows: int) -> np.ndarray:
        """Check a user's raw inputs for ``rows`` rows, and encode them as numbers, (rows, values).

        The NumPyro program and the kernels both take them in this form.
        """

    @abc.abstractmethod
    def resolved(self, likelihood: Likelihood, X: Any, layout: Layout) -> Self:
        """A copy of the part with its priors scaled to X: the data, its moments, or None."""

    @abc.abstractmethod
    def sample(self, inputs: Any, item: tuple[int, ...]) -> Array:
        """Sample the part's NumPyro sites, and return what they add to activations, (rows, *item).

        Args:
            inputs: (rows, values) of the encoded inputs.
            item: the shape of one row's activation.
        """

    @abc.abstractmethod
    def terms(self, units: Units, inputs: np.ndarray | None, mesh: Mesh | None = None) -> Baseline:
        """The part in the form that the kernels use.

        Args:
            units: the centre and scale of the activation.
            inputs: (rows, values) of the encoded training inputs. With None, the result serves only
                for predictions.
            mesh: the devices over whose processes sums over rows are pooled, if any.
        """

    @abc.abstractmethod
    def to_sites(self, shared: Shared, item: tuple[int, ...], units: Units) -> Sites:
        """Convert the part's variables from the kernels' form to NumPyro sites in the user's units.

        Args:
            shared: the kernels' variables, over (chain, draw).
            item: the shape of one row's activation.
            units: the centre and scale of the activation.
        """

    @abc.abstractmethod
    def from_sites(self, sites: Sites, units: Units) -> tuple[Any, ...]:
        """Convert one draw of the part's sites to its ``variables`` in the kernels' units."""

    @abc.abstractmethod
    def site_dims(self, item_dims: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        """The dimension names of each of the part's sites, given those of one row of the data."""

    @property
    @abc.abstractmethod
    def coords(self) -> dict[str, np.ndarray]:
        """The labels along each dimension that the part adds to the results, by that one's name."""

    def traces(self, shared: Shared) -> Sites:
        """Named summaries of the part over (chain, draw), whose mixing the diagnostics judge.

        ``shared`` holds the kernels' variables over those axes. By default there are no summaries.
        """
        return {}

    @abc.abstractmethod
    def findings(self, draws: Sites, columns: Sequence[str]) -> list[str]:
        """Lines of text about the part's estimated effects, for a fit's summary and report.

        Args:
            draws: each of its sites over (draws, ...), as they are reported.
            columns: the name of each column of the data.
        """


@functools.cache
def part_types() -> dict[str, type[ModelPart]]:
    """Each kind of part in this folder, by its ``name``. Files can hold only these."""
    kinds = classes_in(__file__, __package__, ModelPart)  # type: ignore[type-abstract]
    return {kind.name: kind for kind in kinds if kind is not ModelPart}


def inputs_among(arguments: dict[str, Any]) -> dict[str, Any]:
    """Pick out, from a model's call, the inputs of its optional parts, such as covariates."""
    return {name: value for name, value in arguments.items() if name in part_types()}
