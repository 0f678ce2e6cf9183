"""The programs that a GPU would run, traced with its branches and lowered for CUDA."""

import re

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import ibpzoo as ibp
from ibpzoo.api.preparing import prepared as prepared_input
from ibpzoo.engines import engine_for
from ibpzoo.inference.core.align import empty_means
from ibpzoo.inference.core.search import advance, begin
from ibpzoo.inference.core.sweep import Keep, in_turn, run_sweeps
from ibpzoo.inference.interfaces.search import Steps
from ibpzoo.inference.numerics.chains import MANY_ROWS, is_many
from ibpzoo.models.common.autoregression import Autoregression
from ibpzoo.models.likelihoods.catalogue import likelihoods
from ibpzoo.models.spec import MODELS
from ibpzoo.sampler import warmup
from ibpzoo.sampler.engine import Request
from tests import prepared
from tests.listed import CLIP

pytestmark = pytest.mark.usefixtures("as_on_a_gpu")

RNG = np.random.default_rng(0)
REAL = RNG.normal(size=(8, 4, 4))
GAPS = np.where(np.eye(4), np.nan, REAL)
BINARY = 1.0 * (REAL > 0.5)
COUNTS = 1.0 * RNG.poisson(2, REAL.shape)
TABLE = pd.DataFrame({"real": REAL[:, 0, 0], "kind": list("abcabcab"), "rating": [1, 2, 3, 4] * 2})

GAUSSIAN = ibp.LinearGaussian()
HEAVY = ibp.LinearGaussian(heavy_tails=True)
CUSTOM = ibp.CustomLikelihood(lambda total: dist.StudentT(3.0, total, 0.5))
TYPES = {"turns": ibp.Translations() * ibp.Rotations([0, 90]), "grows": ibp.Scalings([1, 2])}


def large(*cells):
    """So many rows of these cells that a CPU would take other branches."""
    return np.resize(np.array(cells, float), (MANY_ROWS, 4, 4))


def moving(likelihood, transforms=None, **more):
    return ibp.TransformedIBP(likelihood, transforms or ibp.Translations(), (2, 2), **more)


UNSUPERVISED = {
    "gaussian": (ibp.IBP(GAUSSIAN), large(0.5, 1, 2)),
    "gaussian, gaps": (ibp.IBP(GAUSSIAN), large(0.5, 1, np.nan, 2)),
    "gaussian, few known": (ibp.IBP(GAUSSIAN), large(0.5, *[np.nan] * 12)),
    "heavy tails": (ibp.IBP(HEAVY), GAPS),
    "noisy-or": (ibp.IBP(ibp.NoisyOr()), large(0, 1, 1, 0)),
    "noisy-or, few ones": (ibp.IBP(ibp.NoisyOr()), large(0, 0, 0, 1)),
    "poisson": (ibp.IBP(ibp.Poisson()), COUNTS),
    "counts": (ibp.IBP(ibp.Counts(known=np.ones((1, 16)))), COUNTS.reshape(8, 16)),
    "custom": (ibp.IBP(CUSTOM), REAL),
    "mixed": (ibp.IBP(ibp.Mixed()), TABLE),
    "mixed, amplitudes": (ibp.IBP(ibp.Mixed(), amplitudes="signed"), TABLE),
    "mixed, dense": (ibp.IBP(ibp.Mixed(), amplitudes="signed", alpha=1e12), TABLE),
    "poisson, covariates": (ibp.IBP(ibp.Poisson()), COUNTS),
    "mixed, covariates": (ibp.IBP(ibp.Mixed()), TABLE),
    "moving gaussian": (moving(GAUSSIAN), REAL),
    "moving noisy-or": (moving(ibp.NoisyOr()), BINARY),
    "moving poisson": (moving(ibp.Poisson()), COUNTS),
    "moving custom": (moving(CUSTOM), REAL),
    "typed gaussian": (ibp.TypedTransformedIBP(GAUSSIAN, TYPES, feature_shape=(2, 2)), GAPS),
    "typed noisy-or, anchored": (
        ibp.TypedTransformedIBP(ibp.NoisyOr(), TYPES, feature_shape=(2, 2), anchored=True),
        BINARY,
    ),
    "repeats": (moving(GAUSSIAN, CLIP * ibp.Flips(), repeats=True, amplitudes="positive"), REAL),
    "clipped noisy-or": (moving(ibp.NoisyOr(), CLIP), BINARY),
    "opaque": (moving(ibp.Opaque(), CLIP * ibp.Flips(), repeats=True, spacing=2), REAL),
    "recording": (
        ibp.TransformedIBP(
            GAUSSIAN, CLIP, 4, repeats=True, amplitudes="positive", spacing=3
        ).replace(autoregression=Autoregression(np.array([[0.5]]), np.ones(1), stretch=16)),
        REAL.reshape(1, -1),
    ),
}
SUPERVISED = ["lgm", "lpm", "extended"]


def test_every_model_and_every_likelihood_has_a_case():
    models = [model for model, _ in UNSUPERVISED.values()]
    assert {type(model.likelihood).__name__ for model in models} >= {*likelihoods()}
    models += [prepared.loaded(name).model for name in SUPERVISED]
    assert {type(model) for model in models} == {*MODELS}


@pytest.mark.slow
@pytest.mark.parametrize("name", UNSUPERVISED)
def test_the_search_and_the_sweep_lower_for_cuda(name):
    _, model, X, axes, _ = prepared_input(*UNSUPERVISED[name], None, False)
    given = {"covariates": TABLE if name.endswith("covariates") else None}
    model = model.with_parts(given, len(X))
    inputs = model.inputs_from(given, len(X))
    setup = engine_for(model).prepare(Request(X, axes, inputs, {}, seed=0, chains=2, draws=2))
    engine, seeds = setup.engine, np.zeros((2, 2), np.uint32)
    problem = engine.problem(X, setup.units, inputs, pad=True)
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
