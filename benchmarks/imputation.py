"""Hide a fifth of the cells, and compare ways to fill them in, by root mean squared error.

python -m benchmarks.imputation FILE.npz ... [--max-features N] [--gaussian] [--seed 0]
python -m benchmarks.imputation --coverage
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import scipy.linalg

import ibpzoo as ibp

from . import planted
from .measuring import compile_clock

HIDDEN = 0.2


def hide(X, seed):
    return np.where(np.random.default_rng(seed).random(X.shape) < HIDDEN, np.nan, X)


def column_means(X):
    return np.where(np.isnan(X), np.nanmean(X, 0), X)


def iterative_pca(X, rank, rounds=50):
    """Fill in from the leading components of the filled data, until that settles."""
    filled, gaps = column_means(X), np.isnan(X)
    for _ in range(rounds):
        centred = filled - filled.mean(0)
        axes = scipy.linalg.eigh(
            centred.T @ centred, subset_by_index=(X.shape[1] - rank, X.shape[1] - 1)
        )[1]
        filled, before = np.where(gaps, filled.mean(0) + centred @ axes @ axes.T, X), filled
        if np.linalg.norm(filled - before) < 1e-4 * np.linalg.norm(centred):
            break
    return filled


def neighbours(X):
    from sklearn.impute import KNNImputer

    return KNNImputer().fit_transform(X)


BASELINES = {
    "column means": column_means,
    "PCA, rank 10": lambda X: iterative_pca(X, 10),
    "PCA, rank 30": lambda X: iterative_pca(X, 30),
    "KNNImputer": neighbours,
}


def compare(path, seed, model, baselines):
    whole = np.load(path)["X"].astype(float)
    X, clock = hide(whole, seed), compile_clock()

    def timed(name, function):
        began, before = time.perf_counter(), sum(clock().values())
        result = function()
        compiling = sum(clock().values()) - before
        running = time.perf_counter() - began - compiling
        print(f"  {name}: {running:.1f} s, and {compiling:.0f} compiling")
        return result

    def ours(_):
        fit = timed("fit", lambda: ibp.fit(model, X, seed=seed, progress=False))
        with tempfile.TemporaryDirectory() as folder:
            timed("report", lambda: fit.report(Path(folder, "report.html")))
        return timed("impute", fit.impute)

    for name, method in ((BASELINES if baselines else {}) | {"ibpzoo": ours}).items():
        began = time.perf_counter()
        # Every method is told the range of the data, which helps PCA on 0/1 data.
        filled = method(X.reshape(len(X), -1)).reshape(X.shape).clip(np.nanmin(X), np.nanmax(X))
        error = np.sqrt(np.mean((filled - whole)[np.isnan(X)] ** 2))
        print(
            f"{path.stem:14}{name:14}{error:9.4f}{time.perf_counter() - began:7.0f} s", flush=True
        )


def coverage(seed):
    """The share of hidden cells inside the central 90% of 200 completed copies."""
    tasks = {
        "blocks": (ibp.IBP(), lambda rng: planted.blocks(rng, 300)),
        "gaussian": (ibp.IBP(), lambda rng: planted.gaussian(rng, n=500, k=8, d=30)),
        "pulses": (ibp.TransformedIBP(feature_shape=10), lambda rng: planted.pulses(rng, k=3)),
    }
    for name, (model, make) in tasks.items():
        whole = make(np.random.default_rng(seed + 1)).X
        X = hide(whole, seed)
        copies = ibp.fit(model, X, seed=seed, progress=False).impute(draws=200)
        low, high = np.quantile(copies, [0.05, 0.95], axis=0, method="weibull")
        inside = ((low <= whole) & (whole <= high))[np.isnan(X)]
        print(f"{name:10}{inside.mean():7.1%} of {inside.size:,} cells", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help=".npz files with an array X")
    parser.add_argument("--max-features", type=int)
    parser.add_argument("--gaussian", action="store_true", help="even for 0/1 data")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--baselines", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--coverage", action="store_true", help="check intervals on planted data")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The truncation binds")
    likelihood = ibp.LinearGaussian() if options.gaussian else None
    model = ibp.IBP(likelihood, max_features=options.max_features)
    for path in options.files:
        compare(path, options.seed, model, options.baselines)
    if options.coverage:
        coverage(options.seed)


if __name__ == "__main__":
    main()
