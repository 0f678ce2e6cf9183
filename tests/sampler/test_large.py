"""What changes for large data, with the sizes at which it does so brought down."""

import tracemalloc
from unittest import mock

import jax
import numpy as np
import pytest
import scipy.sparse

import ibpzoo as ibp
from benchmarks import planted
from ibpzoo.cli import main
from ibpzoo.data.observations import fingerprint, observe
from ibpzoo.engines import engine_for, sample_search
from ibpzoo.inference.data.rows import count
from ibpzoo.inference.data.tiling import tiled
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.states import empty_state
from ibpzoo.inference.kernels import gram
from ibpzoo.inference.kernels.gibbs import scan_features
from ibpzoo.inference.numerics.randomness import key_for
from ibpzoo.models.likelihoods.moments import Moments


@pytest.fixture
def large(monkeypatch, tile_rows, own_programs):
    tile_rows(50)
    for module in "data.observations", "io.reading.sparse":
        monkeypatch.setattr(f"ibpzoo.{module}.MOST_CELLS", 100)
    for module in "inference.numerics.chains", "inference.core.align", "sampler.warmup":
        monkeypatch.setattr(f"ibpzoo.{module}.MANY_ROWS", 100)
    monkeypatch.setattr("ibpzoo.inference.data.tiling.BLOCK_CELLS", 500)


def test_blocks_give_the_moments_the_fingerprint_and_the_place_of_the_whole(monkeypatch):
    X = np.random.default_rng(0).normal(1e6, 1, (50, 3))
    X[::3, 1] = np.nan
    whole = fingerprint(X)
    monkeypatch.setattr("ibpzoo.inference.data.tiling.BLOCK_CELLS", 20)
    counts, means, squares, _ = Moments.of(X)
    np.testing.assert_allclose([means, squares / counts], [np.nanmean(X, 0), np.nanvar(X, 0)], 1e-9)
    holed = X * (np.arange(50) % 4 > 0)[:, None]
    for a, b in zip(Moments.of(holed), Moments.of(scipy.sparse.csr_array(holed)), strict=True):
        np.testing.assert_allclose(a, b, 1e-12)
    assert fingerprint(X) == fingerprint(scipy.sparse.csr_array(X)) == whole
    X[41, 2] = np.inf
    with pytest.raises(ValueError, match="row 41, column 2"):
        observe(X, None)
    monkeypatch.setattr("ibpzoo.data.observations.MOST_CELLS", 100)
    with pytest.raises(ValueError, match="row 41, column 2"):
        observe(scipy.sparse.csr_array(X), None, borrow=True)


@pytest.mark.parametrize("gaps", [False, True])
def test_a_scan_of_sparse_rows_is_that_of_dense_ones(gaps, tile_rows):
    tile_rows(16)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(45, 7)) * (rng.random((45, 7)) < 0.4)
    X[gaps & (X > 1)] = np.nan
    model = ibp.IBP().resolved(X, (7,))
    problems = [
        engine_for(model).problem(form, model.units(X)) for form in (X, scipy.sparse.csr_array(X))
    ]
    state = empty_state(problems[0], 4)._replace(
        log_sticks=np.full(4, -1, "f4"), features=rng.normal(size=(4, 7)).astype("f4") / 2
    )
    key, plan = key_for(np.zeros(2, "u4"), 0, 0), Plan(np.arange(4), 4)
    scan = jax.jit(lambda *given: scan_features(key, *given[:2], Plan(*given[2:]))[0])
    dense, sparse = (scan(problem, state, *plan[:2]) for problem in problems)
    assert 20 < dense.z.sum() < 160
    np.testing.assert_array_equal(dense.z, sparse.z)
    for name in "features", "offset", "statistics":
        np.testing.assert_allclose(getattr(dense, name), getattr(sparse, name), 1e-4, 1e-4)


@pytest.mark.parametrize("shape", [(2**15,), (3, 40_003), (2, 2, 300_031)])
def test_many_rows_are_counted_exactly(shape):
    shares = np.linspace(1, 0, np.prod(shape[:-1], dtype=int)).reshape(*shape[:-1], 1)
    z = np.random.default_rng(0).random(shape) < shares
    np.testing.assert_array_equal(jax.jit(count)(z), z.sum(-1))


@pytest.mark.parametrize("summed", [False, True])
def test_a_tiles_moments_are_the_same_from_products_as_from_the_residual(summed, tile_rows):
    tile_rows(16)
    rng = np.random.default_rng(0)
    X, model = rng.normal(size=(45, 7)), ibp.IBP().resolved(np.eye(7) / 2, (7,))
    problem = engine_for(model).problem(X, model.units(X))
    state = empty_state(problem, 4)._replace(features=rng.normal(size=(4, 7)), offset=X[0])
    tile = tiled(X[:44], summed=summed).tile(2)
    assert (tile.sums is not None) == summed
    assert not tile.row_mask.all()
    z = np.float32((rng.random((4, len(tile.x))) < 0.4) & tile.row_mask)
    for a, b in zip(
        gram._by_products(state, tile, z), gram.residual_moments(state, tile, z), strict=True
    ):
        np.testing.assert_allclose(a, b, 1e-4, 1e-4)


def test_a_large_sparse_matrix_is_never_made_dense():
    X = scipy.sparse.random_array((20_000, 5000), density=1e-3, rng=0, dtype="f4", format="coo")
    tracemalloc.start()
    try:
        values = observe(X, None, borrow=True)[0]
        model = ibp.IBP().resolved(known := Moments.of(values), (5000,))
        problem = engine_for(model).problem(values, model.units(known))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    state, plan = empty_state(problem, 4), Plan(np.arange(4), 4)
    scan = jax.jit(lambda *given: scan_features(*given[:3], Plan(*given[3:])))
    compiled = scan.lower(key_for(np.zeros(2, "u4"), 0, 0), problem, state, *plan[:2]).compile()
    assert max(peak, compiled.memory_analysis().temp_size_in_bytes) < 20_000 * 5000 * 4 / 3


@pytest.mark.usefixtures("large")
@pytest.mark.slow
def test_the_command_fits_sparse_rows_chain_by_chain_and_counts_past_a_byte(tmp_path, capsys):
    truth = planted.gaussian(np.random.default_rng(0), 190, 3, 20)
    X = scipy.sparse.csr_array(truth.X)
    scipy.sparse.save_npz(tmp_path / "X.npz", X)
    words = ["--out", str(tmp_path / "fit.nc"), "--draws", "200", "--seed", "0", "--chains", "2"]
    assert main(["fit", str(tmp_path / "X.npz"), *words]) == 0
    assert "Read 190 rows of 20 with 0 gaps; array X; sparse." in capsys.readouterr().err
    short = ibp.load(tmp_path / "fit.nc")
    assert short._run.running_means.codes.dtype == np.uint8
    fit = short.sample_more(100, X=X)
    assert planted.found(truth, fit.features, fit.codes.mean("row"))
    assert fit.codes.max() == 1
    np.testing.assert_allclose(fit.codes, short.codes, atol=0.15)
    np.testing.assert_array_equal(fit.impute(), truth.X)
    fit.report(tmp_path / "fit.html", rows=True)

    X.data[0] += 1  # the fit has no copy of its own
    with pytest.raises(ValueError, match="has changed since"):
        fit.sample_more(1)


@pytest.mark.slow
def test_a_search_of_a_sample_leaves_rare_features_to_be_found_in_all_the_rows(monkeypatch):
    for name, value in {"MANY_ROWS": 100, "LEAST_CELLS": 100, "SAMPLE_ROWS": 256}.items():
        monkeypatch.setattr(sample_search, name, value)
    rng = np.random.default_rng(0)
    z = rng.random((3000, 5)) < [0.4, 0.3, 0.2, 0.1, 0.01]
    z[np.random.default_rng([0, 4]).choice(3000, 256, replace=False), 4] = False  # the sample
    X = z @ rng.normal(size=(5, 40)) + 0.5 * rng.normal(size=(3000, 40))
    guess = mock.Mock(wraps=sample_search._rounded_codes)
    monkeypatch.setattr(sample_search, "_rounded_codes", guess)
    fit = ibp.fit(ibp.IBP(), X, chains=2, draws=20, seed=0)
    assert [call.args[1].any(1).sum() for call in guess.call_args_list] == [4, 4]
    np.testing.assert_array_equal(fit.codes > 0.5, z)
