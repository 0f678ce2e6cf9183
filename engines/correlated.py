"""The engine of an IBP whose signed amplitudes correlate, which is oblique factor analysis."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar, cast

import numpy as np
from jax.sharding import Mesh

from ibpzoo.analysis.explainer import Explainer
from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.interpreter import Interpreter
from ibpzoo.analysis.traits.findings import TraitFindings
from ibpzoo.data.observations import Axes
from ibpzoo.engines.explainers.correlated import CorrelatedExplainer
from ibpzoo.engines.graded import GradedEngine
from ibpzoo.engines.interpreters.correlated import CorrelatedFeatures
from ibpzoo.engines.latent import LatentSites
from ibpzoo.inference.core.embedded import Embedded
from ibpzoo.inference.core.sweep import Draw
from ibpzoo.inference.correlated.minor import HeedingMinorFactors, MinorLayer
from ibpzoo.inference.correlated.rows import CorrelatedAssignments
from ibpzoo.inference.correlated.scan import scan_correlated
from ibpzoo.inference.correlated.search import UncorrelatedSearch, uncorrelated
from ibpzoo.inference.graded.search import FactorProgress
from ibpzoo.inference.interfaces.amplitudes import Amplitudes
from ibpzoo.inference.interfaces.correlation import MinorFactors, PrecisionRoot
from ibpzoo.inference.interfaces.moves import Move, Sweep
from ibpzoo.inference.interfaces.problem import Problem, RowModel
from ibpzoo.inference.interfaces.search import Search
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.hyperparameters import HYPERPARAMETERS
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.models.columns.bends import with_roles
from ibpzoo.models.common.hyperpriors import hyper
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.models.parts.part import Sites
from ibpzoo.models.sites.amplitudes import MOST_MINOR_FACTORS, minor_scale_prior
from ibpzoo.sampler.engine import Effort, Load, Request
from ibpzoo.sampler.run import Run, Sampled, Setup

NARROW_TABLE = 10, 8
"""A table of up to this many columns has no use for a truncation larger than this."""

_STEPS = (2e4, (400, 250, 8)), (1e5, (240, 100, 24)), (math.inf, (240, 50, 16))
"""The default lengths of a run, by the most cells: its warm-up, its draws in a batch, and the most
batches that it takes while the chains mix slowly."""

LEAST_VARIANCE = 0.6
"""In a table, a direction becomes a feature only if its variance passes the noise's by this share.

The minor factors take weaker ones.
"""

PASSES = 2
"""How many sweeps make one draw, as recording a draw costs a good part of a sweep."""


class CorrelatedSites(LatentSites):
    """A map to NumPyro sites that adds ``precision_root``, and those of any minor factors."""

    def to_sites(self, draws: Draw, xp: Any = np) -> Sites:
        by_feature = dict(draws.by_row)
        scores = by_feature.pop("minor_scores", None)
        sites = super().to_sites(draws._replace(by_row=by_feature), xp)
        return sites if scores is None else sites | {"minor_scores": xp.moveaxis(scores, -1, 2)}

    def own_sites(self, shared: State, order: Any, xp: Any) -> Sites:
        sites = super().own_sites(shared, order, xp)
        sites["precision_root"] = shared.of(PrecisionRoot).precision_root[order]
        if minor := shared.get(MinorFactors):
            sites["minor_loadings"] = minor.minor_loadings * self.units.scale.astype(np.float32)
            sites["minor_scale"] = minor.minor_scale.copy()
        return sites

    def own_variables(self, sites: Sites) -> list[Any]:
        variables = super().own_variables(sites)
        if "precision_root" in sites:
            variables.append(PrecisionRoot(sites["precision_root"]))
        if "minor_loadings" in sites:
            loadings = (sites["minor_loadings"] / self.units.scale).astype(np.float32)
            variables.append(MinorFactors(loadings, cast(Any, None), sites["minor_scale"]))
        return variables


class CorrelatedEngine(GradedEngine):
    """The engine of an IBP in which a row's signed amplitudes are jointly normal."""

    variables: ClassVar[tuple[type, ...]] = PrecisionRoot, MinorFactors, *GradedEngine.variables
    sites_type = CorrelatedSites
    grows_in_burn_in = False  # passing features would fill any truncation

    @property
    def rows(self) -> RowModel:
        return CorrelatedAssignments(Amplitudes(positive=False))

    def problem(
        self,
        X: Any,
        units: Units,
        inputs: Mapping[str, np.ndarray] | None = None,
        mesh: Mesh | None = None,
        pad: bool = False,
    ) -> Problem:
        problem = super().problem(X, units, inputs, mesh, pad)
        if not self.model.minor_factors:
            return problem
        layer = MinorLayer(hyper(minor_scale_prior(problem.data.pixels)), self.model.minor_factors)
        return problem._replace(parts=(*problem.parts, layer))

    def memory(self, load: Load) -> dict[str, float]:
        return super().memory(load._replace(size=load.size + (self.model.minor_factors or 0)))

    def prepare(self, request: Request) -> Setup:
        model = self.model
        item = request.axes.shape[1:]
        if model.minor_factors is None and len(item) == 1:
            model = model.replace(minor_factors=min(item[0] - 1, MOST_MINOR_FACTORS))
        if isinstance(likelihood := model.likelihood, Mixed) and likelihood.table:
            has_gaps = gathered(request.mesh, np.isnan(request.values).any(0)).any(0)
            table = with_roles(likelihood.table, np.asarray(has_gaps))
            model = model.replace(likelihood=likelihood.with_table(table))
        return super(CorrelatedEngine, type(self)(model)).prepare(request)

    def effort(self, item: tuple[int, ...], problem: Problem) -> Effort:
        cells = problem.data.n * problem.data.pixels
        warmup, draws, batches = next(steps for most, steps in _STEPS if cells <= most)
        ceiling = super().effort(item, problem).ceiling
        if len(item) == 1 and item[0] <= NARROW_TABLE[0]:
            ceiling = NARROW_TABLE[1]
        return Effort(warmup, draws, ceiling, batches)

    def features_found(self, in_use: np.ndarray, progress: FactorProgress) -> np.ndarray:
        return np.asarray(progress.most_features)

    def moves(self, problem: Problem) -> tuple[Move, ...]:
        """The moves that come before the scan."""
        return HYPERPARAMETERS, *problem.part_moves, *problem.prior.moves(problem)

    def sweep(self, problem: Problem) -> Sweep:
        moves = self.moves(problem)
        if self.model.minor_factors:
            moves = tuple(move._replace(step=HeedingMinorFactors(move.step)) for move in moves)
        return Sweep(moves, scan_correlated, passes=PASSES, vectorizes=False)

    def search(self, problem: Problem) -> Search[Any]:
        sweep = super().sweep(uncorrelated(problem))
        if not self.model.minor_factors:
            return UncorrelatedSearch(sweep)
        return UncorrelatedSearch(
            sweep._replace(passes=1), pruning=3, least_variance=LEAST_VARIANCE
        )

    def embedded(self, problem: Problem) -> Embedded:
        return super().embedded(problem)._replace(refit=scan_correlated)

    def site_dims(self, axes: Axes) -> dict[str, tuple[str, ...]]:
        return super().site_dims(axes) | {
            "precision_root": ("stick", "root"),
            "minor_loadings": ("minor", *axes.dims[1:]),
            "minor_scores": (axes.dims[0], "minor"),
        }

    def interpreter(self, run: Run) -> Interpreter:
        return CorrelatedFeatures(run)

    def explainer(self, run: Sampled) -> Explainer:
        return CorrelatedExplainer(run, self.for_new_rows(run))

    def findings(self, run: Sampled) -> Findings:
        return TraitFindings(run) if run.layout.by_column else Findings(run)
