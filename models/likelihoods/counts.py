"""``Counts``: features that add up to the mean of negative-binomial counts."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from jax.sharding import Mesh
from numpy.random import Generator
from scipy import special

from ibpzoo.inference.counts import cells
from ibpzoo.inference.counts.variables import CountTerms
from ibpzoo.inference.interfaces.likelihood import Params
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.hyperpriors import Setting
from ibpzoo.models.common.known_features import KnownFeatures
from ibpzoo.models.common.usual_counts import usual_row
from ibpzoo.models.likelihoods.likelihood import (
    Fault,
    GenerativeModel,
    Layout,
    Likelihood,
    Units,
    normal_scores,
)
from ibpzoo.models.likelihoods.poisson import MOST_COUNT, Poisson
from ibpzoo.system.errors import InputError

DISPERSION_PRIOR = math.log(0.02), 2.0
"""The mean and standard deviation of the log dispersion, under its default prior."""

USUAL_FEATURES = 4
"""By default, a feature is expected to give a row a row's usual total over this number."""

SCALE_WITHOUT_DATA = 100.0
"""The default ``scale`` where there is no data to set it, as in ``simulate``."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Counts(Likelihood):
    """For counts that are sums of parts: mutational signatures, gene programs or topics.

    Each feature is a distribution over the columns. A row's amplitude for it is the count that it
    is expected to give, and a cell with the mean μ has the variance μ + dispersion · μ².

    Args:
        dispersion: a number, a NumPyro distribution, or None for a wide log-normal prior.
        known: a table of features to hold fixed, beside which new ones may be found. It may have
            them as rows or as columns. A DataFrame is matched to the data's columns by name.
        names, columns: the names of the rows and columns of ``known``, if it has none of its own.
        scale: roughly the count that a feature gives a row, on which the amplitudes' prior is
            centred. By default it is a quarter of the geometric mean of the rows' totals.
        profile: a positive weight for each column, about which new features' values vary. If
            ``scale`` is left to the data, so is this. Otherwise it is flat by default.

    >>> ibp.Counts(known=[[8, 1, 1], [0, 1, 3]], names=["sun", "smoke"])
    Counts(known=<table of 2 x 3>)
    """

    dispersion: Setting = None
    known: Any = None
    _: dataclasses.KW_ONLY
    names: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    scale: float | None = None
    profile: Any = None

    flag: ClassVar[str] = "counts"
    linear: ClassVar[bool] = False
    by_pixel: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self._set("dispersion", hyperpriors.checked("dispersion", self.dispersion))
        hyperpriors.shape_of("dispersion", self.dispersion, ())
        if self.scale is not None:
            self._set("scale", hyperpriors.checked("scale", self.scale, learned=False))
        if self.profile is not None:
            self._set("profile", np.array(self.profile, float))
            if self.profile.ndim != 1 or not (np.isfinite(self.profile) & (self.profile > 0)).all():
                raise InputError("profile must be a list of positive numbers, one for each column.")
        if self.known is not None:
            table = KnownFeatures.checked(self.known, self.names, self.columns)
            for field, value in zip(("known", "names", "columns"), table, strict=True):
                self._set(field, value)
        elif self.names is not None or self.columns is not None:
            raise InputError("names and columns are those of known. Give that, or leave them out.")

    def __repr__(self) -> str:
        plain = self.replace(known=None, names=None, columns=None, profile=None)
        arguments = [Likelihood.__repr__(plain).partition("(")[2][:-1]]
        if self.known is not None:
            arguments.append("known=<table of {} x {}>".format(*self.known.shape))
        if self.profile is not None:
            arguments.append("profile=…")
        return f"Counts({', '.join(filter(None, arguments))})"

    @property
    def constrained(self) -> bool:
        return isinstance(self.dispersion, float)

    @property
    def n_known(self) -> int:
        """How many features are known, once they have been matched to the data's columns."""
        return 0 if self.known is None else len(self.known)

    def for_columns(self, labels: Sequence[Any] | pd.Index | None, width: int) -> Self:
        """A copy whose known features are rows that sum to 1, over the data's columns in order.

        Args:
            labels: the names of the data's columns, or None if it has none.
            width: how many columns it has.
        """
        if self.known is None:
            return self
        table = KnownFeatures(self.known, self.names, self.columns).matched(labels, width)
        return self.replace(known=table.values, names=table.names, columns=table.columns)

    def resolved(self, X: Any, layout: Layout) -> Self:
        require_table(layout.item)
        if self.scale is None and isinstance(X, jax.core.Tracer):
            raise InputError("With X traced, Counts cannot set its scale. Give it a scale.")
        if self.profile is not None and self.profile.shape != layout.item:
            raise InputError(f"profile needs a value for each of the {layout.item[0]} columns.")
        prior = dist.LogNormal(*DISPERSION_PRIOR) if self.dispersion is None else self.dispersion
        likelihood = self.for_columns(None, layout.item[0]).replace(dispersion=prior)
        if X is None:
            return likelihood.replace(scale=self.scale or SCALE_WITHOUT_DATA)
        return likelihood.scaled_to(X)

    def scaled_to(self, X: Any, mesh: Mesh | None = None) -> Self:
        """A copy with the ``scale`` and ``profile`` of the counts X, unless it has a scale.

        ``mesh`` holds the devices over whose processes the rows are pooled, if any.
        """
        if self.scale is not None:
            return self
        usual_total, profile = usual_row(X, mesh)
        return self.replace(
            scale=usual_total / USUAL_FEATURES,
            profile=profile if self.profile is None else self.profile,
        )

    def log_profile(self, width: int) -> np.ndarray:
        """The prior mean of a new feature's log values in ``width`` columns, less its own mean."""
        logs = np.zeros(width) if self.profile is None else np.log(self.profile)
        return (logs - logs.mean()).astype(np.float32)

    def as_typed(self, screened: bool, table: pd.DataFrame | None) -> Self:
        return self.without_priors().replace(scale=None, profile=None)

    def generative_model(self, layout: Layout) -> GenerativeModel:
        """Sample the dispersion. A feature's prior is that of the normals behind its values."""
        dispersion = hyperpriors.sample("dispersion", self.dispersion)
        return GenerativeModel(
            dist.Normal(), lambda total: NegativeBinomial(total + cells.BACKGROUND, dispersion)
        )

    def units(self, X: np.ndarray, layout: Layout) -> Units:
        return Units(np.zeros(1), np.ones(1))

    def terms(self, units: Units, layout: Layout) -> Any:
        known = np.zeros((0, *layout.item)) if self.known is None else self.known
        log_scale = np.float32(math.log(self.scale or SCALE_WITHOUT_DATA))
        dispersion = hyperpriors.hyper(self.dispersion)
        return CountTerms(dispersion, log_scale, self.log_profile(*layout.item), np.float32(known))

    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        is_fixed = isinstance(self.dispersion, float)
        return {name: params[name] for name in ("dispersion", "size_spread")[is_fixed:]}

    def measured(self, pixels: int) -> np.ndarray:
        return np.zeros(pixels, bool)

    def residuals(
        self, terms: Any, params: Params, x: np.ndarray, activation: np.ndarray, rng: Generator
    ) -> np.ndarray:
        size = 1 / float(params["dispersion"])
        chance = size / (size + activation.astype(float) + cells.BACKGROUND)
        below = np.where(x > 0, special.betainc(size, np.maximum(x, 1), chance), 0)
        return normal_scores(below, special.betainc(size, x + 1, chance), rng)

    def fault(self, X: np.ndarray) -> Fault:
        return Fault(
            Poisson().fault(X).cells,
            f"Counts needs whole numbers from 0 to {MOST_COUNT:,}",
            "Give the raw counts, before any scaling or logarithm, with NaN for a missing one.",
        )


def require_table(item: tuple[int, ...]) -> None:
    """Refuse rows of the shape ``item`` unless they are those of a table."""
    if len(item) != 1:
        raise InputError(
            f"Counts needs a table, but each row has the shape {item}. Flatten the rows, with "
            "X.reshape(len(X), -1)."
        )


class NegativeBinomial(dist.GammaPoisson):
    """A negative binomial by its mean and dispersion, whose log density is accurate for any count.

    NumPyro's log density is a difference of terms that are huge when counts are.
    """

    def __init__(self, mean: Array, dispersion: Array) -> None:
        super().__init__(1 / dispersion, 1 / (dispersion * mean), validate_args=False)

    def log_prob(self, value: Any) -> Array:
        dispersion = 1 / self.concentration
        mean = self.concentration / self.rate
        return cells.fit(value, mean, dispersion) + cells.saturated(value, dispersion)
