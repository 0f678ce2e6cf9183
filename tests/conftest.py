import contextlib
import gc
import os
import re
import time
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from ibpzoo.inference.runtime.programs import precisely
from tests import prepared, program_cache

settings.register_profile("quick", max_examples=12, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure():
    _keep_to_own_cores()
    program_cache.install()


def _keep_to_own_cores():
    """Share out the cores among the workers, so that their threads do not contend."""
    if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
        worker = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
        workers = int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[worker::workers] or cores)


def pytest_collection_finish():
    """Spare the garbage collector the millions of objects that importing has made."""
    gc.freeze()
    gc.set_threshold(100_000)


_last_look_at_maps = [0.0]


@pytest.fixture(autouse=True)
def _room_to_compile():
    """What tests compile with ``jax.jit`` takes memory maps, and Linux allows only 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and time.monotonic() > _last_look_at_maps[0] + 2:  # reading them is slow
        _last_look_at_maps[0] = time.monotonic()
        if maps.read_bytes().count(b"\n") > 45_000:
            jax.clear_caches()
            gc.collect()


@pytest.fixture
def full_precision():
    """For a test that calls a kernel by itself. A GPU would otherwise round its matrix products."""
    with precisely():
        yield


@pytest.fixture
def own_programs():
    """For a test that changes a constant that kernels read, which no program's name reflects."""
    with program_cache.without_links():
        yield


@pytest.fixture
def as_on_a_gpu():
    """The library takes a GPU's branches, whatever it runs on."""
    with program_cache.as_on_a_gpu():
        yield


@pytest.fixture
def unoptimised():
    """For a short run of a model or a shape that few other tests have."""
    with program_cache.unoptimised():
        yield


@pytest.fixture
def with_fusion_emitters():
    """For a long run, which gains more from quick programs than it spends on compiling them."""
    with program_cache.with_fusion_emitters():
        yield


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
        monkeypatch.setattr("ibpzoo.inference.data.rows.ACCELERATOR_TILE_CELLS", 1)
        monkeypatch.setattr("ibpzoo.inference.data.rows.LEAST_ROWS", count)

    return set_to


@pytest.fixture(scope="session")
def blocks():
    return prepared.blocks()


@pytest.fixture(scope="session")
def blocks_fit():
    return prepared.loaded("blocks")


@pytest.fixture(scope="session")
def scenes():
    return prepared.scenes()


@pytest.fixture(scope="session")
def scenes_fit():
    return prepared.loaded("scenes")


@pytest.fixture(scope="session")
def classes():
    return prepared.classes()


@pytest.fixture(scope="session")
def fit_classes():
    return prepared.fit_classes


@pytest.fixture(scope="session")
def probit_fit():
    return prepared.loaded("lpm")


@pytest.fixture(scope="session")
def gaussian_fit():
    return prepared.loaded("lgm")


@pytest.fixture(scope="session")
def extended_fit():
    """It extends 13 bits, and learns the weights."""
    return prepared.loaded("extended")
