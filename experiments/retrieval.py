"""How well distances find rows of the same class. No measure depends on the rows' order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def hamming(queries: np.ndarray, database: np.ndarray) -> np.ndarray:
    """The Hamming distance from each query's binary code to each code in the database.

    Both arguments are (rows, bits), and the result is (queries, database rows).
    """
    on = 1.0 * queries
    return on @ (1.0 - database.T) + (1 - on) @ (1.0 * database.T)


def ranked(distances: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """The indices of each query's k nearest database rows, nearest first, as (queries, k).

    ``distances`` is (queries, database rows). Ties are broken at random.
    """
    return np.lexsort((rng.random(distances.shape), distances))[:, :k]


def accuracies(found: np.ndarray, truth: np.ndarray, ks: Sequence[int]) -> list[float]:
    """For each k, the % of queries whose class wins the vote of their k nearest neighbours.

    A tied vote is shared among its winners.

    Args:
        found: (queries, neighbours), the classes of each query's neighbours, nearest first.
        truth: each query's true class.
        ks: the numbers of neighbours to try.
    """
    classes = np.unique(np.r_[found.ravel(), truth])
    results = []
    for k in ks:
        votes = (found[:, :k, None] == classes).sum(1)
        winners = votes == votes.max(1, keepdims=True)
        right = (winners & (truth[:, None] == classes)).sum(1) / winners.sum(1)
        results.append(100 * float(right.mean()))
    return results


def mean_average_precision(distances: np.ndarray, relevant: np.ndarray) -> float:
    """The mean average precision, in %, of ranking a database by its distance from each query.

    It is averaged over every order of the rows that tie (McSherry and Najork, 2008).

    Args:
        distances: (queries, database rows).
        relevant: (queries, database rows), whether the row is a right answer to the query.
    """
    results = []
    for query_distances, is_relevant in zip(distances, relevant, strict=True):
        _, group, sizes = np.unique(query_distances, return_inverse=True, return_counts=True)
        hits = np.bincount(group, is_relevant)
        group = np.sort(group)
        rank = np.arange(1, len(query_distances) + 1)
        ahead = rank - 1 - (np.cumsum(sizes) - sizes)[group]  # of the same distance
        earlier_hits = (np.cumsum(hits) - hits)[group] + ahead * ((hits - 1) / (sizes - 1).clip(1))[
            group
        ]
        results.append(
            ((hits / sizes)[group] * (earlier_hits + 1) / rank).sum() / max(hits.sum(), 1)
        )
    return 100 * float(np.mean(results))
