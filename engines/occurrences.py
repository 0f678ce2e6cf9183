"""The engine of features that repeat, hang over edges or move with amplitudes, and that add up."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from jax.sharding import Mesh

from ibpzoo.analysis.explainer import Explainer
from ibpzoo.analysis.interpreter import Interpreter
from ibpzoo.data.observations import Axes
from ibpzoo.engines import surveys
from ibpzoo.engines.base import MOST_EXTENSIONS
from ibpzoo.engines.explainers.lists import ADDITIVE_KERNELS, ListExplainer
from ibpzoo.engines.interpreters.occurrences import OccurringFeatures
from ibpzoo.engines.memory import chains_at_once, keeps_rows, usual_memory, weights_memory
from ibpzoo.engines.moving import MovingEngine
from ibpzoo.engines.sites import PlainSites
from ibpzoo.inference.core.sweep import Draw, Keep
from ibpzoo.inference.data.padding import rounded
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.data.tiling import tiled
from ibpzoo.inference.interfaces.amplitudes import Amplitudes
from ibpzoo.inference.interfaces.likelihood import Params
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.problem import Prior, Problem, RowModel
from ibpzoo.inference.interfaces.search import Search
from ibpzoo.inference.interfaces.state import State
from ibpzoo.inference.kernels.hyperparameters import HYPERPARAMETERS
from ibpzoo.inference.occurrences.lists import Occurrences, Totals, totals_of
from ibpzoo.inference.occurrences.prior import OccurrencePrior
from ibpzoo.inference.occurrences.proposals import SEARCH
from ibpzoo.inference.occurrences.rates import Rate
from ibpzoo.inference.occurrences.rows import OccurrenceLists
from ibpzoo.inference.occurrences.scans import scan_occurrences
from ibpzoo.inference.occurrences.spreads import Spreads, spreads_of
from ibpzoo.inference.occurrences.tempering import Temperature, Tempering, temperature_of
from ibpzoo.models.common.hyperpriors import hyper
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.model import Model
from ibpzoo.models.parts.part import Sites
from ibpzoo.models.sites.occlusion import DEPTH
from ibpzoo.models.sites.occurrences import COUNT, OCCURS, RATE, SPREAD
from ibpzoo.models.transforming import Transforming
from ibpzoo.sampler.draws import BUDGET
from ibpzoo.sampler.engine import Effort, Load
from ibpzoo.sampler.run import LADDER, Run, Sampled
from ibpzoo.system.errors import InputError

_STEPS = ((2**12, (400, 500)), (2**15, (400, 250)), (math.inf, (240, 100)))
"""The default lengths of a run: pairs of the most cells and (warm-up steps, draws).

Each step and each draw passes over the data many times.
"""


class OccurrenceSites(PlainSites):
    """The map between the kernels' lists of occurrences and the model's NumPyro sites.

    The kernels hold a short list for each row. The sites hold those occurrences as full arrays.
    """

    def traces(self, draws: Draw) -> Sites:
        traces = super().traces(draws)
        if self.model.repeats:
            traces["occurrences"] = totals_of(draws.shared).sum((2, 3)).astype(np.int32)
        return traces

    def own_sites(self, shared: State, order: Any, xp: Any) -> Sites:
        sites = {}
        if self.model.amplitudes:
            sites[SPREAD] = spreads_of(shared)[order]
        if self.model.repeats:
            sites[RATE] = shared.of(Rate).rate.copy()
            sites[COUNT] = totals_of(shared).sum(-1)[order].astype(np.int32)
        return sites

    def own_variables(self, sites: Sites) -> list[Any]:
        kinds = {RATE: Rate, SPREAD: Spreads}
        return [kind(sites[name]) for name, kind in kinds.items() if name in sites]

    def row_sites(self, by_row: Sites) -> Sites:
        sites = {"Z": by_row["z"].view(np.int8)} if "z" in by_row else {}
        names = {"r": OCCURS if self.model.repeats else "R", "amplitudes": "W", "depths": DEPTH}
        return sites | {site: by_row[name] for name, site in names.items() if name in by_row}


class OccurrenceEngine(MovingEngine):
    """The engine of additive features that repeat, hang over edges or move with amplitudes.

    Each row holds a short list of occurrences, so nothing grows as features × positions.
    """

    model: Transforming
    variables: ClassVar[tuple[type, ...]] = Occurrences, Totals, Rate, Spreads, Temperature
    sites_type: ClassVar[type[PlainSites]] = OccurrenceSites
    unjudged = ("occurrences",)  # a few overlaps set it, and the log density shows any more
    derived: ClassVar[tuple[str, ...]] = "occurrences", COUNT

    def check_outer_use(self, site: str) -> None:
        raise InputError(
            f"Your site {site!r} depends on the model's, and Kernel cannot take that into account "
            "with repeats, amplitudes that move, edges='clip' or Opaque(). Fit first, and model "
            "fit.codes."
        )

    def surveyed(self, values: Any, axes: Axes, mesh: Mesh | None) -> Model:
        if not self.model.repeats:
            return self.model
        values = values.toarray() if scipy.sparse.issparse(values) else values
        return surveys.for_recordings(self.model, values, bool(axes.samples), mesh)

    @property
    def prior(self) -> Prior:
        return OccurrencePrior(hyper(self.model.alpha))

    @property
    def rows(self) -> RowModel:
        kind = self.model.amplitudes
        return OccurrenceLists(Amplitudes(positive=kind == "positive") if kind else None)

    def laid_out(self, X: Any, units: Units, mesh: Mesh | None, pad: bool) -> Problem:
        X = X.toarray() if scipy.sparse.issparse(X) else X
        item = X.shape[1:]
        rows = rounded(len(X), 4) if pad and mesh is None else 0
        data = tiled(X, self.model.data_units(units, item), mesh=mesh, rows=rows)
        return self.problem_of(data, item, units)

    def problem_of(self, data: Data, item: tuple[int, ...], units: Units) -> Problem:
        """Build the kernels' ``Problem`` for tiled data, at the model's temperature.

        Args:
            data: training rows or new ones, standardised and in tiles.
            item: the shape of one of those rows.
            units: the centre and scale that standardised the training data.
        """
        tempering = Tempering(np.float32(self.model.temperature))
        return self.assembled(
            data, self.terms(item, units), self.model.placement(item), [tempering]
        )

    def memory(self, load: Load) -> dict[str, float]:
        """Estimate the peak bytes of a fit of size ``load``, by what they are for.

        This engine holds whole images of gains and activations, and each feature in a form that is
        ready to correlate with them.
        """
        model = self.model
        chains = load.chains
        rows = load.shape[0]
        pixels = math.prod(load.shape[1:])
        feature_size = math.prod(model.layout(load.shape[1:]).feature)
        poses = model.reach(load.shape[1:])[0]
        at_once = chains_at_once(model, load)
        slots = rows * (8 * pixels // feature_size + 16 if model.repeats else load.size)
        block = min(pixels, 16 * feature_size) if model.shares_offset else pixels

        uses = usual_memory(model, load._replace(stored=None), uses_gram=False, moves=True)
        uses["chains"] = chains * slots * 40 + at_once * (rows * pixels * 48 + slots * 100)
        uses["chains"] += weights_memory(model, load)
        uses["transformations"] = at_once * poses * (load.size * max(24 * block, 2**22) + 2**24)
        if not model.repeats:
            uses["draws"] += 12 * min(chains * load.draws * pixels, BUDGET / 4)
        return uses

    def effort(self, item: tuple[int, ...], problem: Problem) -> Effort:
        cells = problem.data.n * problem.data.pixels
        steps, draws = next(lengths for most, lengths in _STEPS if cells <= most)
        return Effort(steps, draws, LADDER[-1], batches=1 + MOST_EXTENSIONS // 2)

    def search(self, problem: Problem) -> Search[Any]:
        return SEARCH

    def model_at(self, states: State) -> Model:
        temperature = float(np.median(temperature_of(states)))
        return self.model.replace(max_features=states.size, temperature=temperature)

    def sweep(self, problem: Problem) -> Sweep:
        moves = HYPERPARAMETERS, *problem.part_moves, *problem.prior.moves(problem)
        return Sweep(moves, scan_occurrences, vectorizes=False)

    def recording(self, problem: Problem, states: State, rows: int) -> tuple[Keep, int]:
        places = problem.placement.n_transforms if self.model.repeats else 1
        keep = Keep(keeps_rows(rows, states.size), keeps_rows(rows, states.size * places))
        by_place = 8 if self.model.amplitudes or self.model.opaque else 4
        by_row = keep.z + keep.others * places * by_place
        return keep, states.features.nbytes + states.offset.nbytes + by_row * states.z.nbytes

    def site_dims(self, axes: Axes) -> dict[str, tuple[str, ...]]:
        by_occurrence: tuple[str, ...] = axes.dims[0], "stick"
        if self.model.repeats:
            by_occurrence += ("place",)
        return {
            **super().site_dims(axes),
            **dict.fromkeys((OCCURS, "W", DEPTH), by_occurrence),
            **dict.fromkeys((SPREAD, COUNT), ("stick",)),
            "offset": axes.dims[3:] if self.model.shares_offset else axes.dims[1:],
        }

    def restored(self, arrays: dict[str, np.ndarray], params: Params, rows: int) -> State:
        """Rebuild every chain's state from a saved file's arrays.

        A file's ``r`` holds the occurrences' transformations. The rows have none of their own, so
        the state's ``r`` is a placeholder of zeros.

        Args:
            arrays: the saved arrays, each named as its field of the state or of a part.
            params: the likelihood's hyperparameters, for each chain.
            rows: how many rows the saved Z must have.
        """
        states = super().restored(arrays, params, rows)
        if states.get(Temperature):  # an early release's search gave each chain its own
            temperatures = np.sort(temperature_of(states))
            shared: Any = np.full_like(temperatures, temperatures[len(temperatures) // 2])
            states = states.having(Temperature(shared))
        no_transforms: Any = np.zeros((*states.z.shape[:2], 1), np.int8)
        return states._replace(r=no_transforms)

    def fits_transforms(self, states: State) -> bool:
        lists = Occurrences.of(states)
        return lists.r.shape == lists.owners.shape

    def interpreter(self, run: Run) -> Interpreter:
        return OccurringFeatures(run)

    def explainer(self, run: Sampled) -> Explainer:
        return ListExplainer(run, self.problem_of, ADDITIVE_KERNELS)
