"""Whole fits, each for a new process: their time, their compiling and their peak memory."""

import contextlib
import io
import math
import os
import time

import jax
import numpy as np
import psutil
from numpyro.diagnostics import effective_sample_size

import ibpzoo as ibp
from ibpzoo import cli
from ibpzoo.sampler import footprint
from ibpzoo.sampler.engine import Load

from . import planted
from .measuring import compile_clock, peak
from .recovery import model_for
from .stepping import first_call_overhead, measure, ours


def to_the_truth(task, limit=120):
    """One chain, from no features, with nothing cached."""
    jax.config.update("jax_enable_compilation_cache", False)
    data, clock = planted.TASKS[task](np.random.default_rng(0)), compile_clock()
    first_call_overhead(ours, data, 45)
    outcome = measure(ours(data, 0), data, limit, effective_sample_size)[0]
    return outcome, sum(clock().values()), _peak()


def large(n, d, k, settings):
    """A linear-Gaussian fit with K not given. The peak counts the float32 data and the codes."""
    rng, clock = np.random.default_rng(0), compile_clock()
    features, shares = rng.normal(size=(k, d)), rng.uniform(0.05, 0.4, k)
    X = np.empty((n, d), np.float32)
    for rows in np.array_split(X, math.ceil(X.size / 1e6)):
        rows[:] = (rng.random((len(rows), k)) < shares) @ features + rng.normal(size=rows.shape)
    began = time.perf_counter()
    fit = ibp.fit(ibp.IBP(), X, seed=0, progress=False, **settings)
    truth = planted.Planted(X, features, False, False)
    right = planted.found(truth, fit.features, fit.codes.values.mean(0))
    seconds = time.perf_counter() - began
    return right, fit.n_features, seconds, sum(clock().values()), _peak(), _estimate(fit, X)


def sparse(settings):
    """A fit of 100,000 × 10,000 cells with 0.5% ones, and K not given."""
    truth, began = planted.topics(np.random.default_rng(0)), time.perf_counter()
    fit = ibp.fit(ibp.IBP(), truth.X, seed=0, progress=False, **settings)
    right = planted.found(truth, fit.features, fit.codes.values.mean(0))
    return right, fit.n_features, time.perf_counter() - began, _peak()


def estimated(task):
    """A short fit's peak beyond what the process held before, and what ``footprint`` expects."""
    data = (planted.TASKS | planted.VARIANTS)[task](np.random.default_rng(0))
    jax.config.update("jax_enable_compilation_cache", False)
    jax.devices()
    before = peak()
    fit = ibp.fit(model_for(data), data.X, seed=0, warmup=40, draws=20, progress=False)
    fit.codes.load()
    return peak() - before, _estimate(fit, data.X)


def demo(folder):
    """``ibpzoo demo``, with its cache in this folder, timed from the start of the process."""
    os.environ["XDG_CACHE_HOME"] = folder
    jax.config.update("jax_compilation_cache_dir", None)
    clock = compile_clock()
    with contextlib.redirect_stdout(io.StringIO()):
        assert cli.main(["demo", "--out", folder]) == 0
    return time.time() - psutil.Process().create_time(), clock()


def _estimate(fit, X):
    run, gaps = fit._run, bool(np.isnan(X.min()))
    parts = run.engine.memory(Load(X.shape, gaps, run.chains, run.made, run.states.size))
    return footprint.COMPILING + sum(parts.values())


def _peak():
    """Of the device, if it has memory of its own."""
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use") or peak()
