"""The kernels of the models with lists of occurrences, against independent answers."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from scipy import integrate, stats

import ibpzoo as ibp
from ibpzoo.engines import engine_for
from ibpzoo.inference.core.sweep import sweep_once
from ibpzoo.inference.data.rows import Data
from ibpzoo.inference.numerics.hyper import Hyper
from ibpzoo.inference.numerics.randomness import jax_key, key_for, split, uniform
from ibpzoo.inference.occurrences import amplitudes, correlation, lists, values
from ibpzoo.inference.occurrences.blocks import Cut
from ibpzoo.inference.occurrences.rates import Rate
from ibpzoo.inference.occurrences.rows import blank as blank_state
from ibpzoo.inference.occurrences.spreads import Spreads
from ibpzoo.models.likelihoods.likelihood import Units
from ibpzoo.models.sites.occurrences import convolved
from tests import enumeration as exact
from tests import listed, tiny
from tests.densities import assert_density
from tests.listed import CLIP
from tests.marks import cases

pytestmark = pytest.mark.filterwarnings("ignore:The truncation binds", "ignore:.*values are 1")


@pytest.mark.parametrize(
    "name", cases(listed.CASES, "image", "spaced image", "signal in blocks", "flipped", "counts")
)
@pytest.mark.usefixtures("as_on_a_gpu")
def test_repeats_match_enumeration(name):
    case = listed.CASES[name]
    assert any(Cut.of(case.model.placement(case.X.shape[1:])).split) == ("blocks" in name)
    fit = ibp.fit(case.model, case.X, warmup=0, draws=6100, chains=32, seed=0)
    draws = {name: a.values[:, 100:] for name, a in fit.posterior.items()}
    listed.assert_exact(case, draws["occurs"], draws["features"], draws.get("offset", 0))
    np.testing.assert_array_equal(draws["Z"], draws["occurs"].max(-1))
    assert_density(fit, case.X)


@pytest.mark.slow
def test_clipped_edges_without_repeats_match_enumeration():
    types = {"moves": CLIP, "flips": CLIP * ibp.Flips()}
    model = ibp.TypedTransformedIBP(tiny.GAUSSIAN, types, [0.4, 0.6], 2, **tiny.COMMON)
    X = np.array([[1.9, -0.8, 0.1], [0.4, np.nan, -1.2]])
    matrices = listed.clipped((3,), (2,), lambda a: a, np.flip)
    priors = np.array([[2, 2, 2, 0, 0, 0], [1] * 6]) / 6 * [[0.4], [0.6]]
    truth = exact.posterior(X, 2, matrices, 1.3, tiny.EXACT_GAUSSIAN, priors)
    draws = ibp.fit(model, X, warmup=0, draws=2100, chains=32, seed=0).posterior
    Z, R, kinds = (draws[name].values[:, 100:, ..., None] for name in ("Z", "R", "types"))
    exact.assert_mean(Z * (np.arange(6) == R), truth.transforms)
    exact.assert_mean(kinds == np.arange(2), truth.types)


GAUSSIAN = ibp.LinearGaussian(
    dist.LogNormal(-0.5, 0.4), dist.LogNormal(0.2, 0.4), offset=dist.Normal(0.0, 1.5)
)
COMMON = {"alpha": dist.LogNormal(0.8, 0.5), "max_features": 2}
HEAVY = dataclasses.replace(GAUSSIAN, heavy_tails=True)
GRADED = {
    "positive repeats": ibp.TransformedIBP(
        GAUSSIAN, CLIP, 2, amplitudes="positive", repeats=True, **COMMON
    ),
    "signed, wrapped": ibp.TransformedIBP(HEAVY, amplitudes="signed", **COMMON),
}


@pytest.mark.parametrize("name", cases(GRADED, "signed, wrapped"))
def test_sweeps_with_amplitudes_and_new_data_leave_the_joint_distribution_alone(name):
    """Geweke's test, as in ``test_joint_distribution``."""
    model, shape, chains = GRADED[name], (2, 4), 4000
    blank = engine_for(model).problem(np.zeros(shape), Units(np.zeros(1), np.ones(1)))
    places, rows = blank.placement, jnp.arange(2)
    learned = [name for name, own in blank.likelihood._asdict().items() if isinstance(own, Hyper)]

    def run_model(key, given):
        trace = handlers.trace(handlers.seed(handlers.substitute(model, given), jax_key(key)))
        sites = trace.get_trace(shape=shape).items()
        return {name: s["value"] * 1.0 for name, s in sites if s["type"] == "sample"}

    def one_sweep(key, sites):
        key, shuffle_key = split(key)
        mixed, owners = jnp.argsort(uniform(shuffle_key, (2,))), jnp.arange(1, 3)[:, None]
        if model.repeats:
            there, w = (jnp.moveaxis(sites[n], 0, -1)[mixed] for n in ("occurs", "W"))
            each = there * owners[..., None], 0 * there + jnp.arange(4)[:, None], w
        else:
            each = sites["Z"].T[mixed] * owners, sites["R"].T[mixed], sites["W"].T[mixed]
        owners, r, w = (a.reshape(-1, len(rows)) for a in each)
        every = lists.Occurrences(owners.astype("i4"), r.astype("i4"), w)
        problem = blank._replace(data=Data.whole(sites["X"]))
        state = blank_state(problem, 2)._replace(
            alpha=sites["alpha"],
            log_sticks=-jnp.cumsum(sites["breaks"])[mixed],
            features=sites["features"][mixed],
            offset=sites["offset"].ravel(),
            params={name: sites[name] for name in learned},
        )
        state = state.having(Spreads(sites["amplitude_spread"][mixed]))
        if model.repeats:
            state = state.having(Rate(sites["occurrence_rate"]))
        state = lists.holding(places, state, lists.packed(every, places.slots(2))[0])
        state = values.with_statistics(problem, state, lists.activation_of(places, state))
        state = sweep_once(key, engine_for(model).sweep(problem), problem, state)[0]
        kept, order = problem.rows.by_feature(problem, state), jnp.argsort(-state.log_sticks)
        by_row = {"occurs" if model.repeats else "R": kept["r"], "W": kept["amplitudes"]}
        by_row["Z"] = state.z
        new = {
            **state.params,
            **{name: jnp.moveaxis(a[order], -1, 0) * 1 for name, a in by_row.items()},
            "alpha": state.alpha,
            "breaks": -jnp.diff(state.log_sticks[order], prepend=0),
            "features": state.features[order],
            "offset": state.offset.reshape(sites["offset"].shape),
            "occurrence_rate": state.of(Rate).rate if model.repeats else None,
            "amplitude_spread": state.of(Spreads).spreads[order],
        }
        return {name: a for name, a in new.items() if name in sites}

    @jax.jit
    @jax.vmap
    def step(seed, sites):
        new = one_sweep(key_for(seed, 0, 0), sites)
        return run_model(key_for(seed, 1, 0), new), new | {"X": sites["X"]}

    draw = jax.jit(jax.vmap(lambda seed: run_model(key_for(seed, 0, 0), {})))
    seeds = np.random.default_rng(0).integers(2**32, size=(22, chains, 2), dtype=np.uint32)
    start = sites = draw(seeds[-1])
    for seed in seeds[:20]:
        sites, before_new_data = step(seed, sites)

    def quantities(sites):
        sites = {name: np.asarray(a, float) for name, a in sites.items()}
        there = sites["occurs"] if model.repeats else sites["Z"]
        sites["W"] = there * sites["W"]
        loads = sites["W"]
        if not model.repeats:
            loads, sites["R"] = (
                loads[..., None] * np.eye(4)[sites["R"].astype(int)],
                there * sites["R"],
            )
        made = jax.vmap(lambda *own: convolved(places, *own))(sites["features"], loads)
        misfit = sites["X"] - made.reshape(-1, *shape) - sites["offset"].reshape(chains, 1, -1)
        sites |= {"misfit": np.abs(misfit).mean((1, 2)) / sites["noise"]}
        odd = (np.abs(loads) - 1) / sites["amplitude_spread"][:, None, :, None] * (loads != 0)
        sites |= {"odd": (odd**2).sum((1, 2, 3)), "count": (loads != 0).sum((1, 2, 3))}
        return sites | {f"{name} squared": a**2.0 for name, a in sites.items()}

    expected, found = quantities(draw(seeds[-2])), quantities(before_new_data)
    for quantity, own in found.items():
        error = np.sqrt((own.var(0) + expected[quantity].var(0)) / chains)
        difference = np.abs(own.mean(0) - expected[quantity].mean(0))
        np.testing.assert_array_less(difference, 4.2 * error, err_msg=quantity)
    for site in "alpha", "amplitude_spread", "noise":  # a sampler that stood still would pass that
        assert np.corrcoef(start[site].ravel(), sites[site].ravel())[0, 1] < 0.3, site


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    ("pull", "precision", "spread"), [(3, 4, 0.2), (-2, 1, 0.8), (40, 90, 0.1), (0.5, 9, 0.4)]
)
def test_an_amplitudes_evidence_and_conditional_are_those_of_quadrature(
    signed, pull, precision, spread
):
    least = max(1 - 3 * spread, 0)
    size = stats.truncnorm((least - 1) / spread, np.inf, 1, spread)

    def moment(power):
        def each(w):
            signs = np.array([1, -1][: 1 + signed])
            return size.pdf(w) * np.mean(
                (signs * w) ** power * np.exp(pull * signs * w - precision * w**2 / 2)
            )

        return integrate.quad(each, least, 1 + 8 * spread)[0]

    given = signed, *np.float32([pull, precision, spread])
    evidence = amplitudes.rough_evidence(*given) + amplitudes.shortfall(*given)
    assert evidence == pytest.approx(np.log(moment(0)), abs=2e-3)
    u = stats.qmc.Sobol(2, seed=0).random_base2(12).T.astype(np.float32)
    drawn = amplitudes.draw(signed, u, *given[1:])
    assert drawn.mean() == pytest.approx(moment(1) / moment(0), abs=3e-3)


@pytest.mark.parametrize(
    ("transforms", "item", "shape"),
    [
        (CLIP * ibp.Rotations([0, 45, 90]), (9, 8, 2), (3, 4)),
        (ibp.Translations(1) * ibp.Scalings([1, 2]), (7, 9), (2, 3)),
        (ibp.Translations() * ibp.Flips(), (4, 5), None),
    ],
)
def test_products_ffts_and_lists_all_place_a_feature_as_the_model_does(
    transforms, item, shape, monkeypatch
):
    model = ibp.TransformedIBP(ibp.LinearGaussian(), transforms, shape, amplitudes="signed")
    places, rng = model.placement(item), np.random.default_rng(0)
    feature, gain = rng.normal(size=places.feature_size), rng.normal(size=(1, np.prod(item)))
    r = np.arange(places.n_transforms, dtype=np.int32)
    images = convolved(places, jnp.float32(feature[None]), jnp.eye(len(r))[:, None])
    images = images.reshape(len(r), -1)
    every = lists.Occurrences(np.ones((1, len(r)), np.int32), r[None], None)
    rendered = jax.jit(lists.rendered)(places, jnp.float32(feature[None]), every)
    np.testing.assert_allclose(rendered, images, atol=1e-5)
    cut = Cut.of(places)
    rows, columns = (slice(a, a + n) for a, n in zip(cut.start, cut.centres, strict=True))
    expected = (images @ gain[0]).reshape(-1, *places.item)[:, rows, columns].ravel()
    for most in 0, 10**6:
        monkeypatch.setattr(correlation, "MOST_VALUES", most)

        def scores(gain, feature):
            posed = places.posed(feature)
            both = correlation.transformed(places, gain), correlation.filter_of(places, posed)
            return correlation.correlated(places, both[:1], both[1:])[0]

        np.testing.assert_allclose(jax.jit(scores)(gain, feature), expected, atol=1e-4)
