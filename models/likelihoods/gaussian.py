"""What the likelihoods with Gaussian noise share: cells that follow from latent values."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special

from ibpzoo.inference.interfaces.likelihood import Params
from ibpzoo.inference.interfaces.link import Link
from ibpzoo.inference.interfaces.tails import DEGREES
from ibpzoo.models.common.remedies import Change, Symptoms
from ibpzoo.models.likelihoods.likelihood import Likelihood, Units


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Gaussian(Likelihood):
    """A latent value is the activation plus Gaussian noise. Only these can have amplitudes."""

    quadratic: ClassVar[bool] = True
    furthest: ClassVar[float | None] = 1e4

    def __post_init__(self) -> None:
        if self.heavy_tails is None:
            return
        if not isinstance(self.heavy_tails, bool | np.bool_):
            raise TypeError(
                f"heavy_tails must be True or False, or None, not {self.heavy_tails!r}."
            )
        self._set("heavy_tails", bool(self.heavy_tails))

    def settled(self) -> Self:
        return self.with_tails(False) if self.heavy_tails is None else self

    def with_tails(self, heavy: bool | None) -> Self:
        """A copy with this value of ``heavy_tails``."""
        return self.replace(heavy_tails=heavy)

    def as_typed(self, screened: bool, table: pd.DataFrame | None) -> Self:
        plain = self.without_priors()
        return plain.with_tails(None) if screened and not self.heavy_tails else plain

    def remedy(self, symptoms: Symptoms) -> Change | None:
        kinds = symptoms.kinds
        # A pattern that the features lack looks like heavy tails too, so it is mended first.
        has_outliers = kinds & {"wild", "outliers", "tails"} and "structure" not in kinds
        if self.heavy_tails or not has_outliers or not symptoms.has_measurements:
            return None
        reason = "heavy tails, which resist outliers"
        if "wild" in kinds:
            reason += " (or mend those values)"
        return Change(reason, "--heavy-tails", {"likelihood": self.with_tails(True)})

    @abc.abstractmethod
    def link(self, x: np.ndarray, units: Units) -> tuple[Link, np.ndarray]:
        """The link that holds some flat rows, and a first guess at their latent values."""

    @abc.abstractmethod
    def cells(self, latent: np.ndarray, cuts: Any, units: Units, where: Any = True) -> np.ndarray:
        """The cells that (..., rows, pixels) of latent values give. Only ``where`` is needed."""

    def estimates(self, drawn: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """From (draws, cells), which lie in these pixels, the best guess at each cell.

        Under heavy tails it is the median, as the mean of a few hundred draws is still rough.
        """
        return np.median(drawn, 0).astype(float) if self.heavy_tails else drawn.mean(0, float)

    def cell_means(self, terms: Any, params: Params, activation: np.ndarray) -> np.ndarray:
        return activation

    def cell_log_densities(
        self, terms: Any, params: Params, x: np.ndarray, activation: np.ndarray
    ) -> np.ndarray:
        squares = ((x - activation) / np.asarray(params["noise"])) ** 2
        if not self.heavy_tails:
            return -squares / 2
        degrees = float(params[DEGREES])
        return -(degrees + 1) / 2 * np.log1p(squares / degrees)

    def residuals(
        self, terms: Any, params: Params, x: np.ndarray, activation: np.ndarray, rng: Generator
    ) -> np.ndarray:
        """For a likelihood with latent values, x holds those."""
        t = (x - activation) / params["noise"]
        if not self.heavy_tails:
            return t
        tail = special.stdtr(float(params[DEGREES]), -np.abs(t, dtype=float)).clip(1e-300)
        return np.where(terms.heavy, -np.sign(t) * special.ndtri(tail), t)
