"""Programs on disk and in a process. One of the smallest stands for them all."""

import gc
import os
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import ibpzoo as ibp
from ibpzoo.inference.core.align import Flips, Overlap, compare
from ibpzoo.inference.placements.identity import Identity
from ibpzoo.inference.runtime import cache, compiler, internals, programs
from ibpzoo.io import storage
from ibpzoo.models.common.hyperpriors import hyper
from ibpzoo.sampler.run import Sweeping
from tests import program_cache
from tests.processes import run_python

posix = pytest.mark.skipif(os.name != "posix", reason="it uses permissions or signals")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The user's cache folder, which is empty, as is the process."""
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda *_: str(tmp_path / "ibpzoo"))
    monkeypatch.delenv(cache.FOLDER_VARIABLE, raising=False)
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    with program_cache.uninstalled():
        yield tmp_path / "ibpzoo"
    jax.config.update("jax_compilation_cache_dir", before)


def use(width=2):
    """Check the program's answer, in a process that has not met it."""
    programs._held.clear()
    features, one = np.ones((1, width), "f4"), np.ones(1, "f4")
    codes = Overlap(one[None], one, one, one, one)
    similarity = compare(Identity(width), Flips(False, False), 1, features, -features, codes)[0]
    np.testing.assert_allclose(similarity, -1, 1e-5)
    assert jax.typeof(similarity) == jax.typeof(np.ones((1, 1), "f4"))


def test_a_stored_program_is_neither_traced_nor_compiled_again(folder, compiling):
    use()
    assert {"jaxpr_trace_duration", "backend_compile_duration"} <= set(compiling)
    compiling.clear()
    use()
    assert not compiling
    assert len(list(folder.iterdir())) == 1
    assert jax.config.jax_compilation_cache_dir is None


def test_programs_still_run_if_a_private_name_of_jax_has_gone(folder, monkeypatch):
    monkeypatch.setattr(internals, "_SETTINGS", ("a_setting_that_has_gone",))
    monkeypatch.setattr(internals, "can_keep_programs", internals.can_keep_programs.__wrapped__)
    use()
    assert not [path for path in folder.rglob("*") if path.is_file()]


def flipped(data):
    return data[:-99] + bytes([data[-99] ^ 1]) + data[-98:]


@pytest.mark.parametrize("damage", [flipped, lambda data: data[: len(data) // 2], lambda _: b""])
def test_a_damaged_file_is_replaced(damage, folder, compiling):
    use()
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    for expected in True, False:
        compiling.clear()
        use()
        assert bool(compiling) == expected


def test_a_file_under_the_name_of_another_program_is_not_used(folder):
    use(2)
    (first,) = folder.iterdir()
    use(3)
    (second,) = set(folder.iterdir()) - {first}
    first.replace(second)
    use(3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("jaxlib.__version__", "0.0.1"),
        ("ibpzoo.inference.runtime.cache._SOURCE", "another release"),
        ("ibpzoo.inference.runtime.cache._cpu", lambda: ["SSE"]),
    ],
)
def test_what_another_version_or_cpu_left_is_not_used(name, value, folder, monkeypatch):
    use()
    monkeypatch.setattr(name, value)
    use()
    assert len(list(folder.iterdir())) == 2


@posix
@pytest.mark.parametrize("fault", ["folder", "group", "file", "owner"])
def test_nothing_is_loaded_that_another_user_can_write(fault, folder, compiling, monkeypatch):
    use()
    (path,) = folder.iterdir()
    if fault != "owner":
        where, mode = {"folder": (folder, 0o707), "group": (folder, 0o770)}.get(
            fault, (path, 0o606)
        )
        where.chmod(mode)
    elif os.geteuid():
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    else:
        os.chown(path, 12345, -1)
    compiling.clear()
    use()
    assert "backend_compile_duration" in compiling


def test_a_folder_that_cannot_be_written_costs_only_time(folder, full_disk):
    with full_disk():
        use()
    assert not list(folder.iterdir())
    folder.rmdir()
    folder.write_text("a file is in the way")
    use()


def test_the_variables_of_jax_move_the_cache_or_turn_it_off(folder, tmp_path):
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        use()
    finally:
        jax.config.update("jax_enable_compilation_cache", True)
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "elsewhere"))
    use()
    assert not folder.exists()
    assert [path.suffix for path in (tmp_path / "elsewhere").iterdir()] == [cache.SUFFIX]


def test_a_variable_of_our_own_moves_the_cache_and_leaves_that_of_jax_off(
    folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("IBPZOO_CACHE_DIR", str(tmp_path / "elsewhere"))
    use()
    assert not folder.exists()
    assert [path.suffix for path in (tmp_path / "elsewhere").iterdir()] == [cache.SUFFIX]
    assert jax.config.jax_compilation_cache_dir is None


def test_cpus_of_two_makers_with_the_same_instructions_share_no_program(monkeypatch):
    def described(maker):
        text = f"vendor_id\t: {maker}\ncpu MHz\t: {np.random.default_rng().random()}\n\n"
        monkeypatch.setattr("pathlib.Path.read_text", lambda _: text)
        return cache._cpu.__wrapped__()

    assert described("AuthenticAMD") == described("AuthenticAMD") != described("GenuineIntel")


def test_the_least_used_programs_go_first_and_other_files_stay(folder, monkeypatch):
    use(2)
    (first,) = folder.iterdir()
    use(3)
    (second,) = set(folder.iterdir()) - {first}
    (folder / "notes.txt").write_bytes(bytes(10**5))
    for age, path in enumerate([first, second, folder / "notes.txt"]):
        os.utime(path, (age, age))
    monkeypatch.setattr(cache, "MOST_BYTES", 2.5 * first.stat().st_size)
    use(2)
    use(4)
    assert [first.exists(), second.exists(), len(list(folder.iterdir()))] == [True, False, 3]


def test_a_process_holds_only_the_latest_programs(folder, monkeypatch):
    monkeypatch.setattr(programs, "MOST_HELD", 2)
    doubled = programs.compiled()(lambda x: 2 * x)
    client = jax.devices()[0].client
    counts = []
    for size in range(1, 6):
        assert np.asarray(doubled(np.ones(size, "f4"))).sum() == 2 * size
        gc.collect()
        counts.append(len(client.live_executables()))
    assert counts[0] < counts[1]
    assert counts[2] >= counts[-1]


def test_a_users_function_is_known_by_what_it_does(folder):
    apply = programs.compiled()(lambda function, x: function(x))
    for factor in 2, 3, 2:
        function = jax.tree_util.Partial(lambda x, factor=factor: factor * x)
        assert apply(function, 1.0) == factor
    assert len(list(folder.iterdir())) == 2
    for place in 0, 1:  # these differ only in the argument that they read
        assert apply(jax.tree_util.Partial(lambda x, place=place: -x[place]), (0.0, 1.0)) == -place


def test_users_functions_that_differ_only_in_a_large_table_are_told_apart(folder):
    apply = programs.compiled()(lambda function, i: function(i))
    for table in np.random.default_rng(0).random((2, 4096), np.float32):
        function = jax.tree_util.Partial(lambda i, table=table: jnp.asarray(table)[i])
        assert apply(function, 77) == table[77]


def test_priors_are_told_apart_by_their_kind_and_not_by_their_values():
    def described(prior):
        leaves, tree = jax.tree.flatten(hyper(prior))
        return cache.description(tree.unflatten(range(len(leaves))))

    assert described(dist.Gamma(1.0, 2.0)) == described(dist.Gamma(3.0, 4.0))
    assert described(dist.Gamma(1.0, 2.0)) != described(dist.InverseGamma(1.0, 2.0))


def test_a_users_code_is_guarded_from_the_sums_that_jaxlib_gets_wrong():
    def excess(y):
        return (jnp.expm1(y) + jnp.expm1(-y)).sum()

    y = np.random.default_rng(0).normal(size=(300, 100)).astype("f4")
    result = programs.compiled()(lambda function, y: function(y))(jax.tree_util.Partial(excess), y)
    np.testing.assert_allclose(result, (np.expm1(y) + np.expm1(-y)).sum(), 1e-4)


def test_running_out_of_memory_on_the_device_says_what_to_do():
    with pytest.raises(MemoryError, match=r"ran out of memory\. Use fewer rows"):
        programs.compiled()(lambda x: jnp.broadcast_to(x, (2**24, 2**24)))(1.0)


@pytest.mark.usefixtures("folder")
def test_ctrl_c_is_heard_while_xla_works(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(compiler, "_compile", lambda *_: release.wait(60))
    token = compiler.while_waiting.set(lambda: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        compiler.compile_lowered(None, {})
    compiler.while_waiting.reset(token)
    assert compiler.is_busy()
    release.set()
    for thread in list(compiler._running):
        thread.join()


INTERRUPTED = """
import signal, sys, types
import ibpzoo as ibp
from ibpzoo import cli
from ibpzoo.inference.runtime import compiler
from ibpzoo.sampler import sampling

def tick():
    if compiler.is_busy() and sweeping:
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
run, sweeping, compiler.tick = sampling.run_sweeps, [], tick
# No cache has a program with room for 77 draws.
def tuned(**options):
    return lambda *a: sweeping.append(1) or run.tuned(**options)(a[0], 77, *a[2:])

sampling.run_sweeps = types.SimpleNamespace(tuned=tuned)
if sys.argv[1] == "command":
    sys.exit(cli.main("fit X.npy --model ibp --seed 0 --draws 20 --checkpoint run.nc".split()))
ibp.fit(ibp.IBP(), ibp.read("X.npy"), seed=0, draws=20, checkpoint="run.nc")
"""


@posix
@pytest.mark.slow
@pytest.mark.parametrize(("way", "status"), [("command", 130), ("library", -signal.SIGINT)])
def test_ctrl_c_while_compiling_ends_cleanly_and_keeps_the_checkpoint(
    way, status, blocks, tmp_path
):
    unbroken = ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=20)
    np.save(tmp_path / "X.npy", blocks.X)
    done = run_python(INTERRUPTED, way, folder=tmp_path, status=status)
    assert "nterrupt" in done.stderr.splitlines()[-1]
    assert isinstance(storage.read(tmp_path / "run.nc").run, Sweeping)
    resumed = ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=20, checkpoint=tmp_path / "run.nc")
    assert resumed.posterior.equals(unbroken.posterior)
