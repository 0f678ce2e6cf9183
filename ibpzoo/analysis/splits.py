"""Parts that several chains found, but split into features in different ways."""

from __future__ import annotations

import numpy as np
from scipy.sparse.csgraph import connected_components

from ibpzoo.analysis.relabelling import PERSISTS, SAME, Relabelled
from ibpzoo.sampler.run import Sampled

RELATED = 0.35
"""The least similarity between two chains' pieces of one part."""

MOST_ROWS, MOST_PIECES = 4096, 6


def splits(run: Sampled, found: Relabelled) -> list[list[int]]:
    """Sets of reported features, whose sum another chain has as a different set.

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
        ours = numbers[found.slots[chain] < 0]
        theirs = np.setdiff1d(
            np.flatnonzero(draws[chain] > PERSISTS * run.made), found.slots[chain]
        )
        a, b = (
            np.r_[own[best, found.slots[best, ours]], own[chain, theirs]] for own in (loads, values)
        )
        inner = (a @ a.T) * (b @ b.T)
        mine = np.arange(len(a)) < len(ours)
        sizes = np.sqrt(np.diag(inner))
        related = (inner > RELATED * np.outer(sizes, sizes)) & (mine[:, None] != mine)
        count, labels = connected_components(related, directed=False)
        for inside in labels == np.arange(count)[:, None]:
            left = 1.0 * (inside & mine)
            right = 1.0 * (inside & ~mine)
            same = left @ inner @ right > SAME * np.sqrt(
                left @ inner @ left * (right @ inner @ right)
            )
            if same and 2 < inside.sum() <= 2 * MOST_PIECES:
                sets.append(frozenset(ours[inside[: len(ours)]].tolist()))
    return sorted(sorted(own) for own in set(sets) if not any(own < other for other in sets))
