import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ibpzoo as ibp
from ibpzoo.cli import main
from ibpzoo.io.writing import write_table
from tests.processes import run_python


@pytest.fixture(autouse=True)
def _in_a_folder_with_data(blocks, tmp_path, monkeypatch):
    np.save(tmp_path / "blocks.npy", blocks.X)
    monkeypatch.chdir(tmp_path)


def test_fit_saves_draws_and_reports_and_summary_repeats_it(blocks, tmp_path, capsys):
    fit = ibp.fit(blocks.X, seed=0, draws=20)
    arguments = ["blocks.npy", "--out", "fit.nc", "--seed", "0", "--plot", "parts.png"]
    assert main(["fit", *arguments, "--draws", "20", "--progress"]) == 0
    out, err = capsys.readouterr()
    assert out == f"{fit.summary()}\n"
    assert "Read 100 rows of 6 x 6 with 0 gaps." in err
    assert "100%" in err
    assert (tmp_path / "parts.png").read_bytes().startswith(b"\x89PNG")
    assert ibp.load("fit.nc").features.equals(fit.features)
    assert main(["summary", "fit.nc"]) == 0
    assert capsys.readouterr().out == out


def test_the_prediction_commands_write_what_the_methods_return(blocks):
    fit = ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=10)
    fit.save("fit.nc")
    X = np.where(np.eye(6), np.nan, blocks.X)
    np.save("new.npy", X)
    for command in "score", "encode", "impute":
        assert main([command, "fit.nc", "new.npy", "--out", f"{command}.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("score.csv")["score"], fit.score(X))
    np.testing.assert_allclose(pd.read_csv("encode.csv", index_col="row"), fit.encode(X))
    np.testing.assert_allclose(
        np.loadtxt("impute.csv", delimiter=","), fit.impute(X).reshape(100, -1)
    )
    assert main(["impute", "fit.nc", "new.npy", "--out", "copies.npy", "--draws", "2"]) == 0
    np.testing.assert_array_equal(np.load("copies.npy"), fit.impute(X, draws=2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.npy --out fit.nc", "no file absent.npy"),
        ("fit blocks.npy --out absent/fit.nc", "folder does not exist"),
        ("fit blocks.npy --out .", "is a folder"),
        ("fit blocks.npy --out blocks.npy", "must be different files"),
        ("fit blocks.npy --out fit.nc --plot parts.doc", "end its name in .png"),
        ("fit blocks.npy --out fit.nc --likelihood noisy-or", "needs 0/1 data"),
        ("fit blocks.npy --out fit.nc --feature-shape 3 3", "Add --model tibp"),
        ("fit blocks.npy --out fit.nc --model tibp --feature-shape 9 9", "does not fit"),
        ("fit blocks.npy --out fit.nc --max-features 0", "max_features must be"),
        ("fit blocks.npy --out fit.nc --rotations 0 90", "Add --model tibp"),
        ("fit blocks.npy --out fit.nc --model typed --flips", "two or more of"),
        ("score fit.nc blocks.npy --out scores.txt", "end its name in .csv or .npy"),
        ("impute fit.nc blocks.npy --out blocks.npy", "must be different files"),
        ("experiment one-or-two --out study --settings mine", "Choose paper or learned"),
        ("experiment one-or-two --out study --ratings absent.csv", "no file absent.csv"),
        ("summary blocks.npy", "not a fit saved by ibpzoo"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(arguments, message, tmp_path, capsys):
    assert main(arguments.split()) == 2
    out, err = capsys.readouterr()
    assert not out
    assert message in err
    assert err.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["blocks.npy"]


MOVES, TURNS, SIZES = ibp.Translations(), ibp.Rotations([-15, 0]), ibp.Scalings([1, 2])


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("tibp", ibp.TransformedIBP(transforms=MOVES * TURNS * SIZES)),
        ("tibp --still --flips", ibp.TransformedIBP(transforms=TURNS * SIZES * ibp.Flips())),
        (
            "typed",
            ibp.TypedTransformedIBP(types={"rotation": MOVES * TURNS, "size": MOVES * SIZES}),
        ),
    ],
)
def test_flags_choose_the_transformations(flags, model, blocks_fit, monkeypatch):
    asked = []
    monkeypatch.setattr("ibpzoo.api.fitting.fit", lambda m, X, **_: asked.append(m) or blocks_fit)
    command = f"fit blocks.npy --out fit.nc --rotations -15 0 --scalings 1 2 --model {flags}"
    assert main(command.split()) == 0
    assert asked == [model]


def test_it_says_in_one_line_what_it_read(blocks_fit, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("ibpzoo.api.fitting.fit", lambda *_, **__: blocks_fit)
    (tmp_path / "votes.csv").write_text("party;a;b;c\nleft;y;n;n\nleft;?;y;n\nleft;n;n;y\n")
    flags = ["--drop", "4", "--no-categories", "--model", "ibp", "--out", "fit.nc"]
    assert main(["fit", "votes.csv", *flags]) == 0
    assert capsys.readouterr().err == (
        "Read 3 rows of 2 with 1 gaps; semicolons between the values; line 1 is the header; "
        "dropped: column 'c'; set aside as text: column 'party'. Likelihood: NoisyOr.\n"
    )


def test_a_name_like_a_formula_is_written_as_text_and_read_back(tmp_path):
    names = ["=SUM(A1)", "+cmd", "-2+3", "@x", "'=a", "-1"]
    write_table(tmp_path / "out.csv", pd.DataFrame(np.eye(6), names, names).rename_axis("row"))
    cells = pd.read_csv(tmp_path / "out.csv", index_col="row", dtype=str)
    assert list(cells.index) == list(cells.columns) == [f"'{n}" for n in names[:-1]] + ["-1"]
    back = ibp.read(tmp_path / "out.csv")
    assert list(back.index) == list(back.columns) == names


def test_a_fit_that_cannot_be_saved_as_asked_is_saved_elsewhere(
    blocks_fit, tmp_path, monkeypatch, capsys
):
    (tmp_path / "gone").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("ibpzoo.api.fitting.fit", lambda *_, **__: os.rmdir("gone") or blocks_fit)
    assert main(["fit", "blocks.npy", "--out", "gone/fit.nc"]) == 2
    spare = capsys.readouterr().err.split("is saved as ")[1].removesuffix(".\n")
    assert ibp.load(spare).features.equals(blocks_fit.features)


def test_the_command_starts_without_jax(pytestconfig):
    script = "import sys, ibpzoo.cli; print('jax' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=pytestconfig.rootpath)
    assert output.strip() == b"False"


@pytest.mark.slow
def test_another_process_finds_every_program_in_the_cache(blocks):
    ibp.fit(ibp.IBP(), blocks.X, draws=2, seed=0).summary()
    script = """if True:
        import sys
        from ibpzoo import cli
        from ibpzoo.inference.runtime import compiler
        compiler.compile_lowered = None
        sys.exit(cli.main("fit blocks.npy --out fit.nc --draws 2 --seed 0".split()))
    """
    for hash_seed in "12":  # these give sets of names different orders
        run_python(script, PYTHONHASHSEED=hash_seed)


def test_a_fault_of_ours_is_not_passed_off_as_the_users(tmp_path, monkeypatch, capsys):
    (tmp_path / "fit.nc").write_text("not a fit")
    command = ["summary", str(tmp_path / "fit.nc")]
    assert main(command) == 2
    assert "--traceback" not in capsys.readouterr().err
    monkeypatch.setattr("ibpzoo.io.storage.read_with", lambda *_: int("a bug"))
    assert main(command) == 2
    assert "may be a fault in ibpzoo. Add --traceback" in capsys.readouterr().err
    with pytest.raises(ValueError, match="a bug"):
        main([*command, "--traceback"])
