"""Tables with a line for each type of mutation are read with a row for each sample."""

import numpy as np
import pandas as pd
import pytest

import ibpzoo as ibp
from benchmarks.planted_counts import MUTATION_TYPES
from ibpzoo.io.reading.formats import load
from ibpzoo.io.reading.request import Request

COUNTS = pd.DataFrame(np.arange(288).reshape(3, 96) % 17, ["PD1", "PD2", "PD3"], MUTATION_TYPES)
CHANGES = [name[2:5] for name in MUTATION_TYPES]
CONTEXTS = [name[0] + name[2] + name[6] for name in MUTATION_TYPES]

LABELS = {
    "SigProfiler": {"MutationType": MUTATION_TYPES},
    "R": {"": MUTATION_TYPES},
    "PCAWG": {"Mutation type": CHANGES, "Trinucleotide": CONTEXTS},
    "COSMIC 2": {"Substitution": CHANGES, "Trinucleotide": CONTEXTS, "Type": MUTATION_TYPES},
}


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("form", LABELS)
def test_each_tools_table_gives_the_same_counts(form, transpose, tmp_path):
    table = pd.concat([pd.DataFrame(LABELS[form], MUTATION_TYPES), COUNTS.T], axis=1)
    table.to_csv(tmp_path / "counts.txt", sep="\t", index=False)
    read = ibp.read(tmp_path / "counts.txt", transpose=transpose)
    assert (list(read.index), list(read)) == (list(COUNTS.index), MUTATION_TYPES)
    np.testing.assert_array_equal(read, COUNTS)


def test_the_column_of_types_may_come_last(tmp_path):
    COUNTS.T.assign(MutationType=MUTATION_TYPES).to_csv(tmp_path / "counts.csv", index=False)
    read = ibp.read(tmp_path / "counts.csv")
    assert (list(read.index), list(read)) == (list(COUNTS.index), MUTATION_TYPES)
    np.testing.assert_array_equal(read, COUNTS)


def test_the_column_of_types_is_not_said_to_be_dropped(tmp_path):
    COUNTS.T.to_csv(tmp_path / "counts.csv", index_label="MutationType")
    notes = "; ".join(load(Request(tmp_path / "counts.csv")).notes)
    assert "types of mutation" in notes
    assert "dropped" not in notes


def test_a_line_for_other_mutations_does_not_hide_what_the_table_is(tmp_path):
    COUNTS.assign(complex=1).T.to_csv(tmp_path / "counts.csv")
    assert list(ibp.read(tmp_path / "counts.csv")) == [*MUTATION_TYPES, "complex"]


def test_indels_may_be_named_in_four_columns(tmp_path):
    lines = ["Type,Subtype,Indel_size,Repeat_MH_size,a,b", "DEL,C,1,0,3,4", "INS,repeats,5+,5+,6,7"]
    (tmp_path / "indels.csv").write_text("\n".join(lines))
    assert ibp.read(tmp_path / "indels.csv").to_dict("index") == {
        "a": {"DEL:C:1:0": 3, "INS:repeats:5+:5+": 6},
        "b": {"DEL:C:1:0": 4, "INS:repeats:5+:5+": 7},
    }


def test_a_table_that_has_a_row_for_each_sample_is_left_as_it_is(tmp_path):
    COUNTS.to_csv(tmp_path / "counts.csv")
    np.testing.assert_array_equal(ibp.read(tmp_path / "counts.csv"), COUNTS)
