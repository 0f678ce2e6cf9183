"""Delimited text: any dialect gives the table that was written, or a message that says why not."""

import csv
import gzip
import io
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ibpzoo as ibp

VALUES = [[1.5, 0], [np.nan, -2e3]]


@pytest.fixture
def read(tmp_path):
    def read(text, name="data.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return ibp.read(tmp_path / name, **options)

    return read


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        ("1.5,0\n,-2e3\n", [0, 1], [0, 1]),
        ("a,b\n1.5,0\nNA,-2000\n", "ab", [0, 1]),
        ('\ufeff"a", b \r\n\r\n1.5, FALSE\r\nNaN,-2000.0\r\n\r\n', "ab", [0, 1]),
        (",a,b\n7,1.5,0\n8,?,-2000\n", "ab", "78"),
        ('"","a","b"\n"7",1.5,0\n"8",NA,-2000\n', "ab", "78"),
        ('"a" "b"\n"x" 1.5 0\n"y" NA -2000\n', "ab", "xy"),
        ("name,a,b\nx,1.5,0\ny,,-2000\n", "ab", "xy"),
        ("id,a,b\n17,1.5,0\n04,,-2000\n", "ab", ["17", "04"]),
        ("a,b,\n1.5,0,\n,-2000,\n", "ab", [0, 1]),
        ("\ufeffw;1,5;0\nx;;-2000\n", [0, 1], "wx"),
        ("a;b\r1,5;0\r#N/A;-2.000,0\r", "ab", [0, 1]),
        ("sep=|\na|b\n150%|0\nnull|\u22122000\n", "ab", [0, 1]),
        ("# a,b\n1.5e+00,0.0e+00\nnan,-2.0e+03\n", "ab", [0, 1]),
        ("Survey, 2026\nby county\n\na\tb\n1.5\t0\n\t-2000\n", "ab", [0, 1]),
        ("é\tb\r\n1.5\t0\r\n\t-2000\r\n".encode("utf-16"), "éb", [0, 1]),
        (gzip.compress(b"a\tb\n1.5\t0\n?\t-2000\n", mtime=0), "ab", [0, 1]),
    ],
)
def test_each_form_is_read_with_its_names(read, text, columns, rows):
    data = read(text)
    np.testing.assert_array_equal(data, VALUES)
    assert (list(data.columns), list(data.index)) == (list(columns), list(rows))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("n,a\nx,1\nTotal,1\n", "Line 3 .* looks like totals"),
        ("a,b\n1,2\n1,2,3\n4,5\n", "Line 3 .* has 3 values, but line 1 has 2"),
        ("a,b,c\n1,2,3\n4,5\n", "Line 3 .* has 2 values, but line 1 has 3"),
        ('a,b\n1.5,2\n3,"1,5"\n', "line 2 holds '1.5'.*line 3 holds '1,5'"),
        ("a;b\n1.234;2\n3;4\n", "'1.234'.*decimals or thousands.*decimal='.' or decimal=','"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "If the commas are decimal marks"),
        ("a,b\n1,2\n3,1_0\n", "line 3 holds '1_0' in column 'b'"),
        ('a,b\n1,"2\n', "Line 2 .* not valid CSV"),
        ("sample,400,450,500\na,.1,.2,.1\nb,.3,.1,.2\n", "header=True or header=False"),
        (",0.5,1.5,2.5\n3,1,2,1\n7,0,3,2\n", "header=True or header=False"),
        ("a,b\n<0.1,1\n1.2,2\n<0.2,3\n", "line 2 holds '<0.1' in column 'a'"),
        ("a,b\n" + "2,3\n" * 5 + "10,15\n", "Line 7 .* looks like totals"),
        ("x;1,5;no\ny;;-2000\n", "header=True or header=False"),
        ("1,2x,3\n5,5,5\n", "header=True or header=False"),
        (",400,410\n0,5,5\n1,5,5\n", "header=True or header=False"),
        ("name,2020,2021\nx,5,5\n", "header=True or header=False"),
        (bytes(range(1, 200)), "is not text"),
        (gzip.compress(b"1,2\n" * 9000, mtime=0)[:-20], "damaged, cut short"),
    ],
)
def test_what_could_be_misread_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_the_user_settles_what_is_doubtful(read):
    assert len(read("1,2,3\n5,5,5\n", header=True)) == 1
    assert len(read("1,2,3\n5,5,5\n", header=False)) == 2
    assert read("a;b\n1.234;2\n3;4\n", decimal=",").iloc[0, 0] == 1234
    assert read("a;b\n1.234;2\n3;4\n", decimal=".").iloc[0, 0] == 1.234


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ("R G B\n120 200 255\n100 110 120\n", {}, [[120, 200, 255], [100, 110, 120]]),
        ("n,t\nTrue,False\nFalse,False\n", {}, [[1, 0], [0, 0]]),
        ("x,y\nTrue,False\nFalse,False\n", {}, [[1, 0], [0, 0]]),
        ("#a,5,2\n#b,3,7\n", {}, [[5, 2], [3, 7]]),
        ("ann,,\nbo,5,2\ncy,3,7\n", {"header": False}, [[np.nan] * 2, [5, 2], [3, 7]]),
        ("k,a\naverage,1\ngood,2\naverage,4\n", {"drop": "k"}, [[1], [2], [4]]),
        ('a\n1\n""\n', {}, [[1], [np.nan]]),
    ],
)
def test_what_only_resembles_another_layout_is_read_whole(read, text, options, values):
    np.testing.assert_array_equal(read(text, **options), values)


def test_a_single_column_keeps_its_gaps(read):
    np.testing.assert_array_equal(read('a\n1\n""\n\n2\n\n')["a"], [1, np.nan, np.nan, 2])


@pytest.mark.parametrize("header", ["", "party, water ,budget\n"])
def test_votes_are_bits_and_the_party_is_kept_or_set_aside_or_is_the_labels(read, header):
    text = header + "left,y,n\nright,?,y\r\nleft,n,n\nright,y,?\n"
    votes = [[1, 0], [np.nan, 1], [0, 0], [1, np.nan]]
    with pytest.warns(UserWarning, match="set aside as text: column ('party'|0)"):
        np.testing.assert_array_equal(read(text, "votes.data", categories=False), votes)
    assert read(text, "votes.data").iloc[:, 0].tolist() == ["left", "right"] * 2
    labelled = read(text, "votes.data", labels=0)
    assert labelled.pop("labels").tolist() == ["left", "right"] * 2
    np.testing.assert_array_equal(labelled, votes)


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("kind,a,b\ncat,1,2\n,3,4\n7.0,5,6\n", "kind"),
        ("id,a,Kind,b\nx,1,cat,2\ny,3,NA,4\nz,5,7,6\n", "kind"),
        ("1,2,cat\n3,4,?\n5,6,7\n", 2),
    ],
)
def test_labels_are_set_apart_from_the_data(read, text, column):
    data = read(text, labels=column, header=None if column == "kind" else False)
    np.testing.assert_array_equal(data.iloc[:, :-1], [[1, 2], [3, 4], [5, 6]])
    assert data.iloc[:, -1].fillna("none").tolist() == ["cat", "none", "7"]


@pytest.mark.parametrize(
    "other",
    ["CAFÉ NOIR", "café noir.", "'café noir'", "cafe\u0301 noir", "\uff43afé noir", "café  noir"],
)
def test_labels_that_look_alike_stay_apart_with_a_warning(read, other):
    with pytest.warns(UserWarning, match="look alike.*two classes"):
        data = read(f"kind,a\ncafé noir,1\n{other},2\ntea,3\n", labels="kind")
    assert data.iloc[:, -1].tolist() == ["café noir", other, "tea"]


@pytest.mark.filterwarnings("error")
def test_labels_whose_marks_have_a_meaning_get_no_warning(read):
    labels = ["A", "A+", "A-", "1.5", "15", ".5", "5", "-5"]
    data = read("kind,a\n" + "".join(f"{label},1\n" for label in labels), labels="kind")
    assert data.iloc[:, -1].tolist() == labels


def test_a_header_with_too_few_names_is_never_shifted_onto_the_columns(read):
    images = np.random.default_rng(0).binomial(1, 0.3, (20, 4, 4))
    rows = "".join(f"4,{','.join(map(str, image.ravel()))}\n" for image in images)
    packed = gzip.compress(f"width,a,b,c,d\n{rows}".encode())
    with pytest.raises(ValueError, match=r"Line 1 .* has 5 values, but line 2 has 17.*skip=1"):
        read(packed, "images.csv.gz")
    with pytest.raises(ValueError, match=r"16 values, but each row .* has 17.*drop="):
        read(packed, "images.csv.gz", skip=1, shape=(4, 4))
    np.testing.assert_array_equal(
        read(packed, "images.csv.gz", skip=1, drop=0, shape=(4, 4)), images
    )


def test_whatever_is_left_out_or_doubted_is_a_warning(read):
    for text, note in [
        ("a,b\n1,2\n,\n3,5\n", "empty lines skipped: 1"),
        ("a,b\n1,2\n3,5\n\nSource: a survey\n", "skipped below the table: line 5"),
        ("a,b\n,\n1,2\n3,5\n,\n", "empty lines skipped: 2"),
        ("mass,a\n60 kg,1\n72 kg,5\n", "remove its units"),
        ("a,b\n1,2\nnone,5\n", "'none' in column 'a', taken as a gap"),
        ("a,b\n1,0\n0,1\n0,0\n1,0\n0,1\n2,2\n", "line 7 is the sum of the others"),
        ("A title\n1,2,7\n3,5,9\n", "skipped above the table: line 1"),
        ("n,a\n" + "".join(f"{i},{i * i}\n" for i in range(9)), "as it identifies the rows"),
    ]:
        with pytest.warns(UserWarning, match=note):
            read(text)


def test_a_table_is_transposed_before_its_columns_are_chosen(read):
    data = read(",x,y\na,1,2\nb,3,4\nc,5,6\n", transpose=True, drop="b", threshold=1.5)
    assert data.to_dict("index") == {"x": {"a": 0, "c": 1}, "y": {"a": 1, "c": 1}}


_NAMES = st.text("abcdé €,;\"'=+", min_size=1, max_size=6).map(lambda name: f"v{name}w")
_NAMES = _NAMES.filter(lambda name: ";'" not in name)  # which is how we keep a formula as text


@st.composite
def tables(draw):
    rows, columns = draw(st.integers(3, 12)), draw(st.integers(2, 6))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    binary = draw(st.booleans())
    values = rng.normal(size=(rows, columns)) * 10 ** draw(st.integers(-2, 4))
    values = (values > 0) * 1.0 if binary else values.round(draw(st.integers(0, 5)))
    gaps = rng.random(values.shape) < draw(st.sampled_from([0, 0.2]))
    gaps[np.arange(rows), rng.integers(columns, size=rows)] = gaps[0] = False
    if binary:  # a column of nothing but yes and blanks is a tick box, in which a blank is no
        gaps &= ((values == 0) & ~gaps).any(0)
    index, header = (
        draw(st.none() | st.lists(_NAMES, min_size=n, max_size=n, unique=True))
        for n in values.shape
    )
    return pd.DataFrame(np.where(gaps, np.nan, values), index, header), binary


@settings(max_examples=300)
@given(
    tables(),
    st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|."]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "NA", "NaN", "?", "#N/A", "null"]),
    st.sampled_from([("0", "1"), ("FALSE", "TRUE"), ("no", "Yes"), ("n", "y")]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sets(st.sampled_from(["title", "blank lines", "gzip"])),
)
def test_a_table_in_any_dialect_comes_back(
    tmp_path_factory, written, marks, encoding, end, gap, truths, quoting, extras
):
    (table, binary), (separator, decimal) = written, marks
    named, headed = (not isinstance(names, pd.RangeIndex) for names in table.axes)

    def cell(value):
        if np.isnan(value):
            return gap
        return truths[int(value)] if binary else repr(value).replace(".", decimal)

    lines = [["Results of the survey"], []] * ("title" in extras)
    lines += [[""] * named + list(table.columns)] * headed
    for name, row in zip(table.index, table.to_numpy().tolist(), strict=True):
        lines += [[name] * named + [cell(value) for value in row]]
        lines += [[]] * ("blank lines" in extras)
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting).writerows(lines)
    content, path = text.getvalue().encode(encoding), tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(gzip.compress(content) if "gzip" in extras else content)

    with warnings.catch_warnings(action="ignore"):
        try:
            found = ibp.read(path)
        except ValueError as error:
            # Only these two things can be in doubt, and the options that it names settle them.
            if "Say which" not in str(error):
                raise
            found = ibp.read(path, header=headed, decimal=decimal)
    np.testing.assert_array_equal(found, table)
    assert [list(names) for names in found.axes] == [list(names) for names in table.axes]
