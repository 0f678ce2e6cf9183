"""With learned weights, the number of bits comes from the posterior."""

import numpy as np
import pytest

import ibpzoo as ibp
from ibpzoo.engines.supervised import CodeEngine

pytestmark = pytest.mark.slow

POSTER = {"weights": None, "strength": 1.0, "max_features": 8}
MODELS = {
    "lgm": ibp.SupervisedGaussianIBP(**POSTER),
    "lpm": ibp.SupervisedProbitIBP(kernel="linear", **POSTER),
}


def lengths(name, classes):
    """Each chain's median number of bits that a tenth of 64 planted rows have, or more."""
    rng = np.random.default_rng(classes)
    y = np.arange(64) % classes
    X = rng.normal(2 * rng.normal(size=(classes, 16))[y])
    fit = ibp.fit(MODELS[name], X, labels=y, draws=200, warmup=400, chains=2, seed=0)
    return np.median((fit.posterior["Z"].values.mean(2) > 0.1).sum(-1), 1).tolist()


@pytest.mark.parametrize(("name", "expected"), [("lpm", [1, 2]), ("lgm", [1, 3])])
def test_more_classes_get_more_bits_in_every_chain(name, expected):
    """The LPM needs only tell the classes apart. The LGM must also give each its own mean."""
    assert [lengths(name, classes) for classes in (2, 4)] == [[bits] * 2 for bits in expected]


@pytest.mark.parametrize("name", MODELS)
def test_births_and_deaths_reach_that_length_from_none_and_from_too_many(name, monkeypatch):
    split = np.arange(64)[:, None] % 2 == 1
    monkeypatch.setattr(CodeEngine, "_shortest_codes", lambda *_: [split[:, :0], np.tile(split, 4)])
    assert lengths(name, 2) == [1, 1]
