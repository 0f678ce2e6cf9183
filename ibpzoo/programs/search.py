"""The general search: settle a guess, and keep each change to its features that scores better.

Sweeps alone stay in poor modes. The search starts with every feature in use, and then tries to
delete, complement, untangle, split and add features. It uses nothing but the log density.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ibpzoo.inference.general.curvature import Curvature
from ibpzoo.inference.general.density import Values
from ibpzoo.inference.general.settling import UNUSED, Guess, settle
from ibpzoo.inference.general.sweep import FIRST_STEP_SIZE, Chain
from ibpzoo.programs.program import Program


class Settings(NamedTuple):
    """The search's lengths, in rounds of ``settle``, and its thresholds.

    Attributes:
        first_share: the share of the rows that each feature starts with.
        opening, opening_held: the rounds before any change is tried, and how many of those hold Z.
        stretch, most_stretches: a change is judged after each stretch, for at most so many.
        closing: the last rounds, which measure the curvature for the sweeps.
        rate, closing_rate: the weight of each new measurement of the curvature.
        margin: the nats that a change must gain. A deletion may lose as many.
        tangled: the least correlation between two features' rows that suggests untangling them.
        same: the least at which they are one feature.
        births: how many new features, and how many splits, are tried in a pass.
    """

    first_share: float = 0.3
    opening: int = 32
    opening_held: int = 6
    stretch: int = 2
    most_stretches: int = 8
    closing: int = 8
    rate: float = 0.25
    closing_rate: float = 0.08
    margin: float = 3.0
    tangled: float = 0.25
    same: float = 0.8
    births: int = 2


SETTINGS = Settings()


class Scored(NamedTuple):
    """A settled guess, with its score and how well it explains each row."""

    guess: Guess
    score: float
    row_fits: np.ndarray


class Change(NamedTuple):
    """A changed guess, how many rounds hold its Z while its values adjust, and its margin."""

    guess: Guess
    held: int = 0
    margin: float = SETTINGS.margin


class Search:
    """One chain's search. Iterating over ``run`` does the work a piece at a time.

    Args:
        program: the model and its data.
        seed: the chain's two raw words.
        budget: the most rounds to spend on changes.

    Attributes:
        rounds: how many it has made.
        finished: whether it ran out of changes to try before it ran out of rounds.
    """

    best: Scored

    def __init__(self, program: Program, seed: np.ndarray, budget: int) -> None:
        self.program = program
        self.rounds = 0
        self.finished = False
        self._seed = seed
        self._budget = budget
        self._rng = np.random.default_rng(seed)

    def run(self, start: tuple[np.ndarray, Values] | None = None) -> Iterator[None]:
        """Search, and leave the result in ``best``.

        ``start`` is a Z, as (features, rows), with unconstrained values, from the search of an
        ibpzoo model inside the program. Then only the program's other sites need to settle.
        """
        yield from self._opened(start)
        self.finished = start is not None
        if not self.finished:
            yield from self._improved()

    def again(self) -> Iterator[None]:
        """Search afresh, and keep the better of the two results."""
        earlier = self.best, self.finished
        yield from self._opened(None)
        yield from self._improved()
        if earlier[0].score >= self.best.score:
            self.best, self.finished = earlier

    def face(self, leader: Search) -> None:
        """Take the complement of any feature that a better search has the other way round.

        Beside an offset both ways fit equally well, and no sweep goes from one to the other.
        """
        for k in self._in_use() if self.program.target.offsets else ():
            guess = self.best.guess
            if any(
                _correlation(guess.z[k], other) < -SETTINGS.same for other in leader.best.guess.z
            ):
                self.best = self.best._replace(guess=self._complemented(guess, k))

    def lags(self, leader: Search) -> bool:
        """Whether it found other features than a better search, and has the rounds to try again."""
        has_rounds = self.rounds + 2 * SETTINGS.opening < self._budget
        return has_rounds and _differs(leader.best.guess.z, self.best.guess.z)

    def _opened(self, start: tuple[np.ndarray, Values] | None) -> Iterator[None]:
        """Let a first guess settle, and make it the best."""
        guess = self._first(start)
        if start and self.program.target.offsets:  # a built-in model's chains flip features freely
            for k in np.flatnonzero(guess.z.mean(1) > 0.5).tolist():
                guess = self._complemented(guess, k)
        held = SETTINGS.opening if start else SETTINGS.opening_held
        for done in range(0, SETTINGS.opening, 4):
            self.best = self._settled(guess, 4, held - done)
            guess = self.best.guess
            yield

    def _improved(self) -> Iterator[None]:
        """Try passes of changes on the best guess, until one changes nothing or the budget ends."""
        self.finished = False
        while not self.finished and self.rounds < self._budget:
            self.finished = True
            for change in self._changes():
                if self.rounds >= self._budget or (yield from self._tried(change)):
                    self.finished = False
                if self.rounds >= self._budget:
                    break

    def chain(self) -> Chain:
        """The state from which the sweeps start, with the features sorted by their sticks."""
        closing, target = SETTINGS.closing, self.program.target
        guess = self._settled(self.best.guess, closing, closing, SETTINGS.closing_rate).guess
        order = np.arange(self.program.size)
        if self.program.symmetries.exchangeable:
            order = np.argsort(-guess.log_sticks, kind="stable")
        log_sticks = np.maximum.accumulate(guess.log_sticks[order][::-1])[::-1]
        log_sticks = np.maximum(log_sticks, -np.log(self.program.rows + 1) - 1)
        is_unused = log_sticks == log_sticks.min() if not guess.z[order[-1]].any() else False
        breaks = np.maximum(-np.diff(log_sticks, prepend=0), np.where(is_unused, 0.5, 0.01))
        return Chain(
            guess.z[order],
            breaks.astype(np.float32),
            target.reordered(guess.means, order),
            guess.curvature.reordered(target, order),
            np.float32(FIRST_STEP_SIZE),
        )

    def _settled(
        self, guess: Guess, count: int, held: int = 0, rate: float = SETTINGS.rate
    ) -> Scored:
        """A guess after ``count`` more rounds, of which the first ``held`` leave Z as it is."""
        program = self.program
        arguments = guess, self._seed, self.rounds, count, held, rate
        guess, score, row_fits = jax.device_get(
            settle(program.target, program.arrays(), *arguments)
        )
        self.rounds += count
        return Scored(guess, float(np.nan_to_num(score, nan=-np.inf)), row_fits)

    def _tried(self, change: Change) -> Generator[None, None, bool]:
        """Let a change settle while it may still catch up, and say whether it became the best."""
        needed = self.best.score + change.margin
        trial = Scored(change.guess, -np.inf, self.best.row_fits)
        for stretch in range(SETTINGS.most_stretches):
            last = trial.score
            trial = self._settled(
                trial.guess, SETTINGS.stretch, change.held - stretch * SETTINGS.stretch
            )
            yield
            if trial.score > needed:
                break
            hope = (trial.score - last) * (SETTINGS.most_stretches - 1 - stretch) / 2
            if stretch * SETTINGS.stretch >= change.held and not trial.score + hope > needed:
                return False
        else:
            return False
        before = self.best.guess.z
        self.best = self._settled(trial.guess, SETTINGS.stretch)
        return _differs(before, self.best.guess.z)

    def _changes(self) -> Iterator[Change]:
        """Yield one pass of changes, each made to whatever guess is the best by then."""
        for k in self._in_use():
            if self.best.guess.z[k].any():
                yield Change(self._with_feature(self.best.guess, k, False), margin=-SETTINGS.margin)
        for k in self._in_use():
            guess = self.best.guess
            if guess.z[k].mean() > 0.4:
                yield Change(self._complemented(guess, k), held=4)
        for j, k in itertools.permutations(self._in_use(), 2):
            guess = self.best.guess
            if (
                abs(_correlation(guess.z[j], guess.z[k])) > SETTINGS.tangled
                and not self._is_coupled
            ):
                yield Change(self._with_feature(guess, j, guess.z[j] ^ guess.z[k], j), held=4)
        for attempt in range(2 * SETTINGS.births):
            guess = self.best.guess
            if (free := np.flatnonzero(~guess.z.any(1))).size:
                yield (self._split if attempt % 2 else self._birth)(guess, free[0])

    @property
    def _is_coupled(self) -> bool:
        """Whether rows are redrawn one at a time, so that every round is expensive."""
        return self.program.target.coupled

    def _in_use(self) -> list[int]:
        """The best guess's features that some row has, from the rarest."""
        counts = self.best.guess.z.sum(1)
        return [k for k in np.argsort(counts, kind="stable").tolist() if counts[k]]

    def _birth(self, guess: Guess, free: int) -> Change:
        """A new feature in the place ``free``, which some of the worst explained rows have."""
        rows = self.program.rows
        worst = np.lexsort([self._rng.random(rows), self.best.row_fits])[: max(rows // 5, 1)]
        chosen = self._rng.permutation(worst)[: max(len(worst) // 2, 1)]
        return Change(self._with_feature(guess, free, np.isin(np.arange(rows), chosen)), held=2)

    def _split(self, guess: Guess, free: int) -> Change:
        """A common feature with half its rows given to a copy of it, in the place ``free``."""
        counts = guess.z.sum(1) ** 2 + 1e-9
        k = int(self._rng.choice(len(counts), p=counts / counts.sum()))
        half = self._rng.random(self.program.rows) < 0.5
        copied = self._with_feature(guess, free, guess.z[k] & half, k)
        return Change(self._with_feature(copied, k, guess.z[k] & ~half, k), held=1)

    def _complemented(self, guess: Guess, k: int) -> Guess:
        """A guess in which the other rows have feature k, reversed. Any offsets make up for it."""
        target, means = self.program.target, dict(guess.means)
        for name, offset in target.offsets.items():
            values = guess.means[name].take(k, target.latent[name].feature_axes[0])
            means[offset] = means[offset] + values.reshape(means[offset].shape)
        return self._with_feature(guess._replace(means=means), k, ~guess.z[k], k, -1.0)

    def _with_feature(
        self, guess: Guess, k: int, column: Any, source: int | None = None, sign: float = 1.0
    ) -> Guess:
        """A guess in which feature k has the rows ``column``.

        Its values are those of the feature ``source``, reflected in their prior's centre if
        ``sign`` is -1. With no source they start afresh.
        """
        program = self.program
        z = guess.z.copy()
        z[k] = column
        log_sticks = guess.log_sticks.copy()
        log_sticks[k] = np.log((z[k].sum() + 0.5) / (program.rows + 1)) if z[k].any() else UNUSED
        order = np.where(
            np.arange(program.size) == k, k if source is None else source, range(len(z))
        )
        means = program.target.reordered(guess.means, order)
        fresh = self._fresh()
        for name, site in program.target.latent.items():
            centre = program.centres[name]
            new = fresh[name] if source is None else means[name]
            if name in program.structure.real and site.row_axis is None:
                new = centre + np.float32(sign) * (new - centre)
            for axis in site.feature_axes:
                means[name] = np.where(site.along(np.arange(len(z)) == k, axis), new, means[name])
        return guess._replace(z=z, log_sticks=log_sticks, means=means)

    def _fresh(self) -> Values:
        """Values near the priors' centres. A little noise breaks any symmetry between them."""
        scales = self.program.scales
        return {
            name: np.asarray(centre + scales[name] * self._rng.normal(0, 0.02, centre.shape), "f4")
            for name, centre in self.program.centres.items()
        }

    def _first(self, start: tuple[np.ndarray, Values] | None) -> Guess:
        """The guess at ``start``, or with None a random Z in which every row has a feature."""
        program = self.program
        if start is None:
            share = (
                min(SETTINGS.first_share, 1 / program.size)
                if self._is_coupled
                else SETTINGS.first_share
            )
            z = self._rng.random((program.size, program.rows)) < share
            z[
                self._rng.integers(program.size, size=program.rows), np.arange(program.rows)
            ] |= ~z.any(0)
            start = z, self._fresh()
        z, means = start
        steps = {name: np.asarray(scale / 20) for name, scale in program.scales.items()}
        return Guess(
            z,
            np.log((z.sum(1) + 0.5) / (program.rows + 1)).astype(np.float32),
            means,
            curvature_for(program, steps),
            steps,
            jax.tree.map(np.zeros_like, steps),
        )


def curvature_for(program: Program, deviations: Values) -> Curvature:
    """A curvature under which each latent site has these deviations, whatever Z is."""
    prior = {}
    for name, site in program.target.latent.items():
        axes = () if site.row_axis is None else site.row_axis
        prior[name] = np.asarray(np.mean(deviations[name] ** -2, axes, keepdims=True), np.float32)
    return Curvature(prior, *(jax.tree.map(np.zeros_like, prior) for _ in range(2)))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation between two features' rows, or 0 if either is the same in every row."""
    return float(np.corrcoef(first, second)[0, 1]) if first.std() and second.std() else 0.0


def _differs(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether two Zs have other features, and not merely a few other rows or another order."""
    before, after = (z[z.any(1)].astype(np.float32) for z in (before, after))
    if len(before) != len(after):
        return True
    overlaps = before @ after.T / np.sqrt(np.outer(before.sum(1), after.sum(1)))
    return bool((overlaps.max(1, initial=0) < SETTINGS.same).any())
