"""From the probit model's mean margins to the rule that hashes a row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ibpzoo.models.supervision.basis import ROWS_AT_ONCE

Arrays = Mapping[str, np.ndarray]

PENALTY = 1 / 16
"""The ridge penalty that matches the default prior on the coefficients."""

PENALTIES = (PENALTY / 4, PENALTY, 4 * PENALTY, 16 * PENALTY)
"""The ridge penalties that are tried for predicting a row's class."""

STILL_RIGHT = 0.95
"""A penalty must classify this share as many training rows rightly as the default does.

That matters because the training rows are the ones that are searched.
"""

QUERIES = 2000
"""Hashing rules are compared on at most this many query rows."""

DATABASE = 10_000
"""When hashing rules are compared, the queries are searched for among at most this many rows."""

LINEAR_SHARE = 3.0
"""The size of a linear part, beside that of the margin to which it is added."""


class Ridge:
    """Ridge regressions of any targets on one set of features, which are decomposed once.

    Args:
        features: (rows, features).
        weights: each row's weight, or None for equal weights.
    """

    def __init__(self, features: np.ndarray, weights: np.ndarray | None = None) -> None:
        self.features = features
        n = len(features)
        self.weights = np.ones(n) if weights is None else weights / weights.mean()
        self.middle: Any = sum(self.weights[at] @ features[at] for at in _slices(n)) / n
        gram = sum(block.T @ block for block in (self._weighted(at) for at in _slices(n)))
        values, self._axes = np.linalg.eigh(np.asarray(gram, float))
        self._values = values.clip(0)

    def fit(self, targets: np.ndarray, penalty: float = PENALTY) -> dict[str, np.ndarray]:
        """Regress (rows, targets) on the features, with a ridge ``penalty`` on the coefficients.

        It returns the "coefficients", of shape (targets, features), and each target's "bias".
        """
        weighted = (targets * self.weights[:, None] ** 0.5).astype(np.float32)
        products = sum(self._weighted(at).T @ weighted[at] for at in _slices(len(targets)))
        turned = self._axes.T @ products / (self._values + penalty)[:, None]
        coefficients = (self._axes @ turned).T
        mean = self.weights @ targets / len(targets)
        return {"coefficients": coefficients, "bias": mean - coefficients @ self.middle}

    def scores(self, line: Arrays, rows: np.ndarray) -> np.ndarray:
        """A linear fit's predictions, (rows, targets), for the training rows with these indices.

        ``line`` holds the fit's "coefficients" and "bias".
        """
        return self.features[rows] @ line["coefficients"].T.astype(np.float32) + line["bias"]

    def left_out(self, targets: np.ndarray, rows: np.ndarray, penalty: float) -> np.ndarray:
        """Leave-one-out predictions: for each of ``rows``, what a fit to all the others would give.

        ``targets`` is (all rows, targets), ``rows`` holds indices, and ``penalty`` is the ridge's.
        """
        leverage = (self._weighted(rows) @ self._axes.astype(np.float32)) ** 2 @ (
            1 / (self._values + penalty)
        )
        leverage = (leverage + self.weights[rows] / len(targets)).clip(max=1 - 1e-6)[:, None]
        return (self.scores(self.fit(targets, penalty), rows) - leverage * targets[rows]) / (
            1 - leverage
        )

    def sizes(self, coefficients: np.ndarray) -> np.ndarray:
        """The standard deviation over the training rows of each target's predictions.

        ``coefficients`` is (targets, features).
        """
        return np.sqrt((coefficients @ self._axes) ** 2 @ self._values / len(self.features))

    def _weighted(self, rows: slice | np.ndarray) -> np.ndarray:
        """The centred features of these rows, each times the square root of the row's weight."""
        roots = np.sqrt(self.weights[rows, None]).astype(np.float32)
        return (self.features[rows] - self.middle.astype(np.float32)) * roots


def steadied(ridge: Ridge, codes: np.ndarray, classes: np.ndarray, sites: Arrays) -> Arrays:
    """The mean of each bit's probit margin and of a ridge regression on its code, equally scaled.

    A probit fit rests on the few rows near its boundary, and a ridge regression on them all. The
    first retrieves better when classes overlap, and the second when a few rows make clean ones.
    Both would give a small class's new rows a large one's bits, so the margins are then moved
    halfway to the mean that they would have if the classes were of one size.

    Args:
        ridge: the regression on the training rows' features.
        codes: (rows, bits), the training rows' bits.
        classes: each row's class, or -1.
        sites: the probit model's "coefficients" and "bias".

    Returns:
        The new margins' "coefficients" and "bias".
    """
    regression = ridge.fit(2.0 * codes - 1)
    ratio = ridge.sizes(regression["coefficients"]) / ridge.sizes(sites["coefficients"]).clip(1e-12)
    coefficients = (ratio[:, None] * sites["coefficients"] + regression["coefficients"]) / 2
    bias = (ratio * sites["bias"] + regression["bias"]) / 2
    shares = (1 / np.bincount(classes + 1)[classes + 1]).astype(np.float32)
    even = shares @ ridge.features / shares.sum() - ridge.middle
    return {"coefficients": coefficients, "bias": bias + coefficients @ even / 2}


def by_class(
    ridge: Ridge,
    codes: np.ndarray,
    classes: np.ndarray,
    margins: Arrays,
    base: np.ndarray,
    always: bool,
) -> tuple[Arrays, dict[str, np.ndarray]] | None:
    """Build the hashing rule that predicts a row's class, and gives it that class's code.

    Thresholding each bit separately can give a code that belongs to no class. But where training
    rows are often mistaken, such bits keep those rows apart from the rest. So the rule is refused
    if rows that are left out would find their class less often under it.

    Args:
        ridge: the regression on the training rows' features.
        codes: (rows, bits), the training rows' new bits. A class's code is its rows' majority.
        classes: each row's class.
        margins: the "coefficients" and "bias" of the bits' separate margins.
        base: (rows, base bits), which also count in a search.
        always: whether to build the rule whatever its accuracy, with a score for each class.
            Otherwise the scores are the bits', and the classes' codes must be affinely independent.

    Returns:
        The "coefficients" and "bias" of the scores, and the encoder's arrays of the classes' codes.
            It is None if the rule is refused.
    """
    classes = np.unique(classes, return_inverse=True)[1]
    members = np.equal.outer(classes, np.arange(classes.max() + 1)).astype(np.float32)
    table = members.T @ codes > members.sum(0)[:, None] / 2
    signs = 2.0 * table - 1
    centred = signs - signs.mean(0)
    if not always and np.linalg.matrix_rank(centred) < len(table) - 1:
        return None
    rng = np.random.default_rng(0)
    query_rows, database_rows = (
        np.sort(rng.permutation(len(codes))[:most]) for most in (QUERIES, DATABASE)
    )

    left_out = {
        candidate: ridge.left_out(members, query_rows, candidate) for candidate in PENALTIES
    }
    stored = {
        candidate: ridge.scores(ridge.fit(members, candidate), database_rows).argmax(1)
        for candidate in PENALTIES
    }
    right = {
        candidate: np.mean(guesses == classes[database_rows])
        for candidate, guesses in stored.items()
    }
    penalty = min(
        (candidate for candidate in PENALTIES if right[candidate] >= STILL_RIGHT * right[PENALTY]),
        key=lambda candidate: ((left_out[candidate] - members[query_rows]) ** 2).sum(),
    )

    def accuracy(queries: np.ndarray, database: np.ndarray) -> float:
        both = np.c_[base[query_rows], queries], np.c_[base[database_rows], database]
        return nearest_accuracy(*both, query_rows, database_rows, classes)

    if not always:
        class_accuracy = accuracy(table[left_out[penalty].argmax(1)], table[stored[penalty]])
        targets = signs[classes]
        chance = 2 * np.sqrt(class_accuracy * (1 - class_accuracy) / len(query_rows))
        bits = (
            ridge.left_out(targets, query_rows, PENALTY),
            ridge.scores(ridge.fit(targets), database_rows),
        )
        if accuracy(bits[0] > 0, bits[1] > 0) > class_accuracy + chance * (len(codes) <= QUERIES):
            return None

    # Half of what the margins add to a ridge regression on the bits goes to the classes.
    class_fit = ridge.fit(members, penalty)
    plain = ridge.fit(signs[classes])
    gram = centred @ centred.T + np.eye(len(table)) * max(table.shape[1], 1) / 4
    sharing = np.linalg.solve(gram, centred)
    class_fit = {
        name: array + sharing @ (margins[name] - plain[name]) / 2
        for name, array in class_fit.items()
    }
    if always:
        return class_fit, {"class_codes": table}
    # As scores of the bits, which is the form that every reader of an encoder knows.
    inverse = np.linalg.pinv(centred / 2)
    class_fit = {name: inverse @ array for name, array in class_fit.items()}
    return class_fit, {"codes": table, "code_bias": np.zeros(len(table))}


def nearest_accuracy(
    queries: np.ndarray,
    database: np.ndarray,
    asked: np.ndarray,
    held: np.ndarray,
    classes: np.ndarray,
) -> float:
    """How often a query's nearest code in Hamming distance is of its class, averaging over ties.

    A row does not find itself.

    Args:
        queries: (queries, bits), the codes that are searched for.
        database: (stored rows, bits), the codes that are searched among.
        asked: each query's row index.
        held: each stored code's row index, in rising order.
        classes: every row's class.
    """
    distinct, which = np.unique(np.packbits(database, axis=1), axis=0, return_inverse=True)
    signs = 2 * np.unpackbits(distinct, axis=1, count=database.shape[1]).astype(np.float32) - 1
    counts = np.zeros((len(distinct), classes.max() + 1), np.float32)
    np.add.at(counts, (which.ravel(), classes[held]), 1)
    also_stored = np.nonzero(np.isin(asked, held))[0]
    places_in_database = np.searchsorted(held, asked[np.isin(asked, held)])
    sizes = np.repeat(counts.sum(1)[None], len(asked), 0)
    hits = counts[:, classes[asked]].T.copy()
    for table in sizes, hits:  # a row does not find itself
        table[also_stored, which.ravel()[places_in_database]] -= 1
    likeness = np.where(sizes > 0, (2 * queries.astype(np.float32) - 1) @ signs.T, -np.inf)
    nearest = likeness == likeness.max(1, keepdims=True)
    return float(((hits * nearest).sum(1) / (sizes * nearest).sum(1).clip(1)).mean())


def linear_part(
    points: np.ndarray, codes: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a linear function of the points for each bit, to be added to that bit's margin.

    Directions are not whitened, so the bits follow those in which the points are furthest apart.

    Args:
        points: (rows, dimensions).
        codes: (rows, bits), the bits to follow.
        sizes: the standard deviation of each bit's margin. Its linear part has ``LINEAR_SHARE``
            times as much.

    Returns:
        The (dimensions, bits) weights, and each bit's bias.
    """
    middle = points.mean(0, dtype=float)
    centred = points - middle.astype(np.float32)
    left, _, right = np.linalg.svd(centred.T @ (codes - codes.mean(0)), full_matrices=False)
    weights = left @ right
    weights *= LINEAR_SHARE * sizes / (centred @ weights.astype(np.float32)).std(0).clip(1e-12)
    return weights, -middle @ weights


def _slices(count: int) -> Iterator[slice]:
    """Slices that cover ``count`` rows, ``ROWS_AT_ONCE`` at a time."""
    return (slice(start, start + ROWS_AT_ONCE) for start in range(0, count, ROWS_AT_ONCE))
