"""The Indian Buffet Process (Griffiths and Ghahramani, 2005)."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from jax.sharding import Mesh

from ibpzoo.inference.data.listing import share_of, with_known, with_ones
from ibpzoo.inference.interfaces.moves import Scan, Sweep
from ibpzoo.inference.interfaces.state import Problem
from ibpzoo.inference.kernels.amplitudes import UNUSED_AMPLITUDES, scan_amplitudes
from ibpzoo.inference.kernels.complement import COMPLEMENT
from ibpzoo.inference.kernels.dense_noisy_or import scan_covers
from ibpzoo.inference.kernels.gaps import scan_gaps
from ibpzoo.inference.kernels.gibbs import scan_features
from ibpzoo.inference.kernels.gram import scan_gram
from ibpzoo.inference.kernels.heavy_tails import TAILS, scan_reweighted
from ibpzoo.inference.kernels.known_cells import scan_known
from ibpzoo.inference.kernels.singletons import BIRTH_OR_DEATH
from ibpzoo.inference.kernels.sparse_noisy_or import scan_ones
from ibpzoo.inference.kernels.sticks import ALPHA, STICKS
from ibpzoo.inference.kernels.sweep import HYPERPARAMETERS
from ibpzoo.inference.latent.moves import LATENT_VALUES, RESCALE
from ibpzoo.inference.runtime.devices import gathered
from ibpzoo.inference.search.births import BIRTH, SPLIT
from ibpzoo.inference.search.covers import EXTRACT, MERGE
from ibpzoo.inference.search.ica import ICA_START
from ibpzoo.inference.search.local_search import Strategy
from ibpzoo.inference.search.matching_pursuit import MATCHING_PURSUIT
from ibpzoo.inference.search.pairs import RECOMBINE
from ibpzoo.inference.search.repairs import DELETE, RESCAN
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.likelihoods.moments import Moments
from ibpzoo.models.model import Model

PASSES = 3
"""Latent values and amplitudes move little in one pass, so a draw is this many."""

FEW_CELLS = 2**17
"""Up to this many, the plain scan of a whole fit costs less than compiling a faster one does."""

FEW_ONES = 1 / 4
"""Up to this share of ones and missing values, it is quicker to list them than to multiply."""

FEW_KNOWN = 1 / 10
"""And so it is up to this share of known values."""

MOST_MISSING, MOST_IN_A_COLUMN = 0.5, 0.9
"""Beyond these shares, drawing the missing values would leave the features to mix too slowly."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class IBP(Model):
    """Each row is made of some of the features, and a feature is always in the same place.

    The generative model, which ``Model.__call__`` tells in NumPyro::

        breaks[k] ~ Exponential(alpha),  sticks[k] = exp(-breaks[0] - ... - breaks[k])
        Z[n, k] ~ Bernoulli(sticks[k])
        W[n, k] ~ Normal(0, 1), or its positive half; or 1, with no amplitudes
        X[n] ~ likelihood(Σ_k Z[n, k] · W[n, k] · features[k])

    Args:
        likelihood: any. None picks ``NoisyOr`` for 0/1 data with no amplitudes, ``Mixed`` for a
            DataFrame that holds text, and otherwise ``LinearGaussian``.
        alpha: α, the expected number of features in a row: a number, a NumPyro distribution,
            or None for Exponential(1).
        max_features: the truncation. None lets ``fit`` grow it until it does not bind.
        amplitudes: "positive" or "signed", for a row to have each feature to a degree. The
            likelihood must be ``LinearGaussian`` or ``Mixed``.

    >>> ibp.IBP(ibp.LinearGaussian(noise=0.5), alpha=2)
    IBP(likelihood=LinearGaussian(noise=0.5), alpha=2.0)
    """

    amplitudes: str | None = dataclasses.field(default=None, kw_only=True)
    mixes: ClassVar[bool] = True

    @property
    def unjudged(self) -> tuple[str, ...]:
        return (
            ("n_active", "alpha") if self.amplitudes else ()
        )  # they count faint, passing features

    def sweep(self, problem: Problem) -> Sweep:
        first = [HYPERPARAMETERS, *[TAILS] * self.heavy_tails]
        first += [RESCALE] * (getattr(problem.likelihood, "held", None) is not None)
        first += [LATENT_VALUES] * (problem.link is not None)
        passes = PASSES if self.draws_latent else 1
        if self.amplitudes:
            return Sweep((*first, STICKS, ALPHA, UNUSED_AMPLITUDES), scan_amplitudes, True, passes)
        flips = (COMPLEMENT,) if problem.likelihood.has_offset else ()
        return Sweep(
            (*first, *flips, STICKS, ALPHA, BIRTH_OR_DEATH), self._scan(problem), True, passes
        )

    def strategy(self, problem: Problem) -> Strategy:
        if self.amplitudes:
            return Strategy(scan_amplitudes, (), 0, self.sweep(problem))
        scan, sweep = self._scan(problem), self.sweep(problem) if problem.link else None
        scan = scan_reweighted if self.heavy_tails else scan
        half = (BIRTH, RESCAN, DELETE, RECOMBINE, BIRTH, SPLIT, DELETE, RECOMBINE)
        # A pursuit passes over every cell, which for a large sparse matrix would be all the cost.
        plain = scan in (scan_features, scan_reweighted, scan_covers) or (
            scan is scan_ones and not problem.data.sparse
        )
        pursuit = (MATCHING_PURSUIT,) if plain else ()
        shared = (EXTRACT, SPLIT, MERGE, SPLIT) if self.resolved_likelihood.binary else ()
        cycle = ICA_START, RESCAN, *half, SPLIT, RESCAN, *half, *pursuit, *shared
        return Strategy(scan, cycle, 12, sweep)

    def problem(self, X: Any, units: Units, mesh: Mesh | None = None, pad: bool = False) -> Problem:
        X = self.screened(X)
        # The faster scans list the cells that have ink.
        inked = 1 - X if getattr(self.likelihood, "ink", 1) == 0 else X
        scan = self._quickest(inked, mesh)
        speculative = scan in (scan_covers, scan_gaps)
        problem = self._tiled_problem(X, units, mesh, pad, speculative)
        data = dataclasses.replace(problem.data, speculative=speculative)
        data = with_ones(data, inked) if scan is scan_ones else data
        return problem._replace(data=with_known(data) if scan is scan_known else data)

    def _quickest(self, X: Any, mesh: Mesh | None) -> Scan | None:
        """Any scan that would beat the usual one on this data. All are exact."""
        likelihood = self.resolved_likelihood
        few = gathered(mesh, math.prod(X.shape)).sum() <= FEW_CELLS
        if few or self.draws_latent or self.heavy_tails:
            return None
        if likelihood.binary:
            return scan_ones if share_of(X, lambda a: a != 0, mesh) <= FEW_ONES else scan_covers
        missing = share_of(X, np.isnan, mesh) if likelihood.quadratic else 0
        dense = not gathered(mesh, scipy.sparse.issparse(X)).any()
        if missing and dense and 1 - missing <= FEW_KNOWN:
            return scan_known
        if not 0 < missing <= MOST_MISSING:
            return None
        known, rows = (gathered(mesh, a).sum(0) for a in (Moments.of(X).counts, X.shape[0]))
        return scan_gaps if 1 - known.min() / rows <= MOST_IN_A_COLUMN else None

    def _scan(self, problem: Problem) -> Scan:
        """The one that ``problem`` laid the data out for."""
        data = problem.data
        if data.speculative:
            return scan_covers if self.resolved_likelihood.binary else scan_gaps
        if data.ones is not None or data.known is not None:
            return scan_known if data.ones is None else scan_ones
        return scan_gram if self.by_gram(data.missing) else scan_features
