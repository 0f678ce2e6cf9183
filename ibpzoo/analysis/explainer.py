"""``Explainer``: what the predictions ask of an engine, a batch of rows at a time."""

from __future__ import annotations

import abc
import functools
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

SHARED_HEIGHT = 256
"""Rows that are taken out of more are padded up to this many, so that nothing new is compiled."""


class Batch(NamedTuple):
    """Some rows, padded to a height that few batches differ in, so that little is compiled.

    Attributes:
        rows: their place among all the rows that were asked about.
        real: how many are not padding.
        padded: their values and inputs. The last row is repeated as padding.
        row_seeds: a number for each that seeds its random choices. It follows from the row's values
            alone, so a row's result does not depend on the rows that come with it.
        problem: the model, with these rows as its one tile.
        shifts: what was subtracted from each cell before the kernels saw it, in their units.
    """

    rows: slice
    real: int
    padded: RowData
    row_seeds: np.ndarray
    problem: Problem
    shifts: Any = 0

    def by_place(self, first: int = 0) -> Batch:
        """Return the batch with each row seeded by its position, so equal rows draw differently.

        ``first`` is added to every position.
        """
        places = first + self.rows.start + np.arange(len(self.row_seeds))
        return self._replace(row_seeds=places.astype(np.uint32))


class Codes(NamedTuple):
    """One estimate of some rows' codes: how much each has of each feature of one posterior draw.

    Attributes:
        pick: the posterior draw.
        means: (features, rows), with the features in the order of ``PosteriorDraws.at``.
        if_flipped: the codes of each feature's mirror image, which is its complement or its
            negative.
    """

    pick: Pick
    means: np.ndarray
    if_flipped: np.ndarray


class Estimator(NamedTuple):
    """One way to estimate rows' probabilities, whose mean over posterior draws is their score.

    Attributes:
        log_probabilities: takes some rows and some draws. It yields a draw's position among those,
            a slice of the rows, and those rows' log densities in the user's units.
        usual_draws: how many draws it can afford for every row.
    """

    log_probabilities: Callable[[RowData, list[Pick]], Iterator[tuple[int, slice, np.ndarray]]]
    usual_draws: int


class Explainer(abc.ABC):
    """Infers rows' features under given posterior draws, for ``analysis.prediction`` to average."""

    def __init__(self, run: Sampled) -> None:
        self.run = run
        self.posterior = PosteriorDraws(run)

    @property
    @abc.abstractmethod
    def score_draws(self) -> int:
        """How many posterior draws a row's probability can usually be averaged over."""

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
        """Yield the rows in padded batches of the size that suits this engine's kernels.

        ``cut_into_batches`` does the cutting.
        """

    @abc.abstractmethod
    def log_probabilities(
        self, data: RowData, picks: list[Pick], least_stick: float
    ) -> Iterator[tuple[int, slice, np.ndarray]]:
        """Yield the log density of the rows under each of the posterior draws ``picks``.

        Rows may have any feature that is in use, or whose stick is above ``least_stick``.

        Yields:
            The draw's position in ``picks``, a slice of the rows, and those rows' log densities in
            the user's units.
        """

    def estimators(self, training: np.ndarray | None) -> list[Estimator]:
        """The estimators of a row's score. Each takes the rows that the one before found too hard.

        ``training`` is the training data, or None if the fit lacks it.
        """
        used_only = functools.partial(self.log_probabilities, least_stick=1)
        return [Estimator(used_only, self.score_draws)]

    def log_lacking(self, pick: Pick) -> float:
        """The log probability that a row lacks the features that a log-likelihood leaves out.

        Those are the unused features of the draw ``pick`` whose sticks are below ``LEAST_STICK``.
        """
        draw = self.posterior.at(pick, LEAST_STICK)
        return np.log1p(-np.exp(draw.log_sticks[draw.in_use :])).sum()

    @abc.abstractmethod
    def codes(self, batch: Batch, picks: list[Pick], amplitudes: bool) -> Iterator[Codes]:
        """Yield estimates of a batch's codes under the draws ``picks``, to be averaged equally.

        A code is a row's z or, with ``amplitudes``, its z times its amplitude.
        """

    @abc.abstractmethod
    def means(self, batch: Batch, picks: list[Pick]) -> np.ndarray:
        """Return the mean of a batch's missing cells, averaged over the posterior draws ``picks``.

        The result is (real rows, cells), in the user's units. It may fill the known cells too.
        """

    def best_guesses(self, batch: Batch, picks: list[Pick]) -> np.ndarray:
        """Return the best guess at a batch's missing cells, from the posterior draws ``picks``.

        The result is (real rows, cells). Each guess is a value that its column can hold.
        """
        return self.means(batch, picks)

    @abc.abstractmethod
    def copies(self, batch: Batch, picks: list[Pick], total: int) -> Iterator[np.ndarray]:
        """Yield, for each posterior draw in ``picks``, a draw of the missing cells given the rest.

        Each is (real rows, cells). ``total`` is how many rows all the batches have.
        """

    def replicates(self, batch: Batch, picks: list[Pick], total: int) -> Iterator[np.ndarray]:
        """Yield, for each posterior draw in ``picks``, a batch of training rows drawn again whole.

        Each row keeps its own features. ``total`` is how many rows all the batches have.
        """
        return self.copies(batch, picks, total)

    def explanations(
        self, batch: Batch, picks: list[Pick]
    ) -> Iterator[tuple[Pick, np.ndarray, np.ndarray]]:
        """Yield a batch's latent values and loads under each draw in ``picks``, for traits' scores.

        Yields:
            The draw; (sweeps, real rows, pixels) of latent values less their offset, in the
            kernels' units; and (2, real rows, features), the means of z·w and z·w².
        """
        raise NotImplementedError("Only a model with correlated amplitudes has scores.")

    def draw_for(self, batch: Batch, draw: PosteriorDraw) -> PosteriorDraw:
        """Return the posterior draw with the effect of each row's inputs added to its offset."""
        baseline = self.run.baseline(draw, batch.padded.inputs)
        return draw._replace(offset=np.float32(draw.offset + baseline))  # type: ignore[arg-type]


class Memoryless(Explainer):
    """An explainer that starts afresh under each draw, so that a row may stop after any of them."""

    @property
    @abc.abstractmethod
    def cell_scales(self) -> np.ndarray:
        """The scale of a cell in the user's units, for all the cells of a row or for each."""

    @abc.abstractmethod
    def each_mean(self, batch: Batch, picks: list[Pick]) -> Iterator[np.ndarray]:
        """Yield what ``means`` would give for each of the draws ``picks`` alone."""

    def means(self, batch: Batch, picks: list[Pick]) -> np.ndarray:
        return sum(self.each_mean(batch, picks), np.zeros(1)) / len(picks)


def cut_into_batches(
    data: RowData, most: int, problem_of: Callable[[RowData], Problem]
) -> Iterator[Batch]:
    """Yield the rows in padded batches of one height, which is at most ``most`` rows.

    ``problem_of`` makes the kernels' problem from one batch's padded rows.
    """
    count = len(data.values)
    height = min(most, 4 ** math.ceil(math.log(max(count, min(data.out_of, SHARED_HEIGHT), 1), 4)))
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
    """Return the raw random key for the choices made under one posterior draw."""
    return np.array(pick, np.uint32)
