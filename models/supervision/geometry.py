"""The part of a hash code that follows where a row lies, and not only its class.

If each bit only asks for a row's class, then nothing is ranked within a class, and classes that
were never seen collapse into those that were. So each bit's margin gets a linear term too. A row
that clearly belongs to a known class keeps most of that class's code. The margins of any other row
are small, and its bits then follow its position.
"""

from __future__ import annotations

import itertools

import numpy as np

from ibpzoo.models.supervision.basis import principal_axes
from ibpzoo.models.supervision.judging import mean_average_precision

MOST_ROWS = 2000
"""The linear terms are fitted to at most this many rows."""

QUERIES = 1000
"""They are judged on at most this many of those, as queries."""

FOLDS = 3
"""The queries come in this many folds, and each is judged by terms that were fitted without it."""

DIMENSIONS = 128
"""The linear terms see at most this many of the points' principal axes."""

TURNS = 20
"""How many times the terms are turned to agree with the bits that they give."""

SIZES = (0.3, 0.45, 0.6, 0.9, 1.3, 2.0)
"""The standard deviations that the terms may have, beside margins whose targets are ±1."""

PRECISION_GIVEN = 0.04
"""The terms may cost this much of the queries' mean average precision."""

MOST_PRECISION_GIVEN = 0.1
"""The smallest terms, which new classes need most, may cost this much. Past it there are none."""


def linear_terms(
    points: np.ndarray, classes: np.ndarray, margins: np.ndarray, left_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the linear term of each bit, and make the terms as large as the known classes allow.

    This is iterative quantisation (Gong and Lazebnik, 2011) of the margins and the terms together.

    Args:
        points: (rows, dimensions), some training rows in a random order, as a kernel compares them.
        classes: each of those rows' class.
        margins: (rows, bits), their margins, on the scale of a regression on ±1.
        left_out: the same, each from a fit to the other rows.

    Returns:
        The (dimensions, bits) weights, and each bit's bias.
    """
    folds = np.arange(len(points)) % FOLDS
    centred = points - points.mean(0, dtype=float)
    principal = principal_axes(centred)[1][:, :DIMENSIONS]
    scores = centred @ principal
    # Axes of equal variance can turn with any rounding, so the start must not depend on them.
    start = principal.T @ np.random.default_rng(0).normal(size=(len(principal), margins.shape[1]))

    def fitted(rows: np.ndarray, size: float) -> np.ndarray:
        axes = _telling_axes(scores[rows], classes[rows])[:, : margins.shape[1]]
        return axes @ _turned(axes.T @ start, scores[rows] @ axes, margins[rows], size)

    def judged(size: float) -> float:
        """The precision of queries that neither the margins nor the terms were fitted to."""
        results = []
        for fold in range(min(FOLDS, len(points))):
            terms = scores @ fitted(folds != fold, size) if size else 0.0
            order = np.argsort(folds != fold, kind="stable")
            queries = (left_out + terms)[folds == fold][: QUERIES // FOLDS] > 0
            database = (margins + terms > 0)[order]
            results.append(mean_average_precision(queries, database, classes[order]))
        return float(np.mean(results))

    without = judged(0)
    harmless = itertools.takewhile(
        lambda size: judged(size) >= without - PRECISION_GIVEN, SIZES[1:]
    )
    size = max(harmless, default=0.0)
    if not size and judged(SIZES[0]) >= without - MOST_PRECISION_GIVEN:
        size = SIZES[0]
    weights = principal @ fitted(folds >= 0, size)
    return weights, -points.mean(0, dtype=float) @ weights


def _turned(turn: np.ndarray, scores: np.ndarray, margins: np.ndarray, size: float) -> np.ndarray:
    """Turn some (axes, bits) weights until their terms agree with the bits that they help to give.

    ``scores`` is the rows' positions along those axes. The terms have the deviation ``size``.
    """
    for _ in range(TURNS):
        terms = size * scores @ turn / (scores @ turn).std(0).clip(1e-12)
        left, _, right = np.linalg.svd(scores.T @ np.sign(margins + terms), full_matrices=False)
        turn = left @ right
    return size * turn / (scores @ turn).std(0).clip(1e-12)


def _telling_axes(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """(dimensions, axes): principal axes, after damping those along which a class's rows differ.

    What varies within the known classes, such as lighting, will vary within new classes too.
    """
    members = np.equal.outer(np.unique(classes), classes)
    within = scores - members.T @ (members @ scores / members.sum(1, keepdims=True))
    variances, directions = np.linalg.eigh(within.T @ within)
    # The typical variance is added to each, so that only the largest are damped.
    typical = variances @ variances / max(variances.sum(), 1e-12)
    damped = directions / np.sqrt(variances.clip(0) + max(typical, 1e-12))
    return damped @ principal_axes(scores @ damped)[1]
