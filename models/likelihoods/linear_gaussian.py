"""The linear-Gaussian likelihood, on the model's side. The kernels' is in ``gaussian_terms``."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.sparse
from jax import Array

from ibpzoo.inference.data.padding import Width, widened
from ibpzoo.inference.interfaces.tails import DEGREES
from ibpzoo.inference.latent.missing import MissingValues
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.hyperpriors import Floored, Setting
from ibpzoo.models.common.remedies import Change, Symptoms
from ibpzoo.models.likelihoods.gaussian import Gaussian
from ibpzoo.models.likelihoods.gaussian_terms import (
    FEATURE_FLOOR,
    NOISE_FLOOR,
    OFFSET_SCALE,
    SCALES,
    GaussianTerms,
    StudentTerms,
    degrees_prior,
)
from ibpzoo.models.likelihoods.likelihood import GenerativeModel, Layout, Units
from ibpzoo.models.likelihoods.moments import Moments, wild_rows


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LinearGaussian(Gaussian):
    """For real data: a row is an offset, plus its features, plus Gaussian noise.

    Each scale is a number (fixed), a NumPyro distribution (learned under that prior), or None
    (learned under a weak prior scaled to the data). A learned scale has a value for each column
    of a table, and one value for images and transformed models.

    Args:
        noise: σx, the noise's standard deviation, in the data's units.
        feature_scale: σv, the prior standard deviation of a feature's values, in those units.
        offset: whether to learn a value for each column or pixel that every row starts from.
            A NumPyro ``Normal`` gives its prior.
        heavy_tails: whether the noise is Student's t, with ``noise`` as its scale and its degrees
            of freedom learned. None lets ``fit`` decide. With None or True, ``fit`` also takes wild
            cells and missing-value codes as missing. False takes every cell at its word.
    """

    noise: Setting = None
    feature_scale: Setting = None
    offset: bool | dist.Normal = True
    heavy_tails: bool | None = dataclasses.field(default=None, kw_only=True)
    flag: ClassVar[str] = "linear-gaussian"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in SCALES:
            self._set(name, hyperpriors.checked(name, getattr(self, name)))
        if isinstance(self.offset, np.bool_):
            self._set("offset", bool(self.offset))
        if not isinstance(self.offset, bool | dist.Normal):
            raise TypeError(f"offset must be True, False or a NumPyro Normal, not {self.offset!r}.")

    def resolved(self, X: Any, layout: Layout) -> LinearGaussian:
        if not (self.noise is None or self.feature_scale is None or self.offset is True):
            return self
        centre, spread = self._moments(X, layout)
        defaults: dict[str, Any] = {}
        if self.noise is None:
            defaults["noise"] = Floored(NOISE_FLOOR * spread, spread / 2)
        if self.feature_scale is None:
            defaults["feature_scale"] = Floored(FEATURE_FLOOR * spread, spread)
        if self.offset is True:
            defaults["offset"] = dist.Normal(centre, OFFSET_SCALE * spread + 0 * centre)
        return self.replace(**defaults)

    def remedy(self, symptoms: Symptoms) -> Change | None:
        if "spread" in symptoms.kinds and isinstance(self.noise, float):
            learning = self.replace(noise=None)
            return Change(
                "learning the noise", "--likelihood linear-gaussian", {"likelihood": learning}
            )
        return super().remedy(symptoms)

    def generative_model(self, layout: Layout) -> GenerativeModel:
        shape = layout.item if layout.by_column else ()
        noise, scale = (hyperpriors.sample(name, getattr(self, name), shape) for name in SCALES)
        offset: Any = 0.0
        if isinstance(self.offset, dist.Normal):
            offset = hyperpriors.sample("offset", self.offset, layout.item)
        family: Any = dist.Normal
        if self.heavy_tails:
            family = functools.partial(dist.StudentT, hyperpriors.sample(DEGREES, degrees_prior()))
        return GenerativeModel(
            dist.Normal(0.0, scale), lambda total: family(offset + total, noise), noise
        )

    def units(self, X: np.ndarray, layout: Layout) -> Units:
        centre = np.zeros(layout.item)
        if isinstance(self.offset, dist.Normal):
            hyperpriors.shape_of("offset", self.offset, layout.item)
            centre = centre + np.asarray(self.offset.loc, np.float64)
        return Units(centre.ravel(), np.ravel(self._moments(X, layout)[1]))

    def terms(self, units: Units, layout: Layout) -> GaussianTerms:
        shape = layout.item if layout.by_column else ()
        unit = units.scale.reshape(shape)
        for name in SCALES:
            hyperpriors.shape_of(name, getattr(self, name), shape)
        offset_scale = None
        if isinstance(self.offset, dist.Normal):
            scale = np.broadcast_to(np.asarray(self.offset.scale, np.float64), layout.item)
            offset_scale = (scale.ravel() / units.scale).astype(np.float32)
        noise, feature_scale = (hyperpriors.hyper(getattr(self, name), unit) for name in SCALES)
        terms = GaussianTerms(noise, feature_scale, offset_scale)
        return StudentTerms.of(terms) if self.heavy_tails else terms

    def widened(self, terms: GaussianTerms, width: Width, more: int) -> GaussianTerms | None:
        noise, scale = (
            hyperpriors.widened_hyper(getattr(self, name), terms.noise.unit, more)
            for name in SCALES
        )
        if noise is None or scale is None or self.heavy_tails:
            return None
        offset_scale = widened(terms.offset_scale, more, "edge") if terms.has_offset else None
        return GaussianTerms(noise, scale, offset_scale, width)

    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        names = [name for name in SCALES if not isinstance(getattr(self, name), float)]
        scales = {name: params[name] * units.scale.astype(np.float32) for name in names}
        return scales | ({DEGREES: params[DEGREES]} if self.heavy_tails else {})

    @property
    def has_offset(self) -> bool:
        return self.offset is not False

    def screened(self, X: Any) -> Any:
        """The data with NaN throughout any row that has many outliers, under heavy tails.

        That is a row in which over a third of its values are outliers. Heavy tails take cells one
        by one. A row that is wild throughout would pull the degrees of freedom so low that features
        would be fitted to the other rows' noise.
        """
        if not self.heavy_tails:
            return X
        X = X.toarray() if scipy.sparse.issparse(X) else X
        xp: Any = jnp if isinstance(X, Array) else np
        return xp.where(wild_rows(X, xp).reshape(-1, *[1] * (X.ndim - 1)), np.nan, X)

    def link(self, x: np.ndarray, units: Units) -> tuple[MissingValues, np.ndarray]:
        cells: Any = ((x - units.centre) / units.scale).astype(np.float32)
        log_unit: Any = np.broadcast_to(np.log(units.scale), x.shape[1]).astype(np.float32)
        return MissingValues(cells.T, log_unit[:, None]), np.nan_to_num(cells)

    def cells(self, latent: np.ndarray, cuts: Any, units: Units, where: Any = True) -> np.ndarray:
        return latent * units.scale + units.centre

    def _moments(self, X: Any, layout: Layout) -> tuple[Any, Any]:
        """The (centre, spread) of the data, to which default priors and the kernels' units scale.

        The centre is each pixel's mean, or 0 with no offset. The spread is the root mean square
        about it: one for each column of a table, or else one in all. With X as None they are 0 and
        1.
        """
        if X is None:
            return np.zeros(layout.item), np.ones(layout.item if layout.by_column else ())
        moments = Moments.winsorised(X) if self.heavy_tails else Moments.of(X)
        (counts, means, squares, _) = moments
        xp = moments.xp
        overall = 0 if layout.by_column else (counts * means).sum() / xp.maximum(counts.sum(), 1)
        centre = xp.where(counts > 0, means, overall) * self.has_offset
        squares = squares + counts * (means - centre) ** 2
        if layout.by_column:
            spread = xp.sqrt(squares / xp.maximum(counts, 1))
            size = xp.abs(centre)
        else:
            spread = xp.sqrt(squares.sum() / xp.maximum(counts.sum(), 1))
            size = abs(centre).max()
        # What is constant but for rounding has no spread, and takes its own size as its unit.
        varies = spread > 64 * xp.finfo(means.dtype).eps * size
        return centre, xp.where(varies, spread, xp.where(size > 0, size, 1))
