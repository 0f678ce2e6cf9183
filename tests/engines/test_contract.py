"""Every combination of parts that is accepted is tied to its NumPyro program.

Sites are drawn from the program, and turned into a state of the kernels. The kernels' log density
there must be NumPyro's, the state must give the same sites back, and a vectorized sweep must trace.
"""

import contextlib
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density

import ibpzoo as ibp
from ibpzoo.engines import engine_for
from ibpzoo.inference.core.sweep import Draw, Keep, log_joint, sweep_once
from ibpzoo.inference.counts.scan import with_log_likelihood
from ibpzoo.inference.counts.variables import RowSizes
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.correlation import MinorFactors
from ibpzoo.inference.interfaces.moves import Plan
from ibpzoo.inference.interfaces.problem import Factor
from ibpzoo.inference.interfaces.state import State, by_class
from ibpzoo.inference.interfaces.states import statistics_of
from ibpzoo.inference.numerics.splitmix import Key
from ibpzoo.inference.occurrences import lists, values
from ibpzoo.inference.runtime.programs import compiled
from ibpzoo.inference.supervised.preferences import BitWeights
from ibpzoo.inference.supervised.probit import ProbitPrior, scan_probit
from ibpzoo.models.columns.bends import with_roles
from ibpzoo.models.columns.tables import with_cells
from ibpzoo.models.combinations import ENGINES, check_program, engine_name
from ibpzoo.models.common.autoregression import Autoregression
from ibpzoo.models.likelihoods.catalogue import likelihoods
from ibpzoo.models.spec import MODELS
from ibpzoo.models.supervision.labels import supervision_of
from ibpzoo.system.errors import InputError
from tests.listed import CLIP
from tests.marks import cases

SIZE = 3
QUICKLY = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
RNG = np.random.default_rng(0)
IMAGES = np.where(RNG.random((5, 3, 3)) < 0.15, np.nan, RNG.normal(size=(5, 3, 3)))
TABLE = pd.DataFrame(
    {"size": [0.3, 1.2, np.nan, 2.4, 0.8], "kind": [*"abca", None], "mark": [1, 2, 3, 2, 1]}
)
KINDS = {"size": "real", "mark": "ordinal"}
COVARIATES = pd.DataFrame({"age": [31, 45, 52, 38, 60], "site": list("abcab")})
TRIPLETS = np.array([[0, 1, 2], [3, 4, 0], [2, 0, 4]])

LIKELIHOODS = {
    "gaussian": (ibp.LinearGaussian(), 3 + 2 * IMAGES),
    "heavy tails": (ibp.LinearGaussian(heavy_tails=True), IMAGES),
    "noisy-or": (ibp.NoisyOr(), np.ceil(IMAGES.clip(0, 1))),
    "poisson": (ibp.Poisson(rate=dist.Gamma(2.0, 1.0)), np.round(IMAGES**2)),
    "custom": (ibp.CustomLikelihood(lambda total: dist.Laplace(total, 0.7), [-1, 2]), IMAGES),
    "mixed": (ibp.Mixed(KINDS), TABLE),
    "mixed heavy tails": (ibp.Mixed(KINDS, heavy_tails=True), TABLE),
    "opaque": (ibp.Opaque(), IMAGES),
}
SUPERVISED = ibp.SupervisedGaussianIBP, ibp.SupervisedProbitIBP
COMMON = {"alpha": dist.Gamma(6.0, 2.0), "max_features": SIZE}


def moving(kind, edges=None, **settings):
    """What makes a model of this class, from its likelihood and its amplitudes."""
    turns = ibp.Translations(edges=edges) * ibp.Rotations([0, 90])
    sets = {"transforms": turns}
    if kind is ibp.TypedTransformedIBP:
        sets = {"types": {"turns": turns, "mirrors": ibp.Translations(edges=edges) * ibp.Flips()}}
    return lambda *given, **more: kind(*given, **sets, feature_shape=(2, 2), **settings, **more)


FORMS = {"plain": ibp.IBP}
for name, kind in ("moving", ibp.TransformedIBP), ("typed", ibp.TypedTransformedIBP):
    FORMS[name] = moving(kind)
    FORMS[f"{name} anchored"] = moving(kind, anchored=True)
    FORMS[f"{name} clipped"] = moving(kind, "clip")
    FORMS[f"{name} repeats"] = moving(kind, "clip", repeats=True)

CASES = {}
"""For each accepted combination: the model, its data, and any other arguments of its program."""
for form, name, amplitudes in itertools.product(FORMS, LIKELIHOODS, (None, "positive", "signed")):
    likelihood, X = LIKELIHOODS[name]
    with contextlib.suppress(InputError):
        model = FORMS[form](likelihood, amplitudes=amplitudes, **COMMON)
        CASES[", ".join(filter(None, (form, name, amplitudes)))] = model, X, {}
COLUMNS = 3 + 2 * IMAGES.reshape(5, -1)
BENT_TABLE = TABLE.assign(weight=[4.2, 6.1, 5.3, 9.9, 7.4])
BENT = ibp.Mixed(KINDS).for_table(BENT_TABLE)[0]
BENT = BENT.with_table(with_roles(BENT.table, np.arange(6) < 4))
for name, (likelihood, X) in {
    "heavy tails": (ibp.LinearGaussian(heavy_tails=True), COLUMNS),
    "fixed noise": (ibp.LinearGaussian(noise=1.5), COLUMNS),
    "bent": (BENT, BENT_TABLE),
}.items():
    model = ibp.IBP(likelihood, amplitudes="signed", minor_factors=2, **COMMON)
    CASES[f"minor factors, {name}"] = model, X, {}
CASES["dense"] = model.replace(alpha=1e12), BENT_TABLE, {}
CASES["independent"] = model.replace(correlated=False, minor_factors=None), BENT_TABLE, {}
SIGNALS = 3 + 2 * RNG.normal(size=(2, 1, 12, 2))
SIGNALS[0, 0, 5, 1] = np.nan
for name, (noise, stretch) in {"steady noise": (None, 0), "bursts": (1.5, 5)}.items():
    settings = {"repeats": True, "amplitudes": "positive", **COMMON}
    model = ibp.TransformedIBP(ibp.LinearGaussian(noise, 0.05), CLIP, 3, **settings)
    noise = Autoregression(np.array([[0.6, -0.2], [0.1, 0.3]]), np.array([1.0, 2.5]), stretch)
    CASES[f"recordings, {name}"] = model.replace(autoregression=noise), SIGNALS, {}
CASES["entering"] = (
    FORMS["moving clipped"](ibp.Opaque(), **COMMON).replace(feature_shape=(3, 3), overhang=(1, 1)),
    IMAGES,
    {},
)
COUNTS = np.round(30 * IMAGES.reshape(5, -1) ** 2)
for name, known in {"counts": None, "known counts": RNG.random((1, 9))}.items():
    CASES[name] = ibp.IBP(ibp.Counts(known=known), **COMMON), COUNTS, {}
CASES["only known counts"] = ibp.IBP(ibp.Counts(0.1, RNG.random((SIZE, 9))), **COMMON), COUNTS, {}

for name, (model, X, _) in [*CASES.items()]:
    with contextlib.suppress(InputError):
        given = {"covariates": COVARIATES}
        CASES[f"{name}, covariates"] = model.with_parts(given, len(X)), X, given
for kind, weights in itertools.product(SUPERVISED, (1.0, None)):
    model = kind(weights=weights, strength=2.0, **COMMON).weighted()
    name = f"{model.family}, {'fixed' if weights else 'learned'} weights"
    CASES[name] = model, IMAGES.reshape(5, -1), {"triplets": TRIPLETS}

ONE_FOR_EACH_ENGINE = {engine_name(model): name for name, (model, _, _) in CASES.items()}
SLOW = [name for name in CASES if name not in ONE_FOR_EACH_ENGINE.values()]


def test_every_model_every_likelihood_and_every_engine_has_a_case():
    models = [model for model, _, _ in CASES.values()]
    assert {type(model) for model in models} == {*MODELS}
    assert {type(model.likelihood).__name__ for model in models} >= {*likelihoods()}
    assert {*ONE_FOR_EACH_ENGINE} == {*ENGINES}


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("name", cases(CASES, *SLOW))
def test_the_kernels_have_the_density_and_the_sites_of_the_numpyro_program(name):
    model, X, given = CASES[name]
    engine, problem, X, units = laid_out(model, X, given)
    site_map = engine.site_map(X.shape[1:], units)
    sites, expected = jax.device_get(drawn_from_program(engine.model, X, given))
    assert sites["Z"].any()

    density, draw = evaluated(problem, state_at(engine, problem, site_map, sites))
    assert density == pytest.approx(expected, rel=2e-5, abs=2e-3)

    again = site_map.to_sites(jax.tree.map(lambda array: np.asarray(array)[None, None], draw))
    assert {*again} - {*engine.derived} == {*sites} - {"alpha", "sticks", "X", "triplets"}
    present = sites.get("occurs", sites["Z"]) > 0
    for site in {*again} & {*sites}:
        ours, theirs = again[site][0, 0], sites[site]
        if engine.model.lists and site in ("R", "W", "depth"):  # elsewhere they are masked
            ours, theirs = ours[present], theirs[present]
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=site)

    if name in SLOW:  # test_gpu_lowering.py does more than this for every engine
        sweep = engine.sweep(problem)
        state = state_at(engine, problem, site_map, sites)
        states = jax.tree.map(lambda array: np.stack([array] * 2), state)
        keys = Key(*np.zeros((2, 2), np.uint32))

        def step(problem, key, state):
            return sweep_once(key, sweep, problem, completed(problem, state))[0]

        swept = jax.eval_shape(jax.vmap(step, (None, 0, 0)), problem, keys, states)
        assert swept.z.shape == states.z.shape


def laid_out(model, X, given):
    """A model's engine and problem, with its data as floats and the units of that."""
    model, X = with_cells(model, X)
    model = model.resolved(X, X.shape[1:])
    engine, units = engine_for(model), model.units(X)
    inputs = model.inputs_from({"covariates": given.get("covariates")}, len(X))
    problem = engine.problem(X, units, inputs)
    if "triplets" in given:
        problem = engine.supervised(problem, supervision_of(len(X), None, TRIPLETS, None, 0, 0))
    return engine, problem, X, units


def drawn_from_program(model, X, given):
    """Sites from the prior, and NumPyro's log density of them and the data."""

    def draw(key):
        trace = handlers.trace(handlers.seed(model, key)).get_trace(X, **given)
        sites = {name: site["value"] for name, site in trace.items() if site["type"] != "plate"}
        return sites, log_density(model, (X,), given, sites)[0]

    # A rate that is fixed and high gives repeats some occurrences in so small an image.
    draw = handlers.substitute(draw, {"occurrence_rate": 0.3})
    return jax.jit(draw, compiler_options=QUICKLY)(jax.random.key(1))


def state_at(engine, problem, site_map, sites):
    """One chain's state at these sites, but for its statistics and any lists' totals."""
    shared = site_map.from_sites(sites, -np.cumsum(sites["breaks"]), SIZE)
    z = sites["Z"].T > 0
    r = sites["R"].T if problem.keeps_r else np.zeros((SIZE, 1))
    state = State(
        *(
            sites.get("alpha", np.float32(1e12)),
            shared.log_sticks,
            shared.features,
            shared.offset,
            z,
            r.astype(np.int32),
        ),
        *(shared.params, np.float32(0), shared.types, shared.parts),
    )
    if engine.model.lists:
        return state.having(lists_at(sites))
    if minor := state.get(MinorFactors):
        state = state.having(minor._replace(minor_scores=sites["minor_scores"].T))
    if "size_scores" in sites:
        state = state.having(RowSizes(sites["size_scores"] * sites["size_spread"]))
    if "W" in sites:
        return state.having(RowAmplitudes(sites["W"].T))
    if problem.parts_of(Factor):
        return state.having(BitWeights(sites.get("bit_weights", np.ones(SIZE, np.float32))))
    return state


def lists_at(sites):
    """A slot for each feature, or with repeats for each feature and place."""
    present = sites.get("occurs", sites["Z"])
    r = sites.get("R", np.indices(present.shape)[-1])
    owners = present * (np.indices(present.shape)[1] + 1)
    arrays = owners.astype(np.int32), r.astype(np.int32), sites.get("W"), sites.get("depth")
    return lists.Occurrences(*arrays).map(lambda array: array.reshape(len(array), -1).T)


@compiled()
def completed(problem, state):
    """The state with its parts' other variables, and with all that follows from the rest."""
    state = state._replace(parts=by_class(*problem.initial_parts(SIZE)) | state.parts)
    if occurrences := state.get(lists.Occurrences):
        places = problem.placement
        state = lists.holding(places, state, lists.packed(occurrences, places.slots(SIZE))[0])
        return values.with_statistics(problem, state, lists.activation_of(places, state))
    if state.get(RowSizes):
        return with_log_likelihood(problem, state)
    if isinstance(problem.prior, ProbitPrior):
        return scan_probit(None, problem, state, Plan(jnp.arange(SIZE), SIZE, hold=True))[0]
    return state._replace(statistics=statistics_of(problem.completed(state), state))


@compiled()
def evaluated(problem, state):
    state = completed(problem, state)
    return log_joint(problem, state), Draw.of(problem, state, Keep(z=True, others=True))


class OtherPrior(ibp.IBP):
    def program(self, data):
        return ibp.IBP.program(self.replace(alpha=50.0), data)


class OtherNoise(ibp.LinearGaussian):
    def generative_model(self, layout):
        usual = super().generative_model(layout)
        return usual._replace(observe=lambda total: dist.Laplace(total, 1.0))


@pytest.mark.parametrize(
    ("model", "cause"),
    [(OtherPrior(), "OtherPrior overrides program"), (ibp.IBP(OtherNoise()), "generative_model")],
)
def test_a_subclass_with_another_program_is_not_sampled_as_the_original(model, cause):
    with pytest.raises(ValueError, match=cause):
        ibp.fit(model, IMAGES)
    with pytest.raises(ValueError, match=cause):
        ibp.Kernel(model).init(jax.random.key(0), 0, None, (IMAGES,), {})


def test_a_subclass_that_only_adds_a_method_is_accepted():
    class Named(ibp.IBP):
        def title(self):
            return "mine"

    check_program(Named())
    assert type(engine_for(Named())) is type(engine_for(ibp.IBP()))
