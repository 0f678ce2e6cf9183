"""The engine of events in a recording, whose noise is an autoregression."""

from __future__ import annotations

from typing import Any, ClassVar, cast

import numpy as np
from jax.sharding import Mesh

from ibpzoo.analysis.explainer import Explainer
from ibpzoo.analysis.interpreter import Interpreter
from ibpzoo.data.observations import Axes
from ibpzoo.discovery.recordings.events import Explanation
from ibpzoo.discovery.recordings.search import searched
from ibpzoo.engines import starts
from ibpzoo.engines.explainers.recordings import RecordingExplainer
from ibpzoo.engines.interpreters.recordings import RecordingFeatures
from ibpzoo.engines.occurrences import OccurrenceEngine, OccurrenceSites
from ibpzoo.engines.whitening import innovations_of, listed, rules_of, signal_of
from ibpzoo.inference.core.sweep import Draw
from ibpzoo.inference.data.padding import rounded
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.data.tiling import tiled
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Directions
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.occurrences.lists import places_of, totals_of
from ibpzoo.inference.occurrences.rates import RATES
from ibpzoo.inference.recordings.noise import Innovations, StretchWeights
from ibpzoo.inference.recordings.places import WhitenedPlaces
from ibpzoo.inference.recordings.scan import scan_events
from ibpzoo.inference.recordings.sizes import (
    SIZED_HYPERPARAMETERS,
    SIZED_SPREADS,
    FeatureSizes,
    Sizing,
    sizes_of,
)
from ibpzoo.models.common.autoregression import Autoregression
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.parts.part import Sites
from ibpzoo.models.sites.recordings import SIZE
from ibpzoo.sampler.engine import Effort
from ibpzoo.sampler.run import LADDER, Run, Sampled, Setup

SIZES = 8, *LADDER
"""The truncations that a fit may start at. Most recordings have only a few kinds of event."""

_EFFORTS = (2**15, Effort(240, 250, LADDER[-1], 2)), (np.inf, Effort(160, 128, LADDER[-1], 1))
"""The default lengths of a run, each for up to so many cells. Only the burn-in takes warm-up."""

EVENT_SIZE = "event_size"
"""The name of the trace of the events' geometric mean of their feature's root mean square."""

WEAKLY = 0.01
"""The starting offset is shrunk where the filter lets through less than this of a constant."""


class RecordingSites(OccurrenceSites):
    """The map between the kernels' variables and the NumPyro sites, with the features' sizes."""

    def traces(self, draws: Draw) -> Sites:
        # The sizes of unused features swamp the log density, so it says little of those in use.
        counts = totals_of(draws.shared).sum(-1)
        logs = np.log((draws.shared.features**2).mean(-1) * self.units.scale**2) / 2
        sizes = counts.any(-1) * np.exp((counts * logs).sum(-1) / counts.sum(-1).clip(1))
        return super().traces(draws) | {EVENT_SIZE: sizes.astype(np.float32)}

    def own_sites(self, shared: State, order: Any, xp: Any) -> Sites:
        return super().own_sites(shared, order, xp) | {SIZE: sizes_of(shared)[order]}

    def own_variables(self, sites: Sites) -> list[Any]:
        sizes = [FeatureSizes(sites[SIZE])] if SIZE in sites else []
        return [*super().own_variables(sites), *sizes]


class RecordingEngine(OccurrenceEngine):
    """The engine of repeated features that only shift, in signals with autoregressive noise.

    Its kernels see the whitened signals. Each chain starts from a search in NumPy.
    """

    variables: ClassVar[tuple[type, ...]] = (
        *OccurrenceEngine.variables,
        StretchWeights,
        FeatureSizes,
    )
    sites_type = RecordingSites
    grows_in_burn_in = False
    derived = *OccurrenceEngine.derived, EVENT_SIZE

    @property
    def autoregression(self) -> Autoregression:
        """The model's noise."""
        return cast(Autoregression, self.model.autoregression)

    def laid_out(self, X: Any, units: Units, mesh: Mesh | None, pad: bool) -> Problem:
        rows = rounded(len(X), 4) if pad and mesh is None else 0
        data = tiled(innovations_of(self.model, X, units), mesh=mesh, rows=rows)
        return self.problem_of(data, X.shape[1:], units)

    def problem_of(self, data: Data, item: tuple[int, ...], units: Units) -> Problem:
        problem = super().problem_of(data, item, units)
        places = WhitenedPlaces.of(places_of(problem), self.autoregression.filters)
        parts = *problem.parts, Innovations(self.autoregression.stretch), Sizing()
        return problem._replace(placement=places, parts=parts)  # type: ignore[arg-type]

    def effort(self, item: tuple[int, ...], problem: Problem) -> Effort:
        cells = problem.data.n * problem.data.pixels
        return next(effort for most, effort in _EFFORTS if cells <= most)

    def start(
        self, setup: Setup, problem: Problem, directions: Directions | None, chains: int
    ) -> Run:
        if not setup.warmup:
            return super().start(setup, problem, directions, chains)
        places = places_of(problem)
        signal = signal_of(self.model, problem, np.arange(problem.data.n))
        rules = rules_of(self.model)._replace(most_templates=starts.most_features(setup))
        # Even without amplitudes, a template is easier to find while it may still be too small.
        free = rules._replace(amplitudes=rules.amplitudes or "positive")
        found = []
        for rng in starts.generators(setup, chains):
            explanation = searched(
                Explanation.empty(signal, free, places.frame[1]), rng, final=rules
            )
            passed = self.autoregression.filters.sum(1)
            offset = explanation.signal.level * passed / (passed**2 + WEAKLY**2)
            features = explanation.templates.swapaxes(1, 2).reshape(-1, places.feature_size)
            found.append(starts.Found(features, offset, 1.0, *listed(explanation)))
        return starts.started(setup, problem, found, SIZES)

    def start_in_kernel(self, setup: Setup, problem: Problem, given: dict[str, Any]) -> Run | None:
        return self.start(setup, problem, None, 1) if setup.warmup else None

    def sweep(self, problem: Problem) -> Sweep:
        moves = [SIZED_HYPERPARAMETERS, *problem.part_moves, RATES]
        if self.model.amplitudes:
            moves.append(SIZED_SPREADS)
        return Sweep(tuple(moves), scan_events, vectorizes=False)

    def site_dims(self, axes: Axes) -> dict[str, tuple[str, ...]]:
        return super().site_dims(axes) | {SIZE: ("stick",)}

    def interpreter(self, run: Run) -> Interpreter:
        return RecordingFeatures(run)

    def explainer(self, run: Sampled) -> Explainer:
        return RecordingExplainer(run, self.problem_of)
