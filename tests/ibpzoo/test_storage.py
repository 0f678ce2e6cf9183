import json
import warnings

import h5py
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import ibpzoo as ibp
from ibpzoo import spec, storage


@pytest.fixture
def saved(blocks, tmp_path):
    ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=50).save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def assert_same(a, b):
    assert a.model == b.model
    assert str(a.summary()) == str(b.summary())
    for name in ("posterior", "features", "offset", "codes"):
        xr.testing.assert_identical(getattr(a, name), getattr(b, name))


def test_fifty_draws_saved_and_fifty_more_are_a_hundred(blocks, saved):
    half = ibp.load(saved)
    assert_same(half.sample_more(50), ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=100))
    assert half.posterior.sizes["draw"] == 50


def test_a_transformed_fit_comes_back_and_carries_on(scenes_fit, tmp_path):
    scenes_fit.save(tmp_path / "fit.nc")
    assert_same(ibp.load(tmp_path / "fit.nc").sample_more(3), scenes_fit.sample_more(3))


@pytest.mark.filterwarnings("ignore:The truncation binds")
def test_a_file_of_format_version_1_opens_whole_and_carries_on(pytestconfig):
    fit = ibp.load(pytestconfig.rootpath / "tests/stored/version-1.nc")
    np.testing.assert_array_equal(fit.features, [[1, 0, 1]])
    assert fit.posterior["log_joint"].mean() == pytest.approx(-92.14, abs=0.01)
    assert fit.codes.mean() == pytest.approx(0.988, abs=0.001)
    more = fit.sample_more(2).posterior
    xr.testing.assert_identical(more["Z"].isel(draw=slice(10)), fit.posterior["Z"])
    assert more.sizes["draw"] == 12


def test_a_file_of_format_version_2_opens_whole_and_carries_on(pytestconfig):
    fit = ibp.load(pytestconfig.rootpath / "tests/stored/version-2.nc")
    assert fit.features.to_pandas().to_dict("list") == {"a": [1], "b": [0], "c": [1]}
    assert fit.posterior["log_joint"].mean() == pytest.approx(-16.08, abs=0.01)
    assert list(fit.impute().columns) == ["a", "b", "c"]
    more = fit.sample_more(2).posterior
    xr.testing.assert_identical(more["Z"].isel(draw=slice(10)), fit.posterior["Z"])
    assert more.sizes["draw"] == 12


@pytest.mark.parametrize("name", ["probit_fit", "gaussian_fit", "extended_fit"])
def test_a_hash_code_survives_saving_and_more_draws(name, classes, request, tmp_path):
    fit = request.getfixturevalue(name)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 16)) * 3
    base = rng.random((3000, 13)) < 0.5 if name == "extended_fit" else None
    fit.save(tmp_path / "fit.nc")
    longer = ibp.load(tmp_path / "fit.nc").sample_more(20)
    assert_same(longer, fit.sample_more(20))
    np.testing.assert_array_equal(longer.hash(rows, base), fit.hash(rows, base))
    np.testing.assert_array_equal(longer.bit_weights, fit.bit_weights)
    np.testing.assert_array_equal(longer.triplets, fit.triplets)
    np.testing.assert_array_equal(
        longer.nearest(rows, 3, base_codes=base), fit.nearest(rows, 3, base_codes=base)
    )


@pytest.mark.parametrize("name", ["lpm", "lgm"])
def test_a_stored_hash_code_gives_the_bits_that_it_gave(name, pytestconfig):
    folder = pytestconfig.rootpath / "tests/stored"
    fit, expected = (
        ibp.load(folder / f"version-3-{name}.nc"),
        np.load(folder / "version-3-bits.npz"),
    )
    np.testing.assert_array_equal(fit.hash(expected["X"], expected["base"]), expected[name])
    assert len(np.unique(expected[name][:, 2:], axis=0)) > 2


def test_xarray_alone_can_read_the_results(saved):
    with xr.open_datatree(saved, engine="h5netcdf") as tree:
        assert tree.attrs["format_version"] == 3
        assert json.loads(tree.attrs["model"])["likelihood"]["type"] == "LinearGaussian"
        xr.testing.assert_equal(tree["results/codes"], ibp.load(saved).codes)


def test_large_data_is_given_again_and_checked(blocks, saved, monkeypatch):
    whole = ibp.load(saved)
    monkeypatch.setattr(storage, "MOST_CELLS", 10)
    whole.save(saved)
    fit = ibp.load(saved)
    with pytest.raises(ValueError, match=r"sample_more\(draws, X=X\)"):
        fit.sample_more(5)
    with pytest.raises(ValueError, match="not the data that this fit was made from"):
        fit.sample_more(5, X=blocks.X[::-1])
    assert_same(fit.sample_more(5, X=blocks.X), whole.sample_more(5))


def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch):
    fit, before = ibp.load(saved), saved.read_bytes()

    def fill_the_disk(tree, path, **options):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(xr.DataTree, "to_netcdf", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        fit.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_newer_file_asks_for_an_upgrade(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["format_version"] = 4
    with pytest.raises(ValueError, match=r"format version 4.*Upgrade"):
        ibp.load(saved)


@pytest.mark.parametrize("fault", ["cut", "text", "foreign", "unknown class"])
def test_any_other_file_gets_a_clear_message(saved, fault):
    if fault == "foreign":
        xr.Dataset({"a": 1}).to_netcdf(saved, engine="h5netcdf")
    elif fault == "unknown class":
        with h5py.File(saved, "r+") as file:
            file.attrs["model"] = json.dumps({"type": "Path"})
    else:
        saved.write_bytes(saved.read_bytes()[:9000] if fault == "cut" else b"1,2\n")
    with pytest.raises(ValueError, match="not a fit saved by ibpzoo"):
        ibp.load(saved)


numbers = st.floats(0.01, 0.99)
chances = st.none() | numbers | st.builds(dist.Beta, numbers, numbers)
scales = (
    st.none()
    | numbers
    | st.builds(dist.Gamma, numbers, numbers)
    | st.builds(dist.LogNormal, numbers, numbers)
    | st.builds(dist.TruncatedNormal, numbers, numbers, low=numbers)
)
likelihoods = (
    st.none()
    | st.builds(ibp.NoisyOr, chances, chances, chances)
    | st.builds(ibp.LinearGaussian, scales, scales, st.booleans())
)
common = {"alpha": scales, "max_features": st.none() | st.integers(1, 99)}

transforms = st.recursive(
    st.builds(ibp.Translations, st.sampled_from([None, 0, (0, 1)]))
    | st.builds(ibp.Rotations, st.lists(numbers, min_size=1, unique=True))
    | st.builds(ibp.Scalings, st.lists(numbers, min_size=1, unique=True))
    | st.sampled_from([ibp.Flips(), ibp.Warps({"type": [[2, 1, 0]], "one": [[1]]})]),
    lambda inner: st.builds(lambda a, b: a * b, inner, inner),
    max_leaves=3,
)
frames = st.sampled_from([None, (2, 3)])


@given(
    st.builds(ibp.IBP, likelihoods, **common)
    | st.builds(ibp.SupervisedGaussianIBP, weights=scales, slip=numbers, **common)
    | st.builds(ibp.TransformedIBP, likelihoods, transforms, frames, **common)
    | st.builds(
        ibp.TypedTransformedIBP,
        likelihoods,
        st.fixed_dictionaries({"type": transforms, "other": transforms}),
        st.none() | st.tuples(numbers, numbers),
        frames,
    )
)
def test_a_model_survives_json(model):
    X = np.random.default_rng(0).normal(size=(3, 4, 4))
    for form in (model, model.resolved(X, (4, 4))):
        assert spec.from_spec(json.loads(json.dumps(spec.to_spec(form)))) == form


def test_a_users_function_is_stored_as_its_table():
    model = ibp.TransformedIBP(ibp.NoisyOr(), ibp.Warps({"down": np.flipud})).resolved(None, (2, 2))
    assert spec.to_spec(model.transforms) == {"type": "Warps", "tables": {"down": [[3, 4], [1, 2]]}}


def test_a_prior_that_cannot_be_saved_is_named_before_sampling():
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="a Gompertz"):
        ibp.fit(ibp.IBP(alpha=dist.Gompertz(1.0)), np.eye(3))
