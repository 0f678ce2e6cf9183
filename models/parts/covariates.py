"""Covariates: known variables of each row, whose effects are estimated beside the features."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.sharding import Mesh

from ibpzoo.inference.interfaces.state import Shared
from ibpzoo.inference.kernels.slopes import COVARIATES, Regression, Slopes
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.models.likelihoods.gaussian import Gaussian
from ibpzoo.models.likelihoods.likelihood import Layout, Likelihood, Units
from ibpzoo.models.likelihoods.poisson import Poisson
from ibpzoo.models.parts.design import Levels, as_table, design_of, levels_in, term_names
from ibpzoo.models.parts.part import ModelPart, Sites
from ibpzoo.system import memory
from ibpzoo.system.errors import InputError

if TYPE_CHECKING:
    from ibpzoo.models.model import Model

PRIOR_SCALE = 2.5
"""A slope's prior standard deviation, with both sides standardised (Gelman and others, 2008)."""

CLEAR = 3.5
"""The summary names a slope that lies this many posterior standard deviations from 0. Among a few
thousand slopes that are truly 0, about one would."""

SHOWN = 3
"""The summary names at most this many columns for each covariate."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Covariates(ModelPart):
    """A regression of every column on each row's covariates C, which adds to its activation.

    The generative model::

        slopes[p, d] ~ Normal(0, 2.5 · column_spreads[d] / spreads[p])
        activation[n] += (C[n] - means) @ slopes

    Attributes:
        columns: each covariate's name, with its levels or with None if it is a number.
        means: the mean of each column of the design.
        spreads: the standard deviation of each, or 1 for a level.
        column_spreads: those of the data's columns, or 1 on a scale of logarithms or latent values.
            It is None until the part is ``resolved``.
        centred: whether the means are subtracted. They are not if the model learns no offset, as
            nothing could then make up for them.
    """

    columns: Sequence[tuple[str, Sequence[str] | None]]
    means: np.ndarray
    spreads: np.ndarray
    column_spreads: np.ndarray | None = None
    centred: bool = True

    name: ClassVar[str] = COVARIATES
    site_names: ClassVar[tuple[str, ...]] = ("slopes",)
    variables: ClassVar[type] = Slopes

    def __post_init__(self) -> None:
        self._set(
            "columns", tuple((name, levels and tuple(levels)) for name, levels in self.columns)
        )

    @property
    def levels(self) -> Levels:
        """For each covariate by name: its levels, or None if it is a number."""
        return {name: None if levels is None else list(levels) for name, levels in self.columns}

    # The NumPyro model.

    def sample(self, inputs: Any, item: tuple[int, ...]) -> Array:
        scale = PRIOR_SCALE * self.column_spreads / self.spreads[:, None]  # type: ignore[operator]
        scale = np.broadcast_to(scale, (len(scale), math.prod(item))).reshape(-1, *item)
        slopes = numpyro.sample("slopes", dist.Normal(0.0, scale).to_event())
        return jnp.tensordot((inputs - self._origin) * self.spreads, slopes, 1)

    def refusal(self, model: Model) -> str | None:
        if model.family != "plain":
            return f"covariates cannot go with {type(model).__name__}. Use IBP, or leave them out."
        if not isinstance(model.likelihood, Gaussian | Poisson | None):
            return (
                "covariates need LinearGaussian(), Mixed() or Poisson(), and not "
                f"{type(model.likelihood).__name__}. For 0/1 data, use IBP(Mixed())."
            )
        return None

    # What the data settles.

    @classmethod
    def of(cls, given: Any, rows: int, mesh: Mesh | None = None) -> Self:
        table = as_table(given, rows)
        levels = levels_in(table, mesh)
        design = design_of(table, levels)
        count = gathered(mesh, rows).sum()
        means = gathered(mesh, design.sum(0)).sum(0) / count
        spreads = np.sqrt(gathered(mesh, ((design - means) ** 2).sum(0)).sum(0) / count)
        terms = np.array(term_names(levels))
        constant = [*terms[spreads <= 1e-12 * np.abs(means)]]
        constant += [
            name for name, categories in levels.items() if categories and len(categories) == 1
        ]
        if constant:
            raise InputError(
                f"The covariate '{constant[0]}' is the same in every row, so its effect is that of "
                "the offset. Leave it out."
            )
        is_number = np.isin(
            terms, [name for name, categories in levels.items() if categories is None]
        )
        return cls([*levels.items()], means, np.where(is_number, spreads, 1))

    def encoded(self, given: Any, rows: int) -> np.ndarray:
        if given is None:
            raise InputError(
                f"This fit has the covariates {[*self.levels]}. Give them for these rows too, as "
                "covariates=."
            )
        design = design_of(as_table(given, rows, self.levels), self.levels)
        return ((design - self.means) / self.spreads).astype(np.float32)

    def resolved(self, likelihood: Likelihood, X: Any, layout: Layout) -> Self:
        if self.column_spreads is not None:
            return self
        terms = len(self.means)
        columns = math.prod(layout.item)
        job = f"Fitting {terms} slopes for each of {columns:,} columns"
        memory.require(100 * terms**2 * columns, job, "Give fewer covariates, or merge levels.")
        column_spreads = np.ones(1) if X is None else likelihood.units(X, layout).scale
        return self.replace(column_spreads=column_spreads, centred=likelihood.has_offset)

    # The kernels' side.

    def terms(
        self, units: Units, inputs: np.ndarray | None, mesh: Mesh | None = None
    ) -> Regression:
        axes = np.eye(len(self.means))
        if inputs is not None:
            design = inputs - self._origin
            axes = np.linalg.eigh(gathered(mesh, design.T @ design).sum(0))[1]
        prior_scale = PRIOR_SCALE * self.column_spreads / units.scale  # type: ignore[operator]
        arrays: Any = self._origin, axes, prior_scale, np.log(self._unit(units))
        return Regression(*(array.astype(np.float32) for array in arrays))

    def to_sites(self, shared: Shared, item: tuple[int, ...], units: Units) -> Sites:
        slopes = shared.of(Slopes).slopes * self._unit(units).astype(np.float32)
        return {"slopes": slopes.reshape(*slopes.shape[:-1], *item)}

    def from_sites(self, sites: Sites, units: Units) -> Slopes:
        slopes = sites["slopes"].reshape(len(self.means), -1) / self._unit(units)
        return Slopes(slopes.astype(np.float32))

    # Results.

    def site_dims(self, item_dims: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        return {"slopes": ("covariate", *item_dims)}

    @property
    def coords(self) -> dict[str, np.ndarray]:
        return {"covariate": np.array(term_names(self.levels))}

    def traces(self, shared: Shared) -> Sites:
        """The root mean square of the standardised slopes in each draw, as ``slope_size``.

        ``shared`` holds the kernels' variables over (chain, draw).
        """
        return {"slope_size": np.sqrt(np.square(shared.of(Slopes).slopes).mean((-2, -1)))}

    def findings(self, draws: Sites, columns: Sequence[str]) -> list[str]:
        slopes = draws["slopes"]
        means = slopes.mean(0)
        low, high = np.quantile(slopes, [0.05, 0.95], axis=0)
        clarity = np.abs(means) / slopes.std(0).clip(1e-30)
        labels = [
            label
            for name, levels in self.levels.items()
            for label in (
                [f"{name}, per unit"]
                if levels is None
                else [f"{name}={level}, against {levels[0]}" for level in levels[1:]]
            )
        ]
        lines = ["The covariates' clearest effects, with 90% intervals. See fit.slopes for all."]
        for term, label in enumerate(labels):
            clear = [
                column for column in np.argsort(-clarity[term]) if clarity[term, column] > CLEAR
            ]
            lines.append(f"  {label}: a clear effect on {len(clear)} of {len(columns)} columns")
            lines += [
                f"    {means[term, column]:+.3g} "
                f"({low[term, column]:.3g} to {high[term, column]:.3g}) {columns[column]}"
                for column in clear[:SHOWN]
            ]
        return lines

    @property
    def _origin(self) -> np.ndarray:
        """The value of the standardised design at which the covariates add nothing."""
        return np.zeros(len(self.means)) if self.centred else -self.means / self.spreads

    def _unit(self, units: Units) -> np.ndarray:
        """The factor from slopes in the kernels' units to the user's, (terms, pixels or 1).

        ``units`` are the centre and scale of the activation.
        """
        return units.scale / self.spreads[:, None]
