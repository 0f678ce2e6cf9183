"""The Indian Buffet Process (Griffiths and Ghahramani)."""

from __future__ import annotations

import dataclasses

from ..inference.columns import scan_columns
from ..inference.complement import complement
from ..inference.gram import scan_gram
from ..inference.search.births import BIRTH, SPLIT
from ..inference.search.climb import Strategy
from ..inference.search.pairs import RECOMBINE
from ..inference.search.recode import RECODE
from ..inference.search.repairs import DELETE, SETTLE
from ..inference.search.spectral import RESTART
from ..inference.singletons import birth_or_death
from ..inference.state import Problem
from ..inference.sticks import draw_alpha, draw_sticks
from ..inference.sweep import Kernels, Move, Scan, draw_params
from .model import Searched


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class IBP(Searched):
    """Each row is made of some of the features, and a feature is always in the same place.

    The story, which ``Model.__call__`` tells in NumPyro::

        breaks[k] ~ Exponential(alpha),  sticks[k] = exp(-breaks[0] - ... - breaks[k])
        Z[n, k] ~ Bernoulli(sticks[k])
        X[n] ~ likelihood(Σ_k Z[n, k] · features[k])

    Args:
        likelihood: any. None picks ``NoisyOr`` for 0/1 data, and otherwise ``LinearGaussian``.
        alpha: α, the expected number of features in a row: a number, a NumPyro distribution,
            or None for Exponential(1).
        max_features: the truncation. None lets ``fit`` grow it until it does not bind.
    """

    def kernels(self, problem: Problem) -> Kernels:
        flips: tuple[Move, ...] = (complement,) if problem.likelihood.has_offset else ()
        moves = (draw_params, *flips, draw_sticks, draw_alpha, birth_or_death)
        return Kernels(self._scan(problem), moves)

    def strategy(self, problem: Problem) -> Strategy:
        scan = self._scan(problem)
        half = (BIRTH, SETTLE, DELETE, RECOMBINE, BIRTH, SPLIT, DELETE, RECOMBINE)
        recode = (RECODE,) if scan is scan_columns else ()
        return Strategy(scan, (RESTART, SETTLE, *half, SPLIT, SETTLE, *half, *recode), 12)

    def _scan(self, problem: Problem) -> Scan:
        return scan_gram if self.by_gram(problem.data.gaps) else scan_columns
