"""The engine of an IBP with amplitudes, which is sparse factor analysis."""

from __future__ import annotations

from typing import Any, ClassVar

from ibpzoo.analysis.interpreter import Interpreter
from ibpzoo.data.observations import Axes
from ibpzoo.engines.interpreters.factors import GradedFeatures
from ibpzoo.engines.latent import PASSES, LatentEngine
from ibpzoo.engines.memory import chains_at_once
from ibpzoo.inference.core.embedded import Embedded
from ibpzoo.inference.graded.rows import GradedAssignments
from ibpzoo.inference.graded.scan import UNUSED_AMPLITUDES, offer_with_amplitudes, scan_amplitudes
from ibpzoo.inference.graded.search import FactorProgress, FactorSearch
from ibpzoo.inference.interfaces.amplitudes import Amplitudes, RowAmplitudes, TwoScales
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.placement import Placement
from ibpzoo.inference.interfaces.problem import Problem, RowModel
from ibpzoo.inference.interfaces.search import Search
from ibpzoo.inference.kernels.hyperparameters import HYPERPARAMETERS
from ibpzoo.inference.kernels.sticks import plain_ratio
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.likelihoods.mixed import Mixed
from ibpzoo.sampler.engine import Load
from ibpzoo.sampler.run import Run


class GradedEngine(LatentEngine):
    """The engine of an IBP in which a row has each of its features with a real amplitude.

    Its scan needs complete data, so missing values are latent values even in Gaussian data.
    """

    variables: ClassVar[tuple[type, ...]] = RowAmplitudes, *LatentEngine.variables
    unjudged = "n_active", "alpha"  # they count faint, passing features

    @property
    def rows(self) -> RowModel:
        return GradedAssignments(Amplitudes(positive=self.model.amplitudes == "positive"))

    def has_link(self, missing: bool) -> bool:
        return missing or isinstance(self.model.likelihood, Mixed)

    def terms(self, item: tuple[int, ...], units: Units) -> Any:
        return super().terms(item, units)._replace(sparse=TwoScales())

    def padded_terms(
        self, item: tuple[int, ...], units: Units, columns: int | None
    ) -> tuple[Any, Placement, int | None]:
        return super().padded_terms(item, units, None)

    def memory(self, load: Load) -> dict[str, float]:
        uses = super().memory(load)
        by_amplitude = load.chains * 24 + chains_at_once(self.model, load) * 32
        uses["chains"] += load.shape[0] * load.size * by_amplitude
        return uses

    def scans_by_gram(self, problem: Problem) -> bool:
        return True

    def sweep(self, problem: Problem) -> Sweep:
        moves = HYPERPARAMETERS, *problem.part_moves, *problem.prior.moves(problem)
        return Sweep((*moves, UNUSED_AMPLITUDES), scan_amplitudes, passes=PASSES)

    def search(self, problem: Problem) -> Search[Any]:
        return FactorSearch(self.sweep(problem))

    @property
    def progress_type(self) -> type:
        return FactorProgress

    def embedded(self, problem: Problem) -> Embedded:
        unseen = tuple(move for move in self.sweep(problem).moves if move.keeps_z)
        return Embedded(offer_with_amplitudes, plain_ratio, scan_amplitudes, unseen)

    def site_dims(self, axes: Axes) -> dict[str, tuple[str, ...]]:
        return super().site_dims(axes) | {"W": (axes.dims[0], "stick")}

    def interpreter(self, run: Run) -> Interpreter:
        return GradedFeatures(run)
