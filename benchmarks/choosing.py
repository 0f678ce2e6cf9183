"""How often ``fit(X)`` chooses the model that made the data, and what choosing costs.

    python -m benchmarks.choosing planted [TASK ...] [--seeds 10] [--first-seed 100] [--fits 0]
    python -m benchmarks.choosing noise [TASK ...] [--seeds 10] [--first-seed 100]
    python -m benchmarks.choosing files FILE ... [--first-seed 100]

``planted`` chooses on every seed, and makes the whole fit on the first ``--fits`` of them and on
any whose choice differs. ``files`` fits what ``ibpzoo.read`` gives. Times leave out compiling.
"""

import argparse
import time
import warnings

import numpy as np

import ibpzoo as ibp
from benchmarks import planted
from benchmarks.jobs import timed
from benchmarks.planted_models import NOISE, TASKS, is_same_kind
from ibpzoo.choosing.choosing import choose


def choice_and_time(X):
    began = time.perf_counter()
    return choose(X).model, time.perf_counter() - began


def is_right(truth, fit):
    if not truth.features.size:
        return fit.n_features == len(truth.features)
    signless = fit.model.amplitudes == "signed"
    return planted.found(truth, fit.features, fit.codes.mean("row"), signless)


def run_planted(names, seeds, fits):
    print("task, same model, another with the same features, fits right, choosing s, whole fit s")
    for name in names or TASKS:
        make, model = TASKS[name]
        same = as_good = 0
        right, choosing, fitting = [], [], []
        for seed in seeds:
            truth = make(np.random.default_rng(seed))
            chosen, seconds = choice_and_time(truth.X)
            choosing.append(seconds)
            same += (is_same := is_same_kind(chosen, model))
            if seed < seeds[0] + fits or not is_same:
                fit, seconds = timed(ibp.fit, truth.X, seed=seed)
                (right if is_same else []).append(found := is_right(truth, fit))
                as_good += found and not is_same
                fitting.append(seconds)
        times = f"{np.median(choosing):.2f}, {min(fitting, default=np.nan):.1f}"
        tally = f"{same} of {len(seeds)}, {as_good}, {sum(right)} of {len(right)}"
        print(f"{name}, {tally}, {times}", flush=True)


def run_noise(names, seeds, fits):
    for name in names or NOISE:
        data = (NOISE[name](np.random.default_rng(seed)) for seed in seeds)
        counts = [ibp.fit(X, seed=seed).n_features for X, seed in zip(data, seeds, strict=True)]
        print(f"{name}: {counts} features", flush=True)


def run_files(paths, seeds, fits):
    for path in paths:
        X = ibp.read(path)
        choosing = choice_and_time(X)[1]
        fit, seconds = timed(ibp.fit, X, seed=seeds[0])
        print(
            f"{path}: {fit._run.setup.chosen.model}, {fit.n_features} features, converged "
            f"{fit.converged}, {choosing:.2f} s of {seconds:.1f}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("planted", "noise", "files"))
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--fits", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    globals()[f"run_{options.part}"](options.names, seeds, options.fits)


if __name__ == "__main__":
    main()
