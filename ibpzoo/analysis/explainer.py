"""``Explainer``: what the predictions ask of an engine, a batch of rows at a time."""

from __future__ import annotations

import abc
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ibpzoo.analysis.posterior_draws import Pick, PosteriorDraws
from ibpzoo.data.new_data import RowData
from ibpzoo.inference.interfaces.posterior_draw import PosteriorDraw
from ibpzoo.inference.interfaces.problem import Problem
from ibpzoo.sampler.run import Sampled

LEAST_STICK = 1e-3
"""In a log-likelihood, rows are taken to lack an unused feature whose stick is lower."""


class Batch(NamedTuple):
    """Some rows, padded to a height that few batches differ in, so that little is compiled.

    Attributes:
        rows: their place among all the rows that were asked about.
        real: how many are not padding.
        padded: their values and inputs. The last row is repeated as padding.
        row_seeds: a number for each that seeds its random choices. It follows from the row's values
            alone, so a row's result does not depend on the rows that come with it.
        problem: the model, with these rows as its one tile.
        shifts: what was taken from each cell before the kernels saw it, in their units.
    """

    rows: slice
    real: int
    padded: RowData
    row_seeds: np.ndarray
    problem: Problem
    shifts: Any = 0

    def by_place(self, first: int = 0) -> Batch:
        """The batch seeded by its rows' places, from ``first`` on, so that equal rows differ."""
        places = first + self.rows.start + np.arange(len(self.row_seeds))
        return self._replace(row_seeds=places.astype(np.uint32))


class Codes(NamedTuple):
    """One estimate of what some rows have of a draw's features, (features, rows) in ``at``'s order.

    ``if_flipped`` is the same for each feature's mirror image: its complement or its negative.
    """

    pick: Pick
    means: np.ndarray
    if_flipped: np.ndarray


class Explainer(abc.ABC):
    """Explains rows under each of some posterior draws. ``analysis.prediction`` averages those."""

    def __init__(self, run: Sampled) -> None:
        self.run = run
        self.posterior = PosteriorDraws(run)

    @property
    @abc.abstractmethod
    def score_draws(self) -> int:
        """How many posterior draws a row's probability is averaged over."""

    @property
    @abc.abstractmethod
    def code_draws(self) -> int:
        """How many posterior draws a row's codes are averaged over."""

    @property
    def guess_draws(self) -> int:
        """How many posterior draws the best guess at a cell is made from."""
        return self.code_draws

    @abc.abstractmethod
    def batches(self, data: RowData) -> Iterator[Batch]:
        """The rows, cut up as its kernels like them. ``cut_into_batches`` does the cutting."""

    @abc.abstractmethod
    def log_probabilities(
        self, data: RowData, picks: list[Pick], least_stick: float
    ) -> Iterator[tuple[int, slice, np.ndarray]]:
        """Each pick's place in ``picks``, some rows, and their log densities in the user's units.

        Rows may have any feature that is in use, or whose stick is above ``least_stick``.
        """

    def log_lacking(self, pick: Pick) -> float:
        """The log probability that a row lacks the features that a log-likelihood leaves out."""
        draw = self.posterior.at(pick, LEAST_STICK)
        return np.log1p(-np.exp(draw.log_sticks[draw.in_use :])).sum()

    @abc.abstractmethod
    def codes(self, batch: Batch, picks: list[Pick], amplitudes: bool) -> Iterator[Codes]:
        """Equally good estimates of each row's z, or with ``amplitudes`` of z times amplitude."""

    @abc.abstractmethod
    def means(self, batch: Batch, picks: list[Pick]) -> np.ndarray:
        """(real rows, cells): the mean of at least each missing cell, in the user's units."""

    def best_guesses(self, batch: Batch, picks: list[Pick]) -> np.ndarray:
        """(real rows, cells): the best value for each missing cell that its column can hold."""
        return self.means(batch, picks)

    @abc.abstractmethod
    def copies(self, batch: Batch, picks: list[Pick], total: int) -> Iterator[np.ndarray]:
        """Under each pick, (real rows, cells) with a draw of each missing cell given the others.

        ``total`` is how many rows all the batches have.
        """

    def replicates(self, batch: Batch, picks: list[Pick], total: int) -> Iterator[np.ndarray]:
        """Under each pick, some training rows drawn again whole, each with its own features."""
        return self.copies(batch, picks, total)

    def draw_for(self, batch: Batch, draw: PosteriorDraw) -> PosteriorDraw:
        """A draw whose offset has what each of a batch's rows' inputs add, if there are any."""
        baseline = self.run.baseline(draw, batch.padded.inputs)
        return draw._replace(offset=np.float32(draw.offset + baseline))  # type: ignore[arg-type]


def cut_into_batches(
    data: RowData, most: int, problem_of: Callable[[RowData], Problem]
) -> Iterator[Batch]:
    """The rows in batches of at most ``most``. ``problem_of`` makes a padded batch's problem."""
    count = len(data.values)
    height = min(most, 4 ** math.ceil(math.log(max(count, 1), 4)))
    for start in range(0, count, height):
        padded = data.only(np.arange(start, start + height).clip(max=count - 1))
        padded = padded._replace(values=padded.values.astype(np.float64))
        seeds = row_seeds_of(padded.flat)
        real = min(height, count - start)
        yield Batch(slice(start, start + height), real, padded, seeds, problem_of(padded))


def row_seeds_of(x: np.ndarray) -> np.ndarray:
    """A number for each flat row that depends on its values alone, to seed its random choices."""
    plain = (np.where(np.isnan(row), np.inf, row.astype(np.float64) + 0.0) for row in x)
    return np.array([zlib.crc32(row.tobytes()) for row in plain], np.uint32)


def seed_of(pick: Pick) -> np.ndarray:
    """The raw key for the random choices that are made under one posterior draw."""
    return np.array(pick, np.uint32)
