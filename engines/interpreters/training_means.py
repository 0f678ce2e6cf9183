"""The means of the training data's missing values, from the running means that the run kept.

A row's features and their values are taken to be independent, which in large data they nearly are.
"""

from __future__ import annotations

import numpy as np

from ibpzoo.sampler.run import Sampled

CELLS_AT_ONCE = 2**12
"""How many missing cells are worked out together, which bounds the memory that they take."""


def expected(run: Sampled, missing: np.ndarray) -> np.ndarray:
    """The posterior means of some training cells, from all the chains' running means.

    ``missing`` is (rows, pixels), and marks the cells. The result has one value for each marked
    cell, row by row, in the user's units.
    """
    run = run.widened(0)
    running = run.running_means
    (rows, pixels) = np.nonzero(missing)
    sums = np.zeros(len(rows))
    for chain in range(run.chains):
        draw_counts = np.asarray(running.draws[chain])[:, None].clip(1).astype(np.float32)
        features = np.ascontiguousarray((np.asarray(running.features[chain]) / draw_counts).T)
        codes = np.ascontiguousarray(np.asarray(running.codes[chain]).T)
        offset = np.asarray(running.offset[chain]) / run.made
        param_values = run.states.params | run.draws.trace  # what is fixed has no trace
        params = {name: np.mean(param_values[name][chain]) for name in run.states.params}
        if run.likelihood.binary:
            offset = _untracked(
                run, chain, features @ codes.sum(0, float) / run.made / len(missing)
            )
        for start in range(0, len(rows), CELLS_AT_ONCE):
            at = slice(start, start + CELLS_AT_ONCE)
            by_feature = codes[rows[at]] * features[pixels[at]] / np.float32(run.made)
            if run.likelihood.binary:
                off_otherwise = (1 - params["leak"]) * np.exp(
                    -params["efficacy"] * offset[pixels[at]]
                )
                sums[at] += 1 - off_otherwise * (1 - params["efficacy"] * by_feature).prod(1)
            else:
                sums[at] += offset[pixels[at]] + by_feature.sum(1)
    centre, scale = (
        np.broadcast_to(unit, missing.shape[1])[pixels]
        for unit in run.likelihood.data_units(run.units)
    )
    return sums / run.chains * scale + centre


def _untracked(run: Sampled, chain: int, tracked: np.ndarray) -> np.ndarray:
    """Each pixel's mean number of covering features that a chain's running means leave out.

    Under noisy-OR, those are the features so faint that their draws could not be matched.

    Args:
        chain: the chain's number.
        tracked: (pixels,), the mean number of covering features that its running means do hold.
    """
    kept = run.draws.kept()
    sticks = np.exp(-np.cumsum(kept["breaks"][chain], -1)) * (kept["slot"][chain] >= 0)
    covers = np.einsum("dk,dk...->...", sticks, kept["features"][chain]).ravel() / len(sticks)
    return (covers - tracked).clip(0)
