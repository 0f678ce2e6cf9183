import collections
import contextlib
import gc
import os
import re
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings

import ibpzoo as ibp
from benchmarks import planted
from ibpzoo.inference.runtime import cache, programs

settings.register_profile("quick", max_examples=12, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# What NumPyro and the tests compile with jax.jit is compiled as quickly as our own programs are.
# XLA ends a process that gives it an unknown flag, so later versions keep their defaults.
if jax.__version_info__ < (0, 11):
    flags = (
        "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true "
        "--xla_cpu_use_fusion_emitters=false"
    )
    os.environ.setdefault("XLA_FLAGS", flags)


def pytest_addoption(parser):
    parser.addoption("--until", type=float, help="skip tests after this time, in epoch seconds")


def pytest_runtest_setup(item):
    if time.time() > (item.config.getoption("--until") or float("inf")):
        pytest.skip("there was no time left for it")


@pytest.fixture(scope="session", autouse=True)
def _compile_once(tmp_path_factory):
    """Compiling is most of the suite's time, so workers and subprocesses share what they make."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled"
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(shared))
    jax.config.update("jax_compilation_cache_dir", folder)


@pytest.fixture(autouse=True)
def _room_to_compile():
    """What tests compile with ``jax.jit`` takes memory maps, and Linux allows only 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def own_programs(monkeypatch):
    """For a test that changes a constant that kernels read, which no program's name reflects."""
    monkeypatch.setattr(programs, "_held", collections.OrderedDict())
    monkeypatch.setattr(cache, "_folder", lambda: None)


@pytest.fixture
def compiling():
    """A list that gains each stage of tracing and compiling that JAX goes through."""
    stages = []

    def listen(event, seconds, **details):
        if event.startswith("/jax/core/compile/"):
            stages.append(event.rpartition("/")[2])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield stages
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def examples():
    """The blocks of code on a page of the manual."""

    def on(page, language="python"):
        text = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
        return re.findall(rf"```{language}\n(.*?)```", text, re.S)

    return on


@pytest.fixture
def run_examples(examples, tmp_path, monkeypatch):
    def run(page):
        monkeypatch.chdir(tmp_path)
        names = {}
        for example in examples(page):
            exec(example, names)
        return names

    return run


@pytest.fixture
def full_disk():
    """A context in which the system refuses to write more than 2,000 bytes to any file."""
    resource = pytest.importorskip("resource")

    @contextlib.contextmanager
    def full():
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return full


@pytest.fixture
def tile_rows(monkeypatch):
    """Sets how many rows make a tile."""

    def set_to(count):
        monkeypatch.setattr("ibpzoo.inference.data.rows.TILE_CELLS", 1)
        monkeypatch.setattr("ibpzoo.inference.data.rows.LEAST_ROWS", count)

    return set_to


@pytest.fixture(scope="session")
def blocks():
    return planted.blocks(np.random.default_rng(0), 100)


@pytest.fixture(scope="session")
def blocks_fit(blocks):
    return ibp.fit(ibp.IBP(), blocks.X, seed=0)


@pytest.fixture(scope="session")
def scenes():
    return planted.scenes(np.random.default_rng(1))


@pytest.fixture(scope="session")
def scenes_fit(scenes):
    model = ibp.TransformedIBP(ibp.NoisyOr(), transforms=ibp.Translations())
    return ibp.fit(model, scenes.X, seed=1)


@pytest.fixture(scope="session")
def classes():
    return planted.classes(np.random.default_rng(2))


@pytest.fixture(scope="session")
def fit_classes():
    """Short supervised fits of one size, so that few programs are compiled."""

    def fit(X, kind=ibp.SupervisedProbitIBP, draws=60, **given):
        settings = {name: given.pop(name) for name in ("weights", "decoder") if name in given}
        model = kind(max_features=8, **settings)
        return ibp.fit(model, X, draws=draws, warmup=160, chains=2, seed=0, **given)

    return fit


@pytest.fixture(scope="session")
def probit_fit(classes, fit_classes):
    return fit_classes(classes.X, labels=classes.y, draws=None)


@pytest.fixture(scope="session")
def gaussian_fit(classes, fit_classes):
    return fit_classes(classes.X, ibp.SupervisedGaussianIBP, 400, labels=classes.y)


@pytest.fixture(scope="session")
def extended_fit(classes, fit_classes):
    """It extends 13 bits, and learns the weights."""
    return fit_classes(classes.X, labels=classes.y, base_codes=classes.base, weights=None)
