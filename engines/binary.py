"""The engine of the plain IBP, whose rows have each feature or not, always in the same place."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, cast

import numpy as np
import scipy.sparse
from jax.sharding import Mesh

from ibpzoo.analysis.interpreter import Interpreter
from ibpzoo.engines.base import BaseEngine
from ibpzoo.engines.interpreters.fixed import FEW_CELLS, BinaryFeatures
from ibpzoo.engines.sample_search import after_sample, gains_from_sample
from ibpzoo.inference.data.listing import share_of, with_known, with_ones
from ibpzoo.inference.interfaces.moves import Scan, Sweep
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Directions, Search
from ibpzoo.inference.kernels.complement import COMPLEMENT
from ibpzoo.inference.kernels.dense_noisy_or import scan_covers
from ibpzoo.inference.kernels.gaps import scan_gaps
from ibpzoo.inference.kernels.gibbs import scan_features
from ibpzoo.inference.kernels.gram import scan_gram
from ibpzoo.inference.kernels.hyperparameters import HYPERPARAMETERS
from ibpzoo.inference.kernels.known_cells import scan_known
from ibpzoo.inference.kernels.singletons import BIRTH_OR_DEATH
from ibpzoo.inference.kernels.sparse_noisy_or import scan_ones
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.inference.search.births import BIRTH, SPLIT
from ibpzoo.inference.search.covers import EXTRACT, MERGE
from ibpzoo.inference.search.ica import ICA_START
from ibpzoo.inference.search.local_search import LocalSearch, RefittingScan
from ibpzoo.inference.search.matching_pursuit import MATCHING_PURSUIT
from ibpzoo.inference.search.pairs import RECOMBINE
from ibpzoo.inference.search.repairs import DELETE, RESCAN
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.likelihoods.moments import Moments
from ibpzoo.sampler.run import Run, Searching, Setup

FEW_ONES = 1 / 4
"""Up to this share of ones and missing values, listing them is quicker than matrix products."""

FEW_KNOWN = 1 / 10
"""Up to this share of known values, it is quicker to list those than to visit every cell."""

MOST_MISSING = 0.5
"""The largest share of missing values for which the scan that draws them is chosen.

Beyond it, drawing the missing values would leave the features to mix too slowly.
"""

MOST_IN_A_COLUMN = 0.9
"""The largest share of one column that may be missing, for the scan that draws missing values.

Beyond it, drawing the missing values would leave the features to mix too slowly.
"""

NEIGHBOURS = 12
"""After a proposal of one or two features, the search scans only this many others."""


class BinaryEngine(BaseEngine):
    """The engine of the plain IBP, whose features are present or absent and never move.

    It has several exact scans, and lays the data out for whichever is quickest.
    """

    def sweep(self, problem: Problem) -> Sweep:
        moves = [HYPERPARAMETERS, *problem.part_moves]
        if problem.likelihood.has_offset:
            moves.append(COMPLEMENT)
        moves += [*problem.prior.moves(problem), BIRTH_OR_DEATH]
        return Sweep(tuple(moves), self._scan(problem))

    def search(self, problem: Problem) -> Search[Any]:
        scan = self._scan(problem)
        half_cycle = BIRTH, RESCAN, DELETE, RECOMBINE, BIRTH, SPLIT, DELETE, RECOMBINE
        cycle = [ICA_START, RESCAN, *half_cycle, SPLIT, RESCAN, *half_cycle]
        # A pursuit passes over every cell, which for a large sparse matrix would be all the cost.
        if scan in (scan_features, scan_covers) or (scan is scan_ones and not problem.data.sparse):
            cycle.append(MATCHING_PURSUIT)
        if self.model.resolved_likelihood.binary:
            cycle += [EXTRACT, SPLIT, MERGE, SPLIT]
        has_parts_to_refit = self.model.heavy_tails or self.model.parts
        return LocalSearch(
            RefittingScan(scan) if has_parts_to_refit else scan,
            tuple(cycle),
            NEIGHBOURS,
            sweep=self.sweep(problem) if problem.link else None,
            cell_cost=1 if scan is scan_gram else 5,
        )

    def start(
        self, setup: Setup, problem: Problem, directions: Directions | None, chains: int
    ) -> Run:
        run = cast(Searching, super().start(setup, problem, directions, chains))
        if setup.warmup and self.scans_by_gram(problem) and gains_from_sample(problem):
            return after_sample(run, problem, directions)
        return run

    def laid_out(self, X: Any, units: Units, mesh: Mesh | None, pad: bool) -> Problem:
        # The faster scans list the cells that have ink.
        inked = 1 - X if getattr(self.model.likelihood, "ink", 1) == 0 else X
        scan = self._quickest_scan(inked, mesh)
        is_speculative = scan in (scan_covers, scan_gaps)
        problem = self.in_tiles(X, units, mesh, pad, by_products=is_speculative)
        data = dataclasses.replace(problem.data, speculative=is_speculative)
        if scan is scan_ones:
            data = with_ones(data, inked)
        if scan is scan_known:
            data = with_known(data)
        return problem._replace(data=data)

    def interpreter(self, run: Run) -> Interpreter:
        return BinaryFeatures(run)

    def _quickest_scan(self, X: Any, mesh: Mesh | None) -> Scan | None:
        """The specialised Gibbs scan that is quickest on this data, or None for the general one.

        All the scans are exact. The choice depends on the likelihood, the size of the data, and its
        shares of ones and of missing values.

        Args:
            X: this process's training data. If it is binary, 1 stands for ink.
            mesh: the devices that share the rows, or None if one has them all.
        """
        likelihood = self.model.resolved_likelihood
        if gathered(mesh, math.prod(X.shape)).sum() <= FEW_CELLS or self.model.heavy_tails:
            return None
        if likelihood.binary:
            return (
                scan_ones
                if share_of(X, lambda values: values != 0, mesh) <= FEW_ONES
                else scan_covers
            )
        missing_share = share_of(X, np.isnan, mesh) if likelihood.quadratic else 0
        is_dense = not gathered(mesh, scipy.sparse.issparse(X)).any()
        # A list of the known cells has no place for the rows' inputs.
        if missing_share and is_dense and 1 - missing_share <= FEW_KNOWN and not self.model.parts:
            return scan_known
        if not 0 < missing_share <= MOST_MISSING:
            return None
        known_counts = gathered(mesh, Moments.of(X).counts).sum(0)
        rows = gathered(mesh, X.shape[0]).sum()
        return scan_gaps if 1 - known_counts.min() / rows <= MOST_IN_A_COLUMN else None

    def _scan(self, problem: Problem) -> Scan:
        """The Gibbs scan of Z that matches the way in which this problem's data was laid out."""
        data = problem.data
        if data.speculative:
            return scan_covers if self.model.resolved_likelihood.binary else scan_gaps
        if data.ones is not None:
            return scan_ones
        if data.known is not None:
            return scan_known
        return scan_gram if self.uses_gram(data.missing) else scan_features
