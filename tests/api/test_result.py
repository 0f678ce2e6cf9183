import numpy as np
import pytest
import xarray as xr

import ibpzoo as ibp
from ibpzoo.sampler import draws
from tests.processes import run_python


def test_a_seed_fixes_the_draws_and_chains_differ(blocks):
    a, b, c = (ibp.fit(ibp.IBP(), blocks.X, seed=seed, draws=20) for seed in (3, 3, 4))
    xr.testing.assert_identical(a.posterior, b.posterior)
    assert not a.posterior["alpha"].equals(c.posterior["alpha"])
    assert len(np.unique(a.posterior["alpha"][:, -1])) == 4


def test_the_model_is_resolved_from_the_data(blocks_fit):
    model = blocks_fit.model
    assert isinstance(model.likelihood, ibp.LinearGaussian)
    assert model.max_features == blocks_fit.posterior.sizes["stick"] == 16
    assert None not in (model.alpha, model.likelihood.noise, model.likelihood.feature_scale)


def test_results_rebuild_the_data(blocks, blocks_fit):
    mean = blocks_fit.offset + xr.dot(blocks_fit.codes, blocks_fit.features)
    assert (blocks.X - mean.transpose("row", ...)).std() == pytest.approx(0.5, abs=0.03)
    assert blocks_fit.posterior["noise"].mean() == pytest.approx(0.5, abs=0.03)


def test_draws_stay_within_the_budget_however_they_were_made(blocks, monkeypatch):
    whole = ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=100)
    monkeypatch.setattr(draws, "BUDGET", 500_000)
    thin = ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=100)
    assert thin.posterior.nbytes < 500_000 < whole.posterior.nbytes
    xr.testing.assert_identical(thin.posterior, whole.posterior.sel(draw=thin.posterior["draw"]))
    xr.testing.assert_identical(thin.features, whole.features)
    pieces = ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=37).sample_more(63)
    xr.testing.assert_identical(pieces.posterior, thin.posterior)


def test_each_feature_gets_a_panel_that_shows_it(scenes_fit):
    panels = scenes_fit.plot_features().axes
    np.testing.assert_allclose([a.images[0].get_array() for a in panels], scenes_fit.features)


@pytest.mark.slow
def test_sampling_and_its_verdict_need_no_arviz_and_change_no_setting(blocks_fit, tmp_path):
    blocks_fit.save(tmp_path / "fit.nc")
    script = """if True:
        import sys, jax, ibpzoo as ibp
        sys.modules["arviz"] = None
        before = dict(jax.config.values)
        fit = ibp.load(sys.argv[1]).sample_more(5)
        print(fit.n_features, fit.converged, before.items() <= jax.config.values.items())
    """
    assert run_python(script, tmp_path / "fit.nc").stdout == "4 True True\n"
