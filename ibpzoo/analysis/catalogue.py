"""Reporting a fit of ``Counts`` in the terms of its catalogue of known features.

Every known feature is reported, in the catalogue's order, and then the new ones. A catalogue never
fits real data exactly, so the sampler may make its own variant of a known feature, correct
one, or blend two that come together. Those are not new, and their counts go to the known ones.
"""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import numpy as np
from scipy.optimize import nnls

from ibpzoo.analysis.relabelling import PERSISTS, Relabelled, slot_means
from ibpzoo.models.likelihoods.counts import Counts
from ibpzoo.sampler.run import Sampled

VARIANT = 0.9
"""A feature with this cosine to a known one is a variant of it. That is the field's usual match."""

BLEND = 0.98
"""A feature with this cosine to a sum of two known ones is their blend.

It is strict, as a flat feature that is really new is often at 0.95 to such a sum.
"""

RESEMBLES, IN_STEP = 0.75, 0.95
"""A feature only corrects a known one if they have these cosines: between their values, and between
their shares of the rows' counts."""

LEAST_PART = 0.1
"""A known feature is credited with part of a variant or a blend only if it makes up this share."""


class WithCatalogue(Relabelled):
    """Reported features that start with all of a catalogue's, even those that no row has."""

    @property
    def stability(self) -> np.ndarray:
        """The share of the chains that use each feature or, if the fit does not, that do not."""
        found = self.slots >= 0
        return np.where(found[self.agrees].any(0), found.mean(0), (~found).mean(0))


class Credit(NamedTuple):
    """How the sampler's features make up those that are reported.

    Attributes:
        is_reported: for each of the sampler's, False if it is a variant or a blend of known ones.
        shares: (sampled, reported), the share of each one's counts that goes to each.
    """

    is_reported: np.ndarray
    shares: np.ndarray


def owners_of(run: Sampled) -> np.ndarray:
    """(chains, known features, slots): the share of each running mean's draws that each one had.

    Two like features that take turns in the same few rows may share one running mean.
    """
    count = cast(Counts, run.likelihood).n_known
    chains, slots = np.shape(run.running_means.draws)
    owners = np.zeros((chains, count, slots))
    for entry in range(count):
        owners[:, entry] = slot_means(run, run.draws.kept()["entries"] == entry)
    return owners


def with_catalogue(run: Sampled, found: Relabelled, owners: np.ndarray) -> Relabelled:
    """The features ``found``, with all of the catalogue's put before the others.

    ``owners`` is from ``owners_of``.
    """
    means = run.running_means
    count = owners.shape[1]
    is_new = owners[run.best_chain][:, found.slots[run.best_chain]].sum(0) < 0.5
    draws = owners * np.asarray(means.draws)[:, None]
    slots = np.where(draws.sum(-1) > PERSISTS * run.made, draws.argmax(-1), -1)
    weights = owners * found.agrees[:, None, None] / (run.made * found.agrees.sum())

    def by_row(sums: Any) -> np.ndarray:
        return np.tensordot(np.asarray(sums)[..., : run.axes.shape[0]], weights, ((0, 1), (0, 2)))

    def joined(known: Any, new: np.ndarray, axis: int) -> np.ndarray:
        new = np.compress(is_new, new, axis)
        shape = (*new.shape[:axis], count, *new.shape[axis + 1 :])
        return np.concatenate([np.broadcast_to(known, shape).astype(new.dtype), new], axis)

    codes = by_row(means.codes)
    share = run.setup.share
    users = codes.sum(0)
    if share is not None and share.overlaps is not None:
        users = (weights * share.overlaps[:, None, :, -2]).sum((0, 2))
    return WithCatalogue(*found)._replace(
        features=joined(cast(Counts, run.likelihood).known, found.features, 0),
        codes=joined(codes, found.codes, 1),
        amplitudes=joined(by_row(means.loads), found.amplitudes, 1),
        usage=joined(users / run.rows, found.usage, 0),
        occurrences=joined(users, found.occurrences, 0),
        types=joined(1, found.types, 0),
        slots=joined(slots, found.slots, 1),
        shifts=joined(0, found.shifts, 1),
        signs=joined(1, found.signs, 1),
        centring=joined(0, found.centring, 0),
    )


def credit_for(features: np.ndarray, amplitudes: np.ndarray, n_known: int) -> Credit:
    """Decide which of the sampler's ``features`` only vary, correct or blend the first, known ones.

    ``amplitudes`` is (rows, features).
    """
    known = features[:n_known]
    by_row = amplitudes / amplitudes.sum(1, keepdims=True).clip(1e-12)
    corrects = (_cosines(features) >= RESEMBLES) & (_cosines(by_row.T) >= IN_STEP)
    shares = np.eye(len(features))
    is_reported = np.ones(len(features), bool)
    for k in range(n_known, len(features)) if n_known else ():
        if corrects[k, :n_known].any():
            parts = corrects[k, :n_known] * amplitudes[:, :n_known].sum(0)
        elif _is_like(features[k], known):
            parts = nnls(known.T, features[k])[0]
            parts *= parts >= min(LEAST_PART * parts.sum(), parts.max())
        else:
            continue
        shares[k, :n_known] = parts / parts.sum()
        is_reported[k] = False
    return Credit(is_reported, shares[:, is_reported])


def credited(found: Relabelled, credit: Credit) -> Relabelled:
    """The features ``found``, with the rows of each variant or blend given to its known parts."""
    is_reported = credit.is_reported
    if is_reported.all():
        return found
    is_part = credit.shares > 0
    # A row's features are taken as independent here. Its exposures have the exact probability.
    codes = -np.expm1(np.log1p(-found.codes.clip(max=1 - 1e-12)) @ is_part)
    gained = (codes - found.codes[:, is_reported]).mean(0)
    return found._replace(
        features=found.features[is_reported],
        codes=codes,
        amplitudes=found.amplitudes @ credit.shares,
        usage=(found.usage[is_reported] + gained).clip(max=1),
        occurrences=found.occurrences[is_reported],
        types=found.types[is_reported],
        slots=np.where(is_part, found.slots[..., None], -1).max(1),
        shifts=found.shifts[:, is_reported],
        signs=found.signs[:, is_reported],
        centring=found.centring[is_reported],
    )


def _is_like(feature: np.ndarray, known: np.ndarray) -> bool:
    """Whether a feature is a variant of one of the ``known`` features, or a blend of two."""
    similarity = _cosines(np.r_[feature[None], known])
    cosines = similarity[0, 1:]
    between = similarity[1:, 1:].clip(max=1 - 1e-9)
    # Each pair's least-squares weights, and the squared cosine that the pair reaches with them.
    weights = (cosines[:, None] - between * cosines) / (1 - between**2)
    squares = weights * cosines[:, None] + weights.T * cosines
    is_blend = (weights > 0) & (weights.T > 0) & (squares >= BLEND**2)
    return bool(cosines.max() >= VARIANT or is_blend.any())


def _cosines(vectors: np.ndarray) -> np.ndarray:
    """The cosine between each pair of rows, which is 0 for a row of zeros."""
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
    return units @ units.T
