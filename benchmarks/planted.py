"""Data with planted features, made without the library, and the test of having found them."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.optimize import linear_sum_assignment


class Planted(NamedTuple):
    X: np.ndarray
    features: np.ndarray
    binary: bool
    moves: bool
    frame: tuple | None = None
    poses: str | None = None
    """ "both" if all features turn and grow, or "typed" if one turns and the other grows."""
    counts: bool = False


def blocks(rng, n, noise=0.5):
    """Four 3 x 3 blocks in 6 x 6, each in half the rows."""
    features = np.kron(np.eye(4).reshape(4, 2, 2), np.ones((3, 3)))
    X = np.tensordot(rng.random((n, 4)) < 0.5, features, 1) + noise * rng.normal(size=(n, 6, 6))
    return Planted(X, features, False, False)


def gaussian(rng, n=10_000, k=20, d=100):
    """Standard normal features, each in 5% to 40% of the rows, under noise 1."""
    features = rng.normal(size=(k, d))
    z = rng.random((n, k)) < rng.uniform(0.05, 0.4, k)
    return Planted(z @ features + rng.normal(size=(n, d)), features, False, False)


def binary(rng, n=1000, k=10, d=100):
    """Features that each cover a fifth of the columns, through a noisy-OR."""
    features = (rng.random((k, d)) < 0.2).astype(float)
    z = rng.random((n, k)) < rng.uniform(0.1, 0.4, k)
    X = rng.random((n, d)) > 0.97 * 0.1 ** (z @ features)
    return Planted(X.astype(float), features, True, False)


def topics(rng, n=100_000, k=30, d=10_000, ones=0.005):
    """A sparse matrix with about this share of ones, of which a tenth have no cause."""
    z = scipy.sparse.csr_array(rng.random((n, k)) < rng.uniform(0.03, 0.09, k), dtype="f4")
    features = rng.random((k, d)) < ones / (0.06 * k)
    X = z @ scipy.sparse.csr_array(features, dtype="f4")
    X.data = np.float32(rng.random(X.nnz) > 0.1**X.data)
    stray = rng.integers((n, d), size=(round(n * d * ones / 10), 2)).T
    X += scipy.sparse.csr_array((np.ones(stray.shape[1], "f4"), tuple(stray)), X.shape)
    return Planted(X.minimum(1), features * 1.0, True, False)


def counts(rng, n=500, k=6, d=60):
    """Poisson counts. Features multiply a quarter of the columns' rates by 2 to 6."""
    features = (rng.random((k, d)) < 0.25) * np.log(rng.uniform(2, 6, (k, d)))
    z = rng.random((n, k)) < rng.uniform(0.1, 0.4, k)
    X = rng.poisson(rng.lognormal(0.7, 0.7, d) * np.exp(z @ features))
    return Planted(X, features, False, False, counts=True)


def photons(rng, n=200, k=3, size=12):
    """Poisson images with rate 3, where connected 5 x 5 shapes that move are 4 times as bright."""
    features = []
    while len(features) < k:
        shape = _shape(rng, 5, (10, 16))
        features += [shape * np.log(4)] * int(shape.any(0).all() and shape.any(1).all())
    rates = np.full((n, size, size), 3.0)
    for row, feature in np.argwhere(rng.random((n, k)) < 0.4):
        i, j = rng.integers(0, size - 4, 2)
        rates[row, i : i + 5, j : j + 5] *= np.exp(features[feature])
    return Planted(rng.poisson(rates), np.array(features), False, True, (5, 5), counts=True)


def shapes(rng, n=300, k=8, size=32, flips=0.02):
    """Connected 7 x 7 shapes, each in about a third of the images, anywhere inside them."""
    features = np.stack([_shape(rng) for _ in range(k)])
    X = np.zeros((n, size, size), bool)
    for row, feature in np.argwhere(rng.random((n, k)) < rng.uniform(0.2, 0.45, k)):
        i, j = rng.integers(0, size - 6, 2)
        X[row, i : i + 7, j : j + 7] |= features[feature]
    return Planted((X ^ (rng.random(X.shape) < flips)).astype(float), features * 1.0, True, True)


def posed(rng, n=200, size=32, flips=0.02, typed=False, grey=False):
    """Connected 5 x 5 shapes that move, turn by quarter turns and take two sizes.

    They are 0/1 with some pixels flipped, or if ``grey`` they add up under Gaussian noise 0.3.
    """
    features = []
    while len(features) < (2 if typed else 4):
        shape = _shape(rng, 5, (10, 16))
        turns = [np.rot90(shape, i) for i in range(4)]
        fills = shape.any(0).all() and shape.any(1).all()
        if fills and not any((turn == other).all() for turn in turns for other in features):
            features += [shape] * (not (turns[2] == shape).all())
    X = np.zeros((n, size, size))
    for row, k in np.argwhere(rng.random((n, len(features))) < 0.4):
        turns, factor = rng.integers(4), rng.integers(1, 3)
        if typed:
            turns, factor = (turns, 1) if k == 0 else (0, factor)
        shape = np.kron(np.rot90(features[k], turns), np.ones((factor, factor), bool))
        i, j = rng.integers(0, size - len(shape) + 1, 2)
        X[row, i : i + len(shape), j : j + len(shape)] += shape
    X = (
        X + 0.3 * rng.normal(size=X.shape)
        if grey
        else ((X > 0) ^ (rng.random(X.shape) < flips)) * 1.0
    )
    return Planted(
        X, np.array(features, float), not grey, True, (5, 5), "typed" if typed else "both"
    )


def frames(rng, n=200, k=5, size=101, side=12):
    """Colour frames: a fixed background, five blocky sprites that add to it, and noise 0.1."""
    features = np.kron(rng.uniform(-0.5, 0.5, (k, side // 2, side // 2, 3)), np.ones((1, 2, 2, 1)))
    X = rng.random((size, size, 3)) + 0.1 * rng.normal(size=(n, size, size, 3))
    for row, feature in np.argwhere(rng.random((n, k)) < 0.6):
        i, j = rng.integers(0, size - side + 1, 2)
        X[row, i : i + side, j : j + side] += features[feature]
    return Planted(X.astype(np.float32), features, False, True, (side, side))


def _shape(rng, side=7, areas=(16, 28)):
    shape, at, area = np.zeros((side, side), bool), np.full(2, side // 2), rng.integers(*areas)
    while shape.sum() < area:
        shape[tuple(at)] = True
        at = np.clip(at + [(0, 1), (1, 0), (0, -1), (-1, 0)][rng.integers(4)], 0, side - 1)
    return shape


def scenes(rng):
    """The paper's 144 scenes, with twelve new random parts."""
    from ibpzoo.experiments.scenes import scenes

    X, pairs = scenes(rng)
    return Planted(X * 1.0, pairs * 1.0, True, True)


TASKS = {
    "blocks-100": lambda rng: blocks(rng, 100),
    "blocks-1000": lambda rng: blocks(rng, 1000),
    "gaussian": gaussian,
    "binary": binary,
    "counts": counts,
    "photons": photons,
    "scenes": scenes,
    "shapes": shapes,
    "posed": posed,
    "typed": lambda rng: posed(rng, typed=True),
}


def _with_gaps(rng, planted):
    return planted._replace(X=np.where(rng.random(planted.X.shape) < 0.2, np.nan, planted.X))


def _as_table(planted):
    X, features = (a.reshape(len(a), -1) for a in planted[:2])
    return planted._replace(X=X, features=features)


def sprites(rng, n=200, k=4, size=16, frame=(5, 5)):
    """Standard normal patches that add up, each in 40% of the images, under noise 0.5."""
    features = rng.normal(size=(k, 5, 5))
    X = 0.5 * rng.normal(size=(n, size, size))
    for row, feature in np.argwhere(rng.random((n, k)) < 0.4):
        i, j = rng.integers(0, size - 4, 2)
        X[row, i : i + 5, j : j + 5] += features[feature]
    return Planted(X, features, False, True, frame)


def pulses(rng, n=300, k=6, length=40):
    """Signals in which random pulses of length 10 add up, under noise 0.3."""
    features, X = rng.normal(size=(k, 10)), 0.3 * rng.normal(size=(n, length))
    for row, feature in np.argwhere(rng.random((n, k)) < 0.2):
        start = rng.integers(length - 9)
        X[row, start : start + 10] += features[feature]
    return Planted(X, features, False, True, (10,))


VARIANTS = {
    "pulses": pulses,
    "counts-gaps": lambda rng: _with_gaps(rng, counts(rng)),
    "frames": frames,
    "posed-unframed": lambda rng: posed(rng)._replace(frame=None),
    "posed-grey": lambda rng: posed(rng, grey=True),
    "frames-loose": lambda rng: frames(rng)._replace(frame=(16, 16)),
    "posed-loose": lambda rng: posed(rng)._replace(frame=(7, 7)),
    "typed-unframed": lambda rng: posed(rng, typed=True)._replace(frame=None),
    "blocks-table": lambda rng: _as_table(blocks(rng, 100)),
    "blocks-gaps": lambda rng: _with_gaps(rng, blocks(rng, 300)),
    "binary-gaps": lambda rng: _with_gaps(rng, binary(rng)),
    "scenes-gaps": lambda rng: _with_gaps(rng, scenes(rng)),
    "shapes-framed": lambda rng: shapes(rng)._replace(frame=(7, 7)),
    "sprites": lambda rng: sprites(rng, frame=None),
    "sprites-framed": sprites,
    "sprites-gaps": lambda rng: _with_gaps(rng, sprites(rng)),
}


def found(planted, features, usage, complements=False, types=None):
    """Whether every true feature is there, and no other that 2% of the rows use.

    A binary feature must be right in every pixel, up to a shift if features move. A real one
    must have a cosine of 0.9 with the truth, and the right sign unless ``complements`` is set.
    A feature that turns may be at any quarter turn, and must have the right one of ``types``.
    """
    features, usage = np.asarray(features, float), np.asarray(usage)
    if len(features) < len(planted.features):
        return False
    if planted.binary:
        features = (features > 0.5) * 1.0
    truth = planted.features
    if planted.moves:
        room, axes = planted.X.shape[1:], tuple(range(-planted.X.ndim + 1, 0))
        turned = [np.rot90(truth, i, (1, 2)) for i in range(4)] if planted.poses else [truth]
        a, b = (np.fft.rfftn(f, room, axes) for f in (np.stack(turned), features))
        inner = np.fft.irfftn(a[:, :, None] * b.conj(), room, axes).max((0, *axes))
    else:
        inner = truth.reshape(len(truth), -1) @ features.reshape(len(features), -1).T
    a, b = (np.linalg.norm(f.reshape(len(f), -1), axis=1) for f in (truth, features))
    cosine = (abs(inner) if complements else inner) / np.maximum(np.outer(a, b), 1e-9)
    true, own = linear_sum_assignment(cosine, maximize=True)
    right = cosine[true, own] > (0.9999 if planted.binary else 0.9)
    if planted.poses == "typed":
        right &= np.asarray(types)[own] == ["turns", "grows"]
    return bool(right.all() and (np.delete(usage, own) < 0.02).all())


class Classes(NamedTuple):
    """Training rows and queries, sorted by class. ``y`` is of both."""

    X: np.ndarray
    y: np.ndarray
    base: np.ndarray
    queries: np.ndarray
    query_base: np.ndarray


def classes(rng, count=4, rows=15):
    """Classes that differ in 6 of 16 columns, and 13 noisy base bits that see only two groups."""
    y = np.repeat(np.arange(count), rows)
    centres = np.pad(6 * np.linalg.qr(rng.normal(size=(6, 6)))[0][:count], [(0, 0), (0, 10)])
    X, queries = rng.normal(centres[y], np.r_[[1] * 6, [4] * 10], (2, len(y), 16))
    base, query_base = (y[:, None] % 2 == 1) ^ (rng.random((2, len(y), 13)) < 0.1)
    return Classes(X, y, base, queries, query_base)
