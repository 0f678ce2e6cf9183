import re

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

import ibpzoo as ibp
from benchmarks import planted
from ibpzoo.inference.kernels.align import empty_means
from ibpzoo.inference.kernels.sweep import Keep, run_sweeps
from ibpzoo.inference.occlusion.search import object_search
from ibpzoo.inference.search.local_search import begin, local_search
from ibpzoo.sampler.warmup import directions_for
from tests.listed import CLIP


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


@pytest.mark.parametrize("kind", [ibp.SupervisedGaussianIBP, ibp.SupervisedProbitIBP])
def test_a_supervised_fit_of_a_few_rows_fewer_compiles_nothing(
    kind, classes, fit_classes, compiling
):
    fit_classes(classes.X, kind, 2, labels=classes.y)
    compiling.clear()
    fit_classes(classes.X[:-3], kind, 2, labels=classes.y[:-3])
    assert not compiling


@pytest.mark.parametrize(
    "model",
    [
        ibp.IBP(ibp.LinearGaussian()),
        ibp.TransformedIBP(ibp.NoisyOr(), feature_shape=(2, 2)),
        ibp.TypedTransformedIBP(
            ibp.LinearGaussian(),
            {"turns": ibp.Translations() * ibp.Rotations([0, 90]), "grows": ibp.Scalings([1, 2])},
            feature_shape=(2, 2),
        ),
    ],
)
def test_the_search_and_the_sweep_lower_for_cuda_with_no_host_callback(model):
    assert_a_fit_lowers_for_cuda(model, np.eye(4)[None].repeat(5, 0))


@pytest.mark.parametrize(
    "cells", [(0, 0, 0, 1), (0, 1, 1, 0), (0.5, 1, np.nan, 2), (0.5, *[np.nan] * 12)]
)
def test_so_do_the_scans_of_large_data(cells):
    assert_a_fit_lowers_for_cuda(ibp.IBP(), np.resize(np.array(cells, float), (9000, 4, 4)))


@pytest.mark.slow
@pytest.mark.parametrize("opaque", [False, True])
def test_so_do_those_of_lists_of_occurrences(opaque):
    likelihood, amplitudes = (ibp.Opaque(), None) if opaque else (None, "positive")
    model = ibp.TransformedIBP(
        likelihood, CLIP * ibp.Flips(), (2, 2), repeats=True, amplitudes=amplitudes
    )
    X = np.random.default_rng(0).normal(size=(8, 4, 4))
    assert_a_fit_lowers_for_cuda(model, X, object_search if opaque else local_search)


def assert_a_fit_lowers_for_cuda(model, X, searcher=local_search):
    model = model.resolved(X, (4, 4))
    problem, seeds = model.problem(X, model.units(X)), np.zeros((2, 2), np.uint32)
    strategy, directions = model.strategy(problem), directions_for(model, problem)
    search = begin(strategy, problem, 4, 2)

    def both(problem, search):
        states = searcher(strategy, problem, directions, seeds, search, np.True_, 0, 1)[0].state
        sweep, running_means = model.sweep(problem), empty_means(problem, states)
        return run_sweeps(sweep, 2, Keep(True, True), problem, seeds, states, running_means, 0, 2)[
            2
        ].log_joint

    assert_lowers_for_cuda(both, problem, search)


@pytest.mark.parametrize("name", ["gaussian_fit", "extended_fit"])
def test_a_supervised_sweep_lowers_for_cuda_with_no_host_callback(name, classes, request):
    run = request.getfixturevalue(name)._run
    problem = run.problem(classes.X)
    run, sweep = run.padded(problem), run.model.sweep(problem)
    given = problem, run.seeds, run.states, run.running_means
    assert_lowers_for_cuda(
        lambda *a: run_sweeps(sweep, 2, Keep(True, True), *a, 0, 2)[2].log_joint, *given
    )


def assert_lowers_for_cuda(function, *arguments):
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    calls = re.findall(r"custom_call @(\w+)", text)
    assert all(name.startswith("cu") for name in calls), calls
    products = re.findall(r"stablehlo.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)
