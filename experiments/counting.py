"""Predictions that expect a new image to have as many parts as the old ones had, and apart.

The paper's model accepts one bar after seeing only pairs, as it may leave a feature out or lay two
on each other. Two changes to the prior of a new image answer those:

- Its number of features comes from a Dirichlet process centred on the IBP's own distribution of
  that number, as in the restricted IBP (Williamson, MacEachern and Xing, 2013). The concentration
  is Exponential(1), as for an overhypothesis (Kemp, Perfors and Tenenbaum, 2007).
- Each pixel that two parts share multiplies the weight of their positions by the leak, so a
  coincidence is as unlikely as noise is. The weights are normalised for each choice of parts.

The features are those of an ordinary fit. Nothing here was chosen by looking at the ratings.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

import ibpzoo as ibp
from ibpzoo.system.errors import InputError

DRAWS = 200
"""The most posterior draws that an image's probability is averaged over."""

MOST_CELLS = 2**26
"""The most explanations of an image, times its pixels, that are summed under one draw."""

CONCENTRATIONS = -np.log((np.arange(200) + 0.5) / 200)
"""Evenly spaced quantiles of the Exponential(1) prior on the concentration."""


def score(fit: ibp.Fit, test: np.ndarray, apart: bool) -> np.ndarray:
    """Each test image's log probability, expecting as many features as training images had.

    Args:
        fit: a noisy-OR fit whose features shift round the edges, and whose draws kept Z.
        test: (images, height, width), boolean.
        apart: whether to penalise positions in which features overlap.
    """
    if "Z" not in fit.posterior:
        raise InputError("These settings need a smaller training set. Use --settings paper.")
    model = fit.model
    draws = fit.posterior[["Z", "features", "sticks"]]
    Z, features, sticks = (site.values.reshape(-1, *site.shape[2:]) for site in draws.values())
    axes = model.transforms.axes or (0, 1)  # type: ignore[attr-defined]
    shifts = list(np.ndindex(*(test.shape[1 + axis] for axis in axes)))
    by_draw = []
    for i in np.linspace(0, len(Z) - 1, min(DRAWS, len(Z))).astype(int):
        used = np.flatnonzero(Z[i].any(0))
        if (1 + len(shifts)) ** len(used) * test[0].size > MOST_CELLS:
            raise InputError(
                f"These settings sum over every position of every feature, and {len(used)} "
                f"features in {len(shifts)} positions are too many. Use --settings paper."
            )
        placed = [
            np.stack([np.roll(features[i, k], shift, axes).ravel() for shift in shifts])
            for k in used
        ]
        choices = np.array(list(itertools.product([False, True], repeat=len(used))), bool)
        log_likelihoods = [
            _given_parts(list(itertools.compress(placed, z)), test, model.likelihood, apart)
            for z in choices
        ]
        prior = choice_probabilities(choices, sticks[i, used].astype(float), Z[i].sum(1))
        by_draw.append(logsumexp(log_likelihoods, 0, prior[:, None]))
    return logsumexp(by_draw, 0) - np.log(len(by_draw))


def choice_probabilities(choices: np.ndarray, sticks: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The prior probability of each set of features for a new row, under the restricted IBP.

    The size of the set follows a Dirichlet process that is centred on the IBP's distribution of
    sizes. Its concentration is averaged out.

    Args:
        choices: (sets, features), boolean, listing every set of features.
        sticks: each feature's probability under the IBP.
        counts: how many features each training row has.
    """
    sizes = choices.sum(1)
    kappa = CONCENTRATIONS[:, None]
    ibp_probabilities = np.where(choices, sticks, 1 - sticks).clip(1e-300).prod(1)
    base = np.bincount(sizes, ibp_probabilities)
    seen = np.zeros(len(sticks) + 1)
    evidence = 0.0
    for count in counts:  # the Pólya urn
        evidence += np.log((seen[count] + kappa * base[count]) / (seen.sum() + kappa))
        seen[count] += 1
    by_size = (softmax(evidence) * (seen + kappa * base) / (seen.sum() + kappa)).sum(0)
    return ibp_probabilities * (by_size / base)[sizes]


def _given_parts(
    placed: list[np.ndarray], test: np.ndarray, likelihood: Any, apart: bool
) -> np.ndarray:
    """Each test image's log probability given a set of features, averaged over their positions.

    Args:
        placed: for each feature, (positions, pixels) of its image in every position.
        test: (images, height, width), boolean.
        likelihood: the ``NoisyOr``, with a fixed leak and efficacy.
        apart: whether each overlap at a pixel multiplies the positions' weight by the leak.
    """
    x = test.reshape(len(test), -1)
    covers = np.zeros((1, test[0].size), np.int8)
    for positions in placed:
        covers = (covers[:, None] + positions).reshape(-1, x.shape[1])
    off = (1 - likelihood.leak) * (1 - likelihood.efficacy) ** np.arange(len(placed) + 1)
    log_likelihoods = np.log1p(-off)[covers] @ x.T + np.log(off)[covers] @ ~x.T
    log_weights = apart * np.log(likelihood.leak) * (covers - 1).clip(0).sum(1)
    return logsumexp(log_likelihoods + log_weights[:, None], 0) - logsumexp(log_weights)
