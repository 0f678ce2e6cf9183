"""Each column comes out as the kind that it is, and no cell is changed, however it was saved."""

import csv
import io

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ibpzoo as ibp

ROWS = 12
SIZES = np.random.default_rng(0).normal(size=ROWS).round(2)
AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]


def beside_sizes(**columns):
    """A table of ``ROWS`` rows, in which each list of cells is repeated as often as it takes."""
    filled = {name: (list(cells) * ROWS)[:ROWS] for name, cells in columns.items()}
    return pd.DataFrame({"size": SIZES, **filled})


def as_csv(**columns):
    return beside_sizes(**columns).to_csv(index=False)


def ordered(levels):
    return pd.CategoricalDtype(levels, ordered=True)


@pytest.mark.parametrize(
    ("others", "options", "is_level"),
    [
        (["EU", "AS"], {}, True),
        (["M", "F"], {}, False),
        (["yes", "no"], {}, False),
        (["1", "2"], {}, False),
        (["north", "south"], {}, False),
        (["north", "south"], {"not_missing": "NA"}, True),
        (["EU", "AS"], {"missing": "NA"}, False),
    ],
)
def test_na_is_a_level_among_codes_and_otherwise_missing(reader, others, options, is_level):
    region = reader(as_csv(region=["NA", *others]), **options)[0]["region"]
    assert (region == "NA").sum() == ROWS // 3 * is_level
    assert region.isna().sum() == ROWS // 3 * (not is_level)


def test_na_is_a_level_if_the_file_types_or_quotes_it_as_text(reader, tmp_path):
    table = beside_sizes(region=["NA", "north", None])
    table.to_parquet(tmp_path / "a.parquet")
    as_r_writes = table.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC).replace('""', "NA")
    for file in tmp_path / "a.parquet", as_r_writes:
        region = reader(file)[0]["region"]
        assert ((region == "NA").sum(), region.isna().sum()) == (4, 4)


@pytest.mark.parametrize("label", ["Tea", "None", "Yes"])
def test_a_blank_tick_box_is_not_ticked(reader, label):
    assert reader(as_csv(tea=[label, "", ""]))[0]["tea"].tolist() == [1, 0, 0] * 4


def test_one_label_beside_stated_gaps_is_no_tick_box(reader):
    assert reader(as_csv(tea=["Tea", "NA", ""]))[0]["tea"].isna().sum() == 8


@pytest.mark.parametrize("codes", [["3.1", "3.10", "V58"], ["02139", "10001", "94305"]])
def test_codes_keep_their_spelling(reader, codes):
    table = reader(as_csv(code=codes))[0]
    assert table["code"].tolist() == codes * 4
    for frame in table, beside_sizes(code=codes):
        column = ibp.Mixed().for_table(frame)[0].table[1]
        assert (column.kind, sorted(column.levels)) == ("categorical", codes)


def test_comments_of_several_lines_are_one_cell_each(reader):
    comments = ["it was\na bit long 3 5", "no idea, why\r\nI gave 5 a 3", "fine by me"]
    table = reader(as_csv(comment=comments, q=[1, 2, 4, 3]))[0]
    assert table.shape == (ROWS, 3)
    assert table["comment"].tolist() == comments * 4


@pytest.mark.parametrize(
    "scale",
    [AGREEMENT, ["Never", "Sometimes", "Often", "Always"], ["0", "1", "2", "5 or more"]],
)
def test_the_usual_scales_are_ordinal(reader, scale):
    table = reader(as_csv(answer=sorted(scale)))[0]
    assert table["answer"].dtype == ordered(scale)
    for frame in table, beside_sizes(answer=sorted(scale)):
        column = ibp.Mixed().for_table(frame)[0].table[1]
        assert (column.kind, list(column.levels)) == ("ordinal", scale)


@pytest.mark.parametrize("suffix", ["sav", "dta", "parquet", "arrow"])
def test_levels_keep_the_order_that_the_file_gives(reader, tmp_path, suffix):
    path, levels = tmp_path / f"a.{suffix}", ["tin", "silver", "gold"]
    table = beside_sizes(medal=levels[::-1]).astype({"medal": ordered(levels)})
    if suffix == "sav":
        coded, labels = table.assign(medal=table["medal"].cat.codes), dict(enumerate(levels))
        about = {
            "variable_value_labels": {"medal": labels},
            "variable_measure": {"medal": "ordinal"},
        }
        pyreadstat.write_sav(coded, str(path), **about)
    elif suffix == "dta":
        table.to_stata(path, write_index=False)
    else:
        (table.to_parquet if suffix == "parquet" else table.to_feather)(path)
    pd.testing.assert_series_equal(reader(path)[0]["medal"], table["medal"])


def test_value_labels_that_are_partial_shared_or_mean_missing(reader, tmp_path):
    table = beside_sizes(joy=range(11), pet=[1, 2, 3, 9])
    labels = {
        "joy": {0: "not at all", 10: "fully"},
        "pet": {1: "cat", 2: "odd", 3: "odd", 9: "refused"},
    }
    pyreadstat.write_sav(table, str(tmp_path / "a.sav"), variable_value_labels=labels)
    table.to_stata(tmp_path / "a.dta", write_index=False, value_labels=labels)
    for name in "a.sav", "a.dta":
        found = reader(tmp_path / name, missing=9)[0]
        assert found["pet"].astype(object).fillna("-").tolist() == ["cat", "odd", "odd", "-"] * 3
        assert reader(tmp_path / name)[0]["joy"].dtype == ordered([*map(str, range(11))])


def test_arff_nominals_are_categories_and_an_attribute_may_be_called_date(reader):
    head = "@relation a\n@attribute date numeric\n@attribute site {1,2,3,4}\n@data\n"
    table = reader(head + "1.5,1\n2.5,4\n0.5,2\n1.5,3\n", "a.arff")[0]
    assert table["site"].dtype == pd.CategoricalDtype(list("1234"), ordered=False)
    assert table["date"].tolist() == [1.5, 2.5, 0.5, 1.5]


def test_ids_are_set_aside_and_measurements_are_not(reader):
    rng = np.random.default_rng(1)
    ids = {"patient_id": rng.permutation(900)[:ROWS], "n": range(1, ROWS + 1)}
    ids["phone"] = rng.integers(2e9, 9e9, ROWS)
    measured = {"Duration": [30, 41, 7], "latitude": [51.5, 48.9], "year": range(2001, 2013)}
    table, said = reader(as_csv(**ids, **measured))
    assert list(table) == ["size", *measured]
    assert all(repr(name) in said for name in ids)
    assert "phone" in reader(as_csv(**ids), keep="phone")[0]


def test_a_survey_tools_own_columns_are_set_aside(reader):
    own = {"Progress": [100, 80], "Duration (in seconds)": [31, 99, 54], "LocationLatitude": [5.5]}
    assert list(reader(as_csv(**own, Q1=[1, 3, 2]))[0]) == ["size", "Q1"]


def test_two_columns_of_one_name_are_both_kept(reader):
    table = reader("x,Other,Other\n1.5,2,3\n2.5,5,4\n")[0]
    assert table.to_dict("list") == {"x": [1.5, 2.5], "Other": [2, 5], "Other.1": [3, 4]}


def test_notes_below_a_sheets_table_are_not_rows(reader, tmp_path):
    table = beside_sizes(age=[31, 54, 47], job=["actor", "author"], kids=[True, False])
    notes = [
        ["Some", None, None, None],
        [None, "also like to", None, None],
        [None, None, None, "too!"],
    ]
    pd.concat([table, pd.DataFrame(notes, columns=table.columns)]).to_excel(
        tmp_path / "a.xlsx", index=False
    )
    assert reader(tmp_path / "a.xlsx")[0].shape == table.shape


SURVEY = beside_sizes(
    town=["Zürich", "St. Louis, MO", "Aix", None],
    rating=[*AGREEMENT, None],
    tea=["Tea", None, None],
    hours=[1.5, 20.25, None, 3],
)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|.", "xlsx"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "NA", "N/A", "#N/A", "NaN"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([[], [["Our survey"], []], [["Our survey"], ["Exported on Monday"]]]),
    st.permutations(list(SURVEY)),
)
@pytest.mark.filterwarnings("ignore:In reading")
def test_a_survey_saved_another_way_is_the_same_table(
    tmp_path_factory, marks, encoding, end, gap, quoting, titles, order
):
    def cell(name, value):
        if pd.isna(value):
            return "" if name == "tea" else gap
        is_plain = marks == "xlsx" or isinstance(value, str)
        return value if is_plain else repr(value).replace(".", marks[1])

    rows = [[cell(*pair) for pair in row.items()] for row in SURVEY[order].to_dict("records")]
    path = tmp_path_factory.getbasetemp() / f"survey.{'xlsx' if marks == 'xlsx' else 'csv'}"
    if marks == "xlsx":
        pd.DataFrame(dict(enumerate(row)) for row in [*titles, order, *rows]).to_excel(
            path, index=False, header=False
        )
    else:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=marks[0], lineterminator=end, quoting=quoting)
        writer.writerows([*titles, order, *rows])
        path.write_bytes(text.getvalue().encode(encoding))
    kinds = {"town": "category", "rating": ordered(AGREEMENT)}
    expected = SURVEY.astype(kinds).assign(tea=1.0 * SURVEY["tea"].notna())
    pd.testing.assert_frame_equal(ibp.read(path), expected[order])
