"""Files as other people saved them. They are not ours to ship, so these tests need a copy."""

import gzip
import os
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

import ibpzoo as ibp

BESIDE = Path(__file__).parents[4] / "shared/data/as-saved"
FOLDER = Path(os.environ.get("IBPZOO_AS_SAVED", BESIDE))

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="IBPZOO_AS_SAVED names no folder")


@pytest.mark.parametrize("name", ["house-votes-84.data", "house-votes-84_header.data"])
def test_votes(name):
    cells = np.loadtxt(FOLDER / "house-votes-84.data", str, delimiter=",")
    votes = np.where(cells[:, 1:] == "?", np.nan, cells[:, 1:] == "y")
    with pytest.warns(UserWarning, match="set aside as text"):
        np.testing.assert_array_equal(ibp.read(FOLDER / name, categories=False), votes)
    assert ibp.read(FOLDER / name).iloc[:, 0].tolist() == cells[:, 0].tolist()
    assert ibp.read(FOLDER / name, labels=0)["labels"].tolist() == cells[:, 0].tolist()
    assert len(votes) == 435


def test_the_zoo():
    text, book = (ibp.read(FOLDER / name) for name in ("zoo_semicolon_bom.csv", "zoo.xlsx"))
    for data in text, book:
        assert (data.shape, data.index[0], data.index[-1]) == ((101, 17), "aardvark", "wren")
    np.testing.assert_array_equal(text, book)
    old = ibp.read(FOLDER / "zoo.xls")
    assert old.shape == (101, 16)
    assert old.iloc[0].tolist() == text.iloc[0, :16].tolist()


def test_personality_items():
    data = ibp.read(FOLDER / "bfi.csv")
    assert (data.shape, data.isna().sum().sum(), data.index[0]) == ((2800, 28), 731, "61617")
    np.testing.assert_array_equal(data, pd.read_csv(FOLDER / "bfi.csv", index_col=0))


def test_matlab_7_3():
    data = ibp.read(FOLDER / "smtp_v73.mat")
    assert data.shape == (95_156, 3)
    with h5py.File(FOLDER / "smtp_v73.mat") as file:
        np.testing.assert_array_equal(data.T, file["X"])


@pytest.mark.parametrize(
    ("name", "variable", "transpose"),
    [("block_image_set.mat", "data", False), ("20news_w100.mat", "documents", True)],
)
def test_several_variables(name, variable, transpose):
    with pytest.raises(ValueError, match=f"Choose one with variable=: .*{variable}"):
        ibp.read(FOLDER / name)
    stored = scipy.io.loadmat(FOLDER / name)[variable]
    data = ibp.read(FOLDER / name, variable=variable, transpose=transpose)
    np.testing.assert_array_equal(data, stored.T.toarray() if transpose else stored)


def test_digits_under_a_short_header():
    path = FOLDER / "train-images-binary-n200.csv.gz"
    with pytest.raises(ValueError, match=r"has 29 values, but line 2 has 785.*skip=1"):
        ibp.read(path)
    with gzip.open(path) as file:
        digits = np.loadtxt(file, delimiter=",", skiprows=1)[:, 1:].reshape(200, 28, 28)
    np.testing.assert_array_equal(ibp.read(path, skip=1, drop=0, shape=(28, 28)), digits)


@pytest.mark.parametrize("name", ["sample.dta", "sample.por", "sample.sas7bdat", "sample.xpt"])
def test_one_table_from_each_statistical_package(reader, name):
    table = reader(FOLDER / name)[0].rename(columns=str.lower)
    assert (list(table.index), table.shape) == (list("abcde"), (5, 6))
    np.testing.assert_allclose(table["mynum"], [1.1, 1.2, -1000.3, -1.4, 1000.3], 1e-6)
    if name in ("sample.dta", "sample.por"):
        assert table["myord"].dtype == pd.CategoricalDtype(["low", "medium", "high"], ordered=True)


@pytest.mark.parametrize("sheet", ["arts", "other"])
def test_a_table_between_notes(reader, sheet):
    table, said = reader(FOLDER / "deaths.xlsx", sheet=sheet)
    assert table.shape == (10, 5)
    assert "skipped below the table" in said


@pytest.mark.parametrize(
    ("name", "shape", "rate"),
    [
        ("0_george_0.wav", (1, 2384), 8000),
        ("100.hea", (1, 1, 650_000, 2), 360),
        ("test_generator_2.edf", (1, 1, 120_000, 11), 200),
        ("realshort.mp4", (36, 240, 320, 3), 30.02),
        ("filtered_feature_bc_matrix.h5", (1107, 507), None),
    ],
)
def test_recordings_and_counts(name, shape, rate):
    data = ibp.read(FOLDER / name)
    assert (data.shape, data.attrs.get("sampling_rate")) == (shape, pytest.approx(rate, abs=0.01))
