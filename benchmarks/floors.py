"""Each model's whole sweep at planted features, beside the arithmetic that it cannot avoid."""

import collections
import dataclasses
import math
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import scipy.fft
from numpyro.diagnostics import effective_sample_size

import ibpzoo as ibp
from ibpzoo.data.observations import Axes
from ibpzoo.engines import engine_for
from ibpzoo.inference.core.align import empty_means
from ibpzoo.inference.data.padding import widened
from ibpzoo.inference.interfaces.states import empty_state, resized
from ibpzoo.sampler.run import Setup, Sweeping
from ibpzoo.sampler.sampling import sweeps

from . import planted

TURNS = ibp.Rotations([0, 90, 180, 270])


class Case(NamedTuple):
    run: Sweeping
    problem: Any
    floor: Any
    """A function to time."""


def planted_case(model, n, item, k, gaps=0.0):
    """One chain that holds the k features behind its data, each in 5% to 40% of the rows."""
    rng, binary = np.random.default_rng(0), model.likelihood.binary
    model = dataclasses.replace(model, max_features=model.max_features or k)
    placement, size = model.resolved(None, item).placement(item), model.max_features
    features = rng.normal(size=(size, placement.feature_size)).astype("f4")
    features = np.float32(features > (2 if features[0].size > 999 else 1)) if binary else features
    z = rng.random((size, n)) < rng.uniform(0.05, 0.4, (size, 1)) * (np.arange(size) < k)[:, None]
    r = np.asarray(placement.r_prior.draw(np.zeros((size, 1), int), *rng.random((2, size, n))))
    total = np.asarray(
        jax.jit(lambda *given: given[0].render(*given[1:]))(placement, features, z, r)
    )
    X = total + rng.normal(size=total.shape)
    X = 1.0 * (rng.random(total.shape) > 0.97 * 0.1**total) if binary else X
    X = np.where(rng.random(X.shape) < gaps, np.nan, X).astype("f4").reshape(n, *item)

    model = model.resolved(X, item)
    units = model.units(X)
    problem = engine_for(model).problem(X, units, pad=True)
    state = empty_state(problem, size)
    state = state._replace(
        z=problem.data.pad(z),
        r=problem.data.pad(r.astype(state.r.dtype)) if problem.keeps_r else state.r,
        features=widened(np.float32(features / units.scale), problem.data.spare),
        offset=state.offset
        - (0 if binary else widened(np.float32(units.centre / units.scale), problem.data.spare)),
    )
    states = resized(problem, jax.tree.map(lambda a: np.asarray(a)[None], state), size)
    setup, means = (
        Setup(model, type(engine_for(model)), Axes.plain(X.shape), units, 0),
        empty_means(problem, states),
    )
    X, poses = np.nan_to_num(X), placement.r_prior.n_poses
    floor = _correlations(X, k * poses) if problem.keeps_r else _products(X, k)
    return Case(Sweeping(setup, states, 0, problem.data.spare, 0, True, means), problem, floor)


def sparse_case(d, n=100_000, k=30, ones=5e6):
    """One chain that holds the features behind a sparse matrix. Its floor is SciPy's products."""
    rng = np.random.default_rng(0)
    X, features = planted.topics(rng, n, k, d, ones / n / d)[:2]
    model = ibp.IBP(ibp.NoisyOr(), max_features=32).resolved(X, (d,))
    problem = engine_for(model).problem(X, units := model.units(X), pad=True)
    features = np.pad(features, [(0, 32 - k), (0, 0)]).astype("f4")
    z = (features.sum(1) / 2 < X @ features.T).T
    state = empty_state(problem, 32)._replace(z=problem.data.pad(z), features=features)
    states = resized(problem, jax.tree.map(lambda a: np.asarray(a)[None], state), 32)
    setup, means = (
        Setup(model, type(engine_for(model)), Axes.plain(X.shape), units, 0),
        empty_means(problem, states),
    )
    loads = z.astype("f4")
    run = Sweeping(setup, states, 0, 0, 0, True, means)
    return Case(run, problem, lambda: (X @ features.T, loads @ X))


def supervised_case(model, n=2000, d=100, classes=10):
    """One chain of a short fit to labelled rows."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=n)
    X = rng.normal(size=(classes, d))[y] / 2 + rng.normal(size=(n, d))
    run = ibp.fit(model, X, labels=y, warmup=40, draws=1, chains=1, seed=0, progress=False)._run
    problem, probit = run.problem(X), isinstance(model, ibp.SupervisedProbitIBP)
    return Case(
        run.padded(problem), problem, _products(problem.data.unpadded, run.states.size, not probit)
    )


def _products(X, k, both=True):
    """X·Aᵀ and ZᵀX: in NumPy's BLAS on a CPU, and otherwise on the device."""
    xp = np if jax.default_backend() == "cpu" else jnp
    X, A, Z = (xp.asarray(a, "f4") for a in (X, np.ones((k, X.shape[1])), np.ones((k, len(X)))))

    def floor():
        with jax.default_matmul_precision("highest"):
            return X @ A.T, Z @ X if both else None

    return floor


def _correlations(X, count):
    """For each feature and pose: every row's transform, times the feature's, and back."""
    cpu = jax.default_backend() == "cpu"
    fft, X = (scipy.fft, X) if cpu else (jnp.fft, jnp.asarray(X))
    spectrum = fft.rfft2(X[0])

    def floor():
        with scipy.fft.set_workers(len(_cores())):
            for _ in range(count):
                scores = fft.irfft2(fft.rfft2(X) * spectrum)
        return scores

    return floor


def _cores():
    return getattr(psutil.Process(), "cpu_affinity", lambda: range(psutil.cpu_count()))()


def timed(case, rounds=5):
    """The median seconds of a sweep and of its floor, which take turns."""
    run, pairs = sweeps(case.run, case.problem, 5)[0], []
    count = math.ceil(0.3 / _seconds(lambda: sweeps(run, case.problem, 1)[1]))
    for _ in range(rounds):
        floor = min(_seconds(case.floor) for _ in range(3))
        time.sleep(0.2)  # BLAS's threads spin for a while
        began, before = time.perf_counter(), run.sweeps
        run = sweeps(run, case.problem, count)[0]
        pairs.append(((time.perf_counter() - began) / (run.sweeps - before), floor))
    return np.median(pairs, 0)


def effective_rate(case, draws=150):
    """Effective draws of the log-likelihood in a second, after 30 sweeps."""
    run, fits = case.run, []
    while run.sweeps < 30:
        run = sweeps(run, case.problem, 30 - run.sweeps)[0]
    began = time.perf_counter()
    while len(fits) < draws:
        run, records = sweeps(run, case.problem, draws - len(fits))
        fits += records.log_likelihood[0].tolist()
    return effective_sample_size(np.array(fits)[None]) / (time.perf_counter() - began)


def profile(case, most=8):
    """The milliseconds and the calls of a sweep's dearest operations, but for control flow."""
    run, spent, calls = sweeps(case.run, case.problem, 2)[0], *(collections.Counter() for _ in "ab")
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            sweeps(run, case.problem, 1)
        data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    for event in (e for plane in data.planes for line in plane.lines for e in line.events):
        if "hlo_op" in dict(event.stats) and not event.name.startswith(("while", "cond", "call")):
            spent[event.name] += event.duration_ns / 1e6
            calls[event.name] += 1
    return [(name, ms, calls[name]) for name, ms in spent.most_common(most)]


def _seconds(function):
    began = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - began


def table(likelihood=None, n=100_000, d=100, k=32, size=None, gaps=0.0):
    model = ibp.IBP(likelihood or ibp.LinearGaussian(), max_features=size)
    return planted_case(model, n, (d,), k, gaps)


def images(likelihood, frame=(8, 8), side=64):
    return planted_case(ibp.TransformedIBP(likelihood, feature_shape=frame), 500, (side, side), 8)


def typed():
    types = {
        "turns": ibp.Translations() * TURNS,
        "grows": ibp.Translations() * ibp.Scalings([1, 2]),
    }
    model = ibp.TypedTransformedIBP(ibp.NoisyOr(), types, feature_shape=(8, 8))
    return planted_case(model, 500, (64, 64), 8)


CASES = {
    "gaussian": table,
    "gaussian-spare": lambda: table(size=40),
    "gaussian-gaps": lambda: table(gaps=0.2),
    "gaussian-ratings": lambda: table(gaps=0.95),
    "noisy-or": lambda: table(ibp.NoisyOr()),
    "sparse": lambda: sparse_case(10_000),
    "sparse-wide": lambda: sparse_case(100_000),
    "moving-gaussian": lambda: images(ibp.LinearGaussian()),
    "moving-noisy-or": lambda: images(ibp.NoisyOr()),
    "moving-unframed": lambda: images(ibp.NoisyOr(), None),
    "typed": typed,
    "lgm": lambda: supervised_case(ibp.SupervisedGaussianIBP(max_features=32)),
    "lpm": lambda: supervised_case(ibp.SupervisedProbitIBP(max_features=32)),
}

GROWTH = {
    "rows": {n: lambda n=n: table(n=n) for n in (10_000, 100_000, 1_000_000)},
    "columns": {d: lambda d=d: table(n=20_000, d=d) for d in (100, 300, 1000)},
    "features": {k: lambda k=k: table(n=20_000, k=k) for k in (8, 32, 128)},
    "transformations": {
        (side - 7) ** 2: lambda side=side: images(ibp.LinearGaussian(), side=side)
        for side in (24, 48, 96)
    },
}
