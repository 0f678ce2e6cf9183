import numpy as np
import pytest

from ibpzoo.reading import read

VALUES = [[1.5, 0], [np.nan, -2e3]]


def read_text(tmp_path, text, **options):
    (tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read(tmp_path / "data.csv", **options).data


@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        ("1.5,0\n,-2e3\n", None, None),
        ("a,b\n1.5,0\nNA,-2000\n", ["a", "b"], None),
        ('\ufeff"a", b \r\n\r\n1.5, FALSE\r\nNaN,-2000.0\r\n\r\n', ["a", "b"], None),
        (",a,b\n7,1.5,0\n8,?,-2000\n", ["a", "b"], ["7", "8"]),
        ("name,a,b\nx,1.5,0\ny,,-2000\n", ["a", "b"], ["x", "y"]),
        ("a,b,\n1.5,0,\n,-2000,\n", ["a", "b"], None),
        ("x,1.5,0\ny,,-2000\n", [0, 1], ["x", "y"]),
    ],
)
def test_plain_csv_is_read_with_its_names(tmp_path, text, columns, rows):
    data = read_text(tmp_path, text)
    np.testing.assert_array_equal(data, VALUES)
    assert columns is None or list(data.columns) == columns
    assert rows is None or list(data.index) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("n,a\nx,1\nTotal,1\n", "Line 3 .* looks like totals"),
        ("a;b\n1;2\n", "not comma-separated"),
        ("a,b\n1,2,3\n", "Line 2 .* has 3 values, but line 1 has 2"),
        ('a,b\n1,2\n3,"1,5"\n', "Line 3 .* holds '1,5' in column 'b'"),
        ("a,b\n1,2\n3,1_0\n", "holds '1_0'"),
        ('a,b\n1,"2\n', "not plain CSV"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
        ("0,1,2\n5,5,5\n", "--header or --no-header"),
        (",400,410\n0,5,5\n1,5,5\n", "--header or --no-header"),
        ("1,2x,3\n5,5,5\n", "--header or --no-header"),
        ("name,2020,2021\nx,5,5\n", "--header or --no-header"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_text(tmp_path, text)


def test_a_single_column_keeps_its_gaps(tmp_path):
    data = read_text(tmp_path, 'a\n1\n""\n\n2\n\n')
    np.testing.assert_array_equal(data["a"], [1, np.nan, np.nan, 2])


def test_the_user_settles_a_doubtful_header(tmp_path):
    assert len(read_text(tmp_path, "0,1,2\n5,5,5\n", header=True)) == 1
    assert len(read_text(tmp_path, "0,1,2\n5,5,5\n", header=False)) == 2


def test_an_archive_gives_x_with_its_column_names_or_the_chosen_array(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, X=VALUES, other=np.eye(3), feature_names=["a", "b"])
    assert list(read(path).data.columns) == ["a", "b"]
    np.testing.assert_array_equal(read(path, "other").data, np.eye(3))
    np.savez(path, first=VALUES, second=VALUES)
    with pytest.raises(ValueError, match="--variable: first, second"):
        read(path)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "data.npy", np.array([{"a": 1}]))
    with pytest.raises(ValueError, match="Python objects"):
        read(tmp_path / "data.npy")
