import os
import subprocess
import sys

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

import ibpzoo as ibp
from benchmarks import planted
from ibpzoo.inference.runtime import programs


def test_nearby_shapes_and_other_priors_and_draws_compile_nothing(compiling):
    def use(n, d, seed, alpha, **settings):
        X = seed * planted.gaussian(np.random.default_rng(seed), n=n, k=seed, d=d).X + 1
        fit = ibp.fit(ibp.IBP(alpha=dist.Exponential(alpha)), X, seed=seed, **settings)
        assert fit.features.shape == (seed, d)
        return fit.summary(), fit.posterior, fit.score(X[: n // 4]), fit.encode(X[: n // 4])

    use(100, 36, 4, 1.0, draws=10)
    compiling.clear()
    use(111, 34, 2, 0.5, draws=13, warmup=321)
    assert not compiling
    jax.jit(lambda x: x + 1)(0)
    assert compiling, "the listener must be able to hear a compilation"


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ibp.SupervisedGaussianIBP, ibp.SupervisedProbitIBP])
def test_a_supervised_fit_of_a_few_rows_fewer_compiles_nothing(
    kind, classes, fit_classes, compiling
):
    fit_classes(classes.X, kind, 2, labels=classes.y)
    compiling.clear()
    fit_classes(classes.X[:-3], kind, 2, labels=classes.y[:-3])
    assert not compiling


def test_a_loaded_fit_carries_on_and_predicts_with_the_programs_of_the_fit_that_was_saved(
    blocks, tmp_path
):
    fit = ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=2)
    fit.save(tmp_path / "fit.nc")
    fit.score(blocks.X[:4])
    held = set(programs._held)
    ibp.load(tmp_path / "fit.nc").sample_more(1).score(blocks.X[:4])
    assert set(programs._held) <= held


def test_chains_that_are_divided_among_cores_come_back_in_their_order(blocks_fit, monkeypatch):
    @programs.compiled(by_chain=("seeds",))
    def described(problem, seeds):
        return {"seeds": seeds + problem.data.n, "together": 0 * seeds + len(seeds)}

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    result = described(blocks_fit._run.problem(blocks_fit._values), np.arange(4))
    np.testing.assert_array_equal(result["seeds"], [100, 101, 102, 103])
    np.testing.assert_array_equal(result["together"], 2)


def test_the_names_of_a_plain_fit_import_nothing_that_is_slow_and_unused():
    script = "import sys, ibpzoo; ibpzoo.fit, ibpzoo.IBP; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "ibpzoo.engines" in modules
    assert not {"scipy.stats", "scipy.signal", "arviz", "matplotlib", "sklearn"} & {*modules}
