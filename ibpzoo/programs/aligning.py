"""Undoing label switching: finding each lasting feature in every draw of a user's program.

A feature is known by its *activity*: its column of Z, times the rows' amplitudes if they have any.
Every site that has a feature axis then follows.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ibpzoo.inference.general.density import Site, Values
from ibpzoo.programs.outline import Outline
from ibpzoo.programs.probing import signed_by

PRESENT = 0.35
"""A draw has a feature if the correlation of its activity with the mean one is above this."""

SAME = 0.8
"""Two mean activities are of one feature if their correlation is above this."""

RARE = 0.1
"""A feature whose activity lies in less than this share of the rows is rare. Passing features
gather around a few unusual rows by chance, so a rare one must be the ``SAME`` in most draws."""

LONE, MANY_ROWS = 1.7, 20
"""Among ``MANY_ROWS``, a feature whose activity lies in fewer rows than ``LONE`` is an outlier."""

TRACKED = 100
"""A chain's lasting features are found from at most about this many of its draws."""


class Alignment(NamedTuple):
    """Where the reported features lie in each draw.

    Attributes:
        columns: (chain, draw, feature), each one's column of that draw's Z.
        signs: the same shape, with -1 where its signed sites must change sign.
        found: (chain, feature), whether that chain has it in most of its draws.
        counts: (chain,), how many lasting features each chain has, reported or not.
        codes: (rows, feature), the probability of each, in the chains that found it.
    """

    columns: np.ndarray
    signs: np.ndarray
    found: np.ndarray
    counts: np.ndarray
    codes: np.ndarray

    def applied(
        self, site: Site, is_signed: bool, array: np.ndarray, at: tuple[int, ...]
    ) -> np.ndarray:
        """A site's value in the draw ``at`` (chain, draw), with just the reported features."""
        array = site.reordered(array, self.columns[at])
        return signed_by(site, array, self.signs[at]) if is_signed else array


def align(outline: Outline, sites: Values, log_joint: np.ndarray) -> Alignment:
    """Find the features that last through most draws of the chain that is most like the others.

    Args:
        sites: each site's draws, as (chain, draw, ...).
        log_joint: (chain, draw). The higher decides between chains that are equally typical.
    """
    matcher = _Matcher(outline, sites)
    chains, draws = log_joint.shape
    lasting = [matcher.lasting(chain, draws) for chain in range(chains)]

    def agreement(chain: int) -> tuple[int, float]:
        pairs = ((matcher.matched(lasting[chain], other)[2] > SAME, other) for other in lasting)
        misses = sum((~same).sum() + len(other) - same.sum() for same, other in pairs)
        return -misses, log_joint[chain].mean()

    reference = lasting[max(range(chains), key=agreement)]
    found = np.stack([matcher.matched(reference, other)[2] > SAME for other in lasting])
    columns = np.zeros((chains, draws, len(reference)), int)
    signs = np.ones(columns.shape, np.float32)
    codes = np.zeros((outline.rows, len(reference)))
    for at in itertools.product(range(chains), range(draws)):
        columns[at], signs[at], likeness = matcher.matched(reference, matcher.activity(at))
        codes += sites[outline.presence][at][:, columns[at]] * ((likeness > PRESENT) & found[at[0]])
    codes /= draws * found.sum(0)

    order = np.argsort(-codes.mean(0).round(2), kind="stable")
    counts = np.array([len(features) for features in lasting])
    alignment = Alignment(
        columns[..., order], signs[..., order], found[:, order], counts, codes[:, order]
    )
    return _oriented(outline, sites, alignment)


def aligned(outline: Outline, sites: Values, alignment: Alignment, name: str) -> np.ndarray:
    """One site's draws, as (chain, draw, ...), with just the reported features."""
    site, array = outline.sites[name], sites[name]
    if not site.feature_axes:
        return array
    lead = array.shape[:2]
    draws = [
        alignment.applied(site, name in outline.signed, array[at], at) for at in np.ndindex(lead)
    ]
    return np.reshape(draws, (*lead, *draws[0].shape))


class _Matcher:
    """Compares the features of a program's draws, by the correlations of their activities."""

    def __init__(self, outline: Outline, sites: Values) -> None:
        self._outline = outline
        self._sites = sites
        self._is_signed = outline.amplitude in outline.signed

    def activity(self, at: tuple[int, ...]) -> np.ndarray:
        """(features, rows + 1): the activities in the draw ``at``, centred and of length 1 or 0.

        The last entry stands for some rows with no features, so that one in every row varies too.
        """
        outline = self._outline
        activity = self._sites[outline.presence][at].T.astype(np.float32)
        if outline.amplitude:
            activity *= self._sites[outline.amplitude][at].T
        empty = outline.rows / 10
        means = activity.sum(1, keepdims=True) / (outline.rows + empty)
        return _unit(np.hstack([activity - means, -means * empty**0.5]))

    def matched(self, reference: np.ndarray, activities: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each reference feature, its partner among the activities, their sign and likeness.

        The likeness is 0 if there are too few to give it one.
        """
        products = reference @ activities.T
        likeness = np.abs(products) if self._is_signed else products
        mine, theirs = linear_sum_assignment(-likeness)
        partners, signs, scores = np.zeros(len(reference), int), *np.zeros((2, len(reference)))
        partners[mine], scores[mine] = theirs, likeness[mine, theirs]
        signs[mine] = products[mine, theirs]
        return partners, np.where(self._is_signed & (signs < 0), -1.0, 1.0), scores

    def lasting(self, chain: int, draws: int) -> np.ndarray:
        """The mean activities of the features that more than half of one chain's draws have."""
        tracked = range(0, draws, max(draws // TRACKED, 1))
        reference = np.zeros((0, self._outline.rows + 1), np.float32)
        for draw in draws // 2, draws - 1, draws // 4:
            activity = self.activity((chain, draw))
            is_new = np.abs(reference @ activity.T).max(0, initial=0) < 0.5
            reference = np.vstack([reference, activity[is_new & activity.any(1)]])

        # One draw is a noisy reference, so the first pass asks for less.
        for least in PRESENT / 2, PRESENT, PRESENT:
            sums, history = np.zeros_like(reference), []
            for draw in tracked:
                activity = self.activity((chain, draw))
                partners, signs, likeness = self.matched(reference, activity)
                sums += (signs * (likeness > least))[:, None] * activity[partners]
                history.append(likeness)
            is_kept = np.mean(np.greater(history, least), 0) > 0.25
            reference, usual = _unit(sums[is_kept]), np.median(history, 0)[is_kept]

        rows = self._outline.rows
        spread = 1 / (reference[:, :-1] ** 4).sum(1).clip(1e-30)  # over how many rows, in effect
        is_lone = (spread < LONE) & (rows >= MANY_ROWS)
        return reference[(usual > np.where(spread < RARE * rows, SAME, PRESENT)) & ~is_lone]


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Each row scaled to a length of 1, unless it is 0."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)


def _oriented(outline: Outline, sites: Values, alignment: Alignment) -> Alignment:
    """The alignment with each feature's sign chosen so that its largest signed site sums above 0.

    Where no amplitude has told the draws' signs apart, each draw is first made to agree with one.
    """
    names = [
        n for n in outline.signed if n in outline.shared and len(outline.sites[n].feature_axes) == 1
    ]
    if not (names and alignment.columns.size):
        return alignment
    name = max(names, key=lambda name: math.prod(outline.sites[name].shape))
    values = np.moveaxis(
        aligned(outline, sites, alignment, name), 2 + outline.sites[name].feature_axes[0], 2
    )
    values = values.reshape(*alignment.columns.shape, -1)
    flips = np.ones_like(alignment.signs)
    if outline.amplitude not in outline.signed:
        flips[(values * values[0, -1]).sum(-1) < 0] = -1
    flips[..., (flips[..., None] * values).sum((0, 1, 3)) < 0] *= -1
    return alignment._replace(signs=alignment.signs * flips)
