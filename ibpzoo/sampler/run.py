"""A run of the chains: everything that is needed to carry on, in one value."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh

from ibpzoo.data.observations import Axes
from ibpzoo.data.ranges import Ranges
from ibpzoo.inference.data.padding import widened
from ibpzoo.inference.interfaces.state import Problem, State
from ibpzoo.inference.kernels.align import RunningMeans
from ibpzoo.inference.kernels.amplitudes import scan_amplitudes
from ibpzoo.inference.kernels.gram import scan_gram
from ibpzoo.inference.supervised.codes import MANY
from ibpzoo.models.likelihoods.likelihood import Likelihood, Units
from ibpzoo.models.model import Model
from ibpzoo.models.supervision.labels import Supervision
from ibpzoo.sampler.draws import Draws

LADDER = (16, 32, 64)
"""The truncations that warm-up climbs. Each is compiled anew, so there are few."""

# Up to each load: steps of warm-up, and draws. Small data needs the most draws, as the number
# of features is least certain there.
_STEPS = ((5e4, (800, 2000)), (5e5, (800, 500)), (6.4e6, (400, 250)), (math.inf, (240, 100)))
_LIST_STEPS = ((2**12, (400, 500)), (2**15, (400, 250)), (math.inf, (240, 100)))


class Effort(NamedTuple):
    """The defaults that depend on how much a sweep costs."""

    warmup: int
    draws: int
    ceiling: int
    """The largest truncation that warm-up may reach."""


def default_effort(model: Model, item: tuple[int, ...], problem: Problem) -> Effort:
    """Shorter runs for larger data, so that a default fit ends in minutes."""
    data, quick = problem.data, model.sweep(problem).scan in (scan_gram, scan_amplitudes)
    roomy = quick or data.speculative or data.ones is not None or data.known is not None
    cells, cost = data.n * (data.pixels - data.spare), model.cell_cost(item, quick)
    # Poses make each step of the search dearer, but it needs more of them, not fewer.
    step_cost = 1 if roomy and model.resolved_likelihood.binary and cells <= 5e5 else min(cost, 20)
    (warmup, _), (_, draws) = (
        next(steps for most, steps in _STEPS if cells * c <= most) for c in (step_cost, cost)
    )
    if model.couples_rows and data.n >= MANY:  # it starts near its typical draws
        warmup = min(warmup, 120)
    if model.lists:  # each step and sweep passes over the data several times
        return Effort(*next(steps for most, steps in _LIST_STEPS if cells <= most), LADDER[-1])
    return Effort(warmup, draws, LADDER[-1] if roomy or cells <= 800_000 else LADDER[-2])


def with_more_pixels(value: Any, more: int) -> Any:
    """Anything that has features and an offset, with more pixels of padding, or fewer."""
    new = {"features": widened(value.features, more)}
    if value.offset.size:  # the probit model has none
        new["offset"] = widened(value.offset, more)
    if hasattr(value, "params"):
        new["params"] = {  # type: ignore[assignment]
            name: widened(a, more, "edge") if a.ndim == value.offset.ndim else a
            for name, a in value.params.items()
        }
    return value._replace(**new)


class Share(NamedTuple):
    """A process's place in a run of several. Its ``Run`` has only its own rows."""

    part: int
    parts: int
    rows: int
    """Of all the processes."""
    overlaps: np.ndarray | None = None
    """What ``relabel`` needs of all those rows, as of the last ``relabel.pooled``."""


class Setup(NamedTuple):
    """What is decided before the chains start."""

    model: Model
    """With its likelihood and priors resolved from the data."""
    axes: Axes
    units: Units
    seed: int
    warmup: int = 0
    ceiling: int | None = None
    """The largest truncation that warm-up may grow to, or None if it is fixed."""
    supervision: Supervision | None = None
    share: Share | None = None
    ranges: Ranges | None = None
    """What the training data shows of each column. A large fit from an early release has none."""
    undecided: tuple[str, ...] = ()
    """The choices that ``analysis.revising`` is still to make, once the search has ended."""

    @property
    def burn_in(self) -> int:
        """How many of the warm-up's steps are exact sweeps. The search may use the rest."""
        return int(self.warmup * self.model.burn_in_share)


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
        """The model, with the truncation and any temperature reached so far."""
        reached: Any = {"_temperature": self.temperature} if self.setup.model.lists else {}
        return dataclasses.replace(self.setup.model, max_features=self.states.size, **reached)

    @property
    def temperature(self) -> float:
        """The middle one of the chains'. After the search they all have it."""
        each = [1.0] if self.states.temperature is None else np.sort(self.states.temperature)
        return float(each[len(each) // 2])

    @property
    def likelihood(self) -> Likelihood:
        return self.setup.model.resolved_likelihood

    @property
    def axes(self) -> Axes:
        return self.setup.axes

    @property
    def units(self) -> Units:
        return self.setup.units

    @property
    def rows(self) -> int:
        """How many rows there are, over all the processes."""
        return self.axes.shape[0] if self.setup.share is None else self.setup.share.rows

    @property
    def chains(self) -> int:
        return len(self.states.alpha)

    @property
    def made(self) -> int:
        """How many draws each chain has made."""
        return 0

    @property
    def done(self) -> int:
        """How many steps and sweeps are behind it, counting any that the search did not need."""
        return self.steps

    @property
    def seeds(self) -> np.ndarray:
        """(chains, 2): each chain's raw key."""
        sequences = np.random.SeedSequence(self.setup.seed).spawn(self.chains)
        return np.stack([sequence.generate_state(2) for sequence in sequences])

    def problem(self, values: Any, mesh: Mesh | None = None) -> Problem:
        """The model and the training data, as the kernels take them."""
        problem = self.model.problem(values, self.units, mesh, pad=True)
        return self.model.with_factors(problem, self.setup.supervision)

    def padded(self, problem: Problem) -> Self:
        """A copy with the problem's padding, which a file does not hold."""
        pad, run = problem.data.pad, self.widened(problem.data.spare)
        states = jax.device_get(run.states)
        r = pad(states.r) if problem.keeps_r else states.r[..., :1]
        others = {
            name: pad(a)
            for name in ("amplitudes", "latent", "owners", "depths")
            if (a := getattr(states, name)) is not None
        }
        if problem.tails:
            others["cell_weights"] = jax.device_put(
                np.ones((run.chains, *problem.data.x.shape), "f4")
            )
        return run.replace(states=states._replace(z=pad(states.z), r=r, **others))

    def widened(self, spare: int) -> Self:
        """A copy with this many pixels of padding."""
        if not (more := spare - self.spare):
            return self
        states = with_more_pixels(self.states, more)
        if self.likelihood.by_pixel:
            states = states._replace(statistics=widened(states.statistics, more))
        return self.replace(states=states, spare=spare)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, of its own or of its ``setup``."""
        settled = {name: changes.pop(name) for name in Setup._fields if name in changes}
        return dataclasses.replace(self, setup=self.setup._replace(**settled), **changes)


@dataclasses.dataclass(frozen=True)
class Searching(Run):
    """Each chain is searching for the main mode."""

    costs: Any
    failures: Any
    """These two are as in ``Search``."""
    strict: bool = False
    """Whether the search has come to obey the hyperparameters that the model fixes."""


@dataclasses.dataclass(frozen=True)
class Sweeping(Run):
    """The chains make exact sweeps. Until there are draws, those are the burn-in."""

    sweeps: int
    """How many, with those of the burn-in."""
    searched_out: bool
    """Whether every chain's search ran out of proposals before it ran out of steps."""
    running_means: RunningMeans

    @property
    def done(self) -> int:
        return self.setup.warmup - self.setup.burn_in + self.sweeps

    def padded(self, problem: Problem) -> Self:
        run = super().padded(problem)
        own = {
            name: getattr(run.running_means, name) for name in run.running_means.row_axes(problem)
        }
        own = {name: problem.data.pad(a) for name, a in own.items() if a is not None}
        return run.replace(running_means=run.running_means._replace(**own))

    def widened(self, spare: int) -> Self:
        run, more = super().widened(spare), spare - self.spare
        return run.replace(running_means=with_more_pixels(run.running_means, more)) if more else run

    def with_draws(self, draws: Draws) -> Sampled:
        """The same run, with these as its draws."""
        own = self.sweeps, self.searched_out, self.running_means
        return Sampled(self.setup, self.states, self.steps, self.spare, *own, draws)


@dataclasses.dataclass(frozen=True)
class Sampled(Sweeping):
    """The chains have made draws."""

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
        """The one with the highest mean log density."""
        return int(self.draws.trace["log_joint"].mean(1, dtype=np.float64).argmax())
