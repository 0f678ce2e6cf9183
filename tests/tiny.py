"""Tiny models with poses, each beside the same transformations written out with plain NumPy."""

import dataclasses
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist

import ibpzoo as ibp
from tests import enumeration as exact
from tests import program_cache


class Tiny(NamedTuple):
    model: object
    X: np.ndarray
    likelihood: object
    matrices: np.ndarray
    """(transforms, pixels, feature pixels)"""
    priors: np.ndarray
    """(types, transforms): the probability of a type, times that of r given the type."""
    identity: list | None = None
    """For an anchored model, whether each transformation leaves the feature in its own pose."""

    def posterior(self, **more):
        flat, given = self.X.reshape(len(self.X), -1), (self.likelihood, self.priors)
        return exact.posterior(flat, 2, self.matrices, 1.3, *given, identity=self.identity, **more)


def matrices(shape, *functions):
    basis = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.stack([np.stack([f(image).ravel() for image in basis], 1) for f in functions])


def at(start):
    return lambda a: np.pad(a, (start, 2 - start))


def doubled(a):
    return np.repeat(a, 2)


NOISY_OR, EXACT_OR = ibp.NoisyOr(0.85, 0.1, 0.4), exact.noisy_or(0.85, 0.1, 0.4)
GAUSSIAN = ibp.LinearGaussian(0.6, 1.2, offset=dist.Normal(0.3, 0.8))
EXACT_GAUSSIAN = exact.gaussian(0.6, 1.2, 0.3, 0.8)
COMMON = {"alpha": 1.3, "max_features": 2}

CASES = {
    "rotated noisy-or": Tiny(
        ibp.TransformedIBP(NOISY_OR, ibp.Rotations([0, 90, 180]), **COMMON),
        np.array([[[1.0, 1], [0, 0]], [[1, 0], [1, 0]], [[0, 0], [0, 1]]]),
        EXACT_OR,
        matrices((2, 2), *(lambda a, i=i: np.rot90(a, i) for i in range(3))),
        np.full((1, 3), 1 / 3),
    ),
    "scaled gaussian that moves, with a gap": Tiny(
        ibp.TransformedIBP(
            GAUSSIAN, ibp.Translations() * ibp.Scalings([1, 2]), 2, anchored=False, **COMMON
        ),
        np.array([[1.9, 1.6, -0.8, -0.3], [0.4, 2.1, -1.2, np.nan], [0.1, 0.3, 1.6, 0.5]]),
        EXACT_GAUSSIAN,
        matrices((2,), at(0), at(1), at(2), doubled),
        np.array([[1 / 6, 1 / 6, 1 / 6, 1 / 2]]),
    ),
    "three types of noisy-or": Tiny(
        ibp.TypedTransformedIBP(
            NOISY_OR,
            {"slides": ibp.Translations(), "grows": ibp.Scalings([1, 2]), "mirrors": ibp.Flips()},
            [0.2, 0.3, 0.5],
            2,
            anchored=False,
            **COMMON,
        ),
        np.array([[1.0, 1, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]]),
        EXACT_OR,
        matrices((2,), at(0), at(1), at(2), doubled, lambda a: at(1)(a[::-1])),
        np.array([[2, 2, 2, 0, 0], [0, 3, 0, 3, 0], [0, 3, 0, 0, 3]]) / 6 * [[0.2], [0.3], [0.5]],
    ),
}


def anchored(name, identity):
    case = CASES[name]
    return case._replace(model=dataclasses.replace(case.model, anchored=True), identity=identity)


ANCHORED = {
    "anchored rotations": anchored("rotated noisy-or", [True, False, False]),
    "anchored types": anchored("three types of noisy-or", [True] * 3 + [False] * 2),
}


def fit(case, draws):
    """Every test uses these chains, so each case is compiled once.

    They are vectorized, as on a GPU, which for so tiny a problem is several times faster.
    """
    with program_cache.as_on_a_gpu():
        return ibp.fit(case.model, case.X, warmup=0, draws=draws, chains=64, seed=0)
