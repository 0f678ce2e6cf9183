"""Rows on four simulated devices, and in two processes on loopback."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest
import xarray as xr

import ibpzoo as ibp
from benchmarks import planted, recordings, sprites, tables
from benchmarks.planted_counts import cosines, presence_f1
from ibpzoo.cli import main
from ibpzoo.io import storage
from ibpzoo.sampler import sharding
from ibpzoo.sampler.sharding import own_gpus
from tests import enumeration as exact
from tests import listed, occluded, prepared, tiny
from tests.inference import sharded

LARGE_DATA = ("gaps", 1), ("known", 1), ("covers", 1), ("ones", 2)


@contextlib.contextmanager
def launched(job, folder, processes):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    started = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.inference.sharded", job, folder, *place],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1" if place else "4"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for place in ([[address, "0"], [address, "1"]] if processes == 2 else [[]])
    ]
    try:
        yield started
    finally:
        for process in started:
            process.kill()
            process.communicate()


def fitted(job, folder, processes):
    with launched(job, folder, processes) as started:
        for process in started:
            errors = process.communicate(timeout=1200)[1]
            assert process.returncode == 0, errors
    return [ibp.load(path) for path in sorted(folder.glob(f"{job}*.nc"))]


@pytest.mark.slow
@pytest.mark.parametrize(("job", "processes"), [("gaussian", 1), ("anchored", 1), *LARGE_DATA])
def test_a_long_run_matches_enumeration(job, processes, tmp_path):
    fits = fitted(job, tmp_path, processes)
    moves = job == "anchored"
    if not moves:
        model, X = sharded.TINY[job]
        known = exact.noisy_or(0.85, 0.1, 0.4) if model.likelihood.binary else tiny.EXACT_GAUSSIAN
        size, truth = 3, exact.posterior(X, 3, np.eye(3)[None], 1.3, known)
    else:
        size, truth = 2, tiny.ANCHORED["anchored rotations"].posterior()
    Z = np.concatenate([fit.posterior["Z"][:, 100:] for fit in fits], 2)
    every = exact.every_z(3, size)
    exact.assert_mean(Z, np.tensordot(truth.z, every, 1))
    exact.assert_mean(fits[0].posterior["n_active"].values[:, 100:], truth.z @ every.any(1).sum(1))
    seen = np.bincount(exact.number(Z).ravel(), minlength=len(truth.z)) / Z[..., 0, 0].size
    assert np.abs(seen - truth.z).sum() / 2 < 0.03
    if moves:
        R = fits[0].posterior["R"].values[:, 100:, ..., None]
        exact.assert_mean(Z[..., None] * (np.arange(3) == R), truth.transforms)


@pytest.mark.slow
def test_repeats_on_four_devices_match_enumeration(tmp_path):
    draws = fitted("repeats", tmp_path, 1)[0].posterior.isel(draw=slice(100, None))
    sites = (draws[name].values for name in ("occurs", "features", "offset"))
    listed.assert_exact(listed.CASES["two rows"], *sites)


@pytest.mark.slow
def test_four_devices_find_the_templates_of_five_recordings(tmp_path):
    fit, truth = fitted("recordings", tmp_path, 1)[0], prepared.recording()
    table = fit.occurrences(truth.X)
    assert fit.n_features == 3
    assert recordings.f1_of_events(table["feature"].values, table["x"].values, truth) > 0.97


@pytest.mark.slow
def test_opaque_features_on_four_devices_match_enumeration(tmp_path):
    draws = fitted("opaque", tmp_path, 1)[0].posterior.isel(draw=slice(100, None))
    occluded.assert_exact(occluded.CASES["repeats"], {name: a.values for name, a in draws.items()})


@pytest.mark.slow
def test_four_devices_cut_out_the_sprites(tmp_path):
    fit = fitted("sprites", tmp_path, 1)[0]
    assert fit.n_features == 4
    assert sprites.best_ious(sharded.film().masks, fit.masks.values > 0.5).min() == 1


@pytest.mark.slow
def test_the_probit_model_on_four_devices_matches_quadrature(tmp_path):
    sharded.supervised.check_probit(True, fitted("probit", tmp_path, 1)[0])


@pytest.mark.slow
def test_the_supervised_gaussian_model_on_four_devices_matches_enumeration(tmp_path):
    X, fit = sharded.supervised.X, fitted("supervised", tmp_path, 1)[0]
    alone = exact.posterior(X, 2, np.eye(2)[None], 1.3, exact.gaussian(0.8, 1.2)).z
    sharded.supervised.check(fit.model, X, False, alone, fit)


def assert_recovered(truth, fits):
    codes = np.concatenate([fit.codes for fit in fits])
    assert planted.found(truth, fits[0].features, codes.mean(0)), fits[0]
    if not truth.moves:  # each row got its own code back
        rebuilt = np.tensordot(codes, fits[0].features, 1) + fits[0].offset.values
        assert (truth.X - rebuilt).std() < 0.51


@pytest.mark.slow
@pytest.mark.parametrize("job", ["blocks", "shapes"])
def test_four_devices_find_the_planted_features(job, tmp_path):
    assert_recovered(getattr(sharded, job)(), fitted(job, tmp_path, 1))


@pytest.mark.slow
def test_when_a_process_is_killed_the_other_fails_and_both_carry_on_later(tmp_path):
    checkpoints = [tmp_path / f"checkpoint.{i}.nc" for i in range(2)]
    with launched("kept", tmp_path, 2) as (first, second):
        while not (checkpoints[1].exists() and storage.read(checkpoints[1]).run.made > 2):
            assert second.poll() is None, second.communicate()[1]
            time.sleep(0.1)
        second.send_signal(signal.SIGSTOP)
        sockets = psutil.Process(first.pid).net_connections()
        second.kill()
        assert "Another process of this fit has stopped" in first.communicate(timeout=300)[1]
        assert first.returncode
    assert {own.laddr.ip.removeprefix("::ffff:") for own in sockets} == {"127.0.0.1"}
    assert 2 < ibp.load(checkpoints[0]).posterior.sizes["draw"] < 20

    resumed = fitted("kept", tmp_path, 2)
    for a, b in zip(resumed, fitted("blocks", tmp_path, 2), strict=True):
        xr.testing.assert_identical(a.posterior, b.posterior)
        xr.testing.assert_identical(a.features, resumed[0].features)
    assert_recovered(sharded.blocks(), resumed)
    assert "on 203 rows of 6 x 6 (this process has 68)" in str(resumed[1])
    with pytest.raises(ValueError, match="only one process's rows"):
        resumed[0].sample_more(1)
    alone = shutil.copy(checkpoints[1], tmp_path / "alone.nc")
    with pytest.raises(ValueError, match="other processes"):
        ibp.fit(ibp.IBP(), sharded.blocks().X[135:], warmup=80, chains=2, checkpoint=alone)


def test_mistakes_are_named_before_anything_is_joined(capsys):
    for shard, message in [(2, "True, False or"), (("127.0.0.1", 2, 0), "HOST:PORT")]:
        with pytest.raises(ValueError, match=message):
            ibp.fit(ibp.IBP(), np.eye(3), shard=shard)
    with pytest.raises(ValueError, match="cannot be sharded"):
        ibp.fit(ibp.SupervisedProbitIBP(), np.eye(3), shard=("127.0.0.1:7100", 2, 0))
    assert main(["fit", "a.npy", "--out", "a.nc", "--shard", "127.0.0.1:7100", "2"]) == 2
    assert "HOST:PORT COUNT ID" in capsys.readouterr().err


def test_processes_on_one_machine_share_out_its_gpus():
    taken = [list(own_gpus(list("abaa"), index, 7)) for index in range(4)]
    assert taken == [[0, 1], list(range(7)), [2, 3], [4, 5]]
    with pytest.raises(ValueError, match="2 processes are on a machine with 1 GPU, and each needs"):
        own_gpus(["a", "a"], 0, 1)


@pytest.mark.slow
def test_four_devices_find_the_slopes_that_one_does(tmp_path):
    (fit,) = fitted("covariates", tmp_path, 1)
    on_one = prepared.loaded("covariates")
    assert fit.n_features == 4
    assert (
        abs(fit.slopes - on_one.slopes) < on_one.posterior["slopes"].std(("chain", "draw"))
    ).all()


@pytest.mark.slow
def test_processes_pool_a_mixed_tables_columns_and_covariates_and_share_its_tails(tmp_path):
    first, second = fitted("mixed", tmp_path, 2)
    assert first.model == second.model
    assert first.features["column"][-1] == "category1=d"
    assert tables.found(first, sharded.mixed()[1])
    np.testing.assert_allclose(first.features, second.features, atol=1e-5)
    degrees = [fit.posterior["degrees_of_freedom"] for fit in (first, second)]
    np.testing.assert_allclose(*degrees, rtol=1e-5)
    assert degrees[0].std() > 0
    assert first.slopes["covariate"].values.tolist() == ["age", "wave=second"]
    np.testing.assert_allclose(first.slopes, second.slopes, atol=1e-5)
    assert (len(first.amplitudes), len(second.amplitudes)) == (334, 167)


@pytest.mark.slow
def test_processes_share_a_catalogue_and_find_the_signature_that_it_lacks(tmp_path):
    first, second = fitted("counts", tmp_path, 2)
    truth = prepared.signatures()[0]
    assert first.model == second.model
    np.testing.assert_allclose(first.features, second.features, atol=1e-6)
    assert cosines(first.features[4:], truth.features[1:2]) > 0.99
    codes = np.r_[first.codes, second.codes][:, [1, 4, 0, 3]]
    assert presence_f1(codes > 0.5, truth.exposures > 0) > 0.95


def test_the_first_process_listens_only_where_it_was_asked_to(monkeypatch):
    def joined(address):
        def initialize(*_, coordinator_bind_address, **__):
            raise RuntimeError(f"Stopped at {coordinator_bind_address}.")

        monkeypatch.setattr(jax.distributed, "initialize", initialize)
        with pytest.raises(ValueError, match="JAX_COORDINATOR_BIND_ADDRESS") as error:
            sharding._join(address, 2, 0)
        return str(error.value)

    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"cannot listen at {address}" in joined(address)
    assert f"Stopped at {address}." in joined(address)
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", address)
    assert f"Stopped at {address}." in joined("127.0.0.2:7100")
    monkeypatch.delenv("JAX_COORDINATOR_BIND_ADDRESS")
    local = [(socket.AF_INET, 0, 0, "", ("127.0.0.1", int(address.rpartition(":")[2])))]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: local)
    with pytest.warns(UserWarning, match="no other machine can reach"):
        joined("first:7100")
