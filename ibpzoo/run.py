"""A run of the chains: everything that is needed to carry on, in one value."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from .draws import Draws
from .encoding import Code
from .inference.align import Tally
from .inference.gram import scan_gram
from .inference.padding import widened
from .inference.state import Problem, State
from .models.likelihood import Units
from .models.model import Model
from .models.supervised import Supervised
from .models.supervision import Supervision
from .observations import Axes

LADDER = (16, 32, 64)
"""The truncations that warm-up climbs. Each is compiled anew, so there are few."""

# Up to each load: steps of warm-up, and draws. Small data needs the most draws, as the number
# of features is least certain there.
_STEPS = ((5e4, (800, 2000)), (5e5, (800, 500)), (6.4e6, (400, 250)), (math.inf, (240, 100)))


class Effort(NamedTuple):
    """The defaults that depend on how much a sweep costs."""

    warmup: int
    draws: int
    ceiling: int
    """The largest truncation that warm-up may reach."""


def default_effort(model: Model, item: tuple[int, ...], problem: Problem) -> Effort:
    """Shorter runs for larger data, so that a default fit ends in minutes."""
    data, quick = problem.data, model.kernels(problem).scan is scan_gram
    cells, cost = data.n * (data.pixels - data.spare), model.cell_cost(item, quick)
    # Poses make each step of the search dearer, but it needs more of them, not fewer.
    (warmup, _), (_, draws) = (
        next(steps for most, steps in _STEPS if cells * c <= most) for c in (min(cost, 20), cost)
    )
    return Effort(warmup, draws, LADDER[-1] if quick or cells <= 800_000 else LADDER[-2])


def settling_of(warmup: int, supervised: bool) -> int:
    """A supervised run starts further from its typical draws, and has less searching to do."""
    return warmup // (4 if supervised else 8)


def with_more_pixels(value: Any, more: int) -> Any:
    """A ``State``, ``Tally``, ``Record`` or ``Given`` with more pixels of padding, or fewer."""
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
    """What ``consensus`` needs of all those rows, as of the last ``consensus.pooled``."""


@dataclasses.dataclass(frozen=True)
class Run:
    """Where the chains stand.

    Randomness derives from the seed, the chain and a step counter alone. So a run does not
    depend on how it is cut into chunks, or on being saved and loaded between them.
    """

    model: Model
    """Resolved from the data, with the truncation reached so far."""
    axes: Axes
    units: Units
    seed: int
    warmup: int
    ceiling: int | None
    """The largest truncation allowed, or None if the user fixed it."""
    phase: str
    """In order: "loose" and "strict" search, "settle" by exact sweeps, and "sample"."""
    states: State
    steps: int = 0
    """Steps of search taken."""
    sweeps: int = 0
    """Exact sweeps made, those of warm-up included."""
    searched_out: bool = False
    """Whether every chain's search ran out of edits before it ran out of steps."""
    search: Any = None
    """While searching: each column's cost and each edit's failures."""
    tallies: Tally | None = None
    draws: Draws | None = None
    supervision: Supervision | None = None
    held_out: float | None = None
    """The share of triplets that a supervised run's first code got right, on rows left out."""
    code: Code | None = None
    share: Share | None = None
    spare: int = 0
    """How many of the pixels in ``states`` and ``tallies`` are padding."""

    def problem(self, values: Any, mesh: Mesh | None = None) -> Problem:
        """The model and the training data, as the kernels take them."""
        return self.supervised(self.model.problem(values, self.units, mesh, pad=True))

    def supervised(self, problem: Problem) -> Problem:
        """A problem with the run's triplets, if it has any."""
        if self.supervision is None:
            return problem
        assert isinstance(self.model, Supervised)
        return self.model.supervised(problem, self.supervision)

    @property
    def rows(self) -> int:
        """How many rows there are in all."""
        return self.axes.shape[0] if self.share is None else self.share.rows

    @property
    def chains(self) -> int:
        """How many chains there are."""
        return len(self.states.alpha)

    @property
    def made(self) -> int:
        """How many draws each has made."""
        return 0 if self.draws is None else self.draws.made

    @property
    def kept_sweeps(self) -> np.ndarray:
        """The number of the sweep that made each kept draw."""
        assert self.draws is not None
        return self.sweeps - self.draws.made + self.draws.numbers

    @property
    def best_chain(self) -> int:
        """The one with the highest mean log density."""
        assert self.draws is not None
        return int(self.draws.trace["log_joint"].mean(1, dtype=np.float64).argmax())

    @property
    def training_bits(self) -> np.ndarray:
        """A supervised run's codes for its own rows, with any base bits first."""
        assert self.supervision is not None
        assert self.code is not None
        return np.hstack([self.supervision.base, self.code.training])

    def padded(self, problem: Problem) -> Run:
        """A copy with the problem's padding, which a file does not hold."""
        pad, run = problem.data.pad, self.widened(problem.data.spare)
        states, tallies = jax.device_get((run.states, run.tallies))
        r = pad(states.r) if problem.keeps_r else states.r[..., :1]
        return run.but(
            states=states._replace(z=pad(states.z), r=r),
            tallies=tallies and tallies._replace(codes=pad(tallies.codes)),
        )

    def widened(self, spare: int) -> Run:
        """A copy with this many pixels of padding."""
        assert self.model.likelihood is not None
        if not (more := spare - self.spare):
            return self
        states = with_more_pixels(self.states, more)
        if self.model.likelihood.by_pixel:
            states = states._replace(statistics=widened(states.statistics, more))
        tallies = self.tallies and with_more_pixels(self.tallies, more)
        return self.but(states=states, tallies=tallies, spare=spare)

    @property
    def settling(self) -> int:
        """How many of the warm-up's steps are exact sweeps. The search may use the rest."""
        return settling_of(self.warmup, self.supervision is not None)

    @property
    def seeds(self) -> np.ndarray:
        """Each chain's raw key."""
        sequences = np.random.SeedSequence(self.seed).spawn(self.chains)
        return np.stack([sequence.generate_state(2) for sequence in sequences])

    def but(self, **changes: Any) -> Run:
        """A copy with some fields changed."""
        run = dataclasses.replace(self, **changes)
        model = dataclasses.replace(run.model, max_features=run.states.size)
        return dataclasses.replace(run, model=model)
