"""Additive counts with a known truth, and the rule by which found features match true ones."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

MATCH = 0.9
"""Two features match at this cosine."""

LEAST_ROWS = 5
"""A true feature in fewer rows counts neither as found nor as missed."""

MUTATION_TYPES = [
    f"{before}[{change}]{after}"
    for change in ("C>A", "C>G", "C>T", "T>A", "T>C", "T>G")
    for before in "ACGT"
    for after in "ACGT"
]


class PlantedCounts(NamedTuple):
    """Counts ``X``, drawn about (rows, K) ``exposures`` times (K, columns) ``features``."""

    X: np.ndarray
    features: np.ndarray
    exposures: np.ndarray


def planted_counts(rng, rows, usage, columns=96, totals=(300, 30_000), sparsity=0.3, size=30):
    """Dirichlet features in the shares ``usage`` of the rows, whose totals are log-uniform.

    None of this is the model's own prior. ``size`` is the negative binomial's.
    """
    features = rng.dirichlet(np.full(columns, sparsity), len(usage))
    z = rng.random((rows, len(usage))) < usage
    z[~z.any(1), 0] = True
    shares = z * rng.gamma(3, size=z.shape)
    exposures = (
        shares / shares.sum(1, keepdims=True) * np.exp(rng.uniform(*np.log(totals), (rows, 1)))
    )
    X = rng.negative_binomial(size, size / (size + exposures @ features))
    return PlantedCounts(X, features, exposures)


def cosines(found, true):
    """(found, true): the cosine between each pair of features."""
    found, true = (
        a / np.linalg.norm(a, axis=1, keepdims=True) for a in map(np.asarray, (found, true))
    )
    return found @ true.T


def matches(found, true):
    """The numbers of the found and the true features in as many one-to-one matches as can be."""
    similarity = cosines(found, true)
    left, right = linear_sum_assignment((similarity >= MATCH) + similarity / 1000, maximize=True)
    is_match = similarity[left, right] >= MATCH
    return left[is_match], right[is_match]


def discovery(found, true, exposures):
    """How many true features were found, how many found ones are false, and the F1 score."""
    counts = (exposures > 0).sum(0) >= LEAST_ROWS
    left, right = matches(found, true)
    hits, false = int(counts[right].sum()), len(found) - len(left)
    return hits, false, 2 * hits / (hits + false + counts.sum())


def presence_f1(said, true):
    """The F1 score of a 0/1 table of which rows have which features."""
    return 2 * (said & true).sum() / (said.sum() + true.sum())
