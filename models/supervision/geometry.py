"""The part of a hash code that follows where a row lies, and not only its class.

If each bit only asks for a row's class, then nothing is ranked within a class, and classes that
were never seen collapse into those that were. So each bit's margin gets a linear term too. A row
that clearly belongs to a known class keeps most of that class's code. The margins of any other row
are small, and its bits then follow its position.
"""

from __future__ import annotations

import numpy as np

from ibpzoo.models.supervision.basis import principal_axes
from ibpzoo.models.supervision.judging import retrieval

MOST_ROWS = 2000
"""The linear terms are fitted to at most this many rows, and judged on half as many queries."""

DIMENSIONS = 128
"""The linear terms see at most this many of the points' principal axes."""

TURNS = 20
"""How many times the terms are turned to agree with the bits that they give."""

SIZES = (0.3, 0.45, 0.6, 0.9, 1.3)
"""The standard deviations that the terms may have, beside margins whose targets are ±1."""

ACCURACY_GIVEN = 0.01
"""The terms may cost this much of the accuracy on training rows that are left out."""

PRECISION_GIVEN = 0.03
"""The terms may cost this much of those rows' mean average precision."""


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
    middle = points.mean(0, dtype=float)
    axes = _telling_axes(points - middle, classes)[:, : margins.shape[1]]
    scores = (points - middle) @ axes
    # Axes of equal variance can turn with any rounding, so the start must not depend on them.
    turn = axes.T @ np.random.default_rng(0).normal(size=(len(axes), margins.shape[1]))
    for _ in range(TURNS):
        terms = scores @ turn / (scores @ turn).std(0).clip(1e-12)
        signs = np.sign(margins + np.median(SIZES) * terms)
        left, _, right = np.linalg.svd(scores.T @ signs, full_matrices=False)
        turn = left @ right
    turn /= (scores @ turn).std(0).clip(1e-12)
    terms = scores @ turn

    def judged(size: float) -> np.ndarray:
        queries = (left_out + size * terms)[: MOST_ROWS // 2] > 0
        return np.array(retrieval(queries, margins + size * terms > 0, classes))

    least = judged(0) - (ACCURACY_GIVEN, PRECISION_GIVEN)
    size = SIZES[0]
    for larger in SIZES[1:]:
        if (judged(larger) < least).any():
            break
        size = larger
    return size * axes @ turn, -size * middle @ axes @ turn


def _telling_axes(centred: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """(dimensions, axes): principal axes, after damping those along which a class's rows differ.

    What varies within the known classes, such as lighting, will vary within new classes too.
    """
    axes = principal_axes(centred)[1][:, :DIMENSIONS]
    scores = centred @ axes
    members = np.equal.outer(np.unique(classes), classes)
    within = scores - members.T @ (members @ scores / members.sum(1, keepdims=True))
    variances, directions = np.linalg.eigh(within.T @ within)
    # The typical variance is added to each, so that only the largest are damped.
    typical = variances @ variances / max(variances.sum(), 1e-12)
    damped = axes @ directions / np.sqrt(variances.clip(0) + max(typical, 1e-12))
    return damped @ principal_axes(centred @ damped)[1]
