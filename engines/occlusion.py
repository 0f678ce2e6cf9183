"""The engine of opaque features, which hide what lies behind them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ibpzoo.analysis.explainer import Explainer
from ibpzoo.analysis.interpreter import Interpreter
from ibpzoo.data.observations import Axes
from ibpzoo.engines.explainers.lists import OPAQUE_KERNELS, ListExplainer
from ibpzoo.engines.interpreters.occurrences import OpaqueFeatures
from ibpzoo.engines.occurrences import OccurrenceEngine, OccurrenceSites
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.problem import Prior, Problem
from ibpzoo.inference.interfaces.search import Search
from ibpzoo.inference.occlusion.scans import NOISE, OpaquePrior, scan_opaque
from ibpzoo.inference.occlusion.search import ObjectProgress, ObjectSearch
from ibpzoo.models.common.hyperpriors import hyper
from ibpzoo.models.parts.part import Sites
from ibpzoo.models.sites.occlusion import MASKS, joined, parted
from ibpzoo.sampler.run import Run, Sampled


class OpaqueSites(OccurrenceSites):
    """The map between the kernels' variables and the NumPyro sites of opaque features.

    The kernels hold a mask as one more channel of its feature. In the model it is a separate site.
    """

    def feature_sites(self, features: Any) -> Sites:
        appearances, masks = parted(features, self.layout.feature, self.units)
        return {"features": appearances.astype(np.float32), MASKS: masks.astype(np.int8)}

    def kernel_features(self, sites: Sites) -> np.ndarray:
        return joined(sites["features"], sites[MASKS], self.units)


class OcclusionEngine(OccurrenceEngine):
    """The engine of opaque features, whose occurrences have depths and hide those behind them.

    It shares the lists of occurrences and their prior with the additive engine, but has its own
    kernels.
    """

    sites_type = OpaqueSites

    @property
    def prior(self) -> Prior:
        return OpaquePrior(hyper(self.model.alpha))

    def search(self, problem: Problem) -> Search[Any]:
        return ObjectSearch()

    @property
    def progress_type(self) -> type:
        return ObjectProgress

    def sweep(self, problem: Problem) -> Sweep:
        moves = NOISE, *problem.prior.moves(problem)
        return Sweep(moves, scan_opaque, slides=False, vectorizes=False)

    def site_dims(self, axes: Axes) -> dict[str, tuple[str, ...]]:
        return super().site_dims(axes) | {MASKS: ("stick", *self.feature_dims(axes)[:2])}

    def interpreter(self, run: Run) -> Interpreter:
        return OpaqueFeatures(run)

    def explainer(self, run: Sampled) -> Explainer:
        return ListExplainer(run, self.problem_of, OPAQUE_KERNELS)
