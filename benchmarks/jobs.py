"""Whole jobs on real data: a default fit's time and quality, each beside the usual tool's.

    python -m benchmarks.jobs FOLDER [JOB ...] [--seeds 0] [--no-rivals]

The folder has mixed_tables/adult.csv, and frey, news20_w100 and mnist, each as NAME/NAME.npz.
A job fits all but 1,000 rows. A table is then judged by its error on a fifth of those rows' cells,
which are hidden, and a hash code by its error in naming their classes from the nearest neighbour.
Times are on the clock and leave out compiling, so run it on an idle machine. It uses only public
names, and so can also be run from the checkout of an earlier release.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer

import ibpzoo as ibp
from benchmarks import rival_hashes, tables
from benchmarks.measuring import compile_clock

HELD_OUT = 1000
"""How many rows are kept from the fit. A smaller table gives a tenth of its rows."""

BITS = 64
"""The length of the rival's hash code, which is what ours reaches on these digits."""

compiling = compile_clock()


def timed(function, *arguments, **keywords):
    """A call's result, and its seconds apart from compiling."""
    began = time.perf_counter() - sum(compiling().values())
    result = function(*arguments, **keywords)
    return result, time.perf_counter() - sum(compiling().values()) - began


def split(count, seed):
    """The numbers of the training rows, and of the others."""
    order = np.random.default_rng(seed).permutation(count)
    held = HELD_OUT if count >= 5 * HELD_OUT else count // 10
    return np.sort(order[held:]), order[:held]


def line(tool, error, fitting, predicting, fit=None):
    words = f"{tool}, {error:.4f}, {fitting:.1f}, {predicting:.2f}"
    if fit is None:
        return words
    return f"{words}, {fit.n_features}, {fit.converged}"


def adult(folder, seed, rivals):
    table = pd.read_csv(folder / "mixed_tables/adult.csv").filter(regex="^(?!Unnamed)")
    train, test = (table.iloc[rows] for rows in split(len(table), seed))
    given, hidden = tables.hide(test, seed)
    fit, fitting = timed(ibp.fit, tables.MODEL, train, seed=seed)
    filled, predicting = timed(fit.impute, given)
    yield line("ibpzoo", tables.error(test, hidden, filled), fitting, predicting, fit)
    if rivals:
        filled, seconds = timed(tables.by_iterative_imputer, pd.concat([train, given]), seed)
        yield line(
            "IterativeImputer", tables.error(test, hidden, filled.loc[test.index]), seconds, 0
        )


def imputing(name, folder, seed, rivals):
    X = np.load(folder / name / f"{name}.npz")["X"]
    train, test = (X[rows].reshape(len(rows), -1) for rows in split(len(X), seed))
    hidden = np.random.default_rng(seed).random(test.shape) < 0.2
    given = np.where(hidden, np.nan, test)

    def error(filled):
        return np.sqrt(((filled - test)[hidden] ** 2).mean())

    fit, fitting = timed(ibp.fit, ibp.IBP(), train, seed=seed)
    filled, predicting = timed(fit.impute, given)
    yield line("ibpzoo", error(np.asarray(filled)), fitting, predicting, fit)
    if rivals:
        imputer, fitting = timed(KNNImputer().fit, train)
        filled, predicting = timed(imputer.transform, given)
        yield line("KNNImputer", error(filled), fitting, predicting)


def digits(folder, seed, rivals):
    data = np.load(folder / "mnist/mnist.npz")
    X, y = data["X"].reshape(len(data["X"]), -1).astype(float), data["y"].astype(int)
    train, test = split(len(X), seed)

    def judged(encode):
        queries, seconds = timed(encode, X[test])
        signs, known = (2.0 * np.asarray(bits) - 1 for bits in (queries, encode(X[train])))
        return (y[train][(signs @ known.T).argmax(1)] != y[test]).mean(), seconds

    fit, fitting = timed(ibp.fit, ibp.SupervisedProbitIBP(), X[train], labels=y[train], seed=seed)
    error, predicting = judged(fit.hash)
    yield line("ibpzoo", error, fitting, predicting, fit)
    if rivals:
        rng = np.random.default_rng(seed)
        encode, fitting = timed(rival_hashes.sdh, X[train], y[train], BITS, rng, kernel=True)
        error, predicting = judged(encode)
        yield line("kernel SDH", error, fitting, predicting)


JOBS = {
    "adult": adult,
    "frey": lambda *given: imputing("frey", *given),
    "news20_w100": lambda *given: imputing("news20_w100", *given),
    "digits": digits,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--no-rivals", dest="rivals", action="store_false")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("job, seed, tool, error, fit s, prediction s, features, converged")
    for name in options.jobs:
        for seed in options.seeds:
            for words in JOBS[name](options.folder, seed, options.rivals):
                print(f"{name}, {seed}, {words}", flush=True)


if __name__ == "__main__":
    main()
