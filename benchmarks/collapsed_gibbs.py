"""Accelerated collapsed Gibbs for the linear-Gaussian IBP (Doshi-Velez and Ghahramani, 2009).

The features' posterior is kept up to date by rank-one changes, so a row costs O(K² + KD).
"""

import math

import numba
import numpy as np

MOST_NEW = 4


class CollapsedGibbs:
    def __init__(self, X, noise, feature_scale, alpha, seed, room=128):
        self.X, self.shape = X.reshape(len(X), -1).astype(float), X.shape[1:]
        self.Z, self.size = np.zeros((len(X), room)), 0
        self.settings, self.rng = (noise, feature_scale, alpha), np.random.default_rng(seed)

    def sweep(self):
        self.size = _sweep(self.rng, self.X, self.Z, self.size, *self.settings)

    def look(self):
        """The features' means, their usage, and the log-likelihood at a draw of them."""
        (noise, scale, _), Z = self.settings, self.Z[:, : self.size]
        covariance = np.linalg.inv(Z.T @ Z + (noise / scale) ** 2 * np.eye(self.size))
        mean = covariance @ Z.T @ self.X
        draw = mean + noise * np.linalg.cholesky(covariance) @ self.rng.normal(size=mean.shape)
        fit = -((self.X - Z @ draw) ** 2).sum() / (2 * noise**2)
        return mean.reshape(-1, *self.shape), Z.mean(0), fit


@numba.njit(fastmath=True)
def _sweep(rng, X, Z, size, noise, scale, alpha):
    (n, d), room, prior = X.shape, Z.shape[1], (scale / noise) ** 2
    P, mean, counts = np.zeros((room, room)), np.zeros((room, d)), Z.sum(0)
    if size:  # afresh each sweep, so that rounding does not build up
        used = np.ascontiguousarray(Z[:, :size])
        inverse = np.linalg.inv(used.T @ used + np.eye(size) / prior)
        P[:size, :size], mean[:size] = inverse, inverse @ (used.T @ X)
    Pz, residual, weights = np.zeros(room), np.zeros(d), np.zeros(MOST_NEW + 1)
    for row in range(n):
        z = Z[row]
        spread = _predict(X[row], z, size, P, mean, Pz, residual)
        _absorb(-1 / (1 - spread), size, P, mean, Pz, residual)
        counts[:size] -= z[:size]
        spread = _predict(X[row], z, size, P, mean, Pz, residual)
        squares = (residual**2).sum()
        first = rng.integers(0, max(size, 1))
        for i in range(size):
            k = (first + i) % size
            if counts[k] == 0:
                continue
            sign, new_squares = 1 - 2 * z[k], 0.0
            for j in range(d):
                new_squares += (residual[j] - sign * mean[k, j]) ** 2
            new_spread = spread + 2 * sign * Pz[k] + P[k, k]
            odds = sign * math.log(counts[k] / (n - counts[k]))
            odds += _fit(new_squares, new_spread, noise, d) - _fit(squares, spread, noise, d)
            if rng.random() * (1 + math.exp(min(-odds, 50))) < 1:
                z[k], squares, spread = 1 - z[k], new_squares, new_spread
                for j in range(d):
                    residual[j] -= sign * mean[k, j]
                for j in range(size):
                    Pz[j] += sign * P[k, j]
        for k in range(size - 1, -1, -1):  # this row's own features go, and new ones are drawn
            if counts[k] == 0:
                size, spread = size - 1, spread - prior * z[k]
                Z[:, k], counts[k], mean[k] = Z[:, size], counts[size], mean[size]
                P[k] = P[size]
                P[:, k] = P[:, size]
                Z[:, size], counts[size], mean[size], P[size], P[:, size] = 0, 0, 0, 0, 0
        for new in range(MOST_NEW + 1):
            weights[new] = new * math.log(alpha / n) - math.lgamma(new + 1)
            weights[new] += _fit(squares, spread + new * prior, noise, d)
        running = np.cumsum(np.exp(weights - weights.max()))
        for _ in range(min(np.searchsorted(running, rng.random() * running[-1]), room - size)):
            z[size], P[size, size] = 1, prior
            size += 1
        spread = _predict(X[row], z, size, P, mean, Pz, residual)
        _absorb(1 / (1 + spread), size, P, mean, Pz, residual)
        counts[:size] += z[:size]
    return size


@numba.njit(fastmath=True)
def _predict(x, z, size, P, mean, Pz, residual):
    residual[:], Pz[:size], spread = x, 0, 0.0
    for k in range(size):
        if z[k]:
            for j in range(len(x)):
                residual[j] -= mean[k, j]
            for j in range(size):
                Pz[j] += P[k, j]
    for k in range(size):
        spread += z[k] * Pz[k]
    return spread


@numba.njit(fastmath=True)
def _absorb(weight, size, P, mean, Pz, residual):
    for k in range(size):
        gain = weight * Pz[k]
        for j in range(len(residual)):
            mean[k, j] += gain * residual[j]
        for j in range(size):
            P[k, j] -= gain * Pz[j]


@numba.njit(fastmath=True)
def _fit(squares, spread, noise, d):
    return -(d * math.log(1 + spread) + squares / (noise**2 * (1 + spread))) / 2
