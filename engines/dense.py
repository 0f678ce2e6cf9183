"""The engine of an IBP in which every row has every feature, as every person has every trait."""

from __future__ import annotations

from typing import Any, cast

from ibpzoo.engines.correlated import CorrelatedEngine
from ibpzoo.inference.core.embedded import Embedded
from ibpzoo.inference.correlated.dense import PrincipalStart, scan_dense
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Directions, Search
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.sampler import warmup
from ibpzoo.sampler.run import Run, Setup


class DenseEngine(CorrelatedEngine):
    """The engine of correlated amplitudes under an α so large that Z is all ones."""

    def terms(self, item: tuple[int, ...], units: Units) -> Any:
        return super().terms(item, units)._replace(sparse=None)

    def start(
        self, setup: Setup, problem: Problem, directions: Directions | None, chains: int
    ) -> Run:
        strong = max(int(cast(Directions, directions).strong), 1)
        size = min(strong, setup.model.max_features or setup.ceiling or strong)
        run = warmup.start(
            setup._replace(model=setup.model.replace(max_features=size)), problem, 0, chains
        )
        return run.replace(ceiling=setup.ceiling and size)

    def sweep(self, problem: Problem) -> Sweep:
        return super().sweep(problem)._replace(scan=scan_dense)

    def search(self, problem: Problem) -> Search[Any]:
        return PrincipalStart()

    def embedded(self, problem: Problem) -> Embedded:
        return super().embedded(problem)._replace(refit=scan_dense)
