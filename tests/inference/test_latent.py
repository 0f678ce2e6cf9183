"""Latent values and amplitudes, against SciPy and against the NumPyro model."""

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
from ibpzoo.inference.interfaces.amplitudes import RowAmplitudes
from ibpzoo.inference.interfaces.correlation import MinorFactors, PrecisionRoot
from ibpzoo.inference.interfaces.link import CutPoints, LatentValues
from ibpzoo.inference.interfaces.state import State, arrays_of, by_class
from ibpzoo.inference.kernels.bends import SQUARES, Bends
from ibpzoo.inference.latent.missing import MissingValues
from ibpzoo.inference.latent.moves import LatentLayer
from ibpzoo.inference.numerics.gaussian_tails import log_mass, truncated_normal
from ibpzoo.inference.numerics.randomness import jax_key, key_for, normal, split, uniform
from ibpzoo.models.columns.bends import bent_by, squares_of
from ibpzoo.models.columns.column import Column
from ibpzoo.models.columns.distributions import Cells, cells_of, cuts_of, link_of
from ibpzoo.models.common.hyperpriors import Floored
from ibpzoo.models.likelihoods.likelihood import Units
from tests.marks import cases

TABLE = (
    Column("real", "real", (), (-2.0, 0.0, 0.0, 1.0), (-1.5, -0.9, 0.2, 1.0)),
    Column("positive", "positive", (), (0.0, 1.0, 2.0), (-3.0, -1.0, 1.0), shift=1.0),
    Column("count", "count", (), (1.0, 2.0, 3.0), (-3.0, -1.0, 1.0)),
    Column("binary", "binary", (0, 1), (), (0.0,)),
    Column("ordinal", "ordinal", (1, 2, 3, 4, 5), (), (-1.0, 0.0, 1.0, 2.0)),
    Column("category", "categorical", ("a", "b", "c"), (), (0.0, 0.0, 0.0)),
)
INTERVALS = np.float32(
    [[-np.inf, np.inf], [-1, 2], [3, np.inf], [-np.inf, -8], [14, 15], [6, 6.01]]
)


@pytest.mark.parametrize(("low", "high"), INTERVALS)
def test_a_truncated_normal_and_its_mass_are_scipys(low, high):
    u, truth = (
        np.float32([1e-4, 0.01, 0.3, 0.5, 0.9, 0.9999]),
        stats.truncnorm(float(low), float(high)),
    )
    found = np.sort(truncated_normal(u, low, high))
    np.testing.assert_allclose(
        found, truth.ppf(u if low <= -high else 1 - u[::-1]), atol=0.02 if low > 11 else 3e-4
    )
    if np.isfinite(low):
        mass = stats.norm.logpdf(float(low)) - truth.logpdf(float(low))
        assert log_mass(low, min(high - low, 1e3)) == pytest.approx(mass, abs=1e-3)


@pytest.mark.parametrize("df", [None, pytest.param(jnp.float32(2.5), marks=pytest.mark.slow)])
def test_the_density_of_each_kind_of_cell_is_that_of_its_draws(df):
    mean, noise = (
        jnp.array([0.1, -1.5, -0.3, 0.4, 0.5, 0.8, -1.0, 0.0]),
        jnp.array([0.9, 1.2, 1.4, 1, 0.7, 1, 1, 1]),
    )
    cells = Cells(TABLE, mean, noise, jnp.asarray(cuts_of(TABLE).first), df)
    drawn = np.asarray(jax.jit(lambda key: cells.sample(key, (200_000,)))(jax.random.key(0)))
    log_prob = jax.jit(lambda rows: cells.log_prob(rows))

    def density(column, values):
        rows = np.repeat(drawn[:1], 400, 0)  # always as many, so that one program serves
        rows[: len(values), column] = values
        return np.exp(log_prob(rows))[: len(values), column]

    for column, values in {0: [0], 1: [0], 2: range(6), 3: [0, 1], 4: range(1, 6)}.items():
        shares = (drawn[:, column, None] == np.array(values)).mean(0)
        np.testing.assert_allclose(density(column, np.float32(values)), shares, atol=0.004)
    for column, low, high in (
        (0, -6, -1),
        (0, 0.01, 4),
        (1, 0.01, 1.5),
        (1, 1.5, 6),
    ):  # and beyond the knots
        grid = np.linspace(low, high, 400)
        share = ((low < drawn[:, column]) & (drawn[:, column] < high)).mean()
        assert np.trapezoid(density(column, grid), grid) == pytest.approx(share, abs=0.004)


@pytest.mark.parametrize("spread", [0.5, 3, 8])
def test_a_categorys_probability_is_the_integral(spread):
    mean = spread * np.random.default_rng(0).normal(size=14)
    table = (Column("c", "categorical", tuple(range(14)), (), (0.0,) * 14),)
    found = Cells(table, jnp.asarray(mean), jnp.ones(14), jnp.zeros((14, 2))).log_prob(np.eye(14))
    t = np.linspace(-40, 40, 8001)[:, None]
    for level, own in enumerate(np.diag(found)):
        each = stats.norm.logpdf(t[:, 0] - mean[level]) + stats.norm.logcdf(
            t - np.delete(mean, level)
        ).sum(1)
        truth = each.max() + np.log(integrate.trapezoid(np.exp(each - each.max()), t[:, 0]))
        assert own == pytest.approx(truth, abs=0.01, rel=1e-3)


CHAINS, SWEEPS, ROWS, SIZE = 5000, 30, 4, 3
COMMON = {"alpha": dist.LogNormal(0.3, 0.5), "max_features": SIZE}
GAUSSIAN = ibp.LinearGaussian(
    dist.LogNormal(-0.5, 0.4), dist.LogNormal(0.2, 0.4), dist.Normal(0.0, 1.5)
)
MIXED = ibp.Mixed().with_table(TABLE)
ROLES = "bent", "squared", "", "bent", "bent", "bent"
BENT = ibp.Mixed().with_table(tuple(c._replace(role=r) for c, r in zip(TABLE, ROLES, strict=True)))
MODELS = {
    "mixed, signed": ibp.IBP(MIXED, amplitudes="signed", correlated=False, **COMMON),
    "mixed, correlated": ibp.IBP(MIXED, amplitudes="signed", minor_factors=2, **COMMON),
    "mixed, dense": ibp.IBP(
        BENT, amplitudes="signed", minor_factors=2, alpha=1e12, max_features=SIZE
    ),
    "correlated, heavy tails": ibp.IBP(
        GAUSSIAN.replace(heavy_tails=True), amplitudes="signed", minor_factors=2, **COMMON
    ),
    "mixed": ibp.IBP(MIXED, **COMMON),
    "mixed, heavy tails": ibp.IBP(MIXED.replace(heavy_tails=True), **COMMON),
    "positive, heavy tails": ibp.IBP(
        GAUSSIAN.replace(heavy_tails=True), amplitudes="positive", **COMMON
    ),
}


QUICK = "mixed, correlated", "mixed, dense"


@pytest.mark.parametrize("name", cases(MODELS, *(name for name in MODELS if name not in QUICK)))
def test_sweeps_and_new_data_leave_the_joint_distribution_alone(name, monkeypatch):
    """Geweke's test, as in ``test_joint_distribution``. The first row has missing values."""
    model, mixed = MODELS[name], "mixed" in name
    for module in "linear_gaussian", "mixed", "gaussian_terms":
        monkeypatch.setattr(
            f"ibpzoo.models.likelihoods.{module}.degrees_prior", lambda: Floored(2.0, 1.0)
        )
    shape = ROWS, 8 if mixed else 3
    missing = (np.arange(ROWS) == 0)[:, None] & (np.arange(shape[1]) != 1)
    blank = engine_for(model).problem(
        np.where(missing, np.nan, 1.0), Units(np.zeros(shape[1]), np.ones(shape[1]))
    )

    def bent(sites, latent, xp):
        if "bends" not in sites:
            return 0
        table = model.likelihood.table
        return bent_by(table, sites["bends"], cells_of(table, latent, sites["cuts"], xp), xp)

    def made(sites, xp):
        total = sites["offset"] + sites["Z"] * sites.get("W", 1) @ sites["features"]
        if model.minor_factors:
            total += sites["minor_scores"] @ sites["minor_loadings"]
        return total + bent(sites, sites["X"], xp)

    def run_model(key, given):
        trace = handlers.trace(
            handlers.seed(handlers.substitute(model, given), jax_key(key))
        ).get_trace(shape=shape)
        sites = {name: s["value"] * 1.0 for name, s in trace.items() if s["type"] == "sample"}
        mean = trace["X"]["fn"].base_dist.loc
        noise = normal(key, shape)
        if model.heavy_tails:
            heavy = jax.random.t(jax_key(split(key)[0]), sites["degrees_of_freedom"], shape)
            noise = jnp.where(np.arange(shape[1]) < (2 if mixed else 3), heavy, noise)
        latent = mean + sites["noise"] * noise
        return sites | {"X": latent + bent(sites, latent, jnp)}  # the latent values

    def one_sweep(key, sites):
        z, w, latent = sites["Z"].T > 0, sites.get("W"), sites["X"]
        cells = jnp.where(
            missing, jnp.nan, cells_of(TABLE, latent, sites["cuts"], jnp) if mixed else latent
        )
        link = link_of(TABLE, cells, jnp) if mixed else MissingValues(cells.T, jnp.zeros((3, 1)))
        parts = (LatentLayer(link) if isinstance(p, LatentLayer) else p for p in blank.parts)
        inputs = {SQUARES: squares_of(BENT.table, cells, jnp)} if "bends" in sites else {}
        problem = jax.tree.map(jnp.asarray, blank._replace(parts=tuple(parts)))
        problem = problem._replace(data=Data.whole(latent, inputs=inputs))
        activation = made(sites, jnp)
        alpha = sites.get("alpha", jnp.float32(1e12))
        state = State(
            *(alpha, -jnp.cumsum(sites["breaks"]), sites["features"], sites["offset"], z),
            r=jnp.zeros((SIZE, 1), int),
            params={
                name: sites[name]
                for name in ("noise", "feature_scale", "degrees_of_freedom")
                if name in sites
            },
            statistics=blank.likelihood.statistics(latent, jnp.ones(shape, bool), activation, SIZE),
            types=jnp.zeros(SIZE, int),
            parts=by_class(*problem.initial_parts(SIZE)),
        )
        if mixed:
            state = state.having(CutPoints(sites["cuts"]))
        if w is not None:
            state = state.having(RowAmplitudes(w.T))
        for kind in PrecisionRoot, Bends:
            if kind._fields[0] in sites:
                state = state.having(kind(sites[kind._fields[0]]))
        if model.minor_factors:
            minor = sites["minor_loadings"], sites["minor_scores"].T, sites["minor_scale"]
            state = state.having(MinorFactors(*minor))
        key, shuffle_key = split(key)
        state = state.reordered(jnp.argsort(uniform(shuffle_key, (SIZE,))))
        state = sweep_once(
            key, engine_for(model).sweep(problem)._replace(passes=1), problem, state
        )[0]
        state = state.reordered(jnp.argsort(-state.log_sticks))
        new = {
            **state.params,
            "alpha": state.alpha,
            "breaks": -jnp.diff(state.log_sticks, prepend=0),
        }
        new |= {"features": state.features, "offset": state.offset, "Z": state.z.T * 1}
        if mixed:
            new["cuts"] = state.of(CutPoints).cuts
        if w is not None:
            new["W"] = state.of(RowAmplitudes).amplitudes.T
        new |= {
            name: a for name, a in arrays_of(state).items() if name in sites.keys() - new.keys()
        }
        if model.minor_factors:
            new["minor_scores"] = new["minor_scores"].T
        return {name: new[name] for name in sites if name != "X"}, state.of(LatentValues).latent.T

    @jax.jit
    @jax.vmap
    def step(seed, sites):
        new, latent = one_sweep(key_for(seed, 0, 0), sites)
        return run_model(key_for(seed, 1, 0), new), {**new, "X": latent}

    prior = jax.jit(jax.vmap(lambda seed: run_model(key_for(seed, 0, 0), {})))
    seeds = np.random.default_rng(0).integers(2**32, size=(SWEEPS + 2, CHAINS, 2), dtype=np.uint32)
    start = sites = prior(seeds[-1])
    for seed in seeds[:SWEEPS]:
        sites, before_new_data = step(seed, sites)

    def quantities(sites):
        activation = jax.jit(jax.vmap(lambda sites: made(sites, jnp)))(sites)
        sites = {name: np.asarray(a, float) for name, a in sites.items()}
        sites["residual"] = (sites["X"] - np.asarray(activation)) / sites["noise"][:, None]
        if model.is_correlated:
            precision = sites["precision_root"] @ sites["precision_root"].mT
            sites["precision"] = precision
            sites["whitened"] = sites["W"] @ np.linalg.cholesky(precision)
            sites["products"] = np.tanh(sites["W"].mT @ sites["W"] * precision)
        if model.minor_factors:
            unit = sites["minor_scale"][:, None] * sites["noise"]
            sites["minor_standard"] = sites["minor_loadings"] / unit[:, None]
        sites["standard"] = sites["features"] / sites["feature_scale"][:, None]
        sites["n_active"] = sites["Z"].any(1).sum(1)
        sizes = {f"size of {name}": np.log1p(np.abs(a)) for name, a in sites.items()}
        return (
            sites
            | sizes
            | {f"all {name}": a.reshape(CHAINS, -1).mean(1) for name, a in sizes.items()}
        )

    expected, found = quantities(prior(seeds[-2])), quantities(before_new_data)
    for quantity, values in found.items():
        error = np.sqrt((values.var(0) + expected[quantity].var(0)) / CHAINS)
        difference = np.abs(values.mean(0) - expected[quantity].mean(0))
        np.testing.assert_array_less(difference, 4.4 * error + 1e-6, err_msg=quantity)
    moving = {"alpha", "cuts", "W", "features", "precision_root", "minor_scores", "bends"}
    for site in set(start) & moving:  # standing still would pass
        assert (start[site] != sites[site]).reshape(CHAINS, -1).any(1).mean() > 0.99, site
