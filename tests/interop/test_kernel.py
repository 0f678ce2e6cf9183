"""Every model under NumPyro's handlers, and under its ``MCMC`` with our kernel."""

import os
import pickle

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, Predictive
from numpyro.infer.util import log_density

import ibpzoo as ibp
from benchmarks import planted
from ibpzoo.analysis.exporting import arviz
from tests import tiny
from tests.inference.test_enumeration import POISSON, REAL
from tests.inference.test_supervised_enumeration import BASE, TRIPLETS, X
from tests.marks import cases
from tests.processes import run_python

pytestmark = pytest.mark.filterwarnings("ignore:.*values are 1")

TYPED, SCALED = (
    tiny.CASES[name]
    for name in ("three types of noisy-or", "scaled gaussian that moves, with a gap")
)
MODELS = {
    "ibp": (ibp.IBP(max_features=4), 10 * REAL + 30, {}),
    "poisson": (ibp.IBP(ibp.Poisson(), max_features=4), POISSON[2], {}),
    "transformed": (SCALED.model, SCALED.X, {}),
    "typed": (TYPED.model, TYPED.X, {}),
    "gaussian": (
        ibp.SupervisedGaussianIBP(weights=None, max_features=3),
        X,
        {"triplets": TRIPLETS, "base_codes": BASE},
    ),
    "probit": (ibp.SupervisedProbitIBP(max_features=3), X, {"triplets": TRIPLETS}),
}


def sampler(model, chains=2, method="vectorized", draws=30, warmup=0, **more):
    settings = {"num_chains": chains, "chain_method": method, "progress_bar": False, **more}
    return MCMC(ibp.Kernel(model), num_warmup=warmup, num_samples=draws, **settings)


@pytest.mark.parametrize("name", cases(MODELS, *list(MODELS)[1:]))
def test_a_model_works_under_numpyros_handlers(name):
    model, data, given = MODELS[name]
    prior = Predictive(model, num_samples=20)(jax.random.key(0), data, **given)
    sites = {site: values[0] for site, values in prior.items() if site not in ("X", "triplets")}
    del sites["sticks"]
    assert prior["Z"].shape == (20, len(data), model.max_features)
    assert prior["Z"].std() > 0

    @jax.jit
    def densities(sites):
        scoped = handlers.scope(model, "parts"), {f"parts/{k}": a for k, a in sites.items()}
        ways = (model, sites), (handlers.condition(model, sites), {}), scoped
        return [log_density(form, (data,), given, values)[0] for form, values in ways]

    plain, *others = densities(sites)
    assert np.isfinite(plain)
    np.testing.assert_allclose(others, plain, rtol=1e-5)
    graph = numpyro.render_model(model, (data,), given, render_distributions=True).source
    assert "breaks -> Z" in graph
    assert ("coefficients -> Z" if name == "probit" else "Z -> X") in graph


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ibp", "typed", "gaussian", "probit"])
def test_a_models_draws_have_its_sites_and_its_density_and_reach_arviz(name):
    model, data, given = MODELS[name]
    mcmc = sampler(model)
    mcmc.run(jax.random.key(0), data, **given)
    draws, density = mcmc.get_samples(), jax.jit(lambda s: log_density(model, (data,), given, s)[0])
    for i in 0, 29, 59:
        found = float(mcmc.get_extra_fields()["log_joint"][i])
        assert density({site: a[i] for site, a in draws.items()}) == pytest.approx(found, abs=0.01)
    assert not np.array_equal(draws["breaks"][:30], draws["breaks"][30:])

    result = arviz().from_numpyro(mcmc, log_likelihood=True)
    assert set(result.posterior.data_vars) == set(draws)
    assert result.posterior["Z"].dims == ("chain", "draw", "rows", "columns")
    assert np.isfinite(arviz().rhat(result, var_names=["breaks"])["breaks"]).all()
    assert result.sample_stats["n_active"].shape == (2, 30)


@pytest.mark.slow
def test_sequential_chains_find_the_blocks_and_then_follow_new_data(blocks):
    mcmc = sampler(ibp.IBP(), method="sequential", warmup=50)
    for scale in 1, 100:
        mcmc.run(jax.random.PRNGKey(0), scale * blocks.X)
        draws = mcmc.get_samples(True)
        assert draws["noise"].mean() == pytest.approx(0.5 * scale, rel=0.05)
        for features, Z in zip(draws["features"][:, -1], draws["Z"][:, -1], strict=True):
            assert planted.found(blocks, features[:4], Z.mean(0)[:4], complements=True)
    kept = pickle.loads(pickle.dumps(mcmc))
    kept.post_warmup_state = kept.last_state
    kept.run(kept.post_warmup_state.rng_key, 100 * blocks.X)
    assert (kept.last_state.step == 110).all()


PARALLEL = """
import jax, numpy as np, numpyro, numpyro.distributions as dist
import ibpzoo as ibp
from tests.interop.test_kernel import MODELS, sampler

def larger(parts, data, **given):
    Z = parts.sites(data, **given)["Z"]
    beta = numpyro.sample("beta", dist.Normal(0.0, 1.0).expand(Z.shape[1:]))
    numpyro.sample("y", dist.Normal(Z @ beta, 1.0), obs=np.arange(len(Z)) / 2)

numpyro.enable_x64()
assert jax.local_device_count() == 2
for name, warmup in ("transformed", 20), ("probit", 0):
    parts, data, given = MODELS[name]
    mcmc = sampler(larger, method="parallel", warmup=warmup)
    results = []
    for _ in range(1 if warmup else 2):
        mcmc.run(jax.random.key(0), parts, data, **given)
        results.append(mcmc.get_samples(True)["breaks"])
    assert np.array_equal(results[0], results[-1]) and np.isfinite(results).all()
    assert not np.array_equal(*results[0]) and results[0].std(1).all()
"""


@pytest.mark.slow
def test_parallel_chains_run_twice_and_differ_even_in_double_precision():
    quickly = os.environ["XLA_FLAGS"].replace("optimization_level=1", "optimization_level=0")
    run_python(PARALLEL, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu", XLA_FLAGS=quickly)


@pytest.mark.slow
def test_mistakes_are_explained():
    model, data, _ = MODELS["ibp"]
    with pytest.raises(TypeError, match=r"Kernel\(IBP\(\)\)"):
        ibp.Kernel(ibp.IBP)
    with pytest.raises(ValueError, match="Leave jit_model_args as False"):
        sampler(model, jit_model_args=True).run(jax.random.key(0), data)
    with pytest.raises(ValueError, match="'alpha' is not one"):
        sampler(model, 1).run(jax.random.key(0), data, init_params={"alpha": 1.0})
    with pytest.raises(ValueError, match="row 1, column 0 holds inf"):
        sampler(model).run(jax.random.key(0), np.array([[0.5, 1], [np.inf, 2]]))
    with pytest.raises(ValueError, match=r"row 0, column 0 holds 0\.5"):
        sampler(ibp.IBP(ibp.NoisyOr())).run(jax.random.key(0), np.array([[0.5, 1]]))


@pytest.mark.slow
def test_a_probit_fits_model_is_refused_on_other_rows(classes, probit_fit):
    kernel, given = ibp.Kernel(probit_fit.model), {"triplets": probit_fit.triplets}
    assert np.isfinite(kernel.init(jax.random.key(0), 0, None, (classes.X,), given).log_joint)
    with pytest.raises(ValueError, match="suit only the rows of that fit"):
        kernel.init(jax.random.key(0), 0, None, (classes.queries,), given)


@pytest.mark.slow
def test_every_way_of_marking_gaps_gives_the_same_start():
    def density(data):
        kernel = ibp.Kernel(MODELS["ibp"][0])
        return float(kernel.init(jax.random.key(0), 0, None, (data,), {}).log_joint)

    gaps = np.where(np.eye(3), np.nan, REAL)
    masked = np.ma.masked_equal(np.nan_to_num(gaps, nan=-999), -999)
    assert density(gaps) == density(masked) == density(pd.DataFrame(gaps).convert_dtypes())


@pytest.mark.slow
@pytest.mark.libraries
def test_predictive_takes_the_draws_of_any_fit(scenes, scenes_fit, classes, probit_fit):
    key, draws = jax.random.key(0), {k: a[::25] for k, a in scenes_fit.get_samples().items()}
    again = Predictive(scenes_fit.model, draws)(key, shape=scenes.X.shape)["X"]
    assert np.mean(again == scenes.X) > 0.99
    del draws["Z"], draws["R"]
    new = Predictive(scenes_fit.model, draws)(key, shape=(50, *scenes.X.shape[1:]))["X"]
    assert new.mean() == pytest.approx(scenes.X.mean(), rel=0.2)

    draws = {name: a[:, -5:] for name, a in probit_fit.get_samples(group_by_chain=True).items()}
    trained = draws.pop("Z")
    predicted = Predictive(probit_fit.model, draws, batch_ndims=2)(key, classes.X)["Z"]
    assert np.mean(predicted == trained) > 0.8


@pytest.mark.slow
@pytest.mark.libraries
def test_a_run_carries_on_from_its_last_state_without_another_search(monkeypatch):
    def larger(data):
        Z = MODELS["ibp"][0].sites(data)["Z"]
        beta = numpyro.sample("beta", dist.Normal())
        numpyro.sample("y", dist.Normal(beta * Z[:, 0], 1.0), obs=np.ones(3))

    mcmc = sampler(larger, 1, draws=5)
    mcmc.run(jax.random.key(0), REAL)
    monkeypatch.setattr(ibp.Kernel, "init", None)
    mcmc.post_warmup_state = mcmc.last_state
    mcmc.run(mcmc.last_state.rng_key, REAL.copy())
    assert mcmc.last_state.step == 10
    assert mcmc.get_samples()["beta"].std() > 0


@pytest.mark.slow
def test_the_search_sizes_the_truncation_and_discounts_a_wild_cell():
    truth = planted.gaussian(np.random.default_rng(0), 600, 20, 60)
    truth.X[3, 5] = 1e9
    mcmc = sampler(ibp.IBP(), 1, draws=5, warmup=5)
    with pytest.warns(UserWarning, match="1e.09 in row 3, column 5"):
        mcmc.run(jax.random.key(0), truth.X)
    draws = mcmc.get_samples()
    assert draws["Z"].shape == (5, 600, 32)
    usage = draws["Z"][-1].mean(0)
    assert planted.found(truth, draws["features"][-1], usage, complements=True)
    assert Predictive(mcmc.sampler.model, draws)(jax.random.key(1), truth.X)["X"].shape[0] == 5
