"""A run that is stopped in any way loses nothing, and carries on to the same draws."""

import dataclasses
import itertools
import os
import signal
import subprocess
import time

import numpy as np
import pytest
import xarray as xr

import ibpzoo as ibp
from benchmarks import planted
from ibpzoo.api import running
from ibpzoo.cli import main
from ibpzoo.io import checkpoints, schema, storage
from ibpzoo.sampler import sampling
from tests.processes import python


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.nc"


@pytest.fixture
def press_ctrl_c(monkeypatch):
    """Sends this process SIGINT when a run first gets to a point."""

    def when(reached):
        def course(*arguments):
            for i, run in enumerate(whole(*arguments)):
                yield run
                if reached(i, run):
                    signal.raise_signal(signal.SIGINT)

        monkeypatch.setattr(running, "_course", course)

    whole, handler = running._course, signal.signal(signal.SIGINT, signal.default_int_handler)
    yield when
    signal.signal(signal.SIGINT, handler)


def assert_same(a, b):
    xr.testing.assert_identical(a.posterior, b.posterior)
    xr.testing.assert_identical(a.codes, b.codes)
    assert str(a) == str(b)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Interrupted")
@pytest.mark.parametrize("name", ["blocks", "classes"])
def test_a_run_stopped_again_and_again_in_every_phase_ends_the_same(
    name, request, press_ctrl_c, path
):
    data = request.getfixturevalue(name)
    model, given = {
        "blocks": (ibp.IBP(), {}),
        "classes": (ibp.SupervisedProbitIBP(max_features=8), {"chains": 2}),
    }[name]
    given |= {"warmup": 48, "draws": 9} | ({"labels": data.y} if name == "classes" else {})
    press_ctrl_c(lambda i, run: i == 1)
    phases = set()
    while not path.exists() or storage.read(path).run.made < 9:
        try:
            resumed = ibp.fit(model, data.X, seed=3, checkpoint=path, **given)
        except KeyboardInterrupt:
            phases.add(schema.phase_of(storage.read(path).run))
    assert phases >= ({"settle"} if name == "classes" else {"loose", "settle"})
    press_ctrl_c(lambda i, run: False)
    assert_same(resumed, ibp.fit(model, data.X, seed=3, **given))


@pytest.mark.slow
def test_a_search_begun_with_the_plain_scan_carries_on_with_a_fast_one(
    blocks, press_ctrl_c, path, monkeypatch
):
    """The plain scan is all that the releases with formats 1 to 4 had for missing values."""
    X = np.where(np.random.default_rng(0).random(blocks.X.shape) < 0.1, np.nan, blocks.X)
    press_ctrl_c(lambda i, run: i == 1)
    with pytest.raises(KeyboardInterrupt):
        ibp.fit(ibp.IBP(), X, draws=50, seed=0, checkpoint=path)
    assert schema.phase_of(storage.read(path).run) == "loose"
    press_ctrl_c(lambda i, run: False)
    monkeypatch.setattr("ibpzoo.engines.binary.FEW_CELLS", 0)
    fit = ibp.fit(ibp.IBP(), X, draws=50, seed=0, checkpoint=path)
    assert planted.found(blocks, fit.features, fit.codes.mean("row"))


FIT = """
import sys, numpy as np, ibpzoo as ibp
from ibpzoo.io import schedule
from ibpzoo.sampler import sampling
schedule.LEAST_SECONDS = schedule.MOST_SECONDS = schedule.WORK_PER_SAVE = 0
sampling.CHUNK_SECONDS = 0.02
ibp.fit(ibp.IBP(), np.load(sys.argv[1]), seed=0, draws=2000, checkpoint=sys.argv[2])
"""


@pytest.mark.slow
def test_a_process_that_is_killed_carries_on_to_the_same_draws(blocks, path):
    """It saves all the time, so most kills land in a save. ``benchmarks.killing`` makes 20."""
    unbroken = ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=2000)
    np.save(data := path.with_name("data.npy"), blocks.X)
    for wait in np.random.default_rng(0).uniform(0, 0.3, 2):
        saved = storage.read(path).run.steps if path.exists() else 0
        with subprocess.Popen(**python(FIT, data, path)) as process:
            while process.poll() is None and not (
                path.exists() and (run := storage.read(path).run).steps + run.made > saved + 1
            ):
                time.sleep(0.1)
            time.sleep(wait)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert_same(ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=2000, checkpoint=path), unbroken)
    assert sorted(os.listdir(path.parent)) == ["checkpoint.nc", "data.npy"]


def test_a_checkpoint_of_another_call_is_refused_and_kept(blocks, path):
    call = {"model": ibp.IBP(), "X": blocks.X, "draws": 5, "warmup": 40, "checkpoint": path}
    first, content = ibp.fit(**call, seed=1), path.read_bytes()
    for change, message in [
        ({"X": blocks.X[::-1]}, "other data"),
        ({"model": ibp.IBP(alpha=2.0)}, "another model"),
        ({"seed": 2}, "seed=1"),
        ({"chains": 2}, "chains=4"),
        ({"draws": 4}, "has 5 draws"),
    ]:
        with pytest.raises(ValueError, match=message):
            ibp.fit(**call | change)
    assert path.read_bytes() == content
    assert_same(ibp.fit(**call), first)  # with no seed, it takes the checkpoint's
    assert_same(ibp.fit(**call | {"draws": 9}), first.sample_more(4))
    first.save(path)
    with pytest.raises(ValueError, match="a saved fit, and not a checkpoint"):
        ibp.fit(**call)


def test_a_checkpoint_that_cannot_be_saved_does_not_stop_the_run(
    blocks, path, full_disk, monkeypatch
):
    save = checkpoints.Checkpoint.save
    monkeypatch.setattr(checkpoints.Checkpoint, "save", lambda *a: full_disk()(save)(*a))
    with pytest.warns(UserWarning, match="the checkpoint lags"):
        fit = ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=5, warmup=40, checkpoint=path)
    assert fit.posterior.sizes["draw"] == 5


def test_a_checkpoint_that_cannot_be_replaced_does_not_stop_the_run(blocks, path, monkeypatch):
    replace = os.replace

    def in_use(source, target):  # as on Windows, while another program has it open
        if str(target) == str(path):
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", in_use)
    with pytest.warns(UserWarning, match="the checkpoint lags"):
        fit = ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=5, warmup=40, checkpoint=path)
    assert fit.posterior.sizes["draw"] == 5


def test_ctrl_c_keeps_the_draws_so_far(blocks, press_ctrl_c, tmp_path, monkeypatch, capsys):
    unbroken = ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=50)
    press_ctrl_c(lambda i, run: run.made)
    with pytest.warns(UserWarning, match="Interrupted: the fit has the 2 draws"):
        short = ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=50)
    assert_same(short.sample_more(48), unbroken)

    monkeypatch.chdir(tmp_path)
    np.save("blocks.npy", blocks.X)
    for saved in "fit.nc", "fit.interrupted.nc":  # the second time, it spares the first file
        assert main(["fit", "blocks.npy", "--seed", "0", "--model=ibp", "--out", "fit.nc"]) == 130
        assert f"Saved the draws so far to {saved}" in capsys.readouterr().err
        assert_same(ibp.load(saved), short)


def test_ctrl_c_waits_for_a_save(blocks, press_ctrl_c, tmp_path, monkeypatch):
    def pressed(fit, path, data, save=ibp.Fit.save):
        signal.raise_signal(signal.SIGINT)
        save(fit, path, data)

    monkeypatch.setattr(ibp.Fit, "save", pressed)
    monkeypatch.chdir(tmp_path)
    np.save("blocks.npy", blocks.X)
    assert main(["fit", "blocks.npy", "--draws", "5", "--seed", "0", "--out", "fit.nc"]) == 130
    assert ibp.load("fit.nc").posterior.sizes["draw"] == 5


def test_nan_stops_the_run_at_its_place_and_spares_the_checkpoint(blocks, path, monkeypatch):
    call = {"seed": 0, "draws": 9, "warmup": 40, "checkpoint": path}
    ibp.fit(ibp.IBP(), blocks.X, **call)
    sweeps, calls = sampling.sweeps, itertools.count()

    def spoiled(run, problem, most):
        alpha = np.where((np.arange(4) == 2) & (next(calls) == 1), np.nan, run.states.alpha)
        states = run.states._replace(alpha=alpha)
        return sweeps(dataclasses.replace(run, states=states), problem, most)

    monkeypatch.setattr(sampling, "sweeps", spoiled)
    with pytest.raises(FloatingPointError, match=r"in chain 2, at sweep 16, there is NaN .* alpha"):
        ibp.fit(ibp.IBP(), blocks.X, **call | {"draws": 30})
    assert np.isfinite(ibp.load(path).posterior["alpha"]).all()
