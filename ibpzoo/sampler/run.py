"""A run of the chains: everything that is needed to carry on, in one value."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh

from ibpzoo.data.observations import Axes, fingerprint
from ibpzoo.data.ranges import Ranges
from ibpzoo.data.recordings import is_signal
from ibpzoo.inference.core.align import RunningMeans
from ibpzoo.inference.data.padding import widened
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.inference.interfaces.state import Shared, State
from ibpzoo.inference.numerics.axes import Fields, map_axis
from ibpzoo.inference.numerics.randomness import chain_seeds
from ibpzoo.models.likelihoods.likelihood import Layout, Likelihood, Units
from ibpzoo.models.model import Model
from ibpzoo.models.supervision.labels import Supervision
from ibpzoo.sampler.draws import Draws
from ibpzoo.sampler.engine import Engine, SiteMap
from ibpzoo.sampler.meter import Standing

if TYPE_CHECKING:
    from ibpzoo.analysis.interpreter import Interpreter

LADDER = (16, 32, 64)
"""The truncations that warm-up climbs. Each is compiled anew, so there are few."""


def with_more_pixels(value: Fields, more: int) -> Fields:
    """A state, a draw or running means with ``more`` pixels of padding, or fewer if negative."""
    if not more:
        return value

    def changed(array: Any, axis: int) -> Any:
        return widened(array, more, axis=axis) if array.size else array  # some have no offset

    wider: Any = map_axis(value, ("pixels", "values"), changed)
    if hasattr(wider, "params"):
        params = {
            name: widened(values, more, "edge") if values.ndim == wider.offset.ndim else values
            for name, values in wider.params.items()
        }
        wider = wider._replace(params=params)
    return wider


class Share(NamedTuple):
    """A process's place in a run of several. Its ``Run`` has only its own rows."""

    part: int
    """This process's id, from 0."""
    parts: int
    """How many processes there are."""
    rows: int
    """How many rows all the processes have together."""
    overlaps: np.ndarray | None = None
    """The sums over all rows that relabelling needs, as of the last ``relabelling.pooled``."""


class SettledTraits(NamedTuple):
    """A table's traits and its rows' scores, as they were fixed when a run stopped.

    Attributes:
        made: how many draws each chain had made.
        errors: (rows, traits), the standard error of each score.
        scores: (rows, traits). It and the rest are None if the sampler's features are the traits.
        loadings, correlations: the rotated traits, to which every draw is aligned.
        facet_loadings, facet_correlations: the rotated facets, or None if there are none.
    """

    made: np.ndarray
    errors: np.ndarray
    scores: np.ndarray | None = None
    loadings: np.ndarray | None = None
    correlations: np.ndarray | None = None
    facet_loadings: np.ndarray | None = None
    facet_correlations: np.ndarray | None = None


class Chosen(NamedTuple):
    """How a model that was chosen from the data is asked for, and why it was chosen.

    Attributes:
        model: the model as Python code.
        flags: the same for the command.
        reason: a sentence with no capital and no full stop.
    """

    model: str
    flags: str
    reason: str


class Setup(NamedTuple):
    """What is decided before the chains start.

    Attributes:
        model: the model, with its likelihood and priors resolved from the data.
        engine_type: the class of the engine that samples it.
        axes: the data's shape and names.
        units: the standardised units in which the kernels work.
        seed: the seed from which every random number follows.
        warmup: the most steps of search and burn-in.
        ceiling: the largest truncation that the warm-up may grow to, or None if it is fixed.
        inputs: the training rows' inputs, for each of the model's parts by name. A fit that was
            saved without its data has none.
        inputs_digest: the fingerprint of those inputs, if they were left out.
        supervision: a supervised model's triplets and classes, and in the end its code.
        share: this process's place among several.
        ranges: what the training data shows of each column. A large fit from an early release has
            none.
        undecided: the choices that ``analysis.revising`` is to make once the search has ended.
        traits: for a table with correlated amplitudes, what was fixed when the run last stopped.
        chosen: how the model was chosen, or None if the user gave it.
    """

    model: Model
    engine_type: type[Engine]
    axes: Axes
    units: Units
    seed: int
    warmup: int = 0
    ceiling: int | None = None
    inputs: Mapping[str, np.ndarray] = {}
    inputs_digest: str = ""
    supervision: Supervision | None = None
    share: Share | None = None
    ranges: Ranges | None = None
    undecided: tuple[str, ...] = ()
    traits: SettledTraits | None = None
    chosen: Chosen | None = None

    @property
    def engine(self) -> Engine:
        """The engine of the model as it starts."""
        return self.engine_type(self.model)

    @property
    def burn_in(self) -> int:
        """How many of the warm-up's steps are exact sweeps. The search may use the rest."""
        return int(self.warmup * self.engine_type.burn_in_share)

    def digest_of_inputs(self) -> str:
        """The fingerprint of the training rows' inputs, even if left out, or "" for none."""
        if not self.inputs:
            return self.inputs_digest
        return fingerprint(np.hstack([self.inputs[part.name] for part in self.model.parts]))


@dataclasses.dataclass(frozen=True)
class Run:
    """Where the chains stand. Each phase is a subclass: ``Searching``, ``Sweeping``, ``Sampled``.

    Randomness derives from the seed, the chain and a step counter alone. So a run does not
    depend on how it is cut into chunks, or on being saved and loaded between them.
    """

    setup: Setup
    states: State
    steps: int
    """Steps of search taken."""
    spare: int
    """How many of the pixels in the arrays of the chains are padding."""

    @functools.cached_property
    def model(self) -> Model:
        """The model, with the truncation and anything else that the chains have reached so far."""
        return self.setup.engine.model_at(self.states)

    @functools.cached_property
    def engine(self) -> Engine:
        """The engine of the model as the chains have it, with their present truncation."""
        return self.setup.engine_type(self.model)

    @functools.cached_property
    def site_map(self) -> SiteMap:
        """The map between the kernels' variables and the model's sites."""
        return self.engine.site_map(self.item, self.units)

    @property
    def interpreter(self) -> Interpreter:
        """The ``Interpreter`` that tells the analysis how to read the run's states and features."""
        return self.engine.interpreter(self)

    @property
    def limits(self) -> Ranges | None:
        """The data's ranges, which imputations and new rows are held to, or None for 0/1 data."""
        return None if self.likelihood.binary else self.setup.ranges

    def inputs_of(self, rows: Any) -> dict[str, np.ndarray]:
        """The inputs of some training rows, by their positions, for each of the model's parts."""
        return {name: values[rows] for name, values in self.setup.inputs.items()}

    def baseline(self, shared: Shared, inputs: Mapping[str, Any]) -> Any:
        """(rows, pixels): what the model's parts add for these inputs, or 0 if it has no parts.

        It is in the kernels' units, under the ``shared`` variables of one draw.
        """
        parts = (part.terms(self.units, None) for part in self.model.parts)
        return sum(part.of_inputs(shared)(dict(inputs)) for part in parts)

    @property
    def item(self) -> tuple[int, ...]:
        """The shape of one row of the data."""
        return self.axes.shape[1:]

    @property
    def is_recording(self) -> bool:
        """Whether the rows are signals of any length, in which events recur."""
        return self.model.shares_offset and is_signal(self.item)

    @property
    def layout(self) -> Layout:
        """The shapes of the model's offset and features."""
        return self.setup.model.layout(self.item)

    @property
    def likelihood(self) -> Likelihood:
        """The model's likelihood, as resolved from the data."""
        return self.setup.model.resolved_likelihood

    @property
    def axes(self) -> Axes:
        """The training data's shape and names."""
        return self.setup.axes

    @property
    def units(self) -> Units:
        """The standardised units in which the kernels work."""
        return self.setup.units

    @property
    def rows(self) -> int:
        """How many rows there are, over all the processes."""
        return self.axes.shape[0] if self.setup.share is None else self.setup.share.rows

    @property
    def chains(self) -> int:
        """How many chains there are."""
        return len(self.states.alpha)

    @property
    def made(self) -> int:
        """How many draws each chain has made."""
        return 0

    @property
    def done(self) -> int:
        """How many steps and sweeps the run has made, counting any that the search did not need."""
        return self.steps

    @property
    def standing(self) -> Standing:
        """How far the run has got, for the progress display."""
        warmup = self.setup.warmup
        search_end = warmup - self.setup.burn_in if isinstance(self, Searching) else 0
        flags = isinstance(self, Sampled), self.setup.share is not None
        return Standing(self.done, search_end, warmup, self.states.z, *flags)

    @property
    def seeds(self) -> np.ndarray:
        """(chains, 2): each chain's raw key."""
        return chain_seeds(self.setup.seed, self.chains)

    def problem(self, values: Any, mesh: Mesh | None = None) -> Problem:
        """The model and its training data ``values``, as the kernels take them."""
        problem = self.engine.problem(values, self.units, self.setup.inputs, mesh, pad=True)
        return self.engine.supervised(problem, self.setup.supervision)

    def padded(self, problem: Problem) -> Self:
        """A copy of the run that is ready for the kernels to carry on with.

        It gains what a file does not hold: the problem's padding, and any unsaved variables.
        """
        run = self.widened(problem.data.spare)
        states = jax.device_get(run.states)
        if not problem.keeps_r:
            states = states._replace(r=states.r[..., :1])
        states = map_axis(states, problem.row_axis_names, problem.data.pad)
        for variables in problem.initial_parts(states.size):
            if states.get(type(variables)) is None:
                by_chain = jax.tree.map(
                    lambda array: np.stack([np.asarray(array)] * run.chains), variables
                )
                states = states.having(by_chain)
        return run.replace(states=states)

    def widened(self, spare: int) -> Self:
        """A copy of the run whose chains' arrays have exactly ``spare`` pixels of padding."""
        if not (more := spare - self.spare):
            return self
        states = with_more_pixels(self.states, more)
        if self.likelihood.by_pixel:
            statistics: Any = widened(states.statistics, more)
            states = states._replace(statistics=statistics)
        return self.replace(states=states, spare=spare)

    def replace(self, **changes: Any) -> Self:
        """A copy of the run with some fields changed, whether its own or those of its ``setup``."""
        settled = {name: changes.pop(name) for name in Setup._fields if name in changes}
        return dataclasses.replace(self, setup=self.setup._replace(**settled), **changes)


@dataclasses.dataclass(frozen=True)
class Searching(Run):
    """A run in its first phase, in which each chain searches for the main mode."""

    progress: Any
    """The search's own counters, for every chain."""
    strict: bool = False
    """Whether the search has come to obey the hyperparameters that the model fixes."""


@dataclasses.dataclass(frozen=True)
class Sweeping(Run):
    """A run whose search has ended, and whose chains make exact sweeps.

    Until there are draws, those are the burn-in.
    """

    sweeps: int
    """How many sweeps each chain has made, with those of the burn-in."""
    searched_out: bool
    """Whether every chain's search ran out of proposals before it ran out of steps."""
    running_means: RunningMeans
    """Each chain's means over its draws so far, to which each new draw is matched."""

    @property
    def done(self) -> int:
        return self.setup.warmup - self.setup.burn_in + self.sweeps

    def padded(self, problem: Problem) -> Self:
        run = super().padded(problem)
        return run.replace(running_means=map_axis(run.running_means, ("rows",), problem.data.pad))

    def widened(self, spare: int) -> Self:
        run = super().widened(spare)
        more = spare - self.spare
        return run.replace(running_means=with_more_pixels(run.running_means, more)) if more else run

    def with_draws(self, draws: Draws) -> Sampled:
        """A copy of the run as a ``Sampled`` one, which holds these ``draws``."""
        sweeping = self.sweeps, self.searched_out, self.running_means
        return Sampled(self.setup, self.states, self.steps, self.spare, *sweeping, draws)


@dataclasses.dataclass(frozen=True)
class Sampled(Sweeping):
    """A run whose chains have finished their warm-up and have made posterior draws."""

    draws: Draws

    @property
    def made(self) -> int:
        return self.draws.made

    @property
    def kept_sweeps(self) -> np.ndarray:
        """The number of the sweep that made each kept draw."""
        return self.sweeps - self.draws.made + self.draws.numbers

    @property
    def best_chain(self) -> int:
        """The number of the chain whose draws have the highest mean log joint density."""
        return int(self.draws.trace["log_joint"].mean(1, dtype=np.float64).argmax())
