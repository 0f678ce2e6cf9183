"""The engine of ``Counts``: sparse non-negative features that add up to the mean of counts."""

from __future__ import annotations

import math
from typing import Any, ClassVar, cast

import numpy as np
from jax.sharding import Mesh

from ibpzoo.analysis.counts import CountFindings, CountVerdict
from ibpzoo.analysis.explainer import Explainer
from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.interpreter import Interpreter
from ibpzoo.analysis.verdict import Verdict
from ibpzoo.data.mutation_types import refuse_as_rows
from ibpzoo.data.observations import Axes
from ibpzoo.engines.base import BaseEngine
from ibpzoo.engines.count_sites import CountSites
from ibpzoo.engines.explainers.counts import CountExplainer
from ibpzoo.engines.interpreters.counts import CountFeatures
from ibpzoo.engines.memory import chains_at_once, usual_memory
from ibpzoo.inference.core.embedded import Embedded
from ibpzoo.inference.core.search import begin
from ibpzoo.inference.counts.hyperparameters import AMPLITUDE_PRIOR, CONTRASTS, DISPERSION
from ibpzoo.inference.counts.rows import CountRows
from ibpzoo.inference.counts.scan import offer_at_amplitudes, scan_counts
from ibpzoo.inference.counts.search.trials import CountProgress, CountSearch
from ibpzoo.inference.counts.shears import SHEAR
from ibpzoo.inference.counts.spectra import SPECTRA
from ibpzoo.inference.counts.variables import FeatureScales, RowSizes
from ibpzoo.inference.data.rows import TILE_CELLS, Data, tile_height
from ibpzoo.inference.data.tiling import tiled
from ibpzoo.inference.interfaces.amplitudes import Amplitudes, RowAmplitudes
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.problem import Problem, RowModel
from ibpzoo.inference.interfaces.search import Directions, Search
from ibpzoo.inference.kernels.sticks import plain_ratio
from ibpzoo.models.likelihoods.counts import Counts, require_table
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.sites.counts import ROOM_FOR_NEW, truncation
from ibpzoo.sampler.engine import Effort, Load, Request
from ibpzoo.sampler.run import LADDER, Run, Sampled, Searching, Setup

TILE_ROWS, VECTOR = 240, 16
"""A CPU's tile has up to ``TILE_ROWS`` rows, in a multiple of ``VECTOR``.

Each row has a matrix over pairs of features. With 256, reading those would thrash the cache.
"""

_EFFORTS = ((5e4, (1200, 800)), (1.5e5, (800, 400)), (1e6, (640, 200)), (math.inf, (240, 100)))
"""The default lengths of a run: pairs of the most cells, and (warm-up steps, draws)."""


class CountEngine(BaseEngine):
    """The engine of ``IBP(Counts())``. ``Engine`` describes the methods that it overrides."""

    variables: ClassVar[tuple[type, ...]] = FeatureScales, RowAmplitudes, RowSizes
    sites_type = CountSites
    grows_in_burn_in = False  # the features that sweeps add are mostly faint
    draw_share = 1 / 4
    unjudged = ("n_active",)  # it is constant, but for a few known features that come and go
    derived = ("entropy",)

    @property
    def likelihood(self) -> Counts:
        """The model's likelihood."""
        return cast(Counts, self.model.likelihood)

    @property
    def rows(self) -> RowModel:
        return CountRows(Amplitudes(positive=True))

    @property
    def truncations(self) -> tuple[int, ...]:
        known = self.likelihood.known
        if known is None:
            return LADDER
        # Until it is matched to the data, a catalogue may have its features along either axis.
        count = len(known) if np.allclose(known.sum(1), 1) else min(known.shape)
        first = max(LADDER[0], count + ROOM_FOR_NEW)
        return first, first + LADDER[1]

    def memory(self, load: Load) -> dict[str, float]:
        uses = usual_memory(self.model, load, uses_gram=False, has_activation=False)
        rows, columns = load.shape[0], math.prod(load.shape[1:])
        at_once = chains_at_once(self.model, load)
        uses["chains"] += rows * load.size * (load.chains * 24 + at_once * 48)
        height = min(rows, tile_height(TILE_CELLS // TILE_ROWS))
        uses["transformations"] = 0
        uses["features"] += at_once * 32 * (load.size**2 * (columns + height) + height * columns)
        return uses

    def prepare(self, request: Request) -> Setup:
        axes = request.axes
        require_table(axes.shape[1:])
        refuse_as_rows(axes)
        likelihood = self.likelihood.for_columns(axes.index(axes.dims[1]), axes.shape[1])
        truncation(likelihood, self.model.max_features)
        likelihood = likelihood.scaled_to(request.values, request.mesh)
        return BaseEngine.prepare(CountEngine(self.model.replace(likelihood=likelihood)), request)

    def laid_out(self, X: Any, units: Units, mesh: Mesh | None, pad: bool) -> Problem:
        item = X.shape[1:]
        tiles = -(-X.shape[0] // TILE_ROWS)
        rows = tiles * VECTOR * -(-X.shape[0] // (tiles * VECTOR)) if pad and mesh is None else 0
        load = TILE_CELLS // TILE_ROWS / item[0]
        data = tiled(X, load=load, mesh=mesh, rows=rows)
        return self.assembled(data, self.terms(item, units), self.model.placement(item))

    def effort(self, item: tuple[int, ...], problem: Problem) -> Effort:
        cells = problem.data.n * item[0]
        warmup, draws = next(lengths for most, lengths in _EFFORTS if cells <= most)
        return Effort(warmup, draws, self.truncations[-1], batches=2)

    def start(
        self, setup: Setup, problem: Problem, directions: Directions | None, chains: int
    ) -> Run:
        if setup.ranges is not None:  # a count depends on its row's total, so no column bounds it
            unbounded = np.where(setup.ranges.empty, np.nan, np.inf)
            zeros = 0 * setup.ranges.least
            ranges = setup.ranges._replace(least=zeros, greatest=unbounded, ceiling=unbounded)
            setup = setup._replace(ranges=ranges._replace(floor=zeros))
        size = truncation(self.likelihood, self.model.max_features)
        states, progress = begin(self.search(problem), problem, size, chains)
        return Searching(setup, states, 0, 0, progress)

    def search(self, problem: Problem) -> Search[Any]:
        return CountSearch()

    @property
    def progress_type(self) -> type:
        return CountProgress

    def features_found(self, in_use: np.ndarray, progress: Any) -> np.ndarray:
        # Few features come and go in the sweeps, so two spare places are enough at any size.
        occupied = np.asarray(progress.occupied)
        return occupied * (occupied > progress.untried.shape[-1] - 2)

    def sweep(self, problem: Problem) -> Sweep:
        moves = (
            DISPERSION,
            CONTRASTS,
            SPECTRA,
            SHEAR,
            AMPLITUDE_PRIOR,
            *problem.prior.moves(problem),
        )
        return Sweep(moves, scan_counts, vectorizes=False)

    def embedded(self, problem: Problem) -> Embedded:
        unseen = tuple(move for move in self.sweep(problem).moves if move.keeps_z)
        return Embedded(offer_at_amplitudes, plain_ratio, scan_counts, unseen)

    def site_dims(self, axes: Axes) -> dict[str, tuple[str, ...]]:
        row, column = axes.dims[:2]
        new = "stick" if self.likelihood.known is None else "new_feature"
        return super().site_dims(axes) | {
            **dict.fromkeys(("log_medians", "spreads", "entries"), ("stick",)),
            **dict.fromkeys(("W", "amplitude_scores"), (row, "stick")),
            "size_scores": (row,),
            "contrasts": (new,),
            "feature_scores": (new, column),
        }

    def interpreter(self, run: Run) -> Interpreter:
        return CountFeatures(run)

    def explainer(self, run: Sampled) -> Explainer:
        terms = self.terms(run.item, run.units)
        blank = Data.whole(np.zeros((1, 1)))
        return CountExplainer(run, self.assembled(blank, terms, self.model.placement(run.item)))

    def findings(self, run: Sampled) -> Findings:
        return CountFindings(run)

    def verdict(self, run: Sampled, values: Any, saved: dict[str, Any] | None) -> Verdict:
        return CountVerdict(self.findings(run), values, saved)
