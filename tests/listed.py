"""Tiny models with lists of occurrences, and their exact posteriors. No code is the library's."""

import itertools
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
from scipy import stats
from scipy.special import logsumexp

import ibpzoo as ibp
from tests import enumeration as exact

ALPHA, CLIP = 1.3, ibp.Translations(edges="clip")


def clipped(item, frame, *poses):
    """(transforms, pixels, feature pixels): each pose, with its centre on each pixel in turn."""

    def placed(image, centre):
        canvas = np.zeros(np.add(item, frame))
        canvas[tuple(slice(c, c + n) for c, n in zip(centre, frame, strict=True))] = image
        return canvas[tuple(slice(n // 2, n // 2 + m) for n, m in zip(frame, item, strict=True))]

    basis = np.eye(np.prod(frame)).reshape(-1, *frame)
    return np.array(
        [
            np.stack([placed(pose(image), centre).ravel() for image in basis], 1)
            for pose in poses or [lambda a: a]
            for centre in np.ndindex(*item)
        ]
    )


class Repeats(NamedTuple):
    model: object
    X: np.ndarray
    likelihood: object
    matrices: np.ndarray
    poses: int = 1

    def posterior(self):
        """The probability of each occurrence, of each number of them, and the mean activation."""
        shape = len(self.X), self.model.max_features, len(self.matrices)
        every = np.array(list(itertools.product([0, 1], repeat=np.prod(shape)))).reshape(-1, *shape)
        if spacing := self.model.spacing:
            centres = np.array([*np.ndindex(self.X.shape[1:])] * self.poses)
            is_close = np.linalg.norm(centres - centres[:, None], axis=-1) < spacing
            counts = every.sum(2)
            every = every[((counts @ is_close) * counts <= 1).all((1, 2))]
        design = np.einsum("cnkt,tpf->cnpkf", every, self.matrices)
        flat = self.X.reshape(-1, 1)  # so that all the pixels share one offset
        evidence, activation = self.likelihood(flat, design.reshape(len(every), flat.size, -1))

        # The sticks and the rate are summed over Sobol's points.
        u = stats.qmc.Sobol(shape[1] + 1, seed=0).random_base2(16)
        rate = -np.log(u[:, :1]) / self.matrices.shape[-1]
        odds = rate * np.cumprod(u[:, 1:] ** (1 / ALPHA), 1) / self.poses
        counts, which = np.unique(every.sum((1, 3)), axis=0, return_inverse=True)
        prior = logsumexp(counts @ np.log(odds).T - shape[0] * shape[2] * np.log1p(odds).sum(1), 1)
        weights = np.exp(evidence + prior[which.ravel()])
        weights /= weights.sum()
        totals = np.bincount(every.sum((1, 2, 3)), weights)
        return np.tensordot(weights, every, 1), totals, (weights @ activation).reshape(self.X.shape)


def repeating(likelihood, transforms, shape, size, spacing=None):
    return ibp.TransformedIBP(
        likelihood, transforms, shape, repeats=True, spacing=spacing, alpha=ALPHA, max_features=size
    )


OR = ibp.NoisyOr(0.7, 0.1, 0.5, ink=1), exact.noisy_or(0.7, 0.1, 0.5)
NORMAL = ibp.LinearGaussian(0.5, 1.2, dist.Normal(0.3, 0.4)), exact.gaussian(0.5, 1.2, 0.3, 0.4)
COUNTS = ibp.Poisson(0.7, dist.Gamma(6.0, 3.0)), exact.poisson(0.7, 6, 3)
T = (
    ibp.CustomLikelihood(lambda total: dist.StudentT(3.0, total, 1.0), [-1, 2], 0.6),
    exact.few_values(lambda x, total: stats.t.logpdf(x, 3, total), [-1, 2], 0.6),
)

CASES = {
    "image": Repeats(
        repeating(OR[0], CLIP, (2, 2), 2),
        np.array([[[1.0, 1, 1], [1, 1, 0]]]),
        OR[1],
        clipped((2, 3), (2, 2)),
    ),
    "signal in blocks": Repeats(
        repeating(NORMAL[0], CLIP, 2, 1),
        np.array([[0.2, 1.6, 2.7, 1.5, 0.1, np.nan, 1.9, 1.2, 0.3, 0.4, 1.5]]),
        NORMAL[1],
        clipped((11,), (2,)),
    ),
    "two rows": Repeats(
        repeating(NORMAL[0], CLIP, 2, 2),
        np.array([[1.6, 2.7, 1.5], [0.1, 1.9, 1.2]]),
        NORMAL[1],
        clipped((3,), (2,)),
    ),
    "spaced image": Repeats(
        repeating(OR[0], CLIP, (2, 3), 2, spacing=2),
        np.array([[[1.0, 1, 1], [1, 1, 0]]]),
        OR[1],
        clipped((2, 3), (2, 3)),
    ),
    "flipped": Repeats(
        repeating(T[0], CLIP * ibp.Flips(), 3, 1),
        np.array([[2.1, 0.8, 2.2], [-0.9, 1.7, 0.1]]),
        T[1],
        clipped((3,), (3,), lambda a: a, np.flip),
        poses=2,
    ),
    "counts": Repeats(
        repeating(COUNTS[0], CLIP, 2, 1),
        np.array([[2.0, 6, 11, 3, 0]]),
        COUNTS[1],
        clipped((5,), (2,)),
    ),
}


def assert_exact(case, occurs, features, offset):
    """From draws over (chain, draw)."""
    chances, totals, activation = case.posterior()
    exact.assert_mean(occurs, chances)
    exact.assert_mean(occurs.sum((2, 3, 4))[..., None] == np.arange(len(totals)), totals)
    flat = features.reshape(*features.shape[:3], -1)
    made = np.einsum("cdnkt,tpf,cdkf->cdnp", occurs, case.matrices, flat, optimize=True)
    made += np.reshape(offset, (*np.shape(offset), 1, 1))
    exact.assert_mean(made, activation.reshape(len(case.X), -1))
    # Occurrences of one feature that overlap must be a good part of what was checked.
    least = 0.02 if case.model.spacing else 0.1
    assert (np.einsum("cdnkt,tp->cdnkp", occurs, case.matrices.sum(-1)) > 1).any(
        (2, 3, 4)
    ).mean() > least
