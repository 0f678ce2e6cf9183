"""Tables as other programs export them, read in Python and by the command."""

import re
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter

import ibpzoo as ibp

VALUES = [[3.5, 4.1], [2.2, 2.9]]


@pytest.mark.parametrize("index_name", [None, "region"])
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("second", [[2019, 2020], ["low", "high"]])
def test_a_header_of_two_lines_is_not_data(reader, tmp_path, index_name, suffix, second):
    columns, values = pd.MultiIndex.from_product([["sales", "cost"], second]), np.tile(VALUES, 2)
    frame = pd.DataFrame(values, pd.Index(["x", "y"], name=index_name), columns)
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(path := tmp_path / f"two{suffix}")
    data, said = reader(path)
    np.testing.assert_array_equal(data, values)
    assert list(data.columns) == [f"{group} {name}" for group, name in columns]
    assert list(data.index) == ["x", "y"]
    assert "more lines of the header" in said


def test_a_header_of_two_lines_over_one_group(reader, tmp_path):
    data, _ = reader(",sales,sales\n,2019,2020\nnorth,3.5,4.1\nsouth,2.2,2.9\n")
    np.testing.assert_array_equal(data, VALUES)
    columns = pd.MultiIndex.from_product([["sales"], ["low", "high"]])
    data.set_axis(columns, axis=1).rename_axis("region").to_excel(tmp_path / "a.xlsx")
    np.testing.assert_array_equal(reader(tmp_path / "a.xlsx")[0], VALUES)


def test_a_line_that_may_be_a_second_header_is_refused_until_the_user_says(reader):
    text = "sales,sales\n2019,2020\n3.5,4.1\n2.2,2.9\n"
    data, said = reader(text)
    assert data is None
    assert "Line 2" in said
    assert "second line of the header" in said
    assert reader(text, header=True)[0].shape == (3, 2)


@pytest.mark.parametrize(
    "lines",
    [
        "How old are you?,How tall are you?\n",
        '"Age, in years",Height\n"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"\n',
        "Response,Open-Ended Response\n",
        "years,cm\n",
    ],
)
def test_a_surveys_questions_are_set_aside_with_a_note(reader, lines):
    data, said = reader(f"Q1,Q2\n{lines}31,170\n45,182\n")
    assert data.to_dict("list") == {"Q1": [31, 45], "Q2": [170, 182]}
    assert "skipped as text under the header: line 2" in said


def test_a_long_table_gets_a_note_whose_remedy_works(reader):
    text = "user,item,rating,time\n1,31,2.5,1260759144\n1,1029,3,1260759179\n2,10,4,835355493\n"
    data, said = reader(text)
    assert "long table" in said
    assert eval(f"data.{re.search(r'pivot[(].*?[)]', said)[0]}", {"data": data}).shape == (2, 3)


@pytest.mark.parametrize("column", ["gene\n7105\n64102\n8813", "id\n4\n4\n9", "PatientID\n2\n2\n3"])
def test_ids_are_never_fitted_in_silence(reader, column):
    cells = zip(column.split(), ["a,b", "0.5,1.5", "2.5,0.1", "0.7,0.2"], strict=True)
    data, said = reader("".join(f"{first},{rest}\n" for first, rest in cells))
    assert data.shape == (3, 2) or f"may hold ids: column {column.split()[0]!r}" in said


def test_answers_are_not_taken_for_ids(reader):
    data, said = reader("item1,item2,age\n4,2,31\n4,5,45\n1,2,27\n")
    assert data.shape == (3, 3)
    assert "ids" not in said


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["рост", "вес"]),
        ("gbk", ["身高", "体重"]),
        ("shift_jis", ["身長", "ソート"]),
        ("cp1250", ["výška", "věk"]),
    ],
)
def test_another_encoding_is_right_when_named_and_is_otherwise_asked_for(reader, encoding, names):
    content = f"{','.join(names)}\n3.5,4.1\n2.2,2.9\n".encode(encoding)
    data, _ = reader(content, encoding=encoding)
    np.testing.assert_array_equal(data, VALUES)
    assert list(data.columns) == names
    assert re.search("encoding=|--encoding", reader(content)[1])


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("names", [["Ø", "Å"], ["v€w", "b"], ["größe", "“q”"], ["a", "b"]])
@pytest.mark.filterwarnings("ignore:.*taken as")
def test_the_usual_encodings_are_told_apart_in_the_shortest_tables(tmp_path, encoding, names):
    (path := tmp_path / "short.csv").write_text(f"{','.join(names)}\n1,2\n", encoding)
    assert ibp.read(path).to_dict("list") == {names[0]: [1], names[1]: [2]}


def test_an_unknown_encoding_is_refused(reader):
    assert "must be an encoding of text" in reader("a\n1\n", encoding="zip")[1]


@pytest.mark.parametrize("suffix", ["train", "counts", "bak", "csv.1"])
def test_a_table_is_read_whatever_its_suffix(reader, suffix):
    np.testing.assert_array_equal(reader("a,b\n3.5,4.1\n2.2,2.9\n", f"data.{suffix}")[0], VALUES)


def test_a_spreadsheets_errors_are_gaps_with_a_note(reader):
    data, said = reader("a,b\n#NULL!,1\n2,#DIV/0!\n3,4\n")
    np.testing.assert_array_equal(data, [[np.nan, 1], [2, np.nan], [3, 4]])
    assert "'#NULL!' in column 'a', taken as a gap (2 in all)" in said


@pytest.mark.parametrize(
    ("marker", "cell"), [(-99, "-99"), (-99, "-99.00"), ("Refused", "refused")]
)
def test_a_marker_of_the_users_is_a_gap(reader, marker, cell):
    data, _ = reader(f"a,b\n{cell},1\n2,99\n3,4\n", missing=marker)
    np.testing.assert_array_equal(data, [[np.nan, 1], [2, 99], [3, 4]])


def test_a_marker_is_a_gap_in_an_array_too(reader, tmp_path):
    np.save(path := tmp_path / "a.npy", np.int16([[-99, 1], [2, 3]]))
    np.testing.assert_array_equal(reader(path, missing=-99)[0], [[np.nan, 1], [2, 3]])


@pytest.mark.parametrize(
    ("cell", "value"),
    [("(0.5)", -0.5), ("0.5-", -0.5), ('"(1,200.5)"', -1200.5), ("\uff11\uff12\uff0e\uff15", 12.5)],
)
def test_accountants_and_full_width_numbers(reader, cell, value):
    np.testing.assert_array_equal(reader(f"a,b\n{cell},1\n2.5,3\n")[0], [[value, 1], [2.5, 3]])


def test_a_superscript_is_not_a_digit(reader):
    assert reader("a,b\n1,1\n10²,1\n2,3\n4,5\n")[0] is None


def test_text_is_kept_as_categories_when_asked(tmp_path):
    (path := tmp_path / "a.csv").write_text("age,sex,mood\n31,f,None\n45,m,\n27,f,low\n50,f,low\n")
    data = ibp.read(path, categories=True)
    assert [dtype.name for dtype in data.dtypes] == ["float64", "category", "category"]
    assert data["sex"].tolist() == list("fmff")
    assert data["mood"].isna().tolist() == [False, True, False, False]


def test_a_huge_cell_is_named(reader):
    data, said = reader(f"a,b\n1,2\n3,{'x' * 200_000}\n")
    assert data is None
    assert re.search("Line 3 .* has a cell of more than", said)


def formulas(path, *results):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b"])
        for i, result in enumerate(results, 1):
            sheet.write(i, 0, i + 0.5)
            sheet.write_formula(i, 1, f"=2*A{i + 1}", value=result)
    return path


def test_formulas_that_were_never_computed_are_refused(reader, tmp_path):
    data, said = reader(formulas(tmp_path / "a.xlsx", 0, 0))
    assert data is None
    assert re.search("Cell B2 .* recalculate it", said)
    np.testing.assert_array_equal(reader(formulas(tmp_path / "b.xlsx", 3, 5))[0]["b"], [3, 5])


def test_a_strict_workbook_is_named_as_one(reader, tmp_path):
    usual = b"schemas.openxmlformats.org/spreadsheetml/2006/main"
    with (
        zipfile.ZipFile(formulas(tmp_path / "a.xlsx", 3, 5)) as old,
        zipfile.ZipFile(tmp_path / "strict.xlsx", "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(usual, b"purl.oclc.org/ooxml/spreadsheetml"))
    assert "Strict Open XML" in reader(tmp_path / "strict.xlsx")[1]


@pytest.mark.parametrize("index", [pd.RangeIndex(101, 104), pd.RangeIndex(0, 6, 2)])
def test_parquet_keeps_a_range_of_row_names(reader, tmp_path, index):
    pd.DataFrame({"a": [0.5, 2, 1], "b": [3, 1.5, 2]}, index).to_parquet(tmp_path / "a.parquet")
    assert list(reader(tmp_path / "a.parquet")[0].index) == list(index)


ANSWERS = pd.DataFrame({"height": [1.5, np.nan, 1.75], "mood": [1, 2, 1]})
MOODS = {"mood": {1: "low", 2: "high"}}
ARFF = """% By a survey
@RELATION answers
@ATTRIBUTE height NUMERIC
@ATTRIBUTE mood {1, 2}
@DATA
"""
WRITERS = {
    "old.dta": lambda path: ANSWERS.to_stata(path, write_index=False, value_labels=MOODS),
    "new.dta": lambda path: ANSWERS.to_stata(
        path, write_index=False, value_labels=MOODS, version=118
    ),
    "a.sav": lambda path: pyreadstat.write_sav(
        ANSWERS.fillna(-9), str(path), variable_value_labels=MOODS, missing_ranges={"height": [-9]}
    ),
    "dense.arff": lambda path: path.write_text(ARFF + "1.5,1\n?,2\n1.75,1\n"),
    "sparse.arff": lambda path: path.write_text(ARFF + "{0 1.5}\n{0 ?, 1 2}\n{0 1.75}\n"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_files_of_statistical_packages(reader, tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    pd.testing.assert_frame_equal(reader(path, categories=False)[0], ANSWERS, check_dtype=False)
    if "arff" not in name:
        assert reader(path)[0]["mood"].tolist() == ["low", "high", "low"]
    path.write_bytes(path.read_bytes()[:60])
    assert "damaged" in reader(path)[1]
