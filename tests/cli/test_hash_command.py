import numpy as np
import pandas as pd
import pytest

import ibpzoo as ibp
from ibpzoo.cli import main
from ibpzoo.cli.code_files import read_codes, read_triplets

QUICK = ["--max-features", "8", "--draws", "60", "--warmup", "160", "--chains", "2", "--seed", "0"]


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(classes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(classes.X, [f"{i:03}" for i in range(60)]).add_prefix("x")
    table.insert(3, "kind", np.array(["cat", "dog", "eel", "fox"])[classes.y])
    table.to_csv("pets.csv")
    np.savez("pets.npz", X=classes.X, y=classes.y)


@pytest.mark.slow
def test_fit_hash_and_extend(classes, capsys):
    arguments = ["pets.csv", "--labels", "kind", *QUICK]
    assert main(["fit", *arguments, "--out", "first.nc", "--encoder", "first.npz"]) == 0
    out, err = capsys.readouterr()
    assert out.splitlines()[1].startswith("SupervisedProbitIBP, on 60 rows of 16:")
    assert "labels from column 'kind'" in err
    assert main(["hash", "first.nc", "pets.csv", "--out", "first.csv"]) == 0
    first = pd.read_csv("first.csv", dtype={"row": str}, index_col="row")
    np.testing.assert_array_equal(first, ibp.load("first.nc").hash(classes.X))
    assert (first.index[7], first.columns[0]) == ("007", "bit_0")
    assert np.load("first.npz")["weights"].shape == (180, first.shape[1])

    first[::-1].to_csv("reversed.csv")  # rows are matched by name
    given = ["--base-codes", "reversed.csv"]
    assert main(["fit", *arguments, *given, "--model", "lgm", "--out", "second.nc"]) == 0
    assert main(["hash", "second.nc", "pets.csv", *given, "--out", "second.npy"]) == 0
    np.testing.assert_array_equal(
        np.load("second.npy"), ibp.load("second.nc").hash(classes.X, first)
    )
    assert main(["hash", "second.nc", "pets.npz", "--out", "none.csv"]) == 2
    assert f"needs each row's {first.shape[1]} base bits" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
def test_triplets_come_from_a_file(probit_fit, tmp_path):
    np.savetxt(
        "triplets.csv", probit_fit.triplets[::2, ::-1], "%d", ",", header="L,j,i", comments=""
    )
    assert main(["fit", "pets.npz", "--triplets", "triplets.csv", "--out", "fit.nc", *QUICK]) == 0
    np.testing.assert_array_equal(ibp.load("fit.nc").triplets, probit_fit.triplets[::2])
    (tmp_path / "bare.csv").write_text("0,1,2\n3,4,5\n")
    with pytest.warns(UserWarning, match="is taken as a triplet"):
        assert len(read_triplets(tmp_path / "bare.csv")) == 2


def test_base_codes_in_another_order_are_never_paired_in_silence(tmp_path):
    (tmp_path / "codes.csv").write_text("row,bit_0\n2,1\n0,0\n1,0\n")
    for data in np.eye(3), pd.DataFrame(np.eye(3), ["a", "b", "c"]):
        with pytest.raises(ValueError, match="cannot be matched"):
            read_codes(tmp_path / "codes.csv", data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("pets.csv --labels class", "no column 'class'"),
        ("pets.npz --labels kind", "Choose one with --labels: X, y"),
        ("pets.npz --model lpm", "needs either --labels or --triplets"),
        ("pets.npz --base-codes pets.npz", "--base-codes is for hash codes"),
        ("pets.npz --labels y --base-codes pets.npz", "array named base_codes"),
        ("pets.npz --labels y --encoder pets.npz", "must be different files"),
        ("pets.npz --labels y --model lgm --kernel rbf", "--kernel is for the lpm"),
    ],
)
def test_a_mistake_gets_one_message(arguments, message, capsys):
    assert main(["fit", *arguments.split(), "--out", "fit.nc"]) == 2
    assert message in capsys.readouterr().err
