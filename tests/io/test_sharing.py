"""What users pass on holds no row, name or set-aside text, and a saved fit is small."""

from pathlib import Path

import h5py
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

import ibpzoo as ibp
from ibpzoo.models.supervision.basis import points_of
from ibpzoo.models.supervision.centroids import centroids_of
from tests.marks import cases

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = 60
QUICK = {"draws": 10, "warmup": 0, "chains": 2, "seed": 0}
WILD = 987654.25


def arrays_in(path):
    found = []
    with h5py.File(path) as file:
        file.visititems(lambda _, own: found.append(own[()]) if hasattr(own, "shape") else None)
        return [*map(np.asarray, found), np.array(str(dict(file.attrs)), "U").astype("S")]


def bytes_in(path):
    """All that a fit's file holds, unpacked."""
    parts = (
        repr(a.tolist()).encode() if a.dtype == object else a.tobytes() for a in arrays_in(path)
    )
    return b"".join(parts)


def holds_column(path, column):
    """Whether some run of numbers in a fit's file is the column, in any units."""
    known = np.abs(column) < WILD
    for array in (a for a in arrays_in(path) if a.dtype.kind == "f" and len(column) in a.shape):
        runs = np.moveaxis(array, array.shape.index(len(column)), -1).reshape(-1, len(column))
        if (pd.DataFrame(runs.T[known]).corrwith(pd.Series(column[known])).abs() > 0.99).any():
            return True
    return column[known][7].tobytes() in bytes_in(path)


@pytest.fixture(scope="module")
def patients():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=["a", "b", "c"])
    table.iloc[3, 0] = WILD
    table["mail"] = [f"secret{i}@example.org" for i in range(ROWS)]
    table["region"] = ["NA", "north", "south"] * 20
    return table.rename(index="Person {:02d}".format)


@pytest.fixture(scope="module", params=cases(["mixed", "numbers"], "mixed"))
def fitted(request, patients):
    table = patients if request.param == "mixed" else patients[["a", "b", "c"]]
    return ibp.fit(ibp.IBP(max_features=4), table, **QUICK), table


def test_a_saved_fit_has_its_rows_but_never_a_set_aside_column(fitted, tmp_path):
    fit, table = fitted
    fit.save(path := tmp_path / "fit.nc")
    assert b"secret" not in bytes_in(path)
    assert b"Person 03" in bytes_in(path)
    assert holds_column(path, table["b"].to_numpy())
    pd.testing.assert_frame_equal(
        ibp.load(path).impute(), table.drop(columns="mail", errors="ignore")
    )


def test_a_fit_saved_without_data_has_no_row_and_still_predicts(fitted, tmp_path):
    fit, table = fitted
    fit.save(path := tmp_path / "fit.nc", data=False)
    content = bytes_in(path)
    for secret in b"secret", b"Person", b"987654", np.float64(WILD).tobytes():
        assert secret not in content
    assert not holds_column(path, table["b"].to_numpy())
    loaded = ibp.load(path)
    xr.testing.assert_identical(loaded.features, fit.features)
    with_data, without = fit.score(table[5:]), loaded.score(table[5:])
    assert (abs(without - with_data) <= 4 * (without["error"] + with_data["error"])).all()
    assert loaded.checks["passed"].equals(fit.checks["passed"])
    assert "outliers were discounted" in " ".join(str(loaded).split())
    loaded.report(tmp_path / "fit.html", rows=True)
    with pytest.raises(ValueError, match="data was not saved"):
        loaded.impute()
    if "region" in table:
        with pytest.raises(ValueError, match="saved with data=False"):
            loaded.sample_more(2, X=table)
    else:
        more = loaded.sample_more(2, X=table).posterior["log_joint"]
        xr.testing.assert_identical(more, fit.sample_more(2).posterior["log_joint"])


@pytest.mark.parametrize("rows", [False, True])
def test_a_report_shows_rows_only_when_asked(fitted, tmp_path, rows):
    fit, table = fitted
    fit.report(tmp_path / "fit.html", rows=rows)
    page = (tmp_path / "fit.html").read_text("utf-8")
    first_cell = f"{table['b'].iloc[0]:.3g}".replace("-", "−")
    assert [text in page for text in ("Person", "987654", f">{first_cell}<")] == [rows] * 3
    assert "secret" not in page


def test_an_encoder_and_a_hash_code_without_data_hold_no_training_row(
    classes, probit_fit, tmp_path
):
    probit_fit.save_encoder(tmp_path / "encoder.npz")
    encoder = dict(np.load(tmp_path / "encoder.npz"))
    points = points_of(encoder, classes.X)
    apart = cdist(points, points) + np.diag(np.full(len(points), np.inf))
    assert (cdist(points, encoder["anchors"]).min(1) > 0.1 * apart.min(1)).all()
    probit_fit.save(path := tmp_path / "fit.nc", data=False)
    assert not holds_column(path, classes.X[:, 0])
    np.testing.assert_array_equal(ibp.load(path).hash(classes.X), probit_fit.hash(classes.X))


def test_rows_that_repeat_are_not_their_own_centroids():
    points = np.repeat(np.random.default_rng(0).integers(0, 9, (20, 2)), 10, 0) / 8
    assert cdist(points, centroids_of(points, 1000, np.random.default_rng(0))).min() > 1e-4


def test_an_old_encoder_of_rows_is_not_passed_on_in_silence(tmp_path):
    fit = ibp.load(Path(__file__).parents[1] / "stored/version-3-lpm.nc")
    with pytest.warns(UserWarning, match="hold training rows"):
        fit.save_encoder(tmp_path / "encoder.npz")
    with pytest.raises(ValueError, match="rows cannot be left out"):
        fit.save(tmp_path / "fit.nc", data=False)


@pytest.mark.slow
@pytest.mark.parametrize("budget", [2**15, 2**18])
def test_a_long_fit_is_thinned_and_still_predicts_and_resumes_exactly(
    patients, tmp_path, monkeypatch, budget
):
    monkeypatch.setattr("ibpzoo.sampler.draws.SAVED_BYTES", budget)
    table = patients[["a", "b", "c"]]
    fit = ibp.fit(ibp.IBP(max_features=4), table, **QUICK | {"draws": 450})
    fit.save(tmp_path / "fit.nc")
    loaded = ibp.load(tmp_path / "fit.nc")
    assert 100 <= loaded.posterior.sizes["draw"] < fit.posterior.sizes["draw"] == 450
    assert ("Z" in loaded.posterior) == (budget == 2**18)
    xr.testing.assert_identical(
        loaded.posterior["features"], fit.posterior["features"].sel(draw=loaded.posterior["draw"])
    )
    for first, second in (fit, loaded), (fit.sample_more(451), loaded.sample_more(451)):
        assert str(first) == str(second)
        xr.testing.assert_identical(first.score(table[5:]), second.score(table[5:]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ibp.IBP(ibp.CustomLikelihood(lambda total: dist.StudentT(3, total, 0.3)), max_features=4),
        ibp.IBP(alpha=dist.FoldedDistribution(dist.Normal(1.0, 1.0)), max_features=4),
    ],
    ids=["likelihood", "prior"],
)
@pytest.mark.usefixtures("unoptimised")
def test_a_fit_with_code_of_ones_own_is_saved_and_takes_it_back(patients, tmp_path, model):
    table = patients[["a", "b", "c"]].clip(-3, 3)
    fit = ibp.fit(model, table, **QUICK)
    fit.save(path := tmp_path / "fit.nc")
    bare = ibp.load(path)
    xr.testing.assert_identical(bare.posterior, fit.posterior)
    assert str(bare) == str(fit)
    bare.report(tmp_path / "fit.html", rows=True)
    bare.save(path)
    with pytest.raises(ValueError, match=r"load\(path, model=model\)"):
        bare.sample_more(2)
    with pytest.raises(ValueError, match="Give the whole model that was fitted"):
        ibp.load(path, model=ibp.IBP())
    whole = ibp.load(path, model=model)
    xr.testing.assert_identical(whole.score(table), fit.score(table))
    xr.testing.assert_identical(whole.sample_more(2).posterior, fit.sample_more(2).posterior)
