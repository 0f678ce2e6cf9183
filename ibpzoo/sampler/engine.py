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
        seed, chains: the random seed, and how many chains to run.
        draws, warmup: each chain's draws and most steps of warm-up, or None for the default.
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
    """The default lengths and limits of a run, which depend on how much a sweep costs.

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
        shape: the data's shape, rows first.
        missing: whether any value is missing.
        chains, draws: how many of each.
        size: the truncation.
        triplets: how many triplets supervise the fit.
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
        """Convert the kernels' draws to every site but α, with the features sorted by stick.

        The ``draws`` are over (chain, draw), and have no padding.

        ``xp`` is the array library to work in: NumPy, or ``jax.numpy`` inside a trace.
        """

    def traces(self, draws: Draw) -> Sites:
        """The numbers for diagnostics, over (chain, draw), that do not depend on features' order.

        They leave out α.
        """

    def from_sites(self, sites: Sites, log_sticks: np.ndarray, in_use: int) -> PosteriorDraw:
        """Convert one draw of the sites that rows share back to the kernels' variables.

        Args:
            sites: the draw's values by name, in the user's units.
            log_sticks: the log of each feature's stick.
            in_use: how many of the features, from the first, are in use.
        """


class Engine(abc.ABC):
    """The sampler of one family of models, for one such model.

    It is chosen once, by ``engine_for``. The host drives it without knowing which it is.
    """

    burn_in_share: ClassVar[float] = 1 / 8
    """How much of the warm-up is exact sweeps. The search may use the rest."""
    grows_in_burn_in: ClassVar[bool] = True
    """Whether a truncation that the burn-in's sweeps crowd is made larger."""
    draw_share: ClassVar[float] = 1
    """How much of the memory budget for draws its kept draws may take."""
    borrows_data: ClassVar[bool] = True
    """Whether the engine can work on the user's own large or sparse array, without a dense copy."""
    unjudged: ClassVar[tuple[str, ...]] = ()
    """The traces that the verdict leaves out."""
    derived: ClassVar[tuple[str, ...]] = ()
    """Names that the engine keeps with the draws, and that are no sites of the NumPyro model."""

    def __init__(self, model: Model) -> None:
        self.model = model

    # Before the chains start.

    def check_processes(self) -> None:  # noqa: B027 (most engines have no objection)
        """Refuse, with the remedy, if the rows cannot be divided among several processes."""

    def check_outer_use(self, site: str) -> None:  # noqa: B027
        """Refuse, with the remedy, if a larger NumPyro model's ``site`` may not depend on ours."""

    def surveyed(self, values: Any, axes: Axes, mesh: Mesh | None) -> Model:
        """The model with the choices that a first search of the data makes, such as its frame.

        Another engine may serve the result. ``values`` has NaN in the cells that are left out.
        """
        return self.model

    @property
    @abc.abstractmethod
    def truncations(self) -> tuple[int, ...]:
        """The truncations that the engine's warm-up may reach, from the smallest."""

    @abc.abstractmethod
    def memory(self, load: Load) -> dict[str, float]:
        """The bytes that a fit of the size ``load`` takes at its peak, by what they are for.

        The keys are data, chains, features, transformations, draws and triplets.
        """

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
            units: the centre and scale by which the kernels' data is standardised.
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
        """A run whose ``chains`` are ready for their first step.

        ``directions`` are the data's principal directions, or None if the search uses none.
        """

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
        """The NamedTuple type in which the warm-up's search keeps its counters."""

    def features_found(self, in_use: np.ndarray, progress: Any) -> np.ndarray:
        """How many features each chain's search needs room for. By default, all those ``in_use``.

        ``progress`` holds the search's own counters.
        """
        return in_use

    def model_at(self, states: State) -> Model:
        """The model with what the chains have reached, such as their truncation."""
        return self.model.replace(max_features=states.size)

    @abc.abstractmethod
    def sweep(self, problem: Problem) -> Sweep:
        """The engine's exact sampler: the moves in order, and the scan that follows them."""

    @abc.abstractmethod
    def embedded(self, problem: Problem) -> Embedded:
        """The engine's exact sampler for use inside an outer model, whose sites depend on Z."""

    # What is kept.

    @abc.abstractmethod
    def recording(self, problem: Problem, states: State, rows: int) -> tuple[Keep, int]:
        """Decide which of the rows' own variables each draw records, for data of ``rows`` rows.

        Returns:
            Whether to keep Z and the rows' other variables, and about how many bytes one draw of
            all the chains then takes.
        """

    @abc.abstractmethod
    def site_map(self, item: tuple[int, ...], units: Units) -> SiteMap:
        """The map between the kernels' variables and the sites, for rows of the shape ``item``."""

    @abc.abstractmethod
    def feature_dims(self, axes: Axes) -> tuple[str, ...]:
        """The names of one feature's dimensions: the data's own, unless it lies in a frame."""

    @abc.abstractmethod
    def site_dims(self, axes: Axes) -> dict[str, tuple[str, ...]]:
        """The dimensions of each site that is neither a number nor one number for each pixel."""

    @abc.abstractmethod
    def restored(self, arrays: dict[str, np.ndarray], params: Params, rows: int) -> State:
        """Rebuild every chain's state from a saved file.

        Args:
            arrays: the file's arrays, each named as its field of the state is.
            params: the likelihood's parameters.
            rows: how many rows the data has.
        """

    # Results.

    @abc.abstractmethod
    def interpreter(self, run: Run) -> Interpreter:
        """The ``Interpreter`` that tells the analysis how to read a run's states and features."""

    @abc.abstractmethod
    def explainer(self, run: Sampled) -> Explainer:
        """The ``Explainer`` that infers rows' features under a run's draws, for predictions."""

    @abc.abstractmethod
    def findings(self, run: Sampled) -> Findings:
        """What a run found: features, or the bits of a hash code."""

    @abc.abstractmethod
    def verdict(self, run: Sampled, values: Any, saved: dict[str, Any] | None) -> Verdict:
        """Judge whether a run has converged, and whether its model fits the data.

        Args:
            values: the training data, or None if it is not at hand.
            saved: an earlier verdict's results for the checks that need the data, or None.
        """
