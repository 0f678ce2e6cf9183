"""The nearest codes, by comparing each query with them all."""

from __future__ import annotations

import importlib.util

import numpy as np

from ibpzoo.hashing.packing import pack

LARGE = 2**16
"""From this many codes on, faiss counts the bits if it is installed."""

CELLS = 2**22
"""About how many distances are held at once."""

GRID = 2.0**-24
"""Costs are multiples of this. Their sums are then exact, so equal codes are equally far."""


def by_cost(
    if_off: np.ndarray, if_on: np.ndarray, database: np.ndarray, k: int, row_seeds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find each query's k nearest codes, where a code's distance is the sum of its bits' costs.

    Ties are broken by a hash of the query's seed and the code's position. That is repeatable, and
    favours no part of a database that is sorted by class.

    Args:
        if_off: (queries, bits), what each query pays for a code that has that bit off.
        if_on: (queries, bits), what it pays for a code that has that bit on.
        database: (codes, bits) of booleans.
        k: how many codes to find for each query.
        row_seeds: a number for each query, to break its ties.

    Returns:
        The distances, and the codes' positions in the database. Each is (queries, k), nearest
        first.
    """
    unit = GRID * 2.0 ** np.ceil(np.log2(max(if_off.max(initial=0), if_on.max(initial=0), GRID)))
    if_off, if_on = (np.round(costs / unit) * unit for costs in (if_off, if_on))
    width = max(min(len(database), 2**14), k)
    height = max(CELLS // width, 1)
    distances = np.empty((len(row_seeds), k))
    positions = np.empty((len(row_seeds), k), np.int64)
    for top in range(0, len(row_seeds), height):
        rows = slice(top, top + height)
        slopes = if_on[rows] - if_off[rows]
        base = if_off[rows].sum(1, keepdims=True)
        best = np.empty((len(base), 0))
        best_positions = np.empty((len(base), 0), np.int64)
        for start in range(0, len(database), width):
            to_block = base + slopes @ database[start : start + width].T.astype(np.float64)
            limit = best[:, -1] if start else np.partition(to_block, k - 1, axis=1)[:, k - 1]
            row, column = np.nonzero(to_block <= limit[:, None])
            totals = np.r_[to_block[row, column], best.ravel()]
            candidates = np.r_[start + column, best_positions.ravel()]
            row = np.r_[row, np.repeat(np.arange(len(best)), best.shape[1])]
            order = np.lexsort((_scrambled(row_seeds[rows][row], candidates), totals, row))
            kept = order[np.searchsorted(row[order], np.arange(len(base)))[:, None] + np.arange(k)]
            best = totals[kept]
            best_positions = candidates[kept]
        distances[rows], positions[rows] = best, best_positions
    return distances, positions


def by_count(
    queries: np.ndarray, database: np.ndarray, k: int, row_seeds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find each query's k nearest codes by Hamming distance, with faiss if there are many.

    Args:
        queries: (queries, bits) of booleans.
        database: (codes, bits) of booleans.
        k: how many codes to find for each query.
        row_seeds: a number for each query, to break its ties where faiss is not used.

    Returns:
        The distances, and the codes' positions in the database. Each is (queries, k), nearest
        first.
    """
    if len(database) < LARGE or not database.size or importlib.util.find_spec("faiss") is None:
        distances, positions = by_cost(1.0 * queries, 1.0 - queries, database, k, row_seeds)
        return distances.astype(np.int64), positions
    import faiss

    # faiss breaks ties by position, so it gets the codes in an order that means nothing.
    order = np.argsort(_scrambled(np.ones(1), np.arange(len(database))))
    distances, positions = faiss.knn_hamming(pack(queries), pack(database)[order], k)
    return distances.astype(np.int64), order[positions]


def continued(codes: np.ndarray, known: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Guess the later bits of short codes, by a majority vote of the nearest longer codes.

    Args:
        codes: (rows, width), the short codes.
        known: longer codes, which are compared with those on their first ``width`` bits.
        weights: the weight of each of those first bits.

    Returns:
        (rows, later bits) of booleans: only the bits that follow.
    """
    width = codes.shape[1]
    known, counts = np.unique(known, axis=0, return_counts=True)
    _, first, which = np.unique(pack(codes), axis=0, return_index=True, return_inverse=True)
    signs = (2.0 * known[:, :width] - 1) * weights
    parts = []
    for rows in np.array_split(first, len(first) * len(known) // CELLS + 1):
        likeness = codes[rows] @ signs.T
        votes = (likeness >= likeness.max(1, keepdims=True) - 1e-9) * counts
        parts.append(votes @ (2.0 * known[:, width:] - 1) > 0)
    return np.concatenate(parts)[which.ravel()]


def _scrambled(row_seeds: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Hash each pair of a query's seed and a code's position to a different random-looking number.

    It takes two rounds of multiply and shift.
    """
    mixed = (row_seeds.astype(np.uint64) << np.uint64(32)) + positions.astype(np.uint64)
    for odd in 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93:
        mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(odd)
    return mixed ^ (mixed >> np.uint64(32))
