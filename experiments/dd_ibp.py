"""The distance dependent IBP (Gershman, Frazier and Blei), a baseline for extending hash codes.

With a decay f of the distances, and h_i = Σ_j f(d_ij), row i owns Poisson(α/h_i) features. For
each feature, each row i links to one row j with probability f(d_ij)/h_i, and has the feature if
its links lead to the owner. X is Z times Gaussian features, plus Gaussian noise.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

OFFERS = 10
"""Births or deaths offered in each sweep."""


class Draw(NamedTuple):
    """The state after one sweep."""

    z: np.ndarray
    """(rows, features)"""
    features: np.ndarray
    noise: float
    alpha: float


@dataclasses.dataclass
class _Feature:
    owner: int
    links: list[int]
    has: np.ndarray
    values: np.ndarray


def sample(
    X: np.ndarray,
    decays: np.ndarray,
    rng: np.random.Generator,
    *,
    alpha: float | None = None,
    scales: tuple[float, float] | None = None,
    start: int = 0,
) -> Iterator[Draw]:
    """Exact sweeps, without end.

    Args:
        X: (rows, columns), centred, with a standard deviation near 1.
        decays: f(d_ij), with 1 on the diagonal.
        rng: the source of randomness.
        alpha: α, or None to learn it under Exponential(1).
        scales: the standard deviations of the noise and the features, or None to learn each
            precision under Exponential(1).
        start: how many features to begin with, drawn from the prior.
    """
    chain = _Chain(X, decays, rng, alpha or 1.0, *(scales or (1.0, 1.0)))
    chain.features = [chain.newborn() for _ in range(start)]
    while True:
        chain.draw_values()
        if scales is None:
            chain.draw_scales()
        if alpha is None:
            chain.alpha = rng.gamma(1 + len(chain.features)) / (1 + chain.ownership.sum())
        for k in rng.permutation(len(chain.features)):
            chain.draw_links(chain.features[k])
        for _ in range(OFFERS):
            chain.birth_or_death()
        yield Draw(chain.z(), chain.values(), chain.noise, chain.alpha)


class _Chain:
    def __init__(
        self,
        X: np.ndarray,
        decays: np.ndarray,
        rng: np.random.Generator,
        alpha: float,
        noise: float,
        scale: float,
    ) -> None:
        self.X = X
        self.residual = X.copy()
        self.rng = rng
        self.alpha = alpha
        self.noise = noise
        self.scale = scale
        self.ownership = 1 / decays.sum(1)
        self.chances = decays * self.ownership[:, None]
        self.running = self.chances.cumsum(1)
        self.features: list[_Feature] = []

    def z(self) -> np.ndarray:
        return np.array([f.has for f in self.features], bool).reshape(-1, len(self.X)).T

    def values(self) -> np.ndarray:
        return np.array([f.values for f in self.features]).reshape(-1, self.X.shape[1])

    def newborn(self) -> _Feature:
        """An owner and links from the prior, with values of 0."""
        n = len(self.X)
        owner = int(self.rng.choice(n, p=self.ownership / self.ownership.sum()))
        targets = self.rng.random((n, 1)) * self.running[:, -1:]
        links = (self.running <= targets).sum(1).tolist()
        has = np.zeros(n, bool)
        has[_upstream(_followers(links, owner), owner)] = True
        return _Feature(owner, links, has, np.zeros(self.X.shape[1]))

    def draw_values(self) -> None:
        z = 1.0 * self.z()
        root = np.linalg.cholesky(z.T @ z / self.noise**2 + np.eye(z.shape[1]) / self.scale**2)
        pull = np.linalg.solve(root, z.T @ self.X / self.noise**2)
        values = np.linalg.solve(root.T, pull + self.rng.normal(size=pull.shape))
        for feature, own in zip(self.features, values, strict=True):
            feature.values = own
        self.residual = self.X - z @ values

    def draw_scales(self) -> None:
        self.noise, self.scale = (
            math.sqrt((1 + (a**2).sum() / 2) / self.rng.gamma(1 + a.size / 2))
            for a in (self.residual, self.values())
        )

    def draw_links(self, feature: _Feature) -> None:
        """Gibbs over one feature's links. The owner's own link decides nothing, and is left."""
        links = feature.links
        has = feature.has
        values = feature.values
        self.residual[has] += values
        gains = ((self.residual @ values - values @ values / 2) / self.noise**2).tolist()
        followers = _followers(links, feature.owner)
        for i, (side, place) in enumerate(self.rng.random((len(links), 2)).tolist()):
            if i == feature.owner:
                continue
            # With its link cut, row i and the rows that lead to it reach nobody.
            followers[links[i]].remove(i)
            moved = _upstream(followers, i)
            has[moved] = False
            on = self.chances[i] * has
            off = self.chances[i] - on
            gain = sum(gains[row] for row in moved)
            reach = float(on.sum())
            odds = gain + math.log(reach / float(off.sum())) if reach else -math.inf
            joins = side < (1 + math.tanh(odds / 2)) / 2
            running = (on if joins else off).cumsum()
            links[i] = int(running.searchsorted(place * running[-1], "right"))
            followers[links[i]].append(i)
            has[moved] = joins
        self.residual[has] -= values

    def birth_or_death(self) -> None:
        """Offer a new feature, or the loss of one, with its values integrated out."""
        count = len(self.features)
        rate = self.alpha * self.ownership.sum()
        level = math.log(1 - self.rng.random())
        if self.rng.random() < 0.5:
            feature = self.newborn()
            evidence, mean, deviation = self._evidence(feature)
            if evidence + math.log(rate / (count + 1)) > level:
                feature.values = self.rng.normal(mean, deviation)
                self.residual[feature.has] -= feature.values
                self.features.append(feature)
        elif count:
            k = int(self.rng.integers(count))
            if math.log(count / rate) - self._evidence(self.features[k])[0] > level:
                feature = self.features.pop(k)
                self.residual[feature.has] += feature.values

    def _evidence(self, feature: _Feature) -> tuple[float, np.ndarray, float]:
        """The log Bayes factor for a feature, and its values' mean and standard deviation."""
        users = feature.has.sum()
        pull = (self.residual[feature.has].sum(0) + users * feature.values) / self.noise**2
        precision = users / self.noise**2 + self.scale**-2
        evidence = (pull @ pull / precision - len(pull) * math.log(precision * self.scale**2)) / 2
        return evidence, pull / precision, precision**-0.5


def _followers(links: list[int], owner: int) -> list[list[int]]:
    """The rows that link to each row. A path ends at the owner, so its link is left out."""
    followers: list[list[int]] = [[] for _ in links]
    for row, target in enumerate(links):
        if row != owner:
            followers[target].append(row)
    return followers


def _upstream(followers: list[list[int]], row: int) -> list[int]:
    """A row that links to none, and all whose links lead to it."""
    rows = [row]
    for reached in rows:
        rows += followers[reached]
    return rows
