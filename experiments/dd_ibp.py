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
    """The state of the distance dependent IBP's chain after one sweep.

    Attributes:
        z: (rows, features), which features each row has.
        features: (features, columns), their values.
        noise: the noise's standard deviation.
        alpha: α, which sets the expected number of features.
    """

    z: np.ndarray
    features: np.ndarray
    noise: float
    alpha: float


@dataclasses.dataclass
class _Feature:
    """One feature of the distance dependent IBP.

    Attributes:
        owner: the row that owns it.
        links: for each row, the row that it links to.
        has: for each row, whether its links lead to the owner, so that it has the feature.
        values: what the feature adds to each column.
    """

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
    """Sample the distance dependent IBP's posterior, yielding a draw after each exact sweep.

    The sweeps go on without end.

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
    """One Markov chain of the distance dependent IBP, whose moves change it in place.

    Args:
        X: (rows, columns), the data.
        decays: (rows, rows), the decay f(d_ij) of each distance.
        rng: the source of randomness.
        alpha: the starting α.
        noise, scale: the starting standard deviations of the noise and of the features' values.
    """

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
        """The binary matrix Z, (rows, features), of which features each row has."""
        return np.array([feature.has for feature in self.features], bool).reshape(-1, len(self.X)).T

    def values(self) -> np.ndarray:
        """The values of all the features, as (features, columns)."""
        return np.array([feature.values for feature in self.features]).reshape(-1, self.X.shape[1])

    def newborn(self) -> _Feature:
        """Draw a new feature's owner and links from the prior. Its values are 0."""
        n = len(self.X)
        owner = int(self.rng.choice(n, p=self.ownership / self.ownership.sum()))
        targets = self.rng.random((n, 1)) * self.running[:, -1:]
        links = (self.running <= targets).sum(1).tolist()
        has = np.zeros(n, bool)
        has[_upstream(_followers(links, owner), owner)] = True
        return _Feature(owner, links, has, np.zeros(self.X.shape[1]))

    def draw_values(self) -> None:
        """Draw all the features' values from their Gaussian conditional, and reset the residual."""
        z = 1.0 * self.z()
        cholesky = np.linalg.cholesky(z.T @ z / self.noise**2 + np.eye(z.shape[1]) / self.scale**2)
        whitened = np.linalg.solve(cholesky, z.T @ self.X / self.noise**2)
        values = np.linalg.solve(cholesky.T, whitened + self.rng.normal(size=whitened.shape))
        for feature, feature_values in zip(self.features, values, strict=True):
            feature.values = feature_values
        self.residual = self.X - z @ values

    def draw_scales(self) -> None:
        """Draw the standard deviations of the noise and of the features from their conditionals."""
        self.noise, self.scale = (
            math.sqrt((1 + (array**2).sum() / 2) / self.rng.gamma(1 + array.size / 2))
            for array in (self.residual, self.values())
        )

    def draw_links(self, feature: _Feature) -> None:
        """Redraw each row's link for one feature by Gibbs sampling, and so which rows have it.

        The owner's own link decides nothing, and is left as it is.
        """
        links = feature.links
        has = feature.has
        values = feature.values
        self.residual[has] += values
        gains = ((self.residual @ values - values @ values / 2) / self.noise**2).tolist()
        followers = _followers(links, feature.owner)
        for i, (u_join, u_link) in enumerate(self.rng.random((len(links), 2)).tolist()):
            if i == feature.owner:
                continue
            # With its link cut, row i and the rows that lead to it reach nobody.
            followers[links[i]].remove(i)
            moved = _upstream(followers, i)
            has[moved] = False
            on = self.chances[i] * has
            off = self.chances[i] - on
            gain = sum(gains[row] for row in moved)
            join_mass = float(on.sum())
            log_odds = gain + math.log(join_mass / float(off.sum())) if join_mass else -math.inf
            joins = u_join < (1 + math.tanh(log_odds / 2)) / 2
            cumulative = (on if joins else off).cumsum()
            links[i] = int(cumulative.searchsorted(u_link * cumulative[-1], "right"))
            followers[links[i]].append(i)
            has[moved] = joins
        self.residual[has] -= values

    def birth_or_death(self) -> None:
        """Make one Metropolis-Hastings move that adds a feature or removes one.

        The feature's values are integrated out of the test, and drawn if a birth is accepted.
        """
        count = len(self.features)
        rate = self.alpha * self.ownership.sum()
        log_u = math.log(1 - self.rng.random())
        if self.rng.random() < 0.5:
            feature = self.newborn()
            evidence, mean, deviation = self._evidence(feature)
            if evidence + math.log(rate / (count + 1)) > log_u:
                feature.values = self.rng.normal(mean, deviation)
                self.residual[feature.has] -= feature.values
                self.features.append(feature)
        elif count:
            k = int(self.rng.integers(count))
            if math.log(count / rate) - self._evidence(self.features[k])[0] > log_u:
                feature = self.features.pop(k)
                self.residual[feature.has] += feature.values

    def _evidence(self, feature: _Feature) -> tuple[float, np.ndarray, float]:
        """Weigh the evidence for one feature, with its values integrated out.

        Returns:
            The log Bayes factor for the model with the feature against that without, the
            conditional mean of its values, and their conditional standard deviation.
        """
        n_rows = feature.has.sum()
        weighted = (self.residual[feature.has].sum(0) + n_rows * feature.values) / self.noise**2
        precision = n_rows / self.noise**2 + self.scale**-2
        evidence = (
            weighted @ weighted / precision - len(weighted) * math.log(precision * self.scale**2)
        ) / 2
        return evidence, weighted / precision, precision**-0.5


def _followers(links: list[int], owner: int) -> list[list[int]]:
    """For each row, the rows that link to it, where row i links to row ``links[i]``.

    A path ends at the feature's ``owner``, so that row's link is left out.
    """
    followers: list[list[int]] = [[] for _ in links]
    for row, target in enumerate(links):
        if row != owner:
            followers[target].append(row)
    return followers


def _upstream(followers: list[list[int]], row: int) -> list[int]:
    """List ``row`` and all the rows whose links lead to it, directly or through others.

    ``followers`` holds the rows that link to each row. It must leave out the link from ``row``
    itself, or a cycle would never end.
    """
    rows = [row]
    for reached in rows:
        rows += followers[reached]
    return rows
