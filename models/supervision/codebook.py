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
"""Choices are judged on this many triplets at most."""

DIMENSIONS = 64
"""The points that stand for the rows' classes or neighbours have at most this many dimensions."""

CANDIDATES = 512
"""How many random splits of the rows the bits are chosen from."""

TURNS = 30
"""How many times iterative quantisation improves its rotation."""

UNEVEN = 1.5
"""Classes count as uneven if one has more than this many times the rows of another."""

RIDGES = (0.003, 0.03, 0.3, 3.0, 30.0)
"""The ridge penalties that are tried, for features whose rows have a mean square length of 1."""

LENGTHS = (0, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
"""A code starts with one of these lengths, or with its whole budget."""


class Codebook(NamedTuple):
    """The code from which a supervised model starts.

    Attributes:
        z: (rows, bits). It means nothing in rows that are in no triplet.
        held_out: the share of triplets that it orders rightly when the first row's bits are
            predicted from X.
    """

    z: np.ndarray
    held_out: float


def structure(triplets: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Embed the rows as (rows, dimensions) of points, so that neighbours lie near each other.

    If any of ``classes`` is not -1, each class has one point, and a row with no label is at 0.
    Otherwise the points are a spectral embedding of the (triplets, 3) ``triplets``.
    """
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
    """Resample (triplets, 3) for judging a code, so that each class has about the same part.

    Otherwise two rare classes would hardly ever meet, and could be given the same code. ``classes``
    holds each row's class, or -1. With even classes, or none, the triplets are returned as they
    are.
    """
    sizes = np.bincount(classes[classes >= 0])
    if not len(sizes) or sizes.max() <= UNEVEN * sizes.min():
        return triplets
    row_weights = np.where(classes >= 0, 1 / sizes[classes], 0)
    first = row_weights[triplets[:, 0]]
    even = rng.choice(triplets, MOST_TRIPLETS, p=first / first.sum())
    other = rng.choice(len(classes), MOST_TRIPLETS, p=row_weights / row_weights.sum())
    differs = classes[other] != classes[even[:, 0]]
    return np.c_[even[:, :2], np.where(differs, other, even[:, 2])]


def sample_rows(triplets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The sorted indices of up to ``MOST_ROWS`` random rows, on which to judge a code or a kernel.

    They are taken by whole triplets, so that they have neighbours.
    """
    members = rng.permutation(triplets).ravel()
    first = np.sort(np.unique(members, return_index=True)[1])
    return np.sort(members[first[:MOST_ROWS]])


def leave_one_out(
    gram: np.ndarray, targets: np.ndarray
) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """Choose the kernel ridge regression that best predicts each row's targets from other rows.

    Args:
        gram: (rows, rows), the kernel's matrix.
        targets: (rows, targets), by which the penalty is chosen.

    Returns:
        A function from any (rows, columns) of values to their leave-one-out predictions under that
            penalty, and the correlation of the targets with their own predictions.
    """
    n = len(gram)
    targets = targets - targets.mean(0)
    gram = gram - gram.mean(0) - gram.mean(1)[:, None] + gram.mean()
    values, vectors = np.linalg.eigh(gram / max(np.trace(gram) / n, 1e-300))
    values = np.maximum(values, 0)
    squares = vectors**2

    def predicted(ridge: float, outputs: np.ndarray) -> np.ndarray:
        shrunk = values / (values + ridge)
        leverage = (squares @ shrunk + 1 / n)[:, None]
        fitted = vectors @ (shrunk[:, None] * (vectors.T @ outputs)) + outputs.mean(0)
        return (fitted - leverage * outputs) / (1 - leverage)

    def fit(ridge: float) -> float:
        guess = predicted(ridge, targets)
        return (guess * targets).sum() / np.sqrt((guess**2).sum() * (targets**2).sum() + 1e-300)

    best = max(RIDGES, key=fit)
    return functools.partial(predicted, best), fit(best)


def quantised(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Hash points to (rows, ``count``) bits that keep their distances.

    The method is iterative quantisation (Gong and Lazebnik, 2011).
    """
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
    """Choose a supervised model's starting code, and how many bits it has.

    It adds the bit that most helps the hardest triplets, again and again, and then cuts back.

    Args:
        x: (rows, features), from which a new row's bits must be predicted.
        triplets: (triplets, 3), each a row, its neighbour and a row that is not.
        classes: each row's class, or -1.
        base: (rows, base bits), the code that the rows have already.
        budget: the most bits to add.
        rng: the source of randomness.
        whole: whether to spend the whole budget.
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
    on, off = (
        ((guessed == wanted) & side).sum(0) / side.sum(0).clip(1) for side in (wanted, ~wanted)
    )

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
    size = min([budget, *(length for length in LENGTHS if length >= needed and not whole)])
    kept = chosen[:size]
    return Codebook(points @ directions[:, kept] > cuts[kept], float(1 - errors[size]))


def _greedy(start: np.ndarray, votes: np.ndarray, count: int) -> list[int]:
    """Choose ``count`` candidate bits in turn, each to most lower the triplets' exponential loss.

    ``start`` is each triplet's lead, in bits, for the right order. ``votes`` is (triplets,
    candidates), what each would add to that lead. It returns indices, which may repeat.
    """
    losses = np.exp(-votes / 2)
    chosen = []
    lead = start.astype(np.float32)
    for _ in range(count):
        chosen.append(int((np.exp((lead.min() - lead) / 2) @ losses).argmin()))
        lead += votes[:, chosen[-1]]
    return chosen


def _errors(start: np.ndarray, votes: np.ndarray) -> np.ndarray:
    """The share of triplets in the wrong order, with no new bits, with one, and so on.

    ``start`` is each triplet's lead, in bits, for the right order. ``votes`` is (triplets, bits),
    what each new bit adds to that lead. A tie counts as half wrong.
    """
    return (1 - np.sign(np.cumsum(np.c_[start, votes], 1))).mean(0) / 2


def _enough(errors: np.ndarray) -> int:
    """The fewest bits that make 98% of the gain, with an error within a quarter of the least.

    ``errors[i]`` is the error with i new bits. An error within 0.001 of the least is always enough.
    """
    least = errors.min()
    slack = max(min(0.02 * (errors[0] - least), 0.25 * least), 0.001)
    return int((errors <= least + slack).argmax())


def _cuts(heights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A threshold for each column of ``heights``, with about that column's share of rows below it.

    ``heights`` is (rows, columns), and ``shares`` is (columns,). A threshold lies midway between
    two different heights.
    """
    ordered = np.sort(heights, 0)
    n = len(heights)
    misses = np.abs(np.arange(1, n)[:, None] - n * shares)
    place = np.where(np.diff(ordered, axis=0) > 1e-9, misses, np.inf).argmin(0)[None]
    below, above = (np.take_along_axis(ordered, place + i, 0)[0] for i in (0, 1))
    return (below + above) / 2


def _lead(i: np.ndarray, j: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Each bit's vote on a triplet: 1 if row i agrees only with j, -1 if only with the other, or 0.

    The arguments are the bits of a row, of its neighbour and of the row that is not its neighbour.
    """
    return (i != other).astype(np.int8) - (i != j)
