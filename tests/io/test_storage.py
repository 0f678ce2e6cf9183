import json
import shutil
import warnings
from pathlib import Path

import h5py
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import ibpzoo as ibp
from ibpzoo.models import spec
from tests import prepared


@pytest.fixture
def saved(tmp_path):
    return Path(shutil.copy(prepared.FOLDER / "table.nc", tmp_path / "fit.nc"))


def assert_same(a, b):
    """The first may have come through a file, and so have only some of the draws."""
    assert a.model == b.model
    assert str(a.summary()) == str(b.summary())
    kept = a.posterior
    assert set(b.posterior) - set(kept) <= {"Z", "R"}
    assert kept.sizes["draw"] >= min(b.posterior.sizes["draw"], 100)
    xr.testing.assert_identical(kept, b.posterior[list(kept)].sel(draw=kept["draw"]))
    for name in ("features", "offset", "codes"):
        xr.testing.assert_identical(getattr(a, name), getattr(b, name))


def test_fifty_draws_saved_and_fifty_more_are_a_hundred(blocks, tmp_path):
    ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=50).save(tmp_path / "fit.nc")
    half = ibp.load(tmp_path / "fit.nc")
    assert_same(half.sample_more(50), ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=100))
    assert half.posterior.sizes["draw"] == 50


@pytest.mark.slow
def test_a_transformed_fit_comes_back_and_carries_on(tmp_path):
    scenes_fit = prepared.sampled("scenes")
    scenes_fit.save(tmp_path / "fit.nc")
    assert_same(ibp.load(tmp_path / "fit.nc").sample_more(3), scenes_fit.sample_more(3))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lpm", "lgm", "extended"])
def test_a_hash_code_survives_saving_and_more_draws(name, tmp_path):
    fit = prepared.sampled(name)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 16)) * 3
    base = rng.random((3000, 13)) < 0.5 if name == "extended" else None
    fit.save(tmp_path / "fit.nc")
    longer = ibp.load(tmp_path / "fit.nc").sample_more(20)
    assert_same(longer, fit.sample_more(20))
    np.testing.assert_array_equal(longer.hash(rows, base), fit.hash(rows, base))
    np.testing.assert_array_equal(longer.bit_weights, fit.bit_weights)
    np.testing.assert_array_equal(longer.triplets, fit.triplets)
    np.testing.assert_array_equal(
        longer.nearest(rows, 3, base_codes=base), fit.nearest(rows, 3, base_codes=base)
    )


def test_xarray_alone_can_read_the_results(saved):
    with xr.open_datatree(saved, engine="h5netcdf") as tree:
        assert tree.attrs["format_version"] == 6
        assert json.loads(tree.attrs["model"])["likelihood"]["type"] == "LinearGaussian"
        xr.testing.assert_equal(tree["results/codes"], ibp.load(saved).codes)


def test_large_data_is_given_again_and_checked(blocks, blocks_fit, saved, monkeypatch):
    whole = blocks_fit
    monkeypatch.setattr("ibpzoo.data.observations.MOST_CELLS", 10)
    whole.save(saved)
    fit = ibp.load(saved)
    with pytest.raises(ValueError, match=r"sample_more\(draws, X=X\)"):
        fit.sample_more(5)
    with pytest.raises(ValueError, match="not the data that this fit was made from"):
        fit.sample_more(5, X=blocks.X[::-1])
    assert_same(fit.sample_more(5, X=blocks.X), whole.sample_more(5))


def test_a_save_that_fills_the_disk_leaves_the_earlier_file(saved, full_disk):
    fit, before = ibp.load(saved), saved.read_bytes()
    with full_disk(), pytest.raises(OSError, match=r"Cannot write .*earlier file .* is unchanged"):
        fit.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.slow
@settings(max_examples=4)
@given(st.lists(st.text(st.characters(exclude_categories=["Cs", "Cc"])), min_size=3), st.data())
def test_a_fit_survives_a_file_whatever_its_names(blocks, tmp_path_factory, names, data):
    rows = [f"{names[i % len(names)]}{i}" for i in range(100)]
    X = xr.DataArray(blocks.X, {"scene": rows, "x": np.arange(6) / 4}, ("scene", "y", "x"))
    seed, draws = data.draw(st.integers(0, 2**70)), data.draw(st.integers(1, 20))
    fit = ibp.fit(ibp.IBP(), X, seed=seed, draws=draws, warmup=40)
    path = tmp_path_factory.getbasetemp() / "any.nc"
    fit.save(path)
    assert_same(ibp.load(path), fit)
    assert_same(ibp.load(path).sample_more(2), fit.sample_more(2))
    xr.testing.assert_identical(ibp.load(path).impute(), fit.impute())


def test_a_newer_file_asks_for_an_upgrade(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["format_version"] = 10
    with pytest.raises(ValueError, match=r"format version 10.*Upgrade"):
        ibp.load(saved)


@pytest.mark.parametrize("fault", ["cut", "text", "foreign", "unknown class", "link", "rot"])
def test_any_other_file_gets_a_clear_message(saved, fault):
    if fault == "foreign":
        xr.Dataset({"a": 1}).to_netcdf(saved, engine="h5netcdf")
    elif fault == "unknown class":
        with h5py.File(saved, "r+") as file:
            file.attrs["model"] = json.dumps({"type": "Path"})
    elif fault == "link":
        with h5py.File(saved, "r+") as file:
            file["data/more"] = h5py.ExternalLink("other.nc", "/")
    elif fault == "rot":
        with h5py.File(saved) as file:
            place = file["draws/features"].id.get_chunk_info(0).byte_offset
        content = bytearray(saved.read_bytes())
        content[place + 9] ^= 1
        saved.write_bytes(content)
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


def test_a_model_that_cannot_be_saved_is_named_before_sampling():
    class Mine(ibp.IBP):
        pass

    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="a Mine"):
        ibp.fit(Mine(), np.eye(3))


@pytest.mark.slow
def test_a_flipped_bit_gives_the_same_fit_or_a_refusal(saved):
    content, fit = np.fromfile(saved, np.uint8), ibp.load(saved)
    for bit in np.random.default_rng(0).choice(8 * len(content), 200, replace=False):
        damaged = content.copy()
        damaged[bit // 8] ^= 1 << bit % 8
        damaged.tofile(saved)
        try:
            again = ibp.load(saved)
        except ValueError as error:
            assert "damaged" in str(error)  # noqa: PT017
        else:
            assert_same(again, fit)


def test_every_array_of_numbers_has_its_own_checksum(saved):
    checked = {}

    def visit(name, item):
        if isinstance(item, h5py.Dataset) and item.ndim and item.id.get_storage_size():
            checked[name] = item.fletcher32 or item.dtype.kind == "O"

    with h5py.File(saved) as file:
        file.visititems(visit)
    assert len(checked) > 20
    assert [name for name in checked if not checked[name]] == []
