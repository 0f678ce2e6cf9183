"""Extracting, rotating and counting factors, on correlations whose factors are known."""

import numpy as np
import pytest
from scipy.optimize import minimize

from ibpzoo.analysis.loadings import Rotated
from ibpzoo.analysis.traits.counting import levels_of
from ibpzoo.analysis.traits.estimates import Traits
from ibpzoo.analysis.traits.extraction import admissible, extracted, residual_size
from ibpzoo.analysis.traits.rotation import aligned, oblimin


def simple(correlations, items=4, loading=0.7):
    """Factors with these correlations, each with some items of its own."""
    correlations = np.array(correlations, float)
    return Rotated(np.kron(np.eye(len(correlations)), np.full(items, loading)), correlations)


def equal(count, correlation):
    return correlation + (1 - correlation) * np.eye(count)


def root_of(factors, rows=None):
    """A root of the factors' correlation matrix or, with ``rows``, of a sample's."""
    matrix = factors.loadings.T @ factors.correlations @ factors.loadings
    np.fill_diagonal(matrix, 1)
    if rows:
        sample = np.random.default_rng(0).multivariate_normal(0 * matrix[0], matrix, rows)
        matrix = np.corrcoef(sample.T)
    sizes, axes = np.linalg.eigh(matrix)
    return (np.sqrt(sizes - sizes[0]) * axes).T[::-1]


def levels(factors, rows):
    root = root_of(factors, rows)
    return levels_of(root, rows, np.arange(root.shape[1]))


@pytest.mark.parametrize("owners", [np.arange(8), np.r_[0, 0, 1, 2, 3, 4, 5, 6]])
def test_extraction_reaches_the_least_squares_of_the_correlations_between_columns(owners):
    root = root_of(simple(equal(2, 0.4)), rows=300)
    between = owners[:, None] != owners

    def mean_square(flat):
        loadings = flat.reshape(2, 8)
        return np.mean((root.T @ root - loadings.T @ loadings)[between] ** 2)

    least = minimize(mean_square, root[:2].ravel(), tol=1e-10).fun ** 0.5
    found = extracted(root, root[:2], 60, owners)
    assert residual_size(root, found, owners) == pytest.approx(least, rel=1e-3)
    assert residual_size(root, root[:2], owners) == pytest.approx(mean_square(root[:2]) ** 0.5)


def test_no_column_is_given_more_than_all_its_variance():
    correlations = np.array([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]])
    root, owners = np.linalg.cholesky(correlations).T, np.arange(3)
    heywood = extracted(root, root[:1], 60, owners)
    assert heywood[0, 0] > 1.01
    assert admissible(heywood, owners)[0] == pytest.approx([1, *heywood[0, 1:]])


def test_oblimin_recovers_simple_structure_and_alignment_undoes_any_rotation():
    truth = simple([[1, 0.6, 0.2], [0.6, 1, -0.1], [0.2, -0.1, 1]]).arranged()
    truth = truth._replace(loadings=truth.loadings * [[1.2], [1.1], [1.0]])
    turns = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 3, 3)))[0]
    unrotated = turns @ np.linalg.cholesky(truth.correlations).T @ truth.loadings
    for found in oblimin(unrotated[0]).arranged(), aligned(unrotated, truth):
        for ours, true in zip(found, truth, strict=True):
            np.testing.assert_allclose(ours, np.broadcast_to(true, ours.shape), atol=2e-3)


def test_a_real_cross_loading_does_not_raise_the_correlation():
    truth = simple(equal(2, 0.3))
    truth.loadings[:, :2] = [[0.55, 0.55], [0.4, 0.4]]
    found = levels_of(root_of(truth), 10**6, np.arange(8)).traits
    plain = oblimin(np.linalg.cholesky(truth.correlations).T @ truth.loadings)
    assert found.correlations[0, 1] == pytest.approx(0.3, abs=0.005)
    assert abs(plain.correlations[0, 1]) > 0.35


@pytest.mark.parametrize(
    ("factors", "count"),
    [
        (simple([[1]], 8, loading=0.0), 0),
        (simple([[1]], 8), 1),
        (simple(equal(2, 0.9)), 1),
        (simple(equal(2, 0.2), items=2, loading=0.8), 2),
        (simple(equal(6, 0.6)), 6),
        (simple(np.kron(np.eye(3), equal(2, 0.6))), 6),
    ],
)
def test_the_count_is_that_of_the_distinct_traits(factors, count):
    found = levels(factors, 1000)
    assert (len(found.traits.loadings), found.facets) == (count, None)


def test_facets_are_grouped_under_their_traits():
    found = levels(simple(np.kron(np.eye(3), equal(3, 0.6))), 4000)
    assert (len(found.traits.loadings), len(found.facets.loadings)) == (3, 9)
    traits = traits_of(found.traits, found.facets)
    trait_by_item = traits.trait_of_facets[np.abs(found.facets.loadings).argmax(0)]
    np.testing.assert_array_equal(trait_by_item, traits.main_features)


def test_one_categorys_levels_make_no_trait():
    root = root_of(simple(np.eye(2)), 1000)
    assert len(levels_of(root, 1000, np.r_[0, 0, 0, 0, 1, 2, 3, 4]).traits.loadings) < 2


def test_communality_variance_and_omega_have_their_closed_forms():
    factors = simple(equal(2, 0.5))
    factors.loadings[0, 0] *= -1  # a reversed item
    traits = traits_of(factors)
    np.testing.assert_allclose(traits.communalities.mean, 0.49)
    np.testing.assert_allclose(traits.variances.mean, 0.49 / 2)
    np.testing.assert_allclose(traits.reliabilities.mean, 2.8**2 / (2.8**2 + 4 * 0.51))


def traits_of(factors, facets=None):
    """The estimates from one draw of these factors."""
    draws = Rotated(*(array[None, None] for array in factors))
    levels = np.ones(factors.loadings.shape[1])
    return Traits(draws, np.zeros((1, 1)), np.array([True]), levels, facets)
