"""The transformers, under scikit-learn's own checks and in its pipelines."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import ibpzoo as ibp


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "transformer",
    [
        ibp.IBPFeatures(ibp.IBP(max_features=3), draws=10, warmup=0, chains=1),
        ibp.IBPImputer(ibp.IBP(max_features=3), draws=10, warmup=0, chains=1),
        ibp.IBPHasher(ibp.SupervisedProbitIBP(max_features=3), draws=10, warmup=16, chains=1),
    ],
    ids=["features", "imputer", "hasher"],
)
@pytest.mark.usefixtures("unoptimised")
def test_scikit_learns_checks_pass(transformer):
    results = check_estimator(transformer)
    others = {result["check_name"] for result in results if result["status"] != "passed"}
    assert others <= {"check_array_api_input"}
    assert len(results) > 40


@pytest.mark.slow
def test_the_manuals_search_runs(run_examples):
    assert run_examples("scikit-learn.md")["search"].cv_results_["mean_test_score"].min() > 0.97


@pytest.mark.slow
def test_a_search_without_labels_finds_the_noise(blocks):
    X, model = blocks.X.reshape(100, -1), ibp.IBP(ibp.LinearGaussian(0.1))
    features = ibp.IBPFeatures(model, item_shape=(6, 6), random_state=0)
    grid, rows = {"model__likelihood__noise": [2.0, 0.5]}, np.arange(100)
    search = GridSearchCV(features, grid, cv=[(rows, rows[:16])]).fit(X)
    assert search.best_estimator_.fit_.model.likelihood.noise == 0.5
    assert features.model is model
    best = pickle.loads(pickle.dumps(search.best_estimator_)).set_output(transform="pandas")
    codes = best.transform(X[:16])
    assert list(codes) == [f"ibpfeatures{k}" for k in range(4)]
    np.testing.assert_allclose(codes, best.fit_.codes[:16], atol=0.2)


def test_a_hasher_feeds_nearest_neighbours_and_keeps_names(classes):
    settings = {"draws": 20, "warmup": 160, "chains": 2, "random_state": 0}
    hasher = ibp.IBPHasher(ibp.SupervisedProbitIBP(max_features=8), **settings)
    pipeline = make_pipeline(hasher, KNeighborsClassifier(3, metric="hamming"))
    X, queries = (pd.DataFrame(a).add_prefix("x") for a in (classes.X, classes.queries))
    y = np.array(list("abcd"))[classes.y]
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        pipeline.fit(X, y)
    assert pipeline.score(queries, y) > 0.8
    assert list(hasher.fit_.features["column"].values) == list(X)


def test_mistakes_are_explained():
    X, features = np.eye(4), ibp.IBPFeatures()
    assert clone(features).set_params(model__alpha=2).get_params()["model__alpha"] == 2
    with pytest.raises(ValueError, match="None has no argument 'noise'"):
        features.set_params(model__likelihood__noise=1.0)
    with pytest.raises(ValueError, match="has 6 values, but X has 4 columns"):
        ibp.IBPFeatures(item_shape=(2, 3)).fit(X)
    with pytest.raises(ValueError, match="Give IBPHasher a supervised model"):
        ibp.IBPHasher(ibp.IBP()).fit(X, [0, 0, 1, 1])
