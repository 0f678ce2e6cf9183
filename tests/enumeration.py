"""The exact posterior of a tiny model, by brute force. It shares no code with the library."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import comb, digamma, gammaincinv, logsumexp
from scipy.stats import qmc


class Exact(NamedTuple):
    z: np.ndarray
    """The probability of each Z, numbered by ``number``."""
    alpha: float
    activation: np.ndarray
    """The posterior mean of the offset plus the placed features."""
    transforms: np.ndarray
    """(rows, columns, transforms): the probability of having the feature in that way."""
    types: np.ndarray
    """(columns, types)"""


def number(Z):
    """Each (rows, columns) matrix's bits as one integer."""
    bits = Z.reshape(*Z.shape[:-2], -1).astype(int)
    return bits @ 2 ** np.arange(bits.shape[-1])


def shift_matrices(length, feature=None):
    """(transforms, pixels, feature pixels): every shift of a signal, round the edges or inside."""
    if feature is None:
        return np.stack([np.roll(np.eye(length), r, 0) for r in range(length)])
    return np.stack([np.eye(length, feature, -r) for r in range(length - feature + 1)])


def column_probability(counts, n, alpha):
    """P(Z | α) from its column sums: expand each (1 - π)^(n - m), and use E v^a = α/(α + a)."""
    result = 0
    for extra in itertools.product(*(range(n - m + 1) for m in counts)):
        weight = np.prod(comb(n - np.array(counts), extra)) * (-1) ** sum(extra)
        powers = np.cumsum(np.add(counts, extra)[::-1])
        result += weight * np.prod(alpha[:, None] / (alpha[:, None] + powers), 1)
    return result


def posterior(X, size, matrices, alpha, likelihood, priors=None, factor=None, identity=None):
    """``alpha`` is a number or a SciPy distribution. ``likelihood`` is one of those below.

    ``hyperpriors`` is (types, transforms): the probability of a type, times that of r given it.
    ``factor`` gives a further weight for each of many Z. ``identity`` marks the transformations of
    which each column in use must have one. The chance of that is found by counting, not by formula.
    """
    n, transforms = len(X), len(matrices)
    priors = np.full((1, transforms), 1 / transforms) if priors is None else priors
    # 0 is absent, and 1 + r is present under transformation r.
    choices = np.array(list(itertools.product(range(transforms + 1), repeat=n * size)))
    choices = choices.reshape(-1, n, size)
    blocks = np.concatenate([0 * matrices[:1], matrices])[choices]
    design = blocks.transpose(0, 1, 3, 2, 4).reshape(len(choices), X.size, -1)
    log_evidence, activation = likelihood(X, design)

    grid = np.array([alpha]) if np.isscalar(alpha) else alpha.ppf((np.arange(2000) + 0.5) / 2000)
    Z = choices > 0
    kinds, kind = np.unique(Z.sum(1), axis=0, return_inverse=True)
    by_alpha = np.stack([column_probability(counts, n, grid) for counts in kinds])
    prior, mean_alpha = by_alpha.mean(1), by_alpha @ grid / by_alpha.sum(1)
    given_type = np.vstack([np.ones(len(priors)), priors.T / priors.sum(1)])
    by_type = given_type[choices].prod(1) * priors.sum(1)
    if identity is not None:
        allowed = np.r_[False, identity][choices].any(1) | ~Z.any(1)
        by_type *= allowed[..., None]
        for m in range(1, n + 1):
            poses = np.array(list(itertools.product(range(transforms), repeat=m)))
            chance = given_type[1 + poses[np.array(identity)[poses].any(1)]].prod(1).sum(0)
            by_type[Z.sum(1) == m] /= chance
    weights = np.exp(log_evidence) * prior[kind] * by_type.sum(-1).prod(-1)
    weights *= 1 if factor is None else factor(Z)
    weights /= weights.sum()
    return Exact(
        np.bincount(number(Z), weights),
        weights @ mean_alpha[kind],
        (weights @ activation).reshape(X.shape),
        np.tensordot(weights, choices[..., None] == np.arange(1, transforms + 1), 1),
        np.tensordot(weights, by_type / by_type.sum(-1, keepdims=True).clip(1e-300), 1),
    )


def noisy_or(efficacy, leak, density):
    def log_density(x, covers):
        off = (1 - leak) * (1 - efficacy) ** covers
        return np.log(np.where(x == 1, 1 - off, off))

    return few_values(log_density, [1], density)


def gaussian(noise, feature_scale, offset_mean=0.0, offset_scale=0.0):
    def evidence(X, design):
        seen = ~np.isnan(X.ravel())
        x = X.ravel()[seen] - offset_mean
        same_pixel = np.tile(np.eye(X.shape[1]), (len(X), len(X)))
        signal = feature_scale**2 * design @ design.swapaxes(1, 2) + offset_scale**2 * same_pixel
        covariance = signal[:, seen][:, :, seen] + noise**2 * np.eye(len(x))
        solved = np.linalg.solve(covariance, x[None, :, None])
        total = -(solved[..., 0] @ x + np.linalg.slogdet(covariance)[1]) / 2
        return total, offset_mean + (signal[:, :, seen] @ solved)[..., 0]

    return evidence


def poisson(feature_scale, shape, rate):
    """The base rates are integrated out in closed form, and the features by Sobol's points."""

    def evidence(X, design):
        seen, x, own = ~np.isnan(X), np.nan_to_num(X), feature_scale**-2
        u = qmc.Sobol(design.shape[-1], seed=0).random_base2(15)
        features, counts = np.log(gammaincinv(own, u) / own), shape + x.sum(0)
        totals, means = [], []
        for matrix in design:
            sums = (features @ matrix.T).reshape(-1, *X.shape)
            exposure = np.log(rate + (seen * np.exp(sums)).sum(1))
            joint = (x * sums).sum((1, 2)) - exposure @ counts
            totals.append(logsumexp(joint))
            activation = sums + (digamma(counts) - exposure)[:, None]
            means.append(np.exp(joint - totals[-1]) @ activation.reshape(len(u), -1))
        return np.array(totals), np.array(means)

    return evidence


def few_values(log_density, values, density):
    def evidence(X, design):
        x, seen = X.ravel()[:, None], ~np.isnan(X.ravel())
        features = np.array(list(itertools.product([0, *values], repeat=design.shape[-1])))
        sums = design @ features.T
        joint = log_density(x, sums)[:, seen].sum(1)
        joint += np.log(np.where(features, density / len(values), 1 - density)).sum(1)
        total = logsumexp(joint, axis=1)
        return total, np.einsum("cpf,cf->cp", sums, np.exp(joint - total[:, None]))

    return evidence


def every_z(rows, size):
    """In the order of ``number``."""
    bits = np.arange(2 ** (rows * size))[:, None] >> np.arange(rows * size) & 1
    return bits.reshape(-1, rows, size)


def assert_mean(draws, expected):
    """Within 4.5 standard errors, judged by the independent chains, and those errors small."""
    means = draws.mean(1, dtype=float)
    error = means.std(0, ddof=1) / np.sqrt(len(means))
    assert error.max() < 0.01
    np.testing.assert_array_less(np.abs(means.mean(0) - expected), 4.5 * error + 1e-4)
