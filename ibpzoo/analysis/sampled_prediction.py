"""What ``prediction`` gives, for a model with latent values or amplitudes.

Each row has a Gibbs chain for each of the fit's chains, which passes from one posterior draw to the
next. As there, a row's result does not depend on the rows that come with it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from ibpzoo.analysis.posterior_draws import Pick, PosteriorDraws
from ibpzoo.analysis.prediction import LEAST_STICK, tickets_of
from ibpzoo.analysis.relabelling import Relabelled
from ibpzoo.inference.data.rows import Data, tile_height
from ibpzoo.inference.interfaces.state import Problem
from ibpzoo.inference.interfaces.tails import DEGREES
from ibpzoo.inference.kernels.sticks import StickPrior
from ibpzoo.inference.predict.new_rows import PosteriorDraw
from ibpzoo.inference.predict.sampled_rows import KEPT, Walk, log_probability, walk
from ibpzoo.models.common.hyperpriors import hyper
from ibpzoo.models.likelihoods.gaussian import Gaussian
from ibpzoo.sampler.run import Sampled

DRAWS, SCORED_DRAWS = 64, 16

FIRST_SWEEPS = 60
"""A chain settles for this many sweeps more under its first draw."""

PROPOSAL_SWEEPS, SAMPLES = 48, 192
"""For a row's probability: the sweeps that shape the proposal, and the samples from it."""


class _Batch(NamedTuple):
    rows: slice
    x: np.ndarray
    """Without the padding that the others have."""
    problem: Problem
    guess: np.ndarray
    tickets: np.ndarray


def score(run: Sampled, x: np.ndarray) -> np.ndarray:
    """The log of each flat row's mean probability over draws."""
    posterior = PosteriorDraws(run)
    each = _log_probabilities(posterior, posterior.spread(_scaled(run, SCORED_DRAWS)), x)
    return np.logaddexp.reduce(each) - math.log(len(each))


def log_likelihoods(posterior: PosteriorDraws, picks: list[Pick], x: np.ndarray) -> np.ndarray:
    """(picks, rows): log p(row | draw), with its z and w summed out in unused features too."""
    every = (posterior.at(pick, LEAST_STICK) for pick in picks)
    lacking = [np.log1p(-np.exp(own.log_sticks[own.in_use :])).sum() for own in every]
    return _log_probabilities(posterior, picks, x, LEAST_STICK) + np.array(lacking)[:, None]


def replicates(posterior: PosteriorDraws, picks: list[Pick], x: np.ndarray) -> np.ndarray:
    """(picks, rows, cells): the flat training rows drawn again, with z and w drawn given each."""
    run, drawn = posterior.run, np.empty((len(picks), *x.shape), np.float32)
    for rows in _batches(posterior, x, by_place=True):
        for i, given, own in _walks(posterior, picks, rows):
            mean = (
                given.offset
                + np.asarray(own.loads).T[: len(rows.x), : given.in_use]
                @ given.features[: given.in_use]
            )
            rng = np.random.default_rng([*picks[i], rows.rows.start])
            noise = rng.normal(size=mean.shape)
            if tails := rows.problem.tails:
                heavy = rng.standard_t(given.params[DEGREES], mean.shape)
                noise = np.where(tails.pixels, heavy, noise)
            latent = mean + given.params["noise"] * noise
            drawn[i, rows.rows] = _likelihood(run).cells(latent, given.cuts, run.units)
    return drawn


def encode(run: Sampled, found: Relabelled, x: np.ndarray, amplitudes: bool = False) -> np.ndarray:
    """(rows, K): each flat row's mean z for each reported feature, or its mean z·w."""
    posterior, sums = PosteriorDraws(run), np.zeros((len(x), len(found.features)))
    picks = posterior.spread(_scaled(run, DRAWS // 2), np.flatnonzero(found.agrees))
    for rows in _batches(posterior, x):
        for i, _, own in _walks(posterior, picks, rows):
            column, k, flipped = posterior.features_in(picks[i], found)
            means = np.asarray(own.moments)[int(amplitudes), column, : len(rows.x)].T
            other = 1 - means if not run.model.amplitudes else -means if amplitudes else means
            sums[rows.rows, k] += np.where(flipped, other, means)
    return sums / len(picks)


def expected(run: Sampled, x: np.ndarray) -> np.ndarray:
    """The best guess at each missing cell of each flat row, over all the chains."""
    posterior = PosteriorDraws(run)
    picks = posterior.spread(_scaled(run, DRAWS))
    return _summarised(posterior, x, picks, _likelihood(run).estimates)


def means(run: Sampled, x: np.ndarray, picks: list[Pick]) -> np.ndarray:
    """The mean of each missing cell under these draws, even in a column of levels."""
    return _summarised(PosteriorDraws(run), x, picks, lambda drawn, _: drawn.mean(0))


def _summarised(
    posterior: PosteriorDraws,
    x: np.ndarray,
    picks: list[Pick],
    summary: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Flat rows in which each missing cell holds a summary of its draws.

    ``summary`` takes (draws, cells) and each cell's pixel. The draws are first brought in to the
    observed range, or a single one from the far tail of a skewed column would decide their mean.
    """
    run, best = posterior.run, np.zeros(x.shape)
    for rows in _batches(posterior, x):
        missing = np.isnan(rows.x)
        walks, pixels = _walks(posterior, picks, rows), np.nonzero(missing)[1]
        drawn = np.concatenate(
            [_cells(run, rows, given, own.latent)[:, missing] for _, given, own in walks]
        )
        if run.setup.ranges is not None:
            drawn = run.setup.ranges.at(pixels).within_observed(drawn)
        best[rows.rows][missing] = summary(drawn, pixels)
    return best


def copies(run: Sampled, x: np.ndarray, count: int) -> np.ndarray:
    """(count, rows, cells): draws of the missing cells, each copy under its own posterior draw."""
    posterior, drawn = PosteriorDraws(run), np.empty((count, *x.shape))
    picks = posterior.spread(count)
    picks = [picks[copy % len(picks)] for copy in range(count)]
    for rows in _batches(posterior, x, by_place=True):
        for i, given, own in _walks(posterior, picks, rows, 1):
            drawn[i, rows.rows] = _cells(run, rows, given, own.latent[-1:])[0]
    return drawn


def _log_probabilities(
    posterior: PosteriorDraws, picks: list[Pick], x: np.ndarray, least_stick: float = 1
) -> np.ndarray:
    each = np.empty((len(picks), len(x)))
    for rows in _batches(posterior, x):
        for i, given, own in _walks(posterior, picks, rows, PROPOSAL_SWEEPS, least_stick):
            seed = _seed(picks[i], i)
            found = log_probability(rows.problem, given, seed, rows.tickets, own.moments, SAMPLES)
            each[i, rows.rows] = np.asarray(found)[: len(rows.x)]
    return each


def _walks(
    posterior: PosteriorDraws,
    picks: list[Pick],
    rows: _Batch,
    averaged: int = KEPT,
    least_stick: float = 1,
) -> Iterator[tuple[int, PosteriorDraw, Walk]]:
    """The draws of a small fit differ most from each other, so its chains settle for longest."""
    settling = int(np.clip(300 / math.sqrt(posterior.run.rows), 4, 60))
    last: dict[int, tuple[Pick, Walk]] = {}
    for i, pick in enumerate(picks):
        given, sweeps = posterior.at(pick, least_stick), settling
        if pick.chain in last:
            before, own = last[pick.chain]
            start: Any = own.latent[-1], _carried(posterior, before, pick, np.asarray(own.loads))
        else:
            start = rows.guess, np.full((len(given.features), len(rows.tickets)), np.nan, "f4")
            sweeps += FIRST_SWEEPS
        own = walk(rows.problem, given, _seed(pick, i), rows.tickets, *start, sweeps, averaged)
        own = own._replace(latent=np.asarray(own.latent))  # type: ignore[arg-type]
        last[pick.chain] = pick, own
        yield i, given, own


def _carried(posterior: PosteriorDraws, old: Pick, new: Pick, loads: np.ndarray) -> np.ndarray:
    """Loads under one draw, for the same features in another. Where features overlap, a chain
    that began afresh under each draw would not have settled."""
    (slots, flips), (now, flipped) = (
        [posterior.kept[name][pick][posterior.order(pick)] for name in ("slot", "flip")]
        for pick in (old, new)
    )
    same = (now[:, None] == slots) & (slots >= 0)
    loads = same.astype(np.float32) @ loads
    turned = (same & (flipped[:, None] != flips)).any(1)[:, None]
    return np.where(turned, -loads if posterior.run.model.amplitudes else 1 - loads, loads)


def _batches(posterior: PosteriorDraws, x: np.ndarray, by_place: bool = False) -> Iterator[_Batch]:
    """Equal rows get equal random numbers, unless those are to go ``by_place``."""
    run = posterior.run
    height = min(
        tile_height(max(2 * posterior.pixels, 128)), 4 ** math.ceil(math.log(max(len(x), 1), 4))
    )
    for start in range(0, len(x), height):
        rows = x[start : start + height].astype(np.float64)
        padded = np.pad(rows, [(0, height - len(rows)), (0, 0)], mode="edge")
        link, guess = _likelihood(run).link(padded, run.units)
        parts = posterior.padded_terms, posterior.placement, StickPrior(hyper(run.model.alpha))
        guess = guess.astype(np.float32)
        problem = Problem(Data.whole(guess), *parts, (), run.model.amplitude_prior, link)
        tickets = (
            np.arange(start, start + height, dtype=np.uint32) if by_place else tickets_of(padded)
        )
        yield _Batch(slice(start, start + height), rows, problem, guess.T, tickets)


def _cells(run: Sampled, rows: _Batch, given: PosteriorDraw, latent: Any) -> np.ndarray:
    latent = latent[..., : len(rows.x)].swapaxes(1, 2)
    return _likelihood(run).cells(latent, given.cuts, run.units, np.isnan(rows.x))


def _scaled(run: Sampled, draws: int) -> int:
    """A narrow table can afford more."""
    return draws * int(np.clip(24 // math.prod(run.axes.shape[1:]), 1, 4))


def _likelihood(run: Sampled) -> Gaussian:
    return cast(Gaussian, run.likelihood)


def _seed(pick: Pick, number: int) -> np.ndarray:
    return np.array([pick.chain + (number << 10), pick.draw], np.uint32)
