"""Sparse matrices stay sparse."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import ibpzoo as ibp

COUNTS = scipy.sparse.coo_array(np.array([[0, 3, 0], [2, 0, 0], [0, 0, 0], [1, 0, 5]]))


def market(matrix):
    scipy.io.mmwrite(content := io.BytesIO(), matrix)
    return content.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_matrix_market(reader, pack):
    data, _ = reader(pack(market(COUNTS)), "a.mtx")
    np.testing.assert_array_equal(data, COUNTS.toarray())
    assert data.sparse.to_coo().nnz == 4


@pytest.mark.parametrize(("genes", "end"), [("genes", ""), ("features", ".gz")])
def test_10x_genomics_files_give_a_named_row_for_each_cell(reader, tmp_path, genes, end):
    files = {
        "matrix.mtx": market(COUNTS),
        f"{genes}.tsv": b"E1\tCD4\nE2\tTBCE\nE3\tTBCE\nE4\tMARCH1\n",
        "barcodes.tsv": b"AAC-1\nAAG-1\nAAT-1\n",
    }
    for name, content in files.items():
        (tmp_path / f"{name}{end}").write_bytes(gzip.compress(content) if end else content)
    for path in tmp_path, tmp_path / f"matrix.mtx{end}":
        data, _ = reader(path)
        np.testing.assert_array_equal(data, COUNTS.toarray().T)
        assert list(data.columns) == ["CD4", "E2", "E3", "MARCH1"]
        assert list(data.index) == ["AAC-1", "AAG-1", "AAT-1"]
    (tmp_path / f"barcodes.tsv{end}").write_bytes(b"AAC-1\n")
    assert "4 genes and 1 barcodes" in reader(tmp_path)[1]


@pytest.mark.slow
def test_a_large_sparse_matrix_in_a_matlab_file(reader, tmp_path):
    matrix = scipy.sparse.random_array((40_000, 1000), density=1e-4, format="csc", random_state=0)
    scipy.io.savemat(tmp_path / "a.mat", {"X": matrix})
    assert (reader(tmp_path / "a.mat")[0].sparse.to_coo() != matrix).nnz == 0


def test_a_matrix_that_states_an_impossible_size_is_refused(reader):
    header = "%%MatrixMarket matrix coordinate real general\n9 9 999999999999\n1 1 2\n"
    assert "memory" in reader(header, "a.mtx")[1]


def test_zeros_stay_zeros_where_pandas_would_make_them_missing(tmp_path, monkeypatch):
    def as_pandas_3_0(matrix):
        dense = pd.DataFrame(matrix.toarray())
        return dense.mask(dense == 0).astype(pd.SparseDtype(float))

    monkeypatch.setattr(pd.DataFrame.sparse, "from_spmatrix", as_pandas_3_0)
    scipy.io.mmwrite(tmp_path / "X.mtx", scipy.sparse.coo_array(2 * np.eye(3)))
    np.testing.assert_array_equal(ibp.read(tmp_path / "X.mtx"), 2 * np.eye(3))
