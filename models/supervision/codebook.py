"""Where a supervised model starts: a code that follows the classes, and is as long as it must be.

The triplets are as content with the shortest code that tells the classes apart as with any other.
But new rows get some bits wrong, and only spare bits put that right. So codes are judged here on
rows that are left out, one at a time, of a ridge regression from X. All this runs on the host.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

MOST_ROWS = 1000
"""Choices are judged on this many rows at most."""

MOST_TRIPLETS = 20_000
DIMENSIONS = 64
CANDIDATES = 512
TURNS = 30

UNEVEN = 1.5
"""Classes count as uneven if one has more than this many times the rows of another."""

RIDGES = (0.003, 0.03, 0.3, 3.0, 30.0)
"""For features whose rows have a mean square length of 1."""

LENGTHS = (0, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
"""A code starts with one of these lengths, or with its whole budget."""


class Codebook(NamedTuple):
    """A starting code."""

    z: np.ndarray
    """(rows, bits). It means nothing in rows that are in no triplet."""
    held_out: float
    """The share of triplets that it orders rightly when the first row's bits come from X."""


def structure(triplets: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A point for each row, near its neighbours' points: one for each class, if there are any."""
    n = len(classes)
    count = classes.max() + 1
    if count:
        points = np.eye(count) if count <= DIMENSIONS else rng.normal(size=(count, DIMENSIONS))
        return points[classes] * (classes >= 0)[:, None]
    # The leading eigenvectors of a graph in which neighbours attract and the others repel.
    i, j, other = triplets.T
    pulls = np.repeat([1.0, -1.0], len(i)), (np.r_[i, i], np.r_[j, other])
    graph = scipy.sparse.csr_array(pulls, shape=(n, n))
    graph = graph + graph.T
    unit = scipy.sparse.diags_array(np.maximum(abs(graph).sum(1), 1) ** -0.5)
    graph = unit @ graph @ unit
    if not graph.count_nonzero():  # the triplets cancel
        return np.zeros((n, 1))
    if n <= MOST_ROWS:
        values, vectors = np.linalg.eigh(graph.toarray())
    else:
        values, vectors = scipy.sparse.linalg.eigsh(
            graph, DIMENSIONS, which="LA", v0=rng.normal(size=n), tol=1e-3
        )
    values = values[-DIMENSIONS:]
    vectors = vectors[:, -DIMENSIONS:]
    return vectors * np.maximum(values / max(values[-1], 1e-12), 0) ** 8


def evened(triplets: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Triplets to judge on, in which each class has about the same part.

    Otherwise two rare classes would hardly ever meet, and could be given the same code.
    """
    sizes = np.bincount(classes[classes >= 0])
    if not len(sizes) or sizes.max() <= UNEVEN * sizes.min():
        return triplets
    r_prior = np.where(classes >= 0, 1 / sizes[classes], 0)
    first = r_prior[triplets[:, 0]]
    even = rng.choice(triplets, MOST_TRIPLETS, p=first / first.sum())
    other = rng.choice(len(classes), MOST_TRIPLETS, p=r_prior / r_prior.sum())
    differs = classes[other] != classes[even[:, 0]]
    return np.c_[even[:, :2], np.where(differs, other, even[:, 2])]


def sample_rows(triplets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows to judge on. They are taken by whole triplets, so that they have neighbours."""
    members = rng.permutation(triplets).ravel()
    first = np.sort(np.unique(members, return_index=True)[1])
    return np.sort(members[first[:MOST_ROWS]])


def leave_one_out(
    gram: np.ndarray, targets: np.ndarray
) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """What predicts any values of each row from the other rows', under the targets' best ridge.

    Also returns the correlation of the targets with their predictions.
    """
    n = len(gram)
    targets = targets - targets.mean(0)
    gram = gram - gram.mean(0) - gram.mean(1)[:, None] + gram.mean()
    values, vectors = np.linalg.eigh(gram / max(np.trace(gram) / n, 1e-300))
    values = np.maximum(values, 0)
    squares = vectors**2

    def predicted(ridge: float, given: np.ndarray) -> np.ndarray:
        shrunk = values / (values + ridge)
        own = (squares @ shrunk + 1 / n)[:, None]
        whole = vectors @ (shrunk[:, None] * (vectors.T @ given)) + given.mean(0)
        return (whole - own * given) / (1 - own)

    def fit(ridge: float) -> float:
        guess = predicted(ridge, targets)
        return (guess * targets).sum() / np.sqrt((guess**2).sum() * (targets**2).sum() + 1e-300)

    best = max(RIDGES, key=fit)
    return functools.partial(predicted, best), fit(best)


def quantised(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(rows, bits) that keep distances, by iterative quantisation (Gong and Lazebnik, 2011)."""
    middle = points.mean(0)
    sample = (points[rng.permutation(len(points))[: 4 * MOST_ROWS]] - middle).astype(np.float64)
    axes = np.linalg.svd(sample, full_matrices=False)[2][:count].T
    scores = sample @ axes
    turn = np.linalg.qr(rng.normal(size=(count, count)))[0][: axes.shape[1]]
    for _ in range(TURNS):
        left, _, right = np.linalg.svd(scores.T @ np.sign(scores @ turn), full_matrices=False)
        turn = left @ right
    return points @ (axes @ turn).astype(points.dtype) > middle @ axes @ turn


def choose_code(
    x: np.ndarray,
    triplets: np.ndarray,
    classes: np.ndarray,
    base: np.ndarray,
    budget: int,
    rng: np.random.Generator,
    whole: bool = False,
) -> Codebook:
    """Add the bit that most helps the hardest triplets, again and again, and then cut back.

    With ``whole``, the budget is all spent.
    """
    points = structure(triplets, classes, rng)
    triplets = evened(triplets, classes, rng)
    rows = sample_rows(triplets, rng)
    directions = rng.normal(size=(points.shape[1], CANDIDATES))
    heights = points[rows] @ directions
    # Even splits tell the most rows apart, but X may be able to make only uneven ones.
    cuts = _cuts(heights, np.minimum(rng.uniform(0.05, 1, CANDIDATES), 0.5))
    sample = x[rows].astype(np.float64)
    wanted = heights > cuts
    guessed = leave_one_out(sample @ sample.T, points[rows])[0](1.0 * wanted) > 0.5
    on, off = (((guessed == wanted) & s).sum(0) / s.sum(0).clip(1) for s in (wanted, ~wanted))

    judged = rng.permutation(triplets[np.isin(triplets[:, 0], rows)])[:MOST_TRIPLETS]
    members, places = np.unique(judged, return_inverse=True)
    splits = (points[members] @ directions > cuts)[places.reshape(-1, 3).T]
    votes = _lead(*splits)
    start = _lead(*base[judged.T]).sum(1)
    # A bit's vote counts for less, the worse X predicts it beside the best of the candidates.
    skill = (on + off - 1).clip(0.05).astype(np.float32)
    chosen = _greedy(start, votes * (skill / skill.max()), budget)
    # That choice has seen the held-out guesses, and would flatter itself. So they judge another.
    blind = _greedy(start, votes.astype(np.float32), budget)
    held = _lead(guessed[np.searchsorted(rows, judged[:, 0])][:, blind], *splits[1:][..., blind])
    errors = _errors(start, held)
    # A triplet is easier than finding the nearest row of many, so the number is trebled. Many rows
    # make fewer mistakes than those that were judged on, and need fewer spare bits.
    needed = max(3 * min((MOST_ROWS / len(x)) ** 0.5, 1), 1.5) * _enough(errors)
    if not base.shape[1]:  # however little X says, there must be a code
        needed = max(needed, _enough(_errors(start, votes[:, chosen])))
    if needed and classes.max() < budget:  # with a bit for each class, a row's class can be decoded
        needed = max(needed, classes.max() + 1)
    size = min([budget, *(n for n in LENGTHS if n >= needed and not whole)])
    kept = chosen[:size]
    return Codebook(points @ directions[:, kept] > cuts[kept], float(1 - errors[size]))


def _greedy(start: np.ndarray, votes: np.ndarray, count: int) -> list[int]:
    """Candidates in turn, each the one that most lowers the triplets' exponential loss."""
    losses = np.exp(-votes / 2)
    chosen = []
    lead = start.astype(np.float32)
    for _ in range(count):
        chosen.append(int((np.exp((lead.min() - lead) / 2) @ losses).argmin()))
        lead += votes[:, chosen[-1]]
    return chosen


def _errors(start: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """The share of triplets in the wrong order, with no new bits, with one, and so on."""
    return (1 - np.sign(np.cumsum(np.c_[start, votes], 1))).mean(0) / 2


def _enough(errors: np.ndarray) -> int:
    """The fewest bits that make 98% of the gain, with an error within a quarter of the least."""
    least = errors.min()
    slack = max(min(0.02 * (errors[0] - least), 0.25 * least), 0.001)
    return int((errors <= least + slack).argmax())


def _cuts(heights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each column, the cut between two different heights that has nearest that share below."""
    ordered = np.sort(heights, 0)
    n = len(heights)
    misses = np.abs(np.arange(1, n)[:, None] - n * shares)
    place = np.where(np.diff(ordered, axis=0) > 1e-9, misses, np.inf).argmin(0)[None]
    below, above = (np.take_along_axis(ordered, place + i, 0)[0] for i in (0, 1))
    return (below + above) / 2


def _lead(i: np.ndarray, j: np.ndarray, other: np.ndarray) -> np.ndarray:
    """What each bit adds to a triplet's A - B."""
    return (i != other).astype(np.int8) - (i != j)
