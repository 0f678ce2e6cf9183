"""``score`` of rows unlike the training set, against sums over the whole posterior."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import logsumexp

import ibpzoo as ibp
from ibpzoo.analysis import scoring
from ibpzoo.analysis.posterior_draws import Pick
from ibpzoo.engines.explainers import particles
from tests import enumeration as exact
from tests.marks import cases

pytestmark = pytest.mark.filterwarnings(
    "ignore:The truncation binds", "ignore:.*values are 1", "ignore:The model does not fit"
)

ALPHA = 1.3


class Case(NamedTuple):
    """A likelihood, beside its prior and its density written out on a grid."""

    likelihood: object
    log_density: object
    values: np.ndarray
    log_prior: np.ndarray
    data: object
    """Turns a pattern of 0s and 1s into data."""
    offset: object = None
    """The prior of an offset on the same grid, as the library takes it and as a log density."""


def noisy_or(x, covers):
    off = 0.97 * 0.05**covers
    return np.log(x * (1 - off) + (1 - x) * off)


GRID = np.linspace(-4, 4, 33)
CASES = {
    "noisy-or": Case(
        ibp.NoisyOr(0.95, 0.03, 0.4, ink=1),
        noisy_or,
        np.arange(2.0),
        np.log([0.6, 0.4]),
        np.float64,
    ),
    "gaussian": Case(
        ibp.LinearGaussian(0.5, 0.9, offset=False, heavy_tails=False),
        lambda x, mean: stats.norm.logpdf(x, mean, 0.5),
        GRID,
        stats.norm.logpdf(GRID, 0, 0.9),
        lambda pattern: 1.6 * pattern + 0.1 * np.cos(np.arange(pattern.shape[1])),
        (dist.Normal(0.2, 0.6), stats.norm.logpdf(GRID, 0.2, 0.6)),
    ),
    "poisson": Case(
        ibp.Poisson(0.6, 1.0),
        lambda x, log_rate: stats.poisson.logpmf(x, np.exp(log_rate)),
        GRID,
        (GRID - np.exp(GRID)) / 0.6**2,
        lambda pattern: 4.0 * pattern,
        (dist.Gamma(3.0, 3.0), 3 * (GRID - np.exp(GRID))),
    ),
    "custom": Case(
        ibp.CustomLikelihood(lambda total: dist.Laplace(total, 0.4), values=[-1, 1], density=0.5),
        lambda x, total: stats.laplace.logpdf(x, total, 0.4),
        np.array([0.0, -1, 1]),
        np.log([0.5, 0.25, 0.25]),
        lambda pattern: 1.1 * pattern,
    ),
}


def patterns(*rows):
    return np.array([[{"#": 1, ".": 0, "?": np.nan}[cell] for cell in row] for row in rows])


def log_chance(*columns):
    """log P(Z), for its columns in the order of their sticks."""
    counts = [int(np.sum(column)) for column in columns]
    return np.log(exact.column_probability(counts, len(columns[0]), np.array([ALPHA]))[0])


def assert_within_error(scores, expected, most_error):
    assert scores["error"].max() < most_error
    np.testing.assert_array_less(np.abs(scores - expected), 3 * scores["error"] + 0.01)


def of_two_fixed_features(case, X, new):
    """Sum over every Z. Given that, each pixel has its own two values and its offset."""
    offsets = (GRID, case.offset[1]) if case.offset else (np.zeros(1), np.zeros(1))
    first, second, offset = (a.ravel() for a in np.meshgrid(case.values, case.values, offsets[0]))
    prior = sum(np.meshgrid(case.log_prior, case.log_prior, offsets[1])).ravel()
    options = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    activations = options @ [first, second] + offset
    cells = np.nan_to_num(case.log_density(np.r_[X, new][..., None, None], activations))
    cells = np.exp(cells).transpose(0, 2, 1, 3).astype(np.float32)  # (rows, options, pixels, grid)
    without, with_row = [], []
    for choice in itertools.product(range(4), repeat=len(X)):
        Z = options[list(choice)]
        weights = np.exp(prior, dtype=np.float32) * cells[np.arange(len(X)), choice].prod(0)
        without.append(log_chance(*Z.T) + np.log(weights.sum(-1)).sum())
        fits = np.log(np.einsum("rodg,dg->ord", cells[len(X) :], weights)).sum(-1)
        for z in options:  # a feature that is not in use adds nothing to a new row
            with_row.append(log_chance(*np.r_[Z, [z]].T) + fits[z * Z.any(0) @ [2, 1]])
    return logsumexp(with_row, 0) - logsumexp(without)


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("name", cases(CASES, "noisy-or", "poisson", "custom"))
def test_novel_rows_score_as_by_the_sum_over_two_fixed_features(name, monkeypatch):
    case = CASES[name]
    X = case.data(patterns("###.......", "##?.###...", "....###..."))
    new = case.data(patterns("###.###...", "##..#..###", ".?######.#"))
    likelihood = case.likelihood
    if case.offset:
        setting = "rate" if name == "poisson" else "offset"
        likelihood = dataclasses.replace(likelihood, **{setting: case.offset[0]})
    model = ibp.IBP(likelihood, alpha=ALPHA, max_features=2)
    fit = ibp.fit(model, X, warmup=0, draws=1000, seed=0)
    expected = of_two_fixed_features(case, X, new)
    assert_within_error(fit.score(new), expected, 0.5)
    if name == "gaussian":  # as if there were too many sets of features to sum over
        monkeypatch.setattr(particles, "EXACT_CELLS", 1)
        assert_within_error(fit.score(new), expected, 0.5)


def of_one_anchored_feature(case, X, new, matrices):
    """Sum over every row's pose. Given those, the feature's values are independent."""
    poses, n = len(matrices), len(X)
    rows = np.r_[X, new]
    blank = np.nan_to_num(case.log_density(rows, 0.0))
    gains = np.nan_to_num(case.log_density(rows[..., None], case.values)) - blank[..., None]
    laid = np.einsum("ndv,pdf->npfv", gains, np.r_[0 * matrices[:1], matrices])
    without, with_row = [], []
    for choice in map(np.array, itertools.product(range(poses + 1), repeat=n)):
        z = choice > 0
        if z.any() and 1 not in choice:  # the first pose is the feature's own
            continue
        prior = -np.log(poses ** z.sum() - (poses - 1) ** z.sum()) if z.any() else 0
        joint = case.log_prior + laid[np.arange(n), choice].sum(0)
        without.append(log_chance(z) + prior + logsumexp(joint, -1).sum())
        for option in range(poses + 1):
            chance = log_chance(np.r_[z, option > 0]) - np.log(poses) * (option > 0)
            fits = logsumexp(joint + laid[n:, option * z.any()], -1).sum(-1)
            with_row.append(chance + prior + fits)
    return logsumexp(with_row, 0) - logsumexp(without) + blank[n:].sum(1)


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("name", cases(CASES, "gaussian", "poisson", "custom"))
def test_novel_rows_score_as_by_the_sum_over_the_training_rows_poses(name):
    """The sizes 2 and 4 of a feature of size 2 are also those of one of size 4 that shrinks."""
    case = CASES[name]
    lengths = np.array([4, 8, 8, 24, 16, 2])[:, None]
    X, new = np.split(case.data(1.0 * (np.abs(np.arange(24) - 11.5) < lengths / 2)), [3])
    new[1, :6] = case.data(np.ones((1, 6)))
    factors = [1, 0.5, 2, 3]
    sources = [np.floor((np.arange(24) - 11.5) / factor + 12) for factor in factors]
    matrices = 1.0 * (np.array(sources)[..., None] == np.arange(24))
    model = ibp.TransformedIBP(
        case.likelihood, ibp.Scalings(factors), alpha=ALPHA, max_features=1, anchored=True
    )
    fit = ibp.fit(model, X, warmup=0, draws=500, seed=0)
    expected = of_one_anchored_feature(case, X, new, matrices)
    assert_within_error(fit.score(new), expected, 0.3)


@pytest.mark.parametrize("spread", [0.3, 1, 3, 6])
def test_the_error_covers_the_mean_of_log_normal_probabilities(spread):
    by_draw = np.random.default_rng(0).normal(-(spread**2) / 2, spread, (128, 1000))
    picks = [Pick(chain, draw) for draw in range(32) for chain in range(4)]
    estimates, errors = scoring.log_mean(by_draw, picks)
    assert np.mean(np.abs(estimates) < 3 * errors) > 0.9
    assert np.median(errors) < 3 * np.sqrt(np.mean(estimates**2))


def test_the_error_allows_for_chains_that_differ():
    by_draw = np.tile([[0.0], [0.0], [1.0], [1.0]], (64, 1))
    picks = [Pick(chain, draw) for draw in range(64) for chain in range(4)]
    assert scoring.log_mean(by_draw, picks).errors > 0.15


def test_only_the_rows_that_need_them_get_more_draws(blocks, blocks_fit, monkeypatch):
    rows = np.r_[blocks.X[:1] * np.nan, blocks.X[:1], 3 * blocks.X[:1]]
    refined = blocks_fit.score(rows)
    monkeypatch.setattr(scoring, "AIM", np.inf)
    monkeypatch.setattr(scoring, "TOLERANCE", np.inf)
    rough = blocks_fit.score(rows)
    assert refined[0] == rough[0]
    assert refined["error"][1] < rough["error"][1]
    assert refined["error"][1] < refined["error"][2]
