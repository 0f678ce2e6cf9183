"""What the engines share. By default features are fixed in place, and a row has each or not."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from jax.sharding import Mesh

from ibpzoo.analysis.explainer import Explainer
from ibpzoo.analysis.findings import Findings
from ibpzoo.analysis.verdict import Verdict
from ibpzoo.data.observations import Axes
from ibpzoo.engines.explainers.particles import ParticleExplainer
from ibpzoo.engines.memory import keeps_rows, usual_memory
from ibpzoo.engines.sites import PlainSites
from ibpzoo.inference.core.embedded import Embedded, offer_feature
from ibpzoo.inference.core.sweep import Keep
from ibpzoo.inference.data.listing import with_inputs
from ibpzoo.inference.data.padding import Width, padded_shape
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.data.tiling import has_missing, tiled
from ibpzoo.inference.interfaces.likelihood import Params
from ibpzoo.inference.interfaces.placement import Placement
from ibpzoo.inference.interfaces.problem import Part, Prior, Problem, RowModel
from ibpzoo.inference.interfaces.search import Directions
from ibpzoo.inference.interfaces.state import State, by_class
from ibpzoo.inference.kernels.assignments import Assignments
from ibpzoo.inference.kernels.gibbs import scan_features
from ibpzoo.inference.kernels.gram import scan_gram
from ibpzoo.inference.kernels.heavy_tails import HeavyTails
from ibpzoo.inference.kernels.singletons import BIRTH_OR_DEATH
from ibpzoo.inference.kernels.sticks import StickPrior, plain_ratio
from ibpzoo.inference.placements.identity import Identity
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.inference.search.local_search import LocalProgress
from ibpzoo.models.common.hyperpriors import hyper
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.sampler import warmup
from ibpzoo.sampler.engine import Effort, Engine, Load, Request, SiteMap
from ibpzoo.sampler.footprint import affordable
from ibpzoo.sampler.run import LADDER, Run, Sampled, Setup
from ibpzoo.sampler.sharding import pooled_moments
from ibpzoo.system.errors import InputError

MOST_EXTENSIONS = 7
"""How many more batches of one-pass draws a default fit may take while its chains mix slowly."""

_STEPS = ((5e4, (800, 2000)), (5e5, (800, 500)), (6.4e6, (400, 250)), (math.inf, (240, 100)))
"""The default lengths of a run: pairs of a sweep's greatest cost and (warm-up steps, draws).

Small data needs the most draws, as the number of features is least certain there.
"""


class BaseEngine(Engine):
    """An ``Engine`` that searches for the main mode, and then samples by exact sweeps.

    The methods that it overrides are described in ``Engine``.
    """

    variables: ClassVar[tuple[type, ...]] = ()
    """The classes of the variables that its states may have among their ``parts``."""
    sites_type: ClassVar[type[PlainSites]] = PlainSites
    """The class that maps the kernels' variables to the model's NumPyro sites, and back."""

    # How the data is laid out.

    def uses_gram(self, missing: bool) -> bool:
        """Whether all rows share one Gram matrix, so that matrix products can do a scan's work.

        ``missing`` says whether the data has any missing values.
        """
        likelihood = self.model.likelihood
        is_gaussian = likelihood is not None and likelihood.quadratic and not self.model.heavy_tails
        return is_gaussian and not missing

    def cell_cost(self, item: tuple[int, ...], uses_gram: bool = False) -> int:
        """The rough cost, per cell of data, of a Gibbs scan's visit to one feature.

        The cost under the Gram scan is 1.

        Args:
            item: the shape of one row.
            uses_gram: whether the scan works from Gram matrices.
        """
        if self.model.heavy_tails:
            return 20
        return 1 if uses_gram else 5

    def terms(self, item: tuple[int, ...], units: Units) -> Any:
        """The likelihood's ``LikelihoodTerms`` for the kernels, with no padded columns.

        ``item`` is the shape of one row, and ``units`` are those that standardise the data.
        """
        return self.model.resolved_likelihood.terms(units, self.model.layout(item))

    def padded_terms(
        self, item: tuple[int, ...], units: Units, columns: int | None
    ) -> tuple[Any, Placement, int | None]:
        """The likelihood's terms and the features' placement, with padded columns if possible.

        Args:
            item: the shape of one row.
            units: the centre and scale that standardise the data.
            columns: how many pixels to pad each flat row to, or None for no padding.

        Returns:
            The ``LikelihoodTerms``, the placement, and the padded number of columns. That number is
            None if they were not padded.
        """
        terms = self.terms(item, units)
        pixels = math.prod(item)
        if columns is not None and not self.model.parts:
            wider = self.model.resolved_likelihood.widened(terms, Width(pixels), columns - pixels)
            if wider is not None:
                return wider, Identity(columns), columns
        return terms, self.model.placement(item), None

    def assembled(
        self,
        data: Data,
        terms: Any,
        placement: Placement,
        parts: Sequence[Part] = (),
    ) -> Problem:
        """Build the kernels' ``Problem`` from tiled data, adding the model's prior and row model.

        Args:
            data: the standardised rows, in tiles.
            terms: the likelihood's ``LikelihoodTerms``.
            placement: how features are transformed and laid on a row.
            parts: further parts of the problem. They follow the heavy tails, if the model has any.
        """
        tails = [HeavyTails()] if self.model.heavy_tails else []
        return Problem(data, terms, placement, self.prior, self.rows, (*tails, *parts))

    @property
    def prior(self) -> Prior:
        """The prior over Z, as the kernels take it."""
        return StickPrior(hyper(self.model.alpha))

    @property
    def rows(self) -> RowModel:
        """How a state holds each row's features. By default that is a 0 or 1 for each feature."""
        return Assignments()

    def problem(
        self,
        X: Any,
        units: Units,
        inputs: Mapping[str, np.ndarray] | None = None,
        mesh: Mesh | None = None,
        pad: bool = False,
    ) -> Problem:
        problem = self.laid_out(self.model.screened(X), units, mesh, pad)
        inputs = inputs or {}
        parts = (part.terms(units, inputs[part.name], mesh) for part in self.model.parts)
        return problem._replace(
            data=with_inputs(problem.data, inputs), parts=(*problem.parts, *parts)
        )

    def laid_out(self, X: Any, units: Units, mesh: Mesh | None, pad: bool) -> Problem:
        """Arrange the data for the kernels, as a ``Problem`` without the model's optional parts.

        Args:
            X: this process's training data, already screened for gross errors.
            units: the centre and scale that standardise it.
            mesh: the devices that share the rows, or None if one has them all.
            pad: whether to pad the data, so that nearby shapes share a compiled program.
        """
        return self.in_tiles(X, units, mesh, pad)

    def in_tiles(
        self, X: Any, units: Units, mesh: Mesh | None, pad: bool, by_products: bool = False
    ) -> Problem:
        """Standardise the data, cut it into tiles of rows, and return its ``Problem``.

        Args:
            X: this process's training data, already screened for gross errors.
            units: the centre and scale that standardise it.
            mesh: the devices that share the rows, or None if one has them all.
            pad: whether to pad the data, so that nearby shapes share a compiled program. Data on a
                mesh is not padded in this way.
            by_products: whether the scan works by matrix products, which take larger tiles.
        """
        item = X.shape[1:]
        uses_gram = self.uses_gram(bool(gathered(mesh, has_missing(X)).any()))
        rows, columns = self.padding(X.shape, uses_gram) if pad and mesh is None else (0, None)
        columns = None if scipy.sparse.issparse(X) else columns
        terms, placement, columns = self.padded_terms(item, units, columns)
        # Each pose needs a copy of a tile. Matrix products mind the cache by themselves.
        tile_copies = 1 / 4 if uses_gram or by_products else placement.r_prior.n_poses
        data_units = self.model.resolved_likelihood.data_units(units)
        data = tiled(X, data_units, tile_copies, mesh, uses_gram, rows, columns)
        return self.assembled(data, terms, placement)

    def padding(self, shape: tuple[int, ...], uses_gram: bool = False) -> tuple[int, int | None]:
        """The padded size to compile for, so that data of nearby shapes shares a program.

        Args:
            shape: the data's shape, rows first.
            uses_gram: whether the scan works from Gram matrices, which makes padding cheaper.

        Returns:
            The padded number of rows, and of flat columns. The second is None if no columns are to
            be added.
        """
        return padded_shape(shape[0], math.prod(shape[1:]), self.cell_cost(shape[1:], uses_gram))

    # Starting.

    @property
    def truncations(self) -> tuple[int, ...]:
        return LADDER

    def memory(self, load: Load) -> dict[str, float]:
        return usual_memory(self.model, load, self.uses_gram(load.missing))

    def prepare(self, request: Request) -> Setup:
        model = self.model
        axes = request.axes
        mesh = request.mesh
        if any(argument is not None for argument in request.supervision.values()):
            raise InputError(
                f"{type(model).__name__} takes no labels, triplets or base_codes. Use "
                "SupervisedProbitIBP or SupervisedGaussianIBP, or leave them out."
            )
        values = request.values if model.discounted is None else model.screened(request.values)
        moments = pooled_moments(mesh, model.pooled(values), axes, model.heavy_tails)
        model = model.resolved(moments, axes.shape[1:])
        stored = values.nnz if scipy.sparse.issparse(values) else None
        load = Load(
            axes.shape, has_missing(values), request.chains, request.draws or 100, stored=stored
        )
        largest = affordable(type(self)(model), load, mesh)
        ceiling = None if model.max_features else int(gathered(mesh, largest).min())
        units = model.units(moments)
        return Setup(model, type(self), axes, units, request.seed, 0, ceiling, request.inputs)

    def effort(self, item: tuple[int, ...], problem: Problem) -> Effort:
        data = problem.data
        uses_gram = self.scans_by_gram(problem)
        is_quick = uses_gram or data.speculative or data.ones is not None or data.known is not None
        cells = data.n * (data.pixels - data.spare)
        sweep_cost = self.cell_cost(item, uses_gram)
        # Poses make each step of the search cost more, but it needs more of them, not fewer.
        step_cost = min(sweep_cost, 20)
        if is_quick and self.model.resolved_likelihood.binary and cells <= 5e5:
            step_cost = 1
        return Effort(
            warmup=next(steps for most, (steps, _) in _STEPS if cells * step_cost <= most),
            draws=next(draws for most, (_, draws) in _STEPS if cells * sweep_cost <= most),
            ceiling=LADDER[-1] if is_quick or cells <= 800_000 else LADDER[-2],
            batches=1 + MOST_EXTENSIONS // self.sweep(problem).passes,
        )

    def scans_by_gram(self, problem: Problem) -> bool:
        """Whether the Gibbs scan for this problem works from Gram matrices, and so is quick."""
        return self.sweep(problem).scan is scan_gram

    def start(
        self, setup: Setup, problem: Problem, directions: Directions | None, chains: int
    ) -> Run:
        expected = 0
        if directions and self.model.resolved_likelihood.quadratic:
            expected = int(directions.strong)  # only in a linear model is each of those a feature
        if problem.link:  # a category's levels make directions of their own
            expected = min(expected, LADDER[0] // 2)
        return warmup.start(setup, problem, expected, chains)

    # Sampling.

    @property
    def progress_type(self) -> type:
        return LocalProgress

    def embedded(self, problem: Problem) -> Embedded:
        moves = self.sweep(problem).moves
        refit = scan_gram if self.uses_gram(problem.data.missing) else scan_features
        unseen = tuple(move for move in moves if move.keeps_z)
        return Embedded(offer_feature, plain_ratio, refit, unseen, births=BIRTH_OR_DEATH in moves)

    # What is kept.

    def recording(self, problem: Problem, states: State, rows: int) -> tuple[Keep, int]:
        keeps = keeps_rows(rows, states.size)
        by_row = keeps * (9 if problem.rows.amplitudes else 5)
        return Keep(keeps, keeps), states.features.nbytes + by_row * states.z.nbytes

    def site_map(self, item: tuple[int, ...], units: Units) -> SiteMap:
        return self.sites_type(self.model, item, units)

    def feature_dims(self, axes: Axes) -> tuple[str, ...]:
        return axes.feature_dims(False)

    def site_dims(self, axes: Axes) -> dict[str, tuple[str, ...]]:
        row, *item = axes.dims
        dims: dict[str, tuple[str, ...]] = {
            **dict.fromkeys(("breaks", "sticks", "types"), ("stick",)),
            **dict.fromkeys(("Z", "R"), (row, "stick")),
            "features": ("stick", *self.feature_dims(axes)),
            "X": axes.dims,
        }
        for part in self.model.parts:
            dims |= part.site_dims(tuple(item))
        return dims

    def restored(self, arrays: dict[str, np.ndarray], params: Params, rows: int) -> State:
        kinds: list[Any] = [*self.variables, *(part.variables for part in self.model.parts)]
        parts = (
            kind(*map(arrays.get, kind._fields)) for kind in kinds if kind._fields[0] in arrays
        )
        fields: Any = {name: arrays[name] for name in State._fields if name in arrays}
        states = State(**fields, params=params, parts=by_class(*parts))
        expected = len(states.alpha), self.model.max_features, rows
        if states.z.shape != expected or not self.fits_transforms(states):
            raise InputError("The state is not that of this model and data.")
        return states

    def fits_transforms(self, states: State) -> bool:
        """Whether the transformations ``r`` of states from a file have the shape that Z needs."""
        return states.r.shape in (states.z.shape, (*states.z.shape[:2], 1))

    # Results.

    def explainer(self, run: Sampled) -> Explainer:
        columns = self.padding((run.rows, *run.item))[1]
        terms, placement, columns = self.padded_terms(run.item, run.units, columns)
        model = self.assembled(Data.whole(np.zeros((1, 1))), terms, placement)
        return ParticleExplainer(run, model, columns, self.cell_cost(run.item))

    def findings(self, run: Sampled) -> Findings:
        return Findings(run)

    def verdict(self, run: Sampled, values: Any, saved: dict[str, Any] | None) -> Verdict:
        return Verdict(self.findings(run), values, saved)
