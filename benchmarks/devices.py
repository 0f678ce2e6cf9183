"""Whole fits with every engine, on this machine's GPU and on its CPU. It does not need ArviZ.

python -m benchmarks.devices [JOB ...] [--draws N] [--warmup N] [--platforms cuda cpu]

Each job has a process for each platform. They all compile at once, by making a very short fit. Then
they take turns, so that each timed fit has the machine to itself.
"""

import argparse
import multiprocessing
import os
import time
import traceback
import warnings

import jax
import numpy as np

import ibpzoo as ibp

from . import planted, planted_programs, recordings, sprites, tables
from .measuring import compile_clock
from .planted_counts import planted_counts
from .planted_traits import planted_traits
from .recovery import model_for

CLIPPED = ibp.Translations(edges="clip")


def of_planted(data):
    return model_for(data), data.X, {}


def of_classes(model, rng, rows=2000, columns=100, classes=10):
    labels = rng.integers(classes, size=rows)
    X = rng.normal(size=(classes, columns))[labels] / 2 + rng.normal(size=(rows, columns))
    return model, X, {"labels": labels}


def of_program(rng):
    X, covariates, _ = planted_programs.planted(rng, "logistic")
    return planted_programs.logistic, X, {"model_kwargs": {"covariates": covariates}}


JOBS = {
    "small-table": lambda rng: of_planted(planted.blocks(rng, 300)),
    "large-table": lambda rng: of_planted(planted.gaussian(rng, 100_000)),
    "binary": lambda rng: of_planted(planted.binary(rng, 20_000)),
    "mixed": lambda rng: (
        ibp.IBP(ibp.Mixed(), amplitudes="signed"),
        tables.planted_table(rng)[0],
        {},
    ),
    "questionnaire": lambda rng: (
        ibp.IBP(ibp.Mixed(), amplitudes="signed"),
        planted_traits(rng, 20_000, traits=5, items=10).table,
        {},
    ),
    "graded": lambda rng: (ibp.IBP(amplitudes="positive"), planted.gaussian(rng, 2000).X, {}),
    "counts": lambda rng: (
        ibp.IBP(ibp.Counts()),
        planted_counts(rng, 500, [0.9, 0.6, 0.4, 0.3, 0.2]).X,
        {},
    ),
    "moving": lambda rng: of_planted(planted.shapes(rng)),
    "repeats": lambda rng: (
        ibp.TransformedIBP(None, CLIPPED, (9, 9), repeats=True),
        recordings.field(rng, 200),
        {},
    ),
    "recording": lambda rng: (ibp.TransformedIBP(repeats=True), recordings.raw(rng).X, {}),
    "opaque": lambda rng: (
        ibp.TransformedIBP(ibp.Opaque(), CLIPPED, (7, 7)),
        sprites.planted(rng, frames=100, side=24, size=5).X,
        {},
    ),
    "lgm": lambda rng: of_classes(ibp.SupervisedGaussianIBP(), rng),
    "lpm": lambda rng: of_classes(ibp.SupervisedProbitIBP(), rng),
    "program": of_program,
}
"""For each job, a function from a random generator to the model, the data and other arguments."""


def time_a_fit(job, platform, settings, all_compiled, turn):
    """In a process of its own: compile a job's programs, wait for a turn, and print its times."""
    jax.config.update("jax_platforms", platform)
    warnings.simplefilter("ignore")
    clock = compile_clock()
    try:
        model, X, given = JOBS[job](np.random.default_rng(0))
        given |= {"seed": 0, "progress": False}
        ibp.fit(model, X, **given, warmup=24, draws=2)
    except Exception:
        traceback.print_exc()
        raise SystemExit(1) from None
    finally:
        all_compiled.wait()
    with turn:
        compiled_before, began = sum(clock().values()), time.perf_counter()
        fit = ibp.fit(model, X, **given, **settings)
        seconds, compiling = time.perf_counter() - began, sum(clock().values())
        seconds -= compiling - compiled_before
        shape = " × ".join(f"{size:,}" for size in X.shape)
        print(f"{job} ({shape}) on {platform}, {seconds:.1f}, {compiling:.0f}, {fit.n_features}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--draws", type=int, help="of each chain; by default, the library's")
    parser.add_argument("--warmup", type=int, help="steps; by default, the library's")
    parser.add_argument("--platforms", nargs="+", default=["cuda", "cpu"])
    options = parser.parse_args()
    # JAX would take most of the GPU's memory for the first process.
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONUNBUFFERED": "1"}
    spawning = multiprocessing.get_context("spawn")
    pairs = [(job, platform) for job in options.jobs for platform in options.platforms]
    settings = {"draws": options.draws, "warmup": options.warmup}
    shared = settings, spawning.Barrier(len(pairs)), spawning.Lock()
    processes = [spawning.Process(target=time_a_fit, args=(*pair, *shared)) for pair in pairs]
    print("job, fit s, compiling s, features", flush=True)
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    raise SystemExit(any(process.exitcode for process in processes))


if __name__ == "__main__":
    main()
