"""A case of every model and likelihood, and the loops in the sweep that a GPU would run for it."""

from typing import NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from jax.extend import core, source_info_util

import ibpzoo as ibp
from ibpzoo.api.preparing import prepared as prepared_input
from ibpzoo.engines import engine_for
from ibpzoo.inference.core.align import empty_means
from ibpzoo.inference.core.search import begin
from ibpzoo.inference.core.sweep import Keep, run_sweeps
from ibpzoo.inference.numerics.chains import MANY_ROWS
from ibpzoo.models.common.autoregression import Autoregression
from ibpzoo.sampler.engine import Request
from tests import prepared
from tests.listed import CLIP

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
CASES = [*UNSUPERVISED, *SUPERVISED]

SEEDS = np.zeros((2, 2), np.uint32)


def posed(name):
    """The engine and the problem of an unsupervised case."""
    _, model, X, axes, _ = prepared_input(*UNSUPERVISED[name], None, False)
    given = {"covariates": TABLE if name.endswith("covariates") else None}
    model = model.with_parts(given, len(X))
    inputs = model.inputs_from(given, len(X))
    setup = engine_for(model).prepare(Request(X, axes, inputs, {}, seed=0, chains=2, draws=2))
    return setup.engine, setup.engine.problem(X, setup.units, inputs, pad=True)


def one_sweep(name):
    """A case's sweep of all its chains, traced."""
    if name in SUPERVISED:
        fit = prepared.loaded(name)
        problem = fit._run.problem(fit._values)
        run = fit._run.padded(problem)
        engine, seeds, states = run.engine, run.seeds, run.states
    else:
        (engine, problem), seeds = posed(name), SEEDS
        search = engine.search(problem)
        states = jax.eval_shape(lambda problem: begin(search, problem, 4, 2).states, problem)
    sweep = engine.sweep(problem)

    def once(problem, seeds, states):
        means = empty_means(problem, states)
        return run_sweeps(sweep, 1, Keep(True, True), problem, seeds, states, means, 0, 1)

    return jax.jit(once).trace(problem, seeds, states)


class Loop(NamedTuple):
    place: str
    differs_by_chain: bool


def open_loops(traced):
    """Each loop whose length is not static, inside the loop over the sweeps."""

    def within(jaxpr):
        for step in jaxpr.eqns:
            if step.primitive.name == "while":
                place = source_info_util.summarize(step.source_info)
                yield Loop(place, step.params["cond_jaxpr"].out_avals[0].ndim > 0)
            for inner in core.jaxprs_in_params(step.params):
                yield from within(inner)

    return [*within(traced.jaxpr.jaxpr)][1:]
