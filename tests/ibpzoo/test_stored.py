"""Files that releases wrote. Add to ``tests/stored``, but never write one of its files again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ibpzoo as ibp

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.filterwarnings("ignore:The truncation binds")
def test_a_file_of_format_version_1_opens_whole_and_carries_on():
    fit = ibp.load(STORED / "version-1.nc")
    np.testing.assert_array_equal(fit.features, [[1, 0, 1]])
    assert fit.posterior["log_joint"].mean() == pytest.approx(-92.14, abs=0.01)
    assert fit.codes.mean() == pytest.approx(0.988, abs=0.001)
    more = fit.sample_more(2).posterior
    xr.testing.assert_identical(more["Z"].isel(draw=slice(10)), fit.posterior["Z"])
    assert more.sizes["draw"] == 12


def test_a_file_of_format_version_2_opens_whole_and_carries_on():
    fit = ibp.load(STORED / "version-2.nc")
    assert fit.features.to_pandas().to_dict("list") == {"a": [1], "b": [0], "c": [1]}
    assert fit.posterior["log_joint"].mean() == pytest.approx(-16.08, abs=0.01)
    assert list(fit.impute().columns) == ["a", "b", "c"]
    more = fit.sample_more(2).posterior
    xr.testing.assert_identical(more["Z"].isel(draw=slice(10)), fit.posterior["Z"])
    assert more.sizes["draw"] == 12


@pytest.mark.parametrize("name", ["lpm", "lgm"])
def test_a_stored_hash_code_gives_the_bits_that_it_gave(name):
    fit = ibp.load(STORED / f"version-3-{name}.nc")
    expected = np.load(STORED / "version-3-bits.npz")
    np.testing.assert_array_equal(fit.hash(expected["X"], expected["base"]), expected[name])
    assert len(np.unique(expected[name][:, 2:], axis=0)) > 2


@pytest.mark.parametrize(
    "stem", ["3-ibp", "3-tibp", "3-typed", "3-lpm", "3-lgm", "4-bytes", "4-share"]
)
def test_a_stored_fit_of_each_model_gives_the_results_that_it_gave(stem):
    version, name = stem.split("-")
    fit = ibp.load(STORED / f"version-{stem}.nc")
    expected = np.load(STORED / f"version-{version}-results.npz")
    found = {"features": fit.features, "offset": fit.offset, "codes": fit.codes}
    found |= {site: fit.posterior[site] for site in ("Z", "alpha", "log_joint")}
    for part, values in found.items():
        np.testing.assert_allclose(values, expected[f"{name}_{part}"], 1e-5, 1e-5)
    assert fit.n_features > 0
    assert name != "typed" or fit.types.values.tolist() == expected["typed_types"].tolist()


def test_a_stored_checkpoint_is_carried_on(tmp_path):
    path = shutil.copy(STORED / "version-3-checkpoint.nc", tmp_path)
    before = ibp.load(path)
    after = ibp.fit(ibp.IBP(), before.impute(), seed=0, warmup=40, draws=6, checkpoint=path)
    xr.testing.assert_identical(after.posterior["Z"].isel(draw=slice(3)), before.posterior["Z"])
    assert after.posterior.sizes["draw"] == 6
