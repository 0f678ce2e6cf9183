"""The tests' own cache must keep what an edit leaves alone, and never serve a stale program."""

from ibpzoo.inference.runtime import cache, programs
from tests.inference.test_cache import use
from tests.program_cache import code_digest

SOURCE = 'def twice(x):\n    """Double it."""\n    return 2 * x\n'


def test_the_digest_follows_the_code_and_not_its_comments():
    reworded = SOURCE.replace("Double it", "Add it to itself") + "# A remark.\n"
    assert code_digest([reworded]) == code_digest([SOURCE])
    assert code_digest([SOURCE.replace("2 * x", "3 * x")]) != code_digest([SOURCE])


def test_an_edit_elsewhere_costs_a_trace_and_no_edit_costs_nothing(
    compiling, monkeypatch, tmp_path
):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path))
    monkeypatch.setattr(programs, "_held", type(programs._held)())
    use()
    assert "backend_compile_duration" in compiling
    compiling.clear()
    monkeypatch.setattr(cache, "_SOURCE", "after an edit")
    use()
    assert "jaxpr_trace_duration" in compiling
    assert "backend_compile_duration" not in compiling
    compiling.clear()
    use()
    assert not compiling


def test_programs_that_differ_only_in_a_constant_are_told_apart(own_programs):
    for factor in 2, 3:
        assert programs.compiled()(lambda x, factor=factor: factor * x)(1.0) == factor
