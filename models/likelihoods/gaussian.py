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
    """The base of the likelihoods in which a latent value is the activation plus Gaussian noise.

    Only these can have amplitudes.
    """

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
        """A copy of the likelihood with this value of ``heavy_tails``. None lets ``fit`` decide."""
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
        """The link between flat rows of data and their latent values, and a guess at those.

        Args:
            x: (rows, pixels) of the data, with NaN for missing values.
            units: the centre and scale in which the kernels work.

        Returns:
            The link, which holds the cells for the kernels, and (rows, pixels) of latent values.
        """

    @abc.abstractmethod
    def cells(self, latent: np.ndarray, cuts: Any, units: Units, where: Any = True) -> np.ndarray:
        """Convert latent Gaussian values to the data cells that they give, in the user's units.

        Args:
            latent: (..., rows, pixels), in the kernels' units.
            cuts: (pixels, cuts) of the cut points of a mixed table's ordered columns.
            units: the centre and scale in which the kernels work.
            where: a (rows, pixels) mask of the cells that are needed. Others may be left as 0.
        """

    def estimates(self, drawn: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """A point estimate of each of some cells from its posterior draws, usually their mean.

        Under heavy tails it is the median, as the mean of a few hundred draws is still rough.

        Args:
            drawn: (draws, cells) of the cells' values.
            pixels: the pixel that each cell lies in.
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
        """Each cell's residual over the noise's scale, mapped to a normal score under heavy tails.

        For a likelihood with latent values, x holds those and not the cells.
        """
        standardised = (x - activation) / params["noise"]
        if not self.heavy_tails:
            return standardised
        tail = special.stdtr(float(params[DEGREES]), -np.abs(standardised, dtype=float)).clip(
            1e-300
        )
        return np.where(terms.heavy, -np.sign(standardised) * special.ndtri(tail), standardised)
