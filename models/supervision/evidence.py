"""Roughly what X says of a code for groups of rows, under each supervised model, for the search."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr

from ibpzoo.models.supervision.shortest import Evidence

WORK = 2**21
"""A probit regression takes as many leading features as keep rows × features² within this."""

NEWTON_STEPS = 5
"""How many steps of Newton's method find a probit regression's mode."""


def probit_evidence(features: np.ndarray, groups: np.ndarray, scales: Sequence[float]) -> Evidence:
    """The evidence of the probit model, by Laplace's method.

    Args:
        features: (rows, features), with the columns of largest variance first.
        groups: each row's group, from 0.
        scales: the standard deviations that the coefficients' prior may have. The one that best
            tells each group from the rest is taken.
    """
    design = np.c_[features[:, : math.isqrt(WORK // len(features))], np.ones(len(features))]

    @functools.cache
    def of_bit(sides: bytes, scale: float) -> float:
        z = np.frombuffer(sides, bool)[groups]
        signed = np.where(z[:, None], design, -design)
        prior = np.r_[np.full(design.shape[1] - 1, scale**-2), 1]
        mode = np.zeros(len(prior))
        for _ in range(NEWTON_STEPS):
            margins = signed @ mode
            slopes = np.exp(-(margins**2) / 2 - log_ndtr(margins)) / math.sqrt(math.tau)
            curvature = (signed.T * slopes * (slopes + margins)) @ signed + np.diag(prior)
            mode += np.linalg.solve(curvature, slopes @ signed - prior * mode)
        occam = np.log(prior).sum() - prior @ mode**2 - np.linalg.slogdet(curvature)[1]
        share = np.clip(z.mean(), 1e-6, 1 - 1e-6)
        # The search itself counts what the bit would cost with no features.
        blind = np.log(np.where(z, share, 1 - share)).sum() - np.log(len(z)) / 2
        return log_ndtr(signed @ mode).sum() + occam / 2 - blind

    def of_table(table: np.ndarray, scale: float) -> float:
        return sum(of_bit(bit.tobytes(), scale) for bit in table.T)

    scale = max(scales, key=functools.partial(of_table, np.eye(groups.max() + 1, dtype=bool)))
    return functools.partial(of_table, scale=scale)


def gaussian_evidence(
    x: np.ndarray, groups: np.ndarray, by_column: bool, has_offset: bool
) -> Evidence:
    """The evidence of the linear-Gaussian model, with scales that suit the groups.

    Args:
        x: (rows, pixels), the standardised data.
        groups: each row's group, from 0.
        by_column: whether each column has a noise of its own.
        has_offset: whether the model has an offset, which takes the mean.
    """
    members = np.equal.outer(np.arange(groups.max() + 1), groups)
    sizes = members.sum(1)
    x = x - has_offset * x.mean(0)
    means = members @ x / sizes[:, None]
    noise = (x - means[groups]).var(0) + 1e-6
    means /= np.sqrt(noise if by_column else noise.mean())
    # In units of the noise, the variance of the features that would give these means.
    signal = max((means**2).mean() - (1 / sizes).mean(), 1 / len(x))
    products = (sizes[:, None] * means) @ (sizes[:, None] * means).T

    def of_table(table: np.ndarray) -> float:
        z = table - has_offset * (sizes @ table) / sizes.sum()
        precision = z.T * sizes @ z + np.eye(z.shape[1]) / signal
        explained = np.trace(np.linalg.solve(precision, z.T @ products @ z))
        return (explained - x.shape[1] * np.linalg.slogdet(signal * precision)[1]) / 2

    return of_table
