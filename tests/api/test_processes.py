"""Fits in processes that are set up in awkward ways."""

import os
import subprocess
import sys

import pytest

START = """
import multiprocessing, numpy as np, ibpzoo as ibp
def run(seed):
    return ibp.fit(ibp.IBP(), np.eye(8)[:, :4] / 2, seed=seed, draws=4, warmup=8)
"""


def printed(code, **environment):
    command, environment = [sys.executable, "-c", START + code], os.environ | environment
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, env=environment)
    return done.stdout + done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_pool_that_forks_after_a_fit_is_told_to_spawn():
    code = "run(0)\nmultiprocessing.get_context('fork').Pool(1).map(run, [1])"
    assert 'Start it by "spawn"' in printed(code)


def test_a_summary_needs_no_home_folder(tmp_path):
    (home := tmp_path / "a file").touch()
    code = "fit = run(0)\nprint(fit.summary(), list(fit.to_arviz().posterior))"
    said = printed(code, HOME=str(home), XDG_CACHE_HOME=str(home), XDG_CONFIG_HOME=str(home))
    assert "Traceback" not in said
    assert "'alpha'" in said
