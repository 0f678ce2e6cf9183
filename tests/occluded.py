"""Tiny models of opaque features, and their exact posteriors. No code is the library's."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import logsumexp

import ibpzoo as ibp
from tests import enumeration as exact
from tests.listed import ALPHA, CLIP, clipped

NOISE, MOST = 0.55, 6


class Case(NamedTuple):
    """One image."""

    model: object
    X: np.ndarray
    matrices: np.ndarray

    def explanations(self):
        """Each list of (feature, place), from front to back, and its log prior."""
        size, places = self.model.max_features, len(self.matrices)
        u = stats.qmc.Sobol(size + 1, seed=0).random_base2(14)
        sticks = np.cumprod(u[:, 1:] ** (1 / ALPHA), 1)
        odds, none = sticks / (1 - sticks) / places, np.log1p(-sticks).sum(1)
        if self.model.repeats:
            odds = (
                -np.log(u[:, :1]) / self.matrices.shape[-1] * sticks / self.model.transforms.n_poses
            )
            none = -places * np.log1p(odds).sum(1)
        every, priors = [*itertools.product(range(size), range(places))], {}
        for n in range(min(MOST, len(every) if self.model.repeats else size) + 1):
            for own in itertools.permutations(every, n):
                counts = tuple(sum(k == j for k, _ in own) for j in range(size))
                if counts not in priors:
                    priors[counts] = logsumexp(np.log(odds) @ counts + none) - math.lgamma(n + 1)
                gaps = np.diff(sorted(place for _, place in own))  # such cases are one line high
                is_spaced = (gaps >= (self.model.spacing or 0)).all()
                if is_spaced and (self.model.repeats or max(counts) <= 1):
                    yield own, priors[counts]

    def posterior(self):
        """The probabilities of each mask's pixels, of each occurrence, and of what shows where."""
        size, (places, pixels, area) = self.model.max_features, self.matrices.shape
        masks = np.array([*itertools.product([False, True], repeat=size * area)])
        x = self.X.reshape(pixels, -1)
        centre = np.nanmean(x, 0) * self.model.likelihood.background
        scale, x = 3 * np.sqrt(np.nanmean((x - centre) ** 2)), x - centre
        seen, x, totals = ~np.isnan(x), np.nan_to_num(x), [0, 0, 0, 0]
        for own, prior in self.explanations():
            shows, there = np.zeros((len(masks), pixels, size * area)), np.zeros((size, places))
            for k, place in own[::-1]:
                there[k, place] = 1
                reads = np.kron(np.eye(size)[k], self.matrices[place]) * masks[:, None]
                shows = np.where(reads.any(-1, keepdims=True), reads, shows)
            bare = ~shows.any(-1, keepdims=True) * np.eye(pixels) * self.model.likelihood.background
            design = np.concatenate([shows, bare], -1)
            # Each value of a look, or of the background, is normal, and shows in its own pixels.
            n, sums = design.mT @ seen, design.mT @ x / NOISE**2
            precision = n / NOISE**2 + scale**-2
            weights = np.exp(
                prior + (sums**2 / precision - np.log(precision * scale**2)).sum((1, 2)) / 2
            )
            each = (
                weights.sum(),
                weights @ masks,
                weights.sum() * there,
                np.tensordot(weights, shows, 1),
            )
            totals = [a + b for a, b in zip(totals, each, strict=True)]
        return [own / totals[0] for own in totals[1:]]


def case(X, transforms, frame, size, *poses, repeats=False, background=True):
    likelihood, X = ibp.Opaque(NOISE, background), np.array(X, float)
    model = ibp.TransformedIBP(
        likelihood, transforms, frame, repeats=repeats, alpha=ALPHA, max_features=size
    )
    return Case(model, X[None], clipped(X.shape[:2], frame, *poses))


def entering(X, frame, size):
    """A line whose objects keep a spacing of 2, and whose centres may lie one pixel beyond it."""
    inner = case(X, CLIP, frame, size, repeats=True, background=False)
    matrices = clipped((1, len(X[0]) + 2), frame)[:, 1:-1]
    return Case(inner.model.replace(spacing=2, overhang=(0, 1)), inner.X, matrices)


CASES = {
    "image": case([[1.4, 1.2, -0.9], [1.3, 0.1, -1.1]], CLIP, (2, 2), 2, background=False),
    "repeats": case(
        [[1.3, -0.8, -0.7, 1.1, -0.9]], CLIP, (1, 3), 1, repeats=True, background=False
    ),
    "colour": case([[[1.0, 0.2], [0.9, np.nan], [-0.5, 0.8]]], CLIP, (1, 2), 2, repeats=True),
    "flipped": case(
        [[1.2, -0.6, 1.1]],
        CLIP * ibp.Flips(),
        (1, 3),
        1,
        lambda a: a,
        np.fliplr,
        repeats=True,
        background=False,
    ),
    "entering, with a spacing": entering([[1.3, -0.1, -0.9, 1.2]], (1, 3), 1),
    "more features than a step offers": case([[1.2, -0.9]], CLIP, (1, 1), 5, background=False),
}


def assert_exact(case, draws):
    """From sites over (chain, draw)."""
    true_masks, true_places, true_shows = case.posterior()
    masks = draws["masks"].reshape(*draws["masks"].shape[:3], -1)
    if case.model.repeats:
        there, depths = draws["occurs"][:, :, 0], draws["depth"][:, :, 0]
    else:
        Z, R, depths = (draws[name][:, :, 0, :, None] for name in ("Z", "R", "depth"))
        there = Z * (np.arange(len(case.matrices)) == R)
    covers = (
        np.einsum("cdkt,tpf,cdkf->cdpkft", there, case.matrices.astype("i1"), masks.astype("i1"))
        > 0
    )
    nearest = (
        np.where(covers, np.float32(depths[:, :, None, :, None]), np.inf)
        .min(-1)
        .reshape(*covers.shape[:3], -1)
    )
    exact.assert_mean(masks.reshape(*masks.shape[:2], -1), true_masks)
    exact.assert_mean(there, true_places)
    exact.assert_mean((nearest == nearest.min(-1, keepdims=True)) & (nearest < np.inf), true_shows)
