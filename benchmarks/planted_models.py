"""Planted data for each built-in unsupervised model, with the model that made it."""

import numpy as np

import ibpzoo as ibp
from benchmarks import planted, recordings, sprites
from benchmarks.planted_counts import planted_counts
from benchmarks.planted_traits import planted_traits
from benchmarks.tables import planted_table


def linear(rng, rows=300, columns=30, amplitudes=None):
    """Four standard normal features, each in 30% of the rows, under noise 0.4."""
    degrees = rng.normal(size=(rows, 4))
    loads = {None: 1, "positive": np.abs(degrees), "signed": degrees}[amplitudes]
    features = rng.normal(size=(4, columns))
    X = (rng.random((rows, 4)) < 0.3) * loads @ features + rng.normal(0, 0.4, (rows, columns))
    return planted.Planted(X, features, False, False)


def repeated(rng, binary, images=100, side=26):
    """Three 5 x 5 parts, each of which occurs a Poisson number of times in an image."""
    shapes = np.array([planted._shape(rng, 5, (10, 16)) for _ in range(3)], float)
    parts = shapes if binary else rng.normal(size=shapes.shape)
    X = np.zeros((images, side, side))
    for image in X:
        for part in np.repeat(parts, rng.poisson(1.0, 3), 0):
            top, left = rng.integers(side - 4, size=2)
            image[top : top + 5, left : left + 5] += part
    X = (X > 0) ^ (rng.random(X.shape) < 0.01) if binary else X + rng.normal(0, 0.3, X.shape)
    return planted.Planted(1.0 * X, parts, binary, True)


def _data(X, count):
    """Data whose features are only counted, as they are in other units than the fit's."""
    return planted.Planted(X, np.zeros((count, 0)), False, False)


GAUSSIAN = ibp.LinearGaussian()

TASKS = {
    "gaussian": (linear, ibp.IBP(GAUSSIAN)),
    "blocks": (planted.TASKS["blocks-100"], ibp.IBP(GAUSSIAN)),
    "positive": (
        lambda rng: linear(rng, amplitudes="positive"),
        ibp.IBP(GAUSSIAN, amplitudes="positive"),
    ),
    "signed": (
        lambda rng: linear(rng, amplitudes="signed"),
        ibp.IBP(GAUSSIAN, amplitudes="signed"),
    ),
    "noisy-or": (planted.binary, ibp.IBP(ibp.NoisyOr())),
    "poisson": (planted.counts, ibp.IBP(ibp.Poisson())),
    "counts": (
        lambda rng: _data(planted_counts(rng, 200, [0.8, 0.5, 0.4, 0.3]).X, 4),
        ibp.IBP(ibp.Counts()),
    ),
    "mixed": (lambda rng: _data(planted_table(rng, amplitudes=None)[0], 4), ibp.IBP(ibp.Mixed())),
    "mixed-signed": (
        lambda rng: _data(planted_table(rng)[0], 4),
        ibp.IBP(ibp.Mixed(), amplitudes="signed"),
    ),
    "questionnaire": (
        lambda rng: _data(planted_traits(rng).table, 4),
        ibp.IBP(ibp.Mixed(), amplitudes="signed"),
    ),
    "scenes": (planted.scenes, ibp.TransformedIBP(ibp.NoisyOr())),
    "moving-gaussian": (planted.sprites, ibp.TransformedIBP(GAUSSIAN)),
    "moving-poisson": (planted.photons, ibp.TransformedIBP(ibp.Poisson())),
    "pulses": (planted.pulses, ibp.TransformedIBP(GAUSSIAN)),
    "repeats-binary": (
        lambda rng: repeated(rng, True),
        ibp.TransformedIBP(ibp.NoisyOr(), repeats=True),
    ),
    "repeats-gaussian": (
        lambda rng: repeated(rng, False),
        ibp.TransformedIBP(GAUSSIAN, repeats=True),
    ),
    "recording": (lambda rng: _data(recordings.raw(rng).X[0], 3), ibp.TransformedIBP(repeats=True)),
    "opaque": (lambda rng: _data(sprites.planted(rng).X, 4), ibp.TransformedIBP(ibp.Opaque())),
}
"""For each task, what makes its ``Planted`` data from a generator, and the model that suits it."""

NOISE = {
    "normal": lambda rng: rng.normal(size=(200, 20)),
    "uniform": lambda rng: rng.random((300, 12)),
    "skewed": lambda rng: rng.lognormal(size=(300, 12)),
    "coins": lambda rng: 1.0 * (rng.random((300, 30)) < 0.3),
    "poisson": lambda rng: rng.poisson(5, (300, 30)),
    "ratings": lambda rng: rng.integers(1, 6, (300, 20)),
    "images": lambda rng: rng.normal(size=(100, 12, 12)),
    "signal": lambda rng: rng.normal(size=20_000),
}
"""Data that has no features."""


def is_same_kind(chosen, true):
    """Whether two models agree but for a frame and its edges, and moving parts' amplitudes."""
    same = (type(chosen), chosen.likelihood, bool(chosen.repeats)) == (
        type(true),
        true.likelihood,
        bool(true.repeats),
    )
    return same and (isinstance(true, ibp.TransformedIBP) or chosen.amplitudes == true.amplitudes)
