"""What a model that conditions on X has in place of a likelihood of X."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from ibpzoo.models.likelihoods.likelihood import Layout, Likelihood, Units
from ibpzoo.models.likelihoods.moments import Moments
from ibpzoo.system.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Unmodelled(Likelihood):
    """The placeholder likelihood of a model that conditions on X, and does not generate it.

    X adds nothing to the density. The prior over Z depends on it instead.
    """

    generative: ClassVar[bool] = False
    by_pixel: ClassVar[bool] = False
    legend: ClassVar[str] = "Values are what goes with a bit's being on, and not what decides it."

    def resolved(self, X: Any, layout: Layout) -> Unmodelled:
        return self

    def generative_model(self, layout: Layout) -> NoReturn:
        raise InputError("A model that conditions on X cannot generate it. Give it X.")

    def units(self, X: np.ndarray, layout: Layout) -> Units:
        """Each flat pixel's mean and standard deviation in X, or a scale of 1 if it is constant.

        These serve only to show the bits in the data's terms, as the model's basis removes the
        units.
        """
        counts, means, squares, _ = Moments.of(X.reshape(len(X), -1))
        spread = np.sqrt(squares / counts.clip(1))
        return Units(means, np.where(spread > 0, spread, 1))

    def terms(self, units: Units, layout: Layout) -> Any:
        return _NoTerms()

    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        return {}


class _NoTerms(NamedTuple):
    """The kernels' form of ``Unmodelled``: no offset, and log densities that are always 0."""

    @property
    def has_offset(self) -> bool:
        return False

    def log_likelihood(self, *_: Any) -> float:
        return 0.0

    def log_prior(self, *_: Any) -> float:
        return 0.0
