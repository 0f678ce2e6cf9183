"""The map between the kernels' variables and a model's NumPyro sites. Engines add their own."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ibpzoo.inference.core.sweep import Draw
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.state import State, by_class
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.model import Model
from ibpzoo.models.parts.part import Sites
from ibpzoo.sampler.draws import by_stick


class PlainSites:
    """Converts the kernels' variables to a model's NumPyro sites in the user's units, and back.

    It is the ``SiteMap`` of a model whose rows have each feature at most once.

    Args:
        model: the resolved model.
        item: the shape of one row.
        units: the centre and scale that standardised the data.
    """

    def __init__(self, model: Model, item: tuple[int, ...], units: Units) -> None:
        self.model = model
        self.item = item
        self.units = units
        self.likelihood = model.resolved_likelihood
        self.layout = model.layout(item)

    def to_sites(self, draws: Draw, xp: Any = np) -> Sites:
        shared: Any = draws.shared
        order = by_stick(shared.log_sticks, xp)
        sites = {name: values.copy() for name, values in self.learned(shared.params).items()}
        sites["breaks"] = -xp.diff(shared.log_sticks[order], prepend=np.float32(0))
        sites |= self.feature_sites(shared.features[order])
        if self.model.type_names:
            sites["types"] = shared.types[order]
        if self.likelihood.has_offset:
            offset = shared.offset * self.units.scale + self.units.centre
            sites["offset"] = offset.reshape((*shared.alpha.shape, *self.layout.item))
        for part in self.model.parts:
            sites |= part.to_sites(shared, self.item, self.units)
        sites |= self.own_sites(shared, order, xp)
        by_row = {name: xp.moveaxis(values[order], -1, 2) for name, values in draws.by_row.items()}
        return sites | self.row_sites(by_row)

    def traces(self, draws: Draw) -> Sites:
        traces = {}
        for name, values in self.learned(draws.shared.params).items():
            # A table's columns are pooled by their geometric mean, whatever their units.
            traces[name] = values.copy() if values.ndim == 2 else np.exp(np.log(values).mean(-1))
        for part in self.model.parts:
            traces |= part.traces(draws.shared)
        return traces

    def from_sites(self, sites: Sites, log_sticks: np.ndarray, in_use: int) -> PosteriorDraw:
        offset = np.zeros(math.prod(self.layout.item))
        if "offset" in sites:
            offset = (sites["offset"].ravel() - self.units.centre) / self.units.scale
        params = {
            name: np.float32(sites.get(name, setting.fixed) / setting.unit)
            for name, setting in self._settings.items()
        }
        variables = [part.from_sites(sites, self.units) for part in self.model.parts]
        fields: Any = (
            self.kernel_features(sites),
            offset.astype(np.float32),
            np.minimum(log_sticks, -1e-30 if self.model.is_dense else -1e-7).astype(np.float32),
            sites.get("types", np.zeros(len(log_sticks))).astype(np.int32),
            params,
            np.int32(in_use),
            by_class(*variables, *self.own_variables(sites)),
        )
        return PosteriorDraw(*fields)

    def learned(self, params: Any) -> Sites:
        """The learned hyperparameters among the kernels' ``params``, in the user's units."""
        return self.likelihood.learned(params, self.units)

    def feature_sites(self, features: Any) -> Sites:
        """The NumPyro sites of the features' values, shaped and in the user's units.

        ``features`` is the kernels' standardised array, (..., features, flat values).
        """
        shaped = features.reshape(*features.shape[:-1], *self.layout.feature)
        kind = np.int8 if self.likelihood.binary else np.float32
        return {"features": (shaped * self.units.scale).astype(kind)}

    def kernel_features(self, sites: Sites) -> np.ndarray:
        """The kernels' standardised features, (features, flat values), from one draw's sites."""
        flat = sites["features"].reshape(len(sites["features"]), -1)
        return (flat / self.units.scale).astype(np.float32)

    def own_sites(self, shared: State, order: Any, xp: Any) -> Sites:
        """The NumPyro sites of the variables that only this engine has, by default none.

        Args:
            shared: the variables that all rows share, over (chain, draw).
            order: the index that sorts an array over (chain, draw, feature) by stick.
            xp: the array library to work in: NumPy, or ``jax.numpy`` inside a trace.
        """
        return {}

    def own_variables(self, sites: Sites) -> list[Any]:
        """The variables that only this engine has and predictions need, from one draw's sites.

        Each is a NamedTuple for the draw's ``parts``. By default there are none.
        """
        return []

    def row_sites(self, by_row: Sites) -> Sites:
        """The NumPyro sites Z, R and W, for whichever of z, r and the amplitudes were recorded.

        ``by_row`` holds the recorded arrays by the kernels' names, over (chain, draw, row, stick).
        """
        sites = {}
        if "amplitudes" in by_row:
            sites["W"] = by_row["amplitudes"]
        if "z" in by_row:
            sites["Z"] = by_row["z"].view(np.int8)
        if "r" in by_row:
            sites["R"] = by_row["r"].astype(np.int32)
        return sites

    @functools.cached_property
    def _settings(self) -> dict[str, Hyper]:
        """Each of the likelihood's hyperparameters by name, with its fixed value or its prior."""
        terms: Any = self.likelihood.terms(self.units, self.layout)
        return {name: field for name, field in terms._asdict().items() if isinstance(field, Hyper)}
