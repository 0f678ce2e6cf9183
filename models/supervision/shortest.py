"""Where a chain starts if its number of bits is inferred: a search among codes for whole classes.

Exact moves add or drop one bit at a time. They cannot shorten a code in which every bit is needed,
although another code of fewer bits may be far likelier. So each chain first anneals a table with a
code for each group of rows, under an approximation to the posterior. All this runs on the host.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
from scipy.special import betaln

from ibpzoo.inference.numerics.triplets import sides
from ibpzoo.models.supervision.codebook import structure
from ibpzoo.models.supervision.labels import Supervision

CLUSTERS = 32
"""Rows that fall into no classes are split into at most this many groups."""

STEPS_PER_PAIR = 50
"""How many changes to the table are tried for each ordered pair of groups."""

MOST_STEPS = 15_000
"""No search tries more changes than this."""

Evidence = Callable[[np.ndarray], float]
"""What X adds to the log posterior of a (groups, bits) table, with its parameters summed out."""


def groups_of(supervision: Supervision) -> np.ndarray:
    """Number the groups of rows that a code should keep together, and give each row's, or -1.

    They are the classes, if there are any, or those that the triplets imply. Otherwise they are
    clusters of the rows that the triplets draw together.
    """
    groups, known = supervision.groups, supervision.known
    if groups.max() < 0:
        row, neighbour, other = supervision.given.T
        links = scipy.sparse.coo_array((np.ones(len(row)), (row, neighbour)), (len(known),) * 2)
        groups = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
        if np.mean(groups[row] == groups[other]) > 0.05 or len({*groups[known]}) > CLUSTERS:
            points = structure(supervision.given, supervision.groups, np.random.default_rng(0))
            groups = _farthest_first(points, min(CLUSTERS, math.isqrt(known.sum())))
    numbers = np.full(len(known), -1, np.int32)
    numbers[known] = np.unique(groups[known], return_inverse=True)[1]
    return numbers


def shortest_code(
    supervision: Supervision,
    groups: np.ndarray,
    evidence: Evidence,
    log_likelihood: Callable[[np.ndarray, np.ndarray], np.ndarray],
    budget: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Search for the likeliest (groups, bits) table of codes, from one of a random length.

    Each bit is 1 on its smaller side, and the bits are sorted, so equal codes give equal tables.

    Args:
        supervision: the triplets and any base bits, which decide only what the new bits leave tied.
        groups: each row's group, or -1.
        evidence: what X says of a table.
        log_likelihood: that of triplets, from the weights of the bits for and against each.
        budget: the most bits.
        rng: the source of randomness.
    """
    sizes = np.bincount(groups[groups >= 0])
    kinds, kind, counts = np.unique(
        groups[supervision.given], axis=0, return_inverse=True, return_counts=True
    )
    by_base = log_likelihood(
        *(side.sum(1) for side in sides(*supervision.base[supervision.given.T]))
    )
    if_tied = np.bincount(kind.ravel(), by_base)

    def log_posterior(table: np.ndarray) -> float:
        with_row, against = (side.sum(1) for side in sides(*table[kinds.T]))
        triplets = np.where(with_row + against, counts * log_likelihood(with_row, against), if_tied)
        rows = sizes @ table
        return triplets.sum() + betaln(rows, sizes.sum() - rows + 1).sum() + evidence(table)

    def tidy(table: np.ndarray) -> np.ndarray:
        table = table ^ (2 * sizes @ table + table[0] > sizes.sum())
        return table[:, table.any(0)][:, :budget]

    best = table = tidy(rng.random((len(sizes), rng.integers(2 * len(sizes) + 1))) < 0.5)
    best_score = score = log_posterior(table)
    # At first, two groups can share a code for a while.
    hottest = max(abs(if_tied.sum()) / len(sizes) ** 2, 1)
    for temperature in np.geomspace(hottest, 1, min(STEPS_PER_PAIR * len(sizes) ** 2, MOST_STEPS)):
        offer = tidy(_changed(table, rng))
        if (new := log_posterior(offer)) - score > temperature * np.log(rng.random()):
            table, score = offer, new
        if score > best_score:
            best, best_score = table, score
    return best[:, np.lexsort((*best, -sizes @ best))]


def _changed(table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random change to a (groups, bits) table: to one or two codes, or a bit more or fewer."""
    groups, bits = table.shape
    choice = rng.random()
    if choice < 0.1 or not bits:
        return np.c_[table, rng.random(groups) < rng.choice([1 / groups, 0.5])]
    if choice < 0.25:
        return _told_apart(np.delete(table, rng.integers(bits), 1), rng)
    table = table.copy()
    if choice < 0.5:
        pair = rng.choice(groups, 2)
        table[pair] = table[pair[::-1]]
    else:
        table[rng.integers(groups), rng.integers(bits)] ^= True
    return table


def _told_apart(table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move any group that shares its code to a nearby code that is free, if one is soon found."""
    taken = set()
    for group in rng.permutation(len(table)):
        for _ in range(4 * table.shape[1]):
            if table[group].tobytes() not in taken:
                break
            table[group, rng.integers(table.shape[1])] ^= True
        taken.add(table[group].tobytes())
    return table


def _farthest_first(points: np.ndarray, count: int) -> np.ndarray:
    """Each point's nearest of ``count`` centres, each the farthest from those before it."""
    nearest = np.zeros(len(points), int)
    distances = ((points - points[0]) ** 2).sum(1)
    for cluster in range(1, max(count, 2)):
        to_new = ((points - points[distances.argmax()]) ** 2).sum(1)
        nearest[to_new < distances] = cluster
        distances = np.minimum(distances, to_new)
    return nearest
