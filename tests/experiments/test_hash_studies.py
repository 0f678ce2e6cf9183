import itertools

import numpy as np
import pandas as pd
import pytest

from ibpzoo.cli import main
from ibpzoo.experiments import retrieval, synthetic_hashing
from ibpzoo.experiments.corpus import Corpus, read_corpus
from ibpzoo.experiments.hash_extension import refinement

METHODS = ["Hash", "IBP", "dd-IBP Input", "dd-IBP Output", "LGM", "LPM"]
REFERENCES = ["Reference", "Reference, standardised"]


@pytest.mark.slow
def test_hash_extension_runs_on_the_digits_with_every_column(tmp_path, capsys):
    options = ["--out", str(tmp_path), "--repeats", "1", "--classes", "3", "--draws", "20"]
    assert main(["experiment", "hash-extension", *options]) == 0
    table = pd.read_csv(tmp_path / "table.csv")
    means = table.groupby("method", sort=False)["mean"].mean()
    assert list(means.index) == [*METHODS, "Bayesian averaging", *REFERENCES]
    assert set(table["k"]) == {1, 3, 15, 30}
    assert means["LPM"] > max(means["Hash"], 90)
    assert "dd-IBP Output" in capsys.readouterr().out
    assert (tmp_path / "accuracy.png").stat().st_size > 10_000


@pytest.mark.slow
def test_only_the_kernel_model_learns_the_ring(tmp_path, monkeypatch, capsys):
    monkeypatch.delitem(synthetic_hashing.MODELS, "LGM")  # which saves compiling it
    assert main(["experiment", "synthetic-hashing", "--out", str(tmp_path), "--draws", "30"]) == 0
    found = pd.read_csv(tmp_path / "table.csv", index_col=["layout", "method"])["mAP"]
    assert found["ring", "LPM"] > 90 > max(found["ring", "Euclidean"], found["ring", "linear LPM"])
    assert found["stripes", "linear LPM"] > 90 > found["stripes", "Euclidean"]
    assert "this design is ours" in capsys.readouterr().out
    assert (tmp_path / "bits-ring.png").stat().st_size > 10_000


def test_the_base_code_is_learned_from_the_old_classes_alone():
    # Each attribute is one class's own, so no old row has those of the new classes.
    y = np.repeat(np.arange(5), 70)
    corpus = Corpus("", np.c_[np.eye(5)[y], np.arange(350)], y, np.eye(5, dtype=bool))
    X, labels, base = refinement(corpus, 2, np.random.default_rng(0))
    assert not np.vstack(base)[:, np.unique(labels)].any()
    assert len(set(np.vstack(X)[:, -1])) == 120
    assert [np.unique(part, return_counts=True)[1].tolist() for part in labels] == [[30, 30]] * 2


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "classes.txt").write_text("     1\tantelope\n     2\tgrizzly+bear\n     3\tbat\n")
    (tmp_path / "predicate-matrix-binary.txt").write_text("0 1\n1 1\n1 0\n\n")
    for start, name in enumerate(["bat", "antelope"]):
        (own := tmp_path / "Features" / "cq-hist" / name).mkdir(parents=True)
        np.savetxt(own / f"{name}_0001.txt", [start + np.arange(2688)])
        (own / f"._{name}_0001.txt").write_bytes(b"\xff\x00")
    return tmp_path


def test_the_data_sets_own_folder_reads_as_an_npz_does(folder):
    X = [1 + np.arange(128), np.arange(128)]
    np.savez(folder / "same.npz", X=X, y=[0, 2], attributes=[[0, 1], [1, 1], [1, 0]])
    for ours, theirs in zip(
        read_corpus(folder)[1:], read_corpus(folder / "same.npz")[1:], strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("Features/cq-hist/bat/bat_0002.txt", "1 2 3", "bat_0002.txt has 3 numbers"),
        ("classes.txt", "1 antelope\n2 bat", "must have 2 lines"),
        ("classes.txt", "1 antelope\n2 cow\n3 pig", "bat is not a class"),
        ("predicate-matrix-binary.txt", "0 1\n1 55.3\n1 0", "must be 0 or 1"),
        ("notes.txt", "", "Cannot draw 5 and 10 new classes"),
    ],
)
def test_a_fault_in_the_folder_is_named(file, text, message, folder, capsys):
    (folder / file).write_text(text)
    arguments = ["hash-extension", "--data", str(folder), "--out", str(folder / "out")]
    assert main(["experiment", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_negative_values_have_no_square_roots(tmp_path, capsys):
    np.savez(tmp_path / "signed.npz", X=[[1], [-1]], y=[0, 1], attributes=[[0], [1]])
    options = ["--data", str(tmp_path / "signed.npz"), "--out", str(tmp_path)]
    assert main(["experiment", "hash-extension", "--features", "roots", *options]) == 2
    assert "Leave out --features roots" in capsys.readouterr().err


def test_an_option_of_another_study_is_refused(tmp_path, capsys):
    assert main(["experiment", "base-pairs", "--repeats", "2", "--out", str(tmp_path)]) == 2
    assert "base-pairs does not use --repeats" in capsys.readouterr().err


def test_average_precision_is_the_mean_over_every_order_of_ties():
    distances, relevant = np.array([2, 1, 1, 0, 2, 1]), np.array([1, 0, 1, 0, 0, 1], bool)
    each = []
    for order in map(list, itertools.permutations(range(6))):
        hits = relevant[order][np.argsort(distances[order], kind="stable")]
        each.append(np.mean(np.arange(1, 4) / (np.flatnonzero(hits) + 1)))
    found = retrieval.mean_average_precision(distances[None], relevant[None])
    assert found == pytest.approx(100 * np.mean(each))


def test_tied_votes_are_shared_and_tied_distances_favour_no_class():
    assert retrieval.accuracies(np.array([[4, 9, 9]]), np.array([4]), [1, 2, 3]) == [100, 50, 0]
    first = retrieval.ranked(np.zeros((2000, 10)), 1, np.random.default_rng(0))
    assert np.mean(first < 5) == pytest.approx(0.5, abs=0.04)
