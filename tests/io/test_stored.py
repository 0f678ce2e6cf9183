"""Files that releases wrote. Add to ``tests/stored``, but never write one of its files again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ibpzoo as ibp
from ibpzoo.hashing.encoder import new_bits
from ibpzoo.io.migrations import is_same_call
from ibpzoo.models.spec import to_spec
from tests.listed import CLIP

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The truncation binds")
@pytest.mark.usefixtures("unoptimised")
def test_a_file_of_format_version_1_opens_whole_and_carries_on():
    fit = ibp.load(STORED / "version-1.nc")
    np.testing.assert_array_equal(fit.features, [[1, 0, 1]])
    assert fit.posterior["log_joint"].mean() == pytest.approx(-92.14, abs=0.01)
    assert fit.codes.mean() == pytest.approx(0.988, abs=0.001)
    more = fit.sample_more(2).posterior
    xr.testing.assert_identical(more["Z"].isel(draw=slice(10)), fit.posterior["Z"])
    assert more.sizes["draw"] == 12


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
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
    assert fit.model.neighbourhood == 0


def test_an_older_hash_codes_checkpoint_matches_the_call_that_made_it():
    with xr.open_datatree(STORED / "version-5-updated.nc", engine="h5netcdf") as tree:
        names = json.loads(tree.attrs["model"]).keys()
    asked = to_spec(ibp.SupervisedProbitIBP())
    saved = {name: asked[name] for name in names} | {"neighbourhood": 0.0}
    for version in 5, 6:
        assert is_same_call(version, saved, asked)
        assert not is_same_call(version, saved, asked | {"neighbourhood": 0.5})
        assert not is_same_call(version, saved, asked | {"square_roots": False})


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


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_a_stored_anchored_fit_keeps_its_condition_as_it_carries_on():
    fit = ibp.load(STORED / "version-4-anchored.nc")
    assert fit.model.anchored
    draws = fit.sample_more(20).posterior
    assert (draws["Z"] & (draws["R"] == 0)).any("row").equals(draws["Z"].any("row"))
    assert draws["Z"].any()


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("models", [[ibp.IBP()], []], ids=["named", "left out"])
def test_a_stored_checkpoint_is_carried_on(models, tmp_path):
    path = shutil.copy(STORED / "version-3-checkpoint.nc", tmp_path)
    before = ibp.load(path)
    after = ibp.fit(*models, before.impute(), seed=0, warmup=40, draws=6, checkpoint=path)
    xr.testing.assert_identical(after.posterior["Z"].isel(draw=slice(3)), before.posterior["Z"])
    assert after.posterior.sizes["draw"] == 6


@pytest.mark.parametrize("stem", ["3-typed", "3-lpm", "3-lgm", "4-bytes", "4-share"])
def test_a_stored_fit_is_saved_again_under_the_same_names(stem, tmp_path):
    def contents(path):
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            names = {
                f"{group}/{name}" for group, own in tree.children.items() for name in own.data_vars
            }
            return names | set(tree.attrs) | set(json.loads(tree.attrs["run"]))

    ibp.load(STORED / f"version-{stem}.nc").save(tmp_path / "again.nc")
    again = {name for name in contents(tmp_path / "again.nc") if not name.startswith("ranges/")}
    optional = {"share", "class_names"}
    assert again - optional == contents(STORED / f"version-{stem}.nc") - optional


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The truncation binds")
@pytest.mark.usefixtures("unoptimised")
def test_draws_that_were_stored_without_acceptance_rates_have_none():
    fit = ibp.load(STORED / "version-2.nc")
    assert "acceptance_rate" not in fit.to_arviz().sample_stats
    rates = fit.sample_more(2).to_arviz().sample_stats["acceptance_rate"]
    assert rates.isnull().all(("chain", "move")).values.tolist() == [True] * 10 + [False] * 2


def test_a_stored_fit_keeps_its_indexes_and_what_was_set_aside():
    fit = ibp.load(STORED / "version-4-indexes.nc")
    table = fit.impute()
    assert table.index.equals(pd.period_range("2020-01", periods=8, freq="M"))
    assert table.columns.tolist() == [("a", 2019), ("a", 2020), ("b", 2019), ("b", 2020)]
    assert "set aside as text: column 'remark'" in str(fit.summary())


@pytest.mark.filterwarnings("ignore:The truncation binds")
def test_a_stored_mixed_table_keeps_its_columns_and_its_results():
    fit = ibp.load(STORED / "version-4-mixed.nc")
    with xr.open_dataset(STORED / "version-4-mixed.nc", group="results", engine="h5netcdf") as then:
        for name in "features", "offset", "amplitudes":
            np.testing.assert_allclose(getattr(fit, name), then[name], atol=1e-5)
    assert fit.n_features == 1
    assert fit.model.likelihood.columns["ordinal0"] == list("vwxyz")
    assert fit._run.axes.table["category0"].dtype == "category"


def test_a_stored_fit_with_heavy_tails_keeps_them_and_its_results():
    path = STORED / "version-4-heavy.nc"
    fit = ibp.load(path)
    with xr.open_dataset(path, group="results", engine="h5netcdf") as then:
        np.testing.assert_allclose(fit.features, then["features"], atol=1e-5)
    assert fit.model.likelihood.heavy_tails
    assert fit.posterior["degrees_of_freedom"].shape == (2, 10)
    assert "discount 1e+09 in row 3, column 2" in fit.checks.loc["model", "detail"]


@pytest.mark.parametrize("name", ["repeats", "opaque"])
def test_a_stored_fit_with_lists_of_occurrences_keeps_its_results(name):
    fit = ibp.load(path := STORED / f"version-4-{name}.nc")
    with xr.open_dataset(path, group="results", engine="h5netcdf") as then:
        for part in then.data_vars:
            np.testing.assert_allclose(getattr(fit, part), then[part], atol=1e-4)
    assert fit.n_features == 1
    assert fit.model.repeats
    assert fit.model.opaque == (name == "opaque") == ("masks" in fit.posterior)


def test_a_stored_update_gives_the_bits_and_the_neighbours_that_it_gave():
    fit, then = ibp.load(STORED / "version-5-updated.nc"), np.load(STORED / "version-5-bits.npz")
    np.testing.assert_array_equal(fit.hash(then["X"]), then["bits"])
    np.testing.assert_array_equal(fit.nearest(then["X"], 3)[0], then["distances"])
    assert len(np.unique(then["bits"], axis=0)) > 4


@pytest.mark.parametrize("name", ["mixed", "anonymous", "custom", "thinned", "lpm"])
def test_a_fit_of_format_version_6_keeps_its_results(name):
    fit = ibp.load(path := STORED / f"version-6-{name}.nc")
    with xr.open_dataset(path, group="results", engine="h5netcdf") as then:
        for part in then.data_vars:
            np.testing.assert_allclose(getattr(fit, part), then[part], atol=1e-4)
    assert fit.n_features > 0
    assert name != "thinned" or fit.posterior["draw"].values.tolist() == [*range(0, 200, 2)]


def test_a_stored_table_keeps_its_outliers_and_how_it_was_read():
    fit = ibp.load(STORED / "version-6-mixed.nc")
    assert fit.discounted.values.tolist() == [["p3", "a", 987654.25, "outlier"]]
    assert list(fit._run.axes.table) == ["a", "b", "c", "region", "tea"]
    reading = fit._run.axes.reading
    assert (reading["decimal"], reading["layout"]["ticks"]) == (",", ["tea"])


@pytest.mark.slow
def test_a_stored_fit_without_data_predicts_and_carries_on_as_its_checkpoint_does(tmp_path):
    then = np.load(STORED / "version-6-results.npz")
    table = pd.DataFrame(then["table"], columns=list("abc")).rename(index="p{}".format)
    fit = ibp.load(STORED / "version-6-anonymous.nc")
    np.testing.assert_allclose(fit.score(table[5:9]), then["scores"], atol=1e-3)
    path = shutil.copy(STORED / "version-6-checkpoint.nc", tmp_path)
    settings = {"draws": 12, "warmup": 8, "chains": 2, "seed": 0, "checkpoint": path}
    with pytest.warns(UserWarning, match="Discounted"):
        resumed = ibp.fit(ibp.IBP(max_features=4), table, **settings)
    more = fit.sample_more(2, X=table)
    xr.testing.assert_identical(more.posterior["log_joint"], resumed.posterior["log_joint"])


def test_a_stored_encoder_of_blends_gives_the_bits_that_it_gave():
    then, fit = np.load(STORED / "version-6-results.npz"), ibp.load(STORED / "version-6-lpm.nc")
    encoder = dict(np.load(STORED / "version-6-encoder.npz"))
    for bits in fit.hash(then["X"]), new_bits(encoder, then["X"]):
        np.testing.assert_array_equal(bits, then["bits"])
    assert len(np.unique(then["bits"], axis=0)) > 2


@pytest.mark.parametrize("name", ["covariates", "anonymous"])
def test_a_stored_fit_with_covariates_keeps_its_slopes_and_its_scores(name):
    fit = ibp.load(path := STORED / f"version-7-{name}.nc")
    with xr.open_dataset(path, group="results", engine="h5netcdf") as then:
        for part in "features", "offset", "codes", "slopes":
            np.testing.assert_allclose(getattr(fit, part), then[part], atol=1e-4)
    then = np.load(STORED / "version-7-results.npz")
    scores = fit.score(then["X"][:4], covariates={"age": then["age"][:4], "site": then["site"][:4]})
    np.testing.assert_allclose(scores, then["scores"], atol=1e-2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The fit did not converge", "ignore:The truncation binds")
@pytest.mark.parametrize("version", [4, 7])
def test_a_stored_search_for_features_with_amplitudes_is_carried_on(version, tmp_path):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(40, 2)) @ rng.normal(size=(2, 6)) + rng.normal(0, 0.3, (40, 6))).round(2)
    path = shutil.copy(STORED / f"version-{version}-searching.nc", tmp_path)
    model = ibp.IBP(ibp.LinearGaussian(), amplitudes="signed", max_features=4)
    fit = ibp.fit(model, X, draws=20, warmup=160, chains=2, seed=0, checkpoint=path)
    rebuilt = fit.offset.values + fit.amplitudes.values @ fit.features.values
    assert (X - rebuilt).std() < 0.4
    assert fit.model.correlated is False


def test_signed_amplitudes_from_before_format_version_8_stay_independent():
    fit = ibp.load(STORED / "version-4-mixed.nc")
    assert (fit.model.amplitudes, fit.model.correlated) == ("signed", False)
    np.testing.assert_array_equal(fit.correlations, np.eye(fit.n_features))


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("questionnaire", ["features", "offset", "amplitudes"]),
        # This file's own table of loadings left the bends out of the columns' variances.
        ("traits", ["amplitudes"]),
    ],
)
def test_a_stored_questionnaire_keeps_its_traits(name, parts):
    fit = ibp.load(path := STORED / f"version-8-{name}.nc")
    with xr.open_dataset(path, group="results", engine="h5netcdf") as then:
        for part in parts:
            np.testing.assert_allclose(getattr(fit, part), then[part], atol=1e-4)
    assert fit.n_features == 2
    assert "bends" in fit.posterior


def test_a_stored_fit_of_counts_keeps_its_catalogue_and_its_results():
    fit = ibp.load(path := STORED / "version-8-counts.nc")
    with xr.open_dataset(path, group="results", engine="h5netcdf") as then:
        for part in "features", "codes", "amplitudes":
            np.testing.assert_allclose(getattr(fit, part), then[part], rtol=1e-4, atol=1e-6)
    assert list(fit.features["name"].values) == ["<b>third</b>", "first", "decoy", "=last", "new 4"]
    assert fit.model.likelihood.profile.shape == (96,)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The fit did not converge", "ignore:The model does not fit")
def test_a_stored_fit_that_was_tempered_keeps_its_temperature_as_it_carries_on(tmp_path):
    path = shutil.copy(STORED / "version-8-tempered.nc", tmp_path)
    fit = ibp.load(path)
    more = fit.sample_more(2)
    asked = ibp.TransformedIBP(None, CLIP, 20, repeats=True, amplitudes="positive", max_features=6)
    with xr.open_dataset(path, group="data", engine="h5netcdf") as data:
        X = data["X"].values
    resumed = ibp.fit(asked, X, chains=2, draws=8, warmup=80, seed=0, checkpoint=path)
    for each in fit, more, resumed:
        assert (each.model.temperature, each.model.autoregression, each.n_features) == (3, None, 3)
    xr.testing.assert_identical(more.posterior["log_joint"], resumed.posterior["log_joint"])


@pytest.mark.parametrize("name", ["recording", "game"])
def test_a_stored_recording_or_film_keeps_its_features_and_its_occurrences(name):
    fit = ibp.load(path := STORED / f"version-9-{name}.nc")
    with xr.open_dataset(path, group="results", engine="h5netcdf") as then:
        np.testing.assert_allclose(fit.features, then["features"], atol=1e-4)
    assert fit.n_features == 3
    columns = ["row", "feature", "x"]
    then = np.load(STORED / "version-9-occurrences.npz")[name]
    np.testing.assert_array_equal(fit.occurrences()[columns], then)
