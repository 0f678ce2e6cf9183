"""Parts that several chains found, but split into features in different ways."""

from __future__ import annotations

import numpy as np
from scipy.sparse.csgraph import connected_components

from ibpzoo.analysis.relabelling import PERSISTS, SAME, Relabelled
from ibpzoo.sampler.run import Sampled

RELATED = 0.35
"""The least similarity between two chains' pieces of one part."""

MOST_ROWS = 4096
"""At most this many evenly spaced rows are used to compare chains."""

MOST_PIECES = 6
"""A part may have at most twice this many pieces, in the two chains together."""


def splits(run: Sampled, found: Relabelled) -> list[list[int]]:
    """Return groups of reported features whose sum another chain splits in another way.

    Each group is a sorted list of numbers of the features in ``found``.

    What a feature adds to the data is its codes times its values. Two sets are the same if the
    cosine between the sums of those is as high as it must be for two features.
    """
    if (found.slots >= 0).all():
        return []
    running = run.running_means
    best = run.best_chain
    rows = np.s_[: run.axes.shape[0] : -(-run.axes.shape[0] // MOST_ROWS)]
    draws = np.asarray(running.draws)
    loads = np.asarray(running.codes if running.loads is None else running.loads)[..., rows]
    values = np.asarray(running.features) / draws.clip(1)[..., None]
    loads = loads.astype(np.float64)
    if run.likelihood.has_offset:  # which makes up any constant
        loads -= loads.mean(-1, keepdims=True)

    sets = []
    numbers = np.arange(found.slots.shape[1])
    for chain in np.delete(np.arange(run.chains), best):
        unmatched = numbers[found.slots[chain] < 0]
        other_slots = np.setdiff1d(
            np.flatnonzero(draws[chain] > PERSISTS * run.made), found.slots[chain]
        )
        piece_loads, piece_values = (
            np.r_[array[best, found.slots[best, unmatched]], array[chain, other_slots]]
            for array in (loads, values)
        )
        inner = (piece_loads @ piece_loads.T) * (piece_values @ piece_values.T)
        is_reported = np.arange(len(piece_loads)) < len(unmatched)
        sizes = np.sqrt(np.diag(inner))
        related = (inner > RELATED * np.outer(sizes, sizes)) & (is_reported[:, None] != is_reported)
        count, labels = connected_components(related, directed=False)
        for inside in labels == np.arange(count)[:, None]:
            left = 1.0 * (inside & is_reported)
            right = 1.0 * (inside & ~is_reported)
            same = left @ inner @ right > SAME * np.sqrt(
                left @ inner @ left * (right @ inner @ right)
            )
            if same and 2 < inside.sum() <= 2 * MOST_PIECES:
                sets.append(frozenset(unmatched[inside[: len(unmatched)]].tolist()))
    return sorted(sorted(group) for group in set(sets) if not any(group < other for other in sets))
