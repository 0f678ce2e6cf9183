"""A table that goes through ``ibpzoo fit`` and ``impute`` comes back whole, its gaps filled."""

import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import ibpzoo as ibp
from ibpzoo.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = 60
QUICK = ["--draws", "10", "--warmup", "0", "--chains", "2", "--max-features", "4", "--seed", "0"]
LEVELS = {
    "rating": ["Disagree", "Neutral", "Agree", "Strongly agree"],
    "region": ["NA", "EU", "APAC"],
    "code": ["3.1", "3.10", "V58"],
    "postcode": ["02139", "10001", "00501"],
    "smokes": ["Yes", "No"],
    "kids": ["0", "1", "2", "3 or more"],
}


def survey(rng, remarks):
    """Columns of every kind, as text, and the names of those whose gaps are to be filled."""
    columns = {name: rng.permutation(np.resize(own, ROWS)) for name, own in LEVELS.items()}
    columns["weight"] = [f"{value:.3f}" for value in rng.normal(70, 9, ROWS)]
    columns["change"] = [f"{value:.2e}" for value in rng.normal(0, 1e-4, ROWS)]
    columns = {name: np.where(rng.random(ROWS) < 0.1, "", own) for name, own in columns.items()}
    others = {
        "tea": np.where(rng.random(ROWS) < 0.3, "Tea", ""),
        "patient_id": [f"{number:05d}" for number in rng.permutation(9999)[:ROWS]],
        "phone": [f"+1415555{number:04d}" for number in rng.permutation(9999)[:ROWS]],
        "remark": [f"row {i} {rng.choice(remarks)}" * (i % 7 > 0) for i in range(ROWS)],
    }
    order = ["weight", *rng.permutation([*LEVELS, "change"]), *others]
    return pd.DataFrame(columns | others)[order].astype(object), list(columns)


def through_the_commands(folder, *flags, name="given.csv", draws=()):
    given, fit, filled = (str(folder / own) for own in (name, "fit.nc", "filled.csv"))
    assert main(["fit", given, "--out", fit, *QUICK, *flags]) == 0
    assert main(["impute", fit, given, "--out", filled, *draws]) == 0
    with open(filled, newline="", encoding="utf-8") as file:
        names, *rows = csv.reader(file)
    return pd.DataFrame(rows, columns=names, dtype=object)


@pytest.mark.slow
@settings(max_examples=4, phases=[Phase.generate])  # shrinking would take hundreds of fits
@given(
    st.integers(0, 999),
    st.lists(st.text('ab é,;"\r\n', max_size=8).map("x{}x".format), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_every_known_cell_and_every_set_aside_column_is_unchanged(
    tmp_path_factory, seed, remarks, separator
):
    folder, (table, modelled) = (
        tmp_path_factory.mktemp("trip"),
        survey(np.random.default_rng(seed), remarks),
    )
    table.to_csv(folder / "given.csv", index=False, sep=separator, lineterminator="\r\n")
    filled = through_the_commands(folder, "--decimal=.")
    gaps = (table == "") & table.columns.isin(modelled)
    pd.testing.assert_frame_equal(filled.mask(gaps, ""), table)
    for name, levels in LEVELS.items():
        assert set(filled[name]) == set(levels)
    assert filled["weight"].astype(float).between(30, 110).all()
    assert not ibp.read(folder / "filled.csv")[modelled].isna().any(axis=None)


def numbers():
    values = np.random.default_rng(0).normal(size=(ROWS, 3)).round(2)
    values[::5, 1] = np.nan
    return pd.DataFrame(values, columns=["a", "b", "c"])


def test_a_model_of_numbers_gives_back_the_names_the_text_and_the_dropped(tmp_path):
    table = numbers().assign(note=["=1+1", "one\rtwo", "3,5"] * 20, other=7.5)
    table.insert(0, "name", [f"p{i}" for i in range(ROWS)])
    table.to_csv(tmp_path / "given.csv", index=False, sep=";", decimal=",", lineterminator="\r\n")
    flags = "--likelihood", "linear-gaussian", "--drop", "other"
    filled = through_the_commands(tmp_path, *flags)
    assert list(filled) == list(table)
    assert filled["note"].tolist() == ["'=1+1", "one\rtwo", "3,5"] * 20
    assert (filled["name"].tolist(), set(filled["other"])) == (table["name"].tolist(), {"7,5"})
    values = filled[["a", "b", "c"]].astype(float)
    pd.testing.assert_frame_equal(values.where(numbers().notna()), numbers())

    copies = through_the_commands(tmp_path, *flags, draws=("--draws", "2"))
    assert list(copies) == ["draw", "row", *table.columns[1:]]
    assert copies["row"].tolist() == table["name"].tolist() * 2
    first, second = copies["b"].to_numpy().reshape(2, ROWS)
    np.testing.assert_array_equal(first != second, numbers()["b"].isna())


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_a_level_that_is_spelled_as_a_gap_reads_back_as_a_level(tmp_path):
    table = numbers().assign(region=["NA", "north", "south", None] * 15)
    table.rename_axis("case").rename(index="p{}".format).to_parquet(tmp_path / "given.parquet")
    assert list(through_the_commands(tmp_path, name="given.parquet")) == ["case", *table]
    region = ibp.read(tmp_path / "filled.csv")["region"]
    assert (region.hasnans, set(region[::4])) == (False, {"NA"})


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", [ibp.LinearGaussian(), ibp.Mixed()])
@pytest.mark.usefixtures("unoptimised")
def test_nullable_arrow_and_half_columns_are_filled_and_saved(tmp_path, likelihood):
    import pyarrow as pa

    values, table = numbers()["b"].to_numpy(), numbers().astype({"a": np.float16})
    table["b"] = pd.arrays.FloatingArray(values, np.zeros(ROWS, bool))
    table["c"] = pd.arrays.ArrowExtensionArray(pa.array(np.roll(values, 1), from_pandas=False))
    fit = ibp.fit(ibp.IBP(likelihood, max_features=4), table, draws=10, warmup=0, chains=2, seed=0)
    fit.save(tmp_path / "fit.nc")
    for filled in fit.impute(table), ibp.load(tmp_path / "fit.nc").impute():
        assert np.isfinite(filled.to_numpy(float, na_value=np.nan)).all()
        np.testing.assert_array_equal(filled["a"], table["a"])
