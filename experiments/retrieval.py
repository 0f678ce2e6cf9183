"""How well distances find rows of the same class. No measure depends on the rows' order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def hamming(queries: np.ndarray, database: np.ndarray) -> np.ndarray:
    """(queries, codes): how many bits differ."""
    on = 1.0 * queries
    return on @ (1.0 - database.T) + (1 - on) @ (1.0 * database.T)


def ranked(distances: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """The positions of each query's k nearest, with ties broken at random."""
    return np.lexsort((rng.random(distances.shape), distances))[:, :k]


def accuracies(found: np.ndarray, truth: np.ndarray, ks: Sequence[int]) -> list[float]:
    """The % of queries whose class wins the vote of their k nearest. A tied vote is shared.

    ``found`` holds the classes of each query's neighbours, nearest first.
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
    """In %, and averaged over every order of the codes that tie (McSherry and Najork, 2008)."""
    results = []
    for far, wanted in zip(distances, relevant, strict=True):
        _, group, sizes = np.unique(far, return_inverse=True, return_counts=True)
        hits = np.bincount(group, wanted)
        group = np.sort(group)
        rank = np.arange(1, len(far) + 1)
        ahead = rank - 1 - (np.cumsum(sizes) - sizes)[group]  # of the same distance
        others = (np.cumsum(hits) - hits)[group] + ahead * ((hits - 1) / (sizes - 1).clip(1))[group]
        results.append(((hits / sizes)[group] * (others + 1) / rank).sum() / max(hits.sum(), 1))
    return 100 * float(np.mean(results))
