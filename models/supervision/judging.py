"""How well a code finds rows of the same class, for choices that a fit makes about its code."""

from __future__ import annotations

import numpy as np


def mean_average_precision(
    queries: np.ndarray, database: np.ndarray, classes: np.ndarray, weights: np.ndarray | float = 1
) -> float:
    """The mean average precision, from 0 to 1, of a search by Hamming distance.

    Small classes count as much as large ones. A row does not find itself. Ties go to the earlier
    row, so the rows' order must be random.

    Args:
        queries: (queries, bits), the codes with which the first rows search.
        database: (rows, bits), the codes that are searched among.
        classes: each row's class.
        weights: what each bit costs if it differs.
    """
    likeness = (2.0 * queries - 1) * weights @ (2.0 * database.T - 1)
    np.fill_diagonal(likeness, -np.inf)
    order = np.argsort(-likeness, axis=1, kind="stable")[:, :-1]
    is_right = classes[order] == classes[: len(queries), None]
    precisions = is_right.cumsum(1) / np.arange(1, len(database)) * is_right
    _, asked, counts = np.unique(classes[: len(queries)], return_inverse=True, return_counts=True)
    by_query = precisions.sum(1) / is_right.sum(1).clip(1)
    return float(np.average(by_query, weights=1 / counts[asked]))
