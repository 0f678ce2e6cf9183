"""What is written for a spreadsheet."""

import csv
import io
import re

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ibpzoo.io.formulas import guarded, unguarded
from ibpzoo.io.writing import write_data

NAMES = st.text("a1=+-@\uff1d;,\t\r\n '\"", min_size=1, max_size=6)


@settings(max_examples=200)
@given(NAMES)
@example("x;=1+1;")
@example("a\r=1+1")
@example("\uff1d1+1")
def test_no_name_becomes_a_formula_however_the_file_is_split(tmp_path_factory, name):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    write_data(path, pd.DataFrame([[1.0]], [name], [name]), copies=False)
    text = path.read_bytes().decode()
    assert next(csv.reader(io.StringIO(text, newline="")))[1] == guarded(name)
    for separator in ",;\t":
        for line in csv.reader(io.StringIO(text, newline=""), delimiter=separator):
            formulas = [cell for cell in line if re.match(r"\s*[=+@\uff1d-]", cell)]
            assert all(re.fullmatch(r"[+-][\d,]+", cell) for cell in formulas), (separator, text)
    assert unguarded(guarded(name)) == name


@pytest.mark.parametrize("cell", ["3", "0.1", "-2.5e-07", "123456789012"])
def test_a_number_is_written_as_it_was_read(tmp_path, cell):
    write_data(tmp_path / "a.csv", pd.DataFrame({"a": [float(cell), 0.25]}), copies=False)
    assert (tmp_path / "a.csv").read_text().split() == ["a", cell, "0.25"]
