"""The programs that a GPU would run, traced with its branches and lowered for CUDA."""

import re

import jax
import numpy as np
import pytest

from ibpzoo.inference.core.align import empty_means
from ibpzoo.inference.core.search import advance, begin
from ibpzoo.inference.core.sweep import Keep, in_turn, run_sweeps
from ibpzoo.inference.interfaces.search import Steps
from ibpzoo.inference.numerics.chains import is_many
from ibpzoo.inference.numerics.randomness import chain_seeds
from ibpzoo.models.likelihoods.catalogue import likelihoods
from ibpzoo.models.spec import MODELS
from ibpzoo.sampler import warmup
from tests import prepared
from tests.gpu_programs import CASES, SEEDS, SUPERVISED, UNSUPERVISED, one_sweep, open_loops, posed

pytestmark = pytest.mark.usefixtures("as_on_a_gpu")


def test_every_model_and_every_likelihood_has_a_case():
    models = [model for model, _ in UNSUPERVISED.values()]
    assert {type(model.likelihood).__name__ for model in models} >= {*likelihoods()}
    models += [prepared.loaded(name).model for name in SUPERVISED]
    assert {type(model) for model in models} == {*MODELS}


@pytest.mark.slow
@pytest.mark.parametrize("name", UNSUPERVISED)
def test_the_search_and_the_sweep_lower_for_cuda(name):
    (engine, problem), seeds = posed(name), SEEDS
    search, sweep = engine.search(problem), engine.sweep(problem)
    assert not in_turn(sweep, problem)
    assert not is_many(problem.data.padded)

    def whole_fit(problem):
        steps = Steps(0, 1, np.True_, warmup.directions_for(engine, problem))
        chains = begin(search, problem, 4, len(seeds))
        states = chains.states
        if name != "recording":  # whose search is in NumPy
            states = advance(search, problem, seeds, chains, steps)[0].states
        return two_sweeps(sweep, problem, seeds, states, empty_means(problem, states))

    assert_lowers_for_cuda(whole_fit, problem)


@pytest.mark.slow
@pytest.mark.parametrize("name", SUPERVISED)
def test_a_supervised_sweep_lowers_for_cuda(name, classes):
    run = prepared.loaded(name)._run
    problem = run.problem(classes.X)
    run, sweep = run.padded(problem), run.engine.sweep(problem)
    given = problem, run.seeds, run.states, run.running_means
    assert_lowers_for_cuda(lambda *arguments: two_sweeps(sweep, *arguments), *given)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_no_sweep_has_a_loop_whose_length_differs_by_chain(name):
    loops = open_loops(one_sweep(name))
    assert loops
    assert not [loop.place for loop in loops if loop.differs_by_chain]


def test_such_a_loop_is_noticed():
    def sweeps(lengths):
        each = jax.vmap(lambda length: jax.lax.fori_loop(0, length, lambda i, total: total + i, 0))
        return jax.lax.fori_loop(0, lengths[0], lambda _, totals: each(totals), lengths)

    (loop,) = open_loops(jax.jit(sweeps).trace(np.arange(2)))
    assert loop.differs_by_chain


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("name", ["repeats", "opaque", "recording"])
def test_a_chain_that_waits_for_others_draws_what_it_would_alone(name):
    engine, problem = posed(name)
    sweep, seeds = engine.sweep(problem), chain_seeds(0, 4)
    states = begin(engine.search(problem), problem, 4, 4).states
    given = seeds, states, empty_means(problem, states)

    def records(chains):
        own = jax.tree.map(lambda a: np.asarray(a)[chains], given)
        return run_sweeps(sweep, 200, Keep(False, False), problem, *own, 0, 200)[2]

    together = records([0, 1, 2, 3])
    assert np.ptp(together.n_active, 0).max() > 1
    for chain in range(4):
        alone = records([chain] * 4)
        np.testing.assert_allclose(alone.log_joint[0], together.log_joint[chain], rtol=1e-4)


def two_sweeps(sweep, problem, seeds, states, running_means):
    return run_sweeps(sweep, 2, Keep(True, True), problem, seeds, states, running_means, 0, 2)


def assert_lowers_for_cuda(function, *arguments):
    """It calls no code on the host, and each matrix product asks for full precision."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    calls = re.findall(r"custom_call @(\w+)", text)
    assert all(name.startswith("cu") for name in calls), calls
    products = re.findall(r"stablehlo.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)
