"""The likelihood of features that hide what lies behind them."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar

import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpy.random import Generator

from ibpzoo.inference.interfaces.likelihood import Params
from ibpzoo.inference.occlusion.masks import LOOK_SCALE
from ibpzoo.models.columns.column import Column
from ibpzoo.models.common import hyperpriors
from ibpzoo.models.common.hyperpriors import Floored, Setting
from ibpzoo.models.likelihoods.gaussian_terms import NOISE_FLOOR, GaussianTerms
from ibpzoo.models.likelihoods.likelihood import GenerativeModel, Layout, Likelihood, Units
from ibpzoo.models.likelihoods.moments import Moments
from ibpzoo.system.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Opaque(Likelihood):
    """For images of objects that hide each other, under ``TransformedIBP``.

    Each feature has a mask, and an appearance inside it. Each occurrence has a depth. A pixel shows
    the nearest occurrence whose mask covers it, or else the background, plus Gaussian noise.

    Args:
        noise: its standard deviation, in the data's units: a number, a NumPyro distribution, or
            None to learn it under a weak prior.
        background: whether to learn one that all the images share. Otherwise it is 0.
    """

    noise: Setting = None
    background: bool = True
    _look: dist.Normal | None = dataclasses.field(default=None, init=False, repr=False)
    """The prior of each channel of an appearance and of the background, scaled to the data."""
    flag: ClassVar[str] = "opaque"
    opaque: ClassVar[bool] = True
    furthest: ClassVar[float | None] = 1e4

    def __post_init__(self) -> None:
        self._set("noise", hyperpriors.checked("noise", self.noise))
        hyperpriors.shape_of("noise", self.noise, ())
        if not isinstance(self.background, bool | np.bool_):
            raise TypeError(f"background must be True or False, not {self.background!r}.")
        self._set("background", bool(self.background))

    def resolved(self, X: Any, layout: Layout) -> Opaque:
        if len(layout.item) < 2:
            raise InputError(
                f"Opaque() is for images, and these items have the shape {layout.item}. Give X as "
                "(rows, height, width), or with its channels last."
            )
        appearance_prior: Any = self._look or self._look_for(X, layout)
        spread = (appearance_prior.scale + 0 * appearance_prior.loc).max() / LOOK_SCALE
        noise = Floored(NOISE_FLOOR * spread, spread / 2) if self.noise is None else self.noise
        return self.replace(noise=noise, _look=appearance_prior)

    def restored(self, units: Units, item: tuple[int, ...], columns: tuple[Column, ...]) -> Opaque:
        appearance_prior = dist.Normal(
            units.centre.reshape(item)[0, 0], LOOK_SCALE * units.scale.reshape(())
        )
        return self.replace(_look=appearance_prior)

    def generative_model(self, layout: Layout) -> GenerativeModel:
        """Sample the noise and background sites, and return the appearances' prior and ``observe``.

        ``observe`` takes a pair: the appearance that shows at each pixel, which is 0 where the
        background shows, and a mask of the pixels that some feature covers.
        """
        appearance_prior: Any = self._look
        noise = hyperpriors.sample("noise", self.noise)
        background = 0.0
        if self.background:
            background = hyperpriors.sample(
                "offset", appearance_prior.expand(layout.item), layout.item
            )
        return GenerativeModel(
            appearance_prior,
            lambda shown: dist.Normal(shown[0] + (1 - shown[1]) * background, noise),
        )

    def units(self, X: np.ndarray, layout: Layout) -> Units:
        appearance_prior: Any = self._look
        centre = np.zeros(layout.item) + np.asarray(appearance_prior.loc, float)
        return Units(
            centre.ravel(), np.asarray(appearance_prior.scale, float).ravel()[:1] / LOOK_SCALE
        )

    def terms(self, units: Units, layout: Layout) -> GaussianTerms:
        unit = units.scale.reshape(())
        noise, scale = (
            hyperpriors.hyper(setting, unit) for setting in (self.noise, float(LOOK_SCALE * unit))
        )
        background = np.full(units.centre.size, LOOK_SCALE, np.float32)
        return OpaqueTerms(noise, scale, background if self.background else None)

    def learned(self, params: dict[str, np.ndarray], units: Units) -> dict[str, np.ndarray]:
        if isinstance(self.noise, float):
            return {}
        return {"noise": params["noise"] * units.scale.astype(np.float32)}

    def cell_means(self, terms: Any, params: Params, activation: np.ndarray) -> np.ndarray:
        return activation

    def residuals(
        self, terms: Any, params: Params, x: np.ndarray, activation: np.ndarray, rng: Generator
    ) -> np.ndarray:
        return (x - activation) / params["noise"]

    @property
    def has_offset(self) -> bool:
        return self.background

    def _look_for(self, X: Any, layout: Layout) -> dist.Normal:
        """The normal prior of each channel of a feature's appearance and of the background.

        Its mean is that channel's in X, or 0 with no background. Its scale is ``LOOK_SCALE`` times
        the spread of all the values. With X as None, the data is taken to be standardised.
        """
        if X is None:
            return dist.Normal(np.zeros(layout.item[2:]), LOOK_SCALE)
        moments = Moments.of(X)
        (counts, means, squares, _) = moments
        xp = moments.xp
        centre = (counts * means).sum((0, 1)) / xp.maximum(counts.sum((0, 1)), 1) * self.background
        spread = xp.sqrt(
            (squares + counts * (means - centre) ** 2).sum() / xp.maximum(counts.sum(), 1)
        )
        size = abs(centre).max()
        varies = spread > 64 * xp.finfo(means.dtype).eps * size
        return dist.Normal(
            centre, LOOK_SCALE * xp.where(varies, spread, xp.where(size > 0, size, 1))
        )


class OpaqueTerms(GaussianTerms):
    """The noise and the background, for the kernels. The features' prior is in ``OpaquePrior``."""

    __slots__ = ()

    def log_prior(self, params: Params, features: Array, offset: Array) -> Array:
        return super().log_prior(params, features[:0], offset)
