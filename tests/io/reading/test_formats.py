"""Workbooks, MATLAB, Parquet and NumPy files."""

import pickle

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import xlwt

import ibpzoo as ibp

VALUES = np.array([[1.5, 0, 1], [np.nan, -2e3, 0], [1.234, 7, 1], [4, 8, 0]])
ROWS = [[None if np.isnan(value) else value for value in row] for row in VALUES.tolist()]


def workbook(path, **sheets):
    old = path.suffix == ".xls"
    book = xlwt.Workbook() if old else openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.add_sheet(name) if old else book.create_sheet(name)
        for i, row in enumerate(rows):
            if not old:
                sheet.append(row)
            for j, value in enumerate(row if old else ()):
                sheet.write(i, j, value)
    book.save(path)
    return path


@pytest.fixture(params=["book.xlsx", "book.xls"])
def book(request, tmp_path):
    return tmp_path / request.param


@pytest.mark.filterwarnings("error")
def test_a_sheet_with_no_header_keeps_its_first_row(book):
    np.testing.assert_array_equal(ibp.read(workbook(book, data=ROWS)), VALUES)
    named = [[name, *row] for name, row in zip("wxyz", ROWS, strict=True)]
    data = ibp.read(workbook(book, data=named))
    np.testing.assert_array_equal(data, VALUES)
    assert list(data.index) == list("wxyz")


@pytest.mark.filterwarnings("error")
def test_a_table_is_found_below_titles_and_beside_a_sheet_of_notes(book):
    rows = [[None, *row[:2], bool(row[2])] for row in ROWS]
    sheet = [["A survey"], [], [None, "a", "b", "c"], *rows]
    data = ibp.read(workbook(book, notes=[["Read me"], ["first"]], data=sheet))
    np.testing.assert_array_equal(data, VALUES)
    assert list(data.columns) == list("abc")


def test_one_of_several_tables_must_be_chosen(book):
    workbook(book, before=ROWS[:2], after=ROWS)
    with pytest.raises(ValueError, match="sheet=: before, after"):
        ibp.read(book)
    for sheet in "After", 1:
        np.testing.assert_array_equal(ibp.read(book, sheet=sheet), VALUES)


def test_a_formula_that_was_never_worked_out_is_not_a_gap(tmp_path):
    with pytest.raises(ValueError, match=r"Cell B5 .* is a formula"):
        ibp.read(workbook(tmp_path / "book.xlsx", data=[*ROWS, [1, "=A1+1", 0]]))


def test_matlab_7_3_is_read_as_matlab_shows_it(tmp_path):
    path, sparse = tmp_path / "data.mat", scipy.sparse.csc_array(np.eye(4, 3))
    with h5py.File(path, "w", userblock_size=512) as file:
        file["X"], file["y"] = VALUES.T, [[0.0, 1, 1, 0]]
        file["S/data"], file["S/ir"], file["S/jc"] = sparse.data, sparse.indices, sparse.indptr
        for name in file:
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
        file["S"].attrs["MATLAB_sparse"] = np.uint64(4)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    data = ibp.read(path, labels="y")
    assert data.pop("y").tolist() == [0, 1, 1, 0]
    np.testing.assert_array_equal(data, VALUES)
    np.testing.assert_array_equal(ibp.read(path, variable="S"), np.eye(4, 3))


def test_matlab_variables_are_listed_chosen_transposed_and_named(tmp_path):
    path, words = tmp_path / "data.mat", np.array(["moon", "god", "car"], object)
    documents = scipy.sparse.csc_array(np.eye(3, 5))
    scipy.io.savemat(path, {"documents": documents, "words": words, "more": {"a": 1}})
    with pytest.raises(ValueError, match=r"variable=: documents, words.*3 x 5.*transpose=True"):
        ibp.read(path)
    data = ibp.read(path, variable="documents", transpose=True)
    np.testing.assert_array_equal(data, np.eye(5, 3))
    assert list(data.columns) == list(words)
    with pytest.raises(ValueError, match=r"more in .* struct"):
        ibp.read(path, variable="more")


def test_parquet_keeps_its_names_and_types(tmp_path):
    table = pd.DataFrame(VALUES, list("wxyz"), list("abc"))
    table.astype({"b": "Int64", "c": bool}).assign(kind=list("ppqq")).to_parquet(tmp_path / "t")
    with pytest.warns(UserWarning, match="set aside as text: column 'kind'"):
        pd.testing.assert_frame_equal(ibp.read(tmp_path / "t", categories=False), table)
    assert ibp.read(tmp_path / "t")["kind"].tolist() == list("ppqq")


def test_an_archive_gives_x_with_its_column_names_or_the_chosen_array(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, X=VALUES, other=np.ones((2, 3, 4)), feature_names=list("abc"))
    assert list(ibp.read(path).columns) == list("abc")
    assert ibp.read(path, variable="other").sizes == {"row": 2, "y": 3, "x": 4}
    np.savez(path, first=VALUES, second=VALUES)
    with pytest.raises(ValueError, match="variable=: first, second"):
        ibp.read(path)
    scipy.sparse.save_npz(path, scipy.sparse.csr_array(np.eye(3, 2)))
    np.testing.assert_array_equal(ibp.read(path), np.eye(3, 2))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickles_are_never_loaded(tmp_path):
    trap = np.array([Trap(tmp_path / "sprung")])
    np.save(tmp_path / "a.npy", trap)
    np.savez(tmp_path / "b.npz", X=trap)
    (tmp_path / "c.npy").write_bytes(pickle.dumps(trap))
    for name in "a.npy", "b.npz", "c.npy":
        with pytest.raises(ValueError, match="never loaded"):
            ibp.read(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("suffix", ["npy", "npz", "mat", "parquet", "xlsx", "xls"])
def test_a_file_is_known_by_its_content_and_refused_if_cut(suffix, tmp_path):
    path = tmp_path / f"data.{suffix}"
    {
        "npy": lambda: np.save(path, VALUES),
        "npz": lambda: np.savez(path, VALUES),
        "mat": lambda: scipy.io.savemat(path, {"A": VALUES}),
        "parquet": lambda: pd.DataFrame(VALUES).to_parquet(path),
    }.get(suffix, lambda: workbook(path, data=ROWS))()
    content = path.read_bytes()
    (tmp_path / "misnamed.csv").write_bytes(content)
    np.testing.assert_array_equal(ibp.read(tmp_path / "misnamed.csv"), VALUES)
    path.write_bytes(content[: len(content) * 3 // 4])
    with pytest.raises(ValueError, match="damaged, cut short"):
        ibp.read(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sheet": "a"}, "sheet= is not for a single array"),
        ({"drop": 3}, "no column 3.*from 0 to 2"),
        ({"shape": (2, 0)}, "shape= must be"),
        ({"threshold": np.nan}, "threshold= must be a number"),
        ({"invert": True}, "not clear how to invert"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(options, message, tmp_path):
    np.save(tmp_path / "data.npy", VALUES)
    with pytest.raises(ValueError, match=message):
        ibp.read(tmp_path / "data.npy", **options)
