"""What the likelihoods with Gaussian noise share: cells that follow from latent values."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any, ClassVar

import numpy as np

from ibpzoo.inference.interfaces.link import Link
from ibpzoo.models.likelihoods.likelihood import Likelihood, Units


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Gaussian(Likelihood):
    """A latent value is the activation plus Gaussian noise. Only these can have amplitudes."""

    quadratic: ClassVar[bool] = True

    @abc.abstractmethod
    def link(self, x: np.ndarray, units: Units) -> tuple[Link, np.ndarray]:
        """The link that holds some flat rows, and a first guess at their latent values."""

    @abc.abstractmethod
    def cells(self, latent: np.ndarray, cuts: Any, units: Units, where: Any = True) -> np.ndarray:
        """The cells that (..., rows, pixels) of latent values give. Only ``where`` is needed."""

    def estimates(self, drawn: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """From (draws, cells), which lie in these pixels, the best guess at each cell."""
        return drawn.mean(0, float)

    def contrasts(self, values: np.ndarray) -> np.ndarray:
        """Values over the pixels, less any part that no data could show."""
        return values

    def owners(self, pixels: int) -> np.ndarray:
        """The table's column that each pixel belongs to."""
        return np.arange(pixels)
