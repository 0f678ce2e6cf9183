"""From the probit model's mean margins to the rule that hashes a row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ibpzoo.models.supervision.basis import ROWS_AT_ONCE

Arrays = Mapping[str, np.ndarray]

PENALTY = 1 / 16
"""That of the default prior on the coefficients."""

PENALTIES = (PENALTY / 4, PENALTY, 4 * PENALTY, 16 * PENALTY)

STILL_RIGHT = 0.95
"""A larger penalty must leave this share of the right training rows right, as they are searched."""

QUERIES, DATABASE = 2000, 10_000
"""Rules are compared on at most this many rows, searched for among this many."""

LINEAR_SHARE = 3.0
"""The size of a linear part, beside that of the margin to which it is added."""


class Ridge:
    """Ridge regressions on some features, whose rows may have weights."""

    def __init__(self, features: np.ndarray, weights: np.ndarray | None = None) -> None:
        self.features = features
        n = len(features)
        self.weights = np.ones(n) if weights is None else weights / weights.mean()
        self.middle: Any = sum(self.weights[at] @ features[at] for at in _slices(n)) / n
        gram = sum(own.T @ own for own in (self._weighted(at) for at in _slices(n)))
        values, self._axes = np.linalg.eigh(np.asarray(gram, float))
        self._values = values.clip(0)

    def fit(self, targets: np.ndarray, penalty: float = PENALTY) -> dict[str, np.ndarray]:
        """The coefficients and the bias for each column of the targets."""
        weighted = (targets * self.weights[:, None] ** 0.5).astype(np.float32)
        products = sum(self._weighted(at).T @ weighted[at] for at in _slices(len(targets)))
        turned = self._axes.T @ products / (self._values + penalty)[:, None]
        coefficients = (self._axes @ turned).T
        mean = self.weights @ targets / len(targets)
        return {"coefficients": coefficients, "bias": mean - coefficients @ self.middle}

    def scores(self, line: Arrays, rows: np.ndarray) -> np.ndarray:
        """Those of some of the rows."""
        return self.features[rows] @ line["coefficients"].T.astype(np.float32) + line["bias"]

    def left_out(self, targets: np.ndarray, rows: np.ndarray, penalty: float) -> np.ndarray:
        """What a fit to all the other rows would give for each of these."""
        leverage = (self._weighted(rows) @ self._axes.astype(np.float32)) ** 2 @ (
            1 / (self._values + penalty)
        )
        leverage = (leverage + self.weights[rows] / len(targets)).clip(max=1 - 1e-6)[:, None]
        return (self.scores(self.fit(targets, penalty), rows) - leverage * targets[rows]) / (
            1 - leverage
        )

    def sizes(self, coefficients: np.ndarray) -> np.ndarray:
        """The standard deviation over the rows of what each line of coefficients gives."""
        return np.sqrt((coefficients @ self._axes) ** 2 @ self._values / len(self.features))

    def _weighted(self, rows: slice | np.ndarray) -> np.ndarray:
        roots = np.sqrt(self.weights[rows, None]).astype(np.float32)
        return (self.features[rows] - self.middle.astype(np.float32)) * roots


def steadied(ridge: Ridge, codes: np.ndarray, classes: np.ndarray, sites: Arrays) -> Arrays:
    """The mean of each bit's probit margin and of a ridge regression on its code, equally scaled.

    A probit fit rests on the few rows near its boundary, and a ridge regression on them all. The
    first retrieves better when classes overlap, and the second when a few rows make clean ones.
    Both would give a small class's new rows a large one's bits, so the margins are then moved
    halfway to the mean that they would have if the classes were of one size.
    """
    line = ridge.fit(2.0 * codes - 1)
    ratio = ridge.sizes(line["coefficients"]) / ridge.sizes(sites["coefficients"]).clip(1e-12)
    coefficients = (ratio[:, None] * sites["coefficients"] + line["coefficients"]) / 2
    bias = (ratio * sites["bias"] + line["bias"]) / 2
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
    """The rule that gives a row its likeliest class's code: its scores, and its other arrays.

    Bits that are decided one by one lose what their margins knew together. But where training rows
    are often mistaken, such bits keep those rows apart from the rest. So unless it is ``always``
    wanted, there is no such rule if rows that are left out would then find their class less often.
    """
    classes = np.unique(classes, return_inverse=True)[1]
    members = np.equal.outer(classes, np.arange(classes.max() + 1)).astype(np.float32)
    table = members.T @ codes > members.sum(0)[:, None] / 2
    signs = 2.0 * table - 1
    centred = signs - signs.mean(0)
    if not always and np.linalg.matrix_rank(centred) < len(table) - 1:
        return None
    rng = np.random.default_rng(0)
    asked, held = (np.sort(rng.permutation(len(codes))[:most]) for most in (QUERIES, DATABASE))

    left_out = {own: ridge.left_out(members, asked, own) for own in PENALTIES}
    stored = {own: ridge.scores(ridge.fit(members, own), held).argmax(1) for own in PENALTIES}
    right = {own: np.mean(guesses == classes[held]) for own, guesses in stored.items()}
    penalty = min(
        (own for own in PENALTIES if right[own] >= STILL_RIGHT * right[PENALTY]),
        key=lambda own: ((left_out[own] - members[asked]) ** 2).sum(),
    )

    def accuracy(queries: np.ndarray, database: np.ndarray) -> float:
        both = np.c_[base[asked], queries], np.c_[base[held], database]
        return nearest_accuracy(*both, asked, held, classes)

    if not always:
        whole = accuracy(table[left_out[penalty].argmax(1)], table[stored[penalty]])
        targets = signs[classes]
        chance = 2 * np.sqrt(whole * (1 - whole) / len(asked))
        bits = ridge.left_out(targets, asked, PENALTY), ridge.scores(ridge.fit(targets), held)
        if accuracy(bits[0] > 0, bits[1] > 0) > whole + chance * (len(codes) <= QUERIES):
            return None

    # Half of what the margins add to a ridge regression on the bits goes to the classes.
    line = ridge.fit(members, penalty)
    plain = ridge.fit(signs[classes])
    gram = centred @ centred.T + np.eye(len(table)) * max(table.shape[1], 1) / 4
    sharing = np.linalg.solve(gram, centred)
    line = {name: own + sharing @ (margins[name] - plain[name]) / 2 for name, own in line.items()}
    if always:
        return line, {"class_codes": table}
    # As scores of the bits, which is the form that every reader of an encoder knows.
    inverse = np.linalg.pinv(centred / 2)
    line = {name: inverse @ own for name, own in line.items()}
    return line, {"codes": table, "code_bias": np.zeros(len(table))}


def nearest_accuracy(
    queries: np.ndarray,
    database: np.ndarray,
    asked: np.ndarray,
    held: np.ndarray,
    classes: np.ndarray,
) -> float:
    """How often a nearest code is of a query's class. ``asked`` and ``held`` number their rows."""
    distinct, which = np.unique(np.packbits(database, axis=1), axis=0, return_inverse=True)
    signs = 2 * np.unpackbits(distinct, axis=1, count=database.shape[1]).astype(np.float32) - 1
    counts = np.zeros((len(distinct), classes.max() + 1), np.float32)
    np.add.at(counts, (which.ravel(), classes[held]), 1)
    there = np.nonzero(np.isin(asked, held))[0]
    own = np.searchsorted(held, asked[np.isin(asked, held)])
    sizes = np.repeat(counts.sum(1)[None], len(asked), 0)
    hits = counts[:, classes[asked]].T.copy()
    for table in sizes, hits:  # a row does not find itself
        table[there, which.ravel()[own]] -= 1
    likeness = np.where(sizes > 0, (2 * queries.astype(np.float32) - 1) @ signs.T, -np.inf)
    nearest = likeness == likeness.max(1, keepdims=True)
    return float(((hits * nearest).sum(1) / (sizes * nearest).sum(1).clip(1)).mean())


def linear_part(
    points: np.ndarray, codes: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weights on the points and a bias for each bit, beside margins of these sizes.

    Directions are not whitened, so the bits follow those in which the points are furthest apart.
    """
    middle = points.mean(0, dtype=float)
    centred = points - middle.astype(np.float32)
    left, _, right = np.linalg.svd(centred.T @ (codes - codes.mean(0)), full_matrices=False)
    weights = left @ right
    weights *= LINEAR_SHARE * sizes / (centred @ weights.astype(np.float32)).std(0).clip(1e-12)
    return weights, -middle @ weights


def _slices(count: int) -> Iterator[slice]:
    return (slice(start, start + ROWS_AT_ONCE) for start in range(0, count, ROWS_AT_ONCE))
