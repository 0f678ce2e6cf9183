"""The transformed IBP paper's sampler (Equations 3 to 8), for noisy-OR and shifts round the edges.

It keeps each pixel's cover count, looks log-likelihoods up in a table, and visits only the
pixels that a feature has.
"""

import math

import numba
import numpy as np

MOST_NEW = 3


class RowByRow:
    def __init__(self, X, efficacy, leak, density, alpha, seed, room=160):
        (n, height, width), self.shape = X.shape, X.shape[1:]
        self.X = X.reshape(n, -1).astype(np.int64)
        i, j = np.divmod(np.arange(height * width), width)
        self.target = ((i[:, None] + i) % height * width + (j[:, None] + j) % width).astype("u4")
        self.R, self.Y = np.full((n, room), -1), np.zeros((room, height * width), bool)
        self.covers = np.zeros_like(self.X)
        off = (1 - leak) * (1 - efficacy) ** np.arange(room + 2.0)
        self.table = np.stack([np.log(off.clip(1e-300)), np.log1p(-off)])
        self.settings, self.rng = (efficacy, density, alpha), np.random.default_rng(seed)

    def sweep(self):
        arrays = self.X, self.R, self.Y, self.covers, self.target, self.table
        _sweep(self.rng, *arrays, *self.settings)

    def look(self):
        """The features, their usage, and the log-likelihood."""
        usage, fit = (self.R >= 0).mean(0), self.table[self.X, self.covers].sum()
        return self.Y[usage > 0].reshape(-1, *self.shape), usage[usage > 0], fit


@numba.njit(fastmath=True)
def _sweep(rng, X, R, Y, covers, target, table, efficacy, density, alpha):
    (n, d), counts = X.shape, (R >= 0).sum(0)
    gain, scores = np.zeros(d), np.zeros(d)
    for row in range(n):
        x, cover = X[row], covers[row]
        for k in rng.permutation(np.flatnonzero(counts)):
            others, pixels = counts[k] - (R[row, k] >= 0), np.flatnonzero(Y[k])
            if others == 0:
                continue
            _stamp(cover, target, pixels, R[row, k], -1)
            for j in range(d):
                gain[j] = table[x[j], cover[j] + 1] - table[x[j], cover[j]]
            scores[:] = 0
            for pixel in pixels:
                for r in range(d):
                    scores[r] += gain[target[pixel, r]]
            best = scores.max()
            running = np.cumsum(np.exp(scores - best))
            odds = math.log(others / (n - others) * running[-1] / d) + best
            has = rng.random() * (1 + math.exp(min(-odds, 50))) < 1
            R[row, k], counts[k] = _pick(rng, running) if has else -1, others + has
            _stamp(cover, target, pixels, R[row, k], 1)
        _own_features(rng, x, R[row], Y, cover, counts, target, table, efficacy, density, alpha / n)
    for k in np.flatnonzero(counts):
        scores[:], old = math.log(density / (1 - density)), np.flatnonzero(Y[k])
        rows = np.flatnonzero(R[:, k] >= 0)
        for row in rows:
            _stamp(covers[row], target, old, R[row, k], -1)
            for pixel in range(d):
                j = target[R[row, k], pixel]
                x, cover = X[row, j], covers[row, j]
                scores[pixel] += table[x, cover + 1] - table[x, cover]
        Y[k] = rng.logistic(size=d) < scores
        new = np.flatnonzero(Y[k])
        for row in rows:
            _stamp(covers[row], target, new, R[row, k], 1)


@numba.njit(fastmath=True)
def _own_features(rng, x, r, Y, cover, counts, target, table, efficacy, density, rate):
    """Redraw the features that only this row has, with their pixels summed out (Equation 7)."""
    for k in np.flatnonzero((counts == 1) & (r >= 0)):
        _stamp(cover, target, np.flatnonzero(Y[k]), r[k], -1)
        r[k], counts[k] = -1, 0
    vacant, miss = np.flatnonzero(counts == 0), math.log(1 - density * efficacy)
    weights, cells = np.zeros(min(MOST_NEW, len(vacant)) + 1), np.zeros((2, cover.max() + 1))
    for j in range(len(x)):
        cells[x[j], cover[j]] += 1
    for new in range(len(weights)):
        off = table[0, : cells.shape[1]] + new * miss
        weights[new] = new * math.log(rate) - math.lgamma(new + 1)
        weights[new] += (cells[0] * off + cells[1] * np.log(1 - np.exp(off))).sum()
    new = _pick(rng, np.cumsum(np.exp(weights - weights.max())))
    for i in range(new):
        k = vacant[i]
        r[k], counts[k] = 0, 1
        for j in range(len(x)):
            off = math.exp(table[0, cover[j]] + (new - 1 - i) * miss)
            ratio = (1 - off * (1 - efficacy)) / (1 - off) if x[j] else 1 - efficacy
            Y[k, j] = rng.random() * (1 + (1 - density) / (density * ratio)) < 1
            cover[j] += Y[k, j]


@numba.njit
def _stamp(cover, target, pixels, r, sign):
    if r >= 0:
        for pixel in pixels:
            cover[target[r, pixel]] += sign


@numba.njit
def _pick(rng, running):
    return np.searchsorted(running, rng.random() * running[-1])
