"""When a run looks at its draws to decide whether it has enough."""

from __future__ import annotations

from typing import NamedTuple

FIRST_LOOK = 250
"""A longer batch is not looked at before each chain has this many draws."""

LEAST_LOOK = 100
"""A batch of ``FIRST_LOOK`` draws, whose sweeps are expensive, is looked at after this many."""

FEW_ROWS = 32
"""With no more rows than this, predictions rest on rare draws, so a run takes a whole batch."""


class Schedule(NamedTuple):
    """The numbers of draws in each chain at which a run may stop.

    Attributes:
        batch: how many draws make a batch. The run may stop after each.
        batches: at most how many batches there are.
        stops_early: whether it may also stop within the first batch: after a half of that, a
            quarter and so on, down to ``FIRST_LOOK``. A batch of just that many is looked at after
            ``LEAST_LOOK``.
    """

    batch: int
    batches: int = 1
    stops_early: bool = False

    @property
    def looks(self) -> list[int]:
        """Each number of draws at which the run may stop, from the least."""
        halves = (self.batch >> times for times in range(self.batch.bit_length(), 0, -1))
        early = [draws for draws in halves if draws >= FIRST_LOOK]
        if self.batch == FIRST_LOOK:
            early = [LEAST_LOOK]
        ends = range(self.batch, self.batch * self.batches + 1, self.batch)
        return [*early, *ends] if self.stops_early else [*ends]

    def after(self, made: int) -> int:
        """The first look after ``made`` draws, or the last look if there is none."""
        return next((draws for draws in self.looks if draws > made), self.looks[-1])
