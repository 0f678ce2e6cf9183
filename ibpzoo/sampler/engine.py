"""``Engine``: all that the host asks of whatever samples a model. ``ibpzoo.engines`` has them."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jax.sharding import Mesh

from ibpzoo.data.observations import Axes
from ibpzoo.inference.core.embedded import Embedded
from ibpzoo.inference.core.sweep import Draw, Keep
from ibpzoo.inference.interfaces.likelihood import Params
from ibpzoo.inference.interfaces.moves import Sweep
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.search import Directions, Search
from ibpzoo.inference.interfaces.state import State
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.model import Model
from ibpzoo.models.parts.part import Sites
from ibpzoo.models.supervision.labels import Supervision

if TYPE_CHECKING:
    from ibpzoo.analysis.explainer import Explainer
    from ibpzoo.analysis.findings import Findings
    from ibpzoo.analysis.interpreter import Interpreter
    from ibpzoo.analysis.verdict import Verdict
    from ibpzoo.sampler.run import Run, Sampled, Setup


class Request(NamedTuple):
    """The checked arguments of one call to ``fit``, other than the model.

    Attributes:
        values, axes: this process's training data, and its names.
        inputs: for each of the model's parts by name, (rows, values) of its known inputs.
        supervision: the ``labels``, ``triplets`` and ``base_codes``, each as given or None.
        seed, chains, draws, warmup: as for ``fit``. None stands for the default.
        mesh: the devices that share the rows, or None if one has them all.
    """

    values: Any
    axes: Axes
    inputs: Mapping[str, np.ndarray]
    supervision: Mapping[str, Any]
    seed: int
    chains: int
    draws: int | None = None
    warmup: int | None = None
    mesh: Mesh | None = None


class Effort(NamedTuple):
    """The defaults that depend on how much a sweep costs.

    Attributes:
        warmup: the most steps of search and burn-in.
        draws: how many draws make a batch.
        ceiling: the largest truncation that the warm-up may reach.
        batches: at most how many batches a fit takes while its chains are slow to mix.
    """

    warmup: int
    draws: int
    ceiling: int
    batches: int


class Load(NamedTuple):
    """The size of a fit, from which its memory is estimated before anything is compiled.

    Attributes:
        shape: that of the data, rows first.
        missing: whether any value is missing.
        chains, draws: how many of each.
        size: the truncation.
        triplets: how many supervise it.
        stored: how many values the data holds if it is a sparse matrix, or else None.
    """

    shape: tuple[int, ...]
    missing: bool
    chains: int
    draws: int
    size: int = 0
    triplets: int = 0
    stored: int | None = None


class SiteMap(Protocol):
    """Turns the kernels' variables into a model's NumPyro sites, in the user's units, and back."""

    def to_sites(self, draws: Draw, xp: Any = np) -> Sites:
        """Every site but α, sorted by stick, from draws over (chain, draw) that have no padding.

        ``xp`` is the array library to work in: NumPy, or ``jax.numpy`` inside a trace.
        """

    def traces(self, draws: Draw) -> Sites:
        """The numbers over (chain, draw) that do not depend on the features' order, but for α."""

    def from_sites(self, sites: Sites, log_sticks: np.ndarray, in_use: int) -> PosteriorDraw:
        """One draw of the sites that rows share, whose first ``in_use`` features are in use."""


class Engine(abc.ABC):
    """The sampler of one family of models, for one such model.

    It is chosen once, by ``engine_for``. The host drives it without knowing which it is.
    """

    burn_in_share: ClassVar[float] = 1 / 8
    """How much of the warm-up is exact sweeps. The search may use the rest."""
    draw_share: ClassVar[float] = 1
    """How much of the memory budget for draws its kept draws may take."""
    borrows_data: ClassVar[bool] = True
    """Whether it can work on the user's own large or sparse array, without a dense copy."""
    unjudged: ClassVar[tuple[str, ...]] = ()
    """The traces that the verdict leaves out."""
    derived: ClassVar[tuple[str, ...]] = ()
    """Names that it keeps with the draws, and that are no sites of the NumPyro model."""

    def __init__(self, model: Model) -> None:
        self.model = model

    # Before the chains start.

    def check_processes(self) -> None:  # noqa: B027 (most engines have no objection)
        """Refuse, with the remedy, if the rows cannot be divided among several processes."""

    def check_outer_use(self, site: str) -> None:  # noqa: B027
        """Refuse, with the remedy, if this site of a larger model may not depend on ours."""

    @property
    @abc.abstractmethod
    def truncations(self) -> tuple[int, ...]:
        """The truncations that its warm-up may reach, from the smallest."""

    @abc.abstractmethod
    def memory(self, load: Load) -> dict[str, float]:
        """The bytes that a fit takes at its peak, under the names that ``footprint`` knows."""

    @abc.abstractmethod
    def prepare(self, request: Request) -> Setup:
        """Resolve the model from the data, and refuse it if the memory would not hold the fit."""

    @abc.abstractmethod
    def problem(
        self,
        X: Any,
        units: Units,
        inputs: Mapping[str, np.ndarray] | None = None,
        mesh: Mesh | None = None,
        pad: bool = False,
    ) -> Problem:
        """The resolved model and its data, as the kernels take them.

        Args:
            X: this process's training data.
            units: those of ``Model.units``.
            inputs: the rows' inputs, for each of the model's parts by name.
            mesh: the devices that share the rows.
            pad: whether to pad the data, so that nearby shapes share a compiled program.
        """

    def supervised(self, problem: Problem, supervision: Supervision | None) -> Problem:
        """The problem with the factor on Z that a run's triplets make, if it has any."""
        return problem

    @abc.abstractmethod
    def effort(self, item: tuple[int, ...], problem: Problem) -> Effort:
        """The default lengths of a run on this problem, whose rows have the shape ``item``."""

    @abc.abstractmethod
    def start(
        self, setup: Setup, problem: Problem, directions: Directions | None, chains: int
    ) -> Run:
        """A run whose chains are ready for their first step. ``directions`` are the search's."""

    def start_in_kernel(self, setup: Setup, problem: Problem, given: dict[str, Any]) -> Run | None:
        """The start that ``Kernel``'s chains share, or None if each is to search for its own.

        ``given`` holds the arguments that the model was called with.
        """
        return None

    # Sampling.

    @abc.abstractmethod
    def search(self, problem: Problem) -> Search[Any]:
        """The warm-up's search for the main mode."""

    @property
    @abc.abstractmethod
    def progress_type(self) -> type:
        """The NamedTuple in which that search keeps its counters."""

    def has_searched_enough(self, states: State, share: float) -> bool:
        """Whether a search should stop early, having used this share of its steps."""
        return False

    def reconciled(self, states: State, judged: State) -> State:
        """The chains' states after their searches, changed so that they share one posterior.

        Whatever they must agree on is decided by the states ``judged``, which may be the same ones.
        """
        return states

    def model_at(self, states: State) -> Model:
        """The model with what the chains have reached, such as their truncation."""
        return self.model.replace(max_features=states.size)

    @abc.abstractmethod
    def sweep(self, problem: Problem) -> Sweep:
        """Its exact sampler: the moves in order, and the scan that follows them."""

    @abc.abstractmethod
    def embedded(self, problem: Problem) -> Embedded:
        """Its exact sampler inside an outer model, whose sites depend on Z."""

    # What is kept.

    @abc.abstractmethod
    def recording(self, problem: Problem, states: State, rows: int) -> tuple[Keep, int]:
        """What a draw of so many rows keeps of them, and about how many bytes all chains' take."""

    @abc.abstractmethod
    def site_map(self, item: tuple[int, ...], units: Units) -> SiteMap:
        """The map between the kernels' variables and the sites, for rows of this shape."""

    @abc.abstractmethod
    def feature_dims(self, axes: Axes) -> tuple[str, ...]:
        """The names of one feature's dimensions: the data's own, unless it lies in a frame."""

    @abc.abstractmethod
    def site_dims(self, axes: Axes) -> dict[str, tuple[str, ...]]:
        """The dimensions of each site that is neither a number nor one number for each pixel."""

    @abc.abstractmethod
    def restored(self, arrays: dict[str, np.ndarray], params: Params, rows: int) -> State:
        """Every chain's state from a file's arrays, each named as its field is."""

    # Results.

    @abc.abstractmethod
    def interpreter(self, run: Run) -> Interpreter:
        """What the analysis must know of this engine's states and features."""

    @abc.abstractmethod
    def explainer(self, run: Sampled) -> Explainer:
        """What explains rows under a run's posterior draws, for every prediction."""

    @abc.abstractmethod
    def findings(self, run: Sampled) -> Findings:
        """What a run found: features, or the bits of a hash code."""

    @abc.abstractmethod
    def verdict(self, run: Sampled, values: Any, saved: dict[str, Any] | None) -> Verdict:
        """What to trust of a run, given its data ``values`` or else an earlier verdict's checks."""
