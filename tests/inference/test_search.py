"""Default fits find planted features. ``benchmarks/recovery.py`` measures how often."""

import jax
import numpy as np
import pytest

import ibpzoo as ibp
from benchmarks import planted
from benchmarks.recovery import model_for
from ibpzoo.engines import engine_for
from ibpzoo.inference.interfaces.states import empty_state
from ibpzoo.inference.numerics.randomness import key_for
from ibpzoo.inference.search.ica import ICA_START
from ibpzoo.inference.search.proposal import Target
from ibpzoo.sampler.warmup import directions_for
from tests import prepared


def assert_found(truth, fit):
    assert planted.found(truth, fit.features, fit.codes.mean("row")), fit.summary()
    assert fit.converged, fit.summary()


def test_blocks_come_out_as_blocks(blocks):
    assert_found(blocks, prepared.sampled("blocks"))
    assert abs(prepared.sampled("blocks").offset).max() < 0.4


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 4))
def test_blocks_are_found_in_other_data_too(seed):
    truth = planted.blocks(np.random.default_rng(seed), 100)
    assert_found(truth, ibp.fit(ibp.IBP(), truth.X, seed=seed))


@pytest.mark.slow
def test_one_restart_separates_fifty_features():
    rng = np.random.default_rng(0)
    Z = rng.random((4000, 50)) < rng.uniform(0.05, 0.4, 50)
    X = Z @ rng.normal(size=(50, 300)) + rng.normal(size=(4000, 300))
    model = ibp.IBP().resolved(X, (300,))
    engine = engine_for(model)
    problem = engine.problem(X, model.units(X))
    target = Target(0, 0, 0, directions_for(engine, problem))
    key = key_for(np.zeros(2, np.uint32), 0, 0)
    state = jax.jit(ICA_START.propose)(key, problem, empty_state(problem, 64), target)
    agreement = (np.asarray(state.z)[:, :4000, None] == Z).mean(1).max(0)
    assert agreement.min() > 0.99


@pytest.mark.slow
def test_gaussian_pulses_are_found_in_signals_with_gaps():
    rng = np.random.default_rng(0)
    truth = planted.pulses(rng, k=3)
    X = np.where(rng.random(truth.X.shape) < 0.1, np.nan, truth.X)
    fit = ibp.fit(ibp.TransformedIBP(feature_shape=10), X, seed=0)
    assert planted.found(truth, fit.features, fit.codes.mean("row")), fit.summary()
    assert fit.posterior["noise"].mean() == pytest.approx(0.3, abs=0.01)


@pytest.mark.slow
def test_poisson_features_are_found_in_a_table():
    truth = planted.counts(np.random.default_rng(0))
    assert_found(truth, ibp.fit(model_for(truth), truth.X, seed=0))


@pytest.mark.slow
def test_poisson_features_are_found_as_they_move():
    """In about one such fit in ten, a chain keeps to a worse mode, and the verdict says so."""
    truth = planted.photons(np.random.default_rng(0))
    fit = ibp.fit(model_for(truth), truth.X, seed=0)
    assert planted.found(truth, fit.features, fit.codes.mean("row")), fit


@pytest.mark.slow
def test_the_truncation_grows_until_it_does_not_bind(scenes, monkeypatch):
    monkeypatch.setattr("ibpzoo.sampler.warmup.LADDER", (8, 16))
    fit = ibp.fit(ibp.TransformedIBP(), scenes.X, seed=0)
    assert fit.model.max_features == fit.posterior.sizes["stick"] == 16
    assert_found(scenes, fit)
