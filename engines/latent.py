"""The engine of a mixed table, whose cells follow from latent Gaussian values that it draws."""

from __future__ import annotations

import math
from typing import Any, ClassVar, cast

import numpy as np
from jax.sharding import Mesh

from ibpzoo.analysis.explainer import Explainer
from ibpzoo.analysis.interpreter import Interpreter
from ibpzoo.data.observations import Axes
from ibpzoo.engines.binary import BinaryEngine
from ibpzoo.engines.explainers.gibbs import GibbsExplainer
from ibpzoo.engines.interpreters.factors import LatentFeatures
from ibpzoo.engines.memory import chains_at_once
from ibpzoo.engines.sites import PlainSites
from ibpzoo.inference.data.listing import with_inputs
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.data.tiling import has_missing, tiled
from ibpzoo.inference.interfaces.link import CutPoints, LatentValues, with_rows
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.problem import Part, Problem
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.bends import SQUARES, BendLayer, Bends
from ibpzoo.inference.latent.moves import LatentLayer
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.models.columns import bends
from ibpzoo.models.columns.tables import as_floats
from ibpzoo.models.likelihoods.gaussian import Gaussian
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.parts.part import Sites
from ibpzoo.sampler.engine import Load
from ibpzoo.sampler.run import Run, Sampled

PASSES = 3
"""How many sweeps make one draw. Latent values and amplitudes move little in one sweep."""


class LatentSites(PlainSites):
    """A map to NumPyro sites that adds a mixed table's ``cuts``, and any ``bends``."""

    def own_sites(self, shared: State, order: Any, xp: Any) -> Sites:
        found: Any = filter(None, (shared.get(CutPoints), shared.get(Bends)))
        return {values._fields[0]: values[0].copy() for values in found}

    def own_variables(self, sites: Sites) -> list[Any]:
        kinds: Any = CutPoints, Bends
        return [kind(sites[kind._fields[0]]) for kind in kinds if kind._fields[0] in sites]


class LatentEngine(BinaryEngine):
    """The engine of a mixed table, which draws a latent Gaussian value behind each cell.

    Given the latent values the data is complete and Gaussian, so the plain IBP's scans serve.
    """

    variables: ClassVar[tuple[type, ...]] = LatentValues, CutPoints, Bends
    sites_type = LatentSites

    def uses_gram(self, missing: bool) -> bool:
        return super().uses_gram(missing=False)

    def cell_cost(self, item: tuple[int, ...], uses_gram: bool = False) -> int:
        return 20 if self.model.heavy_tails else 10

    def has_link(self, missing: bool) -> bool:
        """Whether the sampler draws latent Gaussian values behind the data's cells.

        ``missing`` says whether the data has any missing values.
        """
        return True

    def laid_out(self, X: Any, units: Units, mesh: Mesh | None, pad: bool) -> Problem:
        if not self.has_link(bool(gathered(mesh, has_missing(X)).any())):
            return self.in_tiles(X, units, mesh, pad)
        item = X.shape[1:]
        likelihood = cast(Gaussian, self.model.likelihood)
        cells = as_floats(X).reshape(X.shape[0], -1)
        link, guess = likelihood.link(cells, units)
        rows = self.padding(X.shape)[0] if pad and mesh is None else 0
        data = tiled(guess, mesh=mesh, rows=rows)
        layers: list[Part] = [LatentLayer(with_rows(link, data.pad))]
        if bends.count_of_squares(table := likelihood.table):
            data = with_inputs(data, {SQUARES: bends.squares_of(table, np.asarray(cells))})
            settings: Any = bends.bent_pixels(table), np.float32(bends.prior_scale(table))
            layers.append(BendLayer(*settings))
        return self.assembled(data, self.terms(item, units), self.model.placement(item), layers)

    def memory(self, load: Load) -> dict[str, float]:
        uses = super().memory(load)
        if self.has_link(load.missing):
            cells = math.prod(load.shape)
            uses["data"] += cells * 64.0
            uses["chains"] += cells * (load.chains * 8 + chains_at_once(self.model, load) * 16)
        return uses

    def sweep(self, problem: Problem) -> Sweep:
        return super().sweep(problem)._replace(passes=PASSES)

    def site_dims(self, axes: Axes) -> dict[str, tuple[str, ...]]:
        return super().site_dims(axes) | {
            "cuts": (*axes.dims[1:], "cut"),
            "bends": ("square", *axes.dims[1:]),
        }

    def interpreter(self, run: Run) -> Interpreter:
        return LatentFeatures(run)

    def explainer(self, run: Sampled) -> Explainer:
        return GibbsExplainer(run, self.for_new_rows(run))

    def for_new_rows(self, run: Sampled) -> Problem:
        """A run's model as a problem, whose data is only a stand-in for the rows to explain."""
        terms = self.terms(run.item, run.units)
        return self.assembled(Data.whole(np.zeros((1, 1))), terms, self.model.placement(run.item))
