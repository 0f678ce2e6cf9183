"""Which of a fit's rows an update keeps."""

from __future__ import annotations

import numpy as np

from ibpzoo.models.supervision.labels import Supervision

KEPT = 1000
"""About how many old rows an update keeps, unless more new rows than this are arriving."""

LEAST_OF_A_CLASS = 5
"""The fewest rows that are kept of each class, if it has as many."""


def rows_to_keep(given: Supervision, arriving: int) -> np.ndarray:
    """Choose the training rows to keep for an update, a random few of each class, by position.

    Args:
        given: the fit's classes and triplets. Only rows that are in a triplet are kept.
        arriving: how many new rows the update has. About as many are kept, or ``KEPT`` if more.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(given.known))
    rows = rows[np.argsort(given.classes[rows], kind="stable")]
    classes = given.classes[rows]
    ranks = np.arange(len(rows)) - np.searchsorted(classes, classes)
    last = np.sort(ranks)[: max(KEPT, arriving)][-1]
    return np.sort(rows[ranks <= max(last, LEAST_OF_A_CLASS - 1)])
