"""A default typed fit: its types, where it says that parts lie, and its commands."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ibpzoo as ibp
from ibpzoo.cli import main

HOOK = np.array([[1, 1, 1], [1, 0, 0], [1, 1, 0]], bool)
FORK = np.array([[1, 0, 1], [0, 1, 0], [0, 1, 0]], bool)


@pytest.fixture(scope="module")
def planted():
    """A hook that turns and a fork that grows, with the centre, angle and factor of each."""
    rng = np.random.default_rng(0)
    X, truth = np.zeros((60, 12, 12), bool), np.full((60, 2, 4), np.nan)
    for row, k in np.argwhere(rng.random((60, 2)) < [0.7, 0.45]):
        turns, factor = (rng.integers(4), 1) if k == 0 else (0, rng.integers(1, 3))
        shape = np.rot90([HOOK, FORK][k], turns).repeat(factor, 0).repeat(factor, 1)
        i, j = rng.integers(13 - len(shape)), 6 * k + rng.integers(7 - len(shape))
        X[row, i : i + len(shape), j : j + len(shape)] = shape
        truth[row, k] = i + (len(shape) - 1) / 2, j + (len(shape) - 1) / 2, 90 * turns, factor
    moves = ibp.Translations()
    types = {
        "turns": moves * ibp.Rotations([0, 90, 180, 270]),
        "grows": moves * ibp.Scalings([1, 2]),
    }
    return X, truth, ibp.fit(ibp.TypedTransformedIBP(types=types, feature_shape=(3, 3)), X, seed=0)


@pytest.mark.slow
def test_both_types_are_named_rightly(planted):
    fit = planted[2]
    assert list(fit.types) == ["turns", "grows"]
    assert (fit.types["probability"] > 0.99).all()
    assert "turns (100%)" in str(fit.summary())
    assert fit.converged, fit.summary()
    assert abs(fit.features - fit.features.round()).max() < 0.05, "alignment must undo the turns"
    np.testing.assert_array_equal(fit.features[1].round(), FORK)


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_parts_are_located_in_pixels_degrees_and_factors(planted):
    _, truth, fit = planted
    places = fit.locate()
    np.testing.assert_allclose(places["probability"], ~np.isnan(truth[..., 0]), atol=0.05)
    for i, name in enumerate("yx"):
        np.testing.assert_array_equal(places[name], truth[..., i])
    np.testing.assert_array_equal(places["factor"], truth[..., 3])
    own = next(i for i in range(4) if (np.rot90(HOOK, i) == fit.features[0].round()).all())
    np.testing.assert_array_equal((places["degrees"][:, 0] + 90 * own) % 360, truth[:, 0, 2])


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_an_image_is_drawn_beside_its_parts(planted):
    X, truth, fit = planted
    row = int(np.flatnonzero(~np.isnan(truth).any((1, 2)))[0])
    data, total, *parts = (a.images[0].get_array() for a in fit.plot_parts(rows=row).axes)
    assert len(parts) == 2
    for image in data, total, sum(parts):
        np.testing.assert_allclose(image, X[row], atol=0.05)
    with pytest.raises(ValueError, match="positions from 0 to 59"):
        fit.plot_parts(rows=[60])


@pytest.mark.slow
def test_a_typed_fit_is_saved_and_carries_on_and_its_command_locates(planted, tmp_path):
    fit = planted[2]
    fit.save(tmp_path / "fit.nc")
    loaded = ibp.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(loaded.types, fit.types)
    xr.testing.assert_identical(loaded.sample_more(2).posterior, fit.sample_more(2).posterior)
    assert main(["locate", str(tmp_path / "fit.nc"), "--out", str(tmp_path / "where.csv")]) == 0
    table = pd.read_csv(tmp_path / "where.csv", index_col=["row", "feature"])
    pd.testing.assert_frame_equal(table, fit.locate().to_dataframe().dropna(), check_dtype=False)


def test_only_models_with_types_and_places_have_them(blocks_fit):
    assert not hasattr(blocks_fit, "types")
    with pytest.raises(ValueError, match="always in the same place"):
        blocks_fit.locate()
