"""A default fit stops once it has enough draws."""

import shutil

import numpy as np
import pytest
import xarray as xr

import ibpzoo as ibp
from ibpzoo.analysis import findings
from ibpzoo.sampler.schedule import Schedule


def test_a_run_may_stop_within_its_first_batch_and_then_after_each():
    schedule = Schedule(2000, 3, stops_early=True)
    assert schedule.looks == [250, 500, 1000, 2000, 4000, 6000]
    assert [schedule.after(made) for made in (0, 250, 251, 6000)] == [250, 500, 500, 6000]
    assert Schedule(100, 2, stops_early=True).looks == [100, 200]
    assert Schedule(250, 2, stops_early=True).looks == [100, 250, 500]
    assert Schedule(2000).looks == [2000]


def test_chains_that_mix_well_stop_early_and_a_checkpoint_stops_where_they_did(blocks, tmp_path):
    fit = ibp.fit(ibp.IBP(), blocks.X, seed=0, checkpoint=tmp_path / "a.nc")
    assert fit.posterior.sizes["draw"] < 2000
    assert fit.converged
    assert fit._verdict.findings.table["ess"].min() > 400
    kept = shutil.copy(tmp_path / "a.nc", tmp_path / "b.nc")
    again = ibp.fit(ibp.IBP(), blocks.X, seed=0, checkpoint=kept)
    xr.testing.assert_identical(again.posterior["log_joint"], fit.posterior["log_joint"])


@pytest.mark.slow
def test_a_whole_batch_is_made_if_the_draws_are_not_ample_or_are_asked_for(blocks, monkeypatch):
    assert ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=1200)._run.made == 1200
    monkeypatch.setattr(findings, "AMPLE_ESS", 10**6)
    assert ibp.fit(ibp.IBP(), blocks.X, seed=0)._run.made == 2000


@pytest.mark.slow
def test_data_with_no_small_set_of_features_is_not_searched_for_long():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 100)) @ rng.normal(size=(100, 200))
    with pytest.warns(UserWarning, match="truncation binds"):
        fit = ibp.fit(ibp.IBP(), X, seed=0)
    assert fit.n_features > 50
    assert fit._run.steps < fit._run.setup.warmup / 2
    assert not fit.converged


@pytest.mark.slow
def test_chains_that_keep_to_modes_of_their_own_stop_at_the_first_look():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3)) @ rng.normal(size=(3, 300)) + rng.normal(0, 0.1, (2000, 300))
    with pytest.warns(UserWarning, match="does not fit|truncation binds"):
        fit = ibp.fit(ibp.IBP(max_features=8), X, seed=0)
    assert fit._run.made == 100
    assert not fit.converged
