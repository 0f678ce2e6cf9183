"""A default fit stops once it has enough draws."""

import shutil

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
