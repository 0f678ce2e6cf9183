import re

import jax
import numpy as np
import pytest

import ibpzoo as ibp
from benchmarks import planted
from ibpzoo.inference import sweep
from ibpzoo.inference.align import empty_tallies
from ibpzoo.inference.search.climb import begin, climb
from ibpzoo.warmup import directions_for


def test_a_second_fit_of_the_same_shape_compiles_nothing(blocks):
    # Not the shared fit, whose programs may have been freed since.
    assert ibp.fit(ibp.IBP(), blocks.X, seed=0, draws=40).n_features == 4
    compiled = []

    def listen(event, seconds, **details):
        if event.startswith("/jax/core/compile/"):
            compiled.append(details)

    X = planted.gaussian(np.random.default_rng(5), n=100, k=2, d=36).X.reshape(100, 6, 6)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        fit = ibp.fit(ibp.IBP(), 7 * X + 1, seed=5, draws=37, warmup=321)
        assert fit.posterior.sizes["feature"] != 4
        assert not compiled
        jax.jit(lambda x: x + 1)(0)
        assert compiled, "the listener must be able to hear a compilation"
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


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
    X = np.eye(4)[None].repeat(5, 0)
    model = model.resolved(X, (4, 4))
    problem, seeds = model.problem(X, model.units(X)), np.zeros((2, 2), np.uint32)
    strategy, directions = model.strategy(problem), directions_for(model, problem)
    search = begin(strategy, problem, 4, 2)

    def both():
        states = climb(strategy, problem, directions, seeds, search, np.True_, 0, 1)[0].state
        kernels, tallies = model.kernels(problem), empty_tallies(problem, states)
        return sweep.run(kernels, 2, True, problem, seeds, states, tallies, 0, 2)[2].log_joint

    assert_lowers_for_cuda(both)


@pytest.mark.parametrize("name", ["gaussian_fit", "extended_fit"])
def test_a_supervised_sweep_lowers_for_cuda_with_no_host_callback(name, classes, request):
    run = request.getfixturevalue(name)._run
    problem = run.problem(classes.X)
    given = run.model.kernels(problem), 2, True, problem, run.seeds, run.states, run.tallies
    assert_lowers_for_cuda(lambda: sweep.run(*given, 0, 2)[2].log_joint)


def assert_lowers_for_cuda(function):
    exported = jax.export.export(jax.jit(function), platforms=["cuda"])()
    assert exported.platforms == ("cuda",)
    calls = re.findall(r"custom_call @(\w+)", exported.mlir_module())
    assert all(name.startswith("cu") for name in calls), calls
