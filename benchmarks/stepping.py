"""A sampler's time to the truth and its effective draws, from a look after each of its steps."""

import time
from typing import NamedTuple

import jax
import numpy as np

from ibpzoo.data.observations import observe
from ibpzoo.engines import engine_for
from ibpzoo.sampler import sampling, warmup
from ibpzoo.sampler.run import Setup

from .planted import found
from .recovery import model_for

MIXING_SECONDS = 2.0
"""How long a sampler goes on after the truth, for its effective draws."""


class Look(NamedTuple):
    """A sampler's state, and the log-likelihood of each exact draw since the last look."""

    features: np.ndarray
    usage: np.ndarray
    fits: np.ndarray


class Outcome(NamedTuple):
    reached: bool
    seconds: float
    ess_rate: float
    sweep: float


# A sampler is a generator. Each step yields a function that looks at the state.


def ours(planted, seed):
    values, axes = observe(planted.X, None)
    model = model_for(planted).resolved(values, axes.shape[1:])
    units = model.units(values)
    problem = engine_for(model).problem(values, units, pad=True)
    effort = engine_for(model).effort(values.shape[1:], problem)
    directions = warmup.directions_for(engine_for(model), problem)
    setup = Setup(model, type(engine_for(model)), axes, units, seed, effort.warmup, effort.ceiling)
    start = setup.engine.start(setup, problem, directions, chains=1)

    def look(fits=()):
        usage = np.asarray(run.states.z)[0].sum(1) / len(values)
        features = (np.asarray(run.widened(0).states.features)[0] * units.scale)[usage > 0]
        shape = model.layout(axes.shape[1:]).feature
        return Look(features.reshape(-1, *shape), usage[usage > 0], fits)

    for run in warmup.search(start, problem, directions):
        jax.block_until_ready(run.states)
        yield look
    for run in warmup.burn_in(run, problem):  # noqa: B020
        jax.block_until_ready(run.states)
        yield look
    while True:
        run, records = sampling.sweeps(run, problem, 25)
        yield lambda fits=records.log_likelihood[0]: look(fits)


def measure(steps, planted, limit, ess_of):
    """Run a sampler until the truth or the limit, and then for its effective draws."""
    clock, reached, draws, compiling = 0.0, None, [], 0.0
    while clock < limit if reached is None else sum(s for s, _ in draws) < MIXING_SECONDS:
        began = time.perf_counter()
        look = next(steps)
        seconds = time.perf_counter() - began
        if look is None:
            compiling = seconds
            continue
        clock, (features, usage, fits) = clock + seconds, look()
        if len(fits):
            draws.append((seconds, fits))
        # With an offset a complement is as good, so it counts for every sampler.
        usage = np.minimum(usage, 1 - usage)
        if reached is None and clock < limit and found(planted, features, usage, complements=True):
            reached, draws = clock, []
    draws = draws if reached else draws[len(draws) // 2 :]
    seconds, fits = sum(s for s, _ in draws), np.concatenate([f for _, f in draws])
    # Too short a run is given the benefit of the doubt: every draw counts.
    half = len(fits) // 2
    ess = ess_of(fits[: 2 * half].reshape(2, -1)) if half >= 8 else len(fits)
    return Outcome(bool(reached), reached or limit, ess / seconds, seconds / len(fits)), compiling


def first_call_overhead(sampler, planted, steps):
    """Compile time: the same steps twice, with the second run's time taken from the first's."""
    times = []
    for _ in range(2):
        began, running = time.perf_counter(), sampler(planted, 0)
        for _ in range(steps):
            next(running)
        times.append(time.perf_counter() - began)
    return max(times[0] - times[1], 0)
