import itertools

import numpy as np
import pytest
from scipy.special import gammaln

from ibpzoo.experiments import dd_ibp

X = np.array([[1.9, -0.8], [0.4, 2.1], [1.6, -0.3]])
DECAYS = np.array([[1, 0.2, 0.9], [0.6, 1, 0.1], [0.3, 0.5, 1]])
PATTERNS = np.array(list(itertools.product([0, 1], repeat=3)))[1:]


def rates(decays):
    """For α = 1, the Poisson mean of the columns with each pattern, from every owner and links."""
    chances, found = decays / decays.sum(1, keepdims=True), np.zeros(8)
    for owner, *links in itertools.product(range(3), repeat=4):
        has = [owner in (i, links[i], links[links[i]]) for i in range(3)]
        found[np.dot(has, [4, 2, 1])] += chances[range(3), links].prod() / decays[owner].sum()
    return found[1:]


def pattern_counts(draws):
    return np.array([np.bincount([4, 2, 1] @ draw.z, minlength=8)[1:] for draw in draws])


def assert_close(values, expected):
    means = values.reshape(20, -1, *values.shape[1:]).mean(1)
    error = means.std(0, ddof=1) / np.sqrt(20)
    assert error.max() < 0.04
    np.testing.assert_array_less(np.abs(means.mean(0) - expected), 4.5 * error)


@pytest.mark.slow
@pytest.mark.parametrize("learned", [False, True])
def test_it_matches_enumeration(learned):
    columns = itertools.combinations_with_replacement(range(8), 11)  # 7 stands for no column
    counts = (np.array(list(columns))[..., None] == np.arange(7)).sum(1)
    covariance = 1.2**2 * np.einsum("cp,pi,pj->cij", counts, PATTERNS, PATTERNS) + 0.49 * np.eye(3)
    log = -(np.linalg.solve(covariance, X) * X).sum((1, 2)) / 2 - np.linalg.slogdet(covariance)[1]
    log += counts @ np.log(rates(DECAYS)) - gammaln(counts + 1).sum(1)
    total, rate = counts.sum(1), 1 + rates(DECAYS).sum()
    log += gammaln(total + 1) - total * np.log(rate) if learned else total * np.log(0.9)
    weights = np.exp(log) / np.exp(log).sum()

    rng = np.random.default_rng(0)
    sweeps = dd_ibp.sample(X, DECAYS, rng, alpha=None if learned else 0.9, scales=(0.7, 1.2))
    draws = list(itertools.islice(sweeps, 100, 10_100))
    assert_close(pattern_counts(draws), weights @ counts)
    if learned:
        assert_close(np.array([draw.alpha for draw in draws]), weights @ (total + 1) / rate)


@pytest.mark.slow
def test_with_the_rows_in_sequence_it_is_the_ibp():
    # In the IBP, a pattern with m of N rows has the mean α (m - 1)! (N - m)! / N!.
    expected = 1.5 * np.array([0, 2, 1, 2])[PATTERNS.sum(1)] / 6
    sweeps = dd_ibp.sample(X, np.tri(3), np.random.default_rng(0), alpha=1.5, scales=(1e4, 1.0))
    assert_close(pattern_counts(itertools.islice(sweeps, 100, 6100)), expected)


def test_it_learns_the_noise():
    rng = np.random.default_rng(0)
    data = (rng.random((40, 2)) < 0.5) @ rng.normal(size=(2, 30)) + 0.4 * rng.normal(size=(40, 30))
    sweeps = dd_ibp.sample(data, np.tri(40), rng, start=8)
    assert next(itertools.islice(sweeps, 100, None)).noise == pytest.approx(0.4, abs=0.04)
