"""What a user sees while waiting: the phase, how far the run is, and the time left."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from tqdm.auto import tqdm

from ibpzoo.inference.runtime.compiler import while_waiting

LINE_SECONDS = 5.0, 60.0
"""Two lines of one phase are a fifth of the time so far apart, within these limits in seconds."""

SWEEPS_IN_A_STEP = 2
"""Until a sweep has been timed, a step of the search is taken to cost this many."""


class Standing(NamedTuple):
    """How far a run has got, in steps of the search and sweeps together.

    Attributes:
        done: how many it has made, counting any steps that a finished search did not need.
        search_end: the step at which the search must end, or 0 once it has ended.
        warmup: the step after which draws are kept.
        z: (chains, features, rows), each chain's present Z.
        has_draws: whether it has kept any, and so can end now with a result.
        is_shared: whether other processes have some of its rows.
    """

    done: int
    search_end: int
    warmup: int
    z: Any
    has_draws: bool = False
    is_shared: bool = False


class Followed(Protocol):
    """A run whose progress can be shown."""

    @property
    def standing(self) -> Standing: ...


class Meter:
    """Tracks a run's progress and estimates the time left. Its subclasses display them.

    It counts steps of the search and sweeps together, from ``first`` to ``last``.
    """

    def __init__(self, first: int, last: int) -> None:
        self.first = first
        self.last = last
        self.done = first
        self.phase = "starting"
        self.features = ""
        self.began = self._since = time.monotonic()
        self._searched = 0
        """The step at which the search must end, while it goes on."""
        self._timed = {True: np.zeros(2), False: np.zeros(2)}
        """Seconds and steps, of the search and of the sweeps."""

    def start(self, run: Followed) -> None:
        """Take the phase and the count of steps from a run, which may be from a checkpoint."""
        self.done, self._searched, warmup, *_ = run.standing
        sweeping = "burn-in" if self.done < warmup else "sampling"
        self.phase = "searching" if self._searched else sweeping
        self._since = time.monotonic()
        self.last = max(self.last, self.done)

    def advance(self, run: Followed) -> None:
        """Time the steps that the run has made since the last call, and update the display."""
        standing = run.standing
        searching = self._searched > 0
        steps = standing.done - self.done
        if steps > 0 and searching == (standing.search_end > 0):  # a search that ends skips steps
            self._timed[searching] += time.monotonic() - self._since, steps
        self.start(run)
        used = np.asarray(standing.z).any(-1).sum(-1)
        self.features = f"features in each chain: {' '.join(map(str, used))}"
        self.show()

    def compiling(self) -> None:
        """Label the progress display "compiling". It is called while a program is being compiled.

        The timer behind the estimate of the time left is restarted, so that compiling is not
        counted as sampling.
        """
        self.phase = "compiling"
        self._since = time.monotonic()
        self.show()

    def seconds_left(self) -> float | None:
        """An estimate of the seconds until the run ends, if the search uses all its steps.

        It is None until something has been timed.
        """
        step, sweep = (
            timing[0] / timing[1] if timing[1] else None for timing in self._timed.values()
        )
        if sweep is None and (step is None or not self._searched):
            return None
        steps = max(self._searched - self.done, 0)
        sweeps = self.last - self.done - steps
        return steps * (step or 0) + sweeps * (sweep or (step or 0) / SWEEPS_IN_A_STEP)

    def details(self) -> str:
        """Text for the display: the time left and each chain's count of features, if known."""
        left = self.seconds_left()
        most = "up to" if self._searched else "about"
        over = left is None or self.done >= self.last
        estimate = "" if over else f"{most} {tqdm.format_interval((left or 0) + 0.99)} left"
        return ", ".join(filter(None, (estimate, self.features)))

    def show(self) -> None:
        """Bring the display up to date."""

    def close(self) -> None:
        """End the display."""


class _Hidden(Meter):
    """A progress meter that shows nothing, and spends no time on following the run."""

    def advance(self, run: Followed) -> None:
        pass


class _Bar(Meter):
    """A progress meter that draws a tqdm bar, for a terminal or a notebook."""

    def __init__(self, first: int, last: int) -> None:
        super().__init__(first, last)
        layout = "{desc:<9} {percentage:3.0f}%|{bar:16}| {elapsed}{postfix}"
        self._bar: Any = tqdm(total=last - first, desc=self.phase, bar_format=layout, miniters=0)

    def show(self) -> None:
        bar = self._bar
        changed = self._bar.desc != self.phase
        bar.total = self.last - self.first
        bar.set_description_str(self.phase, refresh=False)
        bar.set_postfix_str(self.details(), refresh=changed)
        bar.update(self.done - self.first - bar.n)

    def close(self) -> None:
        self._bar.close()


class _Lines(Meter):
    """A progress meter that writes occasional lines to standard error, for a log."""

    _said, _due = "", 0.0

    def show(self) -> None:
        if self.phase != self._said or time.monotonic() >= self._due:
            self._say()

    def close(self) -> None:
        self.phase = "done" if self.done >= self.last else "stopped"
        self._say()

    def _say(self) -> None:
        """Print one line of progress to standard error, and set when the next is due."""
        now = time.monotonic()
        share = (self.done - self.first) / (self.last - self.first)
        where = f"{self.phase}, {int(100 * share)}% after {tqdm.format_interval(now - self.began)}"
        print(", ".join(filter(None, (where, self.details()))), file=sys.stderr, flush=True)
        self._said, self._due = self.phase, now + np.clip((now - self.began) / 5, *LINE_SECONDS)


@contextlib.contextmanager
def meter_for(first: int, last: int, progress: bool | None) -> Iterator[Meter]:
    """Open a progress meter, and close it on leaving the context.

    It is a bar on a terminal or in a notebook, and occasional lines elsewhere.

    Args:
        first, last: the counts of steps and sweeps at which the run starts and is expected to end.
        progress: whether to show anything. None shows only a bar, where there can be one.
    """
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    shown = watched if progress is None else progress
    meter = (_Hidden if not shown else _Bar if watched else _Lines)(first, last)
    token = while_waiting.set(meter.compiling)
    try:
        yield meter
    finally:
        while_waiting.reset(token)
        meter.close()
