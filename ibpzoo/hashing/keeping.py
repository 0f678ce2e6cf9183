"""Which of a fit's rows an update keeps."""

from __future__ import annotations

import numpy as np

from ibpzoo.models.supervision.labels import Supervision

KEPT, LEAST_OF_A_CLASS = 1000, 5


def rows_to_keep(given: Supervision, arriving: int) -> np.ndarray:
    """A random few of each class: about ``KEPT`` in all, or as many as are arriving."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(given.known))
    rows = rows[np.argsort(given.classes[rows], kind="stable")]
    classes = given.classes[rows]
    ranks = np.arange(len(rows)) - np.searchsorted(classes, classes)
    last = np.sort(ranks)[: max(KEPT, arriving)][-1]
    return np.sort(rows[ranks <= max(last, LEAST_OF_A_CLASS - 1)])
