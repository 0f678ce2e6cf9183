"""The tests' own cache must keep what an edit leaves alone, and never serve a stale program."""

import numpy as np
import pytest

from ibpzoo.inference.kernels.align import Flips, Overlap, compare
from ibpzoo.inference.placements.identity import Identity
from ibpzoo.inference.runtime import cache, programs
from tests.program_cache import code_digest

SOURCE = 'def twice(x):\n    """Double it."""\n    return 2 * x\n'


def test_the_digest_follows_the_code_and_not_its_comments():
    reworded = SOURCE.replace("Double it", "Add it to itself") + "# A remark.\n"
    assert code_digest([reworded]) == code_digest([SOURCE])
    assert code_digest([SOURCE.replace("2 * x", "3 * x")]) != code_digest([SOURCE])


@pytest.fixture
def similarity(monkeypatch, tmp_path):
    """Runs a small program as a new process would, with no link to it yet."""
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path))

    def run():
        monkeypatch.setattr(programs, "_held", type(programs._held)())
        features, one = np.ones((1, 2), "f4"), np.ones(1, "f4")
        codes = Overlap(one[None], one, one, one, one)
        return compare(Identity(2), Flips(False, False), 1, features, -features, codes)[0].item()

    return run


def test_an_edit_elsewhere_costs_a_trace_and_no_edit_costs_nothing(
    similarity, compiling, monkeypatch
):
    first = similarity()
    assert "backend_compile_duration" in compiling
    compiling.clear()
    monkeypatch.setattr(cache, "_SOURCE", "after an edit")
    assert similarity() == first
    assert "jaxpr_trace_duration" in compiling
    assert "backend_compile_duration" not in compiling
    compiling.clear()
    assert similarity() == first
    assert not compiling


def test_programs_that_differ_only_in_a_constant_are_told_apart(own_programs):
    for factor in 2, 3:
        assert programs.compiled()(lambda x, factor=factor: factor * x)(1.0) == factor
