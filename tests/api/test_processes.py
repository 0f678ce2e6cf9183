"""Fits in processes that are set up in awkward ways."""

import os

import pytest

from tests.processes import run_python

pytestmark = pytest.mark.slow

START = """
import multiprocessing, ibpzoo as ibp
from tests.prepared import blocks
def run(seed):
    return ibp.fit(ibp.IBP(), blocks().X, seed=seed, draws=4, warmup=8)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_pool_that_forks_after_a_fit_is_told_to_spawn():
    code = "run(0)\nmultiprocessing.get_context('fork').Pool(1).map(run, [1])"
    assert 'Start it by "spawn"' in run_python(START + code, status=1).stderr


def test_a_summary_needs_no_home_folder(tmp_path):
    (tmp_path / "a file").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"], str(tmp_path / "a file"))
    code = "fit = run(0)\nprint(fit.summary(), list(fit.to_arviz().posterior))"
    done = run_python(START + code, **homes)
    assert "Traceback" not in done.stderr
    assert "'alpha'" in done.stdout
