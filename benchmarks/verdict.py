"""Whether the verdict means what it says.

python -m benchmarks.verdict swimmer swimmer.npz [--seeds 20]
python -m benchmarks.verdict seeds FILE [--columns 25]

``seeds`` compares two default fits' errors on a fifth of the cells, which it hides.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import ibpzoo as ibp

from . import planted

KINDS = "wild row", "wild cell", "t(3) noise", "t(3) alone"


def spoiled(kind, seed, rows=100):
    """The four blocks, with a row times 1,000, a cell of 1e9 or t(3) noise, or that noise alone."""
    rng = np.random.default_rng(seed)
    truth = planted.blocks(rng, rows, 0.5 * kind.startswith("wild"))
    X, (row, y, x) = truth.X, rng.integers((rows, 6, 6))
    if kind == "wild row":
        X[row] *= 1000
    elif kind == "wild cell":
        X[row, y, x] = 1e9
    else:
        X = X * (kind == "t(3) noise") + 0.5 * rng.standard_t(3, X.shape)
    return truth._replace(X=X, features=truth.features[: 4 * (kind != "t(3) alone")]), (row, y, x)


def is_right(truth, fit):
    if not len(truth.features):
        return not fit.n_features
    return planted.found(truth, fit.features, fit.codes.mean("row"))


def swimmer(options):
    X = np.load(options.file)["X"]
    torso, patterns = X.all(0), X.reshape(len(X), -1).T
    limbs = np.unique(patterns[patterns.any(1) & ~patterns.all(1)], axis=0)
    parts = (patterns == limbs[:, None]).all(-1)
    for seed in options.every_seed:
        fit = ibp.fit(ibp.IBP(), X, seed=seed)
        found = (fit.features.values > 0.5).reshape(fit.n_features, -1)
        each = (found[:, None] == np.r_[parts, torso.reshape(1, -1)]).all(-1).any(0)
        print(f"seed {seed}: {each.sum()} of {len(each)} parts in {len(found)}, {fit.converged=}")


def advised(fit, X, **settings):
    """The fit that the advice of this one names, or None if it names no other."""
    advice = fit._verdict.advice
    if not advice or not advice.call.startswith("ibp.fit"):
        return None
    return eval(f"{advice.call[:-1]}, **settings)", {"ibp": ibp, "X": X, "settings": settings})


def seeds(options):
    X = np.asarray(options.X, float)
    hidden = (np.random.default_rng(options.first_seed).random(X.shape) < 0.2) & ~np.isnan(X)
    for seed in options.first_seed, options.first_seed + 1:
        fit = ibp.fit(ibp.IBP(), np.where(hidden, np.nan, X), seed=seed)
        error = np.sqrt(((fit.impute() - X)[hidden] ** 2).mean())
        print(f"seed {seed}: RMSE {error:.4f}. {fit._verdict.sentence} {fit._verdict.predictions}")


def main():
    jobs = {job.__name__: job for job in (swimmer, seeds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("file", nargs="?", type=Path, help="an .npz with X, or a CSV file")
    parser.add_argument("--columns", type=int, help="how many of a CSV file's to keep")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    options.every_seed = range(options.first_seed, options.first_seed + options.seeds)
    if options.file and options.file.suffix == ".csv":
        options.X = pd.read_csv(options.file, index_col=0).iloc[:, : options.columns]
    elif options.file:
        options.X = np.load(options.file)["X"].astype(float)
    warnings.simplefilter("ignore")
    jobs[options.job](options)


if __name__ == "__main__":
    main()
